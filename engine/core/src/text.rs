//! How the bytes of a user's file become text, and how a number of things is put into words.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::problem::Problem;

/// The same text whichever system's editor saved it: UTF-8, or UTF-16 with its byte-order mark, and any line ends.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Parsers take a NUL for the end of the file, and would drop the rest without a word.
    let flaw = if is_malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    match flaw.map(|at| text[..at].matches('\n').count() + 1) {
        Some(line) => Err(io::Error::new(ErrorKind::InvalidData, format!("line {line} is not UTF-8 text"))),
        None => Ok(text),
    }
}

/// `hint` is for a file that could not be opened, or is too large.
pub fn unreadable(path: &Path, error: &io::Error, hint: &str) -> Problem {
    let hint = if error.kind() == ErrorKind::InvalidData { "save it as text in UTF-8" } else { hint };
    Problem::new(format!("cannot read {}: {error}", path.display())).hint(hint)
}

/// `1 server`, `3 servers`.
pub fn counted(count: usize, noun: impl std::fmt::Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "name: Zürich\n# 東京 😀\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn each_editors_file_gives_the_same_text() {
        for text in ["\n", "\r\n", "\r"].map(|end| TEXT.replace('\n', end)) {
            let marked = format!("\u{feff}{text}");
            for bytes in
                [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into(), text.into()]
            {
                assert_eq!(decode(&bytes).unwrap(), TEXT);
            }
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_refused_with_their_line() {
        let unmarked = utf16("a: b\n", u16::to_le_bytes);
        for (bytes, line) in [(b"a\r\nZ\xfcrich".as_slice(), 2), (b"a\n\n\0\0\0b", 3), (&unmarked, 1)] {
            assert_eq!(decode(bytes).unwrap_err().to_string(), format!("line {line} is not UTF-8 text"));
        }
    }
}
