//! The files and variables that a cluster's file refers to.

use std::cell::Cell;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::Depth;
use super::reader::{Field, Read};
use crate::problem::Problem;
use crate::text_file;

/// Of all that a cluster's file names but manifests, with a file counted each time that it is named.
const MAX_NAMED_BYTES: usize = 8 << 20;
/// What a file counts for beside its text, so that empty ones are not free.
const BYTES_PER_FILE: usize = 1 << 10;

/// The user's computer.
pub trait Outside {
    /// As [`text_file::read`].
    fn read(&self, path: &Path, limit: u64) -> io::Result<String>;
    /// What stands directly in `folder`, in any order. `None` means that it is not a folder.
    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>>;
    fn variable(&self, name: &str) -> Option<String>;
    fn home(&self) -> Option<PathBuf>;
}

pub fn read_text(outside: &dyn Outside, path: &Path, limit: u64) -> Read<String> {
    outside.read(path, limit).map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    text_file::unreadable(path, error, "check the path; a relative one starts at the folder of the cluster's file")
}

/// The outside, as seen from the folder of the cluster's file.
pub struct Files<'a> {
    pub outside: &'a dyn Outside,
    folder: &'a Path,
    depth: Depth,
    bytes_read: Cell<usize>,
}

impl<'a> Files<'a> {
    pub fn beside(file: &'a Path, depth: Depth, outside: &'a dyn Outside) -> Self {
        Self { outside, depth, folder: file.parent().unwrap_or(Path::new("")), bytes_read: Cell::new(0) }
    }

    pub fn read(&self, path: &Path, limit: u64) -> Read<String> {
        self.count(BYTES_PER_FILE)?;
        let text = read_text(self.outside, path, limit)?;
        self.count(text.len()).map(|()| text)
    }

    /// For what a file's text turns into, too.
    pub fn count(&self, bytes: usize) -> Read<()> {
        self.bytes_read.update(|read| read + bytes);
        if self.bytes_read() > MAX_NAMED_BYTES {
            return Err(Problem::new(format!("the files that the cluster names pass {} MiB", MAX_NAMED_BYTES >> 20))
                .hint("name fewer or smaller ones; only manifests do not count"));
        }
        Ok(())
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read.get()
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
