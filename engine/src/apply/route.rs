//! The way to a node. Whatever it passes through, it ends at the node's own address, where only
//! the node's own key will do.

use std::net::SocketAddr;

use crate::blueprint::{Topology, WayIn};
use crate::cloud::{Inventory, Key, Kind, Role, Status};
use crate::node::{Jump, Login, NodeError, Target};
use crate::render::{SSH_PORT, SUPERVISOR_PORT};
use crate::state::{NodeRecord, State};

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
        let (address, jump) = match self.topology.doors(self.state).any(|door| door == node) {
            true => (self.door(&self.topology.public_key(node))?, None),
            false => ((own, SSH_PORT).into(), self.jump()?),
        };
        Ok(Target { name: node.to_owned(), address, login, jump })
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
        let runs =
            |name: &&str| self.inventory.get(&Kind::Machine.key(*name)).is_some_and(|it| it.status == Status::Ready);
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
