//! What the cluster's users would lose with a node or an object.

use serde_json::Value;

use super::{Request, Verb, escaped, items_at, text_at};
use crate::node::NodeName;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Workloads {
    /// Only those of the nodes that a plan drains.
    pub unmanaged_pods: Vec<UnmanagedPod>,
    pub local_volumes: Vec<LocalVolume>,
    pub claims: Vec<Claim>,
}

/// A running pod that no controller would make again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnmanagedPod {
    /// With its namespace in front.
    pub name: String,
    pub node: NodeName,
}

/// A PersistentVolume that is tied to one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocalVolume {
    pub name: String,
    pub node: NodeName,
    /// None if a CSI driver keeps the data, on a disk that the API does not name.
    pub path: Option<String>,
    /// With its namespace in front.
    pub claim: Option<String>,
}

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    /// The UIDs of the objects whose deletion deletes the claim too.
    pub owners: Vec<String>,
}

impl UnmanagedPod {
    pub fn request(node: &str) -> Request {
        let selector = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        Verb::ListMetadata.at(format!("/api/v1/pods?fieldSelector={}", escaped(&selector)))
    }

    /// The kubelet is the controller of a static pod's mirror, so such a pod counts as managed.
    pub fn read(pod: &Value, node: &NodeName) -> Option<Self> {
        let is_managed = items_at(pod, "/metadata/ownerReferences").iter().any(|owner| owner["controller"] == true);
        let is_ending = pod.pointer("/metadata/deletionTimestamp").is_some();
        (!is_managed && !is_ending).then(|| Self { name: qualified_name(&pod["metadata"]), node: node.clone() })
    }
}

impl LocalVolume {
    pub fn request() -> Request {
        Verb::Get.at("/api/v1/persistentvolumes")
    }

    /// Each provisioner has its own label for the node, so any label or field counts whose only value is a node's name.
    pub fn read(volume: &Value, is_node: impl Fn(&str) -> bool) -> Option<Self> {
        let terms = items_at(volume, "/spec/nodeAffinity/required/nodeSelectorTerms").iter();
        let mut rules =
            terms.flat_map(|term| [items_at(term, "/matchExpressions"), items_at(term, "/matchFields")].concat());
        let node = rules.find_map(|rule| match items_at(&rule, "/values") {
            [Value::String(node)] if rule["operator"] == "In" && is_node(node) => Some(node.as_str().into()),
            _ => None,
        })?;
        let path = volume.pointer("/spec/local/path").or(volume.pointer("/spec/hostPath/path"));
        Some(Self {
            name: text_at(volume, "/metadata/name").to_owned(),
            node,
            path: path.and_then(Value::as_str).map(str::to_owned),
            claim: volume.pointer("/spec/claimRef").map(qualified_name),
        })
    }
}

impl Claim {
    pub fn request() -> Request {
        Verb::ListMetadata.at("/api/v1/persistentvolumeclaims")
    }

    pub fn read(claim: &Value) -> Self {
        let owners = items_at(claim, "/metadata/ownerReferences").iter().map(|owner| text_at(owner, "/uid").to_owned());
        let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|it| text_at(claim, it).to_owned());
        Self { namespace, name, owners: owners.collect() }
    }
}

fn qualified_name(metadata: &Value) -> String {
    format!("{}/{}", text_at(metadata, "/namespace"), text_at(metadata, "/name"))
}
