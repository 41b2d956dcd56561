//! Neutron's ports.

use std::fmt;

use rke2w_sdk::resources::{Detail, InterfaceSpec, Resource, Spec};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Cluster, Collection, Described, NetworkId, network, ready};
use crate::api::{Api, Reply, Service};

pub const PORTS: Collection = Collection { path: "/ports", member: "ports", noun: "port" };
/// Ends the description of a port on a public network, whose ID names no subnet.
const ANY_SUBNET: &str = " subnet=any";
const DISTRIBUTED_ROUTER: &str = "network:router_interface_distributed";

#[derive(Deserialize)]
pub struct Port {
    pub id: String,
    name: String,
    description: Option<String>,
    pub network_id: String,
    device_owner: String,
    #[serde(default)]
    device_id: String,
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
    /// The ID of the port's network, in the same form as in a listing of networks.
    pub fn network(&self) -> String {
        let is_public = self.description().is_some_and(|text| text.ends_with(ANY_SUBNET));
        let subnet = self.ipv4().filter(|_| !is_public).map(|ip| ip.subnet_id.as_str());
        NetworkId { network: &self.network_id, subnet }.to_string()
    }

    pub fn address(&self) -> Option<&str> {
        self.ipv4().map(|ip| ip.ip_address.as_str())
    }

    fn ipv4(&self) -> Option<&FixedIp> {
        self.fixed_ips.iter().find(|ip| !ip.ip_address.contains(':'))
    }

    pub fn is_router_interface(&self) -> bool {
        matches!(
            self.device_owner.as_str(),
            "network:router_interface" | DISTRIBUTED_ROUTER | "network:ha_router_replicated_interface"
        )
    }

    pub fn is_in_machine(&self) -> bool {
        self.device_owner.starts_with("compute:") && !self.device_id.is_empty()
    }

    /// Whether Octavia, or its OVN provider, made the port to hold a load balancer's address.
    pub fn is_of_load_balancer(&self) -> bool {
        self.device_id.starts_with("lb-") || ["octavia-lb-", "ovn-lb-vip-"].iter().any(|it| self.name.starts_with(it))
    }

    /// Whether the port serves DHCP or metadata, so that Neutron deletes it with its network.
    pub fn goes_with_network(&self) -> bool {
        matches!(self.device_owner.as_str(), "network:dhcp" | "network:distributed")
    }

