//! `rke2w plugin`

mod inspect;
mod install;
mod list;
mod remove;
mod review;

use super::{Common, online};
use crate::problem::Findings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a plugin asks for, accept it, and pin it beside cluster.yaml
    Install(install::Args),
    /// List the providers that are built in, installed or pinned
    List,
    /// Show what a provider asks for, and accept nothing
    Inspect(inspect::Args),
    /// Withdraw your acceptance of a plugin, and delete its copies and its pin
    Remove(remove::Args),
}

pub fn run(command: &Command, common: &Common) -> Result<(), Findings> {
    match command {
        Command::Install(args) => online(install::run(args, common)),
        Command::List => list::run(common),
        Command::Inspect(args) => online(inspect::run(args, common)),
        Command::Remove(args) => remove::run(args, common),
    }
}
