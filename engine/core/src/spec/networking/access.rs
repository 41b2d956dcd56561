//! `access`: who may connect to what.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;

use super::network::range;
use crate::cloud::{PortRange, Role, Traffic};
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read, list_of};
use crate::spec::reading::values::{choice, flag, not_a};

/// What the examples have in place of an address. It plans offline, and is refused with a login.
pub const PLACEHOLDER: &str = "YOUR_ADDRESS";
/// The address that stands in for it: one that is reserved for documentation, and so is nobody's.
const PLACEHOLDER_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 255), 32));

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access {
    pub ssh: Vec<IpNet>,
    pub api: Vec<IpNet>,
    pub nodeports: Vec<IpNet>,
    pub rules: Vec<AccessRule>,
    pub client_groups: Vec<ClientGroup>,
    /// Whether the security groups admit the nodes by their subnet. If unset, a new cluster's own network is trusted.
    pub trusts_subnet: Option<bool>,
}

impl Access {
    /// The first setting that still has the [`PLACEHOLDER`].
    pub fn unfilled(&self) -> Option<&'static str> {
        let lists = [("access.ssh", &self.ssh), ("access.api", &self.api), ("access.nodeports", &self.nodeports)];
        lists.into_iter().find(|(_, ranges)| ranges.contains(&PLACEHOLDER_RANGE)).map(|(path, _)| path)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AccessRule {
    pub to: &'static [Role],
    pub traffic: Traffic,
    pub from: Vec<Peer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Range(IpNet),
    Nodes(&'static [Role]),
}

/// A security group that other machines join to reach the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ClientGroup {
    /// Its machines may reach SSH and the Kubernetes API.
    Admin,
    /// Its machines may reach all ports of the nodes of this role.
    Of(Role),
}

const ROLES: [(&str, &[Role]); 3] = [("servers", &[Role::Server]), ("agents", &[Role::Agent]), ("all", &Role::ALL)];
const CLIENT_GROUPS: [(&str, ClientGroup); 3] = [
    ("admin", ClientGroup::Admin),
    ("servers", ClientGroup::Of(Role::Server)),
    ("agents", ClientGroup::Of(Role::Agent)),
];

pub fn read(field: &Field) -> Read<Access> {
    field.table(|table| {
        let ssh = table.required("ssh", "[198.51.100.7/32]", ssh_sources).unwrap_or_default();
        Access {
            api: table.optional("api", public_sources).unwrap_or_else(|| ssh.clone()),
            ssh,
            nodeports: table.or_default("nodeports", public_sources),
            rules: table.or_default("rules", list_of(rule)).into_iter().flatten().collect(),
            client_groups: table.or_default("client_groups", client_groups),
            trusts_subnet: table.optional("trust_subnet", flag),
        }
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

fn public_sources(field: &Field) -> Read<Vec<IpNet>> {
    let ranges = sources(field)?;
    if field.report.is_read(&field.path) && !ranges.is_empty() && ranges.iter().all(|range| range.addr().is_ipv6()) {
        let problem = Problem::new("no IPv4 range may connect, and the addresses that rke2w gives out are IPv4");
        field.warn(problem.hint("add the IPv4 addresses that you connect from"));
    }
    Ok(ranges)
}

fn sources(field: &Field) -> Read<Vec<IpNet>> {
    let ranges = field.list(|item| {
        let range = if item.text()? == PLACEHOLDER { PLACEHOLDER_RANGE } else { range(item)? };
        if range.prefix_len() <= 1 {
            let problem = Problem::new(format!("{range} is open to the world"));
            item.warn(problem.hint("list only the addresses that you connect from, such as 198.51.100.7/32"));
        }
        Ok(range)
    });
    Ok(ranges.into_iter().unique().collect())
}

fn client_groups(field: &Field) -> Read<Vec<ClientGroup>> {
    if let Ok(wants_all) = flag(field) {
        return Ok(CLIENT_GROUPS.into_iter().filter(|_| wants_all).map(|(_, group)| group).collect());
    }
    Ok(field.list(|item| choice(item, &CLIENT_GROUPS)).into_iter().unique().collect())
}

/// Reads one item of `access.rules`. `None` means that an error has been reported.
fn rule(field: &Field) -> Read<Option<AccessRule>> {
    type Protocol = Option<fn(PortRange) -> Traffic>;
    const PROTOCOLS: [(&str, Protocol); 3] = [("tcp", Some(Traffic::Tcp)), ("udp", Some(Traffic::Udp)), ("icmp", None)];
    field.table(|table| {
        let to = table.required("to", "agents", |field| choice(field, &ROLES));
        let from = table.required("from", "[198.51.100.0/24]", peers);
        let traffic = match table.optional("protocol", |field| choice(field, &PROTOCOLS)).unwrap_or(Some(Traffic::Tcp))
        {
            Some(protocol) => table.required("ports", "8080", ports).map(protocol),
            None => {
                table.optional("ports", |_| Err::<(), _>(Problem::new("ICMP has no ports").hint("remove `ports`")));
                Some(Traffic::Icmp)
            }
        };
        Some(AccessRule { to: to?, traffic: traffic?, from: from? })
    })
}

fn peers(field: &Field) -> Read<Vec<Peer>> {
    let peers = field.list(|item| match item.text()?.contains(['.', ':']) {
        true => range(item).map(Peer::Range),
        false => choice(item, &ROLES)
            .map(Peer::Nodes)
            .map_err(|problem| problem.hint("write an address, a range, `servers`, `agents`, or `all` for both")),
    });
    match peers.is_empty() && field.report.is_read(&field.path) {
        true => Err(Problem::new("the rule admits nobody").hint("list a range or a role, or remove the rule")),
        false => Ok(peers),
    }
}

fn ports(field: &Field) -> Read<PortRange> {
    let hint = "write one port such as `8080`, or a range such as `8000-8100`; further ports need a rule each";
    let text = field.text().map_err(|problem| problem.hint(hint))?;
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(PortRange { first, last }),
        _ => Err(not_a("a port or a range of ports", text).hint(hint)),
    }
}
