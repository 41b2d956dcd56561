//! Block Storage v3: volumes, their types and quotas.

use serde_json::{Value, json};

use super::http::{Answer, Refusal, Request, no_body, refuse, reply};
use super::keystone;
use super::seed::VOLUME_TYPE;
use super::world::{POLLS, World, shown};
use crate::json::{Fields, merged};

const NEWEST: u32 = 71;

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    let links = json!([{ "rel": "self", "href": format!("{}/volume/v3/", world.url) }]);
    let version = json!({
        "id": "v3.0", "status": "CURRENT", "version": format!("3.{NEWEST}"), "min_version": "3.0", "links": links,
    });
    if path.is_empty() {
        return reply(300, json!({ "versions": [version] }));
    }
    let project = &keystone::caller(world, request)?.project;
    let minor = microversion(request)?;
    let path = match path {
        ["v3"] => return reply(200, json!({ "versions": [version] })),
        ["v3", in_url, rest @ ..] if in_url == project => rest,
        _ => return Err(Refusal::unknown_route()),
    };
    match (request.method.as_str(), path) {
        ("GET", ["types"]) => request
            .page(world.rows("volume_types").to_vec(), usize::MAX, world.page_size)?
            .with_links(&world.url, "volume_types"),
        ("GET", ["types", "default"]) => reply(200, json!({ "volume_type": world.rows("volume_types")[0] })),
        ("GET", ["os-availability-zone"]) => {
            let zones =
                world.volume_zones.iter().map(|name| json!({ "zoneName": name, "zoneState": { "available": true } }));
            reply(200, json!({ "availabilityZoneInfo": zones.collect::<Value>() }))
        }
        ("GET", ["limits"]) => limits(world, project),
        ("GET", ["os-quota-sets", id]) if id == project => quotas(world, project, request.parameter("usage").is_some()),
        ("GET", ["volumes", "detail"]) => list(world, request, project),
        ("GET", ["volumes", id]) => {
            world.poll();
            reply(200, json!({ "volume": shown(volume(world, project, id)?) }))
        }
        ("POST", ["volumes"]) => {
            reply(202, json!({ "volume": shown(create(world, project, &request.body["volume"])?) }))
        }
        ("POST", ["volumes", id, "metadata"]) => {
            let metadata = merged(volume(world, project, id)?["metadata"].take(), &request.body["metadata"]);
            if !metadata.as_object().unwrap().values().all(Value::is_string) {
                return refuse(400, "badRequest", "Invalid input for field/attribute metadata.");
            }
            world.update("volumes", id, json!({ "metadata": metadata }));
            reply(200, json!({ "metadata": metadata }))
        }
        ("POST", ["volumes", id, "action"]) => {
            let size = request.body["os-extend"]["new_size"].as_i64().ok_or_else(Refusal::unknown_route)?;
            extend(world, &volume(world, project, id)?, size, minor)
        }
        ("DELETE", ["volumes", id]) => delete(world, project, id),
        _ => Err(Refusal::unknown_route()),
    }
}

fn microversion(request: &Request) -> Result<u32, Refusal> {
    let Some(header) = request.header("openstack-api-version") else { return Ok(0) };
    match header.strip_prefix("volume 3.").and_then(|minor| minor.parse::<u32>().ok()) {
        Some(minor @ 0..=NEWEST) => Ok(minor),
        Some(minor) => refuse(406, "computeFault", format!("Version 3.{minor} is not supported by the API.")),
        None => refuse(400, "badRequest", format!("API Version String {header} is of invalid format.")),
    }
}

/// The count and the GiB of a project's volumes.
fn usage(world: &World, project: &str) -> (i64, i64) {
    let volumes = world.owned("volumes", project);
    (volumes.len() as i64, volumes.iter().map(|volume| volume.number("size")).sum())
}

fn limits(world: &World, project: &str) -> Answer {
    let (count, size) = usage(world, project);
    let absolute = json!({
        "maxTotalVolumes": world.limit(project, "volumes"), "totalVolumesUsed": count,
        "maxTotalVolumeGigabytes": world.limit(project, "gigabytes"), "totalGigabytesUsed": size,
        "maxTotalSnapshots": world.limit(project, "snapshots"), "totalSnapshotsUsed": 0,
    });
    reply(200, json!({ "limits": { "rate": [], "absolute": absolute } }))
}

fn quotas(world: &World, project: &str, with_usage: bool) -> Answer {
    let (count, size) = usage(world, project);
    let mut set = json!({ "id": project });
    for (name, in_use) in [
        ("volumes", count),
        ("gigabytes", size),
        ("per_volume_gigabytes", 0),
        ("snapshots", 0),
        (&format!("volumes_{VOLUME_TYPE}"), count),
        (&format!("gigabytes_{VOLUME_TYPE}"), size),
    ] {
        let limit = world.limit(project, name);
        set[name] = if with_usage { json!({ "limit": limit, "in_use": in_use, "reserved": 0 }) } else { limit.into() };
    }
    reply(200, json!({ "quota_set": set }))
}

