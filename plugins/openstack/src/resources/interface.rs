//! Neutron's ports.

use std::fmt;

use rke2w_sdk::Result;
use rke2w_sdk::resources::{InterfaceSpec, Resource, Spec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, Collection, Described, NetworkId, ready};
use crate::api::Service;

pub const PORTS: Collection = Collection { path: "/ports", member: "ports", noun: "port" };

#[derive(Deserialize)]
pub struct Port {
    pub id: String,
    name: String,
    description: Option<String>,
    network_id: String,
    device_owner: String,
    fixed_ips: Vec<FixedIp>,
    port_security_enabled: Option<bool>,
    #[serde(default)]
    security_groups: Vec<String>,
    #[serde(default)]
    allowed_address_pairs: Vec<AddressPair>,
}

#[derive(Deserialize)]
struct FixedIp {
    subnet_id: String,
    ip_address: String,
}

#[derive(Deserialize)]
struct AddressPair {
    ip_address: String,
}

impl Described for Port {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

impl Port {
    /// The very ID that the network is listed with.
    pub fn network(&self) -> String {
        let id =
            NetworkId { network: &self.network_id, subnet: self.fixed_ips.first().map(|ip| ip.subnet_id.as_str()) };
        id.to_string()
    }

    pub fn is_router_interface(&self) -> bool {
        matches!(
            self.device_owner.as_str(),
            "network:router_interface"
                | "network:router_interface_distributed"
                | "network:ha_router_replicated_interface"
        )
    }

    /// Whether it serves DHCP or metadata, so that Neutron deletes it unasked.
    pub fn goes_with_network(&self) -> bool {
        matches!(self.device_owner.as_str(), "network:dhcp" | "network:distributed")
    }

    /// Always ready: a port stays `DOWN` while no machine uses it.
    fn into_resource(self, key: &str) -> Resource {
        let pairs = self.allowed_address_pairs.iter();
        let spec = InterfaceSpec {
            network: self.network(),
            address: self.fixed_ips.first().map(|ip| ip.ip_address.clone()),
            filtered: self.port_security_enabled.unwrap_or(true),
            shared_addresses: pairs.map(|pair| pair.ip_address.clone()).collect(),
            firewalls: self.security_groups,
        };
        ready(self.id, key, Spec::Interface(spec))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "port {}", self.id)?;
        if !self.name.is_empty() {
            write!(formatter, " {:?}", self.name)?;
        }
        if !self.device_owner.is_empty() {
            write!(formatter, " of {}", self.device_owner)?;
        }
        Ok(())
    }
}

/// Anybody's ports that have an ID in a field.
pub fn ports_with(cluster: &Cluster, field: &str, id: &str) -> Result<Vec<Port>> {
    let call = cluster.api.call(Service::Network, "list ports");
    call.list(&format!("{}?{field}={id}", PORTS.path), PORTS.member)
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let ports = cluster.list_in_neutron::<Port>(&PORTS)?.into_iter();
    Ok(ports.map(|(key, port)| port.into_resource(&key)).collect())
}

/// The groups are named even when there are none: a port that is silent gets `default`.
fn filtering(spec: &InterfaceSpec) -> Value {
    let pairs = spec.shared_addresses.iter();
    json!({
        "port_security_enabled": spec.filtered,
        "security_groups": spec.firewalls,
        "allowed_address_pairs": pairs.map(|address| json!({"ip_address": address})).collect::<Value>(),
    })
}

pub fn create(cluster: &Cluster, key: &str, spec: &InterfaceSpec) -> Result<Resource> {
    let id = NetworkId::parse(&spec.network);
    let mut fixed_ip = json!({"subnet_id": id.require_subnet()?});
    if let Some(address) = &spec.address {
        fixed_ip["ip_address"] = address.as_str().into();
    }
    let mut fields = filtering(spec);
    fields["name"] = cluster.marks.name(key).into();
    fields["description"] = cluster.marks.description(key).into();
    fields["network_id"] = id.network.into();
    fields["fixed_ips"] = json!([fixed_ip]);

    let call = cluster.call(Service::Network, "create the port", key);
    let port: Port = call.post(PORTS.path, json!({"port": fields}))?.field("port")?;
    Ok(port.into_resource(key))
}

pub fn update(cluster: &Cluster, current: &Resource, spec: &InterfaceSpec) -> Result<Resource> {
    let call = cluster.call(Service::Network, "update the port", &current.key);
    let path = format!("{}/{}", PORTS.path, current.id);
    let port: Port = call.put(&path, json!({"port": filtering(spec)}))?.field("port")?;
    Ok(port.into_resource(&current.key))
}
