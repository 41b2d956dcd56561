//! The steps that configure a prepared machine, and start RKE2 on it so that it joins the cluster.

use std::collections::BTreeMap;

use rke2w_core::blueprint::Node;
use rke2w_core::cloud::Role;
use rke2w_core::node::{Guard, Log, NodeFacts, Task, Unit};
use rke2w_core::problem::Problem;
use rke2w_core::state::{Bootstrap, NodeRecord};

use super::{Run, disrupt, in_place, probe, reset, tasks};
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// RKE2 on a joining node may exit a few times before it gets its turn. This many exits are a crash loop.
const CRASH_LOOP: u32 = 12;

/// Brings the node's files and firewall up to date, and sends nothing if they are.
pub(super) async fn configure(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    in_place::discard_user_data(run, node, progress).await?;
    run.state_writer
        .save_record(&node.name, |record| {
            if record.enrolled_with.is_none() {
                record.enrolled_with = Some(run.blueprint.enrolment(node));
                record_labels(run, node, record);
            }
        })
        .await?;
    let is_unguarded = run.blueprint.pins.security_groups || run.engine.options.accepts_lockout;
    let guard = if is_unguarded { Guard::Unneeded } else { Guard::Revert };
    retry_until(run.timeouts.ssh, progress, async || {
        let target = run.target(&node.name)?;
        let facts = run.nodes.inspect(&target).await?;
        let changes = run.render(|renderer| renderer.changes(node, &facts)?.complete())?;
        let (needs_restart, firewall) = (changes.need_restart() && facts.unit != Unit::Stopped, changes.firewall);
        let files = changes.files.into_iter().map(|managed| managed.file).collect::<Vec<_>>();
        if !files.is_empty() {
            run.nodes.push(&target, &files, needs_restart).await?;
        }
        if firewall {
            run.nodes.load_firewall(&target, guard).await?;
        }
        Ok(())
    })
    .await?;
    if node.keeps_settings {
        return Ok(());
    }
    run.state_writer
        .save_record(&node.name, |record| record.authorized_keys.clone_from(&node.template.authorized_keys))
        .await
}

pub(super) async fn withdraw(run: &Run<'_>, server: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    retry_until(run.timeouts.ssh, progress, async || {
        let facts = probe::inspect(run, &server.name).await?;
        let changes = run.render(|renderer| renderer.changes(server, &facts)?.complete())?;
        let files = changes.withdrawals.into_iter().map(|managed| managed.file).collect::<Vec<_>>();
        Ok(run.nodes.push(&run.target(&server.name)?, &files, false).await?)
    })
    .await
}

pub(super) async fn bootstrap(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let machine = run.existing(&node.machine())?.id;
    run.engine.options.safety.may_bootstrap(&run.state().bootstrap, &machine, &run.inventory())?;
    run.state_writer.save(|state| state.bootstrap = Bootstrap::InProgress { node: node.name.clone(), machine })?;

    configure(run, node, progress).await?;
    let begun = probe::inspect_patiently(run, &node.name, progress).await?.now;
    let ca = start(run, node, progress)
        .await?
        .ca
        .ok_or_else(|| Problem::new("RKE2 is running, but has no certificate authority"))?;
    run.state_writer.save(|state| {
        state.bootstrap = Bootstrap::Done { ca, first_server: node.name.clone() };
        state.history.note(begun, &state.server_token, node.template.rke2_version);
    })?;
    // The server gets its `server:` line now, so that it could never bootstrap a second cluster from an empty disk.
    configure(run, node, progress).await
}

/// Configures a node, starts RKE2 and waits until it runs. On a node that runs already, that may be a restart.
pub(super) async fn join(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    if run.state().ca().is_none() {
        return Err(Problem::new("there is no cluster to join yet").hint("run `rke2w apply` again"));
    }
    if !run.state().is_enrolled(&node.name) {
        disrupt::check_skew(run, node)?;
        fill_data_volumes(run, node, progress).await?;
    }
    configure(run, node, progress).await?;
    start(run, node, progress).await?;
    let is_only_server = run.state().servers().eq([&node.name]);
    if is_only_server { reset::register_again(run, node, progress).await } else { Ok(()) }
}

