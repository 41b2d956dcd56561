//! Files that only their owner can read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rke2w_core::problem::Problem;
use tempfile::NamedTempFile;

/// Replaces a file, atomically and durably, by one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = private_file_beside(path)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // The rename is durable only once the folder is synced.
    File::open(create_parent(path)?)?.sync_all()
}

/// A temporary file in the same folder as `path`. It has mode 0600 from its creation.
pub fn private_file_beside(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(create_parent(path)?)
}

pub fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

pub fn cannot(verb: &str, path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot {verb} {}: {error}", path.display()))
        .hint("check the folder's permissions and free space")
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Problem {
    cannot("write", path, error)
}
