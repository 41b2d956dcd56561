//! Compares the simulated world before and after a command with the plan that its user was shown. It shares no code
//! with the planner or the checker, and looks at what happened, not at steps.

use std::collections::BTreeMap;

use itertools::Itertools;
use rke2w_core::cloud::{Key, Kind, Resource, Spec};
use rke2w_core::plan::{Change, Effects, Impact};
use rke2w_core::problem::{Findings, ProblemKind};
use rke2w_testkit::sim::{Machine, ObjectKey, World};
use serde_json::Value;

use super::files::OBJECTS;
use super::{Command, Flags, Sequence};
use crate::tests::support::Rotation;

const KINDS_WITH_DATA: [&str; 4] = ["Namespace", "PersistentVolumeClaim", "CustomResourceDefinition", "HelmChart"];

pub struct Audit<'a> {
    pub sequence: &'a Sequence,
    pub command: &'a Command,
    pub flags: Flags,
    pub shown: &'a Effects,
    pub before: &'a World,
    pub after: &'a World,
}

fn resources(world: &World) -> BTreeMap<Key, &Resource> {
    world.objects.iter().map(|it| (it.resource.key(), &it.resource)).collect()
}

fn has_same_root_disk(old: &Machine, new: &Machine) -> bool {
    old.user_data == new.user_data
}

fn flavor<'w>(world: &'w World, node: &str) -> &'w str {
    match &world.resources(Kind::Machine).find(|it| it.name == node).unwrap().spec {
        Spec::Machine(machine) => &machine.flavor,
        _ => unreachable!(),
    }
}

fn is_verbose(machine: &Machine) -> Option<bool> {
    machine.setting("debug")?.as_bool()
}

