//! The project's quotas. A quota that the cloud does not have, or does not report, is left out.

use rke2w_sdk::Result;
use rke2w_sdk::driver::{Measure, Quota};
use serde_json::Value;

use crate::api::{Api, Service, UNAVAILABLE, unless};
use crate::resources::count_load_balancers;

/// Nova's quotas, each with its label and Nova's names for the limit and the usage.
#[rustfmt::skip]
const COMPUTE: [(Measure, &str, &str, &str); 5] = [
    (Measure::Machines, "instances", "maxTotalInstances", "totalInstancesUsed"),
    (Measure::Cores, "cores", "maxTotalCores", "totalCoresUsed"),
    (Measure::MemoryMib, "RAM (MiB)", "maxTotalRAMSize", "totalRAMUsed"),
    (Measure::PlacementGroups, "server groups", "maxServerGroups", "totalServerGroupsUsed"),
    (Measure::PlacementGroupMembers, "server group members", "maxServerGroupMembers", ""),
];

/// Neutron's quotas, each with its label and Neutron's name for it.
const NETWORK: [(Measure, &str, &str); 7] = [
    (Measure::Networks, "networks", "network"),
    (Measure::Subnets, "subnets", "subnet"),
    (Measure::Routers, "routers", "router"),
    (Measure::Interfaces, "ports", "port"),
    (Measure::Addresses, "floating IPs", "floatingip"),
    (Measure::Firewalls, "security groups", "security_group"),
    (Measure::Rules, "security group rules", "security_group_rule"),
];

pub fn read(api: &Api) -> Result<Vec<Quota>> {
    let project = &api.session.project_id;
    let mut quotas = Vec::new();

    let limits = fetch(api, Service::Compute, "/limits", "limits")?;
    let limits = &limits["absolute"];
    for (measure, label, limit, used) in COMPUTE {
        quotas.extend(quota(measure, label, &limits[limit], &[&limits[used]]));
    }

    let path = format!("/quotas/{project}/details.json");
    let details = fetch(api, Service::Network, &path, "quota")?;
    for (measure, label, name) in NETWORK {
        let detail = &details[name];
        let taken = [&detail["used"], &detail["reserved"]];
        quotas.extend(quota(measure, label, &detail["limit"], &taken));
    }

    let path = format!("/os-quota-sets/{project}?usage=true");
    let details = fetch(api, Service::Volume, &path, "quota_set")?;
    for (name, detail) in details.as_object().into_iter().flatten() {
        if let Some(measure) = volume_measure(name) {
            let taken = [&detail["in_use"], &detail["reserved"]];
            quotas.extend(quota(measure, name, &detail["limit"], &taken));
        }
    }
    // Most clusters have no load balancer of their own, and must not depend on Octavia.
    quotas.extend(load_balancers(api).unwrap_or_default());
    Ok(quotas)
}

fn load_balancers(api: &Api) -> Result<Option<Quota>> {
    let limits = fetch(api, Service::LoadBalancer, &format!("/lbaas/quotas/{}", api.session.project_id), "quota")?;
    // Octavia has two spellings, and may leave either one null.
    let Some(limit) = limits["load_balancer"].as_u64().or(limits["loadbalancer"].as_u64()) else {
        return Ok(None);
    };
    let in_use = count_load_balancers(api)? as u64;
    let label = "load balancers".to_owned();
    Ok(Some(Quota { measure: Measure::LoadBalancers, label, in_use, limit }))
}

fn fetch(api: &Api, service: Service, path: &str, member: &str) -> Result<Value> {
    if !api.has(service) {
        return Ok(Value::Null);
    }
    let call = api.call(service, "read the project's quotas");
    unless(UNAVAILABLE, call.get(path))?.map_or(Ok(Value::Null), |reply| reply.field(member))
}

fn volume_measure(name: &str) -> Option<Measure> {
    let (measure, volume_type) = match name.split_once('_') {
        Some((measure, volume_type)) => (measure, Some(volume_type.to_owned())),
        None => (name, None),
    };
    match measure {
        "volumes" => Some(Measure::Volumes(volume_type)),
        "gigabytes" => Some(Measure::VolumeGib(volume_type)),
        _ => (name == "per_volume_gigabytes").then_some(Measure::LargestVolumeGib),
    }
}

/// Returns `None` for a limit of -1, which means unlimited.
fn quota(measure: Measure, label: &str, limit: &Value, taken: &[&Value]) -> Option<Quota> {
    Some(Quota {
        measure,
        label: label.to_owned(),
        in_use: taken.iter().filter_map(|amount| amount.as_u64()).sum(),
        limit: limit.as_u64()?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::script::Script;

    fn compute() -> Script {
        let absolute = json!({"maxTotalCores": 20, "totalCoresUsed": 6, "maxTotalInstances": -1});
        Script::new().on("GET /compute/limits", 200, json!({"limits": {"absolute": absolute}}))
    }

    #[test]
    fn a_limit_of_zero_counts_and_no_limit_does_not() {
        let script = compute()
            .on(
                "GET /network/quotas/project/details.json",
                200,
                json!({"quota": {"security_group": {"limit": 0, "used": 1, "reserved": 0}}}),
            )
            .on(
                "GET /volume/os-quota-sets/project?usage=true",
                200,
                json!({"quota_set": {
                    "backup_gigabytes": {"limit": 5, "in_use": 0, "reserved": 0},
                    "gigabytes_CEPH_1_perf1": {"limit": 40, "in_use": 8, "reserved": 6},
                    "id": "project",
                    "per_volume_gigabytes": {"limit": 30, "in_use": 0, "reserved": 0},
                    "volumes": {"limit": -1, "in_use": 1, "reserved": 0},
                }}),
            )
            .on("GET /octavia/lbaas/quotas/project", 200, json!({"quota": {"load_balancer": 2, "loadbalancer": null}}))
            .on(
                "GET /octavia/lbaas/loadbalancers?project_id=project",
                200,
                json!({"loadbalancers": [{"id": "lb", "provisioning_status": "ACTIVE", "vip_network_id": "net"}]}),
            );
        let quotas = read(&script.api()).unwrap().into_iter();
        assert_eq!(
            quotas.map(|it| (it.measure, it.in_use, it.limit)).collect::<Vec<_>>(),
            [
                (Measure::Cores, 6, 20),
                (Measure::Firewalls, 1, 0),
                (Measure::VolumeGib(Some("CEPH_1_perf1".into())), 14, 40),
                (Measure::LargestVolumeGib, 0, 30),
                (Measure::LoadBalancers, 1, 2),
            ]
        );
    }

    #[test]
    fn no_failure_of_octavia_hides_the_other_quotas() {
        for status in [400, 403, 500, 503] {
            let script = compute().on("GET /octavia/lbaas/quotas/project", status, json!(""));
            let mut api = script.api();
            (api.session.network, api.session.volume) = (None, None);
            assert_eq!(read(&api).unwrap().len(), 1);
        }
    }

    #[test]
    fn a_missing_service_or_extension_has_no_quota_but_an_outage_fails() {
        let count = |status| {
            let script = compute().on("GET /network/quotas/project/details.json", status, json!({}));
            let mut api = script.api();
            api.session.volume = None;
            api.session.load_balancer = None;
            read(&api).ok().map(|quotas| quotas.len())
        };
        assert_eq!(count(404), Some(1));
        assert_eq!(count(503), None);
    }
}
