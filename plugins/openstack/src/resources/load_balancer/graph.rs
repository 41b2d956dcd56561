//! The parts of a load balancer, and their conversion to the engine's listeners.
//!
//! What a listener cannot express, such as a part that was switched off by hand, is converted to a value that the
//! engine never asks for. The engine then sees a difference, and `update` fixes it.

use std::collections::BTreeMap;

use rke2w_sdk::resources::{self, HealthCheck};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Balancer;
use crate::api::{Api, Service};

pub const LISTENERS: &str = "/lbaas/listeners";
pub const POOLS: &str = "/lbaas/pools";
pub const MONITORS: &str = "/lbaas/healthmonitors";
/// The prefix of a pool's description, which records the member port. Octavia stores a port only on members, and a pool
/// may have none.
pub const MEMBER_PORT: &str = "rke2w member-port=";

#[derive(Deserialize)]
struct Link {
    id: String,
}

#[derive(Deserialize)]
pub struct Listener {
    pub id: String,
    loadbalancers: Vec<Link>,
    admin_state_up: bool,
    pub protocol: String,
    pub protocol_port: u16,
    default_pool_id: Option<String>,
    /// Absent before API 2.12.
    allowed_cidrs: Option<Vec<String>>,
    connection_limit: Option<i64>,
    timeout_client_data: Option<u32>,
    timeout_member_data: Option<u32>,
    timeout_member_connect: Option<u32>,
}

#[derive(Deserialize)]
pub struct Pool {
    pub id: String,
    loadbalancers: Vec<Link>,
    admin_state_up: bool,
    provisioning_status: String,
    description: Option<String>,
    pub protocol: String,
    healthmonitor_id: Option<String>,
    members: Vec<Link>,
}

#[derive(Deserialize)]
pub struct Monitor {
    pub id: String,
    admin_state_up: bool,
    pub r#type: String,
    delay: u32,
    timeout: u32,
    max_retries: u32,
    max_retries_down: u32,
}

#[derive(Deserialize)]
struct Member {
    name: Option<String>,
    admin_state_up: bool,
    address: String,
    protocol_port: u16,
}

#[derive(Default)]
pub struct Graph {
    pub listeners: Vec<Listener>,
    pub pools: Vec<Pool>,
    monitors: Vec<Monitor>,
    /// The members, by the ID of their pool.
    members: BTreeMap<String, Vec<Member>>,
}

impl Graph {
    /// Sends three requests, and one more for each pool that has members.
    pub fn read(api: &Api, balancers: &[Balancer]) -> Result<Self> {
        let staying: Vec<_> = balancers.iter().filter(|it| it.provisioning_status != "PENDING_DELETE").collect();
        if staying.is_empty() {
            return Ok(Self::default());
        }
        let is_wanted = |links: &[Link]| staying.iter().any(|balancer| leads_to(links, &balancer.id));
        let mut graph = Self {
            listeners: in_project(api, LISTENERS, "listeners")?,
            pools: in_project(api, POOLS, "pools")?,
            monitors: in_project(api, MONITORS, "healthmonitors")?,
            members: BTreeMap::new(),
        };
        graph.listeners.retain(|listener| is_wanted(&listener.loadbalancers));
        graph.pools.retain(|pool| is_wanted(&pool.loadbalancers));

        let call = api.call(Service::LoadBalancer, "list the members of a load balancer");
        for pool in graph.pools.iter().filter(|it| !it.members.is_empty() && it.provisioning_status != "PENDING_DELETE")
        {
            let members = call.list(&pool.members_path(), "members").map_err(|error| match error.kind {
                // The pool was deleted since it was listed.
                ErrorKind::Invalid if error.message.contains("answered 404") => {
                    Error { kind: ErrorKind::Transient, ..error }
                }
                _ => error,
            })?;
            graph.members.insert(pool.id.clone(), members);
        }
        Ok(graph)
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.iter().find(|pool| Some(&pool.id) == listener.default_pool_id.as_ref())
    }

    pub fn monitor_of(&self, pool: &Pool) -> Option<&Monitor> {
        self.monitors.iter().find(|monitor| Some(&monitor.id) == pool.healthmonitor_id.as_ref())
    }

    pub fn to_listeners(&self, balancer: &str) -> Vec<resources::Listener> {
        let own = self.listeners.iter().filter(|listener| leads_to(&listener.loadbalancers, balancer));
        own.map(|listener| self.to_listener(listener)).collect()
    }

    pub fn to_listener(&self, listener: &Listener) -> resources::Listener {
        let pool = self.pool_of(listener);
        let member_port = pool.and_then(Pool::member_port).unwrap_or(0);
        let members = pool.and_then(|pool| self.members.get(&pool.id)).into_iter().flatten();
        let is_plain = listener.admin_state_up
            && listener.protocol == "TCP"
            && listener.timeout_client_data == listener.timeout_member_data;
        resources::Listener {
            port: listener.protocol_port,
            member_port,
            members: members.map(|member| member.interface(member_port)).collect(),
            allowed: listener.allowed_cidrs.clone().unwrap_or_default(),
            proxy_protocol: pool.is_some_and(|pool| pool.protocol == "PROXY"),
            idle_seconds: whole_seconds(listener.timeout_client_data.filter(|_| is_plain)),
            connect_seconds: whole_seconds(listener.timeout_member_connect),
            // -1 means unlimited.
            connection_limit: listener.connection_limit.and_then(|limit| limit.try_into().ok()),
            health_check: pool.and_then(|pool| self.monitor_of(pool)).map(Monitor::to_check),
        }
    }
}

impl Pool {
    pub fn members_path(&self) -> String {
        format!("{POOLS}/{}/members", self.id)
    }

    fn member_port(&self) -> Option<u16> {
        let is_plain = self.admin_state_up && matches!(self.protocol.as_str(), "TCP" | "PROXY");
        self.description.as_ref().filter(|_| is_plain)?.strip_prefix(MEMBER_PORT)?.parse().ok()
    }
}

impl Monitor {
    fn to_check(&self) -> HealthCheck {
        let is_plain = self.admin_state_up && self.r#type == "TCP" && self.max_retries == self.max_retries_down;
        let retries = if is_plain { self.max_retries } else { 0 };
        HealthCheck { interval_seconds: self.delay, timeout_seconds: self.timeout, retries }
    }
}

impl Member {
    /// The ID of the member's interface, which is the member's name. A member that differs from what rke2w creates is
    /// listed by its address instead.
    fn interface(&self, member_port: u16) -> String {
        match &self.name {
            Some(name) if !name.is_empty() && self.admin_state_up && self.protocol_port == member_port => name.clone(),
            _ => format!("{}:{}", self.address, self.protocol_port),
        }
    }
}

fn in_project<T: DeserializeOwned>(api: &Api, path: &str, member: &str) -> Result<Vec<T>> {
    let call = api.call(Service::LoadBalancer, format!("list the load balancers' {member}"));
    call.list(&format!("{path}?project_id={}", api.session.project_id), member)
}

fn leads_to(links: &[Link], id: &str) -> bool {
    links.iter().any(|link| link.id == id)
}

fn whole_seconds(milliseconds: Option<u32>) -> u32 {
    milliseconds.filter(|it| it.is_multiple_of(1000)).map_or(0, |it| it / 1000)
}
