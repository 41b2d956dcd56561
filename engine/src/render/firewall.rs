//! Who may reach a node: one list, from which both the security groups and the host firewall come.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;

use super::{API_PORT, SSH_PORT, SUPERVISOR_PORT};
use crate::blueprint::{Blueprint, keys};
use crate::cloud::{Key, PortRange, Role, Rule, Source, Traffic};
use crate::spec::{Cluster, Rke2Value};

struct Admission {
    purpose: &'static str,
    traffic: Traffic,
    from: Peers,
}

enum Peers {
    /// The user's own addresses. A wrong one must be curable from the cloud's API.
    Operators(Vec<IpNet>),
    Networks(Vec<IpNet>),
    Nodes(&'static [Role]),
}

fn admissions(cluster: &Cluster, role: Role) -> Vec<Admission> {
    const SERVERS: Peers = Peers::Nodes(&[Role::Server]);
    const NODES: Peers = Peers::Nodes(&[Role::Server, Role::Agent]);
    let tcp = |port| Traffic::Tcp(PortRange { first: port, last: port });
    let udp = |port| Traffic::Udp(PortRange { first: port, last: port });
    let admit = |purpose, traffic, from| Admission { purpose, traffic, from };
    // A load balancer takes an address in the subnet, and is in none of our groups.
    let subnet = || Peers::Networks(vec![cluster.network.subnet.into()]);

    let mut admissions = vec![
        admit("SSH through the jump host", tcp(SSH_PORT), SERVERS),
        admit("kubelet", tcp(10250), NODES),
        admit("Cilium's VXLAN", udp(8472), NODES),
        admit("Cilium's health checks", tcp(4240), NODES),
        admit("Cilium's pings", Traffic::Icmp, NODES),
    ];
    let is_on = |key| cluster.pools.iter().any(|pool| pool.rke2_config.get(key) == Some(&Rke2Value::Flag(true)));
    if is_on("embedded-registry") {
        admissions.extend([5001, SUPERVISOR_PORT].map(|port| admit("RKE2's registry mirror", tcp(port), NODES)));
    }
    if is_on("etcd-expose-metrics") && role == Role::Server {
        admissions.push(admit("etcd's metrics", tcp(2381), NODES));
    }
    if cluster.addons.cilium_has("encryption") {
        admissions.push(admit("Cilium's WireGuard", udp(51871), NODES));
    }
    if cluster.addons.cilium_has("hubble") {
        admissions.push(admit("Hubble", tcp(4244), NODES));
    }
    match role {
        Role::Server => admissions.extend([
            admit("SSH", tcp(SSH_PORT), Peers::Operators(cluster.access.ssh.clone())),
            admit("Kubernetes API, from outside", tcp(API_PORT), Peers::Networks(cluster.access.api.clone())),
            admit("Kubernetes API", tcp(API_PORT), NODES),
            admit("RKE2's supervisor", tcp(SUPERVISOR_PORT), NODES),
            admit("etcd", Traffic::Tcp(PortRange { first: 2379, last: 2380 }), SERVERS),
        ]),
        Role::Agent => admissions.extend([
            admit("node ports, for load balancers", Traffic::Tcp(node_ports(cluster)), subnet()),
            admit("node ports, for load balancers", Traffic::Udp(node_ports(cluster)), subnet()),
        ]),
    }
    admissions
}

/// Kubernetes's range, unless the servers' `rke2_config` moves it.
fn node_ports(cluster: &Cluster) -> PortRange {
    let written = cluster.pools.iter().find_map(|pool| match pool.rke2_config.get("service-node-port-range")? {
        Rke2Value::Text(range) => range.split_once('-'),
        _ => None,
    });
    let range =
        written.and_then(|(first, last)| Some(PortRange { first: first.parse().ok()?, last: last.parse().ok()? }));
    range.unwrap_or(PortRange { first: 30000, last: 32767 })
}

/// The rules of a role's security group.
pub fn cloud_rules(cluster: &Cluster, role: Role) -> BTreeSet<Rule<Key>> {
    let rules = |Admission { traffic, from, .. }| {
        let sources = match from {
            Peers::Operators(cidrs) | Peers::Networks(cidrs) => cidrs.into_iter().map(Source::Cidr).collect_vec(),
            Peers::Nodes(roles) => roles.iter().map(|role| Source::Firewall(keys::firewall(*role))).collect(),
        };
        sources.into_iter().map(move |source| Rule { traffic: traffic.clone(), source })
    };
    admissions(cluster, role).into_iter().flat_map(rules).collect()
}

/// The file that a node's UFW is loaded from.
pub fn host_rules(blueprint: &Blueprint, role: Role) -> String {
    let network = &blueprint.cluster.network;
    let mut text = String::new();
    for Admission { purpose, traffic, from } in admissions(&blueprint.cluster, role) {
        let sources = match from {
            // The groups alone filter SSH, so that a changed home address never locks the user out.
            Peers::Operators(_) if blueprint.pins.security_groups => vec![Ipv4Net::default().into()],
            Peers::Operators(cidrs) | Peers::Networks(cidrs) => cidrs,
            // A host cannot tell a role by its address. The groups do, where there are any.
            Peers::Nodes(_) => vec![network.subnet.into()],
        };
        let ports = |PortRange { first, last }| [first, last].iter().dedup().join(":");
        let what = match traffic {
            Traffic::Tcp(range) => format!("tcp {}", ports(range)),
            Traffic::Udp(range) => format!("udp {}", ports(range)),
            Traffic::Icmp => "icmp -".to_owned(),
            Traffic::Other(protocol) => format!("{protocol} -"),
        };
        text += &format!("# {purpose}\n");
        text.extend(sources.iter().sorted().dedup().map(|source| format!("{what} {source}\n")));
    }
    // Pods reach their host through Cilium's interfaces, which the cloud never sees.
    text + &format!("# pods\nany - {}\n", network.pod_cidr)
}
