//! Sanitizes a provider's text as it enters the engine. Text for people is cleaned, so that an odd name in a cloud does
//! not stop a run. Text for programs is refused unless it has only safe characters.

use rke2w_core::cloud::{Detail, Id};
use rke2w_core::secret::mask;

use super::{Lift, Malformed};

/// Room for the largest RSA public key.
const LONGEST_LINE: usize = 4000;
const LONGEST_MESSAGE: usize = 8000;
const LONGEST_CONSOLE: usize = 64 << 10;
const LONGEST_WORD: usize = 512;

/// Whether a character moves the cursor, changes the direction of writing, or is invisible.
fn deceives(c: char) -> bool {
    // Unicode's default-ignorable code points (except the selectors that emoji need), and the line and paragraph
    // separators.
    c.is_control()
        || matches!(
            u32::from(c),
            0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
                | 0x2028..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfeff | 0xffa0 | 0xfff0..=0xfff8
                | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
        )
}

/// Whether `text` is one line of bounded length, with no control or invisible characters.
pub fn is_plain(text: &str) -> bool {
    text.len() <= LONGEST_LINE && !text.contains(deceives)
}

/// Masks secrets and removes deceptive characters. Masking comes first, as an altered or truncated secret would not be
/// recognized.
fn cleaned(text: &str) -> String {
    mask(text).replace(|c| deceives(c) && !matches!(c, '\n' | '\t'), "")
}

fn cut(mut text: String, longest: usize) -> String {
    text.truncate(text.floor_char_boundary(longest));
    text
}

/// Cleans a name or a remark, so that it stays on one line in a table or in a comment of `cluster.yaml`.
pub fn line(text: String) -> String {
    if is_plain(&text) { text } else { cut(cleaned(&text).replace(['\n', '\t'], " "), LONGEST_LINE) }
}

/// Cleans an error message, which may have several lines.
pub fn message(text: &str) -> String {
    cut(cleaned(text), LONGEST_MESSAGE)
}

/// The end of what a machine wrote to its console.
pub struct Console(pub String);

impl Lift<String> for Console {
    fn lift(text: String) -> Result<Self, Malformed> {
        let mut text = cleaned(&text);
        Ok(Self(text.split_off(text.ceil_char_boundary(text.len().saturating_sub(LONGEST_CONSOLE)))))
    }
}

fn is_made_of(text: &str, signs: &str) -> bool {
    text.len() <= LONGEST_WORD && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

/// Whether `text` is safe as one shell argument, one field of fstab, and one item of a list in a flag.
pub fn is_word(text: &str) -> bool {
    is_made_of(text, "._:/@+=-") && !text.starts_with('-')
}

/// Refuses an ID with unsafe characters, as cleaning it would name another resource. IDs also reach the Ansible
/// inventory, where braces would run as a template on the user's own computer.
pub fn id(text: String) -> Result<Id, Malformed> {
    if is_made_of(&text, "._:/@+=-,~%#()[] ") { Ok(Id(text)) } else { Err(invalid("ID", &text)) }
}

/// Checks the details that end up in a node's fstab or in its kubelet's arguments.
pub fn detail(detail: Detail) -> Result<Detail, Malformed> {
    let is_device = |path: &str| is_word(path) && path.starts_with("/dev/") && !path.contains("..");
    match &detail {
        Detail::DevicePaths(paths) if let Some(path) = paths.iter().find(|path| !is_device(path)) => {
            Err(invalid("device path", path))
        }
        Detail::ProviderId(id) if !is_word(id) => Err(invalid("provider ID", id)),
        _ => Ok(detail),
    }
}

pub fn invalid(what: &str, text: &str) -> Malformed {
    Malformed(format!("the invalid {what} {:?}", cut(mask(text), LONGEST_WORD)))
}

#[cfg(test)]
mod tests {
    use rke2w_core::secret::Secret;

    use super::*;

    #[test]
    fn a_line_keeps_its_words_and_nothing_else() {
        for (text, shown) in [
            ("Zürich 東京 $(x)", "Zürich 東京 $(x)"),
            ("\x1b[2J\x1b[31mred\x07", "red"),
            ("a\r\nb: c\u{85}\u{2028}d", "a b: cd"),
            ("moc.\u{202e}elpmaxe", "moc.elpmaxe"),
            ("Ub\u{ad}un\u{3164}tu\u{e0041} \u{2601}\u{fe0f}", "Ubuntu \u{2601}\u{fe0f}"),
        ] {
            assert_eq!(line(text.into()), shown);
        }
        assert_eq!(line("é".repeat(LONGEST_LINE)).len(), LONGEST_LINE);
    }

    #[test]
    fn a_secret_is_masked_before_its_text_is_altered() {
        Secret::new("a\tsecret with a tab");
        assert_eq!(line("got a\tsecret with a tab".into()), "got <secret>");
    }

    #[test]
    fn a_console_keeps_its_last_lines() {
        let Console(text) = Console::lift("é\n".repeat(LONGEST_CONSOLE) + "\x1b[1mpanic\r\nhalted").unwrap();
        assert!(text.len() <= LONGEST_CONSOLE && text.ends_with("é\npanic\nhalted"));
    }
}
