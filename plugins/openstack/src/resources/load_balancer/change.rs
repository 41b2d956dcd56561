//! The requests that give a load balancer the listeners that are wanted.

use std::collections::BTreeSet;

use rke2w_sdk::resources::{HealthCheck, Listener, LoadBalancerSpec};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use super::graph::{self, Graph, LISTENERS, MEMBER_PORT, MONITORS, POOLS, Pool};
use crate::resources::interface::{self, Port};
use crate::resources::{Cluster, NetworkId};

/// One request, by its path.
pub enum Change<'a> {
    Post(&'static str, Value),
    Put(String, Value),
    Delete(String),
    /// Replaces a pool's members with those of a wanted listener. Their addresses must still be looked up.
    Members(String, &'a Listener),
}

/// The ports on the load balancer's network, which give the members' addresses.
pub struct Members<'a> {
    subnet: &'a str,
    ports: Vec<Port>,
}

impl<'a> Members<'a> {
    pub fn read(cluster: &Cluster, spec: &'a LoadBalancerSpec) -> Result<Self> {
        let id = NetworkId::parse(&spec.network);
        Ok(Self { subnet: id.require_subnet()?, ports: interface::ports_with(cluster, "network_id", id.network)? })
    }

    pub fn of(&self, listener: &Listener) -> Result<Value> {
        let member = |id: &String| {
            let address = self.ports.iter().find(|port| port.id == *id).and_then(Port::address).ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("the load balancer's network has no port {id} to lead to"))
                    .with_hint("run the same command again")
            })?;
            Ok(json!({"name": id, "address": address, "protocol_port": listener.member_port, "subnet_id": self.subnet}))
        };
        listener.members.iter().map(member).collect()
    }
}

/// A listener with all its parts, as the request that creates a load balancer takes it.
pub fn whole_listener(name: &str, wanted: &Listener, members: &Members) -> Result<Value> {
    let mut pool = new_pool(name, wanted);
    pool["members"] = members.of(wanted)?;
    if let Some(check) = &wanted.health_check {
        pool["healthmonitor"] = new_monitor(check);
    }
    Ok(with(new_listener(name, wanted), "default_pool", pool))
}

/// The next change to make, given the graph of one load balancer.
pub fn next<'a>(graph: &Graph, balancer: &str, name: &str, wanted: &'a [Listener]) -> Option<Change<'a>> {
    let serves = |listener: &graph::Listener, wanted: &Listener| {
        listener.protocol == "TCP" && listener.protocol_port == wanted.port
    };
    let (kept, unwanted): (Vec<_>, Vec<_>) =
        graph.listeners.iter().partition(|listener| wanted.iter().any(|it| serves(listener, it)));
    // A pool outlives its listener, and no listing would show it then. So the pool is deleted first.
    let is_used = |pool: &&Pool| kept.iter().filter_map(|it| graph.pool_of(it)).any(|used| used.id == pool.id);
    if let Some(pool) = graph.pools.iter().find(|pool| !is_used(pool)) {
        return Some(Change::Delete(format!("{POOLS}/{}", pool.id)));
    }
    if let Some(listener) = unwanted.first() {
        return Some(Change::Delete(format!("{LISTENERS}/{}", listener.id)));
    }
    wanted.iter().find_map(|wanted| match kept.iter().find(|listener| serves(listener, wanted)) {
        Some(listener) => next_in_listener(graph, name, listener, wanted),
        None => {
            let fields = with(new_listener(name, wanted), "loadbalancer_id", balancer);
            Some(Change::Post(LISTENERS, json!({"listener": fields})))
        }
    })
}

