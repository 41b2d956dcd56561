//! Looks once more at what a node holds, just before it is drained or its disks are deleted. A pod or a volume may have
//! come since the plan, and the user has not agreed to lose that.

use rke2w_core::blueprint::keys;
use rke2w_core::cloud::{Key, Kind};
use rke2w_core::kubernetes::LocalVolume;
use rke2w_core::node::NodeName;
use rke2w_core::plan::{DataLoss, lost_local_volumes};
use rke2w_core::problem::{Problem, ProblemKind};

use super::Run;
use crate::progress::StepProgress;
use crate::retry::retry_until;

pub(super) fn unshown(subject: &str) -> Problem {
    Problem::new(format!("the plan that was approved did not show that this deletes {subject}"))
        .hint("run the same command again, and review its plan")
        .of_kind(ProblemKind::BeyondConsent)
}

pub(super) async fn check_pods(run: &Run<'_>, node: &NodeName, progress: StepProgress<'_>) -> Result<(), Problem> {
    let pods =
        retry_until(run.timeouts.ready, progress, async || run.kubernetes().unmanaged_pods(&[node]).await).await?;
    match pods.iter().find(|pod| run.approved.unmanaged_pods.iter().all(|shown| shown.name != pod.name)) {
        Some(pod) => Err(unshown(&format!("the pod {}, which no controller makes again", pod.name))),
        None => Ok(()),
    }
}

/// Checks the disks of a node that the run is going to delete, and its root disk in any case.
pub(super) async fn check_disks(run: &Run<'_>, node: &str, progress: StepProgress<'_>) -> Result<(), Problem> {
    let state = run.state().clone();
    let volumes =
        retry_until(run.timeouts.ready, progress, async || run.kubernetes().local_volumes(&state).await).await?;
    refuse_unshown_volumes(run, node, &volumes)
}

/// Like [`check_disks`], for a server that keeps the cluster's only etcd data and gets a new root disk. It cannot wait
/// for the API, which may be down until then.
pub(super) async fn check_disks_of_rebuilt_server(run: &Run<'_>, node: &str) -> Result<(), Problem> {
    let state = run.state().clone();
    // `destroy` deletes members too, and its plan changes no node.
    let is_rebuilt = state.servers().any(|it| it == node) && run.approved.nodes.iter().any(|it| it.node == *node);
    if !is_rebuilt || run.approved.data.iter().any(|it| it.subject == DataLoss::subject_of_unknown_volumes(node)) {
        return Ok(());
    }
    let volumes = run.kubernetes().local_volumes(&state).await;
    volumes.map_or(Ok(()), |volumes| refuse_unshown_volumes(run, node, &volumes))
}

fn refuse_unshown_volumes(run: &Run, node: &str, volumes: &[LocalVolume]) -> Result<(), Problem> {
    let (state, machine) = (run.state(), Kind::Machine.key(node));
    let Some(record) = state.nodes.get(node) else { return Ok(()) };
    let is_own = |disk: &&Key| keys::machine_of(disk) == Some(node) && run.inventory().get(disk).is_some();
    let disks = run.approved.deleted().chain([&machine]).filter(is_own);
    let mut lost =
        disks.flat_map(|disk| lost_local_volumes(volumes.iter(), disk, record)).map(|volume| volume.subject());
    lost.find(|subject| run.approved.data.iter().all(|loss| loss.subject != *subject))
        .map_or(Ok(()), |it| Err(unshown(&it)))
}
