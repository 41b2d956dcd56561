//! The SSH route to a node. Whatever jump host it passes through, it ends at the node's own address, where only the
//! node's own host key is accepted.

use std::net::SocketAddr;

use futures::future::join_all;
use rke2w_core::blueprint::{SshRoute, Topology};
use rke2w_core::cloud::{Inventory, Key, Kind, Role};
use rke2w_core::node::{Jump, Login, NodeError, NodeFacts, NodeName, Nodes, Target};
use rke2w_core::plan::Inspections;
use rke2w_core::render::{SSH_PORT, SUPERVISOR_PORT};
use rke2w_core::state::{NodeRecord, State};

#[derive(Clone, Copy)]
pub(crate) struct Routes<'a> {
    pub topology: &'a Topology,
    pub state: &'a State,
    pub inventory: &'a Inventory,
    /// A server that is known to answer. It is preferred if several servers could be the jump host.
    pub answering: Option<&'a NodeName>,
}

fn no_way(reason: &str) -> NodeError {
    NodeError::Unreachable(reason.to_owned())
}

impl Routes<'_> {
    pub fn target(self, node: &str) -> Result<Target, NodeError> {
        let login = self.state.nodes.get(node).ok_or_else(|| no_way("it has no machine"))?.login();
        let own = self.inventory.ip(&Kind::Interface.key(node)).ok_or_else(|| no_way("it has no address"))?;
        let (address, jump) = match self.is_jump_server(node) {
            true => (self.ssh_entry(&self.topology.public_key(node))?, None),
            false => ((own, SSH_PORT).into(), self.jump()?),
        };
        Ok(Target { name: node.into(), address, login, jump })
    }

    /// Inspects these nodes. The servers that can be the jump host are asked first, and the other nodes are then
    /// reached through one that answered.
    pub async fn inspect_all<'n>(
        self,
        nodes: &dyn Nodes,
        names: impl IntoIterator<Item = &'n NodeName>,
    ) -> Inspections {
        let inspect = async |routes: Routes, names: Vec<&NodeName>| {
            join_all(names.into_iter().map(async |name| (name.to_owned(), routes.inspect(nodes, name).await))).await
        };
        let (jump_servers, others) = names.into_iter().partition(|name| self.is_jump_server(name));
        let mut found = Inspections::from_iter(inspect(self, jump_servers).await);
        let behind = inspect(self.knowing(&found), others).await;
        found.extend(behind);
        found
    }

    pub async fn inspect(self, nodes: &dyn Nodes, node: &str) -> Result<NodeFacts, NodeError> {
        match self.inventory.runs(node) {
            true => nodes.inspect(&self.target(node)?).await,
            false => Err(no_way("its machine does not run")),
        }
    }

    /// The same routes, through a jump server that has answered in `found`.
    pub fn knowing(self, found: &Inspections) -> Self {
        let answering =
            self.topology.jump_servers(self.state).find(|ssh_entry| found.get(*ssh_entry).is_some_and(Result::is_ok));
        Self { answering, ..self }
    }

    pub fn is_jump_server(self, node: &str) -> bool {
        self.topology.jump_servers(self.state).any(|ssh_entry| ssh_entry == node)
    }

    fn jump(self) -> Result<Option<Jump>, NodeError> {
        let servers = self.state.nodes.values().filter(|record| record.role == Role::Server);
        let (address, logins) = match &self.topology.ssh_route {
            SshRoute::Direct => return Ok(None),
            SshRoute::UsersBastion(bastion) => return Ok(Some(Jump::Users(bastion.clone()))),
            SshRoute::Bastion { address, .. } => {
                let record = self.state.bastion.as_ref().ok_or_else(|| no_way("there is no bastion yet"))?;
                let login = Login { user: record.user.clone(), host_keys: vec![record.host_key.public.clone()] };
                (address.clone(), vec![login])
            }
            SshRoute::ExposedServers => {
                (self.topology.public_key(self.exposed_server()?), servers.map(NodeRecord::login).collect())
            }
            SshRoute::Moving(address) => (address.clone(), servers.map(NodeRecord::login).collect()),
        };
        Ok(Some(Jump::Ours { address: self.ssh_entry(&address)?, logins }))
    }

    fn exposed_server(&self) -> Result<&NodeName, NodeError> {
        let exposed = || self.topology.jump_servers(self.state);
        let is_staying = |name: &&NodeName| self.state.nodes.get(*name).is_some_and(|record| !record.retired);
        let exposed = || exposed().filter(is_staying);
        let runs = |name: &&NodeName| self.inventory.runs(name);
        let answering = exposed().find(|name| Some(*name) == self.answering && runs(name));
        answering.or_else(|| exposed().find(runs)).ok_or_else(|| no_way("no server with a public address is running"))
    }

    /// The address at which SSH enters. One of the user's own floating IPs may point at another machine, so it counts
    /// only once it points at this cluster.
    fn ssh_entry(self, key: &Key) -> Result<SocketAddr, NodeError> {
        let leads_here = key.kind != Kind::Address || self.inventory.destination(key).is_some();
        let ip = self.inventory.ip(key).filter(|_| leads_here);
        ip.map(|ip| (ip, SSH_PORT).into()).ok_or_else(|| no_way("no floating IP leads to the cluster"))
    }

    /// The address of RKE2's supervisor, where nodes register.
    pub fn supervisor(self) -> Result<SocketAddr, NodeError> {
        let endpoint = self.topology.endpoint_address(Some(self.state), self.inventory);
        endpoint.map(|ip| (ip, SUPERVISOR_PORT).into()).ok_or_else(|| no_way("the servers have no shared address"))
    }
}
