//! The choices that were fixed when the cluster was created.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::cloud::{Id, Kind, RegionSetup, Trust};
use crate::node::PublicKey;
use crate::spec::Rke2Version;

/// The defaults that held at creation, so that a newer rke2w or cloud plans no change by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins {
    pub rke2_version: Rke2Version,
    pub default_image: Option<String>,
    /// Image IDs, by the name in `cluster.yaml`.
    pub images: BTreeMap<String, Id>,
    pub default_volume_type: Option<String>,
    /// The cloud's key pairs, by name. A key pair belongs to one user, so a colleague's login does not list it.
    pub key_pairs: BTreeMap<String, PublicKey>,
    pub external_network: Option<Id>,
    #[serde(rename = "front")]
    pub endpoint: ControlPlaneEndpoint,
    #[serde(rename = "door")]
    pub ssh_entry: SshEntry,
    /// Each machine has a public address of its own.
    pub public_machines: bool,
    /// The network settings that cannot change.
    pub layout: Settings,
    #[serde(rename = "ever")]
    pub ever_managed: EverManaged,
    pub security_groups: bool,
    /// The security groups admit the nodes by their subnet, and not as members of a group.
    #[serde(default)]
    pub trusts_subnet: bool,
    /// None in an offline plan, and for a cluster that release 0.1.0 created.
    #[serde(default)]
    pub region_setup: Option<RegionSetup>,
    /// None in an offline plan.
    pub cloud_access: Option<CloudAccess>,
    /// The version of each add-on by its Helm release, and that of kube-vip.
    pub addon_versions: BTreeMap<String, String>,
    /// By name, as the servers were last given them.
    pub storage_classes: BTreeMap<String, FixedClass>,
}

/// What Kubernetes cannot change of a StorageClass.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedClass {
    pub volume_type: Option<String>,
    pub retain: bool,
}

/// Where SSH enters, which decides whom the host firewalls must admit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SshEntry {
    Servers,
    EachNode,
    Bastion,
    /// The user's own bastion, with its host name.
    UsersBastion(String),
}

/// What nodes join through, and clients reach the API at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlPlaneEndpoint {
    Vip,
    Balancer,
    /// One server's own address, where no address can be shared.
    #[serde(rename = "founder")]
    FirstServer,
}

/// Everything that `cluster.yaml` has ever asked for. With it, rke2w can tell what it added itself, and must remove
/// once it is not wanted, from what others added.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EverManaged {
    /// The optional kinds of resource that the cluster has had. Other optional kinds are never listed, so an outage of
    /// their service does not affect the cluster.
    pub kinds: BTreeSet<Kind>,
    pub firewalls: BTreeSet<Id>,
    pub addresses: BTreeSet<Ipv4Addr>,
    pub tags: BTreeSet<String>,
    pub metadata_keys: BTreeSet<String>,
    /// The names of the user's own buckets that snapshots have gone to.
    pub buckets: BTreeSet<String>,
}

/// How the add-ons reach the cloud, taken from one user's login.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudAccess {
    pub user_id: String,
    pub endpoint: String,
    pub trust: Trust,
}
