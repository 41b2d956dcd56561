//! Defragments etcd on each server. A member serves no requests meanwhile, so the others must be healthy.

use itertools::Itertools;
use rke2w_core::node::{NodeName, Task};
use rke2w_core::ops::defragment;
use rke2w_core::problem::Problem;
use rke2w_core::random::Random;
use rke2w_system::SystemRandom;

use crate::Engine;
use crate::live::LiveCluster;
use crate::live::nodes::{self, InspectedNodes};
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// Calls `begins` before each server, and returns the servers in the order in which they were defragmented.
pub(crate) async fn run(
    engine: &Engine,
    live: &LiveCluster,
    begins: impl Fn(&NodeName),
) -> Result<Vec<NodeName>, Problem> {
    let (inspected, timeout) = (nodes::inspect_servers(engine, live).await?, engine.cluster.timeouts.ready);
    let refusal = |reason: &str| Problem::new(reason).during("nothing was defragmented").hint("see `rke2w status`");
    let working = inspected.working_servers().map(|(name, _)| name).collect_vec();
    let first = working.first().ok_or_else(|| refusal("no server with a healthy etcd answers"))?;
    let members = inspected.survey(first).await.map_err(|error| Problem::from(error).during(first))?.members;
    let members = members.ok_or_else(|| refusal("etcd does not list its members"))?;
    let order = defragment::order(&members, &working).map_err(|reason| refusal(&reason))?;

    let task = Task::Once(&defragment::SCRIPT, SystemRandom.idempotency_key("defrag")?);
    for server in &order {
        begins(server);
        inspected.finish(server, &task, timeout).await?;
        retry_until(timeout, StepProgress::SILENT, async || all_healthy(&inspected, &order).await).await?;
    }
    Ok(order)
}

async fn all_healthy(inspected: &InspectedNodes<'_>, servers: &[NodeName]) -> Result<(), AttemptError> {
    for server in servers {
        if !inspected.inspect(server).await?.etcd_healthy {
            return Err(AttemptError::not_yet(format!("etcd on {server} is not healthy")));
        }
    }
    Ok(())
}
