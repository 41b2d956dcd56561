//! The steps that take a working node down. Each asks its safety rule again just before it acts.

use std::cell::Cell;
use std::time::Duration;

use rke2w_core::blueprint::Node;
use rke2w_core::cloud::Role;
use rke2w_core::node::{IdempotencyKey, NodeFacts, NodeName, Task};
use rke2w_core::plan::safety::{Refusal, SafetyRules};
use rke2w_core::problem::{Problem, ProblemKind};
use rke2w_core::render::KUBE_VIP_POD;
use rke2w_core::state::ControlPlaneEndpoint;

use super::{Run, cluster, join, losses, probe, tasks};
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// How long a restarted etcd member, or an uncordoned Node, gets to satisfy a safety rule.
const SETTLING: Duration = Duration::from_secs(45);
/// With `--accept-downtime`, a drain still respects PodDisruptionBudgets for this long.
const COURTESY: Duration = Duration::from_secs(20);

pub(super) async fn upgrade(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    check_skew(run, node)?;
    join::configure(run, node, progress).await?;
    tasks::on_node(run, &node.name, &Task::Install(node.template.rke2_version), progress).await?;
    join::start(run, node, progress).await.map(drop)
}

pub(super) async fn reboot(
    run: &Run<'_>,
    node: &Node,
    idempotency_key: &IdempotencyKey,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    take_down(run, node, tasks::on_node(run, &node.name, &Task::Reboot(idempotency_key.clone()), progress), progress)
        .await
        .map(drop)
}

/// Does a task that stops RKE2, and starts RKE2 again.
pub(super) async fn restart_around(
    run: &Run<'_>,
    node: &Node,
    task: &Task,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    let work = async {
        tasks::on_node(run, &node.name, task, progress).await?;
        retry_until(run.timeouts.ssh, progress, async || {
            Ok(run.nodes.start(&run.target(&node.name)?, node.role()).await?)
        })
        .await
    };
    take_down(run, node, work, progress).await.map(drop)
}

/// Does `work`, which stops RKE2 on a node and starts it again, and waits until RKE2 is running.
pub(super) async fn take_down(
    run: &Run<'_>,
    node: &Node,
    work: impl Future<Output = Result<(), Problem>>,
    progress: StepProgress<'_>,
) -> Result<NodeFacts, Problem> {
    // Restarting a server that is down already cannot lose quorum, and it may need the others to start with it.
    let counts =
        node.role() == Role::Server && probe::inspect_patiently(run, &node.name, progress).await?.upholds_quorum();
    let _turn = if counts { Some(run.restart_turn.lock().await) } else { None };
    if counts {
        let members = run.state().servers().cloned().collect::<Vec<_>>();
        let is_for_token = run.state().rules().is_some_and(|rules| rules.spreads_server_token);
        let rule = if is_for_token { SafetyRules::may_restart_for_token } else { SafetyRules::may_restart };
        await_safety(run, progress, async || {
            Ok(rule(run.engine.options.safety, &node.name, &probe::etcd_health(run, &members).await))
        })
        .await?;
        yield_vip(run, &node.name, progress).await?;
    }
    work.await?;
    let facts = join::await_running(run, node, progress).await?;
    restore_kube_vip(run, node, &facts, progress).await.map(|()| facts)
}

/// Moves the VIP off a server. Stopping RKE2's unit is not enough, as that leaves kube-vip running.
async fn yield_vip(run: &Run<'_>, server: &str, progress: StepProgress<'_>) -> Result<(), Problem> {
    if run.blueprint.topology.endpoint != ControlPlaneEndpoint::Vip
        || run.state().servers().all(|member| member == server)
    {
        return Ok(());
    }
    let std::net::IpAddr::V4(vip) = run.supervisor()?.ip() else { return Ok(()) };
    tasks::on_node(run, server, &Task::YieldVip(vip), progress).await?;
    // The jump host may be another server now.
    run.nodes.disconnect().await;
    cluster::await_endpoint(run, progress).await
}

