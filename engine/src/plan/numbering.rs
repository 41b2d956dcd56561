//! Which numbers a pool's agents have. A successor takes a spare one, and a gap is no drift.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::{Grounds, difference};
use crate::blueprint::{Blueprint, Node, Template, keys};
use crate::cloud::Role;

/// Gives the blueprint's agents the names and zones of those that exist and are best kept.
pub(super) fn adopt(blueprint: &mut Blueprint, grounds: &Grounds) {
    let (servers, agents): (Vec<_>, Vec<_>) = blueprint.nodes.drain(..).partition(|node| node.role() == Role::Server);
    let in_use = names_in_use(grounds);
    blueprint.nodes = servers;
    for pool in agents.chunk_by(|a, b| Arc::ptr_eq(&a.template, &b.template)) {
        let Some(template) = pool.first().map(|node| &node.template) else { continue };
        let prefix = prefix(&blueprint.cluster.name, template);
        let node = |number: u32| Node { name: format!("{prefix}{number}"), zone: None, template: Arc::clone(template) };
        let numbers = in_use.iter().filter_map(|name| name.strip_prefix(&prefix)?.parse().ok());
        let best_first = numbers.sorted_by_cached_key(|number| (rank(&node(*number), grounds), *number));
        let free = (1..).filter(|number| !in_use.contains(&format!("{prefix}{number}")));
        let mut nodes = best_first.chain(free).take(pool.len()).sorted().map(node).collect_vec();
        spread(&mut nodes, grounds);
        blueprint.nodes.extend(nodes);
    }
}

/// A name in a node's pool that nothing has, or is going to have.
pub(super) fn spare(blueprint: &Blueprint, grounds: &Grounds, of: &Node) -> String {
    let (prefix, in_use) = (prefix(&blueprint.cluster.name, &of.template), names_in_use(grounds));
    let mut names = (1u32..).map(|number| format!("{prefix}{number}"));
    names.find(|name| !in_use.contains(name) && blueprint.node(name).is_none()).unwrap_or_default()
}

fn prefix(cluster: &str, template: &Template) -> String {
    format!("{cluster}-{}-", template.pool.name)
}

fn names_in_use(grounds: &Grounds) -> BTreeSet<String> {
    let parts = grounds.seen.inventory.iter().filter_map(|it| keys::machine_of(&it.key()).map(str::to_owned));
    parts.chain(grounds.state.into_iter().flat_map(|state| state.nodes.keys().cloned())).collect()
}

/// The lower, the sooner it is kept.
fn rank(node: &Node, grounds: &Grounds) -> u8 {
    // Data stays with its name, whatever has become of the machine.
    let data = &node.template.pool.host.data_volumes;
    if data.iter().any(|volume| grounds.seen.inventory.get(&keys::volume(&node.name, &volume.name)).is_some()) {
        return 0;
    }
    let record = grounds.state.and_then(|state| state.nodes.get(&node.name));
    let is_outdated =
        record.is_some_and(|record| difference::reason_to_replace(node, record, grounds.intent).is_some());
    match (grounds.membership.contains(&node.name), is_outdated) {
        _ if grounds.membership.lost.contains_key(node.name.as_str()) => 5,
        (true, false) => 1,
        // A successor that an earlier run began.
        (false, false) => 2,
        (true, true) => 3,
        (false, true) => 4,
    }
}

/// A node keeps its zone while that is among the pool's, and a new one goes where there are fewest.
fn spread(nodes: &mut [Node], grounds: &Grounds) {
    for node in nodes.iter_mut() {
        let recorded = grounds.state.and_then(|state| state.nodes.get(&node.name)?.zone.clone());
        let of_volume = node.volumes().find_map(|(key, _)| grounds.seen.inventory.volume(&key)?.zone.clone());
        node.zone = recorded.into_iter().chain(of_volume).find(|zone| node.template.zones.contains(zone));
    }
    let mut counts = nodes.iter().filter_map(|node| node.zone.clone()).counts();
    for node in nodes.iter_mut().filter(|node| node.zone.is_none()) {
        node.zone = node.template.zones.iter().min_by_key(|zone| counts.get(*zone).copied().unwrap_or(0)).cloned();
        node.zone.iter().for_each(|zone| *counts.entry(zone.clone()).or_default() += 1);
    }
}
