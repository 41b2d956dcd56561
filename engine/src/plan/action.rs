//! What a step does, and how it reads.

use std::fmt::{self, Display};

use crate::cloud::{Key, Leftover, Resource, Spec};
use crate::node::{Mark, Task};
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
    /// Deletes something that the cluster's add-ons made.
    Sweep(Leftover),
    /// Changes a machine, which keeps its ID.
    Refit {
        node: String,
        how: Refit,
    },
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
    /// Installs the staged release, and restarts.
    Upgrade(String),
    Reboot {
        node: String,
        mark: Mark,
    },
    Renew {
        node: String,
        mark: Mark,
    },
    Drain(String),
    /// The point of no return for a node that goes.
    Retire(String),
    /// Makes a server the only member of etcd, with its own data or a snapshot's.
    Reset(String),
    /// On the first server that answers, under a name that starts with this.
    Snapshot(String),
    /// On this node.
    Do {
        node: String,
        task: Task,
    },
    /// On any server that stays, through the API.
    Ask(Task),
    /// Waits until these nodes are Ready, and healthy in etcd if they are servers.
    AwaitReady(Vec<String>),
    /// Waits until RKE2 has applied the user's manifests.
    AwaitManifests,
    /// Empties manifests that are no longer wanted, upon which RKE2 deletes their objects.
    Withdraw {
        node: String,
        files: Vec<String>,
    },
    /// Records that a stage of an operation is over. The text says what follows.
    Advance(&'static str),
    WriteKubeconfig,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refit {
    Resize,
    /// Where the cloud cannot, the machine is made anew to this spec, on the same port and volumes.
    Rebuild(Box<Spec<Key>>),
    GrowBootVolume(u32),
}

impl Action {
    /// The `action` of a step in JSON.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create { .. } => "create",
            Self::Update { .. } => "update",
            Self::Await { .. } => "await",
            Self::Delete { .. } | Self::Sweep(_) => "delete",
            Self::Detach(_) => "detach",
            Self::Refit { how: Refit::Resize, .. } => "resize",
            Self::Refit { how: Refit::Rebuild(_), .. } => "rebuild",
            Self::Refit { how: Refit::GrowBootVolume(_), .. } => "grow-boot-volume",
            Self::FindWayIn => "find-way-in",
            Self::Reach(_) => "reach",
            Self::Prepare(_) => "prepare",
            Self::Found(_) => "found",
            Self::AwaitEndpoint(_) => "await-endpoint",
            Self::Join(_) => "join",
            Self::Resume(_) => "resume",
            Self::Push { .. } => "push",
            Self::Restart { .. } => "restart",
            Self::Upgrade(_) => "upgrade",
            Self::Reboot { .. } => "reboot",
            Self::Renew { .. } => "renew-certificates",
            Self::Drain(_) => "drain",
            Self::Retire(_) => "retire",
            Self::Reset(_) => "reset",
            Self::Snapshot(_) => "snapshot",
            Self::Do { task, .. } | Self::Ask(task) => words(task).0,
            Self::AwaitReady(_) => "await-ready",
            Self::AwaitManifests => "await-manifests",
            Self::Withdraw { .. } => "withdraw",
            Self::Advance(_) => "advance",
            Self::WriteKubeconfig => "write-kubeconfig",
        }
    }

    /// The cloud resource that this is about.
    pub fn resource(&self) -> Option<Key> {
        match self {
            Self::Create { key, .. } | Self::Update { key, .. } | Self::Await { key, .. } => Some(key.clone()),
            Self::Delete { resource, .. } | Self::Detach(resource) => Some(resource.key()),
            Self::Sweep(leftover) => Some(leftover.key()),
            _ => None,
        }
    }

    /// The node that this is done to.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Reach(node) | Self::Prepare(node) | Self::Found(node) | Self::Join(node) | Self::Resume(node) => {
                Some(node)
            }
            Self::Upgrade(node) | Self::Drain(node) | Self::Retire(node) | Self::Reset(node) => Some(node),
            Self::Push { node, .. } | Self::Restart { node, .. } | Self::Withdraw { node, .. } => Some(node),
            Self::Refit { node, .. } | Self::Reboot { node, .. } | Self::Renew { node, .. } | Self::Do { node, .. } => {
                Some(node)
            }
            Self::Ask(Task::Uncordon(node) | Task::RemoveMember(node) | Task::Forget(node)) => Some(node),
            Self::Ask(Task::Relabel(relabelling)) => Some(&relabelling.node),
            Self::AwaitReady(nodes) if nodes.len() == 1 => nodes.first().map(String::as_str),
            _ => None,
        }
    }

    /// Whether it only looks, or writes on this computer.
    pub fn is_passive(&self) -> bool {
        matches!(self, Self::AwaitReady(_) | Self::AwaitManifests | Self::AwaitEndpoint(_) | Self::WriteKubeconfig)
    }

    /// Says what this does, to `targets`, which may be several of its like.
    pub fn sentence(&self, targets: &str) -> String {
        let pattern = match self {
            Self::Create { .. } | Self::Update { .. } | Self::Delete { .. } | Self::Detach(_) | Self::Sweep(_) => {
                return format!("{} {targets}", self.verb());
            }
            Self::Await { .. } => "wait for {}",
            Self::Refit { how: Refit::Resize, .. } => "resize {} in place",
            Self::Refit { how: Refit::Rebuild(_), .. } => "give {} a new root disk, and keep its data and address",
            Self::Refit { how: Refit::GrowBootVolume(_), .. } => "grow the boot volume of {}",
            Self::FindWayIn => "look for a server that answers",
            Self::Reach(_) => "secure SSH to {}",
            Self::Prepare(_) => "wait for cloud-init on {}",
            Self::Found(_) => "found the cluster on {}",
            Self::AwaitEndpoint(Front::Vip) => "wait for kube-vip to hold the VIP",
            Self::AwaitEndpoint(Front::Balancer) => "wait for the load balancer to reach a server",
            Self::AwaitEndpoint(Front::Founder) => "wait for the first server to take joins",
            Self::Join(_) => "join {}",
            Self::Resume(_) => "bring RKE2 back on {}",
            Self::Push { .. } => "push changed files to {}",
            Self::Restart { .. } => "push changed files to {}, and restart RKE2",
            Self::Upgrade(_) => "install the new version on {}, and restart RKE2",
            Self::Reboot { .. } => "reboot {}",
            Self::Renew { .. } => "renew the certificates of {}, and restart RKE2",
            Self::Drain(_) => "drain {}",
            Self::Retire(_) => "retire {}",
            Self::Reset(_) => "start etcd afresh on {} alone",
            Self::Snapshot(name) => return format!("save the snapshot {name}"),
            Self::Do { task, .. } | Self::Ask(task) => words(task).1,
            Self::AwaitReady(nodes) if nodes.len() == 1 => "wait until {} is Ready",
            Self::AwaitReady(_) => "wait until etcd is healthy and every node is Ready",
            Self::AwaitManifests => "wait until the manifests are applied",
            Self::Withdraw { .. } => "delete the objects of withdrawn manifests, through {}",
            Self::Advance(next) => next,
            Self::WriteKubeconfig => "write the kubeconfig",
        };
        pattern.replace("{}", targets)
    }

    /// The `target` of a step in JSON.
    pub fn target(&self) -> String {
        self.resource().map_or_else(|| self.node().unwrap_or("cluster").to_owned(), |key| key.to_string())
    }
}

