//! `rke2w snapshot`

use serde_json::json;

use super::files::Computer;
use super::project::Project;
use super::{Common, terminal, view};
use crate::apply::Operator;
use crate::apply::reach::Live;
use crate::apply::snapshots::Listing;
use crate::plan::Scope;
use crate::problem::{Findings, Problem};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot now, and see it arrive in the bucket
    Save,
    /// List those in the bucket and on the servers, even with the cluster down
    List,
    /// Delete old on-demand snapshots, which RKE2 never does
    Prune {
        /// How many of the newest rounds to keep
        #[arg(long, default_value_t = 5, value_name = "ROUNDS")]
        keep: usize,
        /// Go ahead without asking
        #[arg(short, long)]
        yes: bool,
    },
}

pub async fn run(command: &Command, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    match *command {
        Command::Save => save(&project, common.json).await,
        Command::List => list(&project, common.json).await,
        Command::Prune { keep, yes } => prune(&project, keep, yes, common.json).await,
    }
    .map_err(Findings::from)
}

/// Finds the cluster, with those of the file's keys to its bucket that are at hand.
pub(super) async fn look_up(project: &Project<'_>) -> Result<(Operator, Live), Problem> {
    let (mut operator, live) = project.look_up().await?;
    operator.secrets.add_bucket_keys(&project.cluster, &Computer);
    Ok((operator, live))
}

async fn save(project: &Project<'_>, json: bool) -> Result<(), Problem> {
    let (operator, live) = project.look_up().await?;
    terminal::tell("Saving a snapshot\n");
    let saved = operator.save_snapshot(&live).await?;
    match json {
        true => terminal::print_json(&view::snapshots::json(&saved)),
        false => terminal::print(&view::snapshots::saved(&saved, live.snapshots.as_deref())),
    }
}

async fn list(project: &Project<'_>, json: bool) -> Result<(), Problem> {
    let (operator, live) = look_up(project).await?;
    let Listing { snapshots, bucket_failure, silent_servers, .. } = operator.look_for_snapshots(&live).await?;
    terminal::warn(silent_servers.iter().map(|it| Problem::new(format!("{it} does not answer, and may have more"))));
    if !json {
        terminal::print(&view::snapshots::text("Snapshots, newest first", &snapshots))?;
    }
    match bucket_failure {
        Some(problem) => Err(problem),
        None if json => terminal::print_json(
            &json!({ "snapshots": view::snapshots::list(&snapshots), "silent_servers": silent_servers }),
        ),
        None => Ok(()),
    }
}

async fn prune(project: &Project<'_>, keep: usize, yes: bool, json: bool) -> Result<(), Problem> {
    // Another run may be about to restore one.
    let (mut operator, _lock) = project.lock(Scope::Cluster).await?;
    operator.secrets.add_bucket_keys(&project.cluster, &Computer);
    let live = operator.look_up().await?;
    let doomed = operator.surplus_snapshots(&operator.list_snapshots(&live).await?, keep);
    if !doomed.is_empty() {
        terminal::show(&view::snapshots::text("To be deleted", &doomed), json)?;
        if !yes {
            terminal::confirm("Delete these snapshots for good?")?;
        }
        operator.delete_snapshots(&live, &doomed).await?;
    }
    match json {
        true => terminal::print_json(&json!({ "deleted": view::snapshots::list(&doomed) })),
        false => terminal::print(&view::snapshots::pruned(doomed.len())),
    }
}
