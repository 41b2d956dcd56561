//! `rke2w.lock`, beside `cluster.yaml`. Anybody who can change that folder can write it, so it can only restrict: it
//! pins plugins, and never accepts one for the user.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::problem::Problem;

use super::ledger::{Entry, Ledger};
use super::{cannot_write, is_url};
use crate::package::Package;

const FILE: &str = "rke2w.lock";
const HEADING: &str = "Written by `rke2w plugin install`. Commit it, and this cluster is run with these very plugins.
It gives no plugin a credential: each user accepts them with `rke2w plugin install`.
";

pub struct Lock {
    pub path: PathBuf,
    folder: PathBuf,
    /// Paths are absolute in memory. In the file they are relative to its folder where possible.
    pub pins: Ledger,
}

impl Lock {
    pub fn beside(cluster_file: &Path) -> Result<Self, Problem> {
        let path = cluster_file.with_file_name(FILE);
        let mut folder = std::path::absolute(&path).map_err(|error| Problem::new(error).during(path.display()))?;
        folder.pop();
        let mut pins = Ledger::read(&path)?;
        if let Some(name) = pins.entries.iter().map(|pin| &pin.name).duplicates().next() {
            return Err(Problem::new(format!("{} pins {name} more than once", path.display()))
                .hint("keep one of its [[plugin]] tables, and delete the others"));
        }
        for pin in pins.entries.iter_mut().filter(|pin| !is_url(&pin.source)) {
            pin.source = folder.join(&pin.source).display().to_string();
        }
        Ok(Self { path, folder, pins })
    }

    /// The pin that this package's checksum violates. A changed plugin may have changed its name too, so pins also
    /// match by path.
    pub fn broken_by(&self, package: &Package) -> Option<&Entry> {
        let source = package.source.as_deref()?;
        let mut pins = self.pins.entries.iter();
        pins.find(|pin| concerns(pin, &package.manifest.name, source) && pin.sha256 != package.sha256)
    }

    pub fn pin(&mut self, mut entry: Entry) {
        // Keep the URL when the same file is installed from a local path, as colleagues can fetch only from the URL.
        if let Some(pin) =
            self.pins.with_checksum(entry.sha256).filter(|it| is_url(&it.source) && !is_url(&entry.source))
        {
            entry.source = pin.source.clone();
        }
        self.pins.entries.retain(|pin| !concerns(pin, &entry.name, &entry.source));
        self.pins.entries.push(entry);
        self.pins.entries.sort_by(|a, b| a.name.cmp(&b.name));
    }

    pub fn save(&self) -> Result<(), Problem> {
        let portable = self.pins.entries.iter().map(|pin| {
            let inside = Path::new(&pin.source).strip_prefix(&self.folder);
            Entry { source: inside.map_or(pin.source.clone(), |path| path.display().to_string()), ..pin.clone() }
        });
        let text = Ledger::of(portable.collect()).text(HEADING)?;
        let write = || -> io::Result<()> {
            if self.pins.entries.is_empty() {
                return fs::remove_file(&self.path);
            }
            fs::create_dir_all(&self.folder)?;
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(&self.path).map(drop)?)
        };
        write().map_err(|error| cannot_write(&self.path, &error))
    }
}

fn concerns(pin: &Entry, name: &str, source: &str) -> bool {
    let real = |source: &str| fs::canonicalize(source).ok();
    pin.name == name || real(source).is_some_and(|file| Some(file) == real(&pin.source))
}
