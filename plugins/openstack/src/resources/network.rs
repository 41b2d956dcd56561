//! A Neutron network with its one subnet.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, NetworkReference, NetworkSpec, Resource, Spec, Status};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, Collection, Described, half_made, interface, ready};
use crate::api::{Api, Service};

pub const NETWORKS: Collection = Collection { path: "/networks", member: "networks", noun: "network" };
const SUBNETS: Collection = Collection { path: "/subnets", member: "subnets", noun: "subnet" };

/// The engine's ID of a network: `<network>/<subnet>`. The add-ons need both IDs, and are supplied with no network
/// access.
#[derive(Clone, Copy)]
pub struct NetworkId<'a> {
    pub network: &'a str,
    /// None for a public network, and while a network is incomplete.
    pub subnet: Option<&'a str>,
}

impl<'a> NetworkId<'a> {
    pub fn parse(id: &'a str) -> Self {
        let (network, subnet) = match id.split_once('/') {
            Some((network, subnet)) => (network, Some(subnet)),
            None => (id, None),
        };
        Self { network, subnet }
    }

    pub fn require_subnet(self) -> Result<&'a str> {
        self.subnet.ok_or_else(|| {
            Error::invalid(format!("the network {self} has no subnet")).with_hint("run the same command again")
        })
    }
}

impl fmt::Display for NetworkId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.subnet {
            Some(subnet) => write!(formatter, "{}/{subnet}", self.network),
            None => formatter.write_str(self.network),
        }
    }
}

#[derive(Deserialize)]
struct Network {
    id: String,
    #[serde(default)]
    name: String,
    description: Option<String>,
    mtu: Option<u32>,
    port_security_enabled: Option<bool>,
}

#[derive(Deserialize)]
struct Subnet {
    id: String,
    #[serde(default)]
    name: String,
    description: Option<String>,
    network_id: String,
    cidr: String,
    gateway_ip: Option<String>,
    allocation_pools: Vec<Pool>,
    dns_nameservers: Vec<String>,
}

#[derive(Deserialize)]
struct Pool {
    start: String,
}

impl Described for Network {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

impl Described for Subnet {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

fn resource(key: &str, network: &str, mtu: Option<u32>, subnet: Option<&Subnet>) -> Resource {
    let id = NetworkId { network, subnet: subnet.map(|subnet| subnet.id.as_str()) };
    let pool = subnet.and_then(|subnet| subnet.allocation_pools.first());
    let spec = NetworkSpec {
        cidr: subnet.map(|it| it.cidr.clone()).unwrap_or_default(),
        first_dynamic_address: pool.map(|it| it.start.clone()).unwrap_or_default(),
        dns_servers: subnet.map(|it| it.dns_nameservers.clone()).unwrap_or_default(),
        mtu,
    };
    Resource {
        status: subnet.map_or(Status::Incomplete, |_| Status::Ready),
        ..ready(id.to_string(), key, Spec::Network(spec))
    }
}

fn find_subnet<'a>(subnets: &'a [(String, Subnet)], network: &str) -> Option<&'a Subnet> {
    let mut subnets = subnets.iter().map(|(_, subnet)| subnet);
    subnets.find(|subnet| subnet.network_id == network)
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let networks = cluster.list_in_neutron::<Network>(&NETWORKS)?;
    if networks.is_empty() {
        return Ok(Vec::new());
    }
    let subnets = cluster.list_in_neutron(&SUBNETS)?;
    let convert = |(key, network): &(String, Network)| {
        resource(key, &network.id, network.mtu, find_subnet(&subnets, &network.id))
    };
    Ok(networks.iter().map(convert).collect())
}

/// Searches all projects, because another project may share a network with this one.
pub fn find(api: &Api, reference: &NetworkReference) -> Result<Vec<Resource>> {
    let is_meant = |subnet: &&Subnet| {
        let names = [&subnet.id, &subnet.name, &subnet.cidr];
        !subnet.cidr.contains(':') && reference.subnet.as_ref().is_none_or(|wanted| names.contains(&wanted))
    };
    let mut found = Vec::new();
    for Network { id, name, mtu, .. } in NETWORKS.called(api, &[], &reference.network)? {
        let subnets: Vec<Subnet> = SUBNETS.having(api, &[("network_id", &id)])?;
        found.extend(subnets.iter().filter(is_meant).map(|subnet| Resource {
            detail: subnet.gateway_ip.clone().map_or(Detail::None, Detail::Gateway),
            ..resource(&name, &id, mtu, Some(subnet))
        }));
    }
    match (NetworkId::parse(&reference.network), &reference.subnet) {
        // The reference may be a `<network>/<subnet>` ID from this driver.
        (NetworkId { network, subnet: Some(subnet) }, None) if found.is_empty() => {
            find(api, &NetworkReference { network: network.into(), subnet: Some(subnet.into()) })
        }
        _ => Ok(found),
    }
}

