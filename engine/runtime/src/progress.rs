//! How a run reports its progress.

use std::pin::Pin;

use rke2w_core::plan::Step;
use rke2w_core::problem::{Problem, ProblemKind};

pub trait Progress {
    fn started(&self, step: &Step);
    /// What the step is waiting for. This is called at each poll, whether the reason has changed or not.
    fn waiting(&self, step: &Step, reason: &str);
    fn ended(&self, step: &Step, outcome: Outcome);

    /// Whether the user wants no further step to start, and no step to wait.
    fn is_interrupted(&self) -> bool {
        false
    }

    /// Ends once [`Self::is_interrupted`] is true.
    fn interruption(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(std::future::pending())
    }
}

/// The error of a run that the user has interrupted.
pub fn interrupted() -> Problem {
    Problem::new("interrupted")
        .hint("all that was done is saved: run the same command again to finish")
        .of_kind(ProblemKind::Interrupted)
}

#[derive(Debug, Clone, Copy)]
pub enum Outcome<'a> {
    Done,
    Failed(&'a Problem),
}

/// Reports the progress of one running step.
#[derive(Clone, Copy)]
pub(crate) struct StepProgress<'a>(pub Option<(&'a dyn Progress, &'a Step)>);

impl StepProgress<'_> {
    /// Reports nothing. It is for work outside a plan, such as observing a cluster.
    pub const SILENT: Self = Self(None);

    pub async fn interruption(self) {
        match self.0 {
            Some((progress, _)) => progress.interruption().await,
            None => std::future::pending().await,
        }
    }

    pub fn waiting(self, reason: &str) {
        if let Some((progress, step)) = self.0 {
            progress.waiting(step, reason);
        }
    }
}
