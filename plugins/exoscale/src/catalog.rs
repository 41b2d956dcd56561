//! What an organization can use in a zone.

use rke2w_sdk::Result;
use rke2w_sdk::driver::{Catalog, CatalogQuery, Image, LiveFlavor, Measure, Quota};
use rke2w_sdk::types::Flavor;
use serde::Deserialize;

use crate::api::{Api, unless_gone};
use crate::profile::DEFAULT_DISK_GIB;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstanceType {
    pub id: String,
    family: String,
    size: String,
    cpus: u32,
    /// In bytes.
    memory: u64,
    gpus: Option<u32>,
    authorized: bool,
    zones: Vec<String>,
}

impl InstanceType {
    pub fn all(api: &Api) -> Result<Vec<Self>> {
        api.list("/instance-type", "instance-types")
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.family, self.size)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Template {
    id: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    created_at: String,
    /// In bytes.
    #[serde(default)]
    size: u64,
}

pub fn read(api: &Api, query: &CatalogQuery) -> Result<Catalog> {
    let usable = InstanceType::all(api)?.into_iter().filter(|it| it.authorized && it.zones.contains(&api.access.zone));
    let flavors = usable.map(|it| {
        let (memory_mib, gpus) = (it.memory >> 20, Some(it.gpus.unwrap_or(0)));
        LiveFlavor {
            flavor: Flavor { name: it.name(), cores: it.cpus, memory_mib, disk_gib: DEFAULT_DISK_GIB, gpus },
            id: it.id,
        }
    });
    Ok(Catalog {
        flavors: flavors.collect(),
        images: images(api, &query.images)?,
        external_networks: Vec::new(),
        zones: Vec::new(),
        volume_types: Vec::new(),
        default_volume_type: None,
        key_pairs: Vec::new(),
    })
}

fn images(api: &Api, wanted: &[String]) -> Result<Vec<Image>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut templates: Vec<Template> = api.list("/template?visibility=public", "templates")?;
    templates.extend(api.list::<Template>("/template?visibility=private", "templates")?);
    // A template is not listed once a newer build has replaced it, but can still be read by its ID.
    for id in wanted.iter().filter(|text| is_uuid(text)) {
        if templates.iter().all(|template| template.id != *id) {
            templates.extend(unless_gone(api.get::<Template>(&format!("/template/{id}")))?);
        }
    }
    let image = |Template { id, name, created_at, size }| {
        let min_disk_gib = size.div_ceil(1 << 30).try_into().unwrap_or(u32::MAX);
        Image { id, name, created: created_at, min_disk_gib }
    };
    Ok(templates.into_iter().map(image).collect())
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

pub fn quotas(api: &Api) -> Result<Vec<Quota>> {
    #[derive(Deserialize)]
    struct Limit {
        #[serde(default)]
        resource: String,
        #[serde(default)]
        usage: u64,
        limit: Option<i64>,
    }
    let quota = |Limit { resource, usage, limit }| {
        let measure = match resource.as_str() {
            "instance" => Measure::Machines,
            "elastic-ip" => Measure::Addresses,
            "private-network" => Measure::Networks,
            "block-storage-volume" => Measure::Volumes(None),
            "block-storage" => Measure::VolumeGib(None),
            "block-storage-max-size" => Measure::LargestVolumeGib,
            _ => return None,
        };
        // A negative limit means unlimited.
        Some(Quota { measure, label: resource, in_use: usage, limit: limit?.try_into().ok()? })
    };
    // The API does not report this limit. The number comes from Exoscale's provider for Karpenter.
    let label = "instances in an anti-affinity group".to_owned();
    let members = Quota { measure: Measure::PlacementGroupMembers, label, in_use: 0, limit: 8 };
    Ok(api.list("/quota", "quotas")?.into_iter().filter_map(quota).chain([members]).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{api, script};

    #[test]
    fn an_entry_with_few_fields_hides_no_other() {
        let small = json!({ "id": "1", "family": "a", "size": "b", "authorized": true, "zones": ["ch-gva-2"] });
        let limits = json!([{ "resource": "elastic-ip" }, { "resource": "instance", "limit": 20 }]);
        let script = script([
            ("GET /instance-type", json!({ "instance-types": [{ "id": "0", "zones": null }, small] })),
            ("GET /quota", json!({ "quotas": limits })),
        ]);
        let (images, flavors) = (Vec::new(), Vec::new());
        let query = CatalogQuery { images, flavors, key_pairs: false, external_networks: false, volume_types: false };
        let flavors = read(&api(&script), &query).unwrap().flavors;
        assert_eq!(flavors.iter().map(|it| &it.flavor.name).collect::<Vec<_>>(), ["a.b"]);
        let first = quotas(&api(&script)).unwrap().remove(0);
        assert_eq!((first.measure, first.in_use, first.limit), (Measure::Machines, 0, 20));
    }
}
