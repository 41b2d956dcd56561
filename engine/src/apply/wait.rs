//! The one loop that waits and retries. Every use of it has a deadline.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::progress::Note;
use crate::cloud::{CloudError, ErrorKind};
use crate::node::NodeError;
use crate::problem::Problem;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Why an attempt did not succeed.
pub(super) enum Setback {
    /// Time may cure it. The problem is what the user is told if it does not.
    Passing {
        problem: Problem,
        pause: Option<Duration>,
    },
    Final(Problem),
}

impl Setback {
    pub fn not_yet(reason: impl std::fmt::Display) -> Self {
        Self::Passing { problem: Problem::new(reason), pause: None }
    }
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Final(problem)
    }
}

impl From<CloudError> for Setback {
    fn from(error: CloudError) -> Self {
        match error.kind {
            ErrorKind::Throttled | ErrorKind::Transient | ErrorKind::OutcomeUnknown | ErrorKind::InUse => {
                Self::Passing { pause: error.retry_after, problem: error.into() }
            }
            _ => Self::Final(error.into()),
        }
    }
}

impl From<NodeError> for Setback {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Unreachable(_) => Self::Passing { problem: error.into(), pause: None },
            _ => Self::Final(error.into()),
        }
    }
}

/// Tries until `attempt` succeeds or fails for good, or `patience` runs out.
pub(super) async fn until<T>(
    patience: Duration,
    note: Note<'_>,
    mut attempt: impl AsyncFnMut() -> Result<T, Setback>,
) -> Result<T, Problem> {
    let start = Instant::now();
    let mut backoff = FIRST_PAUSE;
    loop {
        let (problem, asked) = match attempt().await {
            Ok(value) => return Ok(value),
            Err(Setback::Final(problem)) => return Err(problem),
            Err(Setback::Passing { problem, pause }) => (problem, pause),
        };
        let left = patience.saturating_sub(start.elapsed());
        if left.is_zero() {
            let hint = problem
                .hint
                .clone()
                .unwrap_or_else(|| "run the same command again; `timeouts` allows more time".to_owned());
            let waited = jiff::SignedDuration::from_secs(patience.as_secs().cast_signed());
            return Err(problem.during(format!("gave up after {waited:#}")).hint(hint));
        }
        note.waiting(&problem.message);
        sleep(asked.unwrap_or_default().max(backoff).min(left)).await;
        backoff = (backoff * 2).min(LONGEST_PAUSE);
    }
}
