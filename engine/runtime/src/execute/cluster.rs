//! The steps that concern the cluster as a whole.

use std::time::Duration;

use itertools::Itertools;
use rke2w_core::blueprint::SshRoute;
use rke2w_core::cloud::{Key, Kind, Role};
use rke2w_core::node::{Log, NodeName, Target};
use rke2w_core::plan::address_spec;
use rke2w_core::problem::{Problem, ProblemKind};
use rke2w_core::render::kubeconfig;
use rke2w_system::private_file::{cannot_write, write_private};

use super::{Run, probe, provision};
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// How long the floating IP stays on each server: enough for the move, or for a boot.
const TURN: Duration = Duration::from_secs(60);
const NAMED_LAGGARDS: usize = 3;
const ADDON_HINT: &str = "a node needs Cilium and the cloud controller: `rke2w status` names an add-on that does not \
    run, and `kubectl -n kube-system logs job/helm-install-NAME` on a server says why; if they are only slow, run the \
    same command again";

/// Waits until a server answers over SSH. A moving floating IP is tried where it is, and then on each server's port.
pub(super) async fn find_ssh_route(run: &Run<'_>, progress: StepProgress<'_>) -> Result<(), Problem> {
    let answer = async |timeout| {
        let ask = async || probe::ask_any_server(run, async |target| run.nodes.inspect(target).await.map(Some)).await;
        retry_until(timeout, progress, ask).await
    };
    let turn = TURN.min(run.timeouts.ssh);
    let SshRoute::Moving(address) = &run.blueprint.topology.ssh_route else {
        // A bastion may have to boot first.
        let result = answer((3 * TURN).min(run.timeouts.ssh)).await;
        return result.map(drop).map_err(|problem| problem.during("no server answers"));
    };
    let point_at =
        async |interface: Key| provision::update(run, address, &address_spec(run.blueprint, interface), progress).await;
    let origin = run.inventory().destination(address);

    let Err(mut problem) = answer(turn).await else { return Ok(()) };
    let is_interrupted = |problem: &Problem| problem.kind == ProblemKind::Interrupted;
    let others = probe::live_servers(run).into_iter().map(|name| Kind::Interface.key(&name));
    for interface in others.filter(|interface| Some(interface) != origin.as_ref()) {
        if is_interrupted(&problem) {
            break;
        }
        point_at(interface).await?;
        let Err(latest) = answer(turn).await else { return Ok(()) };
        problem = latest;
    }
    // The floating IP goes back, as the cluster may be healthy and only closed to this computer.
    if let Some(origin) = origin {
        point_at(origin).await?;
    }
    if let (Some(hint), [only]) = (&mut problem.hint, probe::live_servers(run).as_slice()) {
        *hint += &format!("; if it is dead, run `rke2w replace {only}`");
    }
    Err(problem.during("no server answers, so the floating IP is back where it was"))
}

pub(super) async fn await_endpoint(run: &Run<'_>, progress: StepProgress<'_>) -> Result<(), Problem> {
    let endpoint = run.supervisor()?.ip();
    let result =
        retry_until(run.timeouts.ready, progress, async || match probe::inspect_cluster(run).await?.endpoint_ca {
            None => Err(AttemptError::not_yet(format!("no server answers at {endpoint}"))),
            Some(ca) if Some(&ca) == run.state().ca() => Ok(()),
            Some(_) => Err(Problem::new(format!("another cluster answers at {endpoint}"))
                .hint("find the machine that holds that address, and stop it")
                .into()),
        });
    let first = probe::live_servers(run).into_iter().next().unwrap_or_default();
    probe::with_log(run, result.await, &first, Log::Rke2(Role::Server)).await
}

pub(super) async fn await_ready(run: &Run<'_>, names: &[NodeName], progress: StepProgress<'_>) -> Result<(), Problem> {
    let nodes: Vec<_> = names.iter().map(|name| run.node(name)).try_collect()?;
    let members = probe::live_servers(run).into_iter().filter(|member| names.contains(member)).collect_vec();
    let mut laggard = None;
    let result = retry_until(run.timeouts.ready, progress, async || {
        let cluster = probe::inspect_cluster(run).await?;
        let health = probe::etcd_health(run, &members).await;
        let version = |name: &str| run.state().nodes.get(name).map(|record| record.rke2_version.to_string());
        let lacks = |name: &str, role| match cluster.nodes.get(name) {
            _ if health.get(name) == Some(&false) => Some("has no healthy etcd member"),
            Some(node) if version(name).is_some_and(|it| it != node.version) => Some("still runs another version"),
            Some(node) => node.lacks(role),
            None => Some("has not registered"),
        };
        let waiting = nodes.iter().filter_map(|node| Some((*node, lacks(&node.name, node.role())?))).collect_vec();
        laggard = waiting.first().map(|(node, _)| *node);
        let mut reasons =
            waiting.iter().take(NAMED_LAGGARDS).map(|(node, lack)| format!("{} {lack}", node.name)).collect_vec();
        reasons.extend(
            waiting.len().checked_sub(NAMED_LAGGARDS).filter(|more| *more > 0).map(|more| format!("and {more} more")),
        );
        let Some((first, _)) = waiting.first() else { return Ok(()) };
        let mut problem = Problem::new(reasons.join(", "));
        // RKE2's log, which becomes the evidence, says nothing of a Helm job that fails.
        if cluster.nodes.get(&first.name).is_some_and(|node| !node.ready || !node.initialized) {
            problem = problem.hint(ADDON_HINT);
        }
        Err(AttemptError::Retryable { problem, pause: None })
    })
    .await;
    match laggard {
        Some(node) => probe::with_log(run, result, &node.name, Log::Rke2(node.role())).await,
        None => result,
    }
}

pub(super) async fn write_kubeconfig(run: &Run<'_>, progress: StepProgress<'_>) -> Result<(), Problem> {
    let read = async |target: &Target| run.nodes.read_kubeconfig(target).await.map(Some);
    let admin = retry_until(run.timeouts.ssh, progress, async || probe::ask_any_server(run, &read).await).await?;
    let address = run.api().ok_or_else(|| Problem::new("the API has no address"))?;
    let path = &run.engine.kubeconfig;
    write_private(path, kubeconfig::for_user(&admin, &run.blueprint.cluster.name, address)?.expose().as_bytes())
        .map_err(|error| cannot_write(path, &error))
}
