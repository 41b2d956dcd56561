//! rke2w turns `cluster.yaml` into a highly available RKE2 cluster. `docs/architecture.md` is the map.

mod apply;
mod blueprint;
mod cli;
mod cloud;
mod conformance;
#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;
#[cfg(test)]
mod model;
mod node;
mod pem;
mod plan;
mod problem;
mod provider;
mod render;
mod secret;
mod spec;
mod state;
mod text_file;

fn main() -> std::process::ExitCode {
    cli::main()
}
