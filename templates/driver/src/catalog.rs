//! What the account can use.

use rke2w_sdk::Result;
use rke2w_sdk::driver::{self, Catalog, LiveFlavor};
use rke2w_sdk::resources::{NetworkSpec, Resource, Spec};
use rke2w_sdk::types;
use serde::Deserialize;

use crate::api::Api;

#[derive(Deserialize)]
struct Flavor {
    name: String,
    cores: u32,
    memory_mib: u64,
    disk_gib: u32,
}

#[derive(Deserialize)]
struct Image {
    id: String,
    name: String,
    created: String,
    min_disk_gib: u32,
}

#[derive(Deserialize)]
struct Network {
    id: String,
    name: String,
}

pub fn read(api: &Api) -> Result<Catalog> {
    let flavor = |Flavor { name, cores, memory_mib, disk_gib }| LiveFlavor {
        id: name.clone(),
        flavor: types::Flavor { name, cores, memory_mib, disk_gib, gpus: None },
    };
    let image = |Image { id, name, created, min_disk_gib }| driver::Image { id, name, created, min_disk_gib };
    Ok(Catalog {
        flavors: api.list("/flavors")?.into_iter().map(flavor).collect(),
        images: api.list("/images")?.into_iter().map(image).collect(),
        external_networks: Vec::new(),
        zones: Vec::new(),
        volume_types: Vec::new(),
        default_volume_type: None,
        key_pairs: Vec::new(),
    })
}

pub fn find_network(api: &Api, wanted: &str) -> Result<Vec<Resource>> {
    // A public network has no subnet to report.
    let spec =
        NetworkSpec { cidr: String::new(), first_dynamic_address: String::new(), dns_servers: Vec::new(), mtu: None };
    let matches = api.list::<Network>("/networks")?.into_iter().filter(|it| it.name == wanted || it.id == wanted);
    Ok(matches.map(|it| Resource::ready(it.id, &it.name, Spec::Network(spec.clone()))).collect())
}
