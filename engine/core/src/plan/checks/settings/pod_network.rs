//! Cilium's values that the firewalls would defeat.

use ipnet::Ipv4Net;
use serde_json::Value;

use crate::blueprint::NetworkShape;
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::spec::Cluster;
use crate::state::State;

pub(super) fn check(context: &PlanContext, findings: &mut Findings) {
    let blueprint = context.blueprint;
    // Security groups do not filter the private network of public machines.
    let is_filtered = blueprint.pins.security_groups && blueprint.topology.shape != NetworkShape::PublicMachines;
    let cluster = &blueprint.cluster;
    let problem = |path: &str, cause: &str, hint: &str| {
        let setting = format!("cilium_values.{path}");
        Problem::new(cause).during(&setting).hint(hint).at(cluster.origin.place(&setting))
    };
    let mut refuse_if = |is_wrong: &dyn Fn(&Cluster) -> bool, problem: Problem| {
        if !is_wrong(cluster) {
            return;
        }
        // The user may have made it work, with rules or allowed addresses of their own.
        let has_it = |state: &State| state.last_applied().is_none_or(|applied| is_wrong(&applied.cluster));
        match context.state.filter(|_| context.is_bootstrapped()).is_some_and(has_it) {
            true => findings.warn(problem),
            false => findings.error(problem),
        }
    };

    let cause = "with security groups, the cloud drops the packets that have a pod's address";
    refuse_if(
        &|cluster| is_filtered && *cluster.addons.cilium("routingMode") == "native",
        problem("routingMode", cause, "remove it to use a tunnel, or make a cluster with `security_groups: false`"),
    );
    let cause = "pods would get addresses outside `network.pod_cidr`, which the nodes' firewalls do not admit";
    let range = cluster.network.pod_cidr;
    let hint = format!("remove it, or add `operator: {{ clusterPoolIPv4PodCIDRList: [{range}] }}` beside it");
    refuse_if(&leaves_pod_range, problem("ipam.mode", cause, &hint));

    if is_filtered && cluster.addons.cilium_has("l2announcements") {
        let cause = "with security groups, the cloud drops the packets of an address that a node announces";
        let hint = "use `LoadBalancer` Services of the cloud, or allow those addresses on each node's port";
        findings.warn(problem("l2announcements", cause, hint));
    }
}

/// Whether Cilium hands out the pods' addresses from a pool of its own, which is 10.0.0.0/8 by default.
fn leaves_pod_range(cluster: &Cluster) -> bool {
    let is_inside = |range: &str| range.parse::<Ipv4Net>().is_ok_and(|range| cluster.network.pod_cidr.contains(&range));
    let stays_inside = match cluster.addons.cilium("ipam.operator.clusterPoolIPv4PodCIDRList") {
        Value::Array(ranges) => ranges.iter().all(|range| range.as_str().is_some_and(is_inside)),
        Value::String(ranges) => ranges.split(' ').all(is_inside),
        _ => false,
    };
    *cluster.addons.cilium("ipam.mode") == "cluster-pool" && !stays_inside
}
