//! Ports, their addresses and their filtering.

use std::net::Ipv4Addr;

use ipnet::{Ipv4AddrRange, Ipv4Net};
use serde_json::{Value, json};

use super::groups::GROUPS;
use super::networks::NETWORKS;
use super::{Collection, Outcome, check_quota, forbidden, routers, store};
use crate::doubles::openstack::World;
use crate::doubles::openstack::http::refuse;
use crate::json::{Fields, merged};

pub const PORTS: Collection = Collection {
    singular: "port",
    title: "Port",
    mutable: "name admin_state_up port_security_enabled security_groups allowed_address_pairs device_id device_owner",
    immutable: "network_id fixed_ips tags",
    derived: "status mac_address",
    create,
    update,
    release,
};

pub fn create(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    let network = NETWORKS.get(world, project, wanted.text("network_id"))?;
    check_owner(&network, project, "create_port", wanted)?;
    let hex = world.new_hex();
    let defaults = json!({
        "name": "", "admin_state_up": true, "status": "DOWN", "device_id": "", "device_owner": "",
        "mac_address": format!("fa:16:3e:{}:{}:{}", &hex[..2], &hex[2..4], &hex[4..6]),
        "port_security_enabled": network["port_security_enabled"], "security_groups": [], "allowed_address_pairs": [],
    });
    let mut port = merged(defaults, wanted);
    // Neutron silently drops the tags in the request.
    port["tags"] = json!([]);
    port["fixed_ips"] = allocate(world, &network, &wanted["fixed_ips"][0])?;
    // A port that asks for no address gets one of each IP version.
    if wanted["fixed_ips"].is_null() {
        let subnets = world.select("subnets", "network_id", network.id());
        for subnet in subnets.iter().filter(|subnet| subnet["ip_version"] == 6) {
            let address = subnet.text("cidr").replace("/64", &hex[..4]);
            port["fixed_ips"].as_array_mut().unwrap().push(json!({ "subnet_id": subnet["id"], "ip_address": address }));
        }
    }
    if wanted.get("security_groups").is_none() && port["port_security_enabled"] == true {
        let groups = world.owned("security_groups", project);
        port["security_groups"] = groups.iter().filter(|group| group["name"] == "default").map(Fields::id).collect();
    }
    let port = check_filtering(world, project, port)?;
    Ok(store(world, "ports", project, &port))
}

/// The port that another service keeps for a project's object.
pub fn add_service_port(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    check_quota(world, project, "port", 1)?;
    create(world, project, wanted)
}

pub fn remove_service_port(world: &mut World, id: &str) {
    if let Some(port) = world.find("ports", "id", id) {
        release(world, &port).unwrap();
        world.remove("ports", "id", id);
    }
}

/// Only a network's owner may set these fields, whatever their values.
fn check_owner(network: &Value, project: &str, action: &str, wanted: &Value) -> Outcome {
    let reserved = ["/port_security_enabled", "/allowed_address_pairs", "/fixed_ips/0/ip_address"];
    match reserved.into_iter().find(|field| wanted.pointer(field).is_some_and(|value| !value.is_null())) {
        Some(field) if network["_project"] != project => forbidden(&format!("{action}{}", field.replace('/', ":"))),
        _ => Ok(()),
    }
}

fn allocate(world: &World, network: &Value, wanted: &Value) -> Outcome<Value> {
    let is_meant = |it: &Value| it["ip_version"] != 6 && wanted.get("subnet_id").is_none_or(|id| *id == it["id"]);
    let Some(subnet) = world.select("subnets", "network_id", network.id()).into_iter().find(is_meant) else {
        return if wanted.is_null() { Ok(json!([])) } else { outside(wanted.text("ip_address")) };
    };
    let ports = world.select("ports", "network_id", network.id());
    let is_taken = |address: &Ipv4Addr| ports.iter().any(|it| it["fixed_ips"][0]["ip_address"] == json!(address));
    let address = if let Some(text) = wanted["ip_address"].as_str() {
        let cidr: Ipv4Net = subnet.text("cidr").parse().unwrap();
        let Some(address) = text.parse().ok().filter(|it: &Ipv4Addr| cidr.contains(it)) else { return outside(text) };
        if is_taken(&address) {
            let message = format!("IP address {address} already allocated in subnet {}", subnet.id());
            return refuse(409, "IpAddressAlreadyAllocated", message);
        }
        address
    } else {
        let range = |it: &Value| Ipv4AddrRange::new(it.text("start").parse().unwrap(), it.text("end").parse().unwrap());
        let Some(free) = subnet.list("allocation_pools").iter().flat_map(range).find(|it| !is_taken(it)) else {
            return refuse(409, "IpAddressGenerationFailure", "No more IP addresses available on network.");
        };
        free
    };
    Ok(json!([{ "subnet_id": subnet["id"], "ip_address": address }]))
}

fn outside(address: &str) -> Outcome<Value> {
    let message = format!("IP address {address} is not a valid IP for any of the subnets on the specified network.");
    refuse(400, "InvalidIpForNetwork", message)
}

fn update(world: &mut World, port: &Value, changes: &Value) -> Outcome<Value> {
    let network = world.find("networks", "id", port.text("network_id")).unwrap();
    check_owner(&network, port.text("_project"), "update_port", changes)?;
    let keeps_groups = changes.get("security_groups").is_none() && !port.list("security_groups").is_empty();
    if changes["port_security_enabled"] == false && keeps_groups {
        let message = "Port has security group associated. \
                       Cannot disable port security or IP address until security group is removed.";
        return refuse(409, "PortSecurityPortHasSecurityGroup", message);
    }
    check_filtering(world, port.text("_project"), merged(port.clone(), changes))
}

fn check_filtering(world: &World, project: &str, mut port: Value) -> Outcome<Value> {
    if port["port_security_enabled"] == false {
        if !port.list("security_groups").is_empty() {
            let message =
                "Port security must be enabled and port must have an IP address in order to use security groups.";
            return refuse(400, "PortSecurityAndIPRequiredForSecurityGroups", message);
        }
        if !port.list("allowed_address_pairs").is_empty() {
            let message = "Port Security must be enabled in order to have allowed address pairs on a port.";
            return refuse(409, "AddressPairAndPortSecurityRequired", message);
        }
    }
    for group in port.list("security_groups") {
        GROUPS.get(world, project, group.as_str().unwrap_or_default())?;
    }
    let with_mac = |pair| merged(json!({ "mac_address": port["mac_address"] }), pair);
    port["allowed_address_pairs"] = port.list("allowed_address_pairs").iter().map(with_mac).collect();
    Ok(port)
}

fn release(world: &mut World, port: &Value) -> Outcome {
    let owner = port.text("device_owner");
    if owner.starts_with(routers::INTERFACE) {
        let cause = format!("cannot be deleted directly via the port API: has device owner {owner}.");
        return refuse(409, "ServicePortInUse", format!("Port {} {cause}", port.id()));
    }
    for address in world.select("floatingips", "port_id", port.id()) {
        world.update("floatingips", address.id(), routers::unassociated());
    }
    Ok(())
}
