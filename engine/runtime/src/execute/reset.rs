//! The step of a restore that makes one server the only member of etcd.

use rke2w_core::blueprint::Node;
use rke2w_core::cloud::Detail;
use rke2w_core::node::{IdempotencyKey, Task};
use rke2w_core::ops::restore::SnapshotChoice;
use rke2w_core::problem::Problem;

use super::{Run, join, probe, tasks};
use crate::progress::StepProgress;
use crate::retry::retry_until;
use crate::snapshots;

pub(super) async fn reset_etcd(
    run: &Run<'_>,
    node: &Node,
    from: Option<SnapshotChoice>,
    idempotency_key: IdempotencyKey,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    // With no etcd data, RKE2 would bootstrap a second cluster.
    if from.is_none() && !probe::inspect_patiently(run, &node.name, progress).await?.has_database {
        let problem = Problem::new("it has no etcd data");
        return Err(problem.hint("name another server with --on, or restore a snapshot"));
    }
    join::configure(run, node, progress).await?;
    let from = from.map(|choice| snapshots::source(run.engine, &run.state(), &run.inventory(), choice)).transpose()?;
    let token = run.state().server_token.clone();
    tasks::on_node(run, &node.name, &Task::Reset { idempotency_key, token, from }, progress).await?;
    join::start(run, node, progress).await?;
    register_again(run, node, progress).await
}

/// Registers the only server again if its Node belongs to an earlier machine. Otherwise the cloud controller would
/// delete that Node, and etcd's only member with it.
pub(super) async fn register_again(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let Detail::ProviderId(id) = run.existing(&node.machine())?.detail else { return Ok(()) };
    let cluster = retry_until(run.timeouts.ready, progress, async || probe::inspect_cluster(run).await).await?;
    if cluster.nodes.get(&node.name).and_then(|it| it.provider_id.as_ref()).is_some_and(|old| *old != id) {
        tasks::on_node(run, &node.name, &Task::Reregister(node.name.clone()), progress).await?;
        join::start(run, node, progress).await?;
    }
    Ok(())
}
