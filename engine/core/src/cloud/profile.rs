//! What is known about a cloud without asking it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::time::Duration;

use ipnet::Ipv4Net;

use super::{Flavor, Role};

/// Millionths of the currency's unit, for a month. Whole numbers keep sums exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MonthlyPrice(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    pub networks: bool,
    pub routers: bool,
    pub firewalls: bool,
    pub floating_addresses: bool,
    pub interfaces: bool,
    pub volumes: bool,
    pub zonal_volumes: bool,
    pub placement_groups: bool,
    pub load_balancers: bool,
    pub buckets: bool,
    pub credentials: bool,
    pub public_machines: bool,
    pub shared_addresses: bool,
    pub affinity: bool,
    pub fixed_disks: bool,
    pub key_pairs: bool,
}

impl Capabilities {
    /// Whether machines can only join an external network, with static addresses from `cluster.yaml`.
    pub fn needs_static_addresses(self) -> bool {
        !self.interfaces && !self.networks
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct S3Service {
    pub endpoint: String,
    pub region: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Defaults {
    pub endpoint: Option<String>,
    pub image: Option<String>,
    pub external_network: Option<String>,
    pub public_network: Option<String>,
    pub api_load_balancer: bool,
    pub s3: Option<S3Service>,
    pub volume_type: Option<String>,
    pub dns_servers: Vec<std::net::Ipv4Addr>,
    pub mtu: Option<u32>,
    pub private_device: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub user_data_bytes: u32,
    pub interfaces_per_network: u32,
    pub interfaces_per_router: u32,
    pub rules_per_firewall: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RateLimit {
    pub service: String,
    pub requests: u32,
    pub period: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prices {
    pub currency: String,
    pub date: String,
    pub address: Option<MonthlyPrice>,
    pub public_interface: Option<MonthlyPrice>,
    pub router: Option<MonthlyPrice>,
    pub load_balancer: Option<MonthlyPrice>,
    /// The price of one GiB, by volume type.
    pub volumes: BTreeMap<String, MonthlyPrice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OptionType {
    Flag,
    Number,
    Text,
    Texts,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OptionValue {
    Flag(bool),
    Number(i64),
    Text(String),
    Texts(Vec<String>),
}

impl OptionValue {
    /// The value as the type that a profile declared. YAML alone cannot tell `7` from `"7"`.
    pub fn to_type(&self, declared: OptionType) -> Option<Self> {
        match (declared, self) {
            (OptionType::Texts, Self::Texts(_)) => Some(self.clone()),
            (_, Self::Texts(_)) => None,
            (OptionType::Flag, _) => self.to_string().parse().ok().map(Self::Flag),
            (OptionType::Number, _) => self.to_string().parse().ok().map(Self::Number),
            (OptionType::Text, _) => Some(Self::Text(self.to_string())),
            (OptionType::Texts, _) => Some(Self::Texts(vec![self.to_string()])),
        }
    }
}

impl Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Texts(texts) => write!(f, "[{}]", texts.join(", ")),
        }
    }
}

/// The keys under `provider_options`.
pub type Options = BTreeMap<String, OptionValue>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OptionDeclaration {
    pub name: String,
    pub value_type: OptionType,
    pub help: String,
    pub replaces: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub title: String,
    pub region: Option<String>,
    pub zones: Vec<String>,
    pub capabilities: Capabilities,
    pub defaults: Defaults,
    pub limits: Limits,
    pub rate_limits: Vec<RateLimit>,
    pub prices: Option<Prices>,
    pub flavors: Vec<String>,
    pub options: Vec<OptionDeclaration>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FlavorAccess {
    Open,
    /// The cloud enables the flavor on request. The text says what to ask for, and whom.
    OnRequest(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub flavor: Flavor,
    pub access: FlavorAccess,
    pub price: Option<MonthlyPrice>,
}

/// The size and type of a volume.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Disk {
    pub size_gib: u32,
    pub volume_type: Option<String>,
}

impl Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GiB", self.size_gib)?;
        self.volume_type.iter().try_for_each(|volume_type| write!(f, " {volume_type}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolRequest {
    pub name: String,
    pub role: Role,
    pub count: u32,
    pub flavor: String,
    pub zones: Vec<String>,
    pub boot_volume: Option<Disk>,
    pub rke2_volume: Option<Disk>,
    pub data_volumes: Vec<Disk>,
    pub options: Options,
    pub tags: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckRequest {
    pub region: Option<String>,
    pub subnet: Option<Ipv4Net>,
    pub firewalls: bool,
    pub pools: Vec<PoolRequest>,
}

/// The setting that a finding is about. A variant's string is the name of a pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Cluster,
    Region,
    Subnet,
    Flavor(String),
    Zones(String),
    BootVolume(String),
    Rke2Volume(String),
    DataVolumes(String),
    Tags(String),
    /// The pool, and the key.
    ProviderOption((String, String)),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
    /// A warning offline, and nothing online, where the live catalog wins.
    Unconfirmed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub subject: Subject,
    pub message: String,
    pub hint: Option<String>,
}
