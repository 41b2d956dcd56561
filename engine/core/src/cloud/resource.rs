//! The things that a cluster is made of.
//!
//! A spec is generic over how it names other resources: a plan names them by [`Key`], before
//! they exist, and the cloud by [`Id`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::{Disk, HealthCheck, LoadBalancerSpec, Options};
use crate::secret::Secret;

/// The cloud's own identifier of something.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub String);

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster_id: String,
    pub cluster_name: String,
}

/// The kinds of resource, in the order in which they are created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Credential,
    BucketKey,
    Bucket,
    Network,
    Router,
    Firewall,
    RuleSet,
    PlacementGroup,
    Interface,
    LoadBalancer,
    Address,
    Volume,
    Machine,
}

impl Kind {
    pub const ALL: [Self; 13] = [
        Self::Credential,
        Self::BucketKey,
        Self::Bucket,
        Self::Network,
        Self::Router,
        Self::Firewall,
        Self::RuleSet,
        Self::PlacementGroup,
        Self::Interface,
        Self::LoadBalancer,
        Self::Address,
        Self::Volume,
        Self::Machine,
    ];

    /// Whether some clouds, and some clusters, have no resource of this kind.
    pub fn is_optional(self) -> bool {
        self == Self::LoadBalancer || self.is_for_snapshots()
    }

    /// Whether it belongs to the object store, which a cluster can run without.
    pub fn is_for_snapshots(self) -> bool {
        matches!(self, Self::BucketKey | Self::Bucket)
    }

    pub fn key(self, name: impl Into<String>) -> Key {
        Key { kind: self, name: name.into() }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Credential => "credential",
            Self::BucketKey => "S3 key",
            Self::Bucket => "bucket",
            Self::Network => "network",
            Self::Router => "router",
            Self::Firewall => "security group",
            Self::RuleSet => "rule set",
            Self::PlacementGroup => "placement group",
            Self::Interface => "port",
            Self::LoadBalancer => "load balancer",
            Self::Address => "floating IP",
            Self::Volume => "volume",
            Self::Machine => "machine",
        })
    }
}

/// A resource's name within its cluster, known before the resource exists.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BucketKeySpec {
    /// A placeholder in a plan, and empty in a listing.
    pub secret: Secret,
}

/// How S3 clients reach a bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketAccess {
    pub endpoint: String,
    pub region: String,
    pub name: String,
    #[serde(skip)]
    pub holds_objects: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    PreferApart,
    Apart,
    PreferTogether,
    Together,
}

