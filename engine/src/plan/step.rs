//! The steps of a plan. Each can run twice, so the answer to any interruption is to run again.

use std::fmt::{self, Display};

use crate::cloud::{Key, Resource, Spec};
use crate::state::Front;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Create {
        key: Key,
        spec: Spec<Key>,
    },
    Update {
        key: Key,
        spec: Spec<Key>,
        change: String,
    },
    /// Waits for what an earlier run asked for.
    Await {
        key: Key,
        spec: Spec<Key>,
    },
    Delete {
        resource: Resource,
        reason: Option<String>,
    },
    /// Gives back a floating IP of the user's.
    Detach(Resource),
    /// Waits for any server to answer, and tries a moving address on each in turn.
    FindWayIn,
    /// Waits for SSH, and replaces the single-use host key.
    Reach(String),
    /// Waits for cloud-init.
    Prepare(String),
    Found(String),
    /// Waits until the cluster answers at the address that nodes join through.
    AwaitEndpoint(Front),
    Join(String),
    /// Brings back a node that has been a member before.
    Resume(String),
    Push {
        node: String,
        files: Vec<String>,
    },
    Restart {
        node: String,
        files: Vec<String>,
    },
    AwaitReady,
    /// Waits until RKE2 has applied the user's manifests.
    AwaitManifests,
    /// Empties manifests that are no longer wanted, upon which RKE2 deletes their objects.
    Withdraw {
        node: String,
        files: Vec<String>,
    },
    WriteKubeconfig,
}

impl Action {
    /// The `action` of a step in JSON.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Update { .. } => "update",
            Self::Await { .. } => "await",
            Self::Delete { .. } => "delete",
            Self::Detach(_) => "detach",
            Self::FindWayIn => "find-way-in",
            Self::Reach(_) => "reach",
            Self::Prepare(_) => "prepare",
            Self::Found(_) => "found",
            Self::AwaitEndpoint(_) => "await-endpoint",
            Self::Join(_) => "join",
            Self::Resume(_) => "resume",
            Self::Push { .. } => "push",
            Self::Restart { .. } => "restart",
            Self::AwaitReady => "await-ready",
            Self::AwaitManifests => "await-manifests",
            Self::Withdraw { .. } => "withdraw",
            Self::WriteKubeconfig => "write-kubeconfig",
        }
    }

    /// The cloud resource that this is about.
    pub fn resource(&self) -> Option<Key> {
        match self {
            Self::Create { key, .. } | Self::Update { key, .. } | Self::Await { key, .. } => Some(key.clone()),
            Self::Delete { resource, .. } | Self::Detach(resource) => Some(resource.key()),
            _ => None,
        }
    }

    /// The node that this is done on, over SSH.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Reach(node) | Self::Prepare(node) | Self::Found(node) | Self::Join(node) | Self::Resume(node) => {
                Some(node)
            }
            Self::Push { node, .. } | Self::Restart { node, .. } | Self::Withdraw { node, .. } => Some(node),
            _ => None,
        }
    }

    /// Says what this does, to `targets`, which may be several of its like.
    pub fn sentence(&self, targets: &str) -> String {
        match self {
            Self::Create { .. } | Self::Update { .. } | Self::Delete { .. } | Self::Detach(_) => {
                format!("{} {targets}", self.verb())
            }
            Self::Await { .. } => format!("wait for {targets}"),
            Self::FindWayIn => "look for a server that answers".to_owned(),
            Self::Reach(_) => format!("secure SSH to {targets}"),
            Self::Prepare(_) => format!("wait for cloud-init on {targets}"),
            Self::Found(_) => format!("found the cluster on {targets}"),
            Self::AwaitEndpoint(Front::Vip) => "wait for kube-vip to hold the VIP".to_owned(),
            Self::AwaitEndpoint(Front::Balancer) => "wait for the load balancer to reach a server".to_owned(),
            Self::AwaitEndpoint(Front::Founder) => "wait for the first server to take joins".to_owned(),
            Self::Join(_) => format!("join {targets}"),
            Self::Resume(_) => format!("bring RKE2 back on {targets}"),
            Self::Push { .. } => format!("push changed files to {targets}"),
            Self::Restart { .. } => format!("push changed files to {targets}, and restart RKE2"),
            Self::AwaitReady => "wait until etcd is healthy and every node is Ready".to_owned(),
            Self::AwaitManifests => "wait until the manifests are applied".to_owned(),
            Self::Withdraw { .. } => format!("delete the objects of withdrawn manifests, through {targets}"),
            Self::WriteKubeconfig => "write the kubeconfig".to_owned(),
        }
    }

    /// The `target` of a step in JSON.
    pub fn target(&self) -> String {
        self.resource().map_or_else(|| self.node().unwrap_or("cluster").to_owned(), |key| key.to_string())
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence(&self.target()))
    }
}

/// A step's position in its plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct StepId(usize);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub id: StepId,
    pub action: Action,
    /// The steps that must have succeeded first.
    pub after: Vec<StepId>,
    /// The steps that must have ended first, well or not.
    pub behind: Vec<StepId>,
}

/// A step can only name earlier ones, so the graph has no cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Steps(Vec<Step>);

impl Steps {
    pub fn add(&mut self, action: Action, after: impl IntoIterator<Item = StepId>) -> StepId {
        self.add_behind(action, after, Vec::new())
    }

    pub fn add_behind(
        &mut self,
        action: Action,
        after: impl IntoIterator<Item = StepId>,
        behind: Vec<StepId>,
    ) -> StepId {
        let id = StepId(self.0.len());
        let after = after.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        self.0.push(Step { id, action, after, behind });
        id
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Step> {
        self.0.iter()
    }

    pub fn ids(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.0.len()).map(StepId)
    }

    /// Drops the writing of the kubeconfig, which is last if it is there at all.
    pub fn skip_kubeconfig(&mut self) {
        self.0.pop_if(|step| step.action == Action::WriteKubeconfig);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn created(&self) -> impl Iterator<Item = (&Key, &Spec<Key>)> {
        self.iter().filter_map(|step| match &step.action {
            Action::Create { key, spec } => Some((key, spec)),
            _ => None,
        })
    }
}
