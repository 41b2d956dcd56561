//! The project's build tasks, run as `cargo xtask`.

mod components;
mod kit;
#[cfg(test)]
mod layout;
mod reference;
mod sources;
mod toolchain;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: cargo xtask components [--check]

Rebuilds the built-in providers and the kit of `plugin new` in engine/host/builtin, and docs/reference/wit.md.
With --check it writes none of them, and fails if the rebuilt bytes differ.";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["components"] => components::write(workspace()?),
        ["components", "--check"] => components::check(workspace()?),
        _ => bail!(USAGE),
    }
}

fn workspace() -> Result<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is not inside a workspace")
}
