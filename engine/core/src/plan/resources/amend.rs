//! What to do about a resource that exists and stays.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::cloud::{
    AddressSpec, Disk, Id, InterfaceSpec, Inventory, Key, Kind, LoadBalancerSpec, MachineSpec, NetworkSpec, PublicSide,
    Resource, Spec, Status, VolumeSpec,
};
use crate::plan::{Action, PlanContext};
use crate::problem::Problem;
use crate::spec::Lan;
use crate::state::EverManaged;

pub(crate) fn amend(
    context: &PlanContext,
    kept: &Inventory,
    current: &Resource,
    mut spec: Spec<Key>,
) -> Result<Option<Action>, Problem> {
    let (key, blueprint) = (current.key(), context.blueprint);
    if super::limits::is_left_alone(context, current) {
        return Ok(None);
    }
    if let (Spec::Machine(wanted), Spec::Machine(actual), Status::Stopped) = (&mut spec, &current.spec, &current.status)
        && context.keeps_nodes()
    {
        (wanted.tags, wanted.metadata) = (actual.tags.clone(), actual.metadata.clone());
    }
    match kept.is_external(&key) {
        true => refuse_foreign_target(&context.seen.inventory, &key)?,
        false => refuse_fixed_settings(context, &current.spec, &spec)?,
    }
    if let (Spec::Network(wanted), Spec::Network(actual)) = (&mut spec, &current.spec)
        && matches!(blueprint.cluster.network.lan, Lan::Own { dns_servers: None, .. })
        && current.status == Status::Ready
    {
        // A profile's default holds for a new network only.
        wanted.dns_servers.clone_from(&actual.dns_servers);
    }

    let change = match (&current.status, kept.resolve(&spec)) {
        (Status::Failed(fault), _) => {
            return Err(Problem::new(format!("the {key} has failed: {fault}"))
                .hint(format!("repair {} in the cloud's console, then run `rke2w apply` again", current.id)));
        }
        (Status::Incomplete, _) => "finish creating it".to_owned(),
        (Status::Stopped, _) => "start it".to_owned(),
        (Status::Pending(_), _) => return Ok(Some(Action::Await { key, spec })),
        (Status::Ready, Err(missing)) if key.kind == Kind::Machine && !is_public_part(&missing) => return Ok(None),
        (Status::Ready, Err(missing)) => format!("connect it to the new {missing}"),
        (Status::Ready, Ok(resolved)) => match reconciled(resolved, current, kept, &blueprint.pins.ever_managed) {
            target if target == current.spec => return Ok(None),
            target => describe_change(&current.spec, &target, &spec),
        },
    };
    Ok(Some(Action::Update { key, spec, change }))
}

/// Whether a resource can be attached to a machine that is already running.
fn is_public_part(key: &Key) -> bool {
    matches!(key.kind, Kind::Firewall | Kind::Address)
}

/// The IDs among `ids` that rke2w did not attach.
fn foreign<'a>(
    ids: &'a BTreeSet<Id>,
    ours: &'a Inventory,
    ever_managed: &'a EverManaged,
) -> impl Iterator<Item = Id> + 'a {
    let own = || ours.of_kind(Kind::Firewall).chain(ours.of_kind(Kind::Address));
    ids.iter().filter(move |id| !ever_managed.firewalls.contains(*id) && own().all(|it| it.id != **id)).cloned()
}

