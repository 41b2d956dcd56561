//! `rke2w completions`

use clap::CommandFactory;
use clap_complete::Shell;
use rke2w_core::problem::Findings;

use crate::{Cli, Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    common.refuse_json("`completions` prints a script")?;
    // Generate into memory first, as clap_complete panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "rke2w", &mut script);
    Ok(terminal::print(&String::from_utf8_lossy(&script))?)
}
