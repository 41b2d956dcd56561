//! The inbound rules of a security group. Its outbound ones stay as Neutron made them.

use rke2w_sdk::Result;
use rke2w_sdk::http::Repeat;
use rke2w_sdk::resources::{PortRange, Resource, Rule, RuleSetSpec, Source, Spec, Traffic};
use serde::Deserialize;
use serde_json::{Value, json};

use super::firewall::{GROUPS, Group};
use super::{Cluster, ready};
use crate::api::Service;

const PATH: &str = "/security-group-rules";

#[derive(Deserialize)]
pub struct GroupRule {
    id: String,
    direction: String,
    ethertype: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<String>,
    remote_address_group_id: Option<String>,
}

impl GroupRule {
    fn is_ipv6(&self) -> bool {
        self.ethertype == "IPv6"
    }

    fn source(&self) -> Source {
        let anywhere = if self.is_ipv6() { "::/0" } else { "0.0.0.0/0" };
        match &self.remote_group_id {
            Some(group) => Source::Firewall(group.clone()),
            None => Source::Cidr(self.remote_ip_prefix.as_deref().unwrap_or(anywhere).into()),
        }
    }

    fn traffic(&self) -> Traffic {
        // Neutron stores the range of all ports as no range.
        let ports =
            PortRange { first: self.port_range_min.unwrap_or(1), last: self.port_range_max.unwrap_or(u16::MAX) };
        let protocol = self.protocol.as_deref().unwrap_or("any protocol");
        // rke2w never asks for such a source, so this rule must not be mistaken for a wanted one.
        let has_odd_source =
            self.remote_address_group_id.is_some() || (self.is_ipv6() && self.remote_group_id.is_some());
        match (protocol, has_odd_source) {
            ("tcp" | "6", false) => Traffic::Tcp(ports),
            ("udp" | "17", false) => Traffic::Udp(ports),
            ("icmp" | "1" | "ipv6-icmp" | "icmpv6" | "58", false) if self.port_range_min.is_none() => Traffic::Icmp,
            _ => Traffic::Other(format!("{protocol} over {} (rule {})", self.ethertype, self.id)),
        }
    }
}

/// A group's inbound rules, each with its ID.
fn inbound(group: &Group) -> Vec<(&str, Rule)> {
    let rules = group.security_group_rules.iter();
    rules
        .filter(|rule| rule.direction == "ingress")
        .map(|rule| {
            let (traffic, source) = (rule.traffic(), rule.source());
            (rule.id.as_str(), Rule { traffic, source })
        })
        .collect()
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let groups = cluster.list_in_neutron::<Group>(&GROUPS)?.into_iter();
    let rule_set = |(key, group): (String, Group)| {
        let rules: Vec<Rule> = inbound(&group).into_iter().map(|(_, rule)| rule).collect();
        let firewall = group.id.clone();
        (!rules.is_empty()).then(|| ready(group.id, &key, Spec::RuleSet(RuleSetSpec { firewall, rules })))
    };
    Ok(groups.filter_map(rule_set).collect())
}

/// Gives a group exactly these rules. It adds first, so that a changed rule leaves no gap.
pub fn converge(cluster: &Cluster, key: &str, spec: RuleSetSpec) -> Result<Resource> {
    // Repeating is harmless: each attempt reads the group first, and Neutron refuses a rule that exists.
    let call = cluster.call(Service::Network, "set the rules of the security group", key).repeat(Repeat::Harmless);
    let path = format!("{}/{}", GROUPS.path, spec.firewall);
    let group: Group = call.get(&path)?.field("security_group")?;
    let present = inbound(&group);

    let mut missing = Vec::new();
    for rule in &spec.rules {
        if let Some(body) = body(&spec.firewall, rule)
            && present.iter().all(|(_, other)| other != rule)
            && !missing.contains(&body)
        {
            missing.push(body);
        }
    }
    if !missing.is_empty() {
        call.post(PATH, json!({"security_group_rules": missing}))?;
    }
    for (id, _) in present.iter().filter(|(_, rule)| !spec.rules.contains(rule)) {
        call.delete(&format!("{PATH}/{id}"))?;
    }
    Ok(ready(spec.firewall.clone(), key, Spec::RuleSet(spec)))
}

/// The request body for a rule. `None` for a rule that was added by hand, which can be kept but not created.
fn body(group: &str, rule: &Rule) -> Option<Value> {
    let (source_field, source) = match &rule.source {
        Source::Cidr(cidr) => ("remote_ip_prefix", cidr),
        Source::Firewall(id) => ("remote_group_id", id),
        Source::Probes => return None,
    };
    let is_ipv6 = matches!(&rule.source, Source::Cidr(cidr) if cidr.contains(':'));
    let (protocol, ports) = match rule.traffic {
        Traffic::Tcp(ports) => ("tcp", Some(ports)),
        Traffic::Udp(ports) => ("udp", Some(ports)),
        Traffic::Icmp if is_ipv6 => ("ipv6-icmp", None),
        Traffic::Icmp => ("icmp", None),
        Traffic::Other(_) => return None,
    };
    Some(json!({
        "security_group_id": group,
        "direction": "ingress",
        "ethertype": if is_ipv6 { "IPv6" } else { "IPv4" },
        "protocol": protocol,
        "port_range_min": ports.map(|ports| ports.first),
        "port_range_max": ports.map(|ports| ports.last),
        source_field: source,
    }))
}
