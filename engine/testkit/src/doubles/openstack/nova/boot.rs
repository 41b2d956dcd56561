//! What Nova checks before it accepts a server.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Minor, bad_request, check_keys, in_use, key_pairs};
use crate::doubles::openstack::http::{Answer, Refusal, refuse, reply};
use crate::doubles::openstack::keystone::Caller;
use crate::doubles::openstack::seed::ZONES;
use crate::doubles::openstack::world::{POLLS, World};
use crate::json::Fields;

/// The keys of a create request, each with the microversion that introduced it.
const SERVER_KEYS: [(Minor, &str); 5] = [
    (1, "name flavorRef imageRef networks metadata user_data config_drive availability_zone block_device_mapping_v2"),
    (1, "key_name"),
    (19, "description"),
    (52, "tags"),
    (90, "hostname"),
];
const DEVICE_KEYS: [(Minor, &str); 3] = [
    (1, "boot_index uuid source_type destination_type volume_size delete_on_termination device_name device_type"),
    (42, "tag"),
    (67, "volume_type"),
];

pub fn create(world: &mut World, caller: &Caller, body: &Value, minor: Minor) -> Answer {
    let (wanted, project) = (&body["server"], caller.project.as_str());
    check_schema(wanted, minor)?;
    let Some(flavor) = world.find("flavors", "id", wanted.text("flavorRef")) else {
        return bad_request(format!("Flavor {} could not be found.", wanted.text("flavorRef")));
    };
    check_disks(world, project, wanted, &flavor)?;
    check_ports(world, project, wanted)?;
    if let Some(name) = wanted["key_name"].as_str()
        && key_pairs::of(world, caller).iter().all(|pair| pair["name"] != name)
    {
        return bad_request("Invalid key_name provided.");
    }
    let zone = wanted["availability_zone"].as_str();
    if zone.is_some_and(|zone| !ZONES.contains(&zone)) {
        return bad_request("The requested availability zone is not available");
    }
    let group = body["os:scheduler_hints"]["group"].as_str();
    check_group(world, project, group)?;
    check_quotas(world, project, 1, flavor.number("vcpus"), flavor.number("ram"))?;

    let devices = wanted.list("block_device_mapping_v2");
    for device in devices.iter().filter(|device| device["source_type"] == "volume") {
        world.update("volumes", device.text("uuid"), json!({ "status": "reserved" }));
    }
    let image = if wanted.text("imageRef").is_empty() { json!("") } else { json!({ "id": wanted["imageRef"] }) };
    let server = json!({
        "name": wanted["name"], "status": "BUILD", "tenant_id": project, "user_id": caller.user, "image": image,
        "metadata": wanted["metadata"].as_object().cloned().unwrap_or_default(),
        "config_drive": if wanted["config_drive"] == true { "True" } else { "" },
        "created": "2026-06-01T08:00:00Z", "addresses": {}, "key_name": wanted["key_name"],
        "OS-EXT-AZ:availability_zone": zone.unwrap_or_default(), "OS-EXT-STS:task_state": "scheduling",
        "OS-EXT-STS:vm_state": "building", "OS-EXT-STS:power_state": 0, "os-extended-volumes:volumes_attached": [],
        "_project": project, "_polls": POLLS, "_flavor": flavor, "_group": group, "_request": wanted,
        "_tags": wanted.list("tags"), "_fresh_disks": 0,
    });
    let server = world.insert("servers", server);
    let accepted = json!({ "id": server["id"], "security_groups": [{ "name": "default" }], "adminPass": "unused" });
    reply(202, json!({ "server": accepted }))
}

fn check_schema(wanted: &Value, minor: Minor) -> Result<(), Refusal> {
    let known = |keys: &[(Minor, &str)]| -> String {
        keys.iter().filter(|(since, _)| minor >= *since).map(|(_, names)| format!("{names} ")).collect()
    };
    check_keys("server", wanted, &known(&SERVER_KEYS))?;
    for (index, device) in wanted.list("block_device_mapping_v2").iter().enumerate() {
        check_keys(&index.to_string(), device, &known(&DEVICE_KEYS))?;
    }
    let invalid = |field: &str, why: &str| invalid(wanted, field, why);
    if let Some((key, _)) =
        wanted.as_object().into_iter().flatten().find(|(key, value)| value.is_null() && *key != "description")
    {
        return invalid(key, "None is not of type 'string'");
    }
    check_user_data(wanted)?;
    check_labels(wanted)
}

pub fn check_user_data(wanted: &Value) -> Result<(), Refusal> {
    let invalid = |field: &str, why: &str| invalid(wanted, field, why);
    if wanted.text("user_data").len() > 65_535 {
        return invalid("user_data", "It is too long");
    }
    if BASE64_STANDARD.decode(wanted.text("user_data")).is_err() {
        return invalid("user_data", "It is not a 'base64'");
    }
    Ok(())
}

