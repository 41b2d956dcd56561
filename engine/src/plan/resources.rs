//! The steps that bring the cloud's resources to what is wanted.

use std::collections::BTreeMap;

use super::{Action, Situation, StepId, Steps, disposal, safety, teardown, wanted};
use crate::blueprint::{Blueprint, CredentialSource, Node, keys};
use crate::cloud::{InterfaceSpec, Inventory, Key, Kind, NetworkSpec, Resource, Spec, Status};
use crate::problem::{Findings, Problem};
use crate::state::StoredCredential;

/// What the steps on nodes build on.
pub(super) struct CloudPlan<'a> {
    /// What exists, less what is to be deleted.
    pub kept: Inventory,
    /// The step after which a resource is as wanted. One that is so already has none.
    pub ready_after: BTreeMap<Key, StepId>,
    /// The server that the public address will lead to. With none, it stays on the VIP.
    pub jump_host: Option<&'a Node>,
}

impl CloudPlan<'_> {
    /// A lone server keeps the address on its own port, where it works with the API down.
    pub fn moves_to_vip(&self, blueprint: &Blueprint) -> bool {
        self.jump_host.is_some() && blueprint.servers().count() > 1
    }

    pub fn after<K: IntoIterator<Item = Key>>(&self, keys: K) -> Vec<StepId> {
        keys.into_iter().filter_map(|key| self.ready_after.get(&key).copied()).collect()
    }
}

pub(super) fn plan<'a>(
    situation: &Situation<'a>,
    only_regain_access: bool,
    steps: &mut Steps,
    findings: &mut Findings,
) -> CloudPlan<'a> {
    let inventory = &situation.seen.inventory;
    let jump_host = jump_host(situation);
    let mut wanted = wanted::resources(situation.blueprint, Some(jump_host.map_or_else(keys::vip, Node::interface)));
    let mut doomed = disposal::doomed(situation, &wanted, findings);
    if only_regain_access {
        // While nothing is known of the cluster, nothing goes, and nothing comes but the way in.
        let way_in = |kind| matches!(kind, Kind::Router | Kind::Firewall | Kind::RuleSet | Kind::Address);
        wanted.retain(|key, _| way_in(key.kind) || (inventory.get(key).is_some() && !doomed.contains_key(key)));
        doomed.clear();
    } else if needs_credential(situation) {
        wanted.insert(keys::credential(), Spec::Credential);
        doomed.insert(keys::credential(), "its secret was never saved".to_owned());
    }

    let leaving = inventory.iter().filter_map(|resource| Some((resource, Some(doomed.get(&resource.key())?.clone()))));
    let deletions = teardown::delete(leaving.collect(), steps);
    let kept = inventory.iter().filter(|resource| !doomed.contains_key(&resource.key())).cloned().collect();
    let mut cloud = CloudPlan { kept, ready_after: BTreeMap::new(), jump_host };

    for (key, spec) in wanted {
        let mut after = cloud.after(spec.links().into_iter().chain(prerequisites(key.kind)));
        after.extend(deletions.get(&key));
        let action = match cloud.kept.get(&key) {
            None => Some(Action::Create { key: key.clone(), spec }),
            Some(current) => amend(situation, &cloud.kept, current, spec).unwrap_or_else(|problem| {
                findings.error(problem);
                None
            }),
        };
        cloud.ready_after.extend(action.map(|action| (key, steps.add(action, after))));
    }
    cloud
}

/// What a kind needs beyond the resources that it names.
fn prerequisites(kind: Kind) -> Vec<Key> {
    // Only trying shows whether a login may make a credential, so nothing is made before it.
    let credential = keys::credential();
    match kind {
        Kind::Address | Kind::Machine => vec![credential, keys::router()],
        _ => vec![credential],
    }
}

/// The public address stays where it is, if that can be a way in.
fn jump_host<'a>(situation: &Situation<'a>) -> Option<&'a Node> {
    let inventory = &situation.seen.inventory;
    let target = inventory.target(&keys::public_address());
    let leads_to = |interface: &Key| target.is_some() && target == inventory.id(interface);
    if situation.is_founded() && leads_to(&keys::vip()) {
        return None;
    }
    let current = situation.blueprint.servers().find(|server| leads_to(&server.interface()));
    current.or_else(|| safety::founder(situation.blueprint, situation.state, inventory))
}

