//! What a project can use, as the cloud itself reports it.

use super::Id;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flavor {
    pub name: String,
    pub cores: u32,
    pub memory_mib: u64,
    /// With 0, a machine must boot from a volume.
    pub disk_gib: u32,
    pub gpus: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveFlavor {
    pub id: Id,
    pub flavor: Flavor,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image {
    pub id: Id,
    pub name: String,
    pub created: String,
    pub min_disk_gib: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExternalNetwork {
    pub id: Id,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CatalogQuery {
    pub images: Vec<String>,
    pub key_pairs: bool,
    pub external_networks: bool,
    pub volume_types: bool,
    pub flavors: Vec<String>,
}

/// Names an external resource: one of the user's own, which a cluster uses without owning it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reference {
    Network(NetworkReference),
    PublicNetwork(String),
    Address(std::net::Ipv4Addr),
    Firewall(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkReference {
    pub network: String,
    pub subnet: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Catalog {
    pub flavors: Vec<LiveFlavor>,
    pub images: Vec<Image>,
    pub external_networks: Vec<ExternalNetwork>,
    pub zones: Vec<String>,
    pub volume_types: Vec<String>,
    pub default_volume_type: Option<String>,
    /// The name of each of the login's key pairs, with its public key.
    pub key_pairs: Vec<(String, String)>,
}

/// What a quota counts. A name narrows it to one type of volume.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Machines,
    Cores,
    MemoryMib,
    Volumes(Option<String>),
    VolumeGib(Option<String>),
    LargestVolumeGib,
    Networks,
    Subnets,
    Routers,
    Interfaces,
    LoadBalancers,
    Addresses,
    Firewalls,
    Rules,
    PlacementGroups,
    PlacementGroupMembers,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quota {
    pub measure: Measure,
    pub label: String,
    pub in_use: u64,
    pub limit: u64,
}

impl Quota {
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.in_use)
    }
}
