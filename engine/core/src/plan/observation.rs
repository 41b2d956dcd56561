//! What a run has seen of the cloud and the nodes.

use std::collections::BTreeMap;

use crate::cloud::Inventory;
use crate::node::{ClusterFacts, NodeError, NodeFacts, NodeName};
use crate::problem::Problem;
use crate::render::kubeconfig::Destination;

/// For each node, what it reported or why it gave no answer.
pub type Inspections = BTreeMap<NodeName, Result<NodeFacts, NodeError>>;

/// What a run has seen. If a listing of the cloud fails, there is no observation at all.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub inventory: Inventory,
    /// The object store's listing is the only one that may fail, as a cluster must stay manageable while that store is
    /// down.
    pub object_store_failure: Option<Problem>,
    /// A node that is missing here, or has an error, is unknown. It is never assumed to be gone.
    pub nodes: Inspections,
    pub cluster: Option<ClusterFacts>,
    /// The kubeconfig beside `cluster.yaml`.
    pub kubeconfig: Option<Destination>,
}

impl Observation {
    pub fn facts(&self, node: &str) -> Option<&NodeFacts> {
        self.nodes.get(node)?.as_ref().ok()
    }

    /// A server that does not answer counts as unhealthy.
    pub fn has_healthy_etcd(&self, server: &str) -> bool {
        self.facts(server).is_some_and(|facts| facts.etcd_healthy)
    }

    /// Whether any server reports a healthy etcd member, which takes quorum.
    pub fn has_quorum(&self) -> bool {
        self.nodes.keys().any(|server| self.has_healthy_etcd(server))
    }
}
