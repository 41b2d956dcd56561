//! A security group's inbound rules. With no outbound rule, a group lets everything out.

use rke2w_sdk::resources::{PortRange, Resource, Rule, RuleSetSpec, Source, Spec, Traffic};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::firewall::{self, Group};
use super::{Cluster, path};
use crate::api::{Api, unless_gone};

/// The group in which Exoscale keeps the addresses of its health checks.
const PROBES: &str = "public-nlb-healthcheck-sources";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct GroupRule {
    id: String,
    #[serde(default)]
    flow_direction: String,
    #[serde(default)]
    protocol: String,
    start_port: Option<u16>,
    end_port: Option<u16>,
    icmp: Option<Icmp>,
    network: Option<String>,
    security_group: Option<Peer>,
}

#[derive(Deserialize)]
struct Icmp {
    r#type: Option<i16>,
}

#[derive(Deserialize)]
struct Peer {
    id: Option<String>,
    name: Option<String>,
}

impl GroupRule {
    /// An outbound rule is listed as an unwanted rule, because even one would block the nodes' other outbound traffic.
    fn rule(&self) -> Rule {
        let ports = PortRange { first: self.start_port.unwrap_or(1), last: self.end_port.unwrap_or(u16::MAX) };
        let is_any_type = self.icmp.as_ref().and_then(|icmp| icmp.r#type).is_none_or(|number| number == -1);
        let traffic = match (self.flow_direction.as_str(), self.protocol.as_str()) {
            ("ingress", "tcp") => Traffic::Tcp(ports),
            ("ingress", "udp") => Traffic::Udp(ports),
            ("ingress", "icmp") if is_any_type => Traffic::Icmp,
            (direction, protocol) => Traffic::Other(format!("{direction} {protocol} {}", self.id)),
        };
        let source = match &self.security_group {
            Some(Peer { name: Some(name), .. }) if name == PROBES => Source::Probes,
            Some(Peer { id, name }) => Source::Firewall(id.clone().or(name.clone()).unwrap_or_default()),
            None => Source::Cidr(self.network.clone().unwrap_or_default()),
        };
        Rule { traffic, source }
    }
}

fn request(Rule { traffic, source }: &Rule) -> Result<Value> {
    let ports = |protocol, it: &PortRange| json!({ "protocol": protocol, "start-port": it.first, "end-port": it.last });
    let mut body = match traffic {
        Traffic::Tcp(range) => ports("tcp", range),
        Traffic::Udp(range) => ports("udp", range),
        Traffic::Icmp => json!({ "protocol": "icmp", "icmp": { "type": -1, "code": -1 } }),
        Traffic::Other(what) => return Err(Error::unsupported(&format!("rules for {what}"))),
    };
    body["flow-direction"] = "ingress".into();
    match source {
        Source::Cidr(cidr) => body["network"] = json!(cidr),
        Source::Firewall(id) => body["security-group"] = json!({ "id": id }),
        Source::Probes => body["security-group"] = json!({ "name": PROBES, "visibility": "public" }),
    }
    Ok(body)
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let groups = firewall::owned(cluster)?.into_iter().filter(|(_, group)| !group.rules.is_empty());
    let resource = |(key, group): (String, Group)| {
        let spec = RuleSetSpec { firewall: group.id.clone(), rules: group.rules.iter().map(GroupRule::rule).collect() };
        Resource::ready(group.id, &key, Spec::RuleSet(spec))
    };
    Ok(groups.map(resource).collect())
}

pub fn set(api: &Api, key: &str, spec: RuleSetSpec) -> Result<Resource> {
    let group = path(firewall::PATH, &spec.firewall);
    let (actual, rules) = (api.get::<Group>(&group)?.rules, format!("{group}/rules"));
    for rule in spec.rules.iter().filter(|rule| actual.iter().all(|it| it.rule() != **rule)) {
        api.change("POST", &rules, Some(request(rule)?))?;
    }
    for unwanted in actual.iter().filter(|it| !spec.rules.contains(&it.rule())) {
        api.delete(&path(&rules, &unwanted.id))?;
    }
    Ok(Resource::ready(spec.firewall.clone(), key, Spec::RuleSet(spec)))
}

/// Deletes all of a group's rules. A group cannot be deleted while a rule refers to it.
pub fn clear(api: &Api, group: &str) -> Result<()> {
    unless_gone(set(api, "", RuleSetSpec { firewall: group.into(), rules: Vec::new() })).map(drop)
}