/// A task's verb, and its sentence.
fn words(task: &Task) -> (&'static str, &'static str) {
    match task {
        Task::Stage(_) => ("stage", "download RKE2 to {}"),
        Task::Install(_) => ("install", "install that version on {}"),
        Task::GrowFileSystems(_) => ("grow-file-systems", "grow the file systems of {}"),
        Task::Reboot(_) => ("reboot", "reboot {}"),
        Task::FallBehind(_) => ("mark", "mark {} for a restart"),
        Task::YieldVip(_) => ("yield-vip", "move the VIP off {}"),
        Task::Halt(_) => ("halt", "stop RKE2 and its containers on {}"),
        Task::SetDataAside(_) => ("set-data-aside", "move etcd's old data aside on {}"),
        Task::Reset { .. } => ("reset", "reset etcd on {}"),
        Task::Reregister(_) => ("reregister", "register {} anew"),
        Task::RenewCertificates(_) => ("renew-certificates", "renew the certificates of {}"),
        Task::RotateToken(_) => ("rotate-token", "encrypt the cluster's keys with a new token, on {}"),
        Task::RotateEncryptionKey(_) => ("rotate-encryption-key", "encrypt all Secrets with a new key, on {}"),
        Task::SaveSnapshot { .. } => ("snapshot", "save a snapshot on {}"),
        Task::DeleteSnapshots(_) => ("delete-snapshots", "delete snapshots on {}"),
        Task::Defragment(_) => ("defragment", "defragment etcd on {}"),
        Task::Drain { .. } => ("drain", "drain {}"),
        Task::Uncordon(_) => ("uncordon", "uncordon {}"),
        Task::AwaitKubelet { .. } => ("await-kubelet", "wait for the kubelet of {}"),
        Task::RemoveMember(_) => ("remove-member", "remove {} from etcd"),
        Task::Forget(_) => ("forget", "delete the Node {} and its password"),
        Task::Relabel(_) => ("relabel", "set the labels and taints of {}"),
        Task::AwaitCharts(_) => ("await-charts", "wait until the add-ons run with the new credential"),
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence(&self.target()))
    }
}
