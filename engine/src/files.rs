//! Helpers for the files that commands write.

use std::io;
use std::path::{Path, PathBuf};

use rke2w_core::problem::Problem;
use rke2w_core::spec::Environment;
pub use rke2w_system::private_file::cannot_write;
use rke2w_system::{SystemEnvironment, private_file};

/// The system's environment, except that `file` reads as `text`. It lets a command check a `cluster.yaml` before it is
/// saved.
pub struct Unsaved<'a> {
    pub file: &'a Path,
    pub text: String,
}

impl Environment for Unsaved<'_> {
    fn read(&self, path: &Path, limit: u64) -> io::Result<String> {
        if path != self.file {
            return SystemEnvironment.read(path, limit);
        }
        if self.text.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(self.text.clone()) }
    }

    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        SystemEnvironment.list(folder)
    }

    fn variable(&self, name: &str) -> Option<String> {
        SystemEnvironment.variable(name)
    }

    fn home(&self) -> Option<PathBuf> {
        SystemEnvironment.home()
    }
}

pub fn write_private(path: &Path, contents: &str) -> Result<(), Problem> {
    private_file::write_private(path, contents.as_bytes()).map_err(|error| cannot_write(path, &error))
}

pub fn absolute(path: &Path) -> Result<PathBuf, Problem> {
    std::path::absolute(path).map_err(|error| Problem::new(error).during(path.display()))
}
