//! The step of a restore that makes one server the only member of etcd.

use rke2w_core::blueprint::Node;
use rke2w_core::cloud::{Credential, Detail};
use rke2w_core::node::{IdempotencyKey, SnapshotSource, Task};
use rke2w_core::ops::restore::SnapshotChoice;
use rke2w_core::problem::Problem;

use super::{Run, join, probe, tasks};
use crate::progress::StepProgress;
use crate::retry::retry_until;

pub(super) async fn reset_etcd(
    run: &Run<'_>,
    node: &Node,
    from: Option<SnapshotChoice>,
    idempotency_key: IdempotencyKey,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    // With nothing to go on from, RKE2 would found a second cluster.
    if from.is_none() && !probe::inspect_patiently(run, &node.name, progress).await?.has_database {
        let problem = Problem::new("it has no data of etcd");
        return Err(problem.hint("name another server with --on, or restore a snapshot"));
    }
    join::configure(run, node, progress).await?;
    let from = from.map(|SnapshotChoice { name, in_bucket }| match in_bucket {
        true => SnapshotSource::Bucket { name, key: restore_key(run) },
        false => SnapshotSource::Local(name),
    });
    let token = run.state().server_token.clone();
    tasks::on_node(run, &node.name, &Task::Reset { idempotency_key, token, from }, progress).await?;
    join::start(run, node, progress).await?;
    register_anew(run, node, progress).await
}

fn restore_key(run: &Run) -> Option<Credential> {
    let key = run.blueprint.cluster.snapshots.restore_key.as_ref()?;
    let (id, secret) = run.blueprint.secret(&key.id).zip(run.blueprint.secret(&key.secret))?;
    Some(Credential { id: id.expose().to_owned(), secret: secret.clone() })
}

/// The cloud controller deletes a Node whose machine is gone, and etcd's only member with it.
pub(super) async fn register_anew(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let Detail::ProviderId(id) = run.existing(&node.machine())?.detail else { return Ok(()) };
    let cluster = retry_until(run.timeouts.ready, progress, async || probe::inspect_cluster(run).await).await?;
    if cluster.nodes.get(&node.name).and_then(|it| it.provider_id.as_ref()).is_some_and(|old| *old != id) {
        tasks::on_node(run, &node.name, &Task::Reregister(node.name.clone()), progress).await?;
        join::start(run, node, progress).await?;
    }
    Ok(())
}
