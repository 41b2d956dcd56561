//! How a run tells of itself.

use rke2w_core::plan::Step;
use rke2w_core::problem::{Problem, ProblemKind};

pub trait Progress {
    fn started(&self, step: &Step);
    /// What the step is waiting for now. It is told at each poll, changed or not.
    fn waiting(&self, step: &Step, reason: &str);
    fn ended(&self, step: &Step, outcome: Outcome);

    /// Whether the user wants no further step to start.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// How a run ends that the user has cut short.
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

/// The voice of one running step.
#[derive(Clone, Copy)]
pub(crate) struct StepProgress<'a>(pub Option<(&'a dyn Progress, &'a Step)>);

impl StepProgress<'_> {
    /// For looking at a cluster, which is no step.
    pub const SILENT: Self = Self(None);

    pub fn waiting(self, reason: &str) {
        if let Some((progress, step)) = self.0 {
            progress.waiting(step, reason);
        }
    }
}
