//! The resources that the cloud controller and Cinder's CSI driver made. Both write the cluster's unique name on each
//! resource, and only an exact match of that name counts.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Leftover, LeftoverKind, Owner};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::address::{FLOATING_IPS, FloatingIp};
use super::firewall::GROUPS;
use super::interface::{PORTS, Port};
use super::load_balancer::{self, Balancer};
use super::marks::Marks;
use super::network::NETWORKS;
use super::volume::{self, Volume};
use super::{Collection, Described, Object, unique_name};
use crate::api::{Api, Service};

const SERVICE_PREFIX: &str = "kube_service_";
const ADDRESS_PREFIX: &str = "Floating IP for Kubernetes external service ";
const VOLUME_CLUSTER: &str = "cinder.csi.openstack.org/cluster";
const CLAIM_NAMESPACE: &str = "csi.storage.k8s.io/pvc/namespace";
const CLAIM_NAME: &str = "csi.storage.k8s.io/pvc/name";

#[derive(Deserialize)]
struct Group {
    id: String,
    name: String,
    description: Option<String>,
}

pub fn list(api: &Api, owner: &Owner) -> Result<Vec<Leftover>> {
    let cluster = &unique_name(owner);
    let project = &[("project_id", &*api.session.project_id)];
    let listed = load_balancer::all(api);
    let addresses: Vec<FloatingIp> = FLOATING_IPS.having(api, project)?;
    let balancers = match listed {
        Ok(balancers) => balancers,
        Err(error) => match port_of_possible_balancer(api, owner, &addresses)? {
            Some(port) => return Err(blocked_by(&port, error)),
            None => Vec::new(),
        },
    };
    let balancers: Vec<_> = balancers.iter().filter_map(|it| Some((service_of(it, cluster)?, it))).collect();
    let groups: Vec<Group> = GROUPS.having(api, project)?;
    let volumes = volume::having(api, &json!({VOLUME_CLUSTER: cluster}).to_string())?;

    let mut leftovers = Vec::new();
    for (service, balancer) in balancers {
        let own = addresses.iter().filter(|address| goes_with(address, balancer, &service, cluster));
        leftovers.extend(own.map(|it| leftover(&it.id, &it.floating_ip_address, LeftoverKind::Address)));
        leftovers.push(leftover(&balancer.id, &service, LeftoverKind::LoadBalancer));
    }
    leftovers.extend(groups.iter().filter_map(|group| firewall(group, cluster)));
    leftovers.extend(volumes.iter().filter(|volume| volume.metadata[VOLUME_CLUSTER] == *cluster).map(claim));
    Ok(leftovers)
}

/// Where Octavia cannot be read, Neutron tells whether the cluster may have a load balancer. Each has a port, which is
/// on the nodes' network or has a floating IP from the cluster's controller.
fn port_of_possible_balancer(api: &Api, owner: &Owner, addresses: &[FloatingIp]) -> Result<Option<Port>> {
    let (cluster, marks) = (unique_name(owner), Marks(owner.clone()));
    let is_own = |description: Option<&str>| description.and_then(|text| marks.key_in_description(text)).is_some();
    let project = &[("project_id", &*api.session.project_id)];
    let ports: Vec<Port> = PORTS.having(api, project)?;
    let networks: Vec<Object> = NETWORKS.having(api, project)?;
    // A network of the user's own is known by the cluster's ports on it.
    let made = networks.into_iter().filter(|it| is_own(it.description.as_deref())).map(|network| network.id);
    let joined = ports.iter().filter(|port| is_own(port.description())).map(|port| port.network_id.clone());
    let networks: Vec<String> = made.chain(joined).collect();

    Ok(ports.into_iter().find(|port| {
        let address = addresses.iter().find(|address| address.port_id.as_ref() == Some(&port.id));
        match address.and_then(made_for) {
            Some((_, maker)) if maker == cluster => !port.is_in_machine(),
            Some(_) => false,
            None => port.is_of_load_balancer() && networks.contains(&port.network_id),
        }
    }))
}

fn blocked_by(port: &Port, error: Error) -> Error {
    let message = format!("{}; the {port} may be that of a Service's load balancer", error.message);
    let hint = error.hint.clone().unwrap_or("try again when Octavia answers".into());
    Error { message, ..error }.with_hint(hint)
}

/// The Service and the cluster that a controller made the address for.
fn made_for(address: &FloatingIp) -> Option<(&str, &str)> {
    address.description.as_ref()?.strip_prefix(ADDRESS_PREFIX)?.split_once(" from cluster ")
}

fn leftover(id: &str, name: &str, kind: LeftoverKind) -> Leftover {
    Leftover { id: id.to_owned(), name: name.to_owned(), kind }
}

/// The Service that this cluster's controller made the load balancer for, as `namespace/name`. Each Service that shares
/// a load balancer tags it. Like the controller, rke2w leaves alone one that another cluster uses.
fn service_of(balancer: &Balancer, cluster: &str) -> Option<String> {
    let ours = format!("{SERVICE_PREFIX}{cluster}_");
    let service = balancer.name.as_ref()?.strip_prefix(&ours)?;
    let is_shared =
        balancer.tags.iter().flatten().any(|tag| tag.starts_with(SERVICE_PREFIX) && !tag.starts_with(&ours));
    (!is_shared).then(|| service.replacen('_', "/", 1))
}

/// Whether the address should be deleted with the load balancer. The annotation `keep-floatingip` leaves no trace in
/// the cloud. A kept address shows only by having outlived its Service: it leads nowhere, or to another Service's load
/// balancer.
fn goes_with(address: &FloatingIp, balancer: &Balancer, service: &str, cluster: &str) -> bool {
    made_for(address) == Some((service, cluster))
        && address.port_id.is_some()
        && address.port_id == balancer.vip_port_id
}

fn firewall(group: &Group, cluster: &str) -> Option<Leftover> {
    let rest = group.description.as_ref()?.strip_prefix("Security Group for ")?;
    let (service, maker) = rest.split_once(" Service LoadBalancer in cluster ")?;
    (maker == cluster && group.name.starts_with("lb-sg-")).then(|| leftover(&group.id, service, LeftoverKind::Firewall))
}

fn claim(volume: &Volume) -> Leftover {
    let name = match [CLAIM_NAMESPACE, CLAIM_NAME].map(|key| volume.metadata[key].as_str()) {
        [Some(namespace), Some(name)] => format!("{namespace}/{name}"),
        _ => volume.name.clone().unwrap_or_else(|| volume.id.clone()),
    };
    leftover(&volume.id, &name, LeftoverKind::Volume(volume.spec()))
}

pub fn delete(api: &Api, Leftover { id, name, kind }: &Leftover) -> Result<Deletion> {
    let call = |service, noun| api.call(service, format!("delete the {noun} {name}"));
    let in_neutron = |Collection { path, noun, .. }| {
        call(Service::Network, noun).delete(&format!("{path}/{id}")).map(|_| Deletion::Done)
    };
    match kind {
        LeftoverKind::LoadBalancer => load_balancer::remove(&call(Service::LoadBalancer, "load balancer of"), id),
        LeftoverKind::Address => in_neutron(FLOATING_IPS),
        LeftoverKind::Firewall => in_neutron(GROUPS),
        LeftoverKind::Volume(_) => volume::remove(&call(Service::Volume, "volume of"), id),
    }
}
