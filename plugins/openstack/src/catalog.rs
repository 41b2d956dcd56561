//! What the project can use: flavors, images, external networks, zones, volume types and key pairs.

use rke2w_sdk::driver::{self, Catalog, CatalogQuery, ExternalNetwork, LiveFlavor};
use rke2w_sdk::http::escape;
use rke2w_sdk::{ErrorKind, Result, types};
use serde::Deserialize;

use crate::api::{Api, Service, UNAVAILABLE, unless};

/// Glance's own page size is 25.
const ACTIVE_IMAGES: &str = "/images?status=active&limit=1000";

#[derive(Deserialize)]
struct Named {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct Flavor {
    id: String,
    name: String,
    vcpus: u32,
    ram: u64,
    disk: u32,
}

#[derive(Deserialize)]
struct Image {
    id: String,
    name: Option<String>,
    status: String,
    created_at: String,
    min_disk: Option<u32>,
    size: Option<u64>,
    virtual_size: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_name: String,
    zone_state: ZoneState,
}

#[derive(Deserialize)]
struct ZoneState {
    available: bool,
}

#[derive(Deserialize)]
struct ListedKeyPair {
    keypair: KeyPair,
}

#[derive(Deserialize)]
struct KeyPair {
    name: String,
    public_key: String,
}

pub fn read(api: &Api, query: &CatalogQuery) -> Result<Catalog> {
    let (volume_types, default_volume_type) = if query.volume_types { volume_types(api)? } else { (Vec::new(), None) };
    Ok(Catalog {
        flavors: flavors(api)?,
        images: images(api, &query.images)?,
        external_networks: if query.external_networks { external_networks(api)? } else { Vec::new() },
        zones: zones(api, Service::Compute)?,
        volume_types,
        default_volume_type,
        key_pairs: if query.key_pairs { key_pairs(api)? } else { Vec::new() },
    })
}

fn flavors(api: &Api) -> Result<Vec<LiveFlavor>> {
    let call = api.call(Service::Compute, "list flavors");
    let flavors: Vec<Flavor> = call.list("/flavors/detail", "flavors")?;
    let convert = |flavor: Flavor| LiveFlavor {
        id: flavor.id,
        flavor: types::Flavor {
            name: flavor.name,
            cores: flavor.vcpus,
            memory_mib: flavor.ram,
            disk_gib: flavor.disk,
            // Nova reports PCI devices at most, and not which of them are GPUs.
            gpus: None,
        },
    };
    Ok(flavors.into_iter().map(convert).collect())
}

fn images(api: &Api, wanted: &[String]) -> Result<Vec<driver::Image>> {
    let call = api.call(Service::Image, "look up images");
    let mut found: Vec<Image> = Vec::new();
    let mut needs_suggestions = false;
    for name in wanted {
        if is_uuid(name) {
            // Only a read by ID finds an image that a newer build has hidden.
            if let Some(reply) = unless(&[ErrorKind::NotFound], call.get(&format!("/images/{name}")))? {
                found.push(reply.whole()?);
                continue;
            }
        } else {
            // Glance treats the text before a colon as an operator.
            let operator = if name.contains(':') { "eq:" } else { "" };
            let path = format!("{ACTIVE_IMAGES}&name={operator}{}", escape(name));
            let matches: Vec<Image> = call.list(&path, "images")?;
            if !matches.is_empty() {
                found.extend(matches);
                continue;
            }
        }
        needs_suggestions = true;
    }
    if needs_suggestions {
        found.extend(call.list(ACTIVE_IMAGES, "images")?);
    }

    let mut images: Vec<driver::Image> = Vec::new();
    for image in found {
        if image.status == "active" && images.iter().all(|seen| seen.id != image.id) {
            images.push(image.into());
        }
    }
    Ok(images)
}

impl From<Image> for driver::Image {
    fn from(image: Image) -> Self {
        // Cinder fails a volume that is smaller than the image, whatever `min_disk` says.
        let bytes = image.virtual_size.max(image.size).unwrap_or(0);
        let unpacked_gib = u32::try_from(bytes.div_ceil(1 << 30)).unwrap_or(u32::MAX);
        Self {
            id: image.id,
            name: image.name.unwrap_or_default(),
            created: image.created_at,
            min_disk_gib: image.min_disk.unwrap_or(0).max(unpacked_gib),
        }
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit())
}

fn external_networks(api: &Api) -> Result<Vec<ExternalNetwork>> {
    let call = api.call(Service::Network, "list external networks");
    let networks: Vec<Named> = call.list("/networks?router:external=true", "networks")?;
    let convert = |Named { id, name }| ExternalNetwork { id, name };
    Ok(networks.into_iter().map(convert).collect())
}

/// The available zones of Nova or Cinder.
pub fn zones(api: &Api, service: Service) -> Result<Vec<String>> {
    let call = api.call(service, "list availability zones");
    let zones: Vec<Zone> = call.list("/os-availability-zone", "availabilityZoneInfo")?;
    let available = zones.into_iter().filter(|zone| zone.zone_state.available);
    Ok(available.map(|zone| zone.zone_name).collect())
}

fn key_pairs(api: &Api) -> Result<Vec<(String, String)>> {
    let listed: Vec<ListedKeyPair> = api.call(Service::Compute, "list key pairs").list("/os-keypairs", "keypairs")?;
    Ok(listed.into_iter().map(|it| (it.keypair.name, it.keypair.public_key)).collect())
}

/// All types, and the default one.
fn volume_types(api: &Api) -> Result<(Vec<String>, Option<String>)> {
    if !api.has(Service::Volume) {
        return Ok((Vec::new(), None));
    }
    let call = api.call(Service::Volume, "list volume types");
    let types: Vec<Named> = call.list("/types", "volume_types")?;
    let default = match unless(UNAVAILABLE, call.get("/types/default"))? {
        Some(reply) => Some(reply.field::<Named>("volume_type")?.name),
        None => None,
    };
    Ok((types.into_iter().map(|it| it.name).collect(), default))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::script::Script;

    const PINNED: &str = "0a1b2c3d-0000-4000-8000-000000000001";

    fn image(id: &str, name: &str) -> Value {
        json!({"id": id, "name": name, "status": "active", "created_at": "2026-01-01T00:00:00Z",
               "min_disk": 2, "size": 700_000_000, "virtual_size": 3_758_096_384_u64})
    }

    #[test]
    fn an_image_is_asked_for_by_id_or_by_name() {
        let script = Script::new().on(&format!("GET /image/images/{PINNED}"), 200, image(PINNED, "hidden")).on(
            "GET /image/images?status=active&limit=1000&name=A%20%26%20B",
            200,
            json!({"images": [image("1", "A & B"), image("2", "A & B")]}),
        );
        let found = images(&script.api(), &[PINNED.into(), "A & B".into()]).unwrap();
        let found: Vec<_> = found.iter().map(|it| (&*it.id, it.min_disk_gib)).collect();
        assert_eq!(found, [(PINNED, 4), ("1", 4), ("2", 4)]);
    }

    #[test]
    fn key_pairs_are_read_to_the_last_page() {
        let next = json!([{"rel": "next", "href": "http://internal/os-keypairs?marker=a"}]);
        let script = Script::new()
            .on(
                "GET /compute/os-keypairs",
                200,
                json!({"keypairs": [{"keypair": {"name": "a", "public_key": "A"}}], "keypairs_links": next}),
            )
            .on(
                "GET /compute/os-keypairs?marker=a",
                200,
                json!({"keypairs": [{"keypair": {"name": "b", "public_key": "B"}}]}),
            );
        assert_eq!(key_pairs(&script.api()).unwrap(), [("a".into(), "A".into()), ("b".into(), "B".into())]);
    }

    #[test]
    fn a_colon_in_a_name_is_no_operator() {
        let request = "GET /image/images?status=active&limit=1000&name=eq:base%3A1";
        let script = Script::new().on(request, 200, json!({"images": [image("1", "base:1")]}));
        assert_eq!(images(&script.api(), &["base:1".into()]).unwrap()[0].id, "1");
    }

    #[test]
    fn a_missing_image_brings_the_others_to_suggest_from() {
        let script = Script::new().on(&format!("GET /image/images/{PINNED}"), 404, json!({})).on(
            "GET /image/images?status=active&limit=1000",
            200,
            json!({"images": [image("1", "other")]}),
        );
        assert_eq!(images(&script.api(), &[PINNED.into()]).unwrap()[0].name, "other");
    }
}
