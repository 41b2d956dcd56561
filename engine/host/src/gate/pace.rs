//! Keeps requests within a profile's rate limits.

use std::collections::VecDeque;
use std::time::Duration;

use rke2w_core::cloud::RateLimit;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// A safety margin. The cloud counts requests when they arrive, and one may be this much slower than a later one.
const JITTER: Duration = Duration::from_millis(50);

pub struct Pace(Vec<Window>);

/// A sliding window. Unlike a token bucket, it never allows twice the limit within one period.
struct Window {
    limit: RateLimit,
    /// The start times of the latest requests. The mutex is fair, so it also queues the waiting requests.
    latest: Mutex<VecDeque<Instant>>,
}

impl Pace {
    pub fn new(limits: Vec<RateLimit>) -> Self {
        Self(limits.into_iter().map(|limit| Window { limit, latest: Mutex::default() }).collect())
    }

    /// Waits until one more request to `service` is allowed.
    pub async fn wait(&self, service: &str) {
        for Window { limit, latest } in self.0.iter().filter(|window| window.limit.service == service) {
            let mut latest = latest.lock().await;
            if latest.len() >= limit.requests as usize
                && let Some(oldest) = latest.front()
            {
                sleep_until(*oldest + limit.period + JITTER).await;
                latest.pop_front();
            }
            latest.push_back(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn spreads_one_service_and_leaves_the_others() {
        let pace =
            Pace::new(vec![RateLimit { service: "compute".into(), requests: 2, period: Duration::from_secs(10) }]);
        let start = Instant::now();
        let services = ["compute", "compute", "compute", "network", "compute", "compute"];
        let milliseconds = futures::future::join_all(services.map(async |service| {
            pace.wait(service).await;
            start.elapsed().as_millis()
        }));
        assert_eq!(milliseconds.await, [0, 0, 10_050, 0, 10_050, 20_100]);
    }
}
