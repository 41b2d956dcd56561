//! What a run has seen of the cloud and the nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::cloud::{Inventory, Kind};
use crate::kubernetes::Workloads;
use crate::manifests::ObservedObjects;
use crate::node::{ClusterFacts, EtcdData, NodeError, NodeFacts, NodeName};
use crate::problem::Problem;
use crate::render::kubeconfig::Destination;

/// For each node, what it reported or why it gave no answer.
pub type Inspections = BTreeMap<NodeName, Result<NodeFacts, NodeError>>;

/// What a run has seen. If a listing of the cloud fails, there is no observation at all.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub inventory: Inventory,
    /// The listings of buckets and S3 keys are the only ones that may fail, as a cluster must stay manageable while the
    /// object store is down.
    pub object_store_failures: BTreeMap<Kind, Problem>,
    /// A node that is missing here, or has an error, is unknown. It is never assumed to be gone.
    pub nodes: Inspections,
    pub cluster: Option<ClusterFacts>,
    /// The kubeconfig beside `cluster.yaml`.
    pub kubeconfig: Option<Destination>,
    /// The user's objects. None if the run leaves them alone, or the API does not answer.
    pub objects: Option<ObservedObjects>,
    /// Read only for a plan that drains a node or deletes something.
    pub workloads: Option<Workloads>,
    /// This computer's address, as sshd sees it. It is read only for a plan that changes something.
    pub client_address: Option<IpAddr>,
    /// The servers' databases. They are read only for `restore --quorum`.
    pub etcd_data: BTreeMap<NodeName, EtcdData>,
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
