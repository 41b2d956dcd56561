//! `rke2w plugin`

mod build;
mod inspect;
mod install;
mod list;
mod new;
mod remove;
mod review;
mod test;

use std::process::ExitCode;

use rke2w_core::problem::Findings;

use crate::{Common, online};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the permissions that a plugin asks for, accept them, and pin the plugin in rke2w.lock
    Install(install::Args),
    /// List the providers that are built in, installed or pinned
    List,
    /// Show the permissions that a provider asks for, without accepting them
    Inspect(inspect::Args),
    /// Withdraw your acceptance of a plugin, and delete its copies and its pin
    Remove(remove::Args),
    /// Create a Rust project for a provider of your own
    New(new::Args),
    /// Build a provider's project into a .wasm file, and print its path
    Build(build::Args),
    /// Check that a provider conforms to the interface, offline or against its cloud
    Test(test::Args),
}

pub fn run(command: &Command, common: &Common) -> Result<ExitCode, Findings> {
    match command {
        Command::Install(args) => online(install::run(args, common)),
        Command::List => list::run(common),
        Command::Inspect(args) => online(inspect::run(args, common)),
        Command::Remove(args) => remove::run(args, common),
        Command::New(args) => new::run(args, common),
        Command::Build(args) => build::run(args, common),
        Command::Test(args) => return test::run(args, common),
    }?;
    Ok(ExitCode::SUCCESS)
}
