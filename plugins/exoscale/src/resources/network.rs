//! A managed private network.

use ipnet::Ipv4Net;
use rke2w_sdk::resources::{NetworkReference, NetworkSpec, Resource, Spec};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::labels::{self, Labels};
use super::{Cluster, path};
use crate::api::Api;

pub const PATH: &str = "/private-network";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Network {
    id: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    start_ip: String,
    #[serde(default)]
    netmask: String,
    #[serde(default)]
    options: Options,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Options {
    #[serde(default)]
    dns_servers: Vec<String>,
}

impl Network {
    /// The network's CIDR. An unmanaged network has none.
    fn cidr(&self) -> Option<String> {
        Some(Ipv4Net::with_netmask(self.start_ip.parse().ok()?, self.netmask.parse().ok()?).ok()?.trunc().to_string())
    }

    fn into_resource(self, key: &str) -> Resource {
        let spec = NetworkSpec {
            cidr: self.cidr().unwrap_or_default(),
            first_dynamic_address: self.start_ip,
            dns_servers: self.options.dns_servers,
            mtu: None,
        };
        Resource::ready(self.id, key, Spec::Network(spec))
    }
}

fn all(api: &Api) -> Result<impl Iterator<Item = Network> + use<>> {
    Ok(api.list(PATH, "private-networks")?.into_iter())
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let own = |network: Network| labels::key_in(&network.labels, &cluster.owner).map(|key| network.into_resource(&key));
    Ok(all(&cluster.api)?.filter_map(own).collect())
}

pub fn find(api: &Api, reference: &NetworkReference) -> Result<Vec<Resource>> {
    let matches = |it: &Network| {
        [&it.id, &it.name].contains(&&reference.network)
            && it.cidr().is_some_and(|cidr| reference.subnet.as_ref().is_none_or(|subnet| *subnet == cidr))
    };
    Ok(all(api)?.filter(matches).map(|it| (it.name.clone(), it)).map(|(name, it)| it.into_resource(&name)).collect())
}

pub fn create(cluster: &Cluster, key: &str, spec: &NetworkSpec) -> Result<Resource> {
    let subnet: Ipv4Net =
        spec.cidr.parse().map_err(|_| Error::invalid(format!("{} is not an IPv4 range", spec.cidr)))?;
    let mut body = json!({
        "name": cluster.name(key),
        "labels": labels::marks(&cluster.owner, key),
        "netmask": subnet.netmask(),
        "start-ip": spec.first_dynamic_address,
        // The last address is left to the DHCP server.
        "end-ip": subnet.hosts().nth_back(1),
    });
    if !spec.dns_servers.is_empty() {
        body["options"] = json!({ "dns-servers": spec.dns_servers });
    }
    Ok(cluster.make::<Network>(PATH, body)?.into_resource(key))
}

pub fn update(api: &Api, current: &Resource, spec: &NetworkSpec) -> Result<Resource> {
    let path = path(PATH, &current.id);
    api.change("PUT", &path, Some(json!({ "options": { "dns-servers": spec.dns_servers } })))?;
    Ok(api.get::<Network>(&path)?.into_resource(&current.key))
}
