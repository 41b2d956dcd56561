//! A look at the nodes of a cluster that exists. A node that does not answer ends nothing.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use super::Operator;
use super::progress::Note;
use super::reach::{Host, Live};
use super::route::Inspections;
use super::wait::{Setback, until};
use crate::cloud::Role;
use crate::node::{Log, NodeError, NodeFacts, Nodes, Preparation, Survey, Target, Task, TaskState, Unit};
use crate::problem::Problem;
use crate::state::Front;

pub(super) struct Visit<'a> {
    pub live: &'a Live,
    pub nodes: Arc<dyn Nodes>,
    /// Of each node that was asked.
    pub facts: Inspections,
}

/// The end of a log.
pub struct Excerpt {
    /// Such as `rke2-server`.
    pub source: String,
    pub lines: String,
    /// Why the node itself gave none.
    pub failure: Option<Problem>,
}

impl Operator {
    /// Inspects the chosen nodes.
    pub(super) async fn visit<'a>(&self, live: &'a Live, chosen: impl Fn(&Host) -> bool) -> Result<Visit<'a>, Problem> {
        let (nodes, routes) = ((self.dial)(&live.state.client_key)?, live.routes());
        let hosts = live.hosts.iter().filter(|host| routes.is_door(&host.name) || chosen(host));
        let facts = routes.inspect_all(&*nodes, hosts.map(|host| host.name.as_str())).await;
        Ok(Visit { live, nodes, facts })
    }

    pub(super) async fn visit_servers<'a>(&self, live: &'a Live) -> Result<Visit<'a>, Problem> {
        self.visit(live, |host| host.role == Role::Server).await
    }

    /// RKE2's journal, or the preparation's log until that is over. Of a node that does not answer,
    /// the console.
    pub async fn read_logs(&self, live: &Live, host: &Host, lines: u16, preparation: bool) -> Result<Excerpt, Problem> {
        let visit = self.visit(live, |other| other.name == host.name).await?;
        let read = async {
            let facts = visit.facts.get(&host.name).cloned().transpose()?;
            let (source, log) = match preparation || facts.is_some_and(|it| it.preparation != Preparation::Done) {
                true => ("preparation".to_owned(), Log::MoreOfPreparation { lines }),
                false => (format!("rke2-{}", host.role), Log::MoreOfRke2 { role: host.role, lines }),
            };
            let lines = visit.nodes.read_log(&visit.target(&host.name)?, log).await?;
            Ok::<_, NodeError>(Excerpt { source, lines, failure: None })
        };
        let failure = match read.await {
            Ok(excerpt) => return Ok(excerpt),
            Err(error) => Problem::from(error).during(&host.name),
        };
        let Ok(Some(console)) = self.cloud.read_console(&host.machine).await else { return Err(failure) };
        let passed_over = console.lines().count().saturating_sub(lines.into());
        let lines = console.lines().skip(passed_over).map(|line| format!("{line}\n")).collect();
        Ok(Excerpt { source: "console".to_owned(), lines, failure: Some(failure) })
    }
}

impl Visit<'_> {
    pub fn target(&self, node: &str) -> Result<Target, NodeError> {
        self.live.routes().knowing(&self.facts).target(node)
    }

    pub fn answer(&self, node: &str) -> Option<&NodeFacts> {
        self.facts.get(node)?.as_ref().ok()
    }

    pub async fn inspect(&self, node: &str) -> Result<NodeFacts, NodeError> {
        self.live.routes().knowing(&self.facts).inspect(&*self.nodes, node).await
    }

    /// Those that answered.
    pub fn servers(&self) -> impl Iterator<Item = (&str, &NodeFacts)> {
        let servers = self.live.hosts.iter().filter(|host| host.role == Role::Server);
        servers.filter_map(|host| Some((host.name.as_str(), self.answer(&host.name)?)))
    }

    /// Those where RKE2 is up, and etcd healthy.
    pub fn working_servers(&self) -> impl Iterator<Item = (&str, &NodeFacts)> {
        self.servers().filter(|(_, facts)| facts.unit == Unit::Active && facts.etcd_healthy)
    }

    pub fn vip(&self) -> Option<Ipv4Addr> {
        let Live { topology, inventory, .. } = self.live;
        inventory.ip(&topology.front_key().filter(|_| topology.front == Front::Vip)?)
    }

    pub async fn survey(&self, server: &str) -> Result<Survey, NodeError> {
        self.nodes.survey(&self.target(server)?, self.vip()).await
    }

    /// Sees a task through.
    pub async fn finish(&self, node: &str, task: &Task, patience: Duration) -> Result<(), Problem> {
        let attempt = async || match self.nodes.perform(&self.target(node)?, task).await? {
            TaskState::Done => Ok(()),
            TaskState::Waiting(what) => Err(Setback::not_yet(format!("waiting for {what}"))),
        };
        until(patience, Note::SILENT, attempt).await.map_err(|problem| problem.during(node))
    }
}
