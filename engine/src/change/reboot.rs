//! `rke2w reboot`

use rke2w_core::ops::reboot::Reboot;
use rke2w_core::problem::Findings;

use super::operations::Flags;
use crate::Common;

#[derive(clap::Args)]
pub struct Args {
    /// The node to reboot, such as server-1 [default: all nodes]
    node: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let session = args.flags.open_session(common).await?;
    let node = args.node.as_ref().map(|node| session.engine().node_named(node)).transpose()?;
    args.flags.run(&session, Reboot { node }.into(), "The reboot is done", common).await
}
