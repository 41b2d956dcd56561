//! Neutron's floating IPs.

use rke2w_sdk::Result;
use rke2w_sdk::resources::{AddressSpec, Detail, Resource, Spec, Status};
use serde::Deserialize;
use serde_json::json;

use super::{Cluster, Collection, Described};
use crate::api::{Api, Service};

pub const FLOATING_IPS: Collection = Collection { path: "/floatingips", member: "floatingips", noun: "floating IP" };

#[derive(Deserialize)]
pub struct FloatingIp {
    pub id: String,
    pub description: Option<String>,
    status: String,
    pub floating_ip_address: String,
    floating_network_id: String,
    pub port_id: Option<String>,
}

impl Described for FloatingIp {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

impl FloatingIp {
    fn into_resource(self, key: &str) -> Resource {
        Resource {
            id: self.id,
            key: key.to_owned(),
            spec: Spec::Address(AddressSpec {
                external_network: self.floating_network_id,
                target: self.port_id,
                probe: None,
            }),
            // A floating IP that leads to a virtual IP address may work and yet stay `DOWN`.
            status: match self.status.as_str() {
                "ERROR" => Status::Failed("Neutron reports the floating IP in ERROR".into()),
                _ => Status::Ready,
            },
            detail: Detail::PublicIp(self.floating_ip_address),
        }
    }
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let ips = cluster.list_in_neutron::<FloatingIp>(&FLOATING_IPS)?.into_iter();
    Ok(ips.map(|(key, ip)| ip.into_resource(&key)).collect())
}

pub fn find(api: &Api, ip: &str) -> Result<Vec<Resource>> {
    let filters = [("project_id", &*api.session.project_id), ("floating_ip_address", ip)];
    let found: Vec<FloatingIp> = FLOATING_IPS.having(api, &filters)?;
    Ok(found.into_iter().map(|found| found.into_resource(ip)).collect())
}

pub fn create(cluster: &Cluster, key: &str, spec: &AddressSpec) -> Result<Resource> {
    let body = json!({"floatingip": {
        "description": cluster.marks.description(key),
        "floating_network_id": spec.external_network,
        "port_id": spec.target,
    }});
    let call = cluster.call(Service::Network, "create the floating IP", key);
    let ip: FloatingIp = call.post(FLOATING_IPS.path, body)?.field("floatingip")?;
    Ok(ip.into_resource(key))
}

pub fn update(cluster: &Cluster, current: &Resource, spec: &AddressSpec) -> Result<Resource> {
    let body = json!({"floatingip": {"port_id": spec.target}});
    let call = cluster.call(Service::Network, "move the floating IP", &current.key);
    let path = format!("{}/{}", FLOATING_IPS.path, current.id);
    let ip: FloatingIp = call.put(&path, body)?.field("floatingip")?;
    Ok(ip.into_resource(&current.key))
}
