//! `rke2w etcd`

use rke2w_core::plan::Scope;
use rke2w_core::problem::Findings;
use serde_json::json;

use crate::project::Project;
use crate::{Common, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Defragment etcd to free disk space: one member at a time, the leader last
    Defrag,
}

pub async fn run(Command::Defrag: &Command, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let session = project.session(Scope::Cluster).await?;
    let done = session.defragment(|server| terminal::tell(&format!("Defragmenting {server}\n"))).await?;
    Ok(match common.json {
        true => terminal::print_json(&json!({ "defragmented": done })),
        false => terminal::print("etcd is defragmented, and each member is healthy.\n"),
    }?)
}
