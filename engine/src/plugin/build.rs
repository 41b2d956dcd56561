//! `rke2w plugin build`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rke2w_core::problem::{Findings, Problem};
use rke2w_host::{Manifest, Package};
use rke2w_system::text_file;
use serde::Deserialize;
use serde_json::json;

use crate::{Common, files, terminal};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const TARGET: &str = "wasm32-unknown-unknown";
const NO_PROJECT: &str = "name a provider's folder, or start one with `rke2w plugin new`";

#[derive(clap::Args)]
pub struct Args {
    /// The folder with plugin.toml, where NAME.wasm is written
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Wrap this core WebAssembly module, compiled from any language, instead of running cargo
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
}

/// The fields that are needed of cargo's `compiler-artifact` message.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let path = args.folder.join("plugin.toml");
    let manifest = text_file::read(&path, MAX_MANIFEST_BYTES)
        .map_err(|error| rke2w_core::text::unreadable(&path, &error, NO_PROJECT))?
        .into_bytes();
    // Check the manifest first, as compiling can take a minute.
    Manifest::parse(&manifest).map_err(|problem| problem.during("cannot build the provider"))?;
    let module = args.module.clone().map_or_else(|| compile(&args.folder), Ok)?;
    let unfit = |problem: Problem| problem.during(format!("cannot make a provider of {}", module.display()));
    let bytes = rke2w_component::wrap(&read(&module)?, &manifest).map_err(|cause| {
        unfit(
            Problem::new(cause)
                .hint("it must be a core module with wit-bindgen's bindings, which imports nothing else"),
        )
    })?;
    let package = Package::new(bytes.into(), None).map_err(unfit)?;

    let path = files::absolute(&args.folder.join(format!("{}.wasm", package.manifest.name)))?;
    if fs::canonicalize(&path).is_ok_and(|path| fs::canonicalize(&module).is_ok_and(|module| module == path)) {
        let problem = Problem::new(format!("the provider would overwrite its module, {}", module.display()));
        return Err(problem.hint("give the module another name").into());
    }
    fs::write(&path, package.bytes()).map_err(|error| files::cannot_write(&path, &error))?;
    Ok(match common.json {
        true => terminal::print_json(&json!({ "path": path.to_string_lossy(), "sha256": package.sha256 })),
        false => terminal::print(&format!("{}\n", path.display())),
    }?)
}

/// Runs cargo, and returns the path of the core module. Cargo prints its own progress and errors.
fn compile(folder: &Path) -> Result<PathBuf, Problem> {
    let own_manifest = folder.join("Cargo.toml").canonicalize().map_err(|error| {
        Problem::new(format!("cannot find Cargo.toml in {}: {error}", folder.display()))
            .hint("for another language than Rust, compile it yourself and pass --module")
    })?;
    if lacks_target(folder) {
        return Err(Problem::new(format!("this Rust lacks the target {TARGET}")).hint(format!(
            "run `rustup target add {TARGET}`; without rustup, install its package, such as conda-forge's rust-std-{TARGET}"
        )));
    }
    let output = Command::new("cargo")
        .current_dir(folder)
        .args(["build", "--release", "--lib", "--target", TARGET, "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Problem::new(error).during("cannot run cargo").hint("install Rust: https://rustup.rs"))?;
    if !output.status.success() {
        return Err(Problem::new("cargo could not build the provider").hint("its own errors are above"));
    }
    (output.stdout.split(|byte| *byte == b'\n'))
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.canonicalize().is_ok_and(|path| path == own_manifest))
        .flat_map(|artifact| artifact.filenames)
        .find(|path| path.extension().is_some_and(|end| end == "wasm"))
        .ok_or_else(|| {
            Problem::new("cargo built no WebAssembly module")
                .hint("put `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")
        })
}

/// Whether the toolchain lacks the WebAssembly target. rustc runs in the project's folder, which may select a
/// toolchain. Any other failure is left for cargo to report.
fn lacks_target(folder: &Path) -> bool {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    let answer = rustc.current_dir(folder).args(["--print", "target-libdir", "--target", TARGET]).output();
    answer.is_ok_and(|it| it.status.success() && !Path::new(String::from_utf8_lossy(&it.stdout).trim_end()).is_dir())
}

fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    fs::read(path).map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display())))
}
