//! `network`, `access` and `allow_hosts`: addresses, ranges and hosts.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;

use super::reader::{Field, Read, list_of};
use super::report::Report;
use super::values::{not_a, text};
use super::{Access, Network};
use crate::problem::Problem;

const SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 42, 0), 24);
const POD_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 42, 0, 0), 16);
const SERVICE_CIDR: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 43, 0, 0), 16);
/// "This network", loopback, link-local, and multicast with all above it.
const UNUSABLE: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8),
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3),
];
/// Each of the cluster's networks must reach `.10`: the first node's address, or the cluster's DNS.
const PREFIX_LENGTHS: RangeInclusive<u8> = 8..=28;
const VIP_OFFSET: u32 = 4;
const DHCP_ADDRESSES: u32 = 2;
const POD_PREFIX_OF_A_NODE: u8 = 24;

impl Default for Network {
    fn default() -> Self {
        let vip = nth(SUBNET, VIP_OFFSET);
        Self { subnet: SUBNET, vip, external: None, dns_servers: None, pod_cidr: POD_CIDR, service_cidr: SERVICE_CIDR }
    }
}

pub fn network(field: &Field) -> Read<Network> {
    field.table(|table| {
        let subnet = table.optional("subnet", own_range).unwrap_or(SUBNET);
        Network {
            subnet,
            vip: table.optional("vip", address).unwrap_or(nth(subnet, VIP_OFFSET)),
            external: table.optional("external", text),
            dns_servers: table.optional("dns_servers", list_of(address)),
            pod_cidr: table.optional("pod_cidr", own_range).unwrap_or(POD_CIDR),
            service_cidr: table.optional("service_cidr", own_range).unwrap_or(SERVICE_CIDR),
        }
    })
}

/// Checks the networks against each other, and that they have room for `nodes`.
pub fn check(network: &Network, nodes: u32, report: &Report) {
    let Network { subnet, vip, pod_cidr, service_cidr, .. } = *network;
    let ranges = [("network.subnet", subnet), ("network.pod_cidr", pod_cidr), ("network.service_cidr", service_cidr)];
    let ranges: Vec<_> = ranges.into_iter().filter(|(path, _)| report.is_read(path)).collect();
    for [first, second] in ranges.iter().array_combinations() {
        let ((path, range), (other_path, other)) =
            if report.is_written(second.0) { (second, first) } else { (first, second) };
        if overlap(*range, *other) {
            let problem = Problem::new(format!("{range} overlaps {other_path}, {other}"));
            report.refuse(path, problem.hint("nodes, pods and services each need a range of their own"));
        }
    }
    if report.is_read("network.subnet") {
        let (lowest, highest) = (nth(subnet, 2), nth(subnet, 9));
        if !(lowest..=highest).contains(&vip) {
            let problem = Problem::new(format!("{vip} is not from {lowest} to {highest}"));
            report
                .refuse("network.vip", problem.hint("choose one of those: the gateway and the nodes have the others"));
        }
        let dynamic = subnet.broadcast().to_bits() - network.first_dynamic_address().to_bits();
        let room = dynamic.saturating_sub(DHCP_ADDRESSES);
        if nodes > room {
            let problem = Problem::new(format!("{subnet} has room for {room} nodes, and the pools have {nodes}"));
            report.refuse("network.subnet", problem.hint("use a larger range: nodes start at .10, and DHCP takes 2"));
        }
    }
    let room = POD_PREFIX_OF_A_NODE.checked_sub(pod_cidr.prefix_len()).map_or(0, |bits| 1 << bits);
    if report.is_read("network.pod_cidr") && nodes > room {
        let problem = Problem::new(format!("{pod_cidr} has room for {room} nodes, and the pools have {nodes}"));
        report.refuse("network.pod_cidr", problem.hint("use a larger range: each node takes a /24 for its pods"));
    }
}

fn nth(range: Ipv4Net, offset: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.network().to_bits().saturating_add(offset))
}

fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

pub fn access(field: &Field) -> Read<Access> {
    field.table(|table| {
        let ssh = table.required("ssh", "[198.51.100.7/32]", ssh_sources).unwrap_or_default();
        Access { api: table.optional("api", sources).unwrap_or_else(|| ssh.clone()), ssh }
    })
}

fn ssh_sources(field: &Field) -> Read<Vec<IpNet>> {
    let ranges = sources(field)?;
    if field.report.is_read(&field.path) && !ranges.iter().any(|range| range.addr().is_ipv4()) {
        return Err(Problem::new("no IPv4 range may connect, so rke2w could not reach the nodes")
            .hint("the cluster's public address is IPv4: add this computer's public IPv4 address"));
    }
    Ok(ranges)
}

fn sources(field: &Field) -> Read<Vec<IpNet>> {
    let ranges = field.list(|item| {
        let range = range(item)?;
        if range.prefix_len() <= 1 {
            let problem = Problem::new(format!("{range} is open to the world"));
            item.warn(problem.hint("list only the addresses that you connect from, such as 198.51.100.7/32"));
        }
        Ok(range)
    });
    Ok(ranges.into_iter().unique().collect())
}

/// A range in CIDR notation, or a single address.
fn range(field: &Field) -> Read<IpNet> {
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

fn address(field: &Field) -> Read<Ipv4Addr> {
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