fn list(world: &mut World, request: &Request, project: &str) -> Answer {
    world.poll();
    let mut volumes: Vec<_> = world.owned("volumes", project).into_iter().rev().map(shown).collect();
    for (key, value) in request.query() {
        match key.as_str() {
            "name" | "status" => volumes.retain(|volume| volume[&key] == *value),
            "metadata" => {
                let wanted: serde_json::Map<_, _> = serde_json::from_str(&value.replace('\'', "\"")).unwrap();
                volumes.retain(|volume| wanted.iter().all(|(key, value)| volume["metadata"][key] == *value));
            }
            _ => {}
        }
    }
    request.page(volumes, usize::MAX, world.page_size)?.with_links(&world.url, "volumes")
}

fn volume(world: &World, project: &str, id: &str) -> Result<Value, Refusal> {
    let missing = || refuse(404, "itemNotFound", format!("Volume {id} could not be found."));
    world.find_owned("volumes", project, id).map_or_else(missing, Ok)
}

pub fn create(world: &mut World, project: &str, wanted: &Value) -> Result<Value, Refusal> {
    let Some(size @ 1..) = wanted["size"].as_i64() else {
        return refuse(400, "badRequest", "Invalid input for field/attribute size.");
    };
    let volume_type = wanted["volume_type"].as_str().unwrap_or(VOLUME_TYPE);
    if world.find("volume_types", "name", volume_type).is_none() {
        return refuse(404, "itemNotFound", format!("Volume type with name {volume_type} could not be found."));
    }
    let zone = wanted["availability_zone"].as_str().unwrap_or(world.volume_zones[0]);
    if world.volume_zones.iter().all(|known| *known != zone) {
        return refuse(400, "badRequest", format!("Availability zone '{zone}' is invalid."));
    }
    check_gigabytes(world, project, size)?;
    let (count, _) = usage(world, project);
    if world.exceeds(project, "volumes", count + 1) {
        let limit = world.limit(project, "volumes");
        let message = format!("Maximum number of volumes allowed ({limit}) exceeded for quota 'volumes'.");
        return refuse(413, "overLimit", format!("VolumeLimitExceeded: {message}"));
    }
    let volume = json!({
        "status": "creating", "size": size, "availability_zone": zone, "volume_type": volume_type,
        "name": wanted["name"], "description": wanted["description"],
        "metadata": wanted["metadata"].as_object().cloned().unwrap_or_default(),
        "bootable": "false", "multiattach": false, "attachments": [], "created_at": "2026-06-01T08:00:00.000000",
        "_project": project, "_polls": POLLS,
    });
    Ok(world.insert("volumes", volume))
}

fn check_gigabytes(world: &World, project: &str, more: i64) -> Result<(), Refusal> {
    let (_, used) = usage(world, project);
    if world.exceeds(project, "gigabytes", used + more) {
        let limit = world.limit(project, "gigabytes");
        let message = format!(
            "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota. \
             Requested {more}G, quota is {limit}G and {used}G has been consumed."
        );
        return refuse(413, "overLimit", message);
    }
    Ok(())
}

fn extend(world: &mut World, volume: &Value, size: i64, minor: u32) -> Answer {
    let (id, status, current) = (volume.id(), volume.text("status"), volume.number("size"));
    if size <= current {
        let sizes = format!("(current: {current}, extended: {size})");
        return refuse(400, "badRequest", format!("New size for extend must be greater than current size. {sizes}."));
    }
    if status != "available" && (status != "in-use" || minor < 42) {
        let message = format!("Volume {id} status must be '{{'status': 'available'}}' to extend, currently {status}.");
        return refuse(400, "badRequest", message);
    }
    check_gigabytes(world, volume.text("_project"), size - current)?;
    let outcome = json!({ "status": status, "size": if world.is_full { current } else { size } });
    world.update("volumes", id, json!({ "status": "extending", "_outcome": outcome, "_polls": POLLS }));
    no_body(202)
}

fn delete(world: &mut World, project: &str, id: &str) -> Answer {
    if !["available", "error"].contains(&volume(world, project, id)?.text("status")) {
        let message = "Invalid volume: Volume status must be available or error or error_restoring or \
                       error_extending or error_managing and must not be migrating, attached, belong to a group, \
                       have snapshots, awaiting a transfer, or be disassociated from snapshots after volume transfer.";
        return refuse(400, "badRequest", message);
    }
    start_deleting(world, id);
    no_body(202)
}

pub fn start_deleting(world: &mut World, id: &str) {
    world.update("volumes", id, json!({ "status": "deleting", "attachments": [], "_polls": POLLS }));
}

pub fn finish(world: &mut World, volume: &Value) {
    match volume.text("status") {
        "creating" => world.update("volumes", volume.id(), json!({ "status": "available" })),
        "extending" => world.update("volumes", volume.id(), volume["_outcome"].clone()),
        "deleting" => world.remove("volumes", "id", volume.id()),
        _ => {}
    }
}
