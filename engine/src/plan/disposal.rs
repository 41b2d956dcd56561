//! Which existing resources must go, and which changes a live node cannot take.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Membership, Situation};
use crate::blueprint::Node;
use crate::cloud::{Disk, Key, Kind, Resource, Role, Spec, Status};
use crate::problem::{Findings, Problem};
use crate::render::firewall;
use crate::state::{HostKey, NodeRecord, Settings};

/// The recorded settings that do not belong to a pool.
const CLUSTER_WIDE: [&str; 4] = ["network.pod_cidr", "network.service_cidr", "kube_proxy", "workloads_on_servers"];

/// The resources to delete, each with the reason.
pub(super) fn doomed(
    situation: &Situation,
    wanted: &BTreeMap<Key, Spec<Key>>,
    findings: &mut Findings,
) -> BTreeMap<Key, String> {
    let inventory = &situation.seen.inventory;
    for (key, twins) in inventory.twins() {
        let ids = twins.iter().map(|twin| &twin.id).join(", ");
        let problem = Problem::new(format!("the cloud has more than one {key} of this cluster: {ids}"));
        findings
            .error(problem.hint("delete the one that is not in use, or run `rke2w destroy`, which removes them all"));
    }

    let mut doomed = BTreeMap::new();
    for node in &situation.blueprint.nodes {
        doomed.extend(review_node(situation, node, findings));
    }
    let Membership { members, lost } = situation.membership;
    let is_departing = |name: &&String| !lost.contains_key(*name) && !wanted.contains_key(&Kind::Machine.key(*name));
    for (name, role) in members.iter().filter(|(name, _)| is_departing(name)) {
        let problem = Problem::new(format!("{name} is in the cluster but no longer in the file"));
        findings.error(problem.hint(match role {
            Role::Server => "rke2w cannot remove a server: put its pool's name and count back".to_owned(),
            Role::Agent => format!("to remove it, first run `kubectl drain {name}` and `kubectl delete node {name}`"),
        }));
    }
    doomed.extend(review_bastion(situation));
    // It holds nothing, and the cloud repairs none.
    doomed.extend(inventory.of_kind(Kind::LoadBalancer).filter_map(|it| Some((it.key(), failure(it)?))));

    // A login that is no longer wanted may still be in use, and a bucket holds snapshots.
    let goes_with_cluster = |key: &Key| key.kind == Kind::Credential || key.kind.is_for_snapshots();
    let is_unwanted =
        |key: &Key| !wanted.contains_key(key) && !situation.membership.protects(key) && !goes_with_cluster(key);
    let unwanted = inventory.iter().chain(inventory.attached_addresses()).map(Resource::key).filter(is_unwanted);
    doomed.extend(unwanted.map(|key| (key, "no longer in the file".to_owned())));
    doomed
}

fn review_bastion(situation: &Situation) -> Option<(Key, String)> {
    let (bastion, inventory) = (situation.blueprint.bastion.as_ref()?, &situation.seen.inventory);
    let machine = inventory.get(&bastion.machine())?;
    let built_with = situation.state?.bastion.as_ref().map(|record| record.built_with.clone()).unwrap_or_default();
    let reason = failure(machine)
        .or_else(|| inventory.get(&bastion.interface()).is_none().then(|| "its port is gone".to_owned()))
        .or_else(|| first_change(&built_with, &situation.blueprint.bastion_build(bastion)));
    reason.map(|reason| (machine.key(), reason))
}

fn first_change(before: &Settings, now: &Settings) -> Option<String> {
    differences(before, now).first().map(|change| format!("`{}` changed", change.setting))
}

