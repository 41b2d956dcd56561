//! `rke2w etcd`

use serde_json::json;

use super::project::Project;
use super::{Common, terminal};
use crate::plan::Scope;
use crate::problem::Findings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give etcd's free space back: one member at a time, the leader last
    Defrag,
}

pub async fn run(Command::Defrag: &Command, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    // Beside a run that restarts a server, the pause of another would cost the quorum.
    let (operator, _lock) = project.lock(Scope::Cluster).await?;
    let live = operator.look_up().await?;
    let done = operator.defragment(&live, |server| terminal::tell(&format!("Defragmenting {server}\n"))).await?;
    Ok(match common.json {
        true => terminal::print_json(&json!({ "defragmented": done })),
        false => terminal::print("etcd is defragmented, and each member is healthy.\n"),
    }?)
}
