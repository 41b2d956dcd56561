//! `network` and `allow_hosts`: addresses, ranges and hosts.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;

use super::addresses::{self, StaticAddresses};
use crate::cloud::NetworkReference;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read, list_of};
use crate::spec::reading::report::Report;
use crate::spec::reading::values::{flag, not_a, text};

const SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 42, 0), 24);
const POD_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 42, 0, 0), 16);
const SERVICE_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 43, 0, 0), 16);
/// The reserved ranges: "this network", loopback, link-local, and multicast with everything above it.
const UNUSABLE: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8),
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3),
];
/// Each of the cluster's ranges must include `.10`, which is the first node's address or that of the cluster's DNS.
const PREFIX_LENGTHS: RangeInclusive<u8> = 8..=28;
const VIP_OFFSET: u32 = 4;
const FIRST_DYNAMIC: u32 = 10;
const DHCP_ADDRESSES: u32 = 2;
const POD_PREFIX_OF_A_NODE: u8 = 24;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    pub lan: Lan,
    /// The static addresses that rke2w may give to machines on an existing network.
    pub addresses: Option<StaticAddresses>,
    /// The servers' shared address. If unset, the cloud chooses it.
    pub vip: Option<Ipv4Addr>,
    pub floating_ip: FloatingIp,
    /// The name or ID of the network that public addresses come from.
    pub external: Option<String>,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
}

/// The network that the nodes are on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lan {
    Own {
        subnet: Ipv4Net,
        dns_servers: Option<Vec<Ipv4Addr>>,
    },
    Existing(NetworkReference),
    /// A public network, by its name. `None` means the provider's default one.
    Public(Option<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FloatingIp {
    New,
    Existing(Ipv4Addr),
    None,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            lan: Lan::Own { subnet: SUBNET, dns_servers: None },
            addresses: None,
            vip: Some(nth(SUBNET, VIP_OFFSET)),
            floating_ip: FloatingIp::New,
            external: None,
            pod_cidr: POD_CIDR,
            service_cidr: SERVICE_CIDR,
        }
    }
}

impl Network {
    pub fn is_public(&self) -> bool {
        matches!(self.lan, Lan::Public(_))
    }

    pub fn own_subnet(&self) -> Option<Ipv4Net> {
        match self.lan {
            Lan::Own { subnet, .. } => Some(subnet),
            _ => None,
        }
    }
}

/// The cloud hands out addresses from `.10`, so that it never takes the VIP.
pub fn first_dynamic_address(subnet: Ipv4Net) -> Ipv4Addr {
    nth(subnet, FIRST_DYNAMIC)
}

pub fn network(field: &Field) -> Read<Network> {
    field.table(|table| {
        let subnet = table.optional("subnet", own_range).unwrap_or(SUBNET);
        let dns_servers = table.optional("dns_servers", list_of(address));
        let own = Lan::Own { subnet, dns_servers: dns_servers.clone() };
        let (existing, public) = (table.optional("existing", existing), table.or_default("public", public));
        let (vip, floating_ip) = (table.optional("vip", address), table.optional("floating_ip", floating_ip));
        let lan = public.or(existing).unwrap_or(own);
        let addresses = addresses::read(table, &lan, dns_servers);
        Network {
            vip: vip.or(matches!(lan, Lan::Own { .. }).then(|| nth(subnet, VIP_OFFSET))),
            floating_ip: floating_ip.unwrap_or(match lan {
                Lan::Public(_) => FloatingIp::None,
                _ if addresses.is_some() => FloatingIp::None,
                _ => FloatingIp::New,
            }),
            addresses,
            lan,
            external: table.optional("external", text),
            pod_cidr: table.optional("pod_cidr", own_range).unwrap_or(POD_CIDR),
            service_cidr: table.optional("service_cidr", own_range).unwrap_or(SERVICE_CIDR),
        }
    })
}

