//! What is in a load balancer: listeners, pools, their members and health monitors.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{BALANCERS, Outcome, STATUS, check_keys, get, invalid, list, occupy, without};
use crate::doubles::openstack::http::{Answer, Refusal, Request, no_body, refuse, reply};
use crate::doubles::openstack::world::{World, shown};
use crate::json::{Fields, merged};

pub struct Part {
    pub table: &'static str,
    /// The attributes that can be changed at any time, besides those that all parts have. Those in `immutable` can be
    /// set only at creation.
    mutable: &'static str,
    immutable: &'static str,
    mandatory: &'static str,
}

pub const LISTENERS: Part = Part {
    table: "listeners",
    mutable: "description connection_limit allowed_cidrs timeout_client_data timeout_member_data timeout_member_connect",
    immutable: "protocol protocol_port",
    mandatory: "protocol protocol_port",
};
pub const POOLS: Part = Part {
    table: "pools",
    mutable: "description lb_algorithm",
    immutable: "protocol",
    mandatory: "protocol lb_algorithm",
};
pub const MEMBERS: Part = Part {
    table: "members",
    mutable: "weight",
    immutable: "address protocol_port subnet_id",
    mandatory: "address protocol_port",
};
pub const MONITORS: Part = Part {
    table: "healthmonitors",
    mutable: "delay timeout max_retries max_retries_down",
    immutable: "type",
    mandatory: "type delay timeout max_retries",
};
pub const PARTS: [&Part; 4] = [&LISTENERS, &POOLS, &MEMBERS, &MONITORS];

const DAY_IN_MILLISECONDS: i64 = 24 * 60 * 60 * 1000;

impl Part {
    pub fn answer(&self, world: &mut World, request: &Request, project: &str, path: &[&str]) -> Answer {
        let singular = self.table.trim_end_matches('s');
        let wanted = &request.body[singular];
        let (status, id) = match (request.method.as_str(), path) {
            ("GET", []) => return list(world, request, self.table, world.owned(self.table, project)),
            ("POST", []) => (201, self.post(world, project, wanted)?.id().to_owned()),
            ("PUT", [id]) => {
                self.check(world, wanted, "")?;
                occupy(world, get(world, self.table, project, id)?.text("_balancer"))?;
                world.update(self.table, id, merged(normalised(wanted), &json!({ STATUS: "PENDING_UPDATE" })));
                (200, (*id).to_owned())
            }
            ("DELETE", [id]) => {
                occupy(world, get(world, self.table, project, id)?.text("_balancer"))?;
                world.update(self.table, id, json!({ STATUS: "PENDING_DELETE" }));
                return no_body(204);
            }
            _ => return Err(Refusal::unknown_route()),
        };
        reply(status, json!({ singular: show(world, self.table, get(world, self.table, project, &id)?) }))
    }

    fn post(&self, world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
        let (link, table, add): (_, _, fn(&mut World, &Value, &Value) -> _) = match self.table {
            "listeners" => ("loadbalancer_id", BALANCERS, add_listener),
            "pools" => ("listener_id", LISTENERS.table, add_pool),
            _ => ("pool_id", POOLS.table, add_monitor),
        };
        let parent = get(world, table, project, wanted.text(link))?;
        occupy(world, balancer_of(&parent))?;
        add(world, &parent, &without(wanted, &[link]))
    }

    fn check(&self, world: &World, wanted: &Value, also: &str) -> Outcome {
        check_keys(wanted, &format!("name tags admin_state_up {} {also}", self.mutable))?;
        if world.newest_octavia < 12 && wanted.get("allowed_cidrs").is_some() {
            return invalid("Unknown attribute for argument: allowed_cidrs");
        }
        let mut fields = wanted.as_object().into_iter().flatten();
        match fields.find(|(key, value)| !is_valid(key, value)) {
            Some((key, value)) => invalid(format!("Invalid input for field/attribute {key}. Value: '{value}'.")),
            None => Ok(()),
        }
    }

