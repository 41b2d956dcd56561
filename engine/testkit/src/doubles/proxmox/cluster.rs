//! The cluster-wide parts of the API: the inventory, IDs, HA, pools, mappings and networks.

use serde_json::{Value, json};

use super::call::{Answer, Call, Refusal, die};
use super::world::{GIB, STORAGES, Vm, World, place};
use crate::json::merged;

pub const POOL: &str = "kubernetes";
/// A PCI mapping, and the one host with its device.
pub const GPU: (&str, &str) = ("a100", "pve3");
pub const VNET: &str = "vnet7";
/// Most of a VM's entry comes from statistics, which are gathered only now and then.
const STATISTICS_LAG: u64 = 100;
/// A storage that has failed is shown as available until its last statistics expire.
const STATISTICS_LIFE: u64 = 300;

pub fn answer(world: &mut World, method: &str, path: &[&str], call: &Call) -> Answer {
    match (method, path) {
        ("GET", ["version"]) => {
            let release = format!("{}.{}", world.version.0, world.version.1);
            Ok(json!({ "version": format!("{release}.3"), "release": release, "repoid": "0123456789abcdef" }))
        }
        ("GET", ["cluster", "resources"]) => Ok(resources(world)),
        ("GET", ["cluster", "status"]) => {
            world.check("/", "Sys.Audit")?;
            let hosts =
                world.hosts.keys().map(|name| json!({ "type": "node", "id": format!("node/{name}"), "name": name }));
            Ok(hosts.chain([json!({ "type": "cluster", "id": "cluster", "name": "lab", "quorate": 1 })]).collect())
        }
        ("GET", ["cluster", "nextid"]) => {
            let id = call.number("vmid")?;
            if world.vms.contains_key(&id) {
                return Err(Refusal::parameter("vmid", &format!("VM {id} already exists")));
            }
            if world.rivals > 0 {
                world.rivals -= 1;
                world.vms.insert(id, Vm::new("pve1", [("name", "rival")]));
            }
            Ok(id.to_string().into())
        }
        ("POST", ["cluster", "ha", "resources"]) => {
            world.check("/", "Sys.Console")?;
            let sid = call.require("sid")?;
            match sid.strip_prefix("vm:").and_then(|id| world.vms.get_mut(&id.parse().ok()?)) {
                Some(Vm { has_ha: has_ha @ false, .. }) => *has_ha = true,
                Some(_) => return die(format!("create resource failed: resource ID '{sid}' already defined")),
                None => return die(format!("resource '{sid}' does not exist")),
            }
            Ok(Value::Null)
        }
        ("GET", ["cluster", "mapping", "pci"]) => Ok(
            json!([{ "id": GPU.0, "description": "", "map": [format!("id=10de:20b0,node={},path=0000:41:00", GPU.1)] }]),
        ),
        ("GET", ["cluster", "sdn", "vnets"]) => Ok(json!([{ "type": "vnet", "vnet": VNET, "zone": "office" }])),
        ("GET", ["pools"]) => Ok(json!([{ "poolid": POOL }])),
        ("GET", ["nodes", host, "network"]) if call.get("type") == Some("any_bridge") => {
            let bridges = world.hosts[*host].bridges.iter().map(|name| (*name, "bridge")).chain([(VNET, "vnet")]);
            Ok(bridges.map(|(name, kind)| json!({ "iface": name, "type": kind, "active": 1 })).collect())
        }
        _ => Err(Refusal::no_route()),
    }
}

/// What the login may not see is silently left out.
fn resources(world: &World) -> Value {
    let mut entries = vec![json!({ "type": "pool", "id": format!("/pool/{POOL}"), "pool": POOL })];
    let mut add = |entry: Value, is_known: bool, statistics: Value| {
        entries.push(if is_known { merged(entry, &statistics) } else { entry })
    };
    for (id, vm) in world.vms.iter().filter(|(id, _)| world.may(&format!("/vms/{id}"), "VM.Audit")) {
        let mut entry =
            json!({ "type": "qemu", "id": format!("qemu/{id}"), "vmid": id, "node": vm.host, "status": "unknown" });
        vm.config.iter().filter(|(key, _)| ["tags", "lock"].contains(&key.as_str())).for_each(|(key, value)| {
            entry[key] = value.as_str().into();
        });
        let sizes = vm.drives().filter_map(|(_, volid, _)| Some(world.items.get(&place(&vm.host, volid))?.size));
        // A clone has no name at first, and here the statistics are as old as they can be.
        let is_fresh = vm.get("tags").is_empty() && vm.get("description").contains("rke2w");
        let statistics = json!({
            "name": vm.config.get("name").filter(|_| !is_fresh).cloned().unwrap_or(format!("VM {id}")),
            "status": if vm.is_running { "running" } else { "stopped" },
            "template": u8::from(vm.get("template") == "1"),
            "maxdisk": sizes.max().unwrap_or(0),
        });
        add(entry, world.hosts[&vm.host].is_online && vm.born + STATISTICS_LAG <= world.now, statistics);
    }
    for (name, host) in &world.hosts {
        let used: u64 = world.vms.values().filter(|vm| vm.host == *name && vm.is_running).map(Vm::memory).sum();
        add(
            json!({ "type": "node", "id": format!("node/{name}"), "node": name, "status": "offline" }),
            host.is_online,
            json!({ "status": "online", "maxcpu": 16, "maxmem": host.memory_gib * GIB, "mem": used }),
        );
        for (storage, kind, content, shared) in STORAGES {
            let content = if world.version < (8, 3) { content.replace("import,", "") } else { content.to_owned() };
            let seems_up = world.outages.get(storage).is_none_or(|since| world.now < since + STATISTICS_LIFE);
            let own = world
                .items
                .iter()
                .filter(|(at, _)| **at == place(name, &at.1) && at.1.starts_with(&format!("{storage}:")));
            let entry = json!({
                "type": "storage", "id": format!("storage/{name}/{storage}"), "node": name, "storage": storage,
                "plugintype": kind, "content": content, "shared": u8::from(shared), "status": "unknown",
            });
            let (size, used) =
                (if kind == "lvmthin" { 500 } else { 200 } * GIB, own.map(|(_, item)| item.size).sum::<u64>());
            if world.may(&format!("/storage/{storage}"), "Datastore.Audit") {
                add(entry, host.is_online && seems_up, json!({ "status": "available", "maxdisk": size, "disk": used }));
            }
        }
    }
    entries.into()
}
