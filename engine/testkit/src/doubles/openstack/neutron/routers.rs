//! Routers, and the floating IPs that they carry.

use itertools::Itertools;
use serde_json::{Value, json};

use super::networks::{NETWORKS, SUBNETS};
use super::ports::{self, PORTS};
use super::{Collection, Outcome, check_quota, forbidden, store};
use crate::doubles::openstack::World;
use crate::doubles::openstack::http::{Answer, refuse, reply};
use crate::json::{Fields, merged};

pub const INTERFACE: &str = "network:router_interface";
const DISTRIBUTED_INTERFACE: &str = "network:router_interface_distributed";
const GATEWAY: &str = "external_gateway_info";

pub const ROUTERS: Collection = Collection {
    singular: "router",
    title: "Router",
    mutable: "name admin_state_up external_gateway_info",
    immutable: "",
    derived: "status",
    create: create_router,
    update: update_router,
    release: release_router,
};

pub const FLOATING_IPS: Collection = Collection {
    singular: "floatingip",
    title: "FloatingIP",
    mutable: "port_id fixed_ip_address",
    immutable: "floating_network_id floating_ip_address",
    derived: "status router_id",
    create: create_address,
    update: update_address,
    release: |_, _| Ok(()),
};

fn create_router(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    let defaults = json!({ "name": "", "admin_state_up": true, "status": "ACTIVE", "routes": [] });
    let mut router = merged(defaults, wanted);
    // Only an administrator is shown this flag.
    router["_distributed"] = world.distributes_routers.into();
    router[GATEWAY] = gateway(world, project, &wanted[GATEWAY])?;
    Ok(store(world, "routers", project, &router))
}

fn update_router(world: &mut World, router: &Value, changes: &Value) -> Outcome<Value> {
    let Some(wanted) = changes.get(GATEWAY) else { return Ok(changes.clone()) };
    let moves = wanted["network_id"] != router[GATEWAY]["network_id"];
    if moves && world.find("floatingips", "router_id", router.id()).is_some() {
        let message = format!("Gateway cannot be updated for router {}: floating IPs require it.", router.id());
        return refuse(409, "RouterExternalGatewayInUseByFloatingIp", message);
    }
    Ok(merged(changes.clone(), &json!({ GATEWAY: gateway(world, router.text("_project"), wanted)? })))
}

fn gateway(world: &World, project: &str, wanted: &Value) -> Outcome<Value> {
    let Some(network) = wanted["network_id"].as_str() else { return Ok(Value::Null) };
    if wanted.get("enable_snat").is_some() {
        return forbidden("create_router:external_gateway_info:enable_snat");
    }
    check_external(world, project, network)?;
    Ok(json!({ "network_id": network, "enable_snat": true, "external_fixed_ips": [{ "ip_address": "203.0.113.2" }] }))
}

fn check_external(world: &World, project: &str, id: &str) -> Outcome {
    if NETWORKS.get(world, project, id)?["router:external"] == false {
        return refuse(400, "BadRequest", format!("Network {id} is not an external network."));
    }
    Ok(())
}

fn release_router(world: &mut World, router: &Value) -> Outcome {
    let ports = world.select("ports", "device_id", router.id());
    if !ports.is_empty() {
        let ports = ports.iter().map(Fields::id).join(", ");
        return refuse(409, "RouterInUse", format!("Router {} has ports still attached: {ports}", router.id()));
    }
    Ok(())
}

fn interface_on(world: &World, router: &Value, subnet: &Value) -> Option<Value> {
    world
        .select("ports", "device_id", router.id())
        .into_iter()
        .find(|port| port["fixed_ips"][0]["subnet_id"] == *subnet)
}

