//! The user's disk and environment variables, as the reader of `cluster.yaml` asks for them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rke2w_core::spec::Environment;

use crate::text_file;

pub struct SystemEnvironment;

impl Environment for SystemEnvironment {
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
