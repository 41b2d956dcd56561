//! Finds what a web page or a chat leaves in YAML that is copied from it. The parser's own error would point at a line
//! that looks correct.

use crate::{Mistake, Position};

const NO_BREAK_SPACE: char = '\u{a0}';

/// Finds the first Markdown fence or no-break space. Either may be intended in a block of text, so use this only to
/// explain why a file is refused.
pub fn first_mistake(text: &str) -> Option<Mistake> {
    text.lines().zip(1..).find_map(|(text, line)| {
        let at = |offset: usize| Position { line, column: text[..offset].chars().count() + 1 };
        if text.starts_with("```") {
            return Some(Mistake::new(
                at(0),
                "this line is a Markdown code fence, not YAML",
                "remove it, and the matching fence",
            ));
        }
        let indent = text.len() - text.trim_start_matches([' ', '-']).len();
        let after_key = text.find([':', '#']).filter(|end| text[*end..].starts_with(':')).map(|colon| colon + 1);
        let offset =
            [indent].into_iter().chain(after_key).find(|offset| text[*offset..].starts_with(NO_BREAK_SPACE))?;
        Some(Mistake::new(at(offset), "there is a no-break space here", "replace each with a plain space"))
    })
}

/// Whether a word processor has curled the quotes around a value, which makes them a part of it.
pub fn has_curled_quotes(text: &str) -> bool {
    text.starts_with(['“', '‘', '„']) && text.ends_with(['”', '’', '“'])
}