    fn store(&self, world: &mut World, parent: &Value, defaults: Value, wanted: &Value) -> Outcome<Value> {
        self.check(world, wanted, self.immutable)?;
        if let Some(key) = self.mandatory.split(' ').find(|key| wanted[key].is_null()) {
            return invalid(format!("Invalid input for field/attribute {key}. Mandatory field missing."));
        }
        let standard = json!({
            "name": "", "tags": [], "admin_state_up": true, STATUS: "PENDING_CREATE", "operating_status": "OFFLINE",
            "project_id": parent["_project"], "_project": parent["_project"], "_balancer": balancer_of(parent),
        });
        Ok(world.insert(self.table, merged(merged(standard, &defaults), &normalised(wanted))))
    }
}

/// The double knows only the values for carrying TCP.
fn is_valid(key: &str, value: &Value) -> bool {
    let is_within = |least, most| value.as_i64().is_some_and(|number| (least..=most).contains(&number));
    match key {
        "protocol_port" => is_within(1, 65_535),
        "connection_limit" => is_within(-1, i64::MAX),
        "timeout_client_data" | "timeout_member_data" | "timeout_member_connect" => {
            is_within(0, 24 * DAY_IN_MILLISECONDS)
        }
        "delay" | "timeout" => is_within(0, i64::MAX),
        "max_retries" | "max_retries_down" => is_within(1, 10),
        "protocol" => value == "TCP" || value == "PROXY",
        "type" => value == "TCP" || value == "PING",
        "lb_algorithm" => value == "ROUND_ROBIN" || value == "LEAST_CONNECTIONS" || value == "SOURCE_IP",
        "address" => value.as_str().is_some_and(|text| text.parse::<Ipv4Addr>().is_ok()),
        "allowed_cidrs" => value.as_array().into_iter().flatten().all(|cidr| ipv4_cidr(cidr).is_some()),
        _ => true,
    }
}

fn ipv4_cidr(cidr: &Value) -> Option<Ipv4Net> {
    let text = cidr.as_str()?;
    text.parse().ok().or(text.parse::<Ipv4Addr>().ok().map(Into::into))
}

/// An allow-list comes back without host bits, in another order, and as null when it is empty.
fn normalised(wanted: &Value) -> Value {
    let mut wanted = wanted.clone();
    if let Some(cidrs) = wanted.get_mut("allowed_cidrs") {
        let parsed = cidrs.as_array().into_iter().flatten().filter_map(ipv4_cidr);
        let networks: Vec<_> = parsed.map(|cidr| cidr.trunc()).sorted().rev().dedup().collect();
        *cidrs = if networks.is_empty() { Value::Null } else { networks.iter().map(ToString::to_string).collect() };
    }
    wanted
}

fn balancer_of(row: &Value) -> &str {
    row["_balancer"].as_str().unwrap_or(row.id())
}

pub fn add_whole_listener(world: &mut World, balancer: &Value, wanted: &Value) -> Outcome {
    let listener = add_listener(world, balancer, &without(wanted, &["default_pool"]))?;
    let Some(wanted) = wanted.get("default_pool") else { return Ok(()) };
    let pools = world.select(POOLS.table, "_balancer", balancer.id());
    if wanted.text("name").is_empty() || pools.iter().any(|pool| pool["name"] == wanted["name"]) {
        return invalid(
            "Validation failure: Pools must have unique names when creating a fully populated loadbalancer.",
        );
    }
    let pool = add_pool(world, &listener, &without(wanted, &["members", "healthmonitor"]))?;
    if let Some(monitor) = wanted.get("healthmonitor") {
        add_monitor(world, &pool, monitor)?;
    }
    wanted.list("members").iter().try_for_each(|member| add_member(world, &pool, member))
}