fn needs_credential(situation: &Situation) -> bool {
    let blueprint = situation.blueprint;
    let user = blueprint.account.as_ref().map(|account| &account.identity);
    match situation.state.and_then(|state| state.credential.as_ref()) {
        _ if blueprint.credential != CredentialSource::Issued => false,
        // Only its own user can see whether it still exists.
        Some(StoredCredential { issued_to: Some(holder), .. }) => {
            user.is_some_and(|user| {
                user.user_id == holder.user_id && user.delegation == crate::cloud::Delegation::Create
            }) && situation.seen.inventory.id(&keys::credential()) != Some(&holder.resource)
        }
        _ => true,
    }
}

/// What to do about a resource that exists and stays.
fn amend(
    situation: &Situation,
    kept: &Inventory,
    current: &Resource,
    mut spec: Spec<Key>,
) -> Result<Option<Action>, Problem> {
    let key = current.key();
    refuse_fixed_settings(situation, &current.spec, &spec)?;
    if let (Spec::Network(wanted), Spec::Network(actual)) = (&mut spec, &current.spec)
        && situation.blueprint.cluster.network.dns_servers.is_none()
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
        (Status::Incomplete, _) => "finish it".to_owned(),
        (Status::Stopped, _) => "start it".to_owned(),
        (Status::Pending(_), _) => return Ok(Some(Action::Await { key, spec })),
        (Status::Ready, _) if matches!(key.kind, Kind::Machine | Kind::Volume) => return Ok(None),
        (Status::Ready, Err(missing)) => format!("connect it to the new {missing}"),
        (Status::Ready, Ok(resolved)) => match reconciled(resolved, current, kept) {
            target if target == current.spec => return Ok(None),
            target => describe_change(&current.spec, &target),
        },
    };
    Ok(Some(Action::Update { key, spec, change }))
}

/// What a resource should become: as wanted, but with what others may add, such as a cloud
/// controller's security group, and with what the cloud chose.
pub fn reconciled(wanted: Spec, current: &Resource, ours: &Inventory) -> Spec {
    match (wanted, &current.spec) {
        (Spec::Network(wanted), Spec::Network(actual)) if current.status == Status::Ready => {
            Spec::Network(NetworkSpec { dns_servers: wanted.dns_servers, ..actual.clone() })
        }
        (Spec::Interface(mut wanted), Spec::Interface(actual)) => {
            if wanted.filtered {
                let is_ours = |id| {
                    [crate::cloud::Role::Server, crate::cloud::Role::Agent]
                        .map(keys::firewall)
                        .iter()
                        .any(|key| ours.id(key) == Some(id))
                };
                wanted.firewalls.extend(actual.firewalls.iter().filter(|id| !is_ours(*id)).cloned());
                wanted.shared_addresses.extend(&actual.shared_addresses);
            }
            Spec::Interface(InterfaceSpec { address: actual.address, ..wanted })
        }
        (wanted, _) => wanted,
    }
}

fn describe_change(actual: &Spec, target: &Spec) -> String {
    match (actual, target) {
        (Spec::RuleSet(actual), Spec::RuleSet(target)) => {
            let (added, removed) =
                (target.rules.difference(&actual.rules).count(), actual.rules.difference(&target.rules).count());
            format!("{added} to add, {removed} to remove")
        }
        (Spec::Network(_), _) => "set its DNS servers".to_owned(),
        (Spec::Interface(_), _) => "restore its security group and allowed addresses".to_owned(),
        (Spec::Address(_), _) => "point it at a server".to_owned(),
        _ => "restore it".to_owned(),
    }
}

fn refuse_fixed_settings(situation: &Situation, actual: &Spec, wanted: &Spec<Key>) -> Result<(), Problem> {
    let (setting, now) = match (actual, wanted) {
        (Spec::Network(actual), Spec::Network(wanted))
            if actual.cidr != wanted.cidr && actual.cidr.prefix_len() > 0 =>
        {
            ("network.subnet", actual.cidr.to_string())
        }
        (
            Spec::Interface(InterfaceSpec { address: Some(actual), .. }),
            Spec::Interface(InterfaceSpec { address: Some(wanted), .. }),
        ) if actual != wanted => ("network.vip", actual.to_string()),
        (Spec::Address(actual), Spec::Address(wanted)) if actual.external_network != wanted.external_network => {
            ("network.external", actual.external_network.to_string())
        }
        _ => return Ok(()),
    };
    Err(Problem::new(format!("`{setting}` cannot change once the cluster's network exists"))
        .at(situation.blueprint.cluster.origin.place(setting))
        .hint(format!("set it back to {now}, or destroy the cluster and create it anew")))
}
