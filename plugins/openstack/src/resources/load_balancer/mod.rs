//! Octavia's load balancers. Each listener has one pool, and each pool one health monitor.

mod change;
mod graph;
mod providers;
#[cfg(test)]
mod tests;

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::http::Repeat;
use rke2w_sdk::resources::{Detail, Listener, LoadBalancerSpec, Resource, Spec, Status};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use self::change::{Change, Members};
use self::graph::Graph;
pub use self::providers::{OVN, Providers};
use super::{Cluster, NetworkId, deletion};
use crate::api::{Api, Call, Service, unless};

const PATH: &str = "/lbaas/loadbalancers";

#[derive(Deserialize)]
pub struct Balancer {
    pub id: String,
    pub name: Option<String>,
    pub tags: Option<Vec<String>>,
    description: Option<String>,
    provisioning_status: String,
    vip_network_id: String,
    vip_subnet_id: Option<String>,
    vip_address: Option<String>,
    pub vip_port_id: Option<String>,
}

impl Balancer {
    /// Ignores `operating_status`, which describes the members: they may not have booted yet.
    fn status(&self) -> Status {
        match self.provisioning_status.as_str() {
            "ACTIVE" => Status::Ready,
            "ERROR" => Status::Failed(format!("Octavia reports the load balancer {} in ERROR", self.id)),
            word => Status::Pending(word.to_owned()),
        }
    }

    fn network(&self) -> String {
        NetworkId { network: &self.vip_network_id, subnet: self.vip_subnet_id.as_deref() }.to_string()
    }

    fn to_resource(&self, key: &str, listeners: Vec<Listener>) -> Resource {
        let spec = LoadBalancerSpec { network: self.network(), address: self.vip_address.clone(), listeners };
        Resource {
            id: self.id.clone(),
            key: key.to_owned(),
            spec: Spec::LoadBalancer(spec),
            status: self.status(),
            detail: self.vip_port_id.clone().map_or(Detail::None, Detail::Interface),
        }
    }
}

pub fn all(api: &Api) -> Result<Vec<Balancer>> {
    let path = format!("{PATH}?project_id={}", api.session.project_id);
    let mut balancers: Vec<Balancer> =
        api.call(Service::LoadBalancer, "list load balancers").list(&path, "loadbalancers")?;
    balancers.retain(|balancer| balancer.provisioning_status != "DELETED");
    Ok(balancers)
}

/// The number of load balancers in the whole project. Octavia reports the quota, but not its usage.
pub fn count(api: &Api) -> Result<usize> {
    Ok(all(api)?.len())
}

pub fn list(Cluster { api, marks }: &Cluster) -> Result<Vec<Resource>> {
    if !api.has(Service::LoadBalancer) {
        return Ok(Vec::new());
    }
    let own = |balancer: Balancer| Some((marks.key_in_description(balancer.description.as_deref()?)?, balancer));
    let (keys, balancers): (Vec<_>, Vec<_>) = all(api)?.into_iter().filter_map(own).unzip();
    let graph = Graph::read(api, &balancers)?;
    Ok(keys.iter().zip(&balancers).map(|(key, it)| it.to_resource(key, graph.to_listeners(&it.id))).collect())
}

pub fn create(cluster: &Cluster, key: &str, mut spec: LoadBalancerSpec) -> Result<Resource> {
    // Octavia may check an allow-list against an address that it has not chosen yet, answer 500 and leak the port. So a
    // later update adds such a listener, which is thus never open to everyone.
    spec.listeners.retain(|listener| spec.address.is_some() || listener.allowed.is_empty());
    let name = cluster.marks.name(key);
    let members = Members::read(cluster, &spec)?;
    let listeners = spec.listeners.iter().map(|listener| change::whole_listener(&name, listener, &members));
    let mut fields = json!({
        "name": name,
        "description": cluster.marks.description(key),
        "vip_subnet_id": NetworkId::parse(&spec.network).require_subnet()?,
        "listeners": listeners.collect::<Result<Value>>()?,
    });
    if let Some(address) = &spec.address {
        fields["vip_address"] = address.as_str().into();
    }
    // An operator may hide the providers, and a listing that is not found is `Invalid`.
    let providers = unless(&[ErrorKind::Forbidden, ErrorKind::Invalid], Providers::read(&cluster.api))?;
    if let Some(provider) = providers.as_ref().and_then(Providers::for_own) {
        fields["provider"] = provider.into();
    }
    let call = cluster.call(Service::LoadBalancer, "create the load balancer", key);
    let balancer: Balancer = call.post(PATH, json!({"loadbalancer": fields}))?.field("loadbalancer")?;
    Ok(balancer.to_resource(key, spec.listeners))
}

/// Makes one change, because Octavia accepts no other until it has carried that one out.
pub fn update(cluster: &Cluster, current: &Resource, spec: &LoadBalancerSpec) -> Result<Resource> {
    let Resource { id, key, .. } = current;
    // Repeating is harmless, because each attempt reads the load balancer first.
    let call = cluster.call(Service::LoadBalancer, "update the load balancer", key).repeat(Repeat::Harmless);
    let balancer: Balancer = call.get(&format!("{PATH}/{id}"))?.field("loadbalancer")?;
    let name = cluster.marks.name(key);
    if balancer.network() != spec.network || (spec.address.is_some() && balancer.vip_address != spec.address) {
        return Err(Error::invalid(format!("cannot move the load balancer {name} to another address")));
    }
    let graph = Graph::read(&cluster.api, std::slice::from_ref(&balancer))?;
    let resource = balancer.to_resource(key, graph.to_listeners(id));
    if resource.status != Status::Ready {
        return Ok(resource);
    }
    match change::next(&graph, id, &name, &spec.listeners) {
        None => return Ok(resource),
        Some(Change::Post(path, body)) => drop(call.post(path, body)?),
        Some(Change::Put(path, body)) => drop(call.put(&path, body)?),
        Some(Change::Delete(path)) => drop(call.delete(&path)?),
        Some(Change::Members(path, listener)) => {
            call.put(&path, json!({"members": Members::read(cluster, spec)?.of(listener)?}))?;
        }
    }
    Ok(Resource { status: Status::Pending("PENDING_UPDATE".into()), ..resource })
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    remove(&cluster.call(Service::LoadBalancer, "delete the load balancer", &current.key), &current.id)
}

/// Deletes a load balancer. Its port in Neutron is deleted with it.
pub fn remove(call: &Call, id: &str) -> Result<Deletion> {
    match call.delete(&format!("{PATH}/{id}?cascade=true")) {
        Err(error) if error.kind == ErrorKind::InUse && error.message.contains("PENDING_DELETE") => {
            Ok(Deletion::Pending)
        }
        other => other.map(deletion),
    }
}
