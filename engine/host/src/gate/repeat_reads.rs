//! Retries a single read request. One call of a driver may read many pages, so if every fifth request fails, retrying
//! the whole call would hardly ever succeed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::bindings::wit::{HttpError, HttpResponse};

type Outcome = Result<HttpResponse, HttpError>;

/// The transient statuses of a proxy or load balancer. A 500 comes from the service itself and may mean anything, so
/// the driver interprets it.
const TRANSIENT: [u16; 5] = [408, 429, 502, 503, 504];
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(300), Duration::from_secs(1)];
/// A longer wait is left to the executor, which shows it to the user.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// After this long with no answer, a second request is sent. The first keeps running, as it may only be slow.
const SILENCE: Duration = Duration::from_secs(15);

pub async fn until_answered<F: Future<Output = Outcome>>(send: impl Fn() -> F) -> Outcome {
    let (start, mut pauses) = (Instant::now(), PAUSES.into_iter());
    loop {
        let outcome = tokio::select! {
            outcome = send() => outcome,
            outcome = async { sleep(SILENCE).await; send().await } => outcome,
        };
        match pauses.next().zip(asked_pause(&outcome)).map(|(own, asked)| own.max(asked)) {
            Some(pause) if pause <= LONGEST_WAIT && start.elapsed() < 2 * SILENCE => sleep(pause).await,
            _ => return outcome,
        }
    }
}

/// The pause that the server asks for before a retry. `None` means that the request should not be retried.
fn asked_pause(outcome: &Outcome) -> Option<Duration> {
    match outcome {
        Ok(response) if TRANSIENT.contains(&response.status) => {
            match response.headers.iter().find(|(name, _)| name == "retry-after") {
                Some((_, seconds)) => seconds.parse().ok().map(Duration::from_secs),
                None => Some(Duration::ZERO),
            }
        }
        Err(HttpError::NoReply(_)) => Some(Duration::ZERO),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// An answer, and the seconds that it takes.
    fn answer(status: u16, retry_after: Option<&str>, seconds: u64) -> (Outcome, u64) {
        let headers = retry_after.iter().map(|value| ("retry-after".to_owned(), value.to_string())).collect();
        (Ok(HttpResponse { status, headers, body: Vec::new() }), seconds)
    }

    fn at_once(status: u16) -> (Outcome, u64) {
        answer(status, None, 0)
    }

    fn no_reply(seconds: u64) -> (Outcome, u64) {
        (Err(HttpError::NoReply("reset".into())), seconds)
    }

    /// The status that the driver gets, and after how many seconds. The test fails if an answer is left unused.
    async fn read<const N: usize>(answers: [(Outcome, u64); N]) -> (Option<u16>, u64) {
        let (answers, start) = (RefCell::new(answers.into_iter()), Instant::now());
        let outcome = until_answered(|| {
            let (outcome, seconds) = answers.borrow_mut().next().expect("one request too many");
            async move {
                sleep(Duration::from_secs(seconds)).await;
                outcome
            }
        });
        let status = outcome.await.ok().map(|response| response.status);
        assert_eq!(answers.borrow().len(), 0);
        (status, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_transient_failure_gets_four_tries() {
        assert_eq!(read([at_once(502), no_reply(0), at_once(429), at_once(200)]).await, (Some(200), 1));
        assert_eq!(read([503; 4].map(at_once)).await, (Some(503), 1));
        assert_eq!(read([at_once(500)]).await, (Some(500), 0));
        assert_eq!(read([at_once(404)]).await, (Some(404), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_sent_before_the_time_that_the_cloud_names() {
        assert_eq!(read([answer(429, Some("3"), 0), at_once(200)]).await, (Some(200), 3));
        assert_eq!(read([answer(429, Some("60"), 0)]).await, (Some(429), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hang_is_overtaken_and_a_slow_answer_is_kept() {
        assert_eq!(read([no_reply(120), at_once(200)]).await, (Some(200), 15));
        assert_eq!(read([answer(200, None, 50), answer(200, None, 50)]).await, (Some(200), 50));
        assert_eq!(read([no_reply(120), no_reply(120)]).await, (None, 120));
    }
}
