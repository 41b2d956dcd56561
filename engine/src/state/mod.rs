//! What cannot be observed: the cloud is the record of what exists, and the nodes of what they run.

mod bucket;
mod file;
mod format;
mod key;
mod keyring;
mod lock;
mod operation;
mod pins;
mod random;
mod recipient;
mod relocation;
mod shelf;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::bucket::Bucket;
pub use self::format::FORMAT;
pub use self::keyring::{Dialogue, Keyring};
pub use self::lock::{Arbiter, Lock};
pub use self::operation::{History, Operation, SnapshotChoice, Stage};
pub use self::pins::{CloudAccess, Door, Ever, FixedClass, Front, Pins};
pub use self::random::{generate_key_pair, generate_mark, generate_secret};
pub use self::recipient::Recipient;
pub use self::store::SealedStore;
use crate::cloud::{BucketAccess, Credential, Id, InterfaceSpec, Owner, Role};
use crate::node::{Digest, KeyPair, Login, PublicKey};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::Rke2Version;

/// The start of the name of a state's copy beside its snapshots. Drivers know it.
pub const COPY_PREFIX: &str = "rke2w-state-";

/// Where a state is kept. A save is atomic, and durable once it returns.
pub trait Store: Send + Sync {
    fn load(&self) -> Result<Option<State>, Problem>;
    fn save(&self, state: &State) -> Result<(), Problem>;
    /// Forgets a cluster, be it the live one or a retired one.
    fn clear(&self, owner: &Owner) -> Result<(), Problem>;
    /// Puts aside the state of a cluster that is gone, for the tokens that open its snapshots. That
    /// frees its name. Returns where it is kept.
    fn retire(&self, state: &State) -> Result<PathBuf, Problem>;
    fn retired(&self) -> Result<Vec<State>, Problem>;
    /// The names of the other clusters whose states are kept here.
    fn neighbours(&self) -> Vec<String>;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub owner: Owner,
    pub site: Site,
    pub pins: Pins,
    /// Those that it is encrypted to. A new state has none until it is sealed.
    pub recipients: Vec<Recipient>,
    pub server_token: Secret,
    pub agent_token: Secret,
    /// The engine's own SSH key.
    pub client_key: KeyPair,
    /// Its successor, which nodes are given before it is used.
    pub next_client_key: Option<KeyPair>,
    /// Nodes' passwords come from this, so that a name keeps its own on a new machine.
    pub node_secret: Secret,
    /// How often the credential and the S3 key have been rotated.
    pub login_generation: u32,
    pub history: History,
    pub operation: Option<Operation>,
    pub credential: Option<StoredCredential>,
    pub object_store: ObjectStore,
    pub bastion: Option<BastionRecord>,
    pub foundation: Foundation,
    /// By name. A record is saved before its machine is asked for.
    pub nodes: BTreeMap<String, NodeRecord>,
    /// By name, on a cloud that has none of its own.
    #[serde(default)]
    pub interfaces: BTreeMap<String, InterfaceSpec>,
}

/// Where the cluster lives. Under any other login it would look as if nothing existed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub provider: String,
    pub project_id: String,
    pub project_name: String,
    pub region: String,
}

impl Site {
    /// A project may be renamed.
    pub fn is(&self, other: &Self) -> bool {
        (&self.provider, &self.project_id, &self.region) == (&other.provider, &other.project_id, &other.region)
    }
}

/// The cloud's store for snapshots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectStore {
    /// As it was last seen, for when the store does not answer.
    pub bucket: Option<BucketAccess>,
    pub key: Option<StoredCredential>,
    /// The cloud's words, if it would not make the one or the other.
    pub refusal: Option<String>,
}

impl ObjectStore {
    /// A bucket that exists outdates any refusal.
    pub fn note_bucket(&mut self, seen: Option<&BucketAccess>) {
        if let Some(bucket) = seen {
            (self.bucket, self.refusal) = (Some(BucketAccess { holds_objects: false, ..bucket.clone() }), None);
        }
    }
}

/// The bastion that rke2w makes. It only passes on connections that check their own host keys,
/// and holds no secret, so its key can be in its user-data for good.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BastionRecord {
    pub user: String,
    pub host_key: KeyPair,
    pub built_with: Settings,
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
        founder: String,
    },
}

