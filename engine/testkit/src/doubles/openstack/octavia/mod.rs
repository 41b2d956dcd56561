//! Load balancing v2, with the policy from before OpenStack 2025.1. Any change makes its balancer busy for a while.

mod parts;

use serde_json::{Value, json};

use self::parts::{LISTENERS, MEMBERS, MONITORS, PARTS, POOLS};
use super::http::{Answer, Refusal, Request, no_body, refuse, reply, unknown_key};
use super::world::{POLLS, World, shown};
use super::{keystone, neutron};
use crate::json::{Fields, merged};

const BALANCERS: &str = "loadbalancers";
const STATUS: &str = "provisioning_status";

type Outcome<T = ()> = Result<T, Refusal>;

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    let ["v2" | "v2.0", "lbaas", path @ ..] = path else { return Err(Refusal::unknown_route()) };
    let caller = keystone::caller(world, request)?;
    if !caller.has_role("load-balancer_member") && !caller.has_role("admin") {
        return refuse(403, "Client", "Policy does not allow this request to be performed.");
    }
    let project = &caller.project;
    let (method, body) = (request.method.as_str(), &request.body);
    if method == "GET" && path.first() == Some(&BALANCERS) {
        poll(world);
    }
    match (method, path) {
        ("GET", ["quotas", id]) if id == project => {
            reply(200, json!({ "quota": { "load_balancer": world.limit(project, "load_balancer") } }))
        }
        ("GET", ["providers"]) => {
            let providers = world.balancer_providers.iter().map(|name| json!({ "name": name, "description": "" }));
            reply(200, json!({ "providers": providers.collect::<Value>() }))
        }
        ("GET", [BALANCERS]) => list(world, request, BALANCERS, world.owned(BALANCERS, project)),
        ("GET", [BALANCERS, id]) => reply(200, json!({ "loadbalancer": shown(get(world, BALANCERS, project, id)?) })),
        ("POST", [BALANCERS]) => {
            let balancer = world.transact(|world| create(world, project, &body["loadbalancer"]))?;
            reply(201, json!({ "loadbalancer": shown(balancer) }))
        }
        ("DELETE", [BALANCERS, id]) => delete(world, request, &get(world, BALANCERS, project, id)?),
        (_, ["pools", pool, "members"]) => {
            let pool = get(world, POOLS.table, project, pool)?;
            match method {
                "GET" => list(world, request, MEMBERS.table, world.select(MEMBERS.table, "_pool", pool.id())),
                "PUT" => {
                    world.transact(|world| parts::replace_members(world, &pool, body.list("members")))?;
                    no_body(202)
                }
                _ => Err(Refusal::unknown_route()),
            }
        }
        (_, [table, rest @ ..]) => {
            let part = [&LISTENERS, &POOLS, &MONITORS].into_iter().find(|part| part.table == *table);
            let part = part.ok_or_else(Refusal::unknown_route)?;
            world.transact(|world| part.answer(world, request, project, rest))
        }
        _ => Err(Refusal::unknown_route()),
    }
}

fn get(world: &World, table: &str, project: &str, id: &str) -> Outcome<Value> {
    world.find_owned(table, project, id).map_or_else(|| refuse(404, "Client", format!("{table} {id} not found.")), Ok)
}

fn list(world: &World, request: &Request, table: &str, mut rows: Vec<Value>) -> Answer {
    for (key, value) in request.query().iter().filter(|(key, _)| !["limit", "marker"].contains(&key.as_str())) {
        if !["project_id", "name", "description", "vip_subnet_id", "vip_network_id"].contains(&key.as_str()) {
            return Err(Refusal::unknown_route());
        }
        rows.retain(|row| row[key] == **value);
    }
    let rows = rows.into_iter().map(|row| parts::show(world, table, row)).collect();
    request.page(rows, usize::MAX, world.page_size)?.with_links(&world.url, table)
}

