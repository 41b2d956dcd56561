//! What cannot be observed: the cloud is the record of what exists, and the nodes of what they run.

mod file;
mod key;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::file::{FileStore, write_private};
use crate::cloud::{Credential, Id, Owner, Role, Trust};
use crate::node::{Digest, KeyPair, Login, PublicKey};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::Rke2Version;

/// Where a state is kept. A save is atomic, and durable once it returns.
pub trait Store: Send + Sync {
    fn load(&self) -> Result<Option<State>, Problem>;
    fn save(&self, state: &State) -> Result<(), Problem>;
    fn clear(&self) -> Result<(), Problem>;
    /// The names of the other clusters whose states are kept here.
    fn neighbours(&self) -> Vec<String>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub owner: Owner,
    pub site: Site,
    pub pins: Pins,
    pub server_token: Secret,
    pub agent_token: Secret,
    /// The engine's own SSH key.
    pub client_key: KeyPair,
    pub credential: Option<StoredCredential>,
    pub foundation: Foundation,
    /// By name. A record is saved before its machine is asked for.
    pub nodes: BTreeMap<String, NodeRecord>,
}

/// Where the cluster lives. Under any other login it would look as if nothing existed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub provider: String,
    pub project_id: String,
    pub project_name: String,
    pub region: String,
}

/// The defaults that held at creation, so that a newer rke2w or cloud plans no change by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins {
    pub rke2_version: Rke2Version,
    pub default_image: Option<String>,
    /// By the name that the user wrote.
    pub images: BTreeMap<String, Id>,
    pub default_volume_type: Option<String>,
    pub external_network: Id,
    pub security_groups: bool,
    /// None offline.
    pub cloud_access: Option<CloudAccess>,
    /// By release, and kube-vip.
    pub addon_versions: BTreeMap<String, String>,
}

/// How the add-ons reach the cloud, as one user's login did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudAccess {
    pub user_id: String,
    pub endpoint: String,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredCredential {
    pub credential: Credential,
    /// The user that rke2w made it for, who alone can list and revoke it. With none, it is the
    /// login that created the cluster, and is never revoked.
    pub issued_to: Option<Holder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub user_id: String,
    pub user_name: String,
    /// The credential's resource.
    pub resource: Id,
}

/// A cluster is founded once. Each value is saved before the action that it allows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Foundation {
    NotBegun,
    /// This machine alone may start RKE2 with no `server:`.
    Founding {
        node: String,
        machine: Id,
    },
    /// Others may join, and nobody may found.
    Founded {
        ca: Digest,
    },
}

/// Settings by their name in `cluster.yaml`, with their values as a person reads them.
pub type Settings = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub role: Role,
    pub user: String,
    pub host_key: HostKey,
    /// The users' keys that it was last given.
    pub authorized_keys: Vec<PublicKey>,
    /// What the machine was made with.
    pub built_with: Settings,
    /// The firewall rules in its user-data.
    pub first_firewall: Digest,
    /// What its Node registers with, saved before it is sent any secret. A machine without this
    /// holds nothing, and can be replaced freely.
    pub enrolled_with: Option<Settings>,
}

/// The key in user-data can be read by whoever reads that, so it serves for first contact only.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostKey {
    SingleUse(KeyPair),
    Pending { single_use: PublicKey, offered: PublicKey },
    Own(PublicKey),
}

impl State {
    /// The state of a cluster that is about to be created, with a fresh ID and fresh secrets.
    pub fn generate(cluster_name: &str, site: Site, pins: Pins) -> Result<Self, Problem> {
        let token = || random::<32>().map(|bytes| Secret::new(hex::encode(bytes)));
        Ok(Self {
            owner: Owner { cluster_id: hex::encode(random::<6>()?), cluster_name: cluster_name.to_owned() },
            site,
            pins,
            server_token: token()?,
            agent_token: token()?,
            client_key: generate_key_pair()?,
            credential: None,
            foundation: Foundation::NotBegun,
            nodes: BTreeMap::new(),
        })
    }

    pub fn ca(&self) -> Option<&Digest> {
        match &self.foundation {
            Foundation::Founded { ca } => Some(ca),
            _ => None,
        }
    }

    /// Whether a node may hold secrets or data.
    pub fn is_enrolled(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|record| record.enrolled_with.is_some())
    }
}

impl NodeRecord {
    pub fn login(&self) -> Login {
        let host_keys = match &self.host_key {
            HostKey::SingleUse(pair) => vec![pair.public.clone()],
            HostKey::Pending { single_use, offered } => vec![single_use.clone(), offered.clone()],
            HostKey::Own(key) => vec![key.clone()],
        };
        Login { user: self.user.clone(), host_keys }
    }
}

pub fn generate_key_pair() -> Result<KeyPair, Problem> {
    KeyPair::from_seed(&random()?).map_err(|error| Problem::new(error).during("cannot make an SSH key"))
}

fn random<const N: usize>() -> Result<[u8; N], Problem> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Problem::new(error).during("the system gives no random numbers"))?;
    Ok(bytes)
}
