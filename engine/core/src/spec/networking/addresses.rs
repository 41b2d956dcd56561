//! `network.addresses` and its related keys: static addresses, for a network where the cloud assigns none.

use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use ipnet::{Ipv4AddrRange, Ipv4Net};

use super::network::{Lan, Network, address, overlap};
use crate::cloud::Addressing;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read, Table, list_of};
use crate::spec::reading::report::Report;
use crate::spec::reading::values::not_a;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StaticAddresses {
    pub subnet: Ipv4Net,
    pub ranges: Vec<AddressRange>,
    pub addressing: Addressing,
}

/// A range of addresses that includes both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddressRange {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl AddressRange {
    pub fn iter(self) -> Ipv4AddrRange {
        Ipv4AddrRange::new(self.first, self.last)
    }

    fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

impl Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { self.first.fmt(f) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

/// Returns `None` unless the subnet, the ranges, the gateway and the DNS servers are all set. `check` reports that.
pub fn read(table: &mut Table, lan: &Lan, dns_servers: Option<Vec<Ipv4Addr>>) -> Option<StaticAddresses> {
    let ranges = table.optional("addresses", list_of(range));
    let gateway = table.optional("gateway", address);
    let search_domains = table.or_default("search_domains", list_of(domain));
    let subnet = subnet(lan)?;
    let addressing = Addressing {
        prefix_length: subnet.prefix_len().into(),
        gateway: gateway?,
        dns_servers: dns_servers.filter(|servers| !servers.is_empty())?,
        search_domains,
    };
    Some(StaticAddresses { subnet, ranges: ranges?, addressing })
}

fn subnet(lan: &Lan) -> Option<Ipv4Net> {
    let Lan::Existing(network) = lan else { return None };
    network.subnet.as_ref()?.parse().ok().filter(|subnet: &Ipv4Net| *subnet == subnet.trunc())
}

fn range(field: &Field) -> Read<AddressRange> {
    let text = field.text()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(AddressRange { first, last }),
        _ => Err(not_a("an IPv4 address or a rising range", text).hint("write 192.0.2.10 or 192.0.2.10-192.0.2.19")),
    }
}

fn domain(field: &Field) -> Read<String> {
    let text = field.text()?;
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match text.strip_suffix('.').unwrap_or(text).split('.').all(is_label) {
        true => Ok(text.to_owned()),
        false => Err(not_a("a domain", text).hint("write it as example.com, and several as a list")),
    }
}

pub fn check(network: &Network, report: &Report) {
    let refuse = |path: &str, cause: String, hint: &str| report.refuse(path, Problem::new(cause).hint(hint));
    let Some(StaticAddresses { subnet, ranges, addressing }) = &network.addresses else {
        let parts = ["addresses", "gateway", "dns_servers", "existing"].map(|key| format!("network.{key}"));
        if !report.is_written("network.addresses") {
            for path in ["network.gateway", "network.search_domains"].into_iter().filter(|it| report.is_written(it)) {
                refuse(path, "this key needs `network.addresses`".to_owned(), "remove it, or set that too");
            }
        } else if parts.iter().all(|path| report.is_read(path)) {
            let cause = "static addresses need their subnet, a `gateway` and `dns_servers`".to_owned();
            refuse("network.addresses", cause, "set both, and `existing: { network: NAME, subnet: 192.0.2.0/24 }`");
        }
        return;
    };
    let hosts = || ranges.iter().flat_map(|range| [range.first, range.last]).map(|end| ("network.addresses", end));
    let others = [("network.gateway", addressing.gateway)].into_iter().chain(network.vip.map(|it| ("network.vip", it)));
    let is_host = |it: &Ipv4Addr| subnet.contains(it) && ![subnet.network(), subnet.broadcast()].contains(it);
    for (path, stray) in hosts().chain(others).filter(|(_, address)| !is_host(address)) {
        refuse(path, format!("{stray} is not a host address in {subnet}"), "choose one inside the subnet");
    }
    let cause = || format!("{} is the gateway's address", addressing.gateway);
    if ranges.iter().any(|range| range.contains(addressing.gateway)) {
        refuse("network.addresses", cause(), "leave it out");
    }
    if network.vip == Some(addressing.gateway) {
        refuse("network.vip", cause(), "choose a free one");
    }
    for (path, range) in [("network.pod_cidr", network.pod_cidr), ("network.service_cidr", network.service_cidr)] {
        if overlap(range, *subnet) {
            let cause = format!("{subnet} overlaps {path}, {range}");
            refuse("network.existing.subnet", cause, "nodes, pods and services each need a range of their own");
        }
    }
}
