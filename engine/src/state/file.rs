//! The `.rke2w` folder beside `cluster.yaml`, and private files in general.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::shelf::Shelf;
use super::user_at_host;
use crate::problem::Problem;

#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

impl Shelf for Folder {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        let path = self.0.join(name);
        unless_missing(fs::read(&path)).map_err(|error| cannot("read", &path, error))
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        let path = self.0.join(name);
        write_private(&path, contents).map_err(|error| cannot("save", &path, error))
    }

    fn remove(&self, name: &str) -> Result<(), Problem> {
        let path = self.0.join(name);
        unless_missing(fs::remove_file(&path)).map(drop).map_err(|error| cannot("remove", &path, error))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Problem> {
        let path = self.0.join(folder);
        let name = |file: io::Result<fs::DirEntry>| Ok(file?.file_name().to_string_lossy().into_owned());
        let names = unless_missing(fs::read_dir(&path).and_then(|files| files.map(name).collect()));
        names.map(Option::unwrap_or_default).map_err(|error| cannot("read", &path, error))
    }

    fn locate(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    fn address(&self) -> String {
        format!("{}:{}", user_at_host(), std::path::absolute(&self.0).as_ref().unwrap_or(&self.0).display())
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Replaces a file, atomically and durably, by one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = private_file_beside(path)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // The rename itself is durable only once its folder is.
    File::open(create_parent(path)?)?.sync_all()
}

/// A temporary file has mode 0600 from its first moment.
pub(super) fn private_file_beside(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(create_parent(path)?)
}

pub(super) fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

pub(super) fn cannot(verb: &str, path: &Path, error: io::Error) -> Problem {
    Problem::new(format!("cannot {verb} {}: {error}", path.display()))
        .hint("check the folder's permissions and free space")
}