fn existing(field: &Field) -> Read<Lan> {
    let reference = match field.node.entries() {
        None => NetworkReference { network: text(field)?, subnet: None },
        Some(_) => field.table(|table| NetworkReference {
            network: table.required("network", "NAME", text).unwrap_or_default(),
            subnet: table.optional("subnet", text),
        })?,
    };
    Ok(Lan::Existing(reference))
}

fn public(field: &Field) -> Read<Option<Lan>> {
    Ok(match flag(field) {
        Ok(is_public) => is_public.then_some(Lan::Public(None)),
        Err(_) => Some(Lan::Public(Some(text(field)?))),
    })
}

pub fn floating_ip(field: &Field) -> Read<FloatingIp> {
    match flag(field) {
        Ok(true) => Ok(FloatingIp::New),
        Ok(false) => Ok(FloatingIp::None),
        Err(_) => address(field)
            .map(FloatingIp::Existing)
            .map_err(|problem| problem.hint("write `true`, `false`, or the address of a floating IP that exists")),
    }
}

/// Checks the networks against each other, and that they have room for `nodes`.
pub fn check(network: &Network, nodes: u32, report: &Report) {
    refuse_ineffective_keys(network, report);
    addresses::check(network, report);
    let Network { pod_cidr, service_cidr, .. } = *network;
    let subnet = network.own_subnet().filter(|_| report.is_read("network.subnet"));
    let ranges = [("network.pod_cidr", pod_cidr), ("network.service_cidr", service_cidr)];
    let ranges = subnet.map(|subnet| ("network.subnet", subnet)).into_iter().chain(ranges);
    let ranges: Vec<_> = ranges.filter(|(path, _)| report.is_read(path)).collect();
    let larger = |path, range, prefix| {
        let others = ranges.iter().filter(|(other, _)| *other != path).map(|(_, range)| *range).collect_vec();
        let example = free_range(range, prefix, &others).map(|free| format!(", such as {free}"));
        format!("use a /{prefix} or larger{}", example.unwrap_or_default())
    };
    for [first, second] in ranges.iter().array_combinations() {
        let ((path, range), (other_path, other)) =
            if report.is_written(second.0) { (second, first) } else { (first, second) };
        if overlap(*range, *other) {
            let problem = Problem::new(format!("{range} overlaps {other_path}, {other}"));
            report.refuse(path, problem.hint("nodes, pods and services each need a range of their own"));
        }
    }
    if let (Some(subnet), Some(vip)) = (subnet, network.vip) {
        let (lowest, highest) = (nth(subnet, 2), nth(subnet, 9));
        if !(lowest..=highest).contains(&vip) {
            let problem = Problem::new(format!("{vip} is not from {lowest} to {highest}"));
            report
                .refuse("network.vip", problem.hint("choose one of those: the gateway and the nodes have the others"));
        }
        let dynamic = subnet.broadcast().to_bits() - first_dynamic_address(subnet).to_bits();
        let room = dynamic.saturating_sub(DHCP_ADDRESSES);
        if nodes > room {
            let problem = Problem::new(format!("{subnet} has room for {room} nodes, and the pools have {nodes}"));
            // The extra 1 is the broadcast address.
            let prefix = 32 - bits_for(FIRST_DYNAMIC + DHCP_ADDRESSES + nodes + 1);
            let hint = larger("network.subnet", subnet, prefix) + ": nodes start at .10, and DHCP takes 2";
            report.refuse("network.subnet", problem.hint(hint));
        }
    }
    let room = POD_PREFIX_OF_A_NODE.checked_sub(pod_cidr.prefix_len()).map_or(0, |bits| 1 << bits);
    if report.is_read("network.pod_cidr") && nodes > room {
        let problem = Problem::new(format!("{pod_cidr} has room for {room} nodes, and the pools have {nodes}"));
        let prefix = u32::from(POD_PREFIX_OF_A_NODE).saturating_sub(bits_for(nodes));
        let hint = larger("network.pod_cidr", pod_cidr, prefix) + ": each node takes a /24 for its pods";
        report.refuse("network.pod_cidr", problem.hint(hint));
    }
}

