//! Compute v2.1: microversions, the catalog, quotas and server groups.

mod boot;
mod key_pairs;
mod refit;
mod servers;

use serde_json::{Value, json};

pub use self::servers::finish;
use super::http::{Answer, Refusal, Request, no_body, refuse, reply, unknown_key};
use super::keystone::{self, Caller};
use super::seed::ZONES;
use super::world::{World, shown};
use crate::json::{Fields, merged};

/// The `N` of microversion 2.N.
type Minor = u32;

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    let version = json!({
        "id": "v2.1", "status": "CURRENT", "version": format!("2.{}", world.newest_nova), "min_version": "2.1",
        "links": [{ "rel": "self", "href": format!("{}/compute/v2.1/", world.url) }],
    });
    let path = match path {
        [] => return reply(200, json!({ "versions": [version] })),
        ["v2.1"] => return reply(200, json!({ "version": version })),
        ["v2.1", rest @ ..] => rest,
        _ => return Err(Refusal::unknown_route()),
    };
    let caller = &keystone::caller(world, request)?;
    let project = &caller.project;
    let minor = microversion(world, request)?;
    match (request.method.as_str(), path) {
        ("GET", ["flavors", "detail"]) => {
            let extra = if minor >= 61 { json!({ "extra_specs": {} }) } else { json!({}) };
            let flavors = world.rows("flavors").iter().map(|flavor| merged(flavor.clone(), &extra)).collect();
            request.page(flavors, usize::MAX, world.page_size)?.with_links(&world.url, "flavors")
        }
        ("GET", ["flavors", id]) => match world.find("flavors", "id", id) {
            Some(flavor) => reply(200, json!({ "flavor": flavor })),
            None => refuse(404, "itemNotFound", format!("Flavor {id} could not be found.")),
        },
        ("GET", ["os-availability-zone"]) => {
            let zones =
                ZONES.map(|name| json!({ "zoneName": name, "zoneState": { "available": true }, "hosts": null }));
            reply(200, json!({ "availabilityZoneInfo": zones }))
        }
        ("GET", ["limits"]) => limits(world, project),
        ("GET", ["os-quota-sets", id, "detail"]) if id == project => quotas(world, project),
        (_, ["os-keypairs", rest @ ..]) => key_pairs::answer(world, request, caller, rest),
        ("GET", ["os-server-groups"]) => {
            // This listing has no links and no marker: `offset` pages it.
            let number = |name| request.parameter(name).map(|text| text.parse::<usize>().unwrap());
            let groups = world.owned("server_groups", project).into_iter().skip(number("offset").unwrap_or(0));
            let page = groups.take(number("limit").unwrap_or(1000)).map(|group| show_group(world, group, minor));
            reply(200, json!({ "server_groups": page.collect::<Value>() }))
        }
        ("POST", ["os-server-groups"]) => create_group(world, caller, &request.body["server_group"], minor),
        ("DELETE", ["os-server-groups", id]) => {
            if world.find_owned("server_groups", project, id).is_none() {
                return refuse(404, "itemNotFound", format!("Instance group {id} could not be found."));
            }
            world.remove("server_groups", "id", id);
            no_body(204)
        }
        ("POST", ["servers"]) => boot::create(world, caller, &request.body, minor),
        (_, ["servers", rest @ ..]) => servers::answer(world, request, project, rest, minor),
        _ => Err(Refusal::unknown_route()),
    }
}

fn microversion(world: &World, request: &Request) -> Result<Minor, Refusal> {
    let asked = request.header("openstack-api-version").and_then(|header| header.strip_prefix("compute "));
    let asked = asked.or(request.header("x-openstack-nova-api-version")).unwrap_or("2.1");
    let newest = world.newest_nova;
    match asked.strip_prefix("2.").and_then(|minor| minor.parse().ok()) {
        Some(minor) if (1..=newest).contains(&minor) => Ok(minor),
        _ => {
            let message =
                format!("Version {asked} is not supported by the API. Minimum is 2.1 and maximum is 2.{newest}.");
            refuse(406, "computeFault", message)
        }
    }
}

fn in_use(world: &World, project: &str, quota: &str) -> i64 {
    let servers = world.owned("servers", project);
    let sum = |field| servers.iter().map(|server| server["_flavor"].number(field)).sum();
    match quota {
        "instances" => servers.len() as i64,
        "cores" => sum("vcpus"),
        "ram" => sum("ram"),
        "server_groups" => world.owned("server_groups", project).len() as i64,
        _ => 0,
    }
}

fn limits(world: &World, project: &str) -> Answer {
    let (limit, used) = (|quota| world.limit(project, quota), |quota| in_use(world, project, quota));
    let absolute = json!({
        "maxTotalInstances": limit("instances"), "totalInstancesUsed": used("instances"),
        "maxTotalCores": limit("cores"), "totalCoresUsed": used("cores"),
        "maxTotalRAMSize": limit("ram"), "totalRAMUsed": used("ram"),
        "maxServerGroups": limit("server_groups"), "totalServerGroupsUsed": used("server_groups"),
        "maxServerGroupMembers": limit("server_group_members"), "maxTotalKeypairs": limit("key_pairs"),
        "maxServerMeta": 128,
    });
    reply(200, json!({ "limits": { "rate": [], "absolute": absolute } }))
}

fn quotas(world: &World, project: &str) -> Answer {
    let mut set = json!({ "id": project });
    for quota in ["cores", "instances", "key_pairs", "ram", "server_group_members", "server_groups"] {
        set[quota] =
            json!({ "limit": world.limit(project, quota), "in_use": in_use(world, project, quota), "reserved": 0 });
    }
    reply(200, json!({ "quota_set": set }))
}

fn create_group(world: &mut World, caller: &Caller, wanted: &Value, minor: Minor) -> Answer {
    let (known, policy) =
        if minor >= 64 { ("name policy rules", &wanted["policy"]) } else { ("name policies", &wanted["policies"][0]) };
    check_keys("server_group", wanted, known)?;
    let policy = policy.as_str().unwrap_or_default();
    let hard = if minor >= 15 { policy.trim_start_matches("soft-") } else { policy };
    if !["affinity", "anti-affinity"].contains(&hard) {
        return bad_request(format!("Invalid input for field/attribute policy. Value: {policy}."));
    }
    if world.exceeds(&caller.project, "server_groups", in_use(world, &caller.project, "server_groups") + 1) {
        return refuse(403, "forbidden", "Quota exceeded, too many server groups.");
    }
    let group = json!({
        "name": wanted["name"], "project_id": caller.project, "user_id": caller.user,
        "_policy": policy, "_project": caller.project,
    });
    let group = world.insert("server_groups", group);
    reply(200, json!({ "server_group": show_group(world, group, minor) }))
}

fn show_group(world: &World, mut group: Value, minor: Minor) -> Value {
    group["members"] = world.select("servers", "_group", group.id()).iter().map(Fields::id).collect();
    let policy = &group["_policy"];
    let form = if minor >= 64 { json!({ "policy": policy, "rules": {} }) } else { json!({ "policies": [policy] }) };
    shown(merged(group, &form))
}

/// Nova's schema errors quote the whole value, whatever it holds.
fn check_keys(field: &str, value: &Value, known: &str) -> Result<(), Refusal> {
    let Some(key) = unknown_key(value, known) else { return Ok(()) };
    bad_request(format!(
        "Invalid input for field/attribute {field}. Value: {value}. \
         Additional properties are not allowed ('{key}' was unexpected)"
    ))
}

fn bad_request<T>(message: impl Into<String>) -> Result<T, Refusal> {
    refuse(400, "badRequest", message)
}
