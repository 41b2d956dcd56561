//! `load_balancers`: in front of the API, and of the agents.

use ipnet::{IpNet, Ipv4Net};

use super::network::{FloatingIp, floating_ip, range};
use crate::cloud::{HealthCheck, Role};
use crate::problem::Problem;
use crate::spec::Pool;
use crate::spec::reading::reader::{Field, Read, Table, list_of};
use crate::spec::reading::values::{flag, name, not_a, number, timeout};

/// A watch or an `exec` can be silent for long: the API server ends one after at most an hour.
const API_IDLE_SECONDS: u32 = 3600;
const INGRESS_IDLE_SECONDS: u32 = 60;
const CONNECT_SECONDS: u32 = 5;
const HEALTH_CHECK: HealthCheck = HealthCheck { interval_seconds: 5, timeout_seconds: 3, retries: 3 };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadBalancers {
    /// Whether the API has a load balancer. If unset, the provider decides.
    pub api: Option<bool>,
    pub api_tuning: Tuning,
    pub ingress: Option<Ingress>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ingress {
    /// The agents' ports that the load balancer forwards 80 and 443 to.
    pub http_port: u16,
    pub https_port: u16,
    /// The agent pools that take the traffic. Empty means all of them.
    pub pools: Vec<String>,
    /// The ranges that may connect. Empty means anybody.
    pub allow: Vec<Ipv4Net>,
    pub proxy_protocol: bool,
    pub floating_ip: FloatingIp,
    pub tuning: Tuning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    pub idle_seconds: u32,
    pub connect_seconds: u32,
    pub connection_limit: Option<u32>,
    pub health_check: HealthCheck,
}

impl Default for LoadBalancers {
    fn default() -> Self {
        Self { api: None, api_tuning: Tuning::idle_for(API_IDLE_SECONDS), ingress: None }
    }
}

impl Default for Ingress {
    fn default() -> Self {
        Self {
            http_port: 80,
            https_port: 443,
            pools: Vec::new(),
            allow: Vec::new(),
            proxy_protocol: false,
            floating_ip: FloatingIp::New,
            tuning: Tuning::idle_for(INGRESS_IDLE_SECONDS),
        }
    }
}

impl Ingress {
    pub fn leads_to(&self, pool: &Pool) -> bool {
        pool.role == Role::Agent && (self.pools.is_empty() || self.pools.contains(&pool.name))
    }

    /// Each of the balancer's ports, with the agents' port that it leads to.
    pub fn ports(&self) -> [(u16, u16); 2] {
        [(80, self.http_port), (443, self.https_port)]
    }
}

impl Tuning {
    const fn idle_for(idle_seconds: u32) -> Self {
        Self { idle_seconds, connect_seconds: CONNECT_SECONDS, connection_limit: None, health_check: HEALTH_CHECK }
    }
}

pub fn read(field: &Field) -> Read<LoadBalancers> {
    let usual = LoadBalancers::default().api_tuning;
    field.table(|table| {
        let api = table.optional("api", |field| switch(field, usual, tuning));
        LoadBalancers {
            api: api.map(|api| api.is_some()),
            api_tuning: api.flatten().unwrap_or(usual),
            ingress: table.or_default("ingress", |field| switch(field, Ingress::default(), ingress)),
        }
    })
}

/// Reads a setting that is `false`, `true` for the defaults, or a table of the keys that differ from the defaults.
fn switch<T>(field: &Field, usual: T, keys: fn(&mut Table, T) -> T) -> Read<Option<T>> {
    match field.node.entries() {
        Some(_) => field.table(|table| Some(keys(table, usual))),
        None => Ok(flag(field)?.then_some(usual)),
    }
}

fn ingress(table: &mut Table, usual: Ingress) -> Ingress {
    Ingress {
        http_port: table.optional("http_port", number(1..=u16::MAX)).unwrap_or(usual.http_port),
        https_port: table.optional("https_port", number(1..=u16::MAX)).unwrap_or(usual.https_port),
        pools: table.or_default("pools", list_of(name)),
        allow: table.or_default("allow", allowed),
        proxy_protocol: table.or_default("proxy_protocol", flag),
        floating_ip: table.optional("floating_ip", floating_ip).unwrap_or(usual.floating_ip),
        tuning: tuning(table, usual.tuning),
    }
}

fn allowed(field: &Field) -> Read<Vec<Ipv4Net>> {
    let ranges = field.list(|item| match range(item)? {
        IpNet::V4(range) => Ok(range),
        IpNet::V6(range) => Err(not_a("an IPv4 range", &range.to_string()).hint("the balancer's address is IPv4")),
    });
    match ranges.is_empty() && field.report.is_read(&field.path) {
        true => Err(Problem::new("an empty list could mean anybody or nobody").hint("for anybody, leave `allow` out")),
        false => Ok(ranges),
    }
}

fn tuning(table: &mut Table, usual: Tuning) -> Tuning {
    Tuning {
        idle_seconds: table.optional("idle_timeout", seconds).unwrap_or(usual.idle_seconds),
        connect_seconds: table.optional("connect_timeout", seconds).unwrap_or(usual.connect_seconds),
        connection_limit: table.optional("connection_limit", number(1..=1_000_000)),
        health_check: table.optional("health_check", health_check).unwrap_or(usual.health_check),
    }
}

fn health_check(field: &Field) -> Read<HealthCheck> {
    let check = field.table(|table| {
        let interval_seconds = table.optional("interval", seconds).unwrap_or(HEALTH_CHECK.interval_seconds);
        let usual_timeout = HEALTH_CHECK.timeout_seconds.min(interval_seconds);
        HealthCheck {
            interval_seconds,
            timeout_seconds: table.optional("timeout", seconds).unwrap_or(usual_timeout),
            retries: table.optional("retries", number(1..=10)).unwrap_or(HEALTH_CHECK.retries),
        }
    })?;
    if check.timeout_seconds > check.interval_seconds {
        return Err(
            Problem::new("the timeout is longer than the interval").hint("lower `timeout`, or raise `interval`")
        );
    }
    Ok(check)
}

fn seconds(field: &Field) -> Read<u32> {
    let time = timeout(field)?;
    let whole = u32::try_from(time.as_secs()).ok().filter(|_| time.subsec_nanos() == 0);
    whole.ok_or_else(|| Problem::new("a load balancer counts in whole seconds").hint("round it"))
}
