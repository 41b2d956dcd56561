//! `destroy` with an old copy of the state would keep snapshots without their token, and leave
//! behind what that copy never heard of.

use futures::future::join_all;

use super::Operator;
use super::route::{Inspections, Routes};
use crate::blueprint::Topology;
use crate::cloud::{Inventory, Kind};
use crate::node::NodeError;
use crate::plan::Scope;
use crate::plan::staleness::{WAY_ON, check_servers};
use crate::problem::Problem;
use crate::state::State;

impl Operator {
    /// What does not answer is no obstacle: a broken cluster must be able to go.
    pub(super) async fn refuse_stale_demolition(&self, state: &State, inventory: &Inventory) -> Result<(), Problem> {
        if let Some(kind) = self.unheard_of(state).await {
            return Err(
                Problem::new(format!("the state is out of date: it does not know the cluster's {kind}")).hint(WAY_ON)
            );
        }
        let servers = self.probe_servers(state, inventory).await?;
        let denial =
            servers.values().find_map(|it| it.as_ref().err().filter(|it| matches!(it, NodeError::Denied { .. })));
        let denial = denial.map(|denial| Problem::new(format!("the state may be out of date: {denial}")));
        match check_servers(state, &servers).err().or(denial) {
            Some(problem) => {
                Err(problem.hint(format!("{WAY_ON}; --machines-only destroys without asking the servers")))
            }
            None => Ok(()),
        }
    }

    /// A kind that the cluster has, though by this state it never did. So nothing else would list it.
    async fn unheard_of(&self, state: &State) -> Option<Kind> {
        let unlisted =
            self.cloud.identity().services.optional_kinds().filter(|kind| !state.pins.ever.kinds.contains(kind));
        let find =
            async |kind| self.cloud.list(&state.owner, kind).await.is_ok_and(|it| !it.is_empty()).then_some(kind);
        join_all(unlisted.map(find)).await.into_iter().flatten().next()
    }

    async fn probe_servers(&self, state: &State, inventory: &Inventory) -> Result<Inspections, Problem> {
        if self.intent.scope != Scope::Cluster {
            return Ok(Inspections::new());
        }
        let nodes = (self.dial)(&state.client_key)?;
        let topology = Topology::of(&self.cluster, state.pins.front, state.pins.public_machines);
        let routes = Routes { topology: &topology, state, inventory, answering: None };
        let found = routes.inspect_all(&*nodes, state.members().filter(|name| inventory.runs(name))).await;
        nodes.disconnect().await;
        Ok(found)
    }
}
