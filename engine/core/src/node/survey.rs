//! What a server says when it is asked for more than a plan needs.

use jiff::Timestamp;

use crate::node::NodeName;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    pub holds_vip: bool,
    /// etcd is past its quota, and takes no writes.
    pub is_etcd_full: bool,
    /// None if this server's etcd member does not answer, which it may not do without quorum.
    pub members: Option<Vec<Member>>,
    /// Empty if this server's API does not answer.
    pub addons: Vec<Addon>,
}

/// A member of etcd.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// Empty until the member has started.
    pub node: NodeName,
    pub is_learner: bool,
    pub is_leader: bool,
}

/// A Helm release that RKE2 installs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addon {
    pub name: String,
    /// Its Helm job has completed.
    pub is_installed: bool,
    pub wanted_pods: u32,
    pub available_pods: u32,
}

/// A snapshot on a server or in a bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotFile {
    pub name: String,
    /// In bytes.
    pub size: u64,
    pub written: Timestamp,
}