fn is_part_of(name: &str, node: &str) -> bool {
    name.strip_prefix(node).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// Whether only the API could tell which objects RKE2 has applied for a released state, and it is down. The plan warns
/// that the next `apply` deletes those that have left the manifests.
pub fn cannot_finish_takeover(world: &World) -> bool {
    let is_released = world.state.as_ref().is_some_and(|state| state.applied.is_none());
    is_released && is_api_down(world)
}

fn is_api_down(world: &World) -> bool {
    !world.machines.keys().any(|name| name.contains("server") && world.is_active(name))
}

impl Audit<'_> {
    /// `result` is none if the run was killed.
    pub fn breaches(&self, result: Option<&Result<(), Findings>>) -> Vec<String> {
        let stopped =
            result.and_then(|it| it.as_ref().err()).filter(|it| it.has_error_of_kind(ProblemKind::BeyondConsent));
        // No plan can know what a restore will bring back, or what an API that is down would list. A run may stop for
        // that, but never in the middle of a restore.
        let [was_restoring, is_restoring] = [self.before, self.after]
            .map(|world| world.state.iter().flat_map(|it| &it.operation).any(|it| it.restores.is_some()));
        let stopped = stopped.filter(|_| is_restoring || !(was_restoring || is_api_down(self.before)));
        let checks = [
            ("unshown", self.unshown()),
            ("out of scope", self.out_of_scope()),
            ("unasked", self.unasked()),
            ("undone", if matches!(result, Some(Ok(()))) { self.undone() } else { Vec::new() }),
            ("stopped by the checker", stopped.iter().map(|it| it.errors[0].message.clone()).collect()),
            ("unsafe", self.after.violations.clone()),
        ];
        checks.into_iter().flat_map(|(check, all)| all.into_iter().map(move |it| format!("{check}: {it}"))).collect()
    }

    /// What has happened to each machine that was there before.
    fn impacts(&self) -> Vec<(&str, Impact)> {
        let impact = |name: &String, old: &Machine| match self.after.machines.get(name) {
            Some(new) if !has_same_root_disk(old, new) => Some(Impact::Replace),
            None => Some(Impact::Replace),
            Some(new) if new.powered_on != old.powered_on => Some(Impact::Reboot),
            Some(new) if new.unit != old.unit || new.version != old.version => Some(Impact::Restart),
            Some(new) => (new.files != old.files).then_some(Impact::Live),
        };
        self.before.machines.iter().filter_map(|(name, old)| Some((name.as_str(), impact(name, old)?))).collect()
    }

    fn resource_changes(&self) -> Vec<(Key, Change)> {
        let (before, after) = (resources(self.before), resources(self.after));
        let changes = |key: &Key| match (before.get(key), after.get(key)) {
            (Some(old), Some(new)) if old.id == new.id => {
                Vec::from_iter((old.spec != new.spec).then_some(Change::Update))
            }
            (old, new) => old.map(|_| Change::Delete).into_iter().chain(new.map(|_| Change::Create)).collect(),
        };
        let keys = before.keys().chain(after.keys()).unique();
        keys.flat_map(|key| changes(key).into_iter().map(|change| (key.clone(), change))).collect()
    }

    /// The objects before the command or, once it has restored a snapshot, in that snapshot.
    fn earlier_objects(&self) -> &BTreeMap<ObjectKey, Value> {
        let operation = self.before.state.as_ref().and_then(|state| state.operation.as_ref());
        let snapshot = match self.command {
            _ if self.after.clusters.len() == self.before.clusters.len() => None,
            Command::Restore(index) => index.map(|index| &self.after.snapshots[index]),
            _ => self
                .after
                .snapshots
                .iter()
                .find(|it| operation.is_some_and(|operation| operation.restores.as_ref() == Some(&it.name))),
        };
        &snapshot.map_or(&self.before.kubernetes, |snapshot| &snapshot.kubernetes).objects
    }

    /// The changes to the user's objects, each by its kind and name. An object that is made anew was deleted too.
    fn object_changes(&self) -> Vec<(&'static str, &'static str, Change)> {
        let change = |[_, kind, namespace, name]: [&'static str; 4]| {
            let key = (kind.to_owned(), namespace.to_owned(), name.to_owned());
            let change = match (self.earlier_objects().get(&key), self.after.kubernetes.objects.get(&key)) {
                (None, new) => new.map(|_| Change::Create)?,
                (Some(old), Some(new)) if old["metadata"]["uid"] == new["metadata"]["uid"] => {
                    (old["spec"]["revision"] != new["spec"]["revision"]).then_some(Change::Update)?
                }
                (Some(_), _) => Change::Delete,
            };
            Some((kind, name, change))
        };
        OBJECTS.into_iter().filter_map(change).collect()
    }

    fn shown_impact(&self, node: &str) -> Option<Impact> {
        let successors = self.shown.nodes.iter().filter_map(|it| it.successor.as_ref());
        let is_new = self.shown.new_nodes.iter().chain(successors).any(|it| is_part_of(node, it));
        let shown = self.shown.nodes.iter().find(|it| is_part_of(node, &it.node)).map(|it| it.impact);
        is_new.then_some(Impact::Replace).max(shown)
    }

    fn unshown(&self) -> Vec<String> {
        let is_listed = |key: &Key, change| self.shown.resources.iter().any(|it| it.key == *key && it.change == change);
        let nodes = self.impacts().into_iter();
        let nodes = nodes.filter(|(node, it)| {
            self.shown_impact(node) < Some(*it) && !is_listed(&Kind::Machine.key(*node), Change::Delete)
        });
        // An address follows the nodes, and a replaced node has its parts made anew.
        let is_implied = |key: &Key, change| {
            (key.kind == Kind::Address && change == Change::Update)
                || self.shown_impact(&key.name) >= Some(Impact::Replace)
        };
        let resources =
            self.resource_changes().into_iter().filter(|(key, it)| !is_listed(key, *it) && !is_implied(key, *it));
        let objects = self.object_changes().into_iter().filter(|(kind, name, change)| {
            let is_deleted = *change == Change::Delete;
            !self
                .shown
                .objects
                .iter()
                .any(|it| (&*it.id.kind, &*it.id.name, it.change == Change::Delete) == (kind, name, is_deleted))
        });
        let is_restored = self.after.clusters.len() > self.before.clusters.len();
        let uncordoned = self.sequence.cordoned.iter().filter(|node| {
            let is_replaced = self.shown_impact(node) >= Some(Impact::Replace);
            !is_restored && !is_replaced && self.after.registered.get(*node).is_some_and(|it| !it.cordoned)
        });
        (nodes.map(|it| format!("{it:?}")))
            .chain(resources.map(|it| format!("{it:?}")))
            .chain(objects.map(|it| format!("{it:?}")))
            .chain(uncordoned.map(|node| format!("the operator's cordon of {node} is gone")))
            .collect()
    }

    /// What only an `apply` for the whole cluster may do.
    fn out_of_scope(&self) -> Vec<String> {
        if *self.command == Command::Apply {
            return Vec::new();
        }
        let state = self.before.state.as_ref().unwrap();
        let pool_of = |node: &str| node.rsplit_once('-').map(|(pool, _)| format!("{pool}-")).unwrap_or_default();
        let may_touch = |node: &str, impact| match self.command {
            Command::ApplyPool(pool) => node.starts_with(&format!("demo-{pool}-")),
            Command::Replace(_)
                if state.operation.is_some() && (impact <= Impact::Reboot || node.contains("server")) =>
            {
                true
            }
            // Its successor is in its pool.
            Command::Replace(only) => node == only || (!state.is_enrolled(node) && pool_of(node) == pool_of(only)),
            Command::Reboot(only) => impact <= Impact::Reboot && only.as_ref().is_none_or(|only| only == node),
            Command::Apply | Command::Rotate(_) | Command::Restore(_) => {
                impact <= Impact::Restart || node.contains("server")
            }
        };
        let is_made = |node: &&String| {
            self.before.machines.get(*node).is_none_or(|old| !has_same_root_disk(old, &self.after.machines[*node]))
        };
        let made = self.after.machines.keys().filter(is_made).map(|node| (node.as_str(), Impact::Replace));
        let mut breaches = self
            .impacts()
            .into_iter()
            .chain(made)
            .filter(|(node, it)| !may_touch(node, *it))
            .map(|it| format!("{it:?}"))
            .collect_vec();
        breaches.extend(self.object_changes().iter().map(|it| format!("{it:?}")));
        breaches.extend(
            self.resource_changes().iter().filter(|(key, _)| key.kind == Kind::RuleSet).map(|it| format!("{it:?}")),
        );

        // A node has only settings that an `apply` has begun to carry out. A released state has no record of them, so
        // a new machine gets the file's, and the plan says so.
        let begun = &self.sequence.begun;
        for (name, machine) in &self.after.machines {
            let has_files_settings = state.applied.is_none()
                && self
                    .sequence
                    .before_command
                    .machines
                    .get(name)
                    .is_none_or(|it| is_verbose(it) != Some(false) || !has_same_root_disk(it, machine));
            let is_applied = [
                has_files_settings
                    || is_verbose(machine).is_none_or(|it| begun.iter().any(|files| files.is_verbose == it)),
                begun.iter().any(|files| machine.version.to_string().starts_with(files.version)),
                begun.iter().flat_map(|files| files.pools).any(|pool| flavor(self.after, name).contains(pool.flavor))
                    || name.contains("server"),
            ];
            breaches.extend(
                is_applied
                    .contains(&false)
                    .then(|| format!("{name} has a setting, version or flavor that was never applied: {is_applied:?}")),
            );
        }
        breaches
    }

    /// What was lost without its flag, or without being listed.
    fn unasked(&self) -> Vec<String> {
        let volumes = self
            .resource_changes()
            .into_iter()
            .filter(|(key, it)| key.name.ends_with("-data") && *it == Change::Delete);
        let objects = self
            .object_changes()
            .into_iter()
            .filter(|(kind, _, it)| KINDS_WITH_DATA.contains(kind) && *it == Change::Delete);
        let of_kind = |kind: &'static str| self.earlier_objects().iter().filter(move |(key, _)| key.0 == kind);
        let wiped = self
            .impacts()
            .into_iter()
            .filter(|(_, impact)| *impact == Impact::Replace)
            .map(|(node, _)| node)
            .collect_vec();
        let local = of_kind("PersistentVolume")
            .filter(|(_, it)| wiped.iter().any(|node| it.to_string().contains(&format!("\"{node}\""))));
        let data = volumes
            .map(|(key, _)| key.name)
            .chain(objects.map(|(.., name, _)| name.to_owned()))
            .chain(local.map(|(key, _)| key.2.clone()));
        let is_agreed =
            |name: &String| self.flags.deletes_data && self.shown.data.iter().any(|it| it.subject.contains(name));

        // A pod on a node that was down had ended already.
        let was_running =
            |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(|node| self.before.is_active(node));
        let pods =
            of_kind("Pod").filter(|(key, pod)| was_running(pod) && !self.after.kubernetes.objects.contains_key(*key));
        let is_given_up = |name: &String| {
            self.flags.deletes_unmanaged_pods && self.shown.unmanaged_pods.iter().any(|it| it.name.ends_with(name))
        };
        data.filter(|it| !is_agreed(it))
            .chain(pods.map(|(key, _)| key.2.clone()).filter(|it| !is_given_up(it)))
            .collect()
    }

    /// What a command that has reported success still lacks.
    fn undone(&self) -> Vec<String> {
        let (Sequence { files, before_command: start, .. }, after) = (self.sequence, self.after);
        let ([old, new], mut lacks) = ([start, after].map(|world| world.state.as_ref().unwrap()), Vec::new());
        let mut require = |is_so: bool, what: &str| lacks.extend((!is_so).then(|| what.to_owned()));
        let working = |pool: &str| {
            after
                .machines
                .keys()
                .filter(|it| it.starts_with(&format!("demo-{pool}-")) && after.is_active(it))
                .collect_vec()
        };
        let is_as_written = |name: &str| {
            let pool = files.pools.iter().find(|pool| pool.name == name).unwrap();
            let is_current = |node: &&String| {
                flavor(after, node).contains(pool.flavor)
                    && after.machines[*node].running_version.to_string().starts_with(files.version)
            };
            working(name).len() == pool.count as usize && working(name).iter().all(is_current)
        };
        // An `apply` with nothing to do saves nothing, so an operation that never began may stay in the state.
        let is_apply = matches!(self.command, Command::Apply | Command::ApplyPool(_));
        require(new.operation.as_ref().is_none_or(|it| is_apply && !it.is_committed), "the end of the operation");
        match self.command {
            Command::Apply => {
                let all = files.pools.iter().map(|pool| pool.count).sum::<u32>() + files.servers;
                require(
                    after.machines.len() == all as usize && working("server").len() == files.servers as usize,
                    "the nodes",
                );
                require(files.pools.iter().all(|pool| is_as_written(pool.name)), "the pools");
                require(after.machines.values().all(|it| is_verbose(it) == Some(files.is_verbose)), "the setting");
                let live =
                    OBJECTS.iter().filter_map(|[_, kind, namespace, name]| after.kubernetes.get(kind, namespace, name));
                let summary = |it: &Value| (it["kind"].clone(), it["spec"]["revision"].clone());
                let (live, wanted) = (live.map(summary).collect_vec(), files.objects().map(|(_, it)| summary(&it)));
                let wanted = wanted.collect_vec();
                let may_have_more = cannot_finish_takeover(self.before);
                require(live == wanted || (may_have_more && wanted.iter().all(|it| live.contains(it))), "the objects");
            }
            Command::ApplyPool(pool) => {
                require(files.pools.iter().all(|it| it.name != *pool) || is_as_written(pool), "the pool")
            }
            Command::Replace(node) => {
                let both = self.before.machines.get(node).zip(after.machines.get(node));
                let record = self.before.state.as_ref().and_then(|state| state.nodes.get(node.as_str()));
                let is_resumed = record.is_some_and(|it| it.rebuild.is_some()) && after.is_active(node);
                require(is_resumed || both.is_none_or(|(old, new)| !has_same_root_disk(old, new)), "a new machine");
            }
            Command::Reboot(only) => {
                let is_due = |name: &&String| {
                    only.as_ref().is_none_or(|only| only == *name)
                        && start.is_active(name)
                        && old.nodes.get(name.as_str()).is_some_and(|it| !it.retired)
                        && after.machines.contains_key(*name)
                };
                let is_rebooted = |name: &String| {
                    start.machines[name].powered_on != after.machines[name].powered_on && after.is_active(name)
                };
                require(start.machines.keys().filter(is_due).all(is_rebooted), "a reboot");
            }
            Command::Rotate(Rotation::Token) => {
                let token = &after.clusters.last().unwrap().server_token;
                require(token != old.server_token.expose() && token == new.server_token.expose(), "a new token");
            }
            Command::Rotate(Rotation::Credentials) => require(old.credential != new.credential, "a new credential"),
            Command::Rotate(Rotation::SshKey) => require(old.client_key != new.client_key, "a new SSH key"),
            Command::Rotate(Rotation::Certificates | Rotation::EncryptionKey) => {
                let has_restarted =
                    |name: &&String| start.machines.get(*name).is_none_or(|it| it.unit != after.machines[*name].unit);
                require(
                    !working("server").is_empty() && working("server").iter().all(has_restarted),
                    "a restart of each server",
                );
            }
            Command::Restore(_) => {
                require(after.clusters.len() > start.clusters.len() && !working("server").is_empty(), "a restored etcd")
            }
        }
        lacks
    }
}
