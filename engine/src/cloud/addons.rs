//! The charts that make Kubernetes at home on a cloud, and what a driver needs to supply them.

use super::{Credential, Id, Owner, Role, Trust};

/// Where [`AddonFile`]s go on a node. The WIT promises drivers this folder.
pub const ADDON_FOLDER: &str = "/etc/rke2w/cloud";

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Toleration {
    pub key: String,
    pub effect: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonContext {
    pub owner: Owner,
    pub kubernetes_minor: u32,
    pub endpoint: String,
    pub region: String,
    pub trust: Trust,
    pub credential: Option<Credential>,
    pub network: Option<Id>,
    pub external_network: Option<Id>,
    pub zonal_volumes: bool,
    pub volume_type: Option<String>,
    pub servers: u32,
    pub server_labels: Vec<(String, String)>,
    pub server_tolerations: Vec<Toleration>,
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
    /// A plain file name, checked where it leaves the provider.
    pub name: String,
    pub contents: String,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Addons {
    pub cloud_controller: bool,
    pub charts: Vec<Chart>,
    pub secrets: Vec<AddonSecret>,
    pub files: Vec<AddonFile>,
}
