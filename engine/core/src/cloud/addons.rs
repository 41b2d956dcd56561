//! The add-ons that integrate Kubernetes with a cloud, and what a driver needs to supply them.

use super::{Credential, Id, Owner, Role, Services, Trust};

/// Where [`AddonFile`]s go on a node. The WIT promises drivers this folder.
pub const ADDON_FOLDER: &str = "/etc/rke2w/cloud";

/// A Kubernetes toleration. A field that is `None` matches any value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageClass {
    pub name: String,
    pub volume_type: Option<String>,
    pub retain: bool,
    pub is_default: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonContext {
    pub owner: Owner,
    pub kubernetes_minor: u32,
    pub endpoint: String,
    pub region: String,
    pub trust: Trust,
    pub proxy_secret: Option<String>,
    pub credential: Option<Credential>,
    pub network: Option<Id>,
    pub external_network: Option<Id>,
    pub services: Services,
    pub load_balancer_settings: Vec<(String, String)>,
    pub storage_classes: Option<Vec<StorageClass>>,
    pub volume_snapshots: bool,
    pub zonal_volumes: bool,
    pub volume_type: Option<String>,
    pub servers: u32,
    pub server_labels: Vec<(String, String)>,
    pub server_tolerations: Vec<Toleration>,
    pub agent_tolerations: Vec<Toleration>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chart {
    pub release: String,
    pub repository: String,
    pub name: String,
    pub version: String,
    pub bootstrap: bool,
    pub values: serde_json::Value,
}

/// Like [`AddonFile`] it may hold the cloud credential, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct AddonSecret {
    pub name: String,
    pub entries: Vec<(String, String)>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct AddonFile {
    pub role: Role,
    /// A plain file name. It is checked when the provider returns it.
    pub name: String,
    pub contents: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct AddonManifest {
    pub name: String,
    pub contents: String,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Addons {
    pub cloud_controller: bool,
    pub charts: Vec<Chart>,
    pub secrets: Vec<AddonSecret>,
    pub files: Vec<AddonFile>,
    pub storage_classes: Vec<StorageClass>,
    pub manifests: Vec<AddonManifest>,
}