/// Suggests a private range of length `prefix` that overlaps none of `others`: the one around `near`, or a later one.
fn free_range(near: Ipv4Net, prefix: u32, others: &[Ipv4Net]) -> Option<Ipv4Net> {
    let sized = |first| Ipv4Net::new(first, u8::try_from(prefix).ok()?).ok().map(|range| range.trunc());
    let next = |range: &Ipv4Net| sized(range.broadcast().to_bits().checked_add(1)?.into());
    std::iter::successors(sized(near.network()), next)
        .take_while(|range| range.network().is_private() && range.broadcast().is_private())
        .find(|range| others.iter().all(|other| !overlap(*range, *other)))
}

fn bits_for(count: u32) -> u32 {
    count.next_power_of_two().ilog2()
}

/// Refuses the keys that would have no effect on the chosen kind of network.
fn refuse_ineffective_keys(network: &Network, report: &Report) {
    let (idle, cause): (&[&str], _) = match network.lan {
        Lan::Own { .. } => return,
        Lan::Existing(_) if report.is_written("network.addresses") => (&["subnet"], "use `existing.subnet` instead"),
        Lan::Existing(_) => (&["subnet", "dns_servers"], "rke2w changes nothing of an existing network"),
        Lan::Public(_) => (
            &["subnet", "dns_servers", "existing", "vip", "external", "floating_ip"],
            "nodes on a public network have no private network, VIP or floating IP",
        ),
    };
    let is_moot = |key: &&&str| **key == "floating_ip" && network.floating_ip == FloatingIp::None;
    for key in idle.iter().filter(|key| !is_moot(key) && report.is_written(&format!("network.{key}"))) {
        report.refuse(&format!("network.{key}"), Problem::new(cause).hint(format!("remove `{key}`")));
    }
}

fn nth(range: Ipv4Net, offset: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.network().to_bits().saturating_add(offset))
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// A range in CIDR notation, or a single address.
pub fn range(field: &Field) -> Read<IpNet> {
    let text = field.text()?;
    let malformed = || not_a("an address or a range", text).hint("write it as 198.51.100.7 or 198.51.100.0/24");
    // `IpNet` alone would take `010`, which other tools read as octal.
    let address: IpAddr = text.split('/').next().unwrap_or_default().parse().map_err(|_| malformed())?;
    let single = IpNet::from(address);
    let range = if text.contains('/') { text.parse().map_err(|_| malformed())? } else { single };
    if address.is_unspecified() && range == single {
        return Err(
            Problem::new(format!("{text} matches no computer")).hint(format!("for all of them, write {address}/0"))
        );
    }
    if range != range.trunc() {
        return Err(Problem::new(format!("{text} is ambiguous, as it has bits set past its prefix"))
            .hint(format!("write {} for the whole range, or {single} for the one address", range.trunc())));
    }
    Ok(range)
}

/// A range for nodes, pods or services.
fn own_range(field: &Field) -> Read<Ipv4Net> {
    let hint = "use a private range such as 10.20.0.0/16";
    match range(field)? {
        IpNet::V4(range) if PREFIX_LENGTHS.contains(&range.prefix_len()) => {
            match UNUSABLE.into_iter().find(|unusable| overlap(*unusable, range)) {
                Some(unusable) => {
                    Err(Problem::new(format!("{range} overlaps {unusable}, which is reserved")).hint(hint))
                }
                None => Ok(range),
            }
        }
        _ => Err(not_a("an IPv4 range from /8 to /28", field.text()?).hint(hint)),
    }
}

pub fn address(field: &Field) -> Read<Ipv4Addr> {
    let text = field.text()?;
    text.parse().map_err(|_| not_a("an IPv4 address", text).hint("write four numbers with dots, and no `/`"))
}

/// A bad host is not quoted, as a URL may hold a password.
pub fn host(field: &Field) -> Read<String> {
    if field.private_text()?.trim().contains(|c: char| matches!(c, '/' | '@') || c.is_whitespace()) {
        return Err(Problem::new("this is not a host").hint("write its name alone, such as `api.example.com`"));
    }
    Ok(field.text()?.to_lowercase())
}
