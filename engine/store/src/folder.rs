//! The backend for the `.rke2w` folder beside `cluster.yaml`.

use std::path::PathBuf;
use std::{fs, io};

use rke2w_core::problem::Problem;
use rke2w_system::private_file::{cannot, write_private};

use crate::backend::Backend;
use crate::user_at_host;

#[derive(Clone)]
pub(crate) struct Folder(pub PathBuf);

impl Backend for Folder {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        let path = self.0.join(name);
        unless_missing(fs::read(&path)).map_err(|error| cannot("read", &path, &error))
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        let path = self.0.join(name);
        write_private(&path, contents).map_err(|error| cannot("save", &path, &error))
    }

    fn remove(&self, name: &str) -> Result<(), Problem> {
        let path = self.0.join(name);
        unless_missing(fs::remove_file(&path)).map(drop).map_err(|error| cannot("remove", &path, &error))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Problem> {
        let path = self.0.join(folder);
        let name = |file: io::Result<fs::DirEntry>| Ok(file?.file_name().to_string_lossy().into_owned());
        let names = unless_missing(fs::read_dir(&path).and_then(|files| files.map(name).collect()));
        names.map(Option::unwrap_or_default).map_err(|error| cannot("read", &path, &error))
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
