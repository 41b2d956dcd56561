//! Networks and their subnets.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Collection, Outcome, accept_changes, invalid, store};
use crate::doubles::openstack::World;
use crate::doubles::openstack::http::refuse;
use crate::json::{Fields, merged};

pub const NETWORKS: Collection = Collection {
    singular: "network",
    title: "Network",
    mutable: "name admin_state_up mtu port_security_enabled",
    immutable: "",
    derived: "router:external shared status",
    create: create_network,
    update: accept_changes,
    release: release_network,
};

pub const SUBNETS: Collection = Collection {
    singular: "subnet",
    title: "Subnet",
    mutable: "name gateway_ip allocation_pools dns_nameservers enable_dhcp host_routes",
    immutable: "network_id cidr ip_version",
    derived: "",
    create: create_subnet,
    update: accept_changes,
    release: release_subnet,
};

fn create_network(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    let defaults = json!({
        "name": "", "mtu": 1500, "status": "ACTIVE", "admin_state_up": true, "shared": false,
        "router:external": false, "port_security_enabled": true,
    });
    let network = merged(defaults, wanted);
    if network["mtu"].as_u64().is_none_or(|mtu| mtu > 1500) {
        return invalid("Requested MTU is too big, maximum is 1500");
    }
    Ok(store(world, "networks", project, &network))
}

fn release_network(world: &mut World, network: &Value) -> Outcome {
    let ports = world.select("ports", "network_id", network.id());
    if !ports.is_empty() {
        let message = format!(
            "Unable to complete operation on network {}. There are one or more ports still in use on the network, \
             id for these ports is: {}.",
            network.id(),
            ports.iter().map(Fields::id).join(",")
        );
        return refuse(409, "NetworkInUse", message);
    }
    world.remove("subnets", "network_id", network.id());
    Ok(())
}

fn create_subnet(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    let network = NETWORKS.get(world, project, wanted.text("network_id"))?;
    let (Ok(cidr), Some(4)) = (wanted.text("cidr").parse::<Ipv4Net>(), wanted["ip_version"].as_u64()) else {
        return invalid("a subnet needs a cidr and its ip_version");
    };
    let overlaps = |other: Ipv4Net| other.contains(&cidr) || cidr.contains(&other);
    if world.select("subnets", "network_id", network.id()).iter().any(|it| overlaps(it.text("cidr").parse().unwrap())) {
        return invalid(format!("Requested subnet with cidr: {cidr} overlaps with another subnet"));
    }
    let defaults = json!({
        "name": "", "enable_dhcp": true, "dns_nameservers": [], "host_routes": [], "gateway_ip": cidr.hosts().next(),
        "allocation_pools": [{ "start": cidr.hosts().nth(1), "end": cidr.hosts().next_back() }],
    });
    let subnet = merged(defaults, wanted);
    for pool in subnet.list("allocation_pools") {
        let [start, end]: [Ipv4Addr; 2] = ["start", "end"].map(|key| pool.text(key).parse().unwrap());
        if !(cidr.network() < start && start <= end && end < cidr.broadcast()) {
            return refuse(
                400,
                "OutOfBoundsAllocationPool",
                format!("The allocation pool spans beyond the cidr {cidr}."),
            );
        }
        if subnet.text("gateway_ip").parse().is_ok_and(|gateway: Ipv4Addr| (start..=end).contains(&gateway)) {
            return refuse(409, "GatewayConflictWithAllocationPools", "Gateway ip conflicts with allocation pool.");
        }
    }
    Ok(store(world, "subnets", project, &subnet))
}

fn release_subnet(world: &mut World, subnet: &Value) -> Outcome {
    if world.rows("ports").iter().any(|port| port["fixed_ips"][0]["subnet_id"] == subnet["id"]) {
        let cause = "One or more ports have an IP allocation from this subnet.";
        return refuse(409, "SubnetInUse", format!("Unable to complete operation on subnet {}: {cause}", subnet.id()));
    }
    Ok(())
}
