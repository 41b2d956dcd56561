//! rke2w turns `cluster.yaml` into a highly available RKE2 cluster. `docs/architecture.md` is the map.

mod apply;
mod blueprint;
mod cli;
mod cloud;
mod conformance;
mod folders;
#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;
mod http;
mod import;
#[cfg(test)]
mod model;
mod node;
mod pem;
mod plan;
mod private_file;
mod problem;
mod provider;
mod render;
mod s3;
mod secret;
mod spec;
mod state;
mod text_file;

// The doubles are the end-to-end tests' too, and look for these at the root.
#[cfg(test)]
use self::model::doubles::shared::{double, json, lab, vendor};

fn main() -> std::process::ExitCode {
    cli::main()
}