fn add_listener(world: &mut World, balancer: &Value, wanted: &Value) -> Outcome<Value> {
    let others = world.select(LISTENERS.table, "_balancer", balancer.id());
    if others.iter().any(|other| other["protocol_port"] == wanted["protocol_port"]) {
        return refuse(409, "Client", "Another listener on this load balancer is already using that protocol and port");
    }
    if wanted["protocol"] == "PROXY" {
        return invalid("Invalid input for field/attribute protocol. Value: 'PROXY'.");
    }
    let defaults = json!({
        "description": "", "default_pool_id": null, "allowed_cidrs": null, "connection_limit": -1,
        "timeout_client_data": 50_000, "timeout_member_data": 50_000, "timeout_member_connect": 5000,
        "loadbalancers": [{ "id": balancer["id"] }],
    });
    LISTENERS.store(world, balancer, defaults, wanted)
}

fn add_pool(world: &mut World, listener: &Value, wanted: &Value) -> Outcome<Value> {
    if !listener["default_pool_id"].is_null() {
        return refuse(409, "Client", "Listener already has a default pool.");
    }
    let defaults = json!({ "description": "", "loadbalancers": listener["loadbalancers"] });
    let pool = POOLS.store(world, listener, defaults, wanted)?;
    world.update(LISTENERS.table, listener.id(), json!({ "default_pool_id": pool["id"] }));
    Ok(pool)
}

fn add_monitor(world: &mut World, pool: &Value, wanted: &Value) -> Outcome<Value> {
    if world.find(MONITORS.table, "_pool", pool.id()).is_some() {
        return refuse(409, "Client", "This pool already has a health monitor");
    }
    let defaults = json!({ "max_retries_down": 3, "pools": [{ "id": pool["id"] }], "_pool": pool["id"] });
    MONITORS.store(world, pool, defaults, wanted)
}

fn same_member(one: &Value, other: &Value) -> bool {
    one["address"] == other["address"] && one["protocol_port"] == other["protocol_port"]
}

fn add_member(world: &mut World, pool: &Value, wanted: &Value) -> Outcome {
    if world.select(MEMBERS.table, "_pool", pool.id()).iter().any(|other| same_member(other, wanted)) {
        return refuse(409, "Client", "Another member on this pool is already using that ip and protocol_port");
    }
    MEMBERS.store(world, pool, json!({ "weight": 1, "subnet_id": null, "_pool": pool["id"] }), wanted).map(drop)
}

/// A member is known by its address and port.
pub fn replace_members(world: &mut World, pool: &Value, wanted: &[Value]) -> Outcome {
    occupy(world, balancer_of(pool))?;
    let present = world.select(MEMBERS.table, "_pool", pool.id());
    for member in &present {
        let fields = match wanted.iter().find(|it| same_member(it, member)) {
            Some(changes) => {
                MEMBERS.check(world, changes, MEMBERS.immutable)?;
                merged(json!({ "admin_state_up": true, STATUS: "PENDING_UPDATE" }), changes)
            }
            None => json!({ STATUS: "PENDING_DELETE" }),
        };
        world.update(MEMBERS.table, member.id(), fields);
    }
    let mut new = wanted.iter().filter(|it| !present.iter().any(|member| same_member(it, member)));
    new.try_for_each(|member| add_member(world, pool, member))
}

pub fn show(world: &World, table: &str, mut row: Value) -> Value {
    if table == POOLS.table {
        let members = world.select(MEMBERS.table, "_pool", row.id());
        row["members"] = members.iter().map(|member| json!({ "id": member["id"] })).collect();
        row["healthmonitor_id"] = world.find(MONITORS.table, "_pool", row.id()).unwrap_or_default()["id"].clone();
    }
    shown(row)
}

/// A pool takes its members and its monitor with it. A listener leaves its pool behind.
pub fn finish(world: &mut World, balancer: &str) {
    for Part { table, .. } in PARTS {
        for row in world.select(table, "_balancer", balancer) {
            world.update(table, row.id(), json!({ STATUS: "ACTIVE" }));
            if row[STATUS] == "PENDING_DELETE" {
                world.remove(table, "id", row.id());
                world.remove(MEMBERS.table, "_pool", row.id());
                world.remove(MONITORS.table, "_pool", row.id());
                for listener in world.select(LISTENERS.table, "default_pool_id", row.id()) {
                    world.update(LISTENERS.table, listener.id(), json!({ "default_pool_id": null }));
                }
            }
        }
    }
}
