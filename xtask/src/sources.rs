//! The sources that the components are built from, and their hash. This needs no WebAssembly toolchain.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::components::PROFILE;
use crate::toolchain::{self, TARGET, VERSION};

const WRAPPER: &str = include_str!("../../engine/component/src/lib.rs");

/// A folder of `plugins/` that has a `plugin.toml`.
pub struct Provider {
    pub name: String,
}

impl Provider {
    pub fn package(&self) -> String {
        format!("rke2w-provider-{}", self.name)
    }

    pub fn package_flag(&self) -> String {
        format!("--package={}", self.package())
    }
}

pub fn providers(workspace: &Path) -> Result<Vec<Provider>> {
    let mut providers = Vec::new();
    for entry in fs::read_dir(workspace.join("plugins")).context("cannot list plugins/")? {
        let entry = entry?;
        if entry.path().join("plugin.toml").is_file() {
            let name = entry.file_name().to_string_lossy().into_owned();
            providers.push(Provider { name });
        }
    }
    providers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(providers)
}

pub fn hash(workspace: &Path) -> Result<String> {
    let mut lines = vec![VERSION.to_owned(), PROFILE.join(" "), WRAPPER.to_owned()];
    lines.extend(dependencies(workspace)?);
    lines.extend(files(workspace)?);
    Ok(hex::encode(Sha256::digest(lines.join("\n"))))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The hash and path of each source file.
fn files(workspace: &Path) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for folder in ["engine/yaml", "plugins", "wit"] {
        for entry in WalkDir::new(workspace.join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            let is_source = path.extension().is_some_and(|end| end == "rs" || end == "toml" || end == "wit");
            if is_source {
                let bytes = read(&path)?;
                let name = path.strip_prefix(workspace)?.display();
                lines.push(format!("{} {name}", hex::encode(Sha256::digest(bytes))));
            }
        }
    }
    Ok(lines)
}

/// The name, version and features of each crate that goes into a component.
///
/// `Cargo.lock` is not enough for this, because it also lists crates that only the engine's features pull in.
fn dependencies(workspace: &Path) -> Result<BTreeSet<String>> {
    let tree = toolchain::output(
        Command::new(env!("CARGO"))
            .current_dir(workspace)
            .args(["tree", "--locked", "--color=never", "--target", TARGET])
            .args(["--edges=normal,build", "--prefix=none", "--no-dedupe"])
            .arg("--format={f} {p}")
            .args(providers(workspace)?.iter().map(Provider::package_flag)),
    )?;
    // What follows the version is the path of a local crate.
    let crates = tree.lines().filter_map(|line| line.split(" (").next());
    Ok(crates.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_counts_and_an_editors_backup_does_not() {
        let workspace = tempfile::tempdir().unwrap();
        let after_writing = |name: &str, text: &str| {
            fs::write(workspace.path().join(name), text).unwrap();
            files(workspace.path()).unwrap()
        };
        for folder in ["engine/yaml", "plugins", "wit"] {
            fs::create_dir_all(workspace.path().join(folder)).unwrap();
        }
        let first = after_writing("plugins/lib.rs", "one");
        assert_eq!(after_writing("plugins/lib.rs~", "two"), first);
        let second = after_writing("plugins/lib.rs", "two");
        assert_ne!(second, first);
        assert_ne!(after_writing("wit/world.wit", ""), second);
    }

    #[test]
    fn only_the_providers_own_dependencies_count() {
        let crates = dependencies(crate::workspace().unwrap()).unwrap();
        let has = |text: &str| crates.iter().any(|line| line.contains(text));
        assert!(has(" wit-bindgen v"));
        assert!(!has(" wasmtime v"));
        assert!(!has("/"), "{crates:?} holds a path");
    }
}
