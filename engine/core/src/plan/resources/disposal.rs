//! Which existing resources must go, and which changes a live node cannot take.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::blueprint::{Node, keys};
use crate::cloud::{Disk, Key, Kind, Resource, Spec, Status};
use crate::plan::PlanContext;
use crate::plan::nodes::difference::{self, Change};
use crate::problem::{Findings, Problem};
use crate::render::firewall;
use crate::state::{HostKey, NodeRecord, Settings};

/// The resources to delete, each with the reason.
pub(crate) fn to_delete(
    context: &PlanContext,
    wanted: &BTreeMap<Key, Spec<Key>>,
    findings: &mut Findings,
) -> BTreeMap<Key, String> {
    let inventory = &context.seen.inventory;
    for (key, duplicates) in inventory.duplicates() {
        let ids = duplicates.iter().map(|duplicate| &duplicate.id).join(", ");
        let problem = Problem::new(format!("the cloud has more than one {key} of this cluster: {ids}"));
        findings.error(problem.hint(
            "delete the one that is not in use; `rke2w destroy` removes them all, with the whole cluster and its data",
        ));
    }

    let mut to_delete = BTreeMap::new();
    let is_reviewed = |node: &&Node| {
        let is_kept = context.keeps_nodes() && context.joined.contains(&node.name);
        !is_kept && !context.node_changes.untouched.contains(&node.name)
    };
    for node in context.blueprint.nodes.iter().filter(is_reviewed) {
        to_delete.extend(review_node(context, node, findings));
    }
    to_delete.extend(review_bastion(context));
    // A failed load balancer is replaced: it holds no data, and the cloud does not repair it.
    to_delete.extend(inventory.of_kind(Kind::LoadBalancer).filter_map(|it| Some((it.key(), failure(it)?))));

    if context.keeps_nodes() {
        return to_delete;
    }
    // A login that is no longer wanted may still be in use, and a bucket holds snapshots.
    let goes_with_cluster = |key: &Key| key.kind == Kind::Credential || key.kind.is_for_snapshots();
    let is_unwanted = |key: &Key| !wanted.contains_key(key) && !context.joined.protects(key) && !goes_with_cluster(key);
    let unwanted = inventory.iter().chain(inventory.attached_addresses()).map(Resource::key).filter(is_unwanted);
    to_delete.extend(unwanted.map(|key| (key, "no longer in the cluster's file".to_owned())));
    to_delete
}

fn review_bastion(context: &PlanContext) -> Option<(Key, String)> {
    let (bastion, inventory) = (context.blueprint.bastion.as_ref()?, &context.seen.inventory);
    let machine = inventory.get(&bastion.machine())?;
    let state = context.state?;
    let built_with = state.bastion.as_ref().map(|record| record.built_with.clone()).unwrap_or_default();
    let reason = failure(machine)
        .or_else(|| inventory.get(&bastion.interface()).is_none().then(|| "its port is gone".to_owned()))
        .or_else(|| first_change(&built_with, &context.blueprint.bastion_build(bastion, state)));
    reason.map(|reason| (machine.key(), reason))
}

fn first_change(before: &Settings, now: &Settings) -> Option<String> {
    difference::between(before, now).first().map(|change| format!("{} changes", change.setting))
}

