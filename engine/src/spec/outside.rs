//! The files and variables that a cluster's file refers to.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::Depth;
use super::reader::{Field, Read};
use crate::problem::Problem;

/// The user's computer.
pub trait Outside {
    /// Fails past `limit` bytes, and on what is not UTF-8.
    fn read(&self, path: &Path, limit: u64) -> io::Result<String>;
    /// What stands directly in `folder`, in any order. `None` means that it is not a folder.
    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>>;
    fn variable(&self, name: &str) -> Option<String>;
    fn home(&self) -> Option<PathBuf>;
}

/// A file's text, the same whichever system's editor saved it.
pub fn read_text(outside: &dyn Outside, path: &Path, limit: u64) -> Read<String> {
    let text = outside.read(path, limit).map_err(|error| unreadable(path, &error))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot read {}: {error}", path.display()))
        .hint("check the path; a relative one starts at the folder of the cluster's file")
}

/// The outside, as seen from the folder of the cluster's file.
pub struct Files<'a> {
    pub outside: &'a dyn Outside,
    folder: &'a Path,
    depth: Depth,
}

impl<'a> Files<'a> {
    pub fn beside(file: &'a Path, depth: Depth, outside: &'a dyn Outside) -> Self {
        Self { outside, depth, folder: file.parent().unwrap_or(Path::new("")) }
    }

    /// A reader for a key that names files, which gives nothing where those are not needed.
    pub fn follow<T: Default>(&self, reader: impl Fn(&Field, &Self) -> Read<T>) -> impl Fn(&Field) -> Read<T> {
        move |field| if self.depth == Depth::Whole { reader(field, self) } else { Ok(T::default()) }
    }

    pub fn resolve(&self, written: &Path) -> Read<PathBuf> {
        let Ok(rest) = written.strip_prefix("~") else { return Ok(self.folder.join(tidy(written))) };
        let home = self.outside.home().ok_or_else(|| {
            Problem::new("there is no home folder for `~` to stand for").hint("set HOME, or write the path in full")
        })?;
        Ok(home.join(rest))
    }
}

/// One spelling for `./a/`, `a/.` and `a`.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}
