//! The order in which resources can be deleted.

use std::collections::BTreeMap;

use crate::cloud::{Id, Inventory, Key, Kind, Resource};
use crate::plan::{Action, StepId, Steps};

/// The plan of `destroy`: all that the cluster owns, whatever `cluster.yaml` says now.
pub fn everything(inventory: &Inventory) -> Steps {
    let mut steps = Steps::default();
    let all = inventory.iter().chain(inventory.attached_addresses());
    delete(all.map(|resource| (resource, None)).collect(), inventory, &[], &mut steps);
    steps
}

/// Adds a step that deletes each resource, after the steps that delete the resources that use it. One of the user's own
/// floating IPs is only detached.
pub(crate) fn delete(
    mut to_delete: Vec<(&Resource, Option<String>)>,
    inventory: &Inventory,
    after: &[StepId],
    steps: &mut Steps,
) -> BTreeMap<Key, StepId> {
    to_delete.sort_by_key(|(resource, _)| std::cmp::Reverse(resource.spec.kind()));
    let mut of_kind = BTreeMap::<Kind, Vec<StepId>>::new();
    let mut linking = BTreeMap::<(Kind, Id), Vec<StepId>>::new();
    let mut by_key = BTreeMap::new();

    for (resource, reason) in to_delete {
        let kind = resource.spec.kind();
        // A listing need not show every link. If it shows none, any resource of the holder's kind may use this one.
        let holders = holders(kind)
            .iter()
            .filter_map(|holder| linking.get(&(*holder, resource.link().clone())).or(of_kind.get(holder)))
            // A listing always shows the links of a machine's public interface.
            .chain(linking.get(&(Kind::Machine, resource.link().clone())));
        let action = match inventory.is_external(&resource.key()) {
            true => Action::Detach(resource.clone()),
            false => Action::Delete { resource: resource.clone(), reason },
        };
        let step = steps.add(action, holders.flatten().chain(after).copied());
        of_kind.entry(kind).or_default().push(step);
        for link in resource.spec.links() {
            linking.entry((kind, link)).or_default().push(step);
        }
        by_key.insert(resource.key(), step);
    }
    by_key
}

fn holders(kind: Kind) -> &'static [Kind] {
    match kind {
        Kind::Machine | Kind::Address | Kind::RuleSet => &[],
        // The cloud controller works, and snapshots arrive, until the machines are gone.
        Kind::Credential | Kind::BucketKey | Kind::Bucket | Kind::Volume | Kind::PlacementGroup => &[Kind::Machine],
        Kind::Interface => &[Kind::Machine, Kind::Address],
        Kind::LoadBalancer => &[Kind::Address],
        Kind::Firewall => &[Kind::Interface, Kind::RuleSet],
        Kind::Router => &[Kind::Address],
        Kind::Network => &[Kind::Interface, Kind::LoadBalancer, Kind::Router],
    }
}