/// Settings by their name in `cluster.yaml`. They are compared byte for byte with those of an earlier
/// release, so another spelling would replace nodes.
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
    pub image: Id,
    pub zone: Option<String>,
    pub rke2_version: Rke2Version,
    /// What its file systems were last grown to, in GiB, by volume.
    pub sizes: BTreeMap<String, u32>,
    /// The keys of the labels, and the taints, that rke2w gave its Node.
    pub labels: BTreeSet<String>,
    pub taints: BTreeSet<String>,
    /// rke2w began to drain it, and must see that through or undo it.
    pub cordoned: bool,
    /// There is no way back: its member, its machine and its Node go, and then this record.
    pub retired: bool,
    /// The mark of a rebuild that is under way.
    pub rebuild: Option<String>,
    /// The ranges from which the firewall in its user-data admits SSH.
    pub first_admits: Vec<IpNet>,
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
        Ok(Self {
            owner: Owner::generate(cluster_name)?,
            site,
            pins,
            recipients: Vec::new(),
            server_token: generate_secret()?,
            agent_token: generate_secret()?,
            client_key: generate_key_pair()?,
            next_client_key: None,
            node_secret: generate_secret()?,
            login_generation: 0,
            history: History::default(),
            operation: None,
            credential: None,
            object_store: ObjectStore::default(),
            bastion: None,
            foundation: Foundation::NotBegun,
            nodes: BTreeMap::new(),
            interfaces: BTreeMap::new(),
        })
    }

    pub fn ca(&self) -> Option<&Digest> {
        match &self.foundation {
            Foundation::Founded { ca, .. } => Some(ca),
            _ => None,
        }
    }

    /// The servers that may be members of etcd, and are to stay so.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        let is_member =
            |record: &NodeRecord| record.role == Role::Server && record.enrolled_with.is_some() && !record.retired;
        self.nodes.iter().filter(move |(_, record)| is_member(record)).map(|(name, _)| name.as_str())
    }

    pub fn is_founder(&self, server: &str) -> bool {
        matches!(&self.foundation, Foundation::Founded { founder, .. } if founder == server)
    }

    /// Names the server that others join through, where no address is shared.
    pub fn found_on(&mut self, server: &str) {
        if let Foundation::Founded { founder, .. } = &mut self.foundation {
            server.clone_into(founder);
        }
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.operation.as_ref().map(|operation| &operation.stage)
    }

    /// Whether a restore has begun, and has yet to touch a server.
    pub fn has_tentative_restore(&self) -> bool {
        self.operation.as_ref().is_some_and(|it| !it.is_committed && matches!(it.stage, Stage::Reset { .. }))
    }

    /// Such a restore is as if it had never begun, or a later `apply` would take a working cluster back in time.
    pub fn drop_tentative_restore(&mut self) {
        let is_tentative = self.has_tentative_restore();
        if let Some(Operation { stage: Stage::Reset { token, .. }, .. }) = self.operation.take_if(|_| is_tentative) {
            self.server_token = token;
        }
    }

    /// Each token that the servers have had, or are about to get.
    pub fn tokens(&self) -> impl Iterator<Item = &Secret> {
        let coming = self.stage().and_then(|stage| match stage {
            Stage::RotateToken { token, .. } | Stage::Reset { token, .. } | Stage::Rejoin { token, .. } => Some(token),
            _ => None,
        });
        self.history.tokens().chain([&self.server_token]).chain(coming)
    }

    /// The engine's public keys that machines must admit.
    pub fn client_keys(&self) -> impl Iterator<Item = &PublicKey> {
        std::iter::once(&self.client_key).chain(&self.next_client_key).map(|pair| &pair.public)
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

/// A save is over before anything else happens, so it holds up the whole run, and so does a release.
fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}

/// Who runs this, for colleagues to read.
fn user_at_host() -> String {
    let user = std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", hostname::get().unwrap_or_default().display())
}

#[cfg(test)]
pub fn sample() -> State {
    let site = Site { provider: "p".into(), project_id: "1".into(), project_name: "n".into(), region: "r".into() };
    let pins = Pins {
        rke2_version: Rke2Version::DEFAULT,
        default_image: None,
        images: Default::default(),
        default_volume_type: None,
        key_pairs: Default::default(),
        external_network: Some(Id("ext".into())),
        front: Front::Vip,
        door: Door::Servers,
        storage_classes: Default::default(),
        public_machines: false,
        layout: Default::default(),
        ever: Default::default(),
        security_groups: true,
        cloud_access: None,
        addon_versions: Default::default(),
    };
    State::generate("demo", site, pins).unwrap()
}
