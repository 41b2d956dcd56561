//! How the simulator's RKE2 bootstraps, joins and elects a leader, including the real one's pitfalls.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rke2w_core::cloud::Role;
use rke2w_core::node::{Digest, KubeNode};
use rke2w_core::render::KUBE_VIP_POD;
use rke2w_core::spec::Rke2Version;
use serde_yaml::Value;

use super::{JOIN, Kubernetes, Machine, World};

/// An etcd cluster. A cluster reset makes a new one, with the same CA.
#[derive(Clone, PartialEq)]
pub struct Etcd {
    pub ca: String,
    pub members: Vec<String>,
    pub server_token: String,
    pub agent_token: String,
}

/// What a node keeps of the cluster that it has joined.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Database {
    pub cluster: usize,
    /// How many changes it has missed since its machine last ran in a cluster with quorum.
    pub missed_writes: u64,
}

#[derive(Clone, PartialEq)]
pub struct Snapshot {
    pub name: String,
    pub taken: Timestamp,
    pub version: Rke2Version,
    pub etcd: Etcd,
    pub nodes: BTreeMap<String, KubeNode>,
    pub kubernetes: Kubernetes,
}

impl Machine {
    /// Whether RKE2's unit has had time to start.
    pub(super) fn is_running(&self) -> bool {
        self.is_up() && self.rejection.is_none() && self.unit.is_some_and(|(_, since)| since.elapsed() >= JOIN)
    }

    pub(super) fn is_server(&self) -> bool {
        matches!(self.unit, Some((Role::Server, _)))
    }

    fn texts(&self, key: &str) -> Vec<String> {
        let list = self.setting(key).and_then(|list| list.as_sequence().cloned()).unwrap_or_default();
        list.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Taints and the provider ID count at the first registration only. Labels are set at each start.
    fn registration(&self) -> KubeNode {
        let pair = |text: &String| text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        KubeNode {
            initialized: true,
            labels: self.texts("node-label").iter().filter_map(pair).collect(),
            taints: self.texts("node-taint").into_iter().collect(),
            provider_id: self
                .texts("kubelet-arg")
                .iter()
                .find_map(|it| Some(it.strip_prefix("provider-id=")?.to_owned())),
            ..KubeNode::default()
        }
    }
}

impl World {
    pub fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + self.born.unwrap().elapsed()
    }