/// The parts of one node that must be made anew.
fn review_node(situation: &Situation, node: &Node, findings: &mut Findings) -> Vec<(Key, String)> {
    let inventory = &situation.seen.inventory;
    let record = situation.state.and_then(|state| state.nodes.get(&node.name));
    let machine = inventory.get(&node.machine());
    let volumes = || node.volumes().filter_map(|(key, disk)| Some((inventory.get(&key)?, disk)));
    let mut parts = [node.machine(), node.interface()].into_iter().chain(node.volumes().map(|(key, _)| key));
    let missing = parts.find(|part| inventory.get(part).is_none());

    let reason = match (record, machine) {
        (None, Some(_)) => {
            let problem = Problem::new(format!(
                "the state does not know the machine {}, so it has no host key for it",
                node.name
            ));
            findings.error(problem.hint("use the newest copy of the `.rke2w` folder"));
            None
        }
        (Some(record @ NodeRecord { enrolled_with: Some(enrolled), .. }), _)
            if situation.membership.contains(&node.name) =>
        {
            refuse_changes(situation, node, &record.built_with, &node.build(), findings);
            refuse_changes(situation, node, enrolled, &situation.blueprint.enrolment(node), findings);
            None
        }
        // Its data would be of another machine's Node, or of a cluster that was never founded.
        (Some(NodeRecord { enrolled_with: Some(_), .. }), None) => Some("its machine is gone".to_owned()),
        (Some(record), Some(machine)) => failure(machine)
            .or_else(|| volumes().find_map(|(volume, _)| failure(volume)))
            .or_else(|| missing.map(|part| format!("its {} is gone", part.kind)))
            .or_else(|| first_change(&record.built_with, &node.build()))
            .or_else(|| {
                shuts_us_out(situation, node, record).then(|| "`access` changed before first contact".to_owned())
            }),
        (_, None) => volumes().find_map(|(it, disk)| failure(it).or_else(|| outgrown(situation, node, it, disk))),
    };
    let Some(reason) = reason else { return Vec::new() };
    machine.into_iter().chain(volumes().map(|(volume, _)| volume)).map(|part| (part.key(), reason.clone())).collect()
}

fn failure(resource: &Resource) -> Option<String> {
    match &resource.status {
        Status::Failed(fault) => Some(format!("the {} failed: {fault}", resource.spec.kind())),
        _ => None,
    }
}

fn outgrown(situation: &Situation, node: &Node, volume: &Resource, wanted: &Disk) -> Option<String> {
    let Spec::Volume(actual) = &volume.spec else { return None };
    let other_type = wanted.volume_type.is_some() && wanted.volume_type != actual.disk.volume_type;
    let other_zone = situation.blueprint.profile.capabilities.zonal_volumes && node.zone != actual.zone;
    (wanted.size_gib != actual.disk.size_gib || other_type || other_zone)
        .then(|| "its size, type or zone changed".to_owned())
}

/// With no groups, the rules in a machine's user-data are all that lets the first connection in.
fn shuts_us_out(situation: &Situation, node: &Node, record: &NodeRecord) -> bool {
    !situation.blueprint.pins.security_groups
        && matches!(record.host_key, HostKey::SingleUse(_))
        && record.first_admits != firewall::operators(situation.blueprint, node.role())
}

struct Change<'a> {
    setting: &'a str,
    from: &'a str,
    to: &'a str,
}

fn differences<'a>(before: &'a Settings, now: &'a Settings) -> Vec<Change<'a>> {
    let value = |settings: &'a Settings, name| settings.get(name).map_or("nothing", String::as_str);
    let names = before.keys().chain(now.keys()).collect::<BTreeSet<_>>();
    let changes =
        names.into_iter().map(|name| Change { setting: name, from: value(before, name), to: value(now, name) });
    changes.filter(|change| change.from != change.to).collect()
}

fn refuse_changes(situation: &Situation, node: &Node, before: &Settings, now: &Settings, findings: &mut Findings) {
    let pool = &node.template.pool;
    for Change { setting, from, to } in differences(before, now) {
        let (path, whose) = match CLUSTER_WIDE.contains(&setting) {
            true => (setting.to_owned(), "a live cluster".to_owned()),
            false => (format!("{}.{setting}", pool.path), format!("the live nodes of pool `{}`", pool.name)),
        };
        let problem = Problem::new(format!("rke2w cannot change `{setting}` from {from} to {to} on {whose}"));
        findings.error(
            problem
                .at(situation.blueprint.cluster.origin.place(&path))
                .hint("set it back; a new pool can have other settings"),
        );
    }
}
