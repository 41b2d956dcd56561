//! What a new organization has, and the calls that only read.

use serde_json::{Value, json};

use super::refusal::{Answer, Refusal};
use super::world::World;
use crate::doubles::openstack::Request;

pub const ZONE: &str = "ch-gva-2";
pub const KEY: &str = "EXO0123456789abcdef01234567";
pub const SECRET: &str = "a-Secret_of-the_double-0123456789abcdefghij";

pub fn world() -> World {
    let mut world = World::default();
    world.quotas = [
        ("instance", 20),
        ("elastic-ip", 5),
        ("private-network", -1),
        ("block-storage-volume", 1000),
        ("block-storage", 20 << 10),
        ("sks-cluster", 2),
    ]
    .into();
    for (family, size, cpus, gib, authorized, zone) in [
        ("standard", "small", 2, 2_u64, true, ZONE),
        ("standard", "medium", 2, 4, true, ZONE),
        ("standard", "large", 4, 8, true, ZONE),
        ("standard", "mega", 12, 64, false, ZONE),
        ("gpu2", "small", 12, 56, true, ZONE),
        ("gpu3", "small", 12, 56, true, "de-fra-1"),
    ] {
        let mut it = json!({
            "family": family, "size": size, "cpus": cpus, "memory": gib << 30, "authorized": authorized, "zones": [zone],
        });
        if family.starts_with("gpu") {
            it["gpus"] = 1.into();
        }
        world.add("instance-type", it);
    }
    // The description requires no field of a reply, and Exoscale's clients do without any.
    world.add("instance-type", json!({ "family": "storage", "size": "jumbo" }));
    for (name, user) in [("Linux Ubuntu 24.04 LTS 64-bit", "ubuntu"), ("Linux Debian 13 (Trixie) 64-bit", "debian")] {
        let template = json!({
            "name": name, "default-user": user, "size": 10_u64 << 30, "visibility": "public",
            "created-at": "2026-01-01T00:00:00Z",
        });
        world.add("template", template);
    }
    world.add("security-group", json!({ "name": "default", "description": "Default Security Group" }));
    let role = world
        .add("iam-role", json!({ "name": "Owner", "policy": { "default-service-strategy": "allow", "services": {} } }));
    world.add("api-key", json!({ "id": KEY, "name": "mine", "secret": SECRET, "role-id": role }));
    world
}

pub fn answer(world: &World, request: &Request, path: &[&str]) -> Answer {
    match path {
        ["instance-type"] => Ok(json!({ "instance-types": world.all("instance-type") })),
        ["template"] => {
            let visibility = request.parameter("visibility").unwrap_or("public".into());
            let visible = world.all("template").iter().filter(|it| it["visibility"] == *visibility);
            Ok(json!({ "templates": visible.cloned().collect::<Value>() }))
        }
        ["quota"] => {
            let quota = |(resource, limit): (&&str, _)| json!({ "resource": resource, "usage": world.usage(resource), "limit": limit });
            Ok(json!({ "quotas": world.quotas.iter().map(quota).collect::<Value>() }))
        }
        [collection @ ("template" | "operation"), id] => world.get(collection, id),
        _ => Err(Refusal::NoRoute),
    }
}
