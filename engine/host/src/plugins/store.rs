//! The user's own folder of plugins: a copy of each, and the record that this user accepted it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rke2w_core::problem::Problem;
use rke2w_system::folders;
use rke2w_system::private_file::write_private;

use super::cannot_write;
use super::ledger::{Entry, Ledger};
use crate::package::{Checksum, Package};
use crate::private_folder;

const RECORD: &str = "accepted.toml";
const HEADING: &str = "The plugins that you accepted with `rke2w plugin install`, the latest last.\n";

pub struct Store {
    /// `None` if the user has no home folder.
    pub folder: Option<PathBuf>,
}

impl Store {
    pub fn of_user() -> Self {
        Self { folder: folders::data().map(|data| data.join("rke2w").join("plugins")) }
    }

    pub fn accepted(&self) -> Result<Ledger, Problem> {
        match &self.folder {
            Some(folder) if folder.exists() => Ledger::read(&self.open()?.join(RECORD)),
            _ => Ok(Ledger::default()),
        }
    }

    /// The copy of the plugin that `entry` describes, if the user has accepted it.
    pub fn copy_of(&self, entry: &Entry) -> Result<Option<Package>, Problem> {
        if self.accepted()?.with_checksum(entry.sha256).is_none() {
            return Ok(None);
        }
        let path = file(&self.open()?, entry.sha256);
        let mut package = Package::read(&path).ok().filter(|copy| copy.sha256 == entry.sha256).ok_or_else(|| {
            Problem::new(format!("its installed copy, {}, is missing or has changed", path.display()))
                .hint(format!("install it again from {}", entry.source))
        })?;
        package.source = Some(entry.source.clone());
        Ok(Some(package))
    }

    /// Stores a plugin as accepted. Its other versions stay, as other clusters may pin them.
    pub fn add(&self, package: &Package, mut entry: Entry) -> Result<(), Problem> {
        let path = file(&self.open()?, package.sha256);
        write_private(&path, package.bytes()).map_err(|error| cannot_write(&path, &error))?;
        self.edit(|entries| {
            for earlier in entries.extract_if(.., |earlier| earlier.sha256 == package.sha256) {
                entry.regions.extend(earlier.regions);
                entry.accepted.include(&earlier.accepted);
            }
            entries.push(entry);
        })
    }

    pub fn remove(&self, name: &str) -> Result<(), Problem> {
        let removed: Vec<_> = self.edit(|entries| entries.extract_if(.., |entry| entry.name == name).collect())?;
        for entry in removed {
            // A failure is harmless: a copy without a record is never loaded.
            _ = fs::remove_file(file(&self.open()?, entry.sha256));
        }
        Ok(())
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Vec<Entry>) -> T) -> Result<T, Problem> {
        let folder = self.open()?;
        let path = folder.join(RECORD);
        let turn = File::open(&folder).and_then(|turn| turn.lock().map(|()| turn));
        let _turn = turn.map_err(|error| cannot_write(&path, &error))?;
        let mut ledger = Ledger::read(&path)?;
        let outcome = change(&mut ledger.entries);
        write_private(&path, ledger.text(HEADING)?.as_bytes()).map_err(|error| cannot_write(&path, &error))?;
        Ok(outcome)
    }

    fn open(&self) -> Result<PathBuf, Problem> {
        let folder = self.folder.as_ref().ok_or_else(|| {
            Problem::new("there is no home folder to keep plugins in").hint("set HOME or XDG_DATA_HOME")
        })?;
        private_folder::folder(folder).map_err(|error| {
            Problem::new(format!("cannot keep plugins in {}: {error}", folder.display()))
                .hint("make it a folder that only you can write to, or set XDG_DATA_HOME to one")
        })
    }
}

fn file(folder: &Path, sha256: Checksum) -> PathBuf {
    folder.join(format!("{sha256}.wasm"))
}