/// Grows the file systems of a node's data volumes. A volume from an earlier machine may have grown since its file
/// system was made.
async fn fill_data_volumes(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let mounted = node.template.pool.host.data_volumes.iter().filter(|volume| volume.mount.is_some());
    let sizes: BTreeMap<_, _> = mounted.map(|volume| (volume.name.clone(), volume.disk.size_gib)).collect();
    if sizes.is_empty() {
        Ok(())
    } else {
        tasks::on_node(run, &node.name, &Task::GrowFileSystems(sizes), progress).await
    }
}

pub(super) fn record_labels(run: &Run, node: &Node, record: &mut NodeRecord) {
    record.labels = node.labels().into_keys().collect();
    record.taints = run.blueprint.taints(node).into_iter().collect();
}

pub(super) async fn start(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<NodeFacts, Problem> {
    let before = probe::inspect_patiently(run, &node.name, progress).await?;
    let launch = async || {
        let start = async || Ok(run.nodes.start(&run.target(&node.name)?, node.role()).await?);
        retry_until(run.timeouts.ssh, progress, start).await
    };
    if before.needs_restart && before.unit == Unit::Active {
        let facts = disrupt::take_down(run, node, launch(), progress).await?;
        return await_kubelet(run, node, &facts, progress).await.map(|()| facts);
    }
    launch().await?;
    let facts = await_running(run, node, progress).await?;
    // A restore halts the agents in turn, and must not go on to the next while this one can run no pods.
    let restart = run.state().rules().and_then(|rules| rules.restart).map(|it| (it.role, it.stops_pods));
    if restart == Some((node.role(), true)) {
        await_kubelet(run, node, &facts, progress).await?;
    }
    Ok(facts)
}

/// Waits until the kubelet works after a restart. RKE2 counts as started while its kubelet exits over and over, and the
/// Node stays Ready for most of a minute. By then a bad setting would be on the next nodes too.
async fn await_kubelet(
    run: &Run<'_>,
    node: &Node,
    restarted: &NodeFacts,
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    let task = Task::AwaitKubelet { node: node.name.clone(), since: restarted.now };
    let hint = "/var/lib/rancher/rke2/agent/logs/kubelet.log there says why; set back what it refuses, and apply";
    let result = tasks::through_api(run, &task, progress).await.map_err(|problem| problem.hint(hint));
    probe::with_log(run, result, &node.name, Log::Rke2(node.role())).await
}

pub(super) async fn await_running(
    run: &Run<'_>,
    node: &Node,
    progress: StepProgress<'_>,
) -> Result<NodeFacts, Problem> {
    let (name, role) = (node.name.as_str(), node.role());
    let mut earlier_restarts = None;
    let result = retry_until(run.timeouts.ready, progress, async || {
        let facts = probe::inspect(run, name).await?;
        let failed = |cause: String| {
            AttemptError::Fatal(Problem::new(cause).hint("fix the cause, then run `rke2w apply` again"))
        };
        match &facts.unit {
            Unit::Starting { rejection: Some(line), .. } => Err(failed(format!("the cluster rejects it: {line}"))),
            Unit::Starting { restarts, .. }
                if restarts.saturating_sub(*earlier_restarts.get_or_insert(*restarts)) >= CRASH_LOOP =>
            {
                Err(failed(format!("rke2-{role} keeps exiting")))
            }
            Unit::Starting { .. } | Unit::Stopped => Err(AttemptError::not_yet(format!("rke2-{role} is starting"))),
            Unit::Active if role == Role::Agent => Ok(facts),
            Unit::Active => check_membership(run, name, &facts).await.map(|()| facts),
        }
    });
    probe::with_log(run, result.await, name, Log::Rke2(role)).await
}

/// A server has joined when it votes in etcd, not when its unit starts.
async fn check_membership(run: &Run<'_>, server: &str, facts: &NodeFacts) -> Result<(), AttemptError> {
    if run.state().ca().is_some_and(|ca| Some(ca) != facts.ca.as_ref()) {
        let problem = Problem::new("it runs a cluster with another certificate authority than this one's");
        return Err(problem.hint("stop rke2-server there, and find out where its data came from").into());
    }
    if !facts.etcd_healthy {
        return Err(AttemptError::not_yet("its etcd member is not healthy yet"));
    }
    let cluster = run.nodes.inspect_cluster(&run.target(server)?, run.supervisor()?).await?;
    match cluster.is_some_and(|cluster| cluster.nodes.get(server).is_some_and(|node| node.voter)) {
        true => Ok(()),
        false => Err(AttemptError::not_yet("it does not vote in etcd yet")),
    }
}
