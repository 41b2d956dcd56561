//! What a server says when it is asked for more than a plan needs.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;

use crate::node::{Digest, NodeName};
use crate::secret::Secret;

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

/// What can be read of an etcd database or a snapshot without starting etcd.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EtcdData {
    /// The last entry of the Raft log that the data has. Of two members, the one with the higher index is newer.
    pub index: u64,
    /// RKE2 stores its keys under [`Self::TOKEN_KEY`] and the start of the hash of the token that encrypts them. After
    /// a rotation, the file may still have the old token's hash too.
    pub token_hashes: BTreeSet<String>,
}

impl EtcdData {
    pub const TOKEN_KEY: &str = "/bootstrap/";
    pub const HASH_DIGITS: usize = 12;

    pub fn hash_of(token: &Secret) -> String {
        Digest::of(token.expose()).0[..Self::HASH_DIGITS].to_owned()
    }

    /// The token that opens the data. `tokens` are those that the cluster has had, oldest first.
    pub fn token<'a>(&self, tokens: impl Iterator<Item = &'a Secret>) -> Option<&'a Secret> {
        let tokens = tokens.unique_by(|token| Self::hash_of(token));
        tokens.filter(|token| self.token_hashes.contains(&Self::hash_of(token))).last()
    }
}
