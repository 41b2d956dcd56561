//! What the login can use.

use std::collections::{BTreeMap, BTreeSet};

use rke2w_sdk::Result;
use rke2w_sdk::driver::{Catalog, CatalogQuery, LiveFlavor};
use rke2w_sdk::resources::{NetworkReference, NetworkSpec, Resource, Spec};
use serde::Deserialize;

use crate::api::Api;
use crate::datacenter::Datacenter;
use crate::{flavor, image};

/// A Linux or Open vSwitch bridge, or a VNet of the SDN.
#[derive(Deserialize)]
pub struct Bridge {
    iface: String,
    /// Empty for a bridge that the login may not use, which Proxmox still lists if it has alternative names.
    #[serde(rename = "type", default)]
    pub kind: String,
}

pub fn read(api: &Api, query: &CatalogQuery) -> Result<Catalog> {
    let datacenter = Datacenter::read(api)?;
    let names: BTreeSet<_> = flavor::COMMON.into_iter().chain(query.flavors.iter().map(String::as_str)).collect();
    let flavors = names.into_iter().filter_map(|name| flavor::parse(name).ok());

    // The default storage is the one on the most hosts. Among those, it is the one with the most free space.
    let mut storages = BTreeMap::<&String, (usize, u64)>::new();
    for storage in datacenter.storages_for("images") {
        let (hosts, room) = storages.entry(&storage.name).or_insert((0, u64::MAX));
        (*hosts, *room) = (*hosts + 1, storage.free_bytes().min(*room));
    }
    Ok(Catalog {
        flavors: flavors.map(|flavor| LiveFlavor { id: flavor.name.clone(), flavor }).collect(),
        images: image::list(api, &datacenter, &query.images)?,
        external_networks: Vec::new(),
        // Hosts that are down are included, or an outage would move the nodes of the other hosts.
        zones: datacenter.hosts.iter().map(|host| host.name.clone()).collect(),
        volume_types: storages.keys().copied().cloned().collect(),
        default_volume_type: storages.iter().max_by_key(|(_, rank)| **rank).map(|(name, _)| (*name).clone()),
        key_pairs: Vec::new(),
    })
}

pub fn bridge(api: &Api, host: &str, name: &str) -> Result<Option<Bridge>> {
    let bridges: Vec<Bridge> = api.get(&format!("/nodes/{host}/network?type=any_bridge"))?;
    Ok(bridges.into_iter().find(|bridge| bridge.iface == name && !bridge.kind.is_empty()))
}

/// Proxmox does not know the subnet behind a bridge, so the subnet is returned as the user wrote it.
pub fn find_bridge(api: &Api, NetworkReference { network, subnet }: NetworkReference) -> Result<Vec<Resource>> {
    for host in Datacenter::read(api)?.online_hosts() {
        if bridge(api, &host.name, &network)?.is_some() {
            let cidr = subnet.filter(|subnet| subnet.contains('/')).unwrap_or_default();
            let spec = NetworkSpec { cidr, first_dynamic_address: String::new(), dns_servers: Vec::new(), mtu: None };
            return Ok(vec![Resource::ready(network.clone(), &network, Spec::Network(spec))]);
        }
    }
    Ok(Vec::new())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{api, script};

    #[test]
    fn a_bridge_with_no_type_is_forbidden_and_hides_no_other() {
        let listed = json!([{ "iface": "vmbr1", "altnames": ["lan"] }, { "iface": "vmbr0", "type": "bridge" }]);
        let is_usable = |name| {
            let script = script([("GET /nodes/h/network?type=any_bridge", listed.clone())]);
            bridge(&api(&script), "h", name).unwrap().is_some()
        };
        assert_eq!(["vmbr0", "vmbr1"].map(is_usable), [true, false]);
    }
}
