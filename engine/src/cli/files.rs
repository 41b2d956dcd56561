//! The user's disk and environment, as `spec` asks for them, and the files that commands write.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::problem::Problem;
use crate::spec::Outside;
use crate::{state, text_file};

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

pub fn write_private(path: &Path, contents: &str) -> Result<(), Problem> {
    state::write_private(path, contents.as_bytes()).map_err(|error| cannot_write(path, &error))
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot write {}: {error}", path.display()))
        .hint("check the folder's permissions and free space")
}

pub fn absolute(path: &Path) -> Result<PathBuf, Problem> {
    std::path::absolute(path).map_err(|error| Problem::new(error).during(path.display()))
}

pub fn yaml(value: &serde_json::Value) -> Result<String, Problem> {
    serde_saphyr::to_string(value).map_err(|error| Problem::new(error).during("cannot write YAML"))
}
