//! The way to a node: through the public address, which any server may answer at, to the node's
//! private address, where only its own key will do.

use std::net::SocketAddr;

use crate::blueprint::keys;
use crate::cloud::{Inventory, Kind, Role};
use crate::node::{Jump, NodeError, Target};
use crate::render::{SSH_PORT, SUPERVISOR_PORT};
use crate::spec::Cluster;
use crate::state::{NodeRecord, State};

pub(super) fn target(node: &str, state: &State, inventory: &Inventory) -> Result<Target, NodeError> {
    let no_way = |reason: &str| NodeError::Unreachable(reason.to_owned());
    let record = state.nodes.get(node).ok_or_else(|| no_way("it has no machine"))?;
    let private = inventory.ip(&Kind::Interface.key(node)).ok_or_else(|| no_way("it has no address"))?;
    let address = keys::public_address();
    let public = inventory
        .target(&address)
        .and(inventory.ip(&address))
        .ok_or_else(|| no_way("no floating IP leads to the cluster"))?;

    let servers = state.nodes.values().filter(|record| record.role == Role::Server);
    let jump = Jump { address: (public, SSH_PORT).into(), logins: servers.map(NodeRecord::login).collect() };
    Ok(Target { name: node.to_owned(), address: (private, SSH_PORT).into(), login: record.login(), jump: Some(jump) })
}

/// Where nodes register.
pub(super) fn supervisor(cluster: &Cluster) -> SocketAddr {
    (cluster.network.vip, SUPERVISOR_PORT).into()
}

/// The servers that may be members of etcd.
pub(super) fn members(state: &State) -> Vec<String> {
    let members =
        state.nodes.iter().filter(|(_, record)| record.role == Role::Server && record.enrolled_with.is_some());
    members.map(|(name, _)| name.clone()).collect()
}
