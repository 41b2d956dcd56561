//! `rke2w destroy`: deletes all that the cluster owns, whatever `cluster.yaml` says now. By default the volumes of
//! its PersistentVolumes stay, and so do its snapshots with the tokens that open them.

use std::collections::HashMap;

use itertools::Itertools;

use crate::blueprint::keys;
use crate::cloud::{
    AddonResource, AddonResourceKind, Delegation, Disk, Id, Identity, Inventory, Kind, Prices, Resource,
};
use crate::plan::cost::{self, Money};
use crate::plan::resources::teardown;
use crate::plan::{Action, Observation, PlanOptions, Step, StepId, Steps};
use crate::problem::{Problem, ProblemKind};
use crate::spec::Cluster;
use crate::state::{State, StoredCredential};

#[derive(Debug, Clone, Default)]
pub struct Destroy {
    pub target: Target,
    /// With [`Target::DestroyedEarlier`], only [`Retention::Delete`] has anything to do.
    pub snapshots: Retention,
    /// The cloud volumes behind the cluster's PersistentVolumes.
    pub volumes: Retention,
}

/// Which of the clusters with the name in `cluster.yaml` is meant.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Target {
    /// The one that the state describes.
    #[default]
    Current,
    /// The cluster with this ID, whether its state is available or lost.
    WithId(String),
    /// What was kept of the destroyed cluster of this ID. It takes the ID, so that a command that is run twice
    /// cannot go on to the backups of an earlier cluster.
    DestroyedEarlier(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Retention {
    #[default]
    Keep,
    Delete,
}

/// The cloud volume of a PersistentVolume, which stays.
#[derive(Debug, Clone)]
pub struct KeptVolume {
    pub id: Id,
    pub name: String,
    pub disk: Disk,
    /// The price and its currency. None when the price is unknown, which never counts as zero.
    pub monthly: Option<(Money, String)>,
}

/// A cluster's cloud resources, sorted into those that are deleted and those that stay.
#[derive(Debug, Default)]
pub struct Remains {
    /// The resources to delete that rke2w made.
    pub own: Inventory,
    /// The resources to delete that the cluster's add-ons made.
    pub of_addons: Vec<AddonResource>,
    /// The buckets whose snapshots stay.
    pub kept_buckets: Vec<String>,
    pub kept_volumes: Vec<KeptVolume>,
    pub warnings: Vec<Problem>,
}

impl Destroy {
    pub fn refuse_if_protected(&self, cluster: &Cluster, options: &PlanOptions) -> Result<(), Problem> {
        if !cluster.protect || options.unprotects || matches!(self.target, Target::DestroyedEarlier(_)) {
            return Ok(());
        }
        let refusal = Problem::new(format!("{} has `protect: true`, so it is not destroyed", cluster.name));
        Err(refusal.hint("if you mean it, add --unprotect").of_kind(ProblemKind::Protected))
    }

    /// Sorts the cluster's resources. `of_addons` lists those that its add-ons made. If that listing failed, the rest
    /// of the cluster can still be destroyed.
    pub fn sort(
        &self,
        state: &State,
        seen: Observation,
        of_addons: Result<Vec<AddonResource>, Problem>,
        login: &Identity,
        prices: Option<&Prices>,
    ) -> Result<Remains, Problem> {
        let mut remains = Remains { own: seen.inventory, ..Remains::default() };
        remains.leave_logins_of_others(state, login);
        remains.sort_snapshots(state, self.snapshots, seen.object_store_failure)?;
        match of_addons {
            Ok(resources) => remains.sort_addon_resources(resources, self.volumes, prices),
            Err(failure) => remains.warnings.push(
                failure.during("cannot list the resources that add-ons made, so they stay").hint(format!(
                    "try later, or look by hand for load balancers, floating IPs, security groups and volumes marked with {}",
                    state.owner.cluster_id
                )),
            ),
        }
        Ok(remains)
    }

    /// The add-ons' resources go after the machines, whose controllers would make them again, and before the router
    /// and the network, which they are attached to.
    pub fn steps(&self, remains: &Remains) -> Steps {
        let own = teardown::everything(&remains.own);
        let (last, first): (Vec<_>, Vec<_>) = own.iter().partition(|it| is_about(it, &[Kind::Router, Kind::Network]));
        let (mut steps, mut renumbered) = (Steps::default(), HashMap::new());
        let mut copy = |steps: &mut Steps, step: &Step, also_after: &[StepId]| {
            let after = step.after.iter().filter_map(|earlier| renumbered.get(earlier)).chain(also_after).copied();
            let id = steps.add(self.sparing_snapshots(step.action.clone()), after);
            renumbered.insert(step.id, id);
        };

        first.into_iter().for_each(|step| copy(&mut steps, step, &[]));
        let order: [(Kind, &[Kind]); 4] = [
            (Kind::Address, &[Kind::Machine]),
            (Kind::LoadBalancer, &[Kind::Machine, Kind::Address]),
            (Kind::Firewall, &[Kind::Machine, Kind::Interface, Kind::LoadBalancer]),
            (Kind::Volume, &[Kind::Machine]),
        ];
        let mut balancers = Vec::new();
        for (kind, users) in order {
            let after = steps.iter().filter(|step| is_about(step, users)).map(|step| step.id).collect_vec();
            for resource in remains.of_addons.iter().filter(|it| it.key().kind == kind) {
                let id = steps.add(Action::DeleteAddonResource(resource.clone()), after.iter().copied());
                balancers.extend((kind == Kind::LoadBalancer).then_some(id));
            }
        }
        last.into_iter().for_each(|step| copy(&mut steps, step, &balancers));
        steps
    }

    /// A bucket that is empty now may get its first snapshot while the servers are being deleted.
    fn sparing_snapshots(&self, action: Action) -> Action {
        match action {
            Action::Delete { resource, .. }
                if resource.spec.kind() == Kind::Bucket && self.snapshots == Retention::Keep =>
            {
                Action::DeleteIfEmpty(resource)
            }
            other => other,
        }
    }
}

impl Remains {
    /// Only its own user can revoke a credential or an S3 key, and not with a restricted login.
    fn leave_logins_of_others(&mut self, state: &State, login: &Identity) {
        if login.delegation != Delegation::Create {
            let credentials = self.own.of_kind(Kind::Credential).map(Resource::key).collect_vec();
            credentials.iter().for_each(|key| self.own.remove(key));
        }
        let stays_valid = |what: &str, stored: &Option<StoredCredential>, kind| {
            let holder = stored.as_ref()?.issued_to.as_ref()?;
            let would_be_listed = holder.user_id == login.user_id && login.delegation == Delegation::Create;
            (self.own.of_kind(kind).next().is_none() && !would_be_listed).then(|| {
                Problem::new(format!(
                    "this login cannot revoke the cluster's {what} {}, so it stays valid",
                    holder.resource
                ))
                .hint(format!(
                    "log in as {} with a password, and destroy that way or delete it by hand",
                    holder.user_name
                ))
            })
        };
        let credential = stays_valid("credential", &state.credential, Kind::Credential);
        let key = stays_valid("S3 key", &state.object_store.key, Kind::BucketKey);
        self.warnings.extend(credential.into_iter().chain(key));
    }

    fn sort_snapshots(&mut self, state: &State, retention: Retention, failure: Option<Problem>) -> Result<(), Problem> {
        match (failure, &state.object_store.bucket, retention) {
            (Some(failure), Some(_), Retention::Delete) => return Err(failure),
            (Some(failure), Some(bucket), Retention::Keep) if self.own.bucket().is_none() => {
                self.warnings.push(failure.hint("the bucket is assumed to hold snapshots"));
                self.kept_buckets.push(bucket.name.clone());
            }
            // If the state records no refusal to create a bucket, there may be a bucket that the state does not know.
            (Some(failure), None, _) if state.object_store.refusal.is_none() => self.warnings.push(failure),
            _ => {}
        }
        let users_buckets = state.pins.ever_managed.buckets.iter().filter(|_| state.ca().is_some());
        match retention {
            Retention::Keep => {
                if let Some(bucket) = self.own.bucket().filter(|bucket| bucket.holds_objects) {
                    self.kept_buckets.push(bucket.name.clone());
                    self.own.remove(&keys::bucket());
                }
                self.kept_buckets.extend(users_buckets.cloned());
            }
            Retention::Delete => self.warnings.extend(users_buckets.map(|name| {
                Problem::new(format!(
                    "the snapshots in your bucket {name} stay, with any copy of the state, but the tokens that open \
                     them are deleted"
                ))
                .hint("rke2w deletes nothing in a bucket that it did not make")
            })),
        }
        Ok(())
    }

    fn sort_addon_resources(&mut self, resources: Vec<AddonResource>, volumes: Retention, prices: Option<&Prices>) {
        for resource in resources {
            match resource.kind {
                AddonResourceKind::Volume(volume) if volumes == Retention::Keep => self.kept_volumes.push(KeptVolume {
                    id: resource.id,
                    name: resource.name,
                    monthly: prices.and_then(|it| Some((cost::of_disk(it, &volume.disk)?, it.currency.clone()))),
                    disk: volume.disk,
                }),
                _ => self.of_addons.push(resource),
            }
        }
        let addresses = self.of_addons.iter().filter(|it| it.kind == AddonResourceKind::Address);
        let addresses = addresses.map(|address| &address.name).join(", ");
        if !addresses.is_empty() {
            let message = format!(
                "the cloud does not show if a Service asks to keep its address, so these are deleted: {addresses}"
            );
            self.warnings.push(
                Problem::new(message).hint("to keep one, first detach it, or delete the Service that asks for that"),
            );
        }
    }
}

fn is_about(step: &Step, kinds: &[Kind]) -> bool {
    step.action.resource().is_some_and(|key| kinds.contains(&key.kind))
}