/// The spec that a resource should get: the wanted one, plus what others have added, such as a cloud controller's
/// security group, and the values that the cloud chose.
pub fn reconciled(wanted: Spec, current: &Resource, ours: &Inventory, ever_managed: &EverManaged) -> Spec {
    match (wanted, &current.spec) {
        (Spec::Network(wanted), Spec::Network(actual)) if current.status == Status::Ready => {
            Spec::Network(NetworkSpec { dns_servers: wanted.dns_servers, ..actual.clone() })
        }
        (Spec::Interface(mut wanted), Spec::Interface(actual)) => {
            if wanted.filtered {
                wanted.firewalls.extend(foreign(&actual.firewalls, ours, ever_managed));
                wanted.shared_addresses.extend(&actual.shared_addresses);
            }
            Spec::Interface(InterfaceSpec { network: actual.network.clone(), address: actual.address, ..wanted })
        }
        (Spec::LoadBalancer(wanted), Spec::LoadBalancer(actual)) => {
            Spec::LoadBalancer(LoadBalancerSpec { listeners: wanted.listeners, ..actual.clone() })
        }
        (Spec::Address(wanted), Spec::Address(actual)) => {
            Spec::Address(AddressSpec { target: wanted.target, probe: wanted.probe, ..actual.clone() })
        }
        (Spec::Machine(mut wanted), Spec::Machine(actual)) => {
            if let Some((wanted, PublicSide { firewalls, addresses })) =
                wanted.public_side.as_mut().zip(actual.public_side.as_ref())
            {
                wanted.firewalls.extend(foreign(firewalls, ours, ever_managed));
                wanted.addresses.extend(foreign(addresses, ours, ever_managed));
            }
            let foreign =
                actual.metadata.clone().into_iter().filter(|(key, _)| !ever_managed.metadata_keys.contains(key));
            let base = if current.status == Status::Incomplete { wanted.clone() } else { actual.clone() };
            Spec::Machine(MachineSpec {
                tags: &(&actual.tags - &ever_managed.tags) | &wanted.tags,
                metadata: foreign.chain(wanted.metadata).collect(),
                public_side: wanted.public_side,
                ..base
            })
        }
        (Spec::Volume(wanted), Spec::Volume(actual)) => {
            let size_gib = wanted.disk.size_gib.max(actual.disk.size_gib);
            Spec::Volume(VolumeSpec { disk: Disk { size_gib, ..actual.disk.clone() }, zone: actual.zone.clone() })
        }
        (Spec::PlacementGroup(_) | Spec::BucketKey(_), actual) => actual.clone(),
        (wanted, _) => wanted,
    }
}

fn describe_change(actual: &Spec, target: &Spec, planned: &Spec<Key>) -> String {
    match (actual, target) {
        (Spec::RuleSet(actual), Spec::RuleSet(target)) => {
            let (added, removed) =
                (target.rules.difference(&actual.rules).count(), actual.rules.difference(&target.rules).count());
            format!("rules: {added} to add, {removed} to remove")
        }
        (Spec::Volume(actual), Spec::Volume(target)) => {
            format!("size {} GiB → {} GiB", actual.disk.size_gib, target.disk.size_gib)
        }
        (Spec::Network(_), _) => "set its DNS servers".to_owned(),
        (Spec::Interface(_), _) => "set its security groups and allowed addresses".to_owned(),
        (Spec::LoadBalancer(_), _) => "set its listeners and members".to_owned(),
        (Spec::Address(_), Spec::Address(AddressSpec { probe: Some(_), .. })) => "set its health check".to_owned(),
        (Spec::Address(_), _) => format!("point it at the {}", planned.links().iter().join("")),
        (Spec::Machine(actual), Spec::Machine(target)) if actual.public_side != target.public_side => {
            "set its security groups and floating IPs".to_owned()
        }
        (Spec::Machine(_), _) => "set its tags and metadata".to_owned(),
        _ => "restore its settings".to_owned(),
    }
}

fn refuse_foreign_target(inventory: &Inventory, address: &Key) -> Result<(), Problem> {
    match inventory.target(address).filter(|_| inventory.destination(address).is_none()) {
        Some(port) => Err(Problem::new(format!("the {address} leads to the port {port}, which is not this cluster's"))
            .hint("detach it in the cloud's console, if it is meant for the cluster")),
        None => Ok(()),
    }
}

fn refuse_fixed_settings(context: &PlanContext, actual: &Spec, wanted: &Spec<Key>) -> Result<(), Problem> {
    let (setting, now) = match (actual, wanted) {
        (Spec::Network(actual), Spec::Network(wanted))
            if actual.cidr != wanted.cidr && actual.cidr.prefix_len() > 0 =>
        {
            ("network.subnet", actual.cidr.to_string())
        }
        (
            Spec::Interface(InterfaceSpec { address: Some(actual), .. })
            | Spec::LoadBalancer(LoadBalancerSpec { address: Some(actual), .. }),
            Spec::Interface(InterfaceSpec { address: Some(wanted), .. })
            | Spec::LoadBalancer(LoadBalancerSpec { address: Some(wanted), .. }),
        ) if actual != wanted => ("network.vip", actual.to_string()),
        (Spec::Address(actual), Spec::Address(wanted)) if actual.external_network != wanted.external_network => {
            ("network.external", actual.external_network.to_string())
        }
        _ => return Ok(()),
    };
    Err(Problem::new(format!("`{setting}` cannot change once the cluster's network exists"))
        .at(context.blueprint.cluster.origin.place(setting))
        .hint(format!("set it back to {now}, or destroy the cluster with its data and create it again")))
}