    /// Always ready: a port stays `DOWN` while no machine uses it.
    fn into_resource(self, key: &str) -> Resource {
        let (is_in_machine, pairs) = (self.is_in_machine(), self.allowed_address_pairs.iter());
        let spec = InterfaceSpec {
            network: self.network(),
            address: self.address().map(str::to_owned),
            filtered: self.port_security_enabled.unwrap_or(true),
            shared_addresses: pairs.map(|pair| pair.ip_address.clone()).collect(),
            firewalls: self.security_groups,
        };
        let detail = if is_in_machine { Detail::AttachedTo(self.device_id) } else { Detail::None };
        Resource { detail, ..ready(self.id, key, Spec::Interface(spec)) }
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

/// The ports of any owner that have `id` in `field`.
pub fn ports_with(cluster: &Cluster, field: &str, id: &str) -> Result<Vec<Port>> {
    PORTS.having(&cluster.api, &[(field, id)])
}

/// Whether one of the project's routers is distributed in the way of ML2/OVS. Only its ports tell a member: the router's
/// own flag is for administrators, and the extension `dvr` is on by default in clouds that do not use it.
pub fn has_distributed_router(api: &Api) -> Result<bool> {
    let filters = [("project_id", &*api.session.project_id), ("device_owner", DISTRIBUTED_ROUTER)];
    Ok(PORTS.having::<Port>(api, &filters)?.iter().any(|port| port.device_owner == DISTRIBUTED_ROUTER))
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let ports = cluster.list_in_neutron::<Port>(&PORTS)?.into_iter();
    Ok(ports.map(|(key, port)| port.into_resource(&key)).collect())
}

/// The security groups are named even when there are none, because a port that omits the field gets `default`.
fn with_groups(mut fields: Value, spec: &InterfaceSpec) -> Value {
    fields["security_groups"] = json!(spec.firewalls);
    fields
}

fn with_filtering(fields: Value, spec: &InterfaceSpec) -> Value {
    let mut all = with_groups(fields, spec);
    all["port_security_enabled"] = spec.filtered.into();
    all["allowed_address_pairs"] = spec.shared_addresses.iter().map(|address| json!({"ip_address": address})).collect();
    all
}

/// Sends a port's `fields` with its filtering.
fn send_filtered<'a>(
    cluster: &Cluster,
    spec: &InterfaceSpec,
    fields: Value,
    send: impl Fn(Value) -> Result<Reply<'a>>,
) -> Result<Port> {
    let refusal = match send(json!({"port": with_filtering(fields.clone(), spec)})) {
        Err(error) if error.kind == ErrorKind::Forbidden => error,
        reply => return reply?.field("port"),
    };
    // Only a network's owner may set port security and address pairs, even to the values that they already have.
    let owners_only = |what: &str, way: &str| format!("only a network's owner may {what}: {way}");
    if !spec.filtered && !network::is_unfiltered(&cluster.api, &spec.network)? {
        let way = "run `rke2w destroy`, and build with `security_groups: true` and the quota for them, or on a network of the project's own";
        return Err(refusal.with_hint(owners_only("turn port security off", way)));
    }
    if !spec.shared_addresses.is_empty() {
        let way = "set `load_balancers: { api: true }`, which needs no VIP";
        return Err(refusal.with_hint(owners_only("let ports share an address", way)));
    }
    let chooses_address = fields["fixed_ips"][0]["ip_address"].is_string();
    match send(json!({"port": with_groups(fields, spec)})) {
        Err(error) if error.kind == ErrorKind::Forbidden && chooses_address => {
            Err(error.with_hint(owners_only("choose a port's address", "leave `network.vip` out")))
        }
        reply => reply?.field("port"),
    }
}

/// The fields that can be set only when a port is created.
fn fixed_fields(cluster: &Cluster, key: &str, spec: &InterfaceSpec) -> Value {
    let id = NetworkId::parse(&spec.network);
    let remark = id.subnet.map_or(ANY_SUBNET, |_| "");
    let mut fields = json!({
        "name": cluster.marks.name(key),
        "description": cluster.marks.description(key) + remark,
        "network_id": id.network,
    });
    let wishes = [("subnet_id", id.subnet), ("ip_address", spec.address.as_deref())].into_iter();
    let fixed_ip: Map<_, _> = wishes.filter_map(|(name, wish)| Some((name.into(), wish?.into()))).collect();
    if !fixed_ip.is_empty() {
        fields["fixed_ips"] = json!([fixed_ip]);
    }
    fields
}

pub fn create(cluster: &Cluster, key: &str, spec: &InterfaceSpec) -> Result<Resource> {
    let (call, fields) = (cluster.call(Service::Network, "create the port", key), fixed_fields(cluster, key, spec));
    Ok(send_filtered(cluster, spec, fields, |body| call.post(PORTS.path, body))?.into_resource(key))
}

/// Neutron creates all ports or none. If it refuses them on another project's network, [`create`] handles each.
pub fn create_together(cluster: &Cluster, wanted: &[(&str, &InterfaceSpec)]) -> Result<Vec<Resource>> {
    let ports: Value =
        wanted.iter().map(|(key, spec)| with_filtering(fixed_fields(cluster, key, spec), spec)).collect();
    let call = cluster.api.call(Service::Network, format!("create {} ports", wanted.len()));
    let ports: Vec<Port> = call.post(PORTS.path, json!({"ports": ports}))?.field("ports")?;
    let finish = |port: Port| {
        let key = cluster.marks.key_in_description(port.description()?)?;
        let &(_, spec) = wanted.iter().find(|(asked, _)| *asked == key)?;
        // Until 2023, Neutron silently dropped address pairs from a bulk request (Neutron bug 2003553).
        let lacks_pairs = port.allowed_address_pairs.len() < spec.shared_addresses.len();
        let made = port.into_resource(&key);
        Some(if lacks_pairs { update(cluster, &made, spec).map_err(as_doubtful) } else { Ok(made) })
    };
    ports.into_iter().filter_map(finish).collect()
}

/// The ports exist by now, so a later failure must not look like a refusal to create them.
fn as_doubtful(error: Error) -> Error {
    Error { kind: ErrorKind::OutcomeUnknown, ..error }
}

pub fn update(cluster: &Cluster, current: &Resource, spec: &InterfaceSpec) -> Result<Resource> {
    let call = cluster.call(Service::Network, "update the port", &current.key);
    let path = format!("{}/{}", PORTS.path, current.id);
    Ok(send_filtered(cluster, spec, json!({}), |body| call.put(&path, body))?.into_resource(&current.key))
}