/// The parts of one node that must be recreated. Those of a joined node are deleted when it is replaced, not here.
fn review_node(context: &PlanContext, node: &Node, findings: &mut Findings) -> Vec<(Key, String)> {
    let inventory = &context.seen.inventory;
    let record = context.state.and_then(|state| state.nodes.get(&node.name));
    let machine = inventory.get(&node.machine());
    // Once the cluster is bootstrapped, a data volume may hold the user's data, whatever happened to its machine.
    let is_spare =
        |volume: &Resource| !context.is_bootstrapped() || volume.key() == keys::volume(&node.name, keys::RKE2_VOLUME);
    let volumes = node.volumes().filter_map(|(key, disk)| Some((inventory.get(&key)?, disk)));
    let (spare, precious): (Vec<_>, Vec<_>) = volumes.partition(|(volume, _)| is_spare(volume));
    for (volume, _) in precious.iter().filter(|(volume, disk)| is_outgrown(context, node, volume, disk)) {
        let change = if node.template.has_fixed_disks {
            "change its size on this cloud"
        } else {
            "shrink, or change its type or zone"
        };
        let problem = Problem::new(format!("the {} holds data, so it cannot {change}", volume.key()));
        let place = context.blueprint.cluster.origin.place(&format!("{}.data_volumes", node.template.pool.path));
        findings.error(problem.at(place).hint("set it back; for other settings add a second volume and copy the data, as renaming a volume deletes its data"));
    }
    let mut parts = [node.machine(), node.interface()].into_iter().chain(node.volumes().map(|(key, _)| key));
    let missing = parts.find(|part| inventory.get(part).is_none());

    let reason = match (record, machine) {
        (None, Some(_)) => {
            let problem = Problem::new(format!(
                "the state does not know the machine {}, so it has no host key for it",
                node.name
            ));
            findings.error(problem.hint("use the newest copy of the state, or fetch it with `rke2w recover --force`"));
            None
        }
        (Some(NodeRecord { enrolled_with: Some(enrolled), .. }), _) if context.joined.contains(&node.name) => {
            refuse_changes(context, node, enrolled, findings);
            None
        }
        // The RKE2 volume would hold the data of another machine's Node, or of a cluster that was never bootstrapped.
        (Some(NodeRecord { enrolled_with: Some(_), .. }), None) => Some("its machine is gone".to_owned()),
        (Some(record), Some(machine)) => failure(machine)
            .or_else(|| spare.iter().find_map(|(volume, _)| failure(volume)))
            .or_else(|| missing.map(|part| format!("its {} is gone", part.kind)))
            .or_else(|| difference::reason_to_replace(node, record, context.into()))
            .or_else(|| (record.sizes != node.sizes()).then(|| "a volume's size changed".to_owned()))
            .or_else(|| {
                (record.rke2_version != node.template.rke2_version)
                    .then(|| format!("rke2_version {} → {}", record.rke2_version, node.template.rke2_version))
            })
            .or_else(|| {
                shuts_us_out(context, node, record).then(|| "`access` changed before the first SSH login".to_owned())
            }),
        (_, None) => spare.iter().find_map(|(volume, disk)| {
            let is_outgrown = is_outgrown(context, node, volume, disk);
            failure(volume).or_else(|| is_outgrown.then(|| "its size, type or zone changed".to_owned()))
        }),
    };
    let Some(reason) = reason else { return Vec::new() };
    let parts = machine.into_iter().chain(spare.into_iter().map(|(volume, _)| volume));
    parts.map(|part| (part.key(), reason.clone())).collect()
}

fn failure(resource: &Resource) -> Option<String> {
    match &resource.status {
        Status::Failed(fault) => Some(format!("the {} failed: {fault}", resource.spec.kind())),
        _ => None,
    }
}

fn is_outgrown(context: &PlanContext, node: &Node, volume: &Resource, wanted: &Disk) -> bool {
    let Spec::Volume(actual) = &volume.spec else { return false };
    // While the volume is pending, the cloud may not report its type yet.
    if matches!(volume.status, Status::Pending(_)) && actual.disk.volume_type.is_none() {
        return false;
    }
    let other_type = wanted.volume_type.is_some() && wanted.volume_type != actual.disk.volume_type;
    let other_zone =
        context.blueprint.profile.capabilities.zonal_volumes && actual.zone.is_some() && node.zone != actual.zone;
    let cannot_grow = node.template.has_fixed_disks && wanted.size_gib > actual.disk.size_gib;
    wanted.size_gib < actual.disk.size_gib || cannot_grow || other_type || other_zone
}

/// Whether a new machine would refuse rke2w's first SSH connection. With no security groups, only the firewall rules in
/// its user-data can admit that connection.
fn shuts_us_out(context: &PlanContext, node: &Node, record: &NodeRecord) -> bool {
    !context.blueprint.pins.security_groups
        && matches!(record.host_key, HostKey::SingleUse(_))
        && record.first_admits != firewall::ssh_source_ranges(context.blueprint, node.role())
}

/// Refuses a change to the settings that a node joined with. RKE2 compares them when a server joins, and servers
/// restart one at a time, so none of them can ever change.
fn refuse_changes(context: &PlanContext, node: &Node, before: &Settings, findings: &mut Findings) {
    for Change { setting, from, to } in difference::between(before, &context.blueprint.enrolment(node)) {
        let path = match setting.starts_with("rke2_config") {
            true => format!("{}.{setting}", node.template.pool.path),
            false => setting.to_owned(),
        };
        let problem = Problem::new(format!("rke2w cannot change `{setting}` from {from} to {to} on a live cluster"));
        let hint = "set it back: all nodes must agree on it at every moment, so it takes a new cluster";
        findings.error(problem.at(context.blueprint.cluster.origin.place(&path)).hint(hint));
    }
}
