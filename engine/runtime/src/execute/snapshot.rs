//! The snapshots that a plan saves before and after a risky step.

use rke2w_core::node::Task;
use rke2w_core::plan::SnapshotPurpose;
use rke2w_core::problem::{Problem, ProblemKind};
use rke2w_core::random::Random;
use rke2w_core::spec::SnapshotStore;
use rke2w_system::SystemRandom;

use super::{Run, probe, tasks};
use crate::progress::StepProgress;
use crate::retry::retry_until;

pub(super) async fn save(run: &Run<'_>, purpose: SnapshotPurpose, progress: StepProgress<'_>) -> Result<(), Problem> {
    if purpose == SnapshotPurpose::BeforeRestore {
        return snapshot_before_restore(run, progress).await;
    }
    let (server, facts) = retry_until(run.timeouts.ssh, progress, async || tasks::healthy_server(run).await).await?;
    // A server that is about to get new settings may not have working ones for the bucket yet.
    let is_current = match run.blueprint.node(&server) {
        Some(node) => {
            !facts.needs_restart && !run.render(|it| it.changes(node, &facts))?.with_placeholders().need_restart()
        }
        None => false,
    };
    let has_bucket = matches!(run.blueprint.cluster.snapshots.store, SnapshotStore::Users(_))
        || run.blueprint.uses_bucket(Some(&run.state()));
    let task = Task::SaveSnapshot {
        idempotency_key: SystemRandom.idempotency_key(purpose.name())?,
        in_bucket: has_bucket && is_current,
    };
    tasks::on_node(run, &server, &task, progress).await?;

    if purpose == SnapshotPurpose::BeforeUpgrade {
        let (now, version) =
            (probe::inspect_patiently(run, &server, progress).await?.now, run.blueprint.pins.rke2_version);
        run.state_writer.save(|state| state.history.note(now, &state.server_token, version))?;
    }
    Ok(())
}

/// Saves the snapshot that can undo a restore of the wrong snapshot. What keeps it from being saved may be the very
/// reason for the restore, so the user can choose to go on without it.
async fn snapshot_before_restore(run: &Run<'_>, progress: StepProgress<'_>) -> Result<(), Problem> {
    let Err(problem) = save_current_data(run, progress).await else { return Ok(()) };
    if run.engine.options.accepts_no_undo && problem.kind != ProblemKind::Interrupted {
        run.warnings.borrow_mut().push(problem.during("no snapshot was saved before the restore"));
        return Ok(());
    }
    Err(problem
        .during("today's data could not be saved, so the restore could not be undone")
        .hint("fix the cause and run the same command again, or add --accept-no-undo to restore all the same"))
}

/// The snapshot stays on its server, so that a bucket that fails holds up no restore.
async fn save_current_data(run: &Run<'_>, progress: StepProgress<'_>) -> Result<(), Problem> {
    let restore = run.state().operation.as_ref().map(|operation| operation.idempotency_key.clone()).unwrap_or_default();
    let find_server = async || match tasks::healthy_server(run).await {
        Ok((server, facts)) => Ok(facts.serves_data_from_before(&restore).then_some(server)),
        Err(failure) if run.had_quorum => Err(failure),
        // The plan has warned that a cluster without quorum gives no snapshot.
        Err(_) => Ok(None),
    };
    let Some(server) = retry_until(run.timeouts.ssh, progress, find_server).await? else { return Ok(()) };
    tasks::on_node(
        run,
        &server,
        &Task::SaveSnapshot {
            idempotency_key: SystemRandom.idempotency_key(SnapshotPurpose::BeforeRestore.name())?,
            in_bucket: false,
        },
        progress,
    )
    .await
}