/// Finds a public network without reading its subnets. They may be hidden, and nothing needs them.
pub fn find_public(api: &Api, name: &str) -> Result<Vec<Resource>> {
    let convert = |it: Network| Resource { status: Status::Ready, ..resource(&it.name, &it.id, it.mtu, None) };
    Ok(NETWORKS.called(api, &[], name)?.into_iter().map(convert).collect())
}

/// Whether port security is off by default for ports on this network.
pub fn is_unfiltered(api: &Api, id: &str) -> Result<bool> {
    let found: Vec<Network> = NETWORKS.having(api, &[("id", NetworkId::parse(id).network)])?;
    Ok(found.iter().any(|network| network.port_security_enabled == Some(false)))
}

pub fn create(cluster: &Cluster, key: &str, spec: &NetworkSpec) -> Result<Resource> {
    let subnet = subnet_fields(cluster, key, spec)?;
    let mut fields = json!({
        "name": cluster.marks.name(key),
        "description": cluster.marks.description(key),
    });
    if let Some(mtu) = spec.mtu {
        fields["mtu"] = mtu.into();
    }
    let call = cluster.call(Service::Network, "create the network", key);
    let network: Network = call.post(NETWORKS.path, json!({"network": fields}))?.field("network")?;
    let subnet = create_subnet(cluster, key, &network.id, subnet).map_err(half_made)?;
    Ok(resource(key, &network.id, network.mtu, Some(&subnet)))
}

pub fn update(cluster: &Cluster, current: &Resource, spec: &NetworkSpec) -> Result<Resource> {
    let (key, id) = (&current.key, NetworkId::parse(&current.id));
    let subnet_id = match id.subnet {
        Some(subnet) => Some(subnet.to_owned()),
        // An earlier attempt may have created the subnet.
        None => find_subnet(&cluster.list_in_neutron(&SUBNETS)?, id.network).map(|it| it.id.clone()),
    };
    let subnet = match subnet_id {
        Some(subnet) => {
            let body = json!({"subnet": {"dns_nameservers": spec.dns_servers}});
            let call = cluster.call(Service::Network, "set the resolvers of the subnet", key);
            call.put(&format!("{}/{subnet}", SUBNETS.path), body)?.field("subnet")?
        }
        None => create_subnet(cluster, key, id.network, subnet_fields(cluster, key, spec)?)?,
    };
    let mtu = match &current.spec {
        Spec::Network(listed) => listed.mtu,
        _ => None,
    };
    Ok(resource(key, id.network, mtu, Some(&subnet)))
}

fn subnet_fields(cluster: &Cluster, key: &str, spec: &NetworkSpec) -> Result<Value> {
    let cidr: Ipv4Net =
        (spec.cidr.parse()).map_err(|_| Error::invalid(format!("{} is not an IPv4 CIDR", spec.cidr)))?;
    let last = Ipv4Addr::from_bits(cidr.broadcast().to_bits().saturating_sub(1));
    // The gateway is the first address unless another is named.
    Ok(json!({
        "name": cluster.marks.name(key),
        "description": cluster.marks.description(key),
        "ip_version": 4,
        "cidr": spec.cidr,
        "allocation_pools": [{"start": spec.first_dynamic_address, "end": last.to_string()}],
        "dns_nameservers": spec.dns_servers,
    }))
}

fn create_subnet(cluster: &Cluster, key: &str, network: &str, mut fields: Value) -> Result<Subnet> {
    fields["network_id"] = network.into();
    let call = cluster.call(Service::Network, "create the subnet", key);
    call.post(SUBNETS.path, json!({"subnet": fields}))?.field("subnet")
}

/// Neutron deletes the subnet and the DHCP ports with the network.
pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let network = NetworkId::parse(&current.id).network;
    let call = cluster.call(Service::Network, "delete the network", &current.key);
    match call.delete(&format!("{}/{network}", NETWORKS.path)) {
        Ok(_) => Ok(Deletion::Done),
        Err(error) if error.kind == ErrorKind::InUse => Err(name_blockers(cluster, network, error)),
        Err(error) => Err(error),
    }
}

/// Adds the ports that block the deletion to the error, because Neutron does not always name them.
fn name_blockers(cluster: &Cluster, network: &str, mut error: Error) -> Error {
    let ports = interface::ports_with(cluster, "network_id", network).unwrap_or_default();
    let blockers: Vec<String> =
        (ports.iter()).filter(|port| !port.goes_with_network()).map(ToString::to_string).collect();
    if blockers.is_empty() {
        return error;
    }
    error.message += &format!(" It still has: {}", blockers.join(", "));
    error.with_hint("delete those ports, or what they belong to, and run the same command again")
}
