//! rke2w's S3 key can be as strong as its owner, so it goes once the file has no use for it.

use super::{Action, Situation, StepId, Steps};
use crate::cloud::Kind;
use crate::problem::{Findings, Problem};
use crate::spec::SnapshotStore;

/// `after` are the steps by which every server has stopped using it.
pub(super) fn plan(situation: &Situation, after: &[StepId], steps: &mut Steps, findings: &mut Findings) {
    let Situation { blueprint, state, seen, intent, roster, .. } = *situation;
    let Some(state) = state else { return };
    let is_used = matches!(blueprint.cluster.snapshots.store, SnapshotStore::Cloud { key: None, .. });
    if is_used || !intent.is_for_all() || roster.postpones || state.operation.is_some() {
        return;
    }
    for key in seen.inventory.of_kind(Kind::BucketKey) {
        let reason = Some("the snapshots no longer use it".to_owned());
        steps.add(Action::Delete { resource: key.clone(), reason }, after.iter().copied());
    }

    let login = blueprint.account.as_ref().map(|account| &account.identity.user_id);
    let holder = state.object_store.key.as_ref().and_then(|key| key.issued_to.as_ref());
    match (holder, &seen.object_store_failure) {
        (Some(holder), _) if Some(&holder.user_id) != login => findings.warn(
            Problem::new(format!("this login cannot revoke the unused S3 key {}, so it stays valid", holder.resource))
                .hint(format!("have {} run `rke2w apply`", holder.user_name)),
        ),
        (Some(_), Some(failure)) => {
            findings.warn(failure.clone().hint("the unused S3 key may still be valid: run `rke2w apply` again later"));
        }
        _ => {}
    }
}