pub fn add_interface(world: &mut World, router: &Value, wanted: &Value) -> Answer {
    let project = router.text("_project");
    let subnet = SUBNETS.get(world, project, wanted.text("subnet_id"))?;
    if interface_on(world, router, &subnet["id"]).is_some() {
        let message = format!("Bad router request: Router already has a port on subnet {}.", subnet.id());
        return refuse(400, "BadRequest", message);
    }
    check_quota(world, project, "port", 1)?;
    let owner = if router["_distributed"] == true { DISTRIBUTED_INTERFACE } else { INTERFACE };
    let port = json!({
        "network_id": subnet["network_id"], "fixed_ips": [{ "ip_address": subnet["gateway_ip"] }], "status": "ACTIVE",
        "device_id": router["id"], "device_owner": owner, "port_security_enabled": false,
    });
    describe_interface(&ports::create(world, project, &port)?)
}

pub fn remove_interface(world: &mut World, router: &Value, wanted: &Value) -> Answer {
    let (id, project) = (router.id(), router.text("_project"));
    let subnet = match wanted["port_id"].as_str() {
        Some(port) => PORTS.get(world, project, port)?["fixed_ips"][0]["subnet_id"].clone(),
        None => SUBNETS.get(world, project, wanted.text("subnet_id"))?["id"].clone(),
    };
    let Some(port) = interface_on(world, router, &subnet) else {
        return refuse(
            404,
            "RouterInterfaceNotFoundForSubnet",
            format!("Router {id} has no interface on subnet {subnet}"),
        );
    };
    if world.select("floatingips", "router_id", id).iter().any(|address| address["_subnet"] == subnet) {
        let message = format!(
            "Router interface for subnet {subnet} on router {id} cannot be deleted, \
             as it is required by one or more floating IPs."
        );
        return refuse(409, "RouterInterfaceInUseByFloatingIP", message);
    }
    world.remove("ports", "id", port.id());
    describe_interface(&port)
}

fn describe_interface(port: &Value) -> Answer {
    let subnet = &port["fixed_ips"][0]["subnet_id"];
    reply(
        200,
        json!({ "id": port["device_id"], "port_id": port["id"], "network_id": port["network_id"], "subnet_id": subnet }),
    )
}

fn create_address(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    if wanted.get("floating_ip_address").is_some() {
        return forbidden("create_floatingip:floating_ip_address");
    }
    check_external(world, project, wanted.text("floating_network_id"))?;
    let mut addresses = (10..255).map(|host| format!("203.0.113.{host}"));
    let free = addresses.find(|address| world.find("floatingips", "floating_ip_address", address).is_none());
    let address = merged(json!({ "floating_ip_address": free, "_project": project }), wanted);
    let association = associate(world, &address, &wanted["port_id"])?;
    Ok(store(world, "floatingips", project, &merged(address, &association)))
}

fn update_address(world: &mut World, address: &Value, changes: &Value) -> Outcome<Value> {
    let Some(port) = changes.get("port_id") else { return Ok(changes.clone()) };
    Ok(merged(changes.clone(), &associate(world, address, port)?))
}

fn associate(world: &World, address: &Value, port: &Value) -> Outcome<Value> {
    let Some(id) = port.as_str() else { return Ok(unassociated()) };
    let (project, external) = (address.text("_project"), address.text("floating_network_id"));
    let fixed = &PORTS.get(world, project, id)?["fixed_ips"][0];
    let reaches = |router: &Value| {
        router[GATEWAY]["network_id"] == external && interface_on(world, router, &fixed["subnet_id"]).is_some()
    };
    let Some(router) = world.owned("routers", project).into_iter().find(reaches) else {
        let message = format!(
            "External network {external} is not reachable from subnet {}.  \
             Therefore, cannot associate Port {id} with a Floating IP.",
            fixed.text("subnet_id")
        );
        return refuse(404, "ExternalGatewayForFloatingIPNotFound", message);
    };
    if world.find("floatingips", "port_id", id).is_some_and(|other| other["id"] != address["id"]) {
        return refuse(409, "FloatingIPPortAlreadyAssociated", format!("Port {id} already has a floating IP."));
    }
    Ok(json!({
        "port_id": id, "fixed_ip_address": fixed["ip_address"], "router_id": router["id"], "status": "ACTIVE",
        "_subnet": fixed["subnet_id"],
    }))
}

pub fn unassociated() -> Value {
    json!({ "port_id": null, "fixed_ip_address": null, "router_id": null, "status": "DOWN", "_subnet": null })
}
