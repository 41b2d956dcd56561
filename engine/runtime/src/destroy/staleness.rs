//! `destroy` with an old copy of the state would keep snapshots without their token, and leave behind the resources
//! that this copy does not know.

use futures::future::join_all;
use rke2w_core::blueprint::Topology;
use rke2w_core::cloud::{Inventory, Kind};
use rke2w_core::node::NodeError;
use rke2w_core::plan::staleness::{STALE_STATE_HINT, check_servers, out_of_date};
use rke2w_core::plan::{Inspections, Scope};
use rke2w_core::problem::Problem;
use rke2w_core::state::State;

use crate::Engine;
use crate::live::route::Routes;

/// Refuses an old copy of the state. A server that does not answer is no obstacle, as a broken cluster must be possible
/// to destroy.
pub(crate) async fn refuse_stale_state(engine: &Engine, state: &State, inventory: &Inventory) -> Result<(), Problem> {
    if let Some(kind) = unheard_of(engine, state).await {
        return Err(out_of_date(&format!("it does not know the cluster's {kind}")).hint(STALE_STATE_HINT));
    }
    let servers = probe_servers(engine, state, inventory).await?;
    let denial = servers.values().find_map(|it| it.as_ref().err().filter(|it| matches!(it, NodeError::Denied { .. })));
    let denial = denial.map(|denial| Problem::new(format!("the state may be out of date: {denial}")));
    match check_servers(state, &servers).err().or(denial) {
        Some(problem) => {
            Err(problem.hint(format!("{STALE_STATE_HINT}; --machines-only destroys without asking the servers")))
        }
        None => Ok(()),
    }
}

/// A kind of resource that the cluster has, though this state says that it never had one. No other listing would show
/// it.
async fn unheard_of(engine: &Engine, state: &State) -> Option<Kind> {
    let unlisted =
        engine.cloud.identity().services.optional_kinds().filter(|kind| !state.pins.ever_managed.kinds.contains(kind));
    let find = async |kind| engine.cloud.list(&state.owner, kind).await.is_ok_and(|it| !it.is_empty()).then_some(kind);
    join_all(unlisted.map(find)).await.into_iter().flatten().next()
}

async fn probe_servers(engine: &Engine, state: &State, inventory: &Inventory) -> Result<Inspections, Problem> {
    if engine.options.scope != Scope::Cluster {
        return Ok(Inspections::new());
    }
    let nodes = (engine.connect_to_nodes)(&state.client_key)?;
    let topology = Topology::pinned(&engine.cluster, &state.pins);
    let routes = Routes { topology: &topology, state, inventory, answering: None };
    let found = routes.inspect_all(&*nodes, state.servers().filter(|name| inventory.runs(name))).await;
    nodes.disconnect().await;
    Ok(found)
}
