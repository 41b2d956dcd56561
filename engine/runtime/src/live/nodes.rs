//! Inspects the nodes of a cluster that exists. A node that does not answer does not fail the inspection.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rke2w_core::cloud::Role;
use rke2w_core::node::{NodeError, NodeFacts, NodeName, Nodes, Survey, Target, Task, Unit};
use rke2w_core::plan::Inspections;
use rke2w_core::problem::Problem;
use rke2w_core::state::ControlPlaneEndpoint;

use super::{Host, LiveCluster};
use crate::Engine;
use crate::progress::StepProgress;
use crate::retry::{attempt_task, retry_until};

pub(crate) struct InspectedNodes<'a> {
    pub live: &'a LiveCluster,
    pub nodes: Arc<dyn Nodes>,
    /// The answer of each node that was asked.
    pub facts: Inspections,
}

/// Inspects the chosen nodes.
pub(crate) async fn inspect<'a>(
    engine: &Engine,
    live: &'a LiveCluster,
    chosen: impl Fn(&Host) -> bool,
) -> Result<InspectedNodes<'a>, Problem> {
    let (nodes, routes) = ((engine.connect_to_nodes)(&live.state.client_key)?, live.routes());
    let hosts = live.hosts.iter().filter(|host| routes.is_jump_server(&host.name) || chosen(host));
    let facts = routes.inspect_all(&*nodes, hosts.map(|host| &host.name)).await;
    Ok(InspectedNodes { live, nodes, facts })
}

pub(crate) async fn inspect_servers<'a>(engine: &Engine, live: &'a LiveCluster) -> Result<InspectedNodes<'a>, Problem> {
    inspect(engine, live, |host| host.role == Role::Server).await
}

impl InspectedNodes<'_> {
    pub fn target(&self, node: &str) -> Result<Target, NodeError> {
        self.live.routes().knowing(&self.facts).target(node)
    }

    pub fn answer(&self, node: &str) -> Option<&NodeFacts> {
        self.facts.get(node)?.as_ref().ok()
    }

    pub async fn inspect(&self, node: &str) -> Result<NodeFacts, NodeError> {
        self.live.routes().knowing(&self.facts).inspect(&*self.nodes, node).await
    }

    /// The servers that answered.
    pub fn servers(&self) -> impl Iterator<Item = (&NodeName, &NodeFacts)> {
        let servers = self.live.hosts.iter().filter(|host| host.role == Role::Server);
        servers.filter_map(|host| Some((&host.name, self.answer(&host.name)?)))
    }

    /// The servers where RKE2 is running and etcd is healthy.
    pub fn working_servers(&self) -> impl Iterator<Item = (&NodeName, &NodeFacts)> {
        self.servers().filter(|(_, facts)| facts.unit == Unit::Active && facts.etcd_healthy)
    }

    pub fn vip(&self) -> Option<Ipv4Addr> {
        let LiveCluster { topology, inventory, .. } = self.live;
        inventory.ip(&topology.endpoint_key().filter(|_| topology.endpoint == ControlPlaneEndpoint::Vip)?)
    }

    pub async fn survey(&self, server: &str) -> Result<Survey, NodeError> {
        self.nodes.survey(&self.target(server)?, self.vip()).await
    }

    /// Runs a task on a node until it is over.
    pub async fn finish(&self, node: &str, task: &Task, timeout: Duration) -> Result<(), Problem> {
        let attempt = async || attempt_task(&*self.nodes, &self.target(node)?, task).await;
        retry_until(timeout, StepProgress::SILENT, attempt).await.map_err(|problem| problem.during(node))
    }
}
