//! Builds the providers under `plugins/` into the components under `engine/host/builtin/`, and writes the other files
//! that are generated from their sources.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};

use crate::sources::{self, Provider};
use crate::toolchain::{TARGET, Toolchain};
use crate::{kit, reference};

pub const FOLDER: &str = "engine/host/builtin";
pub const HASH_FILE: &str = "sources.sha256";

/// The Cargo profile. It optimises for size, because a user's first run waits while the components are compiled.
pub const PROFILE: [&str; 9] = [
    "inherits='release'",
    "opt-level='z'",
    "lto='fat'",
    "codegen-units=1",
    "panic='abort'",
    "strip=true",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
];

/// A generated file, with the contents that it should have.
struct Artifact {
    /// The path, relative to the workspace.
    path: String,
    bytes: Vec<u8>,
}

impl Artifact {
    fn built_in(name: &str, bytes: Vec<u8>) -> Self {
        Self { path: format!("{FOLDER}/{name}"), bytes }
    }

    fn is_in(&self, workspace: &Path) -> bool {
        fs::read(workspace.join(&self.path)).is_ok_and(|found| found == self.bytes)
    }
}

pub fn write(workspace: &Path) -> Result<()> {
    for artifact @ Artifact { path, bytes } in &build(workspace)? {
        // Rewriting an unchanged file would make Cargo rebuild the engine.
        if !artifact.is_in(workspace) {
            fs::write(workspace.join(path), bytes).with_context(|| format!("cannot write {path}"))?;
        }
        println!("{path}: {} bytes", bytes.len());
    }
    Ok(())
}

pub fn check(workspace: &Path) -> Result<()> {
    ensure_fresh(workspace, build(workspace)?)?;
    println!("{FOLDER} is what its sources build");
    Ok(())
}

fn ensure_fresh(workspace: &Path, artifacts: Vec<Artifact>) -> Result<()> {
    let stale: Vec<String> = artifacts.into_iter().filter(|it| !it.is_in(workspace)).map(|it| it.path).collect();
    ensure!(stale.is_empty(), "a fresh build differs in {}: run `cargo xtask components`", stale.join(", "));
    Ok(())
}

/// Generates the files that need no WebAssembly toolchain.
fn derive(workspace: &Path) -> Result<Vec<Artifact>> {
    Ok(vec![
        Artifact::built_in(HASH_FILE, format!("{}\n", sources::hash(workspace)?).into_bytes()),
        Artifact::built_in("kit.tar", kit::archive(workspace)?),
        Artifact { path: "docs/reference/wit.md".to_owned(), bytes: reference::page(workspace)?.into_bytes() },
    ])
}

fn build(workspace: &Path) -> Result<Vec<Artifact>> {
    let toolchain = Toolchain::find()?;
    let providers = sources::providers(workspace)?;
    let mut artifacts = derive(workspace)?;
    let modules = compile(workspace, &toolchain, &providers)?;
    for provider @ Provider { name } in &providers {
        let module = sources::read(&modules.join(format!("{}.wasm", provider.package().replace('-', "_"))))?;
        let manifest = sources::read(&workspace.join("plugins").join(name).join("plugin.toml"))?;
        let bytes = rke2w_component::wrap(&module, &manifest).map_err(Error::msg);
        let bytes = bytes.with_context(|| format!("cannot make a component of {name}"))?;
        artifacts.push(Artifact::built_in(&format!("{name}.wasm"), bytes));
    }
    Ok(artifacts)
}

/// Compiles the core modules, and returns their folder.
fn compile(workspace: &Path, toolchain: &Toolchain, providers: &[Provider]) -> Result<PathBuf> {
    let folder = workspace.join("target/components");
    let flags = remappings(workspace, toolchain)?.join("\x1f");
    let status = toolchain
        .cargo()?
        .current_dir(workspace)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .args(["build", "--locked", "--profile=component", "--target", TARGET])
        .arg("--target-dir")
        .arg(&folder)
        .args(PROFILE.map(|setting| format!("--config=profile.component.{setting}")))
        .args(providers.iter().map(Provider::package_flag))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the providers do not compile");
    Ok(folder.join(TARGET).join("component"))
}

/// Panic messages hold the paths of source files. These flags make those paths the same on every computer.
fn remappings(workspace: &Path, toolchain: &Toolchain) -> Result<Vec<String>> {
    let cargo_home = home::cargo_home().context("cannot find Cargo's home")?;
    // Each registry has a folder named after its host. Hashing the sources has already created that folder.
    let mut registries: Vec<PathBuf> = fs::read_dir(cargo_home.join("registry/src"))
        .into_iter()
        .flatten()
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<_>>()?;
    registries.sort();

    // The last match wins. The standard library's paths are local only where rust-src is installed.
    let standard_library = toolchain.sysroot.join("lib/rustlib/src/rust");
    let prefixes = [
        (workspace.to_owned(), "/rke2w".to_owned()),
        (cargo_home, "/cargo".to_owned()),
        (standard_library, format!("/rustc/{}", toolchain.commit)),
    ];
    Ok(prefixes
        .into_iter()
        .chain(registries.into_iter().map(|path| (path, "/crates".into())))
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generated_files_are_made_from_these_sources() {
        let workspace = crate::workspace().unwrap();
        ensure_fresh(workspace, derive(workspace).unwrap()).unwrap();
    }

    #[test]
    fn each_component_holds_its_manifest_and_no_path_of_a_machine() {
        let workspace = crate::workspace().unwrap();
        for Provider { name } in sources::providers(workspace).unwrap() {
            let bytes = fs::read(workspace.join(FOLDER).join(format!("{name}.wasm"))).unwrap();
            let text = String::from_utf8_lossy(&bytes);
            let manifest = workspace.join("plugins").join(&name).join("plugin.toml");
            let section = format!("rke2w-manifest{}", fs::read_to_string(manifest).unwrap());
            assert!(text.contains(&section), "{name} lacks its manifest");
            for path in [".cargo/", "/home/", "/Users/", "/root/"] {
                assert!(!text.contains(path), "{name} holds {path}");
            }
        }
    }
}
