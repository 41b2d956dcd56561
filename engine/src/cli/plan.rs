//! `rke2w plan`

use std::process::ExitCode;

use super::project::{Project, Reach};
use super::{Common, online, terminal, view};
use crate::problem::Findings;

const CHANGES: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Plan a new cluster from the provider's own tables, with no account, network or state
    #[arg(long)]
    offline: bool,
    /// Exit with 2 when there is something to do
    #[arg(long)]
    detailed_exitcode: bool,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode, Findings> {
    let (project, scope) = (Project::load(&common.source)?, args.reach.scope());
    let plan = match args.offline {
        true => project.plan_offline(scope)?,
        false => online(async { Ok(project.operator(project.store()?, scope).await?.propose().await?.plan) })?,
    };
    match common.json {
        true => terminal::print_json(&view::json::plan(&plan))?,
        false => terminal::print(&view::plan::plan(&plan))?,
    }
    Ok(if args.detailed_exitcode && !plan.steps.is_empty() { ExitCode::from(CHANGES) } else { ExitCode::SUCCESS })
}