impl Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PreferApart => "prefer-apart",
            Self::Apart => "apart",
            Self::PreferTogether => "prefer-together",
            Self::Together => "together",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkSpec {
    pub cidr: Ipv4Net,
    pub first_dynamic_address: Ipv4Addr,
    pub dns_servers: Vec<Ipv4Addr>,
    pub mtu: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RouterSpec<Link = Id> {
    pub network: Option<Link>,
    pub external_network: Option<Id>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Tcp(PortRange),
    Udp(PortRange),
    Icmp,
    /// A rule that was added by hand.
    Other(String),
}

/// Such as `22/tcp`.
impl Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (PortRange { first, last }, protocol) = match self {
            Self::Tcp(ports) => (ports, "tcp"),
            Self::Udp(ports) => (ports, "udp"),
            Self::Icmp => return f.write_str("ICMP"),
            Self::Other(protocol) => return f.write_str(protocol),
        };
        if first == last { write!(f, "{first}/{protocol}") } else { write!(f, "{first}-{last}/{protocol}") }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source<Link = Id> {
    Cidr(IpNet),
    Firewall(Link),
    /// The addresses that the cloud's health checks of a shared address come from.
    Probes,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule<Link = Id> {
    pub traffic: Traffic,
    pub source: Source<Link>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleSetSpec<Link = Id> {
    pub firewall: Link,
    pub rules: BTreeSet<Rule<Link>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "Link: Deserialize<'de> + Ord"))]
pub struct InterfaceSpec<Link = Id> {
    pub network: Link,
    pub address: Option<Ipv4Addr>,
    pub filtered: bool,
    pub firewalls: BTreeSet<Link>,
    /// Usually single addresses, but a listing shows whatever a cloud controller added.
    pub shared_addresses: BTreeSet<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddressSpec<Link = Id> {
    pub external_network: Id,
    pub target: Option<Link>,
    /// The health check of a shared address. Such an address has no target: the machines that name it share it.
    pub probe: Option<Probe>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Probe {
    pub port: u16,
    pub check: HealthCheck,
}

/// The side of a machine that has its own public address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicSide<Link = Id> {
    pub firewalls: BTreeSet<Link>,
    pub addresses: BTreeSet<Link>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct VolumeSpec {
    pub disk: Disk,
    pub zone: Option<String>,
}

/// Compressed cloud-config. It holds a single-use host key, so `Debug` shows only its size.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UserData(pub Vec<u8>);

impl fmt::Debug for UserData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addressing {
    pub prefix_length: u32,
    pub gateway: Ipv4Addr,
    pub dns_servers: Vec<Ipv4Addr>,
    pub search_domains: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MachineSpec<Link = Id> {
    /// The flavor's ID when creating a machine, and its name in a listing.
    pub flavor: String,
    pub image: Id,
    pub boot_volume: Option<Disk>,
    pub zone: Option<String>,
    pub interfaces: Vec<Link>,
    pub volumes: Vec<Link>,
    pub placement_group: Option<Link>,
    pub key_pair: Option<String>,
    pub tags: BTreeSet<String>,
    pub metadata: BTreeMap<String, String>,
    /// Empty in a listing. Also empty in a plan, as user-data names volumes that may not exist yet.
    pub user_data: UserData,
    pub options: Options,
    /// Empty in a plan: `Inventory::resolve` fills it in.
    pub attachments: Vec<InterfaceSpec>,
    pub addressing: Option<Addressing>,
    pub public_side: Option<PublicSide<Link>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "machines are a third of all specs, so a box would save little")]
pub enum Spec<Link = Id> {
    Credential,
    BucketKey(BucketKeySpec),
    Bucket,
    Network(NetworkSpec),
    Router(RouterSpec<Link>),
    Firewall,
    RuleSet(RuleSetSpec<Link>),
    PlacementGroup(Placement),
    Interface(InterfaceSpec<Link>),
    LoadBalancer(LoadBalancerSpec<Link>),
    Address(AddressSpec<Link>),
    Volume(VolumeSpec),
    Machine(MachineSpec<Link>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Ready,
    Pending(String),
    Incomplete,
    Stopped,
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Detail {
    None,
    PublicIp(Ipv4Addr),
    DevicePaths(Vec<String>),
    ProviderId(String),
    Secret(Secret),
    Bucket(BucketAccess),
    /// The interface that holds a load balancer's address.
    Interface(Id),
    /// The gateway of a network that is the user's own.
    Gateway(Ipv4Addr),
    HoldsUserData,
    /// The machine that an interface is attached to.
    AttachedTo(Id),
}

/// A resource that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    pub id: Id,
    pub name: String,
    pub spec: Spec,
    pub status: Status,
    pub detail: Detail,
}

impl Resource {
    pub fn key(&self) -> Key {
        self.spec.kind().key(&self.name)
    }

    /// The ID by which other resources refer to this one. For a load balancer, that is the ID of its interface.
    pub fn link(&self) -> &Id {
        match &self.detail {
            Detail::Interface(interface) => interface,
            _ => &self.id,
        }
    }

    pub fn holds_objects(&self) -> bool {
        matches!(self.detail, Detail::Bucket(BucketAccess { holds_objects: true, .. }))
    }
}

impl<Link> Spec<Link> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Credential => Kind::Credential,
            Self::BucketKey(_) => Kind::BucketKey,
            Self::Bucket => Kind::Bucket,
            Self::Network(_) => Kind::Network,
            Self::Router(_) => Kind::Router,
            Self::Firewall => Kind::Firewall,
            Self::RuleSet(_) => Kind::RuleSet,
            Self::PlacementGroup(_) => Kind::PlacementGroup,
            Self::Interface(_) => Kind::Interface,
            Self::LoadBalancer(_) => Kind::LoadBalancer,
            Self::Address(_) => Kind::Address,
            Self::Volume(_) => Kind::Volume,
            Self::Machine(_) => Kind::Machine,
        }
    }

    /// The same spec, with the resources that it refers to named in another way.
    pub fn relink<New: Ord, E>(&self, mut to: impl FnMut(&Link) -> Result<New, E>) -> Result<Spec<New>, E> {
        Ok(match self {
            Self::Credential => Spec::Credential,
            Self::BucketKey(key) => Spec::BucketKey(key.clone()),
            Self::Bucket => Spec::Bucket,
            Self::Network(network) => Spec::Network(network.clone()),
            Self::Router(router) => Spec::Router(RouterSpec {
                network: router.network.as_ref().map(to).transpose()?,
                external_network: router.external_network.clone(),
            }),
            Self::Firewall => Spec::Firewall,
            Self::RuleSet(set) => Spec::RuleSet(RuleSetSpec {
                firewall: to(&set.firewall)?,
                rules: set.rules.iter().map(|rule| rule.relink(&mut to)).collect::<Result<_, _>>()?,
            }),
            Self::PlacementGroup(placement) => Spec::PlacementGroup(*placement),
            Self::Interface(interface) => Spec::Interface(InterfaceSpec {
                network: to(&interface.network)?,
                address: interface.address,
                filtered: interface.filtered,
                firewalls: interface.firewalls.iter().map(to).collect::<Result<_, _>>()?,
                shared_addresses: interface.shared_addresses.clone(),
            }),
            Self::LoadBalancer(balancer) => Spec::LoadBalancer(balancer.relink(to)?),
            Self::Address(address) => Spec::Address(AddressSpec {
                external_network: address.external_network.clone(),
                target: address.target.as_ref().map(to).transpose()?,
                probe: address.probe,
            }),
            Self::Volume(volume) => Spec::Volume(volume.clone()),
            Self::Machine(machine) => Spec::Machine(MachineSpec {
                flavor: machine.flavor.clone(),
                image: machine.image.clone(),
                boot_volume: machine.boot_volume.clone(),
                zone: machine.zone.clone(),
                interfaces: machine.interfaces.iter().map(&mut to).collect::<Result<_, _>>()?,
                volumes: machine.volumes.iter().map(&mut to).collect::<Result<_, _>>()?,
                placement_group: machine.placement_group.as_ref().map(&mut to).transpose()?,
                key_pair: machine.key_pair.clone(),
                tags: machine.tags.clone(),
                metadata: machine.metadata.clone(),
                user_data: machine.user_data.clone(),
                options: machine.options.clone(),
                attachments: machine.attachments.clone(),
                addressing: machine.addressing.clone(),
                public_side: machine.public_side.as_ref().map(|side| side.relink(to)).transpose()?,
            }),
        })
    }

    /// The resources that this one refers to.
    pub fn links(&self) -> Vec<Link>
    where
        Link: Clone,
    {
        let mut links = Vec::new();
        let Ok(_) = self.relink(|link| {
            links.push(link.clone());
            Ok::<_, std::convert::Infallible>(())
        });
        links
    }
}

impl<Link> PublicSide<Link> {
    fn relink<New: Ord, E>(&self, mut to: impl FnMut(&Link) -> Result<New, E>) -> Result<PublicSide<New>, E> {
        Ok(PublicSide {
            firewalls: self.firewalls.iter().map(&mut to).collect::<Result<_, _>>()?,
            addresses: self.addresses.iter().map(to).collect::<Result<_, _>>()?,
        })
    }
}

impl<Link> Rule<Link> {
    fn relink<New, E>(&self, to: impl FnOnce(&Link) -> Result<New, E>) -> Result<Rule<New>, E> {
        let source = match &self.source {
            Source::Cidr(cidr) => Source::Cidr(*cidr),
            Source::Firewall(firewall) => Source::Firewall(to(firewall)?),
            Source::Probes => Source::Probes,
        };
        Ok(Rule { traffic: self.traffic.clone(), source })
    }
}
