//! The part of `destroy` that is about what the cluster's add-ons made.

use std::collections::HashMap;

use itertools::Itertools;

use super::Operator;
use super::progress::Note;
use super::wait::AT_A_PROMPT;
use super::wait::{Setback, until};
use crate::cloud::{CloudError, Deletion, Disk, ErrorKind, Id, Kind, Leftover, LeftoverKind, Owner};
use crate::plan::cost::{self, Money};
use crate::plan::{Action, Step, StepId, Steps};
use crate::problem::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VolumeFate {
    Keep,
    Delete,
}

/// The volume of a claim, which stays.
#[derive(Debug, Clone)]
pub struct KeptVolume {
    pub id: Id,
    pub name: String,
    pub disk: Disk,
    /// With its currency. None when the price is unknown, which is never taken for zero.
    pub monthly: Option<(Money, String)>,
}

/// What one look at the add-ons' things shows.
#[derive(Default)]
pub(super) struct Sweep {
    pub doomed: Vec<Leftover>,
    pub kept_volumes: Vec<KeptVolume>,
    pub warnings: Vec<Problem>,
}

impl Operator {
    pub(super) async fn survey_leftovers(&self, owner: &Owner, fate: VolumeFate) -> Result<Sweep, Problem> {
        let mut sweep = Sweep::default();
        let leftovers = self.leftovers(owner, Note::SILENT).await.unwrap_or_else(|failure| {
            sweep.warnings.push(failure.during("what the cluster's add-ons made is unknown, and stays").hint(format!(
                "try later, or look by hand for load balancers, floating IPs, security groups and volumes marked with {}",
                owner.cluster_id
            )));
            Vec::new()
        });
        let prices = self.knowledge.describe(Some(&self.cloud.identity().region))?.prices;
        for leftover in leftovers {
            match leftover.kind {
                LeftoverKind::Volume(volume) if fate == VolumeFate::Keep => sweep.kept_volumes.push(KeptVolume {
                    id: leftover.id,
                    name: leftover.name,
                    monthly: prices
                        .as_ref()
                        .and_then(|it| Some((cost::of_disk(it, &volume.disk)?, it.currency.clone()))),
                    disk: volume.disk,
                }),
                _ => sweep.doomed.push(leftover),
            }
        }
        let addresses = sweep.doomed.iter().filter(|it| it.kind == LeftoverKind::Address).map(|it| &it.name).join(", ");
        if !addresses.is_empty() {
            sweep.warnings.push(
                Problem::new(format!(
                    "the cloud does not show if a Service asks to keep its address, so these go: {addresses}"
                ))
                .hint("to keep one, first detach it, or delete the Service that asks for that"),
            );
        }
        Ok(sweep)
    }

    /// Deletes one, and waits until it is gone.
    pub(super) async fn sweep(&self, owner: &Owner, leftover: &Leftover, note: Note<'_>) -> Result<(), Problem> {
        // The planned addresses are gone by now. Without its balancer, a later one would pass for kept.
        if leftover.kind == LeftoverKind::LoadBalancer
            && let Some(late) = self.leftovers(owner, note).await?.iter().find(|it| it.kind == LeftoverKind::Address)
        {
            return Err(
                Problem::new(format!("the {} was made after the plan", late.key())).hint("run `rke2w destroy` again")
            );
        }
        until(self.cluster.timeouts.cloud, note, async || match self.cloud.delete_leftover(leftover).await {
            Ok(Deletion::Done) | Err(CloudError { kind: ErrorKind::NotFound, .. }) => Ok(()),
            Ok(Deletion::Pending) => Err(Setback::not_yet("the cloud still lists it")),
            Err(error) => Err(error.into()),
        })
        .await
    }

    async fn leftovers(&self, owner: &Owner, note: Note<'_>) -> Result<Vec<Leftover>, Problem> {
        let patience = AT_A_PROMPT.min(self.cluster.timeouts.cloud);
        until(patience, note, async || Ok(self.cloud.list_leftovers(owner).await?)).await
    }
}

/// Puts the leftovers among the cluster's own resources: after the machines, whose controllers
/// would make them again, and before the router and the network, which they hold.
pub(super) fn weave(own: &Steps, leftovers: &[Leftover]) -> Steps {
    let (held, others): (Vec<_>, Vec<_>) = own.iter().partition(|step| is_about(step, &[Kind::Router, Kind::Network]));
    let (mut steps, mut renumbered) = (Steps::default(), HashMap::new());
    let mut copy = |steps: &mut Steps, step: &Step, holders: &[StepId]| {
        let after = step.after.iter().filter_map(|earlier| renumbered.get(earlier)).chain(holders).copied();
        let id = steps.add(step.action.clone(), after);
        renumbered.insert(step.id, id);
    };
    let all = |steps: &Steps, kinds| steps.iter().filter(|it| is_about(it, kinds)).map(|it| it.id).collect_vec();

    others.into_iter().for_each(|step| copy(&mut steps, step, &[]));
    let order: [(Kind, &[Kind]); 4] = [
        (Kind::Address, &[Kind::Machine]),
        (Kind::LoadBalancer, &[Kind::Machine, Kind::Address]),
        (Kind::Firewall, &[Kind::Machine, Kind::Interface, Kind::LoadBalancer]),
        (Kind::Volume, &[Kind::Machine]),
    ];
    let mut balancers = Vec::new();
    for (kind, holders) in order {
        let after = all(&steps, holders);
        for leftover in leftovers.iter().filter(|it| it.key().kind == kind) {
            let id = steps.add(Action::Sweep(leftover.clone()), after.iter().copied());
            balancers.extend((kind == Kind::LoadBalancer).then_some(id));
        }
    }
    held.into_iter().for_each(|step| copy(&mut steps, step, &balancers));
    steps
}

fn is_about(step: &Step, kinds: &[Kind]) -> bool {
    step.action.resource().is_some_and(|key| kinds.contains(&key.kind))
}
