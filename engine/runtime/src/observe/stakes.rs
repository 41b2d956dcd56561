//! What only some plans need to know: what they would delete, whom they would shut out, and where the newest data is.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use itertools::Itertools;
use rke2w_core::blueprint::external::ExternalResources;
use rke2w_core::cloud::Kind;
use rke2w_core::kubernetes::{Verb, Workloads};
use rke2w_core::node::{EtcdData, NodeName};
use rke2w_core::plan::{Change, Impact, Observation, Plan};
use rke2w_core::problem::Problem;
use rke2w_core::state::State;
use serde_json::Value;

use super::SecondLook;
use crate::Engine;
use crate::progress::StepProgress;
use crate::retry::{INTERACTIVE_TIMEOUT, retry_until};

/// Adds to an observation what a plan puts at stake. Returns whether there is anything new to plan with.
pub(crate) async fn stakes(
    engine: &Engine,
    state: &State,
    plan: &Plan,
    seen: &mut Observation,
) -> Result<bool, Problem> {
    let look = SecondLook::new(engine, state, seen)?;
    let answering = state.servers().find(|server| seen.facts(server).is_some());
    let client_address = async {
        let Some(server) = answering.filter(|_| !engine.options.leaves_edits) else { return Ok(None) };
        let ask = async || Ok(look.nodes.client_address(&look.target(server)?).await?);
        retry_until(INTERACTIVE_TIMEOUT, StepProgress::SILENT, ask).await.map(Some)
    };
    let found = futures::try_join!(client_address, workloads(&look, plan));
    look.nodes.disconnect().await;
    (seen.client_address, seen.workloads) = found?;
    Ok(seen.client_address.is_some() || seen.workloads.is_some())
}

async fn workloads(look: &SecondLook<'_>, plan: &Plan) -> Result<Option<Workloads>, Problem> {
    let effects = &plan.effects;
    let drained = effects.drained.iter().collect_vec();
    let deletes_disks = effects.nodes.iter().any(|it| it.impact >= Impact::Replace)
        || effects.deleted().any(|key| matches!(key.kind, Kind::Machine | Kind::Volume));
    let deletes_objects = effects.objects.iter().any(|object| object.change == Change::Delete);
    let Some(api) = look.api().filter(|_| !drained.is_empty() || deletes_disks || deletes_objects) else {
        return Ok(None);
    };
    let read = async || {
        Ok(Workloads {
            unmanaged_pods: api.unmanaged_pods(&drained).await?,
            local_volumes: if deletes_disks { api.local_volumes(look.state).await? } else { Vec::new() },
            claims: if deletes_objects { api.claims().await? } else { Vec::new() },
        })
    };
    match retry_until(INTERACTIVE_TIMEOUT, StepProgress::SILENT, read).await {
        // An API that half works may be the very reason for a restore.
        Err(_) if look.state.operation.as_ref().is_some_and(|operation| operation.restores.is_some()) => Ok(None),
        result => result.map(Some).map_err(|problem| problem.during("cannot read what the plan would delete")),
    }
}

/// The database of each server that answers and has one.
pub(crate) async fn etcd_data(
    engine: &Engine,
    state: &State,
    seen: &Observation,
) -> Result<BTreeMap<NodeName, EtcdData>, Problem> {
    let look = SecondLook::new(engine, state, seen)?;
    let read = async |server: &NodeName| {
        let inspect = async { look.nodes.inspect_etcd_data(&look.target(server)?, None).await };
        inspect.await.map(|data| (server.clone(), data)).map_err(|error| Problem::from(error).during(server))
    };
    let all =
        try_join_all(state.servers().filter(|it| seen.facts(it).is_some_and(|it| it.has_database)).map(read)).await;
    look.nodes.disconnect().await;
    all.map(BTreeMap::from_iter)
}

/// The cluster's Services, or none if its API cannot be asked. That must not stop a `destroy`.
pub(crate) async fn services(engine: &Engine, state: &State, found: &ExternalResources) -> Option<Vec<Value>> {
    let seen = super::cluster(engine, Some(state), found).await.ok()?;
    let look = SecondLook::new(engine, state, &seen).ok()?;
    let api = look.api()?;
    let list = async || api.list([Verb::Get.at("/api/v1/services")]).await;
    let services = retry_until(INTERACTIVE_TIMEOUT, StepProgress::SILENT, list).await;
    look.nodes.disconnect().await;
    services.ok()?.pop()
}
