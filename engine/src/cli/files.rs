//! The user's disk and environment, as `spec` asks for them, and the files that commands write.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub use crate::private_file::cannot_write;
use crate::problem::Problem;
use crate::spec::Outside;
use crate::{private_file, text_file};

pub struct Computer;

impl Outside for Computer {
    fn read(&self, path: &Path, limit: u64) -> io::Result<String> {
        text_file::read(path, limit)
    }

    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        if !folder.is_dir() {
            return Ok(None);
        }
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().map(Some)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn home(&self) -> Option<PathBuf> {
        dirs::home_dir()
    }
}

/// This computer, as it will be once the cluster's file is saved.
pub struct Unsaved<'a> {
    pub file: &'a Path,
    pub text: String,
}

impl Outside for Unsaved<'_> {
    fn read(&self, path: &Path, limit: u64) -> io::Result<String> {
        if path != self.file {
            return Computer.read(path, limit);
        }
        if self.text.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(self.text.clone()) }
    }

    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        Computer.list(folder)
    }

    fn variable(&self, name: &str) -> Option<String> {
        Computer.variable(name)
    }

    fn home(&self) -> Option<PathBuf> {
        Computer.home()
    }
}

pub fn write_private(path: &Path, contents: &str) -> Result<(), Problem> {
    private_file::write_private(path, contents.as_bytes()).map_err(|error| cannot_write(path, &error))
}

pub fn absolute(path: &Path) -> Result<PathBuf, Problem> {
    std::path::absolute(path).map_err(|error| Problem::new(error).during(path.display()))
}
