//! Keeps files with secrets out of git.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use rke2w_core::problem::Problem;

use crate::private_file::{cannot_write, create_parent};

/// A pattern, with the comment above it, which may be empty.
pub type Entry = (&'static str, &'static str);

pub const KUBECONFIG: Entry = ("*.rke2.yaml", "The admin kubeconfig.");

/// Appends the patterns that a `.gitignore` lacks.
pub fn add(gitignore: &Path, entries: &[Entry]) -> Result<(), Problem> {
    append(gitignore, entries).map_err(|error| cannot_write(gitignore, &error))
}

fn append(path: &Path, entries: &[Entry]) -> io::Result<()> {
    // Git reads bytes, and does not recognize a pattern in UTF-16.
    let mut present = Vec::new();
    _ = File::open(path).and_then(|mut file| file.read_to_end(&mut present));
    let present = String::from_utf8_lossy(&present);
    let lacking = entries.iter().filter(|(pattern, _)| !present.lines().any(|line| line.trim_end() == *pattern));
    let lines = lacking.map(|(pattern, why)| match *why {
        "" => format!("{pattern}\n"),
        why => format!("# {why}\n{pattern}\n"),
    });
    let lines = lines.collect::<String>();
    if lines.is_empty() {
        return Ok(());
    }
    create_parent(path)?;
    let gap = if present.is_empty() { "" } else { "\n" };
    write!(File::options().append(true).create(true).open(path)?, "{gap}{lines}")
}
