//! A managed Elastic IP, which leads to those of its instances that pass its health check.

use rke2w_sdk::resources::{AddressSpec, Detail, HealthCheck, Probe, Resource, Spec};
use rke2w_sdk::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::labels::{self, Labels};
use super::{Cluster, machine, path};
use crate::api::Api;

pub const PATH: &str = "/elastic-ip";

#[derive(Deserialize)]
struct ElasticIp {
    id: String,
    #[serde(default)]
    ip: String,
    #[serde(default)]
    labels: Labels,
    healthcheck: Option<Healthcheck>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Healthcheck {
    mode: String,
    port: u16,
    interval: u32,
    timeout: u32,
    strikes_fail: u32,
    strikes_ok: u32,
}

impl ElasticIp {
    fn into_resource(self, key: &str) -> Resource {
        let probe = self.healthcheck.filter(|it| it.mode == "tcp").map(|it| Probe {
            port: it.port,
            check: HealthCheck { interval_seconds: it.interval, timeout_seconds: it.timeout, retries: it.strikes_fail },
        });
        let spec = Spec::Address(AddressSpec { external_network: String::new(), target: None, probe });
        Resource { detail: Detail::PublicIp(self.ip), ..Resource::ready(self.id, key, spec) }
    }
}

pub fn healthcheck(spec: &AddressSpec) -> Result<Healthcheck> {
    let Probe { port, check } = spec.probe.ok_or_else(|| Error::unsupported("floating IPs that move"))?;
    let HealthCheck { interval_seconds: interval, timeout_seconds: timeout, retries } = check;
    if !(5..=300).contains(&interval) || !(2..=60).contains(&timeout) {
        let error =
            Error::invalid("an Elastic IP's health check needs an interval of 5 to 300 s, and a timeout of 2 to 60 s");
        return Err(error.with_hint("change `load_balancers.ingress.health_check`"));
    }
    Ok(Healthcheck { mode: "tcp".into(), port, interval, timeout, strikes_fail: retries, strikes_ok: retries })
}

fn all(api: &Api) -> Result<Vec<ElasticIp>> {
    api.list(PATH, "elastic-ips")
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let own = |it: ElasticIp| labels::key_in(&it.labels, &cluster.owner).map(|key| it.into_resource(&key));
    Ok(all(&cluster.api)?.into_iter().filter_map(own).collect())
}

pub fn find(api: &Api, ip: &str) -> Result<Vec<Resource>> {
    Ok(all(api)?.into_iter().filter(|it| it.ip == ip).map(|it| it.into_resource(ip)).collect())
}

pub fn create(cluster: &Cluster, key: &str, spec: &AddressSpec) -> Result<Resource> {
    let body = json!({
        "description": cluster.name(key),
        "labels": labels::marks(&cluster.owner, key),
        "healthcheck": healthcheck(spec)?,
    });
    Ok(cluster.make::<ElasticIp>(PATH, body)?.into_resource(key))
}

pub fn update(api: &Api, current: &Resource, spec: &AddressSpec) -> Result<Resource> {
    let path = path(PATH, &current.id);
    api.change("PUT", &path, Some(json!({ "healthcheck": healthcheck(spec)? })))?;
    Ok(api.get::<ElasticIp>(&path)?.into_resource(&current.key))
}

/// Detaches the Elastic IP from the cluster's own instances, and from no others, and then deletes it.
pub fn delete(cluster: &Cluster, id: &str) -> Result<()> {
    for (_, instance) in machine::owned(cluster)?.iter().filter(|(_, it)| it.elastic_ips.iter().any(|ip| ip.id == id)) {
        machine::link(&cluster.api, &instance.id, PATH, id, "detach")?;
    }
    cluster.api.delete(&path(PATH, id))
}
