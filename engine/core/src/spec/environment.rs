//! The files and variables that a cluster's file refers to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::Depth;
use super::reading::reader::{Field, Read};
use crate::problem::Problem;

/// The limit on the total size of the files that `cluster.yaml` names, except manifests. A file counts each time that
/// it is named.
const MAX_NAMED_BYTES: usize = 8 << 20;
/// Each file counts for this much on top of its text, so that the limit also bounds the number of empty files.
const BYTES_PER_FILE: usize = 1 << 10;

/// The files and environment variables of the user's computer.
pub trait Environment {
    /// The text of a file of at most `limit` bytes, decoded by [`crate::text::decode`].
    fn read(&self, path: &Path, limit: u64) -> io::Result<String>;
    /// The entries directly in `folder`, in any order. `None` means that it is not a folder.
    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>>;
    fn variable(&self, name: &str) -> Option<String>;
    fn home(&self) -> Option<PathBuf>;
}

/// An environment with nothing in it but these files, each with its path and its text.
pub struct InMemory<'a>(pub &'a [(&'a str, &'a str)]);

impl Environment for InMemory<'_> {
    fn read(&self, path: &Path, _: u64) -> io::Result<String> {
        let (_, text) = self.0.iter().find(|(own, _)| path == Path::new(own)).ok_or(io::ErrorKind::NotFound)?;
        crate::text::decode(text.as_bytes())
    }

    fn list(&self, _: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        Ok(None)
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn home(&self) -> Option<PathBuf> {
        None
    }
}

pub fn read_text(environment: &dyn Environment, path: &Path, limit: u64) -> Read<String> {
    environment.read(path, limit).map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    crate::text::unreadable(path, error, "check the path; a relative one starts at the folder of the cluster's file")
}

/// Reads the files that `cluster.yaml` names, relative to its folder and within a limit on their total size.
pub struct Files<'a> {
    pub environment: &'a dyn Environment,
    folder: &'a Path,
    depth: Depth,
    bytes_read: Cell<usize>,
    /// Each file that was read, by its path.
    texts: RefCell<BTreeMap<String, String>>,
}

impl<'a> Files<'a> {
    pub fn beside(file: &'a Path, depth: Depth, environment: &'a dyn Environment) -> Self {
        let folder = file.parent().unwrap_or(Path::new(""));
        Self { environment, depth, folder, bytes_read: Cell::new(0), texts: RefCell::default() }
    }

    pub fn reads_manifests(&self) -> bool {
        self.depth == Depth::Whole
    }

    pub fn into_texts(self) -> BTreeMap<String, String> {
        self.texts.into_inner()
    }

    pub fn read(&self, path: &Path, limit: u64) -> Read<String> {
        self.count(BYTES_PER_FILE)?;
        let text = read_text(self.environment, path, limit)?;
        self.texts.borrow_mut().insert(path.display().to_string(), text.clone());
        self.count(text.len()).map(|()| text)
    }

    /// Adds `bytes` to the total, and fails past the limit. Callers also count the values that they parse from a file.
    pub fn count(&self, bytes: usize) -> Read<()> {
        self.bytes_read.update(|read| read + bytes);
        if self.bytes_read() > MAX_NAMED_BYTES {
            return Err(Problem::new(format!("the files that the cluster names exceed {} MiB", MAX_NAMED_BYTES >> 20))
                .hint("name fewer or smaller ones; only manifests do not count"));
        }
        Ok(())
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read.get()
    }

    /// Wraps the reader of a key that names files. At [`Depth::FileOnly`] the key is skipped and gets its default.
    pub fn follow<T: Default>(&self, reader: impl Fn(&Field, &Self) -> Read<T>) -> impl Fn(&Field) -> Read<T> {
        move |field| if self.depth == Depth::FileOnly { Ok(T::default()) } else { reader(field, self) }
    }

    pub fn resolve(&self, written: &Path) -> Read<PathBuf> {
        let Ok(rest) = written.strip_prefix("~") else { return Ok(self.folder.join(tidy(written))) };
        let home = self.environment.home().ok_or_else(|| {
            Problem::new("there is no home folder for `~` to stand for").hint("set HOME, or write the path in full")
        })?;
        Ok(home.join(rest))
    }
}

/// Drops `.` components, so that `./a/`, `a/.` and `a` have one spelling.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}
