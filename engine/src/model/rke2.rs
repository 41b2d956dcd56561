//! How the model's RKE2 founds, joins and elects, traps included.

use super::{JOIN, Machine, World};
use crate::cloud::Role;
use crate::node::Digest;

pub struct Etcd {
    pub ca: String,
    pub members: Vec<String>,
    server_token: String,
    agent_token: String,
}

impl Machine {
    /// Its unit has had the time to come up.
    fn is_running(&self) -> bool {
        self.is_up() && self.unit.is_some_and(|(_, since)| since.elapsed() >= JOIN)
    }
}

impl World {
    pub(super) fn advance_rke2(&mut self) {
        let is_blank =
            |machine: &Machine| machine.cluster.is_none() && machine.is_running() && machine.rejection.is_none();
        let blank = self.machines.iter().filter(|(_, machine)| is_blank(machine)).map(|(name, _)| name.clone());
        for name in blank.collect::<Vec<_>>() {
            let outcome = match self.machines[&name].text_setting("server") {
                None => Some(Ok(self.found(&name))),
                Some(server) => self
                    .server_at(url::Url::parse(&server).unwrap().host_str().unwrap().parse().unwrap())
                    .and_then(|holder| self.machines[holder].cluster)
                    .map(|cluster| self.join(&name, cluster)),
            };
            let machine = self.machines.get_mut(&name).unwrap();
            self.registered.extend(matches!(outcome, Some(Ok(_))).then_some(name));
            match outcome {
                Some(Ok(cluster)) => machine.cluster = Some(cluster),
                Some(Err(rejection)) => machine.rejection = Some(rejection.to_owned()),
                None => {}
            }
        }
    }

    /// A blank server with no `server:` founds a cluster, without asking.
    fn found(&mut self, name: &str) -> usize {
        let machine = &self.machines[name];
        self.clusters.push(Etcd {
            ca: format!("CA {}", self.clusters.len()),
            members: vec![name.to_owned()],
            server_token: machine.text_setting("token").unwrap(),
            agent_token: machine.text_setting("agent-token").unwrap(),
        });
        self.clusters.len() - 1
    }

    fn join(&mut self, name: &str, cluster: usize) -> Result<usize, &'static str> {
        let (machine, etcd) = (&self.machines[name], &mut self.clusters[cluster]);
        let is_server = matches!(machine.unit, Some((Role::Server, _)));
        let (user, password) = if is_server { ("server", &etcd.server_token) } else { ("node", &etcd.agent_token) };
        if machine.text_setting("token") != Some(format!("K10{}::{user}:{password}", Digest::of(&etcd.ca).0)) {
            return Err("not authorized");
        }
        if self.registered.contains(name) {
            return Err("Node password rejected");
        }
        if etcd.members.iter().any(|member| member == name) {
            return Err("duplicate node name found");
        }
        etcd.members.extend(is_server.then(|| name.to_owned()));
        Ok(cluster)
    }

    /// Whether a node is part of a cluster that works. A server's etcd is healthy just then.
    pub fn is_active(&self, name: &str) -> bool {
        let is_running = |name: &str| self.machines.get(name).is_some_and(Machine::is_running);
        let members =
            self.machines.get(name).and_then(|machine| machine.cluster).map(|cluster| &self.clusters[cluster].members);
        is_running(name)
            && members.is_some_and(|members| members.iter().filter(|it| is_running(it)).count() > members.len() / 2)
    }

    /// No quorum, no VIP.
    pub fn vip_holder(&self) -> Option<&str> {
        let has_kube_vip =
            |machine: &Machine| machine.files.keys().any(|path| path.ends_with("pod-manifests/kube-vip.yaml"));
        self.machines
            .iter()
            .find(|(name, machine)| has_kube_vip(machine) && self.is_active(name))
            .map(|(name, _)| name.as_str())
    }
}
