//! A TCP load balancer.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::Id;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadBalancerSpec<Link = Id> {
    pub network: Link,
    pub address: Option<Ipv4Addr>,
    pub listeners: BTreeSet<Listener<Link>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listener<Link = Id> {
    pub port: u16,
    pub member_port: u16,
    /// The interfaces that receive the traffic.
    pub members: BTreeSet<Link>,
    /// The ranges that may connect. Empty means anybody.
    pub allowed: BTreeSet<Ipv4Net>,
    pub proxy_protocol: bool,
    pub idle_seconds: u32,
    pub connect_seconds: u32,
    pub connection_limit: Option<u32>,
    pub health_check: Option<HealthCheck>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthCheck {
    pub interval_seconds: u32,
    pub timeout_seconds: u32,
    pub retries: u32,
}

impl<Link> LoadBalancerSpec<Link> {
    pub(crate) fn relink<New: Ord, E>(
        &self,
        mut to: impl FnMut(&Link) -> Result<New, E>,
    ) -> Result<LoadBalancerSpec<New>, E> {
        let network = to(&self.network)?;
        let listeners = self.listeners.iter().map(|listener| {
            Ok(Listener {
                port: listener.port,
                member_port: listener.member_port,
                members: listener.members.iter().map(&mut to).collect::<Result<_, _>>()?,
                allowed: listener.allowed.clone(),
                proxy_protocol: listener.proxy_protocol,
                idle_seconds: listener.idle_seconds,
                connect_seconds: listener.connect_seconds,
                connection_limit: listener.connection_limit,
                health_check: listener.health_check,
            })
        });
        Ok(LoadBalancerSpec { network, address: self.address, listeners: listeners.collect::<Result<_, _>>()? })
    }
}