    pub(super) fn advance_rke2(&mut self) {
        let is_arriving = |machine: &Machine| machine.is_running() && !machine.has_arrived;
        let arriving = self.machines.iter().filter(|(_, machine)| is_arriving(machine)).map(|(name, _)| name.clone());
        for name in arriving.collect::<Vec<_>>() {
            let Some(outcome) = self.arrive(&name) else { continue };
            let machine = self.machines.get_mut(&name).unwrap();
            match outcome {
                Ok(cluster) => {
                    (machine.database, machine.has_arrived) = (
                        Some(Database { cluster, missed_writes: machine.database.map_or(0, |it| it.missed_writes) }),
                        true,
                    );
                    machine.admitted_token = Some(self.clusters[cluster].server_token.clone());
                    (machine.has_notified, machine.has_rotated_token, machine.lacks_encryption_key) =
                        (false, false, false);
                    let node = self.registered.entry(name).or_insert_with(|| machine.registration());
                    node.labels.extend(machine.registration().labels);
                    node.version = machine.running_version.to_string();
                }
                Err(rejection) => machine.rejection = Some(rejection.to_owned()),
            }
        }
        let is_notifying = |(name, machine): &(&String, &Machine)| !machine.has_notified && self.is_active(name);
        for name in self.machines.iter().filter(is_notifying).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let machine = self.machines.get_mut(&name).unwrap();
            machine.has_notified = true;
            machine.database.iter_mut().for_each(|database| database.missed_writes = 0);
            self.deploy_manifests(&name);
        }
        for machine in self.machines.values_mut() {
            if !machine.is_up() {
                machine.pods_watch = None;
            } else if machine.pods_watch.is_none() && machine.has_arrived && machine.is_running() {
                machine.pods_watch = self.clusters.len().checked_sub(1);
            }
        }
    }

    /// The outcome for a unit that has just started, or `None` while it must wait.
    fn arrive(&mut self, name: &str) -> Option<Result<usize, &'static str>> {
        let machine = &self.machines[name];
        if let Some(Database { cluster, .. }) = machine.database.filter(|_| machine.is_server()) {
            let has_token = machine.text_setting("token")?.ends_with(&self.clusters[cluster].server_token);
            return Some(if has_token { Ok(cluster) } else { Err("encrypted with different token") });
        }
        if machine.text_setting("token").is_none() {
            self.violations.push(format!("RKE2 was started on {name}, which has no configuration"));
            return Some(Err("no token"));
        }
        let Some(server) = machine.text_setting("server") else { return Some(Ok(self.bootstrap(name))) };
        let through = self.server_at(url::Url::parse(&server).unwrap().host_str().unwrap().parse().unwrap())?;
        let through = &self.machines[through];
        self.join(name, through.database?.cluster, &through.admitted_token.clone()?)
    }

    /// A server with no data and no `server:` setting bootstraps a new cluster, without asking.
    fn bootstrap(&mut self, name: &str) -> usize {
        let machine = &self.machines[name];
        self.clusters.push(Etcd {
            ca: format!("CA {}", self.clusters.len()),
            members: vec![name.to_owned()],
            server_token: machine.text_setting("token").unwrap(),
            agent_token: machine.text_setting("agent-token").unwrap(),
        });
        self.clusters.len() - 1
    }

    fn join(&mut self, name: &str, cluster: usize, admitted_token: &str) -> Option<Result<usize, &'static str>> {
        let (machine, etcd) = (&self.machines[name], &self.clusters[cluster]);
        let is_server = machine.is_server();
        let (user, password) = if is_server { ("server", admitted_token) } else { ("node", etcd.agent_token.as_str()) };
        if machine.text_setting("token") != Some(format!("K10{}::{user}:{password}", Digest::of(&etcd.ca).0)) {
            return Some(Err("not authorized"));
        }
        if is_server && etcd.members.iter().any(|member| member == name) {
            return Some(Err("duplicate node name found"));
        }
        // etcd accepts no learner while a member is down.
        if is_server && !etcd.members.iter().all(|member| self.is_active(member)) {
            return None;
        }
        if is_server && admitted_token != etcd.server_token {
            return Some(Err("encrypted with different token"));
        }
        self.clusters[cluster].members.extend(is_server.then(|| name.to_owned()));
        Some(Ok(cluster))
    }

    pub(super) fn has_quorum(&self, cluster: usize) -> bool {
        let votes = |name: &&String| {
            let is_of_it = |machine: &Machine| machine.database.is_some_and(|it| it.cluster == cluster);
            self.machines.get(*name).is_some_and(|machine| machine.is_running() && is_of_it(machine))
        };
        let members = &self.clusters[cluster].members;
        members.iter().filter(votes).count() > members.len() / 2
    }

    /// Whether a node is part of a working cluster. A server's etcd is healthy exactly when this is true.
    pub fn is_active(&self, name: &str) -> bool {
        let Some(machine) = self.machines.get(name).filter(|it| it.is_running() && it.has_arrived) else {
            return false;
        };
        match machine.database {
            Some(Database { cluster, .. }) if machine.is_server() => {
                self.clusters[cluster].members.iter().any(|member| member == name) && self.has_quorum(cluster)
            }
            _ => self.has_quorum(self.clusters.len() - 1),
        }
    }

    /// The server that holds the virtual IP address. Without quorum, none does.
    pub fn vip_holder(&self) -> Option<&str> {
        let holder =
            self.machines.iter().find(|(name, it)| it.files.contains_key(KUBE_VIP_POD) && self.is_active(name));
        holder.map(|(name, _)| name.as_str())
    }
}
