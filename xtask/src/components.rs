//! Builds the providers under `plugins/` into the components under `engine/builtin/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wit_component::ComponentEncoder;

use crate::sources::{self, Provider};
use crate::toolchain::{TARGET, Toolchain};

pub const FOLDER: &str = "engine/builtin";
pub const HASH_FILE: &str = "sources.sha256";

/// Made for size, because a user's first run waits while the components are compiled.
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

/// A file of `engine/builtin/`, as it should be.
struct Artifact {
    name: String,
    bytes: Vec<u8>,
}

pub fn write(workspace: &Path) -> Result<()> {
    for Artifact { name, bytes } in build(workspace)? {
        let path = workspace.join(FOLDER).join(&name);
        // An untouched file spares the engine a rebuild.
        if !holds(&path, &bytes) {
            fs::write(&path, &bytes).with_context(|| format!("cannot write {FOLDER}/{name}"))?;
        }
        println!("{FOLDER}/{name}: {} bytes", bytes.len());
    }
    Ok(())
}

pub fn check(workspace: &Path) -> Result<()> {
    let stale: Vec<String> = build(workspace)?
        .into_iter()
        .filter(|artifact| !holds(&workspace.join(FOLDER).join(&artifact.name), &artifact.bytes))
        .map(|artifact| artifact.name)
        .collect();
    ensure!(
        stale.is_empty(),
        "{FOLDER} differs from a fresh build in {}: run `cargo xtask components`",
        stale.join(", ")
    );
    println!("{FOLDER} is what its sources build");
    Ok(())
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    fs::read(path).is_ok_and(|found| found == bytes)
}

fn build(workspace: &Path) -> Result<Vec<Artifact>> {
    let toolchain = Toolchain::find()?;
    let providers = sources::providers(workspace)?;
    let mut artifacts =
        vec![Artifact { name: HASH_FILE.to_owned(), bytes: format!("{}\n", sources::hash(workspace)?).into_bytes() }];
    let modules = compile(workspace, &toolchain, &providers)?;
    for provider in &providers {
        let module = modules.join(format!("{}.wasm", provider.package().replace('-', "_")));
        let module = fs::read(&module).with_context(|| format!("cannot read {}", module.display()))?;
        artifacts.push(Artifact {
            name: format!("{}.wasm", provider.name),
            bytes: ComponentEncoder::default()
                .validate(true)
                .module(&module)?
                .encode()
                .with_context(|| format!("cannot make a component of {}", provider.name))?,
        });
    }
    Ok(artifacts)
}

/// Compiles the core modules, and gives their folder.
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

/// Panic messages hold the paths of sources. These flags take the machine out of them.
fn remappings(workspace: &Path, toolchain: &Toolchain) -> Result<Vec<String>> {
    let cargo_home = home::cargo_home().context("cannot find Cargo's home")?;
    // Each registry has a folder named after its host. Hashing the sources has made it.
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
    fn the_components_are_built_from_these_sources() {
        let workspace = crate::workspace().unwrap();
        let recorded = fs::read_to_string(workspace.join(FOLDER).join(HASH_FILE)).unwrap();
        assert_eq!(
            recorded.trim(),
            sources::hash(workspace).unwrap(),
            "plugins/, wit/ or their dependencies have changed: run `cargo xtask components`"
        );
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
