//! The order in which resources can be deleted.

use std::collections::BTreeMap;

use super::{Action, StepId, Steps};
use crate::cloud::{Id, Inventory, Key, Kind, Resource};

/// The plan of `destroy`: all that the cluster owns, whatever `cluster.yaml` says now.
pub fn destroy(inventory: &Inventory) -> Steps {
    let mut steps = Steps::default();
    delete(inventory.iter().map(|resource| (resource, None)).collect(), &mut steps);
    steps
}

/// Adds a step for each resource, after those of the resources that hold it.
pub(super) fn delete(mut doomed: Vec<(&Resource, Option<String>)>, steps: &mut Steps) -> BTreeMap<Key, StepId> {
    doomed.sort_by_key(|(resource, _)| std::cmp::Reverse(resource.spec.kind()));
    let mut of_kind = BTreeMap::<Kind, Vec<StepId>>::new();
    let mut linking = BTreeMap::<(Kind, Id), Vec<StepId>>::new();
    let mut by_key = BTreeMap::new();

    for (resource, reason) in doomed {
        let kind = resource.spec.kind();
        // A listing need not show every link. Where it shows none, any of that kind may hold this.
        let holders = holders(kind)
            .iter()
            .filter_map(|holder| linking.get(&(*holder, resource.id.clone())).or(of_kind.get(holder)));
        let step = steps.add(Action::Delete { resource: resource.clone(), reason }, holders.flatten().copied());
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
        // The cloud controller works until its machines are gone.
        Kind::Credential | Kind::Volume | Kind::PlacementGroup => &[Kind::Machine],
        Kind::Interface => &[Kind::Machine, Kind::Address],
        Kind::Firewall => &[Kind::Interface, Kind::RuleSet],
        Kind::Router => &[Kind::Address],
        Kind::Network => &[Kind::Interface, Kind::Router],
    }
}
