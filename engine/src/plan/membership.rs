//! Which nodes belong to the cluster. `apply` never deletes a member, and any other machine holds
//! nothing of value, so it is replaced or removed freely.

use std::collections::BTreeMap;

use super::Observation;
use crate::blueprint::{Blueprint, keys};
use crate::cloud::{Key, Kind, Role, Status};
use crate::problem::{Findings, Problem};
use crate::state::{NodeRecord, State};

#[derive(Default)]
pub(super) struct Membership {
    pub members: BTreeMap<String, Role>,
    /// The members of which a part has failed or was deleted, each with what happened.
    pub lost: BTreeMap<String, String>,
}

impl Membership {
    pub fn of(state: Option<&State>, seen: &Observation) -> Self {
        let Some(state) = state else { return Self::default() };
        let is_member = |(name, record): &(&String, &NodeRecord)| match record.role {
            _ if record.enrolled_with.is_none() => false,
            // Before the founding, a founder that is gone leaves nothing behind.
            Role::Server => state.ca().is_some() || seen.inventory.get(&Kind::Machine.key(*name)).is_some(),
            // Only the cluster's own word shows that an agent never joined, or was taken out.
            Role::Agent => seen.cluster.as_ref().is_none_or(|cluster| cluster.nodes.contains_key(*name)),
        };
        let members = || state.nodes.iter().filter(is_member);
        let damage = |(name, record): (&String, &NodeRecord)| {
            let volumes = record.volumes.iter().map(|volume| keys::volume(name, volume));
            let mut parts = [Kind::Machine.key(name), Kind::Interface.key(name)].into_iter().chain(volumes);
            let damage = parts.find_map(|part| match seen.inventory.get(&part).map(|it| &it.status) {
                None => Some(format!("the {part} was deleted outside rke2w")),
                Some(Status::Failed(fault)) => Some(format!("the {part} has failed ({fault})")),
                Some(_) => None,
            });
            Some((name.clone(), damage?))
        };
        Self {
            members: members().map(|(name, record)| (name.clone(), record.role)).collect(),
            lost: members().filter_map(damage).collect(),
        }
    }

    pub fn contains(&self, node: &str) -> bool {
        self.members.contains_key(node)
    }

    /// Whether a resource is a part of a member. One that works can give up its floating IP.
    pub fn protects(&self, key: &Key) -> bool {
        keys::machine_of(key).is_some_and(|node| match key.kind {
            Kind::Address => self.lost.contains_key(node),
            _ => self.contains(node),
        })
    }

    pub fn lost_servers(&self) -> impl Iterator<Item = &str> {
        self.lost.keys().filter(|name| self.members.get(*name) == Some(&Role::Server)).map(String::as_str)
    }

    /// The rest of the cluster must stay manageable, above all the way in.
    pub fn leave_out_lost(&self, blueprint: &mut Blueprint, findings: &mut Findings) {
        blueprint.nodes.retain(|node| !self.lost.contains_key(&node.name));
        for (name, damage) in &self.lost {
            let problem = Problem::new(format!("{damage}, so the plan leaves {name} out"));
            findings.warn(problem.hint(match self.members.get(name) {
                Some(Role::Agent) => format!("run `kubectl delete node {name}`, and the next `apply` makes it anew"),
                _ => "rke2w cannot replace a server; the cluster runs while most of them do".to_owned(),
            }));
        }
        let Some(lost) = self.lost_servers().next() else { return };
        if blueprint.servers().all(|server| !self.contains(&server.name)) {
            let problem = Problem::new(
                "every server of the cluster is gone or has failed, and rke2w founds no second one in its place",
            );
            findings.error(problem.hint(
                "repair one in the cloud's console, or save what you need from their volumes and run `rke2w destroy`",
            ));
        } else if let Some(new) = blueprint.servers().find(|server| !self.contains(&server.name)) {
            let problem = Problem::new(format!("{} cannot join while etcd counts the lost {lost}", new.name));
            findings.error(problem.hint("set the servers' count back"));
        }
    }
}
