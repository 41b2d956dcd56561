//! `rke2w snapshot`

use rke2w_core::plan::Scope;
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::snapshots::Listing;
use rke2w_runtime::{live, snapshots};
use serde_json::json;

use crate::project::Project;
use crate::{Common, terminal, view};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot now, and check that it reaches the bucket
    Save,
    /// List the snapshots in the bucket and on the servers, even while the cluster is down
    List,
    /// Delete old on-demand snapshots, which RKE2 never prunes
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
        Command::Save => Ok(save(&project, common.json).await?),
        Command::List => Ok(list(&project, common.json).await?),
        Command::Prune { keep, yes } => prune(&project, keep, yes, common.json).await,
    }
}

async fn save(project: &Project<'_>, json: bool) -> Result<(), Problem> {
    let (engine, live) = project.look_up().await?;
    terminal::tell("Saving a snapshot\n");
    let saved = snapshots::save(&engine, &live).await?;
    match json {
        true => terminal::print_json(&view::snapshots::json(&saved)),
        false => terminal::print(&view::snapshots::saved(&saved, live.snapshots.as_deref())),
    }
}

async fn list(project: &Project<'_>, json: bool) -> Result<(), Problem> {
    let (engine, live) = project.look_up().await?;
    let Listing { snapshots, bucket_failure, silent_servers, .. } = snapshots::search(&engine, &live).await?;
    terminal::warn(
        silent_servers.iter().map(|it| Problem::new(format!("{it} does not answer, and may have more snapshots"))),
    );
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

async fn prune(project: &Project<'_>, keep: usize, yes: bool, json: bool) -> Result<(), Findings> {
    let session = project.session(Scope::Cluster).await?;
    let engine = &session.engine().without_edits()?;
    let live = live::look_up(engine).await?;
    let to_delete = snapshots::surplus(engine, &snapshots::list(engine, &live).await?, keep);
    if !to_delete.is_empty() {
        terminal::show(&view::snapshots::text("To be deleted", &to_delete), json)?;
        if !yes {
            terminal::confirm("Delete these snapshots for good?")?;
        }
        session.delete_snapshots(&live, &to_delete).await?;
    }
    Ok(match json {
        true => terminal::print_json(&json!({ "deleted": view::snapshots::list(&to_delete) })),
        false => terminal::print(&view::snapshots::pruned(to_delete.len())),
    }?)
}
