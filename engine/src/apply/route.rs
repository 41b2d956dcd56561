//! The way to a node. Whatever it passes through, it ends at the node's own address, where only
//! the node's own key will do.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use futures::future::join_all;

use crate::blueprint::{Topology, WayIn};
use crate::cloud::{Inventory, Key, Kind, Role};
use crate::node::{Jump, Login, NodeError, NodeFacts, Nodes, Target};
use crate::render::{SSH_PORT, SUPERVISOR_PORT};
use crate::state::{NodeRecord, State};

/// By node.
pub(super) type Inspections = BTreeMap<String, Result<NodeFacts, NodeError>>;

#[derive(Clone, Copy)]
pub(super) struct Routes<'a> {
    pub topology: &'a Topology,
    pub state: &'a State,
    pub inventory: &'a Inventory,
    /// A server that was seen to answer, for where any could be the jump host.
    pub answering: Option<&'a str>,
}

fn no_way(reason: &str) -> NodeError {
    NodeError::Unreachable(reason.to_owned())
}

impl Routes<'_> {
    pub fn target(self, node: &str) -> Result<Target, NodeError> {
        let login = self.state.nodes.get(node).ok_or_else(|| no_way("it has no machine"))?.login();
        let own = self.inventory.ip(&Kind::Interface.key(node)).ok_or_else(|| no_way("it has no address"))?;
        let (address, jump) = match self.is_door(node) {
            true => (self.door(&self.topology.public_key(node))?, None),
            false => ((own, SSH_PORT).into(), self.jump()?),
        };
        Ok(Target { name: node.to_owned(), address, login, jump })
    }

    /// Where there are several doors, they are asked first, and the rest go through one that opens.
    pub async fn inspect_all<'n>(self, nodes: &dyn Nodes, names: impl IntoIterator<Item = &'n str>) -> Inspections {
        let inspect = async |routes: Routes, names: Vec<&str>| {
            join_all(names.into_iter().map(async |name| (name.to_owned(), routes.inspect(nodes, name).await))).await
        };
        let (doors, others) = names.into_iter().partition(|name| self.is_door(name));
        let mut found = Inspections::from_iter(inspect(self, doors).await);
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

    /// The same, through a door that has answered.
    pub fn knowing(self, found: &Inspections) -> Self {
        let answering = self.topology.doors(self.state).find(|door| found.get(*door).is_some_and(Result::is_ok));
        Self { answering, ..self }
    }

    pub fn is_door(self, node: &str) -> bool {
        self.topology.doors(self.state).any(|door| door == node)
    }

    fn jump(self) -> Result<Option<Jump>, NodeError> {
        let servers = self.state.nodes.values().filter(|record| record.role == Role::Server);
        let (address, logins) = match &self.topology.way_in {
            WayIn::Direct => return Ok(None),
            WayIn::UsersBastion(bastion) => return Ok(Some(Jump::Users(bastion.clone()))),
            WayIn::Bastion { address, .. } => {
                let record = self.state.bastion.as_ref().ok_or_else(|| no_way("there is no bastion yet"))?;
                let login = Login { user: record.user.clone(), host_keys: vec![record.host_key.public.clone()] };
                (address.clone(), vec![login])
            }
            WayIn::ExposedServers => {
                (self.topology.public_key(self.exposed_server()?), servers.map(NodeRecord::login).collect())
            }
            WayIn::Moving(address) => (address.clone(), servers.map(NodeRecord::login).collect()),
        };
        Ok(Some(Jump::Ours { address: self.door(&address)?, logins }))
    }

    fn exposed_server(&self) -> Result<&str, NodeError> {
        let exposed = || self.topology.doors(self.state);
        let is_staying = |name: &&str| self.state.nodes.get(*name).is_some_and(|record| !record.retired);
        let exposed = || exposed().filter(is_staying);
        let runs = |name: &&str| self.inventory.runs(name);
        let answering = exposed().find(|name| Some(*name) == self.answering && runs(name));
        answering.or_else(|| exposed().find(runs)).ok_or_else(|| no_way("no server with a public address is running"))
    }

    /// A floating IP of the user's may lead to a stranger, so it counts only once it leads here.
    fn door(self, key: &Key) -> Result<SocketAddr, NodeError> {
        let leads_here = key.kind != Kind::Address || self.inventory.destination(key).is_some();
        let ip = self.inventory.ip(key).filter(|_| leads_here);
        ip.map(|ip| (ip, SSH_PORT).into()).ok_or_else(|| no_way("no floating IP leads to the cluster"))
    }

    /// Where nodes register.
    pub fn supervisor(self) -> Result<SocketAddr, NodeError> {
        let endpoint = self.topology.endpoint(Some(self.state), self.inventory);
        endpoint.map(|ip| (ip, SUPERVISOR_PORT).into()).ok_or_else(|| no_way("the servers have no shared address"))
    }
}
