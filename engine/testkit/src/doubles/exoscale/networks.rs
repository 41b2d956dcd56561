//! Private networks and Elastic IPs.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::refusal::{Answer, Refusal, ensure, ensure_free};
use super::world::{Call, World};
use crate::json::{Fields, merged};

const NETWORK: &str = "private-network";
const ADDRESS: &str = "elastic-ip";

pub fn subnet(network: &Value) -> Ipv4Net {
    Ipv4Net::with_netmask(network.text("start-ip").parse().unwrap(), network.text("netmask").parse().unwrap()).unwrap()
}

pub fn private_network(world: &mut World, call: Call) -> Answer {
    match (call.method, call.path, call.verb) {
        ("GET", [], "") => Ok(json!({ "private-networks": world.all(NETWORK) })),
        ("GET", [id], "") => world.get(NETWORK, id),
        ("POST", [], "") => {
            let end = call.body.text("end-ip").parse::<Ipv4Addr>();
            ensure(end.is_ok_and(|end| subnet(call.body).contains(&end)), "the range is not in one subnet")?;
            world.create(NETWORK, merged(json!({ "leases": [] }), call.body))
        }
        ("PUT", [id], "") => world.update(NETWORK, id, call.body.clone()),
        ("PUT", [id], "attach") => attach(world, id, call.body),
        ("DELETE", [id], "") => {
            ensure_free(world.instances_with("private-networks", id).next().is_some(), "the network has instances")?;
            world.delete(NETWORK, id)
        }
        _ => Err(Refusal::NoRoute),
    }
}

fn attach(world: &mut World, id: &str, body: &Value) -> Answer {
    let (network, instance) = (world.get(NETWORK, id)?, world.get("instance", body["instance"].id())?);
    let ip = body.text("ip").parse::<Ipv4Addr>().map_err(|_| Refusal::NoRoute)?;
    ensure(subnet(&network).contains(&ip), "the address is outside the network")?;
    let is_taken = |lease: &Value| lease["ip"] == body["ip"] || lease["instance-id"] == instance["id"];
    ensure_free(network.list("leases").iter().any(is_taken), "the address or the instance has a lease")?;
    world.begin("attach-private-network", body["instance"].id(), move |world| {
        let link = json!({ "id": network.id(), "mac-address": mac("0a", ip) });
        world.edit("instance", instance.id(), |it| it["private-networks"].as_array_mut().unwrap().push(link));
        let lease = json!({ "ip": ip, "instance-id": instance.id() });
        world.edit(NETWORK, network.id(), |it| it["leases"].as_array_mut().unwrap().push(lease));
    })
}

pub fn mac(first: &str, ip: Ipv4Addr) -> String {
    ip.octets().iter().fold(format!("{first}:00"), |mac, byte| format!("{mac}:{byte:02x}"))
}

pub fn elastic_ip(world: &mut World, call: Call) -> Answer {
    match (call.method, call.path, call.verb) {
        ("GET", [], "") => Ok(json!({ "elastic-ips": world.all(ADDRESS) })),
        ("GET", [id], "") => world.get(ADDRESS, id),
        ("POST", [], "") => {
            let ip = format!("203.0.113.{}", 10 + world.count("create-elastic-ip"));
            world.create(ADDRESS, merged(json!({ "ip": ip, "addressfamily": "inet4" }), call.body))
        }
        ("PUT", [id], "") => world.update(ADDRESS, id, call.body.clone()),
        ("PUT", [id], "attach" | "detach") => world.link(ADDRESS, id, call),
        ("DELETE", [id], "") => {
            ensure_free(world.instances_with("elastic-ips", id).next().is_some(), "the address is attached")?;
            world.delete(ADDRESS, id)
        }
        _ => Err(Refusal::NoRoute),
    }
}
