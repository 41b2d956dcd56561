//! `rke2w destroy`: deletes all that the cluster owns, whatever `cluster.yaml` says now. By default the volumes of
//! its PersistentVolumes stay, and so do its snapshots with the tokens that open them, and the addresses that its
//! Services ask to keep.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::blueprint::keys;
use crate::cloud::{
    AddonResource, AddonResourceKind, AddonResourceRules, Delegation, Disk, Id, Identity, Inventory, Kind, Prices,
};
use crate::kubernetes::{items_at, text_at};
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
    /// The public addresses of Services that ask to keep theirs, or cannot be asked.
    pub addresses: Retention,
    /// The credential and the S3 key may stay valid, if this login cannot revoke them.
    pub leaves_credentials: bool,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// The public addresses of Services that stay.
    pub kept_addresses: Vec<String>,
    /// The credential or S3 key that this login cannot revoke. The cluster is not destroyed while there is one.
    pub unrevoked: Vec<Problem>,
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

    /// A driver that does not say whether it finds all volumes is believed only if it has found some.
    pub fn refuse_unlisted_volumes(&self, listed: &[AddonResource], rules: &AddonResourceRules) -> Result<(), Problem> {
        let has_volumes = listed.iter().any(|it| matches!(it.kind, AddonResourceKind::Volume(_)));
        if self.volumes == Retention::Keep || rules.lists_volumes || has_volumes {
            return Ok(());
        }
        Err(Problem::new("the provider cannot tell which volumes are this cluster's, so --delete-volumes cannot work").hint(
            "to delete their data, delete the PersistentVolumeClaims while the cluster runs; then destroy it without that flag",
        ))
    }

    /// Sorts the cluster's resources. `of_addons` lists those that its add-ons made.
    pub fn sort(
        &self,
        state: &State,
        seen: Observation,
        of_addons: Vec<AddonResource>,
        login: &Identity,
        prices: Option<&Prices>,
    ) -> Result<Remains, Problem> {
        let Observation { inventory, object_store_failures: mut failures, .. } = seen;
        let mut remains = Remains { own: inventory, ..Remains::default() };
        remains.leave_logins_of_others(state, login, failures.remove(&Kind::BucketKey));
        if self.leaves_credentials || matches!(self.target, Target::DestroyedEarlier(_)) {
            remains.warnings.append(&mut remains.unrevoked);
        }
        remains.sort_snapshots(state, self.snapshots, failures.remove(&Kind::Bucket))?;
        remains.sort_addon_resources(state, of_addons, self.volumes, prices);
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
    /// Without a state, nothing tells whether the cluster has a credential that this login does not see.
    pub fn warn_of_unseen_logins(&mut self) {
        if self.own.of_kind(Kind::Credential).next().is_none() && self.unrevoked.is_empty() {
            let message = "this login sees no credential of the cluster: one that another user made stays valid";
            let hint = "have the user who built the cluster run this command too, which revokes it and its S3 key";
            self.warnings.push(Problem::new(message).hint(hint));
        }
    }

    /// Only its own user can revoke a credential or an S3 key, and not with a restricted login.
    fn leave_logins_of_others(&mut self, state: &State, login: &Identity, listing_of_keys: Option<Problem>) {
        let cannot_revoke = |what: &str, id: &Id, user: &str| {
            Problem::new(format!("this login cannot revoke the cluster's {what} {id}, so it stays valid"))
                .hint(format!("log in as {user} with a password, and destroy that way or delete it by hand"))
        };
        if login.delegation != Delegation::Create {
            let recorded = state.credential.as_ref().and_then(|it| it.issued_to.as_ref()).map(|it| &it.resource);
            for credential in self.own.of_kind(Kind::Credential).cloned().collect_vec() {
                self.own.remove(&credential.key());
                if Some(&credential.id) != recorded {
                    self.unrevoked.push(cannot_revoke("credential", &credential.id, &login.user_name));
                }
            }
        }
        let stays_valid = |what: &str, stored: &Option<StoredCredential>, kind| {
            let holder = stored.as_ref()?.issued_to.as_ref()?;
            let would_be_listed = holder.user_id == login.user_id && login.delegation == Delegation::Create;
            if let Some(failure) = listing_of_keys.clone().filter(|_| would_be_listed && kind == Kind::BucketKey) {
                return Some(failure.during(format!("the cluster's S3 key {} may stay valid", holder.resource)));
            }
            (self.own.of_kind(kind).next().is_none() && !would_be_listed)
                .then(|| cannot_revoke(what, &holder.resource, &holder.user_name))
        };
        let credential = stays_valid("credential", &state.credential, Kind::Credential);
        let key = stays_valid("S3 key", &state.object_store.key, Kind::BucketKey);
        self.unrevoked.extend(credential.into_iter().chain(key));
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

    fn sort_addon_resources(
        &mut self,
        state: &State,
        resources: Vec<AddonResource>,
        volumes: Retention,
        prices: Option<&Prices>,
    ) {
        for resource in resources {
            match resource.kind {
                AddonResourceKind::Volume(volume) if volumes == Retention::Keep => self.kept_volumes.push(KeptVolume {
                    id: resource.id,
                    name: resource.name,
                    monthly: prices.and_then(|it| Some((cost::of_disk(it, &volume.disk)?, it.currency.clone()))),
                    disk: volume.disk,
                }),
                AddonResourceKind::Address
                    if state.teardown.addresses.get(&resource.name) != Some(&Retention::Delete) =>
                {
                    self.kept_addresses.push(resource.name);
                }
                _ => self.of_addons.push(resource),
            }
        }
    }
}

/// Settles which of the Services' addresses are deleted. The cloud does not show that a Service asks to keep its address,
/// and one that is released cannot be had back. So with no `services`, those that were not settled earlier stay, and
/// the result is a warning.
pub fn settle_addresses(
    settled: &mut BTreeMap<String, Retention>,
    listed: &[AddonResource],
    annotation: Option<&str>,
    services: Option<&[Value]>,
) -> Option<Problem> {
    let mut unknown = Vec::new();
    for AddonResource { name, .. } in listed.iter().filter(|it| it.kind == AddonResourceKind::Address) {
        let is_kept = match (annotation, services) {
            (None, _) => false,
            (Some(annotation), Some(services)) => {
                services.iter().any(|it| it["metadata"]["annotations"][annotation] == "true" && has_address(it, name))
            }
            (Some(_), None) if settled.get(name) == Some(&Retention::Delete) => false,
            (Some(_), None) => {
                unknown.push(name);
                true
            }
        };
        settled.insert(name.clone(), if is_kept { Retention::Keep } else { Retention::Delete });
    }
    (!unknown.is_empty()).then(|| {
        let unknown = unknown.iter().join(", ");
        Problem::new(format!(
            "the cluster cannot be asked whether its Services keep their addresses, so these stay: {unknown}"
        ))
        .hint("they are billed until you release them in the cloud; --delete-addresses deletes them with the cluster")
    })
}

/// With the PROXY protocol, a Service's status has a host name that starts with the address.
fn has_address(service: &Value, address: &str) -> bool {
    let is_it = |ingress: &Value| {
        text_at(ingress, "/ip") == address || text_at(ingress, "/hostname").starts_with(&format!("{address}."))
    };
    let mut annotations = service["metadata"]["annotations"].as_object().into_iter().flatten();
    items_at(service, "/status/loadBalancer/ingress").iter().any(is_it)
        || text_at(service, "/spec/loadBalancerIP") == address
        || annotations.any(|(_, value)| value == address)
}

fn is_about(step: &Step, kinds: &[Kind]) -> bool {
    step.action.resource().is_some_and(|key| kinds.contains(&key.kind))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_is_deleted_only_once_its_service_was_seen_not_to_keep_it() {
        let listed = ["192.0.2.1", "192.0.2.10", "192.0.2.2"].map(|name| AddonResource {
            id: Id(name.into()),
            name: name.into(),
            kind: AddonResourceKind::Address,
        });
        let service = |keep, ingress| json!({ "metadata": { "annotations": { "keep": keep } }, "status": { "loadBalancer": { "ingress": [ingress] } } });
        let services = [
            service("true", json!({ "hostname": "192.0.2.10.nip.io" })),
            service("false", json!({ "ip": "192.0.2.2" })),
        ];
        let (mut settled, [keep, delete]) = (BTreeMap::new(), [Retention::Keep, Retention::Delete]);
        let mut settle = |annotation, services| {
            let warning = settle_addresses(&mut settled, &listed, annotation, services);
            (settled.values().copied().collect_vec(), warning.is_some())
        };
        assert_eq!(settle(Some("keep"), None), (vec![keep; 3], true));
        assert_eq!(settle(Some("keep"), Some(&services)), (vec![delete, keep, delete], false));
        // An interrupted `destroy` has deleted the servers.
        assert_eq!(settle(Some("keep"), None).0, [delete, keep, delete]);
        assert_eq!(settle(None, None), (vec![delete; 3], false));
    }
}
