//! Changing a machine in place.

use rke2w_core::blueprint::{MachineSetting, Node};
use rke2w_core::cloud::{self, CloudError, Detail, ErrorKind, Id, Key, Rebuild, Spec};
use rke2w_core::plan::InPlaceChange;
use rke2w_core::problem::Problem;
use rke2w_core::random::Random;
use rke2w_system::SystemRandom;

use super::{Run, losses, provision};
use crate::progress::StepProgress;
use crate::retry::retry_until;

pub(super) async fn change(
    run: &Run<'_>,
    node: &Node,
    how: &InPlaceChange,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    match how {
        InPlaceChange::GrowBootVolume(size) => {
            Ok(change_and_wait(run, node, &cloud::InPlaceChange::GrowBootVolume(*size), "", progress).await??)
        }
        InPlaceChange::Resize => {
            change_and_wait(
                run,
                node,
                &cloud::InPlaceChange::Resize(Id(node.template.flavor_id.clone())),
                "",
                progress,
            )
            .await??;
            let flavor = node.template.pool.flavor.clone();
            run.state_writer
                .save_record(&node.name, |record| {
                    _ = record.built_with.insert(MachineSetting::Flavor.key().to_owned(), flavor)
                })
                .await
        }
        InPlaceChange::Rebuild(spec) => rebuild(run, node, spec, progress).await,
    }
}

/// Has the cloud discard the user-data of a machine that has booted from it.
pub(super) async fn discard_user_data(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let machine = run.inventory().get(&node.machine()).cloned();
    if let Some(machine) = machine.filter(|machine| machine.detail == Detail::HoldsUserData) {
        await_change(run, &machine.id, &cloud::InPlaceChange::DiscardUserData, "", progress).await??;
        run.remember(cloud::Resource { detail: Detail::None, ..machine });
    }
    Ok(())
}

async fn rebuild(run: &Run<'_>, node: &Node, spec: &Spec<Key>, progress: StepProgress<'_>) -> Result<(), Problem> {
    losses::check_disks_of_rebuilt_server(run, &node.name).await?;
    let begun =
        run.state().nodes.get(&node.name).filter(|it| it.built_with == node.build()).and_then(|it| it.rebuild.clone());
    let idempotency_key = begun.map_or_else(|| SystemRandom.idempotency_key("rebuild"), Ok)?;
    // This is saved first, so that no run mistakes the rebuild for finished once the record describes the new machine.
    run.state_writer.save_record(&node.name, |record| record.rebuild = Some(idempotency_key.clone())).await?;
    let rebuild =
        Rebuild { image: node.template.image_id.clone(), user_data: provision::register(run, &node.name).await? };
    if change_and_wait(run, node, &cloud::InPlaceChange::Rebuild(rebuild), &idempotency_key, progress).await?.is_err() {
        provision::delete(run, &run.existing(&node.machine())?, progress).await?;
        provision::create(run, &node.machine(), spec, progress).await?;
    }
    run.state_writer.save_record(&node.name, |record| record.rebuild = None).await
}

/// Makes an in-place change, and waits for it. The inner error means that the cloud cannot make this change.
async fn change_and_wait(
    run: &Run<'_>,
    node: &Node,
    change: &cloud::InPlaceChange,
    idempotency_key: &str,
    progress: StepProgress<'_>,
) -> Result<Result<(), CloudError>, Problem> {
    let machine = run.existing(&node.machine())?;
    let result = await_change(run, &machine.id, change, idempotency_key, progress).await?;
    run.nodes.disconnect().await;
    run.resources.look_again(&machine, progress).await?.into_iter().for_each(|machine| run.remember(machine));
    Ok(result)
}

async fn await_change(
    run: &Run<'_>,
    machine: &Id,
    change: &cloud::InPlaceChange,
    idempotency_key: &str,
    progress: StepProgress<'_>,
) -> Result<Result<(), CloudError>, Problem> {
    retry_until(run.timeouts.cloud, progress, async || {
        match run.engine.cloud.refit(machine, change, idempotency_key).await {
            Ok(true) => Ok(Ok(())),
            Ok(false) => Err(crate::retry::AttemptError::not_yet("the cloud is working on it")),
            Err(refusal @ CloudError { kind: ErrorKind::Invalid, .. }) => Ok(Err(refusal)),
            Err(error) => Err(error.into()),
        }
    })
    .await
}
