//! Providers, as their author meets them.
//!
//! The ignored tests build one, so they need Rust with the WebAssembly target, on the `PATH` or in
//! `RKE2W_WASM_TOOLCHAIN`, and what `examples/providers/c-profile/Makefile` names. `.ci/run` runs them.

mod conformance;
mod projects;
pub mod small_cloud;
mod tutorial;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::{Outcome, User};

/// Runs a line of shell as the user, in a folder below theirs, with rke2w and the compilers at hand.
fn shell(user: &User, folder: &str, line: &str) -> Outcome {
    let programs = Path::new(env!("CARGO_BIN_EXE_rke2w")).parent().map(PathBuf::from);
    let first = programs.into_iter().chain(env::var_os("RKE2W_WASM_TOOLCHAIN").map(PathBuf::from));
    let path = env::join_paths(first.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let output = Command::new("sh")
        .args(["-ec", line])
        .current_dir(user.folder().join(folder))
        .env_clear()
        .envs(&user.variables)
        .envs(env::vars().filter(|(name, _)| name == "CARGO_HOME" || name.starts_with("RUSTUP_")))
        .env("PATH", path)
        // The templates are in the workspace, so their dependencies have been fetched.
        .env("CARGO_NET_OFFLINE", "true")
        // Shared, also with the lab's tests, so that wit-bindgen is not compiled for each project.
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("providers"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let outcome = Outcome { arguments: format!("(in sh) {line}"), code: output.status.code(), stdout, stderr };
    assert_eq!(user.proxy.refused(), [""; 0], "a command tried to leave this machine\n{outcome}");
    outcome
}
