//! Checks that the RKE2 versions in `cluster.yaml` can be reached from the versions that the nodes run.

use itertools::Itertools;

use crate::cloud::Role;
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};

pub(crate) fn check(context: &PlanContext, findings: &mut Findings) {
    let PlanContext { blueprint, node_changes, joined, .. } = context;
    // Such a plan changes no version, except that a restore installs that of its snapshot.
    if context.keeps_nodes() {
        return;
    }
    let wanted = |name: &str, current| match blueprint.node(name) {
        Some(node) if !node_changes.untouched.contains(name) => node.template.rke2_version,
        _ => current,
    };
    let members = || joined.records.iter().map(|(name, record)| (*name, *record));
    let servers = members().filter(|(_, record)| record.role == Role::Server);
    let (before, after): (Vec<_>, Vec<_>) =
        servers.map(|(name, it)| (it.rke2_version, wanted(name, it.rke2_version))).unzip();
    let joining = blueprint.servers().map(|server| server.template.rke2_version);
    let after = after.into_iter().chain(joining).unique().collect_vec();

    // A new server must have a version that the existing servers could be upgraded to.
    let servers = blueprint.servers().filter(|server| !node_changes.untouched.contains(&server.name));
    let of_servers = servers.cartesian_product(&before).map(|(node, from)| (node, *from));
    let agents = blueprint
        .nodes
        .iter()
        .filter(|node| node.role() == Role::Agent && !node_changes.untouched.contains(&node.name));
    let of_agents = agents.filter_map(|node| Some((node, joined.records.get(&*node.name)?.rke2_version)));
    let upgrade = of_servers.chain(of_agents).try_for_each(|(it, from)| {
        context.options.safety.may_upgrade(&it.name, it.role(), from, it.template.rke2_version)
    });

    // A run may have ended between a server's install and its restart, so the version that runs counts too.
    let running = joined.servers().filter_map(|name| context.registered(name)?.version.parse().ok());
    let current = before.iter().copied().chain(running).collect_vec();
    let upgrade =
        upgrade.and_then(|()| after.iter().try_for_each(|to| context.options.safety.may_upgrade_etcd(&current, *to)));

    // An agent has its old version until the servers are done, and its new one afterwards.
    let old = members().filter(|(_, it)| it.role == Role::Agent).map(|(name, it)| (name, it.rke2_version));
    let new = blueprint
        .nodes
        .iter()
        .filter(|it| it.role() == Role::Agent)
        .map(|it| (&it.name, wanted(&it.name, it.template.rke2_version)));
    let skew = old
        .chain(new)
        .try_for_each(|(name, version)| context.options.safety.may_run(name, version, after.iter().copied()));

    let place = blueprint.cluster.origin.place("rke2_version");
    let is_shrinking = node_changes.leaving.iter().any(|it| it.role == Role::Server && it.successor.is_none());
    let is_reachable = upgrade.is_ok();
    match upgrade.and(skew) {
        _ if is_reachable && is_shrinking && after.iter().map(|it| it.minor()).unique().count() > 1 => {
            let problem = Problem::new("servers cannot be upgraded and removed in one run").at(place);
            findings.error(problem.hint("apply one of the two changes first"));
        }
        Err(refusal) => findings.error(Problem::from(refusal).at(place)),
        Ok(()) => {}
    }
}
