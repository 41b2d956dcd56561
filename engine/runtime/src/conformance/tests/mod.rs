//! Shows that each check can fail, with providers that have one fault each.

mod live;
mod offline;

use super::{Check, Verdict};

/// Each failed check, with its problems.
fn failures(checks: &[Check]) -> Vec<String> {
    let failure = |check: &Check| match &check.verdict {
        Verdict::Failed(problems) => Some(format!("{}: {}", check.name, itertools::join(problems, "; "))),
        _ => None,
    };
    checks.iter().filter_map(failure).collect()
}
