//! The cloud session that all calls share. When it expires, one login renews it for all of them.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rke2w_core::cloud::{CloudError, ErrorKind};
use tokio::sync::Mutex;

const MARGIN_SECONDS: u64 = 120;

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The result of a login: the driver's opaque session data, and when it expires.
pub struct Grant {
    pub data: Arc<[u8]>,
    pub expires_at: Option<u64>,
}

/// The session as one call received it. `logins` shows whether it has been renewed since.
pub struct Ticket {
    pub data: Arc<[u8]>,
    logins: u64,
}

/// The lock is held during a login, so that other calls wait for its result.
pub struct Session(Mutex<State>);

struct State {
    grant: Grant,
    renew_at: Option<u64>,
    /// How many times a new login was tried.
    logins: u64,
    /// The error of the last login, if it failed.
    failure: Option<CloudError>,
}

impl Session {
    pub fn new(grant: Grant, now: u64) -> Self {
        Self(Mutex::new(State { renew_at: renewal_time(&grant, now), grant, logins: 0, failure: None }))
    }

    /// Returns the session, after renewing it if it expires soon. If the renewal fails, the old session may still work.
    pub async fn ticket(&self, now: u64, log_in: impl Future<Output = Result<Grant, CloudError>>) -> Ticket {
        let mut state = self.0.lock().await;
        if state.renew_at.is_some_and(|time| time <= now) {
            state.renew(now, log_in).await;
        }
        state.ticket()
    }

    /// Replaces a session that the cloud rejected. All calls that held it share one new login.
    pub async fn replace(
        &self,
        refused: &Ticket,
        now: u64,
        log_in: impl Future<Output = Result<Grant, CloudError>>,
    ) -> Result<Ticket, CloudError> {
        let mut state = self.0.lock().await;
        if state.logins == refused.logins {
            state.renew(now, log_in).await;
        }
        state.failure.clone().map_or_else(|| Ok(state.ticket()), Err)
    }
}

impl State {
    fn ticket(&self) -> Ticket {
        Ticket { data: self.grant.data.clone(), logins: self.logins }
    }

    async fn renew(&mut self, now: u64, log_in: impl Future<Output = Result<Grant, CloudError>>) {
        // Sending a refused password again and again would lock the account.
        if self.failure.as_ref().is_some_and(|failure| failure.kind == ErrorKind::Unauthorized) {
            return;
        }
        self.failure = log_in.await.map(|grant| self.grant = grant).err();
        self.logins += 1;
        self.renew_at = renewal_time(&self.grant, now);
    }
}

/// When to renew a session. One that is short, or cannot be extended, is kept for half of its remaining time, so that
/// not every call logs in. One that looks expired already, because a clock is wrong, is kept until the cloud rejects
/// it.
fn renewal_time(grant: &Grant, now: u64) -> Option<u64> {
    let end = grant.expires_at.filter(|end| *end > now)?;
    Some(end - MARGIN_SECONDS.min((end - now) / 2))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    fn grant(token: u8, expires_at: u64) -> Grant {
        Grant { data: [token].into(), expires_at: Some(expires_at) }
    }

    /// The nth login gives the token n, or else fails with `failure`.
    async fn log_in(count: &Cell<u8>, failure: Option<ErrorKind>) -> Result<Grant, CloudError> {
        count.set(count.get() + 1);
        tokio::task::yield_now().await;
        failure.map_or_else(|| Ok(grant(count.get(), 9000)), |kind| Err(CloudError::new(kind, "no")))
    }

    #[test]
    fn renews_shortly_before_the_end() {
        let times = [4600, 1060, 1001, 1000, 5].map(|end| renewal_time(&grant(0, end), 1000));
        assert_eq!(times, [Some(4480), Some(1030), Some(1001), None, None]);
    }

    #[tokio::test]
    async fn many_calls_share_one_renewal() {
        let (session, count) = (Session::new(grant(0, 3600), 0), Cell::new(0));
        assert_eq!(*session.ticket(3479, log_in(&count, None)).await.data, [0]);
        let tickets = join_all((0..5).map(|_| session.ticket(3480, log_in(&count, None)))).await;
        assert!(tickets.iter().all(|ticket| *ticket.data == [1]));
        let tickets = join_all(tickets.iter().map(|old| session.replace(old, 3500, log_in(&count, None)))).await;
        assert!(tickets.into_iter().all(|ticket| *ticket.unwrap().data == [2]));
    }

    #[tokio::test]
    async fn a_failed_renewal_keeps_the_old_session_and_is_tried_later() {
        let (session, count) = (Session::new(grant(0, 3600), 0), Cell::new(0));
        assert_eq!(*session.ticket(3500, log_in(&count, Some(ErrorKind::Transient))).await.data, [0]);
        assert_eq!(*session.ticket(3501, log_in(&count, None)).await.data, [0]);
        assert_eq!(*session.ticket(3550, log_in(&count, None)).await.data, [2]);
    }

    #[tokio::test]
    async fn a_refused_password_is_sent_once() {
        let (session, count) = (Session::new(grant(0, 3600), 0), Cell::new(0));
        for _ in 0..3 {
            let ticket = session.ticket(10, log_in(&count, None)).await;
            let outcome = session.replace(&ticket, 10, log_in(&count, Some(ErrorKind::Unauthorized))).await;
            assert_eq!(outcome.err().unwrap().kind, ErrorKind::Unauthorized);
        }
        assert_eq!(count.get(), 1);
    }
}
