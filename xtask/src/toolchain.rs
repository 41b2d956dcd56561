//! The exact compiler that builds the components. Any other compiler produces different bytes.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const VERSION: &str = "1.96.0";
pub const TARGET: &str = "wasm32-unknown-unknown";
const VARIABLE: &str = "RKE2W_WASM_TOOLCHAIN";

pub struct Toolchain {
    pub sysroot: PathBuf,
    /// The commit that the compiler was built from.
    pub commit: String,
}

impl Toolchain {
    pub fn find() -> Result<Self> {
        Self::probe().with_context(|| {
            format!(
                "the components need Rust {VERSION} with the target {TARGET}. Get it with\n    \
                 rustup toolchain install {VERSION} --profile minimal --target {TARGET}\nor with\n    \
                 micromamba create -p DIR -c conda-forge rust={VERSION} rust-std-{TARGET}={VERSION}\n    \
                 export {VARIABLE}=DIR/bin"
            )
        })
    }

    fn probe() -> Result<Self> {
        let version = output(rustc().arg("-vV"))?;
        let field = |name| version.lines().find_map(|line| line.strip_prefix(name));
        let release = field("release: ").context("rustc names no release")?;
        ensure!(release == VERSION, "found Rust {release}");
        let commit = field("commit-hash: ").context("rustc names no commit")?;

        let sysroot = PathBuf::from(output(rustc().args(["--print", "sysroot"]))?.trim_end());
        let has_target = sysroot.join("lib/rustlib").join(TARGET).is_dir();
        ensure!(has_target, "{} lacks the target", sysroot.display());
        Ok(Self { sysroot, commit: commit.to_owned() })
    }

    /// This toolchain's Cargo, without the settings of the environment that would change the bytes.
    pub fn cargo(&self) -> Result<Command> {
        let bin = self.sysroot.join("bin");
        let mut cargo = Command::new(bin.join("cargo"));
        for (name, _) in env::vars_os() {
            let changes_bytes = ["CARGO_PROFILE_", "CARGO_INCREMENTAL", "RUSTC"]
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix));
            if changes_bytes {
                cargo.env_remove(name);
            }
        }
        // conda-forge's compiler looks for its own linker, which is beside it.
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&path)))?;
        cargo.env("RUSTC", bin.join("rustc")).env("PATH", path);
        Ok(cargo)
    }
}

fn rustc() -> Command {
    match env::var_os(VARIABLE) {
        Some(bin) => Command::new(PathBuf::from(bin).join("rustc")),
        None => {
            let mut rustup = Command::new("rustup");
            rustup.args(["run", VERSION, "rustc"]);
            rustup
        }
    }
}

/// Runs a command, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program}: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}