fn invalid(wanted: &Value, field: &str, why: &str) -> Result<(), Refusal> {
    bad_request(format!("Invalid input for field/attribute {field}. Value: {}. {why}", wanted[field]))
}

/// Checks the `tags` and the `metadata` of a request.
pub fn check_labels(wanted: &Value) -> Result<(), Refusal> {
    let invalid = |field: &str, why: &str| invalid(wanted, field, why);
    if wanted.list("tags").len() > 50 {
        return invalid("tags", "It is too long");
    }
    if wanted["metadata"].as_object().is_some_and(|pairs| pairs.len() > 128) {
        return refuse(403, "forbidden", "Maximum number of metadata items exceeds 128");
    }
    let is_tag = |tag: &str| (1..=60).contains(&tag.chars().count()) && !tag.contains([',', '/']);
    if !wanted.list("tags").iter().all(|tag| tag.as_str().is_some_and(is_tag)) {
        return invalid("tags", "It does not match '^[^,/]*$', or is too long");
    }
    let is_key = |key: &str| {
        (1..=255).contains(&key.len()) && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_:. ".contains(c))
    };
    let is_pair =
        |(key, value): (&String, &Value)| is_key(key) && value.as_str().is_some_and(|text| text.chars().count() <= 255);
    if !wanted["metadata"].as_object().into_iter().flatten().all(is_pair) {
        return invalid("metadata", "It does not match any of the regexes: '^[a-zA-Z0-9-_:. ]{1,255}$'");
    }
    Ok(())
}

fn check_disks(world: &World, project: &str, wanted: &Value, flavor: &Value) -> Result<(), Refusal> {
    let devices = wanted.list("block_device_mapping_v2");
    let root = devices.iter().find(|device| device["boot_index"] == 0);
    let image = wanted.text("imageRef");
    if root.is_none() && image.is_empty() {
        return bad_request("Block Device Mapping is Invalid: Boot sequence for the instance is not valid.");
    }
    if !image.is_empty() && world.find("images", "id", image).is_none() {
        return bad_request("Can not find requested image");
    }
    if flavor["disk"] == 0 && root.is_none_or(|root| root["destination_type"] != "volume") {
        return refuse(403, "forbidden", "Only volume-backed servers are allowed for flavors with zero disk.");
    }
    for device in devices {
        let id = device.text("uuid");
        if device["source_type"] == "image" && world.find("images", "id", id).is_none() {
            return bad_request(format!("Image {id} could not be found."));
        }
        if device["source_type"] == "volume" {
            let Some(volume) = world.find_owned("volumes", project, id) else {
                return bad_request(format!("Block Device Mapping is Invalid: failed to get volume {id}."));
            };
            if volume["status"] != "available" {
                return bad_request(format!("Invalid volume: Volume {id} status must be available to reserve."));
            }
            let zone = wanted["availability_zone"].as_str().filter(|_| !world.cross_az_attach);
            if zone.is_some_and(|zone| volume["availability_zone"] != zone) {
                return bad_request("Server and volumes are not in the same availability zone.");
            }
        }
        if let Some(name) = device["volume_type"].as_str()
            && world.find("volume_types", "name", name).is_none()
        {
            return bad_request(format!("Volume type {name} could not be found."));
        }
    }
    Ok(())
}

/// The double makes no ports for a server: it takes those that exist, or `none`.
fn check_ports(world: &World, project: &str, wanted: &Value) -> Result<(), Refusal> {
    for network in wanted.list("networks") {
        let id = network["port"].as_str().ok_or_else(Refusal::unknown_route)?;
        let Some(port) = world.find_owned("ports", project, id) else {
            return bad_request(format!("Port id {id} could not be found."));
        };
        if port["device_id"] != "" {
            return refuse(409, "conflictingRequest", format!("Port {id} is still in use."));
        }
    }
    Ok(())
}

fn check_group(world: &World, project: &str, group: Option<&str>) -> Result<(), Refusal> {
    let Some(group) = group else { return Ok(()) };
    if world.find_owned("server_groups", project, group).is_none() {
        return bad_request(format!("Instance group {group} could not be found."));
    }
    if world.exceeds(project, "server_group_members", world.select("servers", "_group", group).len() as i64 + 1) {
        return refuse(403, "forbidden", "Quota exceeded, too many servers in group");
    }
    Ok(())
}

pub fn check_quotas(world: &World, project: &str, instances: i64, cores: i64, ram: i64) -> Result<(), Refusal> {
    for (quota, needed) in [("cores", cores), ("instances", instances), ("ram", ram)] {
        let (used, limit) = (in_use(world, project, quota), world.limit(project, quota));
        if needed > 0 && world.exceeds(project, quota, used + needed) {
            let figures = format!("Requested {needed}, but already used {used} of {limit} {quota}");
            return refuse(403, "forbidden", format!("Quota exceeded for {quota}: {figures}"));
        }
    }
    Ok(())
}
