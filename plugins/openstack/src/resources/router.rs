//! A Neutron router with its gateway and its interface on the subnet.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Resource, RouterSpec, Spec, Status};
use rke2w_sdk::{ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::interface::{self, Port};
use super::{Cluster, Collection, Created, Described, NetworkId, half_made, network, ready};
use crate::api::{Service, unless};

const ROUTERS: Collection = Collection { path: "/routers", member: "routers", noun: "router" };

#[derive(Deserialize)]
struct Router {
    id: String,
    description: Option<String>,
    status: String,
    external_gateway_info: Option<Gateway>,
}

#[derive(Deserialize)]
struct Gateway {
    network_id: String,
}

impl Described for Router {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

fn resource(id: String, key: &str, spec: RouterSpec) -> Resource {
    let status = match (&spec.network, &spec.external_network) {
        (Some(_), Some(_)) => Status::Ready,
        _ => Status::Incomplete,
    };
    Resource { status, ..ready(id, key, Spec::Router(spec)) }
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let mut resources = Vec::new();
    for (key, router) in cluster.list_in_neutron::<Router>(&ROUTERS)? {
        let spec = RouterSpec {
            network: attached_network(cluster, &router.id)?,
            external_network: router.external_gateway_info.map(|it| it.network_id),
        };
        let mut resource = resource(router.id, &key, spec);
        if router.status == "ERROR" {
            resource.status = Status::Failed("Neutron reports the router in ERROR".into());
        }
        resources.push(resource);
    }
    Ok(resources)
}

fn interfaces(cluster: &Cluster, router: &str) -> Result<Vec<Port>> {
    let mut ports = interface::ports_with(cluster, "device_id", router)?;
    ports.retain(Port::is_router_interface);
    Ok(ports)
}

fn attached_network(cluster: &Cluster, router: &str) -> Result<Option<String>> {
    let mut networks: Vec<String> = interfaces(cluster, router)?.iter().map(Port::network).collect();
    // The user has attached networks of their own too.
    if networks.len() > 1 {
        let own = network::list(cluster)?;
        networks.retain(|id| own.iter().any(|network| network.id == *id));
    }
    Ok(networks.pop())
}

fn gateway(network: &str) -> Value {
    json!({"network_id": network})
}

pub fn create(cluster: &Cluster, key: &str, spec: RouterSpec) -> Result<Resource> {
    let mut fields = json!({
        "name": cluster.marks.name(key),
        "description": cluster.marks.description(key),
    });
    if let Some(network) = &spec.external_network {
        fields["external_gateway_info"] = gateway(network);
    }
    let call = cluster.call(Service::Network, "create the router", key);
    let Created { id } = call.post(ROUTERS.path, json!({"router": fields}))?.field("router")?;
    if let Some(network) = &spec.network {
        attach(cluster, key, &id, network).map_err(half_made)?;
    }
    Ok(resource(id, key, spec))
}

pub fn update(cluster: &Cluster, current: &Resource, spec: RouterSpec) -> Result<Resource> {
    let Resource { id, key, .. } = current;
    let has_gateway = matches!(
        &current.spec,
        Spec::Router(listed) if listed.external_network == spec.external_network
    );
    if let (false, Some(network)) = (has_gateway, &spec.external_network) {
        let body = json!({"router": {"external_gateway_info": gateway(network)}});
        let call = cluster.call(Service::Network, "set the gateway of the router", key);
        call.put(&format!("{}/{id}", ROUTERS.path), body)?;
    }
    // Neutron refuses to attach a subnet twice.
    if let Some(network) = &spec.network
        && interfaces(cluster, id)?.iter().all(|port| port.network() != *network)
    {
        attach(cluster, key, id, network)?;
    }
    Ok(resource(id.clone(), key, spec))
}

fn attach(cluster: &Cluster, key: &str, router: &str, network: &str) -> Result<()> {
    let body = json!({"subnet_id": NetworkId::parse(network).require_subnet()?});
    let call = cluster.call(Service::Network, "attach the subnet to the router", key);
    call.put(&format!("{}/{router}/add_router_interface", ROUTERS.path), body)?;
    Ok(())
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let call = cluster.call(Service::Network, "detach the router", &current.key);
    let path = format!("{}/{}/remove_router_interface", ROUTERS.path, current.id);
    for port in interfaces(cluster, &current.id)? {
        unless(&[ErrorKind::NotFound], call.put(&path, json!({"port_id": port.id})))?;
    }
    cluster.delete_in_neutron(&ROUTERS, current)
}