fn create(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    check_keys(wanted, "name description tags admin_state_up vip_subnet_id vip_address listeners provider")?;
    let provider = wanted["provider"].as_str().unwrap_or(world.balancer_providers[0]);
    if world.balancer_providers.iter().all(|enabled| *enabled != provider) {
        return invalid(format!("Provider '{provider}' is not enabled."));
    }
    if provider == "ovn"
        && wanted.list("listeners").iter().any(|it| it["default_pool"]["lb_algorithm"] == "ROUND_ROBIN")
    {
        return refuse(501, "Server", "Provider 'ovn' does not support a requested option: ROUND_ROBIN algorithm");
    }
    let Some(subnet) = neutron::find_subnet(world, project, wanted.text("vip_subnet_id")) else {
        return invalid(format!("Validation failure: Subnet {} not found.", wanted["vip_subnet_id"]));
    };
    if world.exceeds(project, "load_balancer", world.owned(BALANCERS, project).len() as i64 + 1) {
        return refuse(403, "Client", "Quota has been met for resources: Load Balancer");
    }
    let defaults = json!({
        "name": "", "description": "", "tags": [], "admin_state_up": true, "provider": provider,
        STATUS: "PENDING_CREATE", "operating_status": "OFFLINE", "vip_network_id": subnet["network_id"],
        "project_id": project, "_project": project, "_polls": POLLS,
    });
    let id = world.insert(BALANCERS, merged(defaults, &without(wanted, &["listeners"]))).id().to_owned();
    let port = json!({
        "name": format!("octavia-lb-{id}"), "network_id": subnet["network_id"], "admin_state_up": false,
        "fixed_ips": [{ "subnet_id": subnet["id"], "ip_address": wanted["vip_address"] }],
        "device_id": format!("lb-{id}"), "device_owner": "Octavia", "security_groups": [],
    });
    let port = neutron::add_service_port(world, project, &port)?;
    // The real Octavia often fails like this, and then leaves the port behind.
    if wanted["vip_address"].is_null() && wanted.list("listeners").iter().any(|it| !it.list("allowed_cidrs").is_empty())
    {
        return refuse(500, "Server", "None does not appear to be an IPv4 or IPv6 address");
    }
    let vip = json!({ "vip_port_id": port["id"], "vip_address": port["fixed_ips"][0]["ip_address"] });
    world.update(BALANCERS, &id, vip);
    let balancer = get(world, BALANCERS, project, &id)?;
    wanted.list("listeners").iter().try_for_each(|listener| parts::add_whole_listener(world, &balancer, listener))?;
    Ok(balancer)
}

fn delete(world: &mut World, request: &Request, balancer: &Value) -> Answer {
    let id = balancer.id();
    let has_parts = PARTS.iter().any(|part| world.find(part.table, "_balancer", id).is_some());
    if has_parts && request.parameter("cascade").is_none_or(|flag| !flag.eq_ignore_ascii_case("true")) {
        return invalid(format!("Validation failure: Cannot delete Load Balancer {id} - it has children"));
    }
    if let state @ ("PENDING_CREATE" | "PENDING_UPDATE" | "PENDING_DELETE") = balancer.text(STATUS) {
        // A client may wait by asking again.
        poll(world);
        return refuse(409, "Client", format!("Invalid state {state} of loadbalancer resource {id}"));
    }
    world.update(BALANCERS, id, json!({ STATUS: "PENDING_DELETE", "_polls": POLLS }));
    no_body(204)
}

/// Starts a change to one of a balancer's parts.
fn occupy(world: &mut World, id: &str) -> Outcome<Value> {
    let balancer = world.find(BALANCERS, "id", id).unwrap();
    if balancer[STATUS] != "ACTIVE" {
        return refuse(409, "Client", format!("Load Balancer {id} is immutable and cannot be updated."));
    }
    world.update(BALANCERS, id, json!({ STATUS: "PENDING_UPDATE", "_polls": POLLS }));
    Ok(balancer)
}

fn poll(world: &mut World) {
    for balancer in world.count_down(BALANCERS) {
        finish(world, &balancer);
    }
}

fn finish(world: &mut World, balancer: &Value) {
    let id = balancer.id();
    if balancer[STATUS] == "PENDING_DELETE" {
        PARTS.iter().for_each(|part| world.remove(part.table, "_balancer", id));
        neutron::remove_service_port(world, balancer.text("vip_port_id"));
        return world.remove(BALANCERS, "id", id);
    }
    parts::finish(world, id);
    let is_doomed = balancer[STATUS] == "PENDING_CREATE" && world.doomed_balancers.remove(balancer.text("name"));
    world.update(BALANCERS, id, json!({ STATUS: if is_doomed { "ERROR" } else { "ACTIVE" } }));
}

fn without(object: &Value, keys: &[&str]) -> Value {
    let mut object = object.as_object().cloned().unwrap_or_default();
    object.retain(|key, _| !keys.contains(&key.as_str()));
    object.into()
}

fn check_keys(wanted: &Value, known: &str) -> Outcome {
    unknown_key(wanted, known).map_or(Ok(()), |key| invalid(format!("Unknown attribute for argument: {key}")))
}

fn invalid<T>(message: impl Into<String>) -> Outcome<T> {
    refuse(400, "Client", message)
}
