//! All that can be seen of a cluster's health. What does not answer is a finding, and no error.

mod judge;
#[cfg(test)]
mod tests;

use futures::future::join_all;
use jiff::Timestamp;

use super::Operator;
use super::reach::Live;
use super::snapshots::Listing;
use super::visit::Visit;
use crate::cloud::{Kind, Role, Status};
use crate::node::{Addon, ClusterFacts, KubeNode, Member, NodeError, NodeFacts, Unit};
use crate::problem::Problem;
use crate::state::{NodeRecord, Operation};

#[derive(Debug, Clone)]
pub struct Checkup {
    pub now: Timestamp,
    pub is_founded: bool,
    /// The command that must not stay half done, and is.
    pub unfinished: Option<String>,
    /// How many nodes `cluster.yaml` asks for.
    pub wanted_nodes: usize,
    /// Servers first.
    pub nodes: Vec<NodeHealth>,
    /// None if no server's API answers.
    pub cluster: Option<ClusterFacts>,
    /// None if no server's etcd answers.
    pub members: Option<Vec<Member>>,
    pub is_etcd_full: bool,
    /// None if the cluster has no VIP, or no server said.
    pub vip_holders: Option<Vec<String>>,
    pub addons: Vec<Addon>,
    pub snapshots: Listing,
    pub credential: CredentialOwner,
}

#[derive(Debug, Clone)]
pub struct NodeHealth {
    pub name: String,
    pub role: Role,
    /// None if the cloud has no such machine.
    pub machine: Option<Status>,
    pub facts: Result<NodeFacts, NodeError>,
}

/// Whose login the cluster's add-ons reach the cloud with. It dies with its user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CredentialOwner {
    /// The cluster has none.
    Nobody,
    /// `cloud_credential` supplies it.
    File,
    /// It is the login that created the cluster.
    Creator { id: String },
    /// rke2w made it. Only its user can see that it is revoked.
    User { name: String, is_you: bool, is_revoked: bool },
}

impl Operator {
    pub async fn check_up(&self, live: &Live) -> Result<Checkup, Problem> {
        let visit = self.visit(live, |_| true).await?;
        let survey = async |(name, _): (&str, _)| Some((name.to_owned(), visit.survey(name).await.ok()?));
        let (cluster, surveys, snapshots) =
            futures::join!(visit.cluster(), join_all(visit.servers().map(survey)), self.gather_snapshots(&visit));

        let surveys: Vec<_> = surveys.into_iter().flatten().collect();
        let holders = surveys.iter().filter(|(_, survey)| survey.holds_vip).map(|(name, _)| name.clone()).collect();
        // A member that has lost touch still lists the members of its time.
        let views = surveys.iter().filter_map(|(name, survey)| Some((visit.answer(name)?, survey.members.clone()?)));
        let node = |(name, record): (&String, &NodeRecord)| NodeHealth {
            name: name.clone(),
            role: record.role,
            machine: live.inventory.get(&Kind::Machine.key(name)).map(|machine| machine.status.clone()),
            facts: visit.facts.get(name).cloned().unwrap_or(Err(NodeError::Unreachable("it has no machine".into()))),
        };
        let mut nodes: Vec<_> = live.state.nodes.iter().map(node).collect();
        nodes.sort_by_key(|node| node.role);
        Ok(Checkup {
            now: Timestamp::now(),
            is_founded: live.state.ca().is_some(),
            unfinished: live.state.operation.as_ref().filter(|it| it.is_committed).map(Operation::command),
            wanted_nodes: self.cluster.nodes().count(),
            nodes,
            cluster,
            members: views.max_by_key(|(facts, _)| facts.etcd_healthy).map(|(_, members)| members),
            is_etcd_full: surveys.iter().any(|(_, survey)| survey.is_etcd_full),
            vip_holders: (visit.vip().is_some() && !surveys.is_empty()).then_some(holders),
            addons: surveys.into_iter().map(|(_, survey)| survey.addons).max_by_key(Vec::len).unwrap_or_default(),
            snapshots: snapshots?,
            credential: self.credential_owner(live),
        })
    }

    fn credential_owner(&self, live: &Live) -> CredentialOwner {
        let stored = match (&self.cluster.cloud_credential, &live.state.credential) {
            (Some(_), _) => return CredentialOwner::File,
            (None, None) => return CredentialOwner::Nobody,
            (None, Some(stored)) => stored,
        };
        let Some(holder) = &stored.issued_to else {
            return CredentialOwner::Creator { id: stored.credential.id.clone() };
        };
        let is_you = holder.user_id == self.cloud.identity().user_id;
        let is_listed = live.inventory.of_kind(Kind::Credential).any(|it| it.id == holder.resource);
        CredentialOwner::User { name: holder.user_name.clone(), is_you, is_revoked: is_you && !is_listed }
    }
}

impl Visit<'_> {
    /// From the first server whose API answers.
    async fn cluster(&self) -> Option<ClusterFacts> {
        let supervisor = self.live.routes().supervisor().ok()?;
        // The API outlives its unit, but not etcd.
        for (server, _) in self.servers().filter(|(_, facts)| facts.unit == Unit::Active || facts.etcd_healthy) {
            match async { self.nodes.inspect_cluster(&self.target(server)?, supervisor).await }.await {
                Ok(Some(cluster)) => return Some(cluster),
                Ok(None) => {}
                Err(error) => tracing::debug!(server, ?error, "its API gave no answer"),
            }
        }
        None
    }
}

impl Checkup {
    pub fn kube_node(&self, name: &str) -> Option<&KubeNode> {
        self.cluster.as_ref()?.nodes.get(name)
    }

    pub fn member(&self, node: &str) -> Option<&Member> {
        self.members.iter().flatten().find(|member| member.node == node)
    }

    /// When the first certificate ends, and on which node.
    pub fn first_expiry(&self) -> Option<(Timestamp, &str)> {
        self.nodes.iter().filter_map(|node| Some((node.answer()?.certificates_expire?, node.name.as_str()))).min()
    }
}

impl NodeHealth {
    pub fn answer(&self) -> Option<&NodeFacts> {
        self.facts.as_ref().ok()
    }
}
