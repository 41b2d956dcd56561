//! `rke2w replace`

use rke2w_core::ops::Request;
use rke2w_core::problem::Findings;

use super::operations::Flags;
use crate::Common;

#[derive(clap::Args)]
pub struct Args {
    /// The node's name, with or without the cluster's name as a prefix
    node: String,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let session = args.flags.open_session(common).await?;
    let node = session.engine().node_named(&args.node)?;
    let outcome = format!("{node} is replaced");
    args.flags.run(&session, Request::Replace(node), &outcome, common).await
}