async fn restore_kube_vip(
    run: &Run<'_>,
    node: &Node,
    facts: &NodeFacts,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    if node.role() == Role::Agent || facts.files.contains_key(KUBE_VIP_POD) {
        return Ok(());
    }
    let files =
        run.render(|renderer| renderer.files(node))?.with_placeholders().into_iter().map(|managed| managed.file);
    let pod = files.filter(|file| file.path == KUBE_VIP_POD).collect::<Vec<_>>();
    if pod.is_empty() {
        return Ok(());
    }
    retry_until(run.timeouts.ssh, progress, async || Ok(run.nodes.push(&run.target(&node.name)?, &pod, false).await?))
        .await
}

pub(super) async fn drain(run: &Run<'_>, node: &NodeName, progress: StepProgress<'_>) -> Result<(), Problem> {
    let was_cordoned = Cell::new(false);
    await_safety(run, progress, async || {
        let cluster = probe::inspect_cluster(run).await?;
        was_cordoned.set(cluster.nodes.get(node).is_some_and(|it| it.cordoned));
        let is_agent = |name: &str| run.state().nodes.get(name).is_some_and(|record| record.role == Role::Agent);
        let serving = cluster.nodes.iter().filter(|(name, it)| is_agent(name) && it.takes_workloads());
        Ok(run.engine.options.safety.may_drain(node, &serving.map(|(name, _)| name.as_str()).collect::<Vec<_>>()))
    })
    .await?;
    losses::check_pods(run, node, progress).await?;
    run.state_writer.save_record(node, |record| record.cordoned |= !was_cordoned.get()).await?;

    let evict = async |timeout, overrides_budgets| {
        tasks::through_api_within(run, timeout, &Task::Drain { node: node.to_owned(), overrides_budgets }, progress)
            .await
    };
    let result = match run.engine.options.accepts_downtime {
        true if evict(COURTESY.min(run.timeouts.drain), false).await.is_ok() => Ok(()),
        overrides_budgets => evict(run.timeouts.drain, overrides_budgets).await,
    };
    let Err(problem) = result else { return Ok(()) };
    tasks::through_api(run, &Task::Uncordon(node.to_owned()), progress).await?;
    if problem.kind == ProblemKind::Interrupted {
        return Err(problem);
    }
    Err(problem.hint(
        "rke2w has taken its cordon off again; make room for those pods, raise `agent_removal_timeout`, or pass \
         --accept-downtime",
    ))
}

pub(super) async fn retire(run: &Run<'_>, node: &str, progress: StepProgress<'_>) -> Result<(), Problem> {
    let is_server =
        |record: &rke2w_core::state::NodeRecord| record.role == Role::Server && record.enrolled_with.is_some();
    let members: Vec<_> =
        run.state().nodes.iter().filter(|(_, it)| is_server(it)).map(|(name, _)| name.clone()).collect();
    if members.iter().any(|member| member == node) {
        await_safety(run, progress, async || {
            Ok(run.engine.options.safety.may_remove(node, &probe::etcd_health(run, &members).await))
        })
        .await?;
        if probe::inspect(run, node).await.is_ok() {
            yield_vip(run, node, progress).await?;
        }
    }
    if run.state().nodes.get(node).is_some_and(|record| !record.retired) {
        losses::check_disks(run, node, progress).await?;
    }
    run.state_writer.save(|state| {
        state.nodes.get_mut(node).into_iter().for_each(|record| record.retired = true);
        let heir = state.servers().next().cloned().filter(|_| state.is_first_server(node));
        heir.iter().for_each(|heir| state.set_first_server(heir));
    })
}

pub(super) fn check_skew(run: &Run, node: &Node) -> Result<(), Problem> {
    let state = run.state();
    let servers = state.servers().filter_map(|name| state.nodes.get(name)).map(|record| record.rke2_version);
    Ok(run.engine.options.safety.may_run(
        &node.name,
        node.template.rke2_version,
        servers.filter(|_| node.role() == Role::Agent),
    )?)
}

/// Asks a safety rule again and again until it agrees, for at most `SETTLING`.
async fn await_safety(
    run: &Run<'_>,
    progress: StepProgress<'_>,
    rule: impl AsyncFn() -> Result<Result<(), Refusal>, AttemptError>,
) -> Result<(), Problem> {
    let ask =
        async || rule().await?.map_err(|refusal| AttemptError::Retryable { problem: refusal.into(), pause: None });
    retry_until(SETTLING.min(run.timeouts.ready), progress, ask).await
}
