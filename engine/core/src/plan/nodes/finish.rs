//! The last steps of a plan. Those that make the cluster usable depend on its servers alone, so a
//! broken agent holds none of them back.

use super::need::Needs;
use super::roll::{self, Roll};
use crate::blueprint::{NetworkShape, Node, keys};
use crate::cloud::Role;
use crate::node::NodeName;
use crate::plan::resources::{CloudPlan, logins, wanted};
use crate::plan::{Action, CERTIFICATE_NOTICE, PlanContext, Step, StepId, Steps, manifests};
use crate::problem::{Findings, Problem};
use crate::render::kubeconfig::{self, Destination};
use crate::render::{ManagedFile, Renderer};

/// `on_nodes` are the steps that use SSH.
pub(crate) fn plan(
    context: &PlanContext,
    cloud: &CloudPlan,
    renderer: &Renderer,
    (needs, on_nodes): (&[Needs], Vec<Step>),
    steps: &mut Steps,
    findings: &mut Findings,
) -> Result<Vec<StepId>, Problem> {
    let PlanContext { blueprint, state, seen, .. } = context;
    let is_server = |name: &NodeName| blueprint.servers().any(|server| server.name == *name);
    let ids = |wanted: bool| {
        let steps = on_nodes.iter().filter(|step| step.action.node().is_none_or(is_server) == wanted);
        steps.map(|step| step.id).collect::<Vec<_>>()
    };
    let (mut servers, agents) = (ids(true), ids(false));
    servers.extend(cloud.after(blueprint.topology.endpoint_key().into_iter().chain(blueprint.topology.api_key())));

    // Moving the floating IP cuts open connections, so it comes when no step needs one.
    if let Some(key) = blueprint.topology.api_address.clone().filter(|_| cloud.moves_to_vip(blueprint)) {
        let spec = wanted::address(blueprint, keys::vip());
        let action = Action::Update { key, spec, change: "move it to the VIP".to_owned() };
        servers = vec![steps.add_behind(action, servers, agents.clone())];
    }

    let is_ready = |node: &Node| {
        let registered = seen.cluster.as_ref().and_then(|cluster| cluster.nodes.get(&node.name));
        let etcd = node.role() == Role::Agent || seen.has_healthy_etcd(&node.name);
        etcd && registered.is_some_and(|registered| registered.lacks(node.role()).is_none())
    };
    let everything = [servers.as_slice(), &agents].concat();
    // A run may have ended between an agent's install and its restart. That restart comes after the wait for Ready
    // nodes, so the wait leaves such an agent out.
    let is_half_upgraded = |needs: &Needs| {
        let (name, is_due) = (&needs.node.name, needs.upgrades && !needs.is_server());
        let installed = state.and_then(|state| state.nodes.get(name)).map(|record| record.rke2_version.to_string());
        is_due && context.registered(name).is_some_and(|running| Some(&running.version) != installed.as_ref())
    };
    let nodes = || {
        needs
            .iter()
            .filter(|needs| !is_half_upgraded(needs))
            .map(|needs| needs.node)
            .filter(|node| !context.node_changes.is_leaving(&node.name) || node.role() == Role::Server)
    };
    let ready = (!everything.is_empty() || !nodes().all(is_ready))
        .then(|| steps.add(Action::AwaitReady(nodes().map(|node| node.name.clone()).collect()), everything));

    manifests::plan(context, cloud, &servers, ready, steps, findings);
    if !context.keeps_nodes() {
        withdraw(context, renderer, &servers, steps)?;
    }

    // A working node is removed only after all earlier steps have succeeded, when the cluster is healthy.
    let upgrading = needs.iter().filter(|it| it.upgrades && !it.is_server()).map(|it| it.node).collect::<Vec<_>>();
    let rolled = Roll::plan(context, cloud, steps.ids().collect(), steps, findings);
    let upgraded = roll::upgrade_agents(context, &upgrading, rolled, steps);
    logins::revoke_unused(context, &[servers.as_slice(), &upgraded].concat(), steps, findings);

    let is_outdated = blueprint.topology.shape == NetworkShape::Public
        && context.node_changes.removals().any(|it| it.role == Role::Server);
    let server = blueprint.topology.api(*state, &cloud.kept).map(kubeconfig::server_url);
    let works = |it: &Destination| Some(&it.server) == server.as_ref() && !can_be_prolonged(it, context);
    if !context.options.skips_kubeconfig && (is_outdated || !seen.kubeconfig.as_ref().is_some_and(works)) {
        let behind = if is_outdated || !context.node_changes.leaving.is_empty() {
            steps.ids().collect()
        } else {
            Vec::from_iter(ready)
        };
        steps.add_behind(Action::WriteKubeconfig, servers, behind);
    }
    Ok(upgraded)
}

/// Whether a kubeconfig has expired or expires soon, and every server has one that lasts longer.
fn can_be_prolonged(kubeconfig: &Destination, context: &PlanContext) -> bool {
    let servers = context.joined.servers().filter_map(|name| context.seen.facts(name));
    let first_end = servers.filter_map(|facts| Some((facts.certificates_expire?, facts.now))).min();
    let ends = kubeconfig.expires.zip(first_end);
    ends.is_some_and(|(own, (theirs, now))| own < theirs && own.duration_since(now) < CERTIFICATE_NOTICE)
}

/// Deletes the add-ons that are no longer wanted.
fn withdraw(context: &PlanContext, renderer: &Renderer, after: &[StepId], steps: &mut Steps) -> Result<(), Problem> {
    let is_kept = |name: &str| !context.node_changes.untouched.contains(name) && !context.node_changes.is_dead(name);
    for server in context.blueprint.servers().filter(|server| is_kept(&server.name)) {
        let Some(facts) = context.seen.facts(&server.name) else { continue };
        let withdrawals = renderer.changes(server, facts)?.with_placeholders().withdrawals;
        let files = withdrawals.iter().map(ManagedFile::change).collect::<Vec<_>>();
        if !files.is_empty() {
            steps.add(Action::Withdraw { node: server.name.clone(), files }, after.iter().copied());
        }
    }
    Ok(())
}
