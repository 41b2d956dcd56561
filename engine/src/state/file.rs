//! A state in an encrypted file beside `cluster.yaml`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tempfile::NamedTempFile;

use super::{Keyring, State, Store};
use crate::cloud::Owner;
use crate::problem::Problem;

pub struct FileStore {
    path: PathBuf,
    keyring: Arc<Keyring>,
}

/// The right to write a state. The system releases it when the process ends, however that happens.
pub struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

impl FileStore {
    pub fn beside(folder: &Path, cluster: &str, keyring: Arc<Keyring>) -> Self {
        let path = folder.join(".rke2w").join(format!("{cluster}.age"));
        Self { path, keyring }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lock(&self) -> Result<Lock, Problem> {
        let path = self.path.with_extension("lock");
        let file =
            create_parent(&path).and_then(|_| File::create(&path)).map_err(|error| cannot("write", &path, error))?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Problem::new("another rke2w is changing this cluster")
                .hint(format!("wait for it to end; it holds {}", path.display()))),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &path, error)),
        }
    }

    fn retired_folder(&self) -> PathBuf {
        self.path.with_extension("destroyed")
    }

    fn retired_as(&self, file: impl AsRef<Path>) -> Self {
        Self { path: self.retired_folder().join(file), keyring: self.keyring.clone() }
    }

    fn remove_if_of(&self, owner: &Owner) -> Result<(), Problem> {
        match self.load()?.is_some_and(|state| state.owner == *owner) {
            true => fs::remove_file(&self.path).map_err(|error| cannot("remove", &self.path, error)),
            false => Ok(()),
        }
    }
}

impl Store for FileStore {
    fn load(&self) -> Result<Option<State>, Problem> {
        match fs::read(&self.path) {
            Ok(sealed) => self.keyring.open(&sealed, &self.path.to_string_lossy()).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(cannot("read", &self.path, error)),
        }
    }

    fn save(&self, state: &State) -> Result<(), Problem> {
        write_private(&self.path, &self.keyring.seal(state)?).map_err(|error| cannot("save", &self.path, error))
    }

    fn clear(&self, owner: &Owner) -> Result<(), Problem> {
        self.retired_as(format!("{}.age", owner.cluster_id)).remove_if_of(owner)?;
        self.remove_if_of(owner)
    }

    fn retire(&self, state: &State) -> Result<PathBuf, Problem> {
        let retired = self.retired_as(format!("{}.age", state.owner.cluster_id));
        retired.save(state)?;
        self.remove_if_of(&state.owner).map(|()| retired.path)
    }

    fn retired(&self) -> Result<Vec<State>, Problem> {
        let files = fs::read_dir(self.retired_folder()).into_iter().flatten().flatten().map(|file| file.file_name());
        let states = files.filter(|name| Path::new(name).extension() == self.path.extension()).sorted();
        states.filter_map(|name| self.retired_as(name).load().transpose()).collect()
    }

    fn neighbours(&self) -> Vec<String> {
        let files = self.path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let states =
            files.map(|file| file.path()).filter(|it| *it != self.path && it.extension() == self.path.extension());
        states.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect()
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

fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

fn cannot(verb: &str, path: &Path, error: io::Error) -> Problem {
    Problem::new(format!("cannot {verb} {}: {error}", path.display()))
        .hint("check the folder's permissions and free space")
}
