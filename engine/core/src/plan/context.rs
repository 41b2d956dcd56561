//! The inputs that the parts of the planner share.

use super::nodes::changes::NodeChanges;
use super::nodes::joined::JoinedNodes;
use super::safety::EtcdHealth;
use super::{Observation, PlanOptions, Scope};
use crate::blueprint::Blueprint;
use crate::cloud::{Kind, Status};
use crate::node::{KubeNode, NodeName};
use crate::ops::Rules;
use crate::state::State;

/// What the planner knows before it has decided which nodes the cluster is to have.
pub(crate) struct PlanInputs<'a> {
    pub state: Option<&'a State>,
    pub seen: &'a Observation,
    pub options: &'a PlanOptions,
    pub joined: &'a JoinedNodes<'a>,
}

impl PlanInputs<'_> {
    /// Whether no server answers over SSH, though at least one has a machine that could.
    pub fn is_shut_out(&self) -> bool {
        let can_run = |name: &&NodeName| {
            let status = self.seen.inventory.get(&Kind::Machine.key(*name)).map(|machine| &machine.status);
            let is_rebuilt = self.joined.records.get(name).is_some_and(|record| record.rebuild.is_some());
            !self.joined.lost.contains_key(name) && !is_rebuilt && !matches!(status, Some(Status::Pending(_)))
        };
        // With `replace`, the user declares the only server dead, and nothing else could confirm that.
        let is_given_up = self.options.replace.as_ref().is_some_and(|name| self.joined.servers().eq([name]));
        self.options.scope == Scope::Cluster
            && !is_given_up
            && self.state.and_then(State::ca).is_some()
            && self.joined.servers().any(|name| can_run(&name))
            && self.joined.servers().all(|name| self.seen.facts(name).is_none())
    }
}

/// What the planner knows once it has decided which nodes the cluster is to have.
pub(crate) struct PlanContext<'a> {
    pub blueprint: &'a Blueprint,
    pub state: Option<&'a State>,
    pub seen: &'a Observation,
    pub options: &'a PlanOptions,
    pub joined: &'a JoinedNodes<'a>,
    pub node_changes: &'a NodeChanges,
}

impl<'a> PlanContext<'a> {
    pub fn is_bootstrapped(&self) -> bool {
        self.state.and_then(State::ca).is_some()
    }

    /// The rules of the current stage of an operation, if one is under way.
    pub fn rules(&self) -> Option<Rules<'a>> {
        self.state.and_then(State::rules)
    }

    pub fn etcd_health(&self) -> EtcdHealth<'a> {
        self.joined.etcd_health(self.seen)
    }

    /// The Node that Kubernetes has of this name.
    pub fn registered(&self, node: &str) -> Option<&'a KubeNode> {
        self.seen.cluster.as_ref()?.nodes.get(node)
    }
}
