//! Inspecting the nodes and the cluster during a run.

use futures::future::join_all;
use rke2w_core::cloud::Kind;
use rke2w_core::node::{ClusterFacts, Log, NodeError, NodeFacts, NodeName, Target};
use rke2w_core::plan::safety::EtcdHealth;
use rke2w_core::problem::{Problem, ProblemKind};

use super::Run;
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

pub(super) async fn inspect_cluster(run: &Run<'_>) -> Result<ClusterFacts, AttemptError> {
    let supervisor = run.supervisor()?;
    ask_any_server(run, async |target| run.nodes.inspect_cluster(target, supervisor).await).await
}

/// The servers that still have a machine and a port.
pub(super) fn live_servers(run: &Run) -> Vec<NodeName> {
    let has_parts = |name: &&NodeName| {
        [Kind::Machine, Kind::Interface].iter().all(|it| run.inventory().get(&it.key(*name)).is_some())
    };
    run.state().servers().filter(has_parts).cloned().collect()
}

/// The first answer from any server. Each is asked at its own address, and must show its own host key.
pub(super) async fn ask_any_server<T>(
    run: &Run<'_>,
    ask: impl AsyncFn(&Target) -> Result<Option<T>, NodeError>,
) -> Result<T, AttemptError> {
    let members = live_servers(run);
    let mut failure = AttemptError::not_yet("the Kubernetes API does not answer");
    for member in members {
        match ask(&run.target(&member)?).await {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => {}
            Err(error @ NodeError::Unreachable(_)) => failure = error.into(),
            Err(error) => return Err(Problem::from(error).during(member).into()),
        }
    }
    Err(failure)
}

/// A member that does not answer counts as unhealthy.
pub(super) async fn etcd_health<'m>(run: &Run<'_>, members: &'m [NodeName]) -> EtcdHealth<'m> {
    let probe = async |name: &'m NodeName| (name, inspect(run, name).await.is_ok_and(|facts| facts.etcd_healthy));
    join_all(members.iter().map(probe)).await.into_iter().collect()
}

pub(super) async fn inspect_patiently(
    run: &Run<'_>,
    node: &str,
    progress: StepProgress<'_>,
) -> Result<NodeFacts, Problem> {
    retry_until(run.timeouts.ssh, progress, async || Ok(inspect(run, node).await?)).await
}

pub(super) async fn inspect(run: &Run<'_>, node: &str) -> Result<NodeFacts, NodeError> {
    run.nodes.inspect(&run.target(node)?).await
}

/// Adds the end of a log to a failure, if the node still answers.
pub(super) async fn with_log<T>(run: &Run<'_>, result: Result<T, Problem>, node: &str, log: Log) -> Result<T, Problem> {
    let read = async || run.nodes.read_log(&run.target(node)?, log).await;
    match result {
        Err(problem) if problem.evidence.is_none() && problem.kind != ProblemKind::Interrupted => {
            Err(problem.evidence(read().await.unwrap_or_default()))
        }
        result => result,
    }
}
