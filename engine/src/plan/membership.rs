//! Which nodes belong to the cluster, and how they are. A member leaves only by the steps that make
//! that safe. Any other machine holds nothing of value, so it is replaced or removed freely.

use std::collections::BTreeMap;

use super::Observation;
use crate::blueprint::keys;
use crate::cloud::{Key, Kind, Role, Status};
use crate::state::{NodeRecord, State};

#[derive(Default)]
pub(super) struct Membership<'a> {
    pub members: BTreeMap<&'a str, &'a NodeRecord>,
    /// The members of which a part has failed or was deleted, each with what happened.
    pub lost: BTreeMap<&'a str, String>,
}

impl<'a> Membership<'a> {
    pub fn of(state: Option<&'a State>, seen: &Observation) -> Self {
        let Some(state) = state else { return Self::default() };
        let is_member = |(name, record): &(&String, &NodeRecord)| match record.role {
            _ if record.enrolled_with.is_none() => false,
            _ if record.retired => true,
            // Before the founding, a founder that is gone leaves nothing behind.
            Role::Server => state.ca().is_some() || seen.inventory.get(&Kind::Machine.key(*name)).is_some(),
            // Only the cluster's own word shows that an agent never joined, or was taken out.
            Role::Agent => seen.cluster.as_ref().is_none_or(|cluster| cluster.nodes.contains_key(*name)),
        };
        let members = || state.nodes.iter().filter(is_member).map(|(name, record)| (name.as_str(), record));
        let damage = |(name, record): (&'a str, &NodeRecord)| {
            let volumes = record.sizes.keys().filter(|it| *it != keys::BOOT_VOLUME).map(|it| keys::volume(name, it));
            let mut parts = [Kind::Machine.key(name), Kind::Interface.key(name)].into_iter().chain(volumes);
            let damage = parts.find_map(|part| match seen.inventory.get(&part).map(|it| &it.status) {
                _ if record.retired => Some("an earlier run began to remove it".to_owned()),
                None => Some(format!("its {} was deleted", part.kind)),
                Some(Status::Failed(fault)) => Some(format!("its {} has failed ({fault})", part.kind)),
                Some(_) => None,
            });
            Some((name, damage?))
        };
        Self { members: members().collect(), lost: members().filter_map(damage).collect() }
    }

    pub fn contains(&self, node: &str) -> bool {
        self.members.contains_key(node)
    }

    pub fn servers(&self) -> impl Iterator<Item = &'a str> {
        self.members.iter().filter(|(_, record)| record.role == Role::Server).map(|(name, _)| *name)
    }

    /// Whether a resource is a part of a member. One that works can give up its floating IP.
    pub fn protects(&self, key: &Key) -> bool {
        keys::machine_of(key).is_some_and(|node| match key.kind {
            Kind::Address => self.lost.contains_key(node),
            _ => self.contains(node),
        })
    }
}
