//! The mark that `rke2w import` leaves where it has no value. No setting takes it for one.

use crate::problem::{Problem, ProblemKind};

const OPENING: &str = "<fill in: ";
const CLOSING: char = '>';

pub fn mark(reason: &str) -> String {
    format!("{OPENING}{}{CLOSING}", reason.replace(char::is_control, " "))
}

/// Why this text is a blank, if it is one.
pub fn reason(text: &str) -> Option<&str> {
    text.strip_prefix(OPENING)?.strip_suffix(CLOSING)
}

pub(crate) fn refusal(reason: &str) -> Problem {
    Problem::new(format!("this is still to fill in: {reason}"))
        .hint("put the value in the place of this blank, or deal with its cause and remove it")
        .of_kind(ProblemKind::UnfilledBlank)
}
