//! The placeholder that `rke2w import` writes where it has no value. Every setting refuses it.

use crate::problem::{Problem, ProblemKind};

const OPENING: &str = "<fill in: ";
const CLOSING: char = '>';

pub fn mark(reason: &str) -> String {
    format!("{OPENING}{}{CLOSING}", reason.replace(char::is_control, " "))
}

/// The reason that a placeholder gives, or `None` if `text` is not a placeholder.
pub fn reason(text: &str) -> Option<&str> {
    text.strip_prefix(OPENING)?.strip_suffix(CLOSING)
}

pub(crate) fn refusal(reason: &str) -> Problem {
    Problem::new(format!("this is still to fill in: {reason}"))
        .hint("replace this placeholder with the value, or fix its cause and remove it")
        .of_kind(ProblemKind::UnfilledBlank)
}
