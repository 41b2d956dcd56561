//! All that can be seen of a cluster's health. What does not answer is a finding, and no error.

mod diagnose;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use crate::cloud::{Role, Status};
use crate::node::{Addon, ClusterFacts, KubeNode, Member, NodeError, NodeFacts, NodeName};
use crate::snapshots::Listing;

#[derive(Debug, Clone)]
pub struct Health {
    pub now: Timestamp,
    pub is_bootstrapped: bool,
    /// The command that must not stay half done, and is.
    pub unfinished: Option<String>,
    /// How many nodes `cluster.yaml` asks for.
    pub wanted_nodes: usize,
    /// Servers first.
    pub nodes: Vec<NodeHealth>,
    /// None if no server's API answers.
    pub cluster: Option<ClusterFacts>,
    /// None if no server's etcd answers.
    pub members: Option<Vec<Member>>,
    pub is_etcd_full: bool,
    /// None if the cluster has no VIP, or no server said.
    pub vip_holders: Option<Vec<NodeName>>,
    pub addons: Vec<Addon>,
    pub snapshots: Listing,
    pub credential: CredentialOwner,
}

#[derive(Debug, Clone)]
pub struct NodeHealth {
    pub name: NodeName,
    pub role: Role,
    /// None if the cloud has no such machine.
    pub machine: Option<Status>,
    pub facts: Result<NodeFacts, NodeError>,
}

/// Whose login the cluster's add-ons reach the cloud with. It dies with its user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CredentialOwner {
    /// The cluster has none.
    Nobody,
    /// `cloud_credential` supplies it.
    File,
    /// It is the login that created the cluster.
    Creator { id: String },
    /// rke2w made it. Only its user can see that it is revoked.
    User { name: String, is_you: bool, is_revoked: bool },
}

impl Health {
    pub fn kube_node(&self, name: &str) -> Option<&KubeNode> {
        self.cluster.as_ref()?.nodes.get(name)
    }

    pub fn member(&self, node: &str) -> Option<&Member> {
        self.members.iter().flatten().find(|member| member.node == node)
    }

    /// When the first certificate ends, and on which node.
    pub fn first_expiry(&self) -> Option<(Timestamp, &str)> {
        self.nodes.iter().filter_map(|node| Some((node.answer()?.certificates_expire?, node.name.as_str()))).min()
    }
}

impl NodeHealth {
    pub fn answer(&self) -> Option<&NodeFacts> {
        self.facts.as_ref().ok()
    }
}
