//! Which nodes have joined the cluster, and which of them are damaged. A joined node is removed only by the steps that
//! make that safe. Any other machine holds nothing of value, so it is replaced or removed freely.

use std::collections::BTreeMap;

use crate::blueprint::keys;
use crate::cloud::{Key, Kind, Role, Status};
use crate::node::NodeName;
use crate::plan::Observation;
use crate::plan::safety::EtcdHealth;
use crate::state::{NodeRecord, State};

#[derive(Default)]
pub(crate) struct JoinedNodes<'a> {
    pub records: BTreeMap<&'a NodeName, &'a NodeRecord>,
    /// The joined nodes whose machine, port or volume has failed or was deleted, each with what happened.
    pub lost: BTreeMap<&'a NodeName, String>,
}

impl<'a> JoinedNodes<'a> {
    pub fn of(state: Option<&'a State>, seen: &Observation) -> Self {
        let Some(state) = state else { return Self::default() };
        let has_joined = |(name, record): &(&NodeName, &NodeRecord)| match record.role {
            _ if record.enrolled_with.is_none() => false,
            _ if record.retired => true,
            // Until the cluster is bootstrapped, a first server whose machine is gone leaves nothing behind.
            Role::Server => state.ca().is_some() || seen.inventory.get(&Kind::Machine.key(*name)).is_some(),
            // A snapshot has no Node for an agent that joined after it, and that agent registers again when it restarts.
            // One that was never sent its files cannot.
            Role::Agent if state.operation.is_some() => seen.facts(name).is_none_or(|facts| !facts.files.is_empty()),
            // Only the Kubernetes API can show that an agent never joined, or was removed.
            Role::Agent => seen.cluster.as_ref().is_none_or(|cluster| cluster.nodes.contains_key(*name)),
        };
        let records = || state.nodes.iter().filter(has_joined);
        let damage = |(name, record): (&'a NodeName, &NodeRecord)| {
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
        Self { records: records().collect(), lost: records().filter_map(damage).collect() }
    }

    pub fn contains(&self, node: &str) -> bool {
        self.records.contains_key(node)
    }

    pub fn servers(&self) -> impl Iterator<Item = &'a NodeName> + Clone {
        self.records.iter().filter(|(_, record)| record.role == Role::Server).map(|(name, _)| *name)
    }

    pub fn etcd_health(&self, seen: &Observation) -> EtcdHealth<'a> {
        self.servers().map(|name| (name, seen.has_healthy_etcd(name))).collect()
    }

    /// Whether a resource is a part of a joined node, and so must stay. A working node can give up its floating IP.
    pub fn protects(&self, key: &Key) -> bool {
        keys::machine_of(key).is_some_and(|node| match key.kind {
            Kind::Address => self.lost.contains_key(node),
            _ => self.contains(node),
        })
    }
}
