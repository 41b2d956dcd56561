//! Whether a provider keeps the promises of `wit/`. `docs/guides/writing-providers.md` lists the checks.

mod expect;
mod live;
mod lock;
mod profile;
mod sample;
#[cfg(test)]
mod tests;

use rke2w_core::problem::Problem;

pub use self::live::{Choices, ROUNDS, Trial};
pub use self::profile::offline;

#[derive(Debug)]
pub struct Check {
    /// What should hold, as a statement.
    pub name: String,
    pub verdict: Verdict,
}

#[derive(Debug)]
pub enum Verdict {
    Passed,
    Skipped(&'static str),
    Failed(Vec<Problem>),
}

impl Check {
    fn new(name: impl Into<String>, problems: impl IntoIterator<Item = Problem>) -> Self {
        let problems = Vec::from_iter(problems);
        Self {
            name: name.into(),
            verdict: if problems.is_empty() { Verdict::Passed } else { Verdict::Failed(problems) },
        }
    }

    pub fn skipped(name: impl Into<String>, reason: &'static str) -> Self {
        Self { name: name.into(), verdict: Verdict::Skipped(reason) }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }
}
