//! The rules of `docs/architecture.md` about which crate may depend on which.

use std::collections::BTreeSet;
use std::process::Command;

use crate::toolchain;

/// The names of all that a crate is built with, without its tests' dependencies.
fn dependencies(package: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(crate::workspace().unwrap());
    cargo.args([
        "tree",
        "--locked",
        "--color=never",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--package",
        package,
    ]);
    let tree = toolchain::output(&mut cargo).unwrap();
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn the_core_has_no_dependency_that_does_io() {
    let all = dependencies("rke2w-core");
    assert!(all.contains("serde"));
    for forbidden in [
        "age",
        "clap",
        "dirs",
        "getrandom",
        "mio",
        "rand",
        "reqwest",
        "russh",
        "rustix",
        "tempfile",
        "tokio",
        "wasmtime",
    ] {
        assert!(!all.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn only_the_command_wires_the_crates_together() {
    for package in ["rke2w-host", "rke2w-import", "rke2w-runtime", "rke2w-ssh", "rke2w-store"] {
        let own = dependencies(package).into_iter().filter(|name| name.starts_with("rke2w-"));
        assert_eq!(Vec::from_iter(own), ["rke2w-core", "rke2w-system", "rke2w-yaml"], "{package}");
    }
}
