//! Values that are not known yet.

use std::collections::BTreeSet;
use std::fmt::Display;

use itertools::Itertools;

use crate::problem::Problem;

/// Hands out visible placeholders, and remembers them so that none reaches a machine.
#[derive(Debug, Clone, Default)]
pub(super) struct Placeholders(BTreeSet<&'static str>);

impl Placeholders {
    pub fn leave(&mut self, what: &'static str) -> String {
        self.0.insert(what);
        format!("<{what}>")
    }

    pub fn fill(&mut self, known: Option<impl Display>, what: &'static str) -> String {
        known.map_or_else(|| self.leave(what), |value| value.to_string())
    }

    pub fn refuse(&self) -> Result<(), Problem> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(Problem::new(format!("still unknown: {}", self.0.iter().join(", "))).hint("run `rke2w apply` again"))
    }
}