fn next_in_listener<'a>(
    graph: &Graph,
    name: &str,
    listener: &graph::Listener,
    wanted: &'a Listener,
) -> Option<Change<'a>> {
    let listed = graph.to_listener(listener);
    let is_allowed_right = set(&listed.allowed) == set(&wanted.allowed);
    if !is_allowed_right || tunings(&listed) != tunings(wanted) {
        let mut fields = tunings(wanted);
        if !is_allowed_right {
            fields["allowed_cidrs"] = json!(set(&wanted.allowed));
        }
        return Some(Change::Put(format!("{LISTENERS}/{}", listener.id), json!({"listener": fields})));
    }

    let Some(pool) = graph.pool_of(listener) else {
        let fields = with(new_pool(name, wanted), "listener_id", &*listener.id);
        return Some(Change::Post(POOLS, json!({"pool": fields})));
    };
    let path = format!("{POOLS}/{}", pool.id);
    // A pool's protocol cannot change.
    if pool.protocol != pool_protocol(wanted) {
        return Some(Change::Delete(path));
    }
    if listed.member_port != wanted.member_port {
        let fields = json!({"description": pool_description(wanted), "admin_state_up": true});
        return Some(Change::Put(path, json!({"pool": fields})));
    }
    if listed.members.len() != wanted.members.len() || set(&listed.members) != set(&wanted.members) {
        return Some(Change::Members(pool.members_path(), wanted));
    }

    match (graph.monitor_of(pool), &wanted.health_check) {
        _ if listed.health_check == wanted.health_check => None,
        (None, check) => {
            let fields = with(new_monitor(check.as_ref()?), "pool_id", &*pool.id);
            Some(Change::Post(MONITORS, json!({"healthmonitor": fields})))
        }
        (Some(monitor), Some(check)) if monitor.r#type == "TCP" => {
            Some(Change::Put(format!("{MONITORS}/{}", monitor.id), json!({"healthmonitor": timing(check)})))
        }
        (Some(monitor), _) => Some(Change::Delete(format!("{MONITORS}/{}", monitor.id))),
    }
}

fn new_listener(name: &str, wanted: &Listener) -> Value {
    let mut fields = tunings(wanted);
    fields["name"] = format!("{name}-{}", wanted.port).into();
    fields["protocol"] = "TCP".into();
    fields["protocol_port"] = wanted.port.into();
    // Before API 2.12, Octavia refuses a request that has `allowed_cidrs`.
    if !wanted.allowed.is_empty() {
        fields["allowed_cidrs"] = json!(set(&wanted.allowed));
    }
    fields
}

fn tunings(listener: &Listener) -> Value {
    let milliseconds = |seconds: u32| u64::from(seconds) * 1000;
    json!({
        "admin_state_up": true,
        "connection_limit": listener.connection_limit.map_or(-1, i64::from),
        "timeout_client_data": milliseconds(listener.idle_seconds),
        "timeout_member_data": milliseconds(listener.idle_seconds),
        "timeout_member_connect": milliseconds(listener.connect_seconds),
    })
}

fn new_pool(name: &str, wanted: &Listener) -> Value {
    json!({
        "name": format!("{name}-{}", wanted.port),
        "description": pool_description(wanted),
        "protocol": pool_protocol(wanted),
        "lb_algorithm": "ROUND_ROBIN",
    })
}

fn pool_description(wanted: &Listener) -> String {
    format!("{MEMBER_PORT}{}", wanted.member_port)
}

fn pool_protocol(wanted: &Listener) -> &'static str {
    if wanted.proxy_protocol { "PROXY" } else { "TCP" }
}

fn new_monitor(check: &HealthCheck) -> Value {
    with(timing(check), "type", "TCP")
}

fn timing(check: &HealthCheck) -> Value {
    json!({
        "admin_state_up": true,
        "delay": check.interval_seconds,
        "timeout": check.timeout_seconds,
        "max_retries": check.retries,
        "max_retries_down": check.retries,
    })
}

fn with(mut fields: Value, name: &str, value: impl Into<Value>) -> Value {
    fields[name] = value.into();
    fields
}

fn set(texts: &[String]) -> BTreeSet<&String> {
    texts.iter().collect()
}
