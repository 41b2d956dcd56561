//! What the `plugin` commands do: review, accept, list and remove plugins.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use rke2w_core::cloud::Profile;
use rke2w_core::problem::Problem;

use super::download::download;
use super::ledger::Entry;
use super::{Claims, Plugins, cannot_load, is_url};
use crate::convert::text;
use crate::package::{Checksum, Package, built_in_names, is_built_in};

/// A provider as it is shown to the user for review. Accepting it accepts exactly these bytes.
pub struct Review {
    pub package: Package,
    /// The provider whose driver it uses. `None` if it has its own driver.
    pub driver: Option<Package>,
    pub regions: BTreeSet<String>,
    pub claims: Claims,
    /// The permissions that this user accepted for this file, or else for the plugin's latest other version.
    pub earlier: Option<Claims>,
    /// The checksum in `rke2w.lock` that accepting this plugin would replace.
    pub replaces: Option<Checksum>,
    /// Whether this user has already accepted this file, with all these permissions.
    pub is_accepted: bool,
}

pub struct Listed {
    pub name: String,
    pub version: String,
    pub sha256: Checksum,
    /// The plugin's URL or path. `None` for a built-in provider.
    pub source: Option<String>,
    pub is_accepted: bool,
    pub is_pinned: bool,
}

impl Review {
    pub fn takes_built_in_name(&self) -> bool {
        self.package.is_plugin() && is_built_in(&self.package.manifest.name)
    }
}

impl Plugins {
    pub fn lock_file(&self) -> &Path {
        &self.lock.path
    }

    /// Gets a provider by its name, path or URL. A path or URL is fetched even if `rke2w.lock` pins another file.
    pub async fn fetch(&self, reference: &str) -> Result<Package, Problem> {
        match self.lock.pins.named(reference) {
            Some(pin) => self.fetch_pinned(pin).await,
            None if is_url(reference) => download(reference).await,
            None => self.find(reference),
        }
    }

    async fn fetch_pinned(&self, pin: &Entry) -> Result<Package, Problem> {
        let Entry { name, source, sha256, .. } = pin;
        let package = match self.store.copy_of(pin) {
            Ok(Some(copy)) => copy,
            _ if is_url(source) => download(source).await?,
            _ => Package::read(source.as_ref()).map_err(|problem| {
                let command = self.command(Some("FILE"));
                (problem.during(format_args!("{} pins {name} from {source}", self.lock.path.display())))
                    .hint(format!("get that file from whoever pinned it, and run `{command} --sha256 {sha256}`"))
            })?,
        };
        if (package.sha256, &package.manifest.name) == (*sha256, name) {
            return Ok(package);
        }
        let (lock, found) = (self.lock.path.display(), &package.manifest.name);
        Err(Problem::new(format!(
            "{lock} pins {name} with the SHA-256 {sha256}, but {source} is {found} with {}",
            package.sha256
        ))
        .hint(format!("if you expect that, review and accept it with `{}`", self.command(Some(source)))))
    }

    /// The names in the lock file, with drivers before the profiles that may use them.
    pub fn pinned(&self) -> Vec<String> {
        let pins = self.lock.pins.entries.iter().sorted_by_key(|pin| pin.accepted.names_a_driver());
        pins.map(|pin| pin.name.clone()).collect()
    }

    /// Runs a provider's profile in the sandbox, to learn the hosts and images that it names for its default region,
    /// for `regions`, and for the regions in its pin.
    pub fn review(&self, package: Package, mut regions: BTreeSet<String>) -> Result<Review, Problem> {
        let name = &package.manifest.name;
        let driver = self.driver_of(&package).map_err(|problem| cannot_load(name, problem))?;
        let provider = self.assemble(name, &package, driver.as_ref())?;
        regions.extend(self.lock.pins.named(name).into_iter().flat_map(|pin| pin.regions.clone()));

        let default = provider.describe(None)?;
        let mut parts = vec![Claims::of_manifest(&package.manifest), Claims::of_profile(&default)];
        for region in regions.iter().chain(&default.region) {
            parts.push(Claims::of_profile(&provider.describe(Some(region))?));
        }
        if let Some(clutter) = parts.iter().find_map(Claims::clutter) {
            let problem = Problem::new(format!("{clutter}, which would hide the rest of what it asks for"));
            return Err(cannot_load(name, problem.hint("report it to the plugin's authors")));
        }
        let mut claims = Claims::default();
        parts.iter().for_each(|part| claims.include(part));

        let own = self.store.accepted()?;
        let same = own.with_checksum(package.sha256);
        Ok(Review {
            is_accepted: !package.is_plugin() || same.is_some_and(|it| claims.first_beyond(&it.accepted).is_none()),
            earlier: same.or(own.named(name)).filter(|_| package.is_plugin()).map(|entry| entry.accepted.clone()),
            replaces: self.lock.broken_by(&package).map(|pin| pin.sha256),
            package,
            driver,
            regions,
            claims,
        })
    }

    /// Records the user's consent, and pins the plugin with its driver.
    pub fn accept(&mut self, review: &Review) -> Result<(), Problem> {
        let Review { package, driver, regions, claims, .. } = review;
        let Some(source) = package.source.clone() else { return Ok(()) };
        let (name, version) = (package.manifest.name.clone(), package.manifest.version.clone());
        let entry =
            Entry { name, version, sha256: package.sha256, source, regions: regions.clone(), accepted: claims.clone() };
        if let Some(odd) = entry.texts().find(|it| !text::is_plain(it)) {
            return Err(Problem::new(format!("{odd:?} cannot be written into the lock file"))
                .hint("a path, URL or region must be one plain line"));
        }
        self.store.add(package, entry.clone())?;

        let own = self.store.accepted()?;
        let driver = driver.as_ref().filter(|driver| driver.is_plugin()).and_then(|it| own.with_checksum(it.sha256));
        if let Some(driver) = driver.filter(|driver| self.lock.pins.named(&driver.name).is_none()) {
            self.lock.pin(driver.clone());
        }
        self.lock.pin(entry);
        self.lock.save()
    }

    pub fn list(&self) -> Result<Vec<Listed>, Problem> {
        let built_in =
            built_in_names().filter_map(Package::built_in).map_ok(|Package { manifest, sha256, .. }| Listed {
                name: manifest.name,
                version: manifest.version,
                sha256,
                source: None,
                is_accepted: true,
                is_pinned: false,
            });
        let (own, pins) = (self.store.accepted()?, &self.lock.pins);
        let is_in =
            |entries: &[Entry], it: &Entry| entries.iter().any(|e| (&e.name, e.sha256) == (&it.name, it.sha256));
        let entries = own.entries.iter().chain(pins.entries.iter().filter(|pin| !is_in(&own.entries, pin)));
        let plugins = entries.sorted_by_key(|entry| &entry.name).map(|entry| Listed {
            name: entry.name.clone(),
            version: entry.version.clone(),
            sha256: entry.sha256,
            source: Some(entry.source.clone()),
            is_accepted: is_in(&own.entries, entry),
            is_pinned: is_in(&pins.entries, entry),
        });
        built_in.chain(plugins.map(Ok)).collect()
    }

    /// Withdraws the user's consent to every version of a plugin, and unpins it.
    pub fn remove(&mut self, name: &str) -> Result<(), Problem> {
        self.store.remove(name)?;
        if self.lock.pins.named(name).is_some() {
            self.lock.pins.entries.retain(|pin| pin.name != name);
            self.lock.save()?;
        }
        Ok(())
    }
}
