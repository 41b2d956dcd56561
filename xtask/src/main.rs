//! The project's build tasks, run as `cargo xtask`.

mod components;
mod sources;
mod toolchain;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: cargo xtask components [--check]

Rebuilds the built-in providers in engine/builtin. With --check it writes nothing there, and
fails if the rebuilt bytes differ.";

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
