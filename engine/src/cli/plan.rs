//! `rke2w plan`

use std::process::ExitCode;

use super::flags::Extent;
use super::project::Project;
use super::{Common, interrupt, online, terminal, view};
use crate::plan::{Intent, Plan};
use crate::problem::Findings;

const CHANGES: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Plan a new cluster from the provider's own tables, with no account, network or state
    #[arg(long, conflicts_with_all = ["allow_from", "new_cluster", "new_images", "unprotect", "accept_downtime"])]
    offline: bool,
    /// Exit with 2 when there is something to do
    #[arg(long)]
    detailed_exitcode: bool,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    extent: Extent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// For a pull request, with the topology as a Mermaid diagram
    Markdown,
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode, Findings> {
    if args.format == Format::Markdown {
        common.refuse_json("`--format markdown` prints Markdown")?;
    }
    let (project, intent) = (Project::load(&common.source)?, args.extent.intent());
    let mut plan = match args.offline {
        true => project.plan_offline(intent)?,
        false => online(interrupt::attend(propose(&project, intent)))?,
    };
    args.extent.trim(&mut plan.steps);
    match args.format {
        Format::Text if common.json => terminal::print_json(&view::json::plan(&plan)),
        Format::Text => terminal::print(&view::plan::plan(&plan).text()),
        Format::Markdown => terminal::print(&view::plan::markdown(&plan)),
    }?;
    Ok(if args.detailed_exitcode && !plan.steps.is_empty() { ExitCode::from(CHANGES) } else { ExitCode::SUCCESS })
}

async fn propose(project: &Project<'_>, intent: Intent) -> Result<Plan, Findings> {
    if intent.visitors.is_empty() {
        return Ok(project.operator(intent).await?.propose().await?.plan);
    }
    // Opening the door is a change, which a run under way would undo.
    let (mut operator, _lock) = project.lock_with_secrets(intent).await?;
    operator.with_visitors(async |it| Ok(it.propose().await?.plan)).await
}
