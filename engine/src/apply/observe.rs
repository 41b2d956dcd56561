//! Looking at the cloud and the nodes. Nothing here changes anything.

use std::time::Duration;

use futures::future::{join_all, try_join_all};

use super::progress::Note;
use super::wait::until;
use super::{Operator, route};
use crate::blueprint::{self, Account};
use crate::cloud::{CloudError, Inventory, Kind, Owner, Status};
use crate::node::{NodeError, Unit};
use crate::plan::{Observation, Scope};
use crate::problem::Problem;
use crate::render::kubeconfig::{self, Destination};
use crate::state::State;

/// Somebody is waiting at a prompt, so a cloud that keeps failing is reported soon.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn account(operator: &Operator, state: Option<&State>) -> Result<Account, Problem> {
    let identity = operator.cloud.identity().clone();
    let images =
        blueprint::wanted_images(&operator.cluster, &operator.knowledge.describe(Some(&identity.region))?, state);
    let (catalog, quotas) = futures::try_join!(
        read(operator, "the catalog", async || operator.cloud.read_catalog(&images).await),
        read(operator, "the quotas", async || operator.cloud.read_quotas().await),
    )?;
    Ok(Account { identity, catalog, quotas, secrets: operator.secrets.clone() })
}

pub(super) async fn inventory(operator: &Operator, owner: &Owner) -> Result<Inventory, Problem> {
    let list = async |kind| {
        read(operator, &format!("the cluster's {kind}s"), async || operator.cloud.list(owner, kind).await).await
    };
    Ok(try_join_all(Kind::ALL.map(list)).await?.into_iter().flatten().collect())
}

pub(super) fn kubeconfig(operator: &Operator) -> Option<Destination> {
    kubeconfig::destination(&std::fs::read_to_string(&operator.kubeconfig).ok()?)
}

pub(super) async fn cluster(operator: &Operator, state: Option<&State>) -> Result<Observation, Problem> {
    let mut seen = Observation { kubeconfig: kubeconfig(operator), ..Observation::default() };
    let Some(state) = state else { return Ok(seen) };
    seen.inventory = inventory(operator, &state.owner).await?;
    if operator.scope == Scope::MachinesOnly {
        return Ok(seen);
    }

    let nodes = (operator.dial)(&state.client_key)?;
    let inventory = &seen.inventory;
    let is_running = |name: &&String| {
        inventory.get(&Kind::Machine.key(*name)).is_some_and(|machine| machine.status == Status::Ready)
    };
    let inspect = async |name: &str| nodes.inspect(&route::target(name, state, inventory)?).await;
    let probes = state.nodes.keys().filter(is_running).map(async |name| (name.clone(), inspect(name).await));
    seen.nodes = join_all(probes).await.into_iter().collect();

    for server in route::members(state) {
        if seen.cluster.is_none() && seen.facts(&server).is_some_and(|facts| facts.unit == Unit::Active) {
            let target = route::target(&server, state, inventory)?;
            seen.cluster = match nodes.inspect_cluster(&target, route::supervisor(&operator.cluster)).await {
                Err(NodeError::Unreachable(_)) => None,
                result => result.map_err(|error| Problem::from(error).during(&server))?,
            };
        }
    }
    nodes.disconnect().await;
    Ok(seen)
}

async fn read<T>(
    operator: &Operator,
    what: &str,
    request: impl AsyncFn() -> Result<T, CloudError>,
) -> Result<T, Problem> {
    let patience = PATIENCE.min(operator.cluster.timeouts.cloud);
    let result = until(patience, Note::SILENT, async || Ok(request().await?)).await;
    result.map_err(|problem| problem.during(format!("cannot read {what}")))
}
