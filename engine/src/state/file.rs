//! A state in an encrypted file beside `cluster.yaml`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{State, Store, key};
use crate::cloud::Owner;
use crate::problem::Problem;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    state: T,
}

pub struct FileStore {
    path: PathBuf,
    key_path: PathBuf,
    /// Told where the key is, when one is made.
    on_new_key: fn(&Path),
}

/// The right to write a state. The system releases it when the process ends, however that happens.
pub struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

impl FileStore {
    pub fn beside(folder: &Path, cluster: &str, on_new_key: fn(&Path)) -> Result<Self, Problem> {
        let path = folder.join(".rke2w").join(format!("{cluster}.age"));
        Ok(Self { path, key_path: key::default_path()?, on_new_key })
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
        Self { path: self.retired_folder().join(file), key_path: self.key_path.clone(), on_new_key: self.on_new_key }
    }

    fn remove_if_of(&self, owner: &Owner) -> Result<(), Problem> {
        match self.load()?.is_some_and(|state| state.owner == *owner) {
            true => fs::remove_file(&self.path).map_err(|error| cannot("remove", &self.path, error)),
            false => Ok(()),
        }
    }

    fn decrypt(&self, ciphertext: &[u8]) -> Result<Vec<u8>, Problem> {
        let (path, key_path) = (self.path.display(), self.key_path.display());
        let bring_key = format!("copy {key_path} from the computer that created the cluster");
        let Some(key) = key::read(&self.key_path)? else {
            return Err(Problem::new(format!("the key that opens {path} is missing")).hint(bring_key));
        };
        age::decrypt(&key, ciphertext).map_err(|error| match error {
            age::DecryptError::NoMatchingKeys => {
                Problem::new(format!("{path} is encrypted to another key than the one in {key_path}")).hint(bring_key)
            }
            error => self.damaged(error),
        })
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Problem {
        Problem::new(format!("{} is damaged: {cause}", self.path.display()))
            .hint("restore it from a copy; without it rke2w cannot reach or destroy the cluster")
    }
}

impl Store for FileStore {
    fn load(&self) -> Result<Option<State>, Problem> {
        let plaintext = match fs::read(&self.path) {
            Ok(ciphertext) => self.decrypt(&ciphertext)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(cannot("read", &self.path, error)),
        };
        // serde's own message may quote the value that it choked on, which may be a secret.
        let unreadable =
            |error: serde_json::Error| self.damaged(format!("unexpected content at byte {}", error.column()));
        let Envelope::<serde::de::IgnoredAny> { format, .. } =
            serde_json::from_slice(&plaintext).map_err(unreadable)?;
        if format != FORMAT {
            let message = format!("{} has format {format}, and this rke2w reads format {FORMAT}", self.path.display());
            return Err(Problem::new(message).hint("upgrade rke2w"));
        }
        let Envelope { state, .. } = serde_json::from_slice(&plaintext).map_err(unreadable)?;
        Ok(Some(state))
    }

    fn save(&self, state: &State) -> Result<(), Problem> {
        let key = match key::read(&self.key_path)? {
            Some(key) => key,
            None => key::create(&self.key_path).inspect(|_| (self.on_new_key)(&self.key_path))?,
        };
        let write = || {
            let plaintext = serde_json::to_vec(&Envelope { format: FORMAT, state })?;
            write_private(&self.path, &age::encrypt(&key.to_public(), &plaintext).map_err(io::Error::other)?)
        };
        write().map_err(|error| cannot("save", &self.path, error))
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::cloud::Id;
    use crate::spec::Rke2Version;
    use crate::state::{Pins, Site};

    fn saved() -> (tempfile::TempDir, FileStore, State) {
        let folder = tempfile::tempdir().unwrap();
        let store = FileStore {
            path: folder.path().join(".rke2w/demo.age"),
            key_path: folder.path().join("config/key.txt"),
            on_new_key: |_| {},
        };
        let site = Site { provider: "p".into(), project_id: "1".into(), project_name: "n".into(), region: "r".into() };
        let pins = Pins {
            rke2_version: Rke2Version::DEFAULT,
            default_image: None,
            images: Default::default(),
            default_volume_type: None,
            key_pairs: Default::default(),
            external_network: Some(Id("ext".into())),
            front: crate::state::Front::Vip,
            door: crate::state::Door::Servers,
            storage_classes: Default::default(),
            public_machines: false,
            layout: Default::default(),
            ever: Default::default(),
            security_groups: true,
            cloud_access: None,
            addon_versions: Default::default(),
        };
        let state = State::generate("demo", site, pins).unwrap();
        assert_eq!(store.load().unwrap(), None);
        store.save(&state).unwrap();
        (folder, store, state)
    }

    #[test]
    fn comes_back_whole_and_is_private() {
        let (_folder, store, state) = saved();
        assert_eq!(store.load().unwrap().as_ref(), Some(&state));
        let on_disk = String::from_utf8_lossy(&fs::read(&store.path).unwrap()).into_owned();
        assert!(on_disk.starts_with("age-encryption.org/v1") && !on_disk.contains(state.server_token.expose()));
        for path in [&store.path, &store.key_path] {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn names_a_missing_or_foreign_key() {
        let (_folder, store, _) = saved();
        fs::remove_file(&store.key_path).unwrap();
        assert!(store.load().unwrap_err().message.contains("is missing"));
        key::create(&store.key_path).unwrap();
        assert!(store.load().unwrap_err().message.contains("another key"));
    }

    #[test]
    fn never_overwrites_a_key() {
        let (_folder, store, state) = saved();
        key::create(&store.key_path).unwrap();
        assert_eq!(store.load().unwrap(), Some(state));
    }

    #[test]
    fn refuses_a_torn_or_newer_state() {
        let (_folder, store, _) = saved();
        let whole = fs::read(&store.path).unwrap();
        fs::write(&store.path, &whole[..whole.len() - 10]).unwrap();
        assert!(store.load().unwrap_err().message.contains("is damaged"));

        let recipient = key::read(&store.key_path).unwrap().unwrap().to_public();
        fs::write(&store.path, age::encrypt(&recipient, br#"{"format":2,"state":[]}"#).unwrap()).unwrap();
        assert!(store.load().unwrap_err().message.contains("has format 2"));
    }

    #[test]
    fn knows_the_other_states_in_its_folder() {
        let (_folder, store, _) = saved();
        let _lock = store.lock().unwrap();
        assert_eq!(store.neighbours(), [""; 0]);
        assert_eq!(FileStore { path: store.path.with_file_name("renamed.age"), ..store }.neighbours(), ["demo"]);
    }

    #[test]
    fn a_retired_state_frees_its_name_and_outlives_its_successor() {
        let (_folder, store, old) = saved();
        store.retire(&old).unwrap();
        assert_eq!((store.load().unwrap(), store.neighbours()), (None, Vec::new()));

        let new = State::generate("demo", old.site.clone(), old.pins.clone()).unwrap();
        store.save(&new).unwrap();
        store.clear(&new.owner).unwrap();
        assert_eq!((store.load().unwrap(), store.retired().unwrap()), (None, vec![old.clone()]));
        store.clear(&old.owner).unwrap();
        assert_eq!(store.retired().unwrap(), []);
    }

    #[test]
    fn admits_one_writer() {
        let (_folder, store, _) = saved();
        let held = store.lock().unwrap();
        assert!(store.lock().err().unwrap().message.contains("another rke2w"));
        drop(held);
        assert!(store.lock().is_ok());
    }
}
