//! The inputs that the parts of the planner share.

use super::manifests::ObjectChanges;
use super::nodes::changes::NodeChanges;
use super::nodes::joined::JoinedNodes;
use super::safety::EtcdHealth;
use super::{Observation, PlanOptions, Scope};
use crate::blueprint::{Blueprint, keys};
use crate::cloud::{Key, Kind, Status};
use crate::node::{KubeNode, NodeName};
use crate::ops::Rules;
use crate::state::State;

/// What the planner knows before it has decided which nodes the cluster is to have.
pub(crate) struct PlanInputs<'a> {
    pub state: Option<&'a State>,
    pub seen: &'a Observation,
    pub options: &'a PlanOptions,
    pub joined: &'a JoinedNodes<'a>,
    /// The plan is a forecast of a later one, for when the servers answer and etcd is healthy.
    pub is_forecast: bool,
}

/// Whether a plan takes the cluster's nodes from the state, and not from its settings. Then no node is added, removed
/// or replaced for a setting. Only an `apply` that has no operation to finish does otherwise.
pub(super) fn keeps_nodes(state: Option<&State>, options: &PlanOptions) -> bool {
    state.is_some_and(|state| state.ca().is_some() && (options.leaves_edits || state.operation.is_some()))
}

impl PlanInputs<'_> {
    pub fn keeps_nodes(&self) -> bool {
        keeps_nodes(self.state, self.options)
    }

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
            && !self.is_forecast
            && self.state.and_then(State::ca).is_some()
            && self.joined.servers().any(|name| can_run(&name))
            && self.joined.servers().all(|name| self.seen.facts(name).is_none())
    }
}

/// What the planner knows once it has decided which nodes the cluster is to have.
#[derive(Clone, Copy)]
pub(crate) struct PlanContext<'a> {
    pub blueprint: &'a Blueprint,
    pub state: Option<&'a State>,
    pub seen: &'a Observation,
    pub options: &'a PlanOptions,
    pub joined: &'a JoinedNodes<'a>,
    pub node_changes: &'a NodeChanges,
    pub objects: &'a ObjectChanges,
    pub is_forecast: bool,
}

impl<'a> PlanContext<'a> {
    pub fn is_bootstrapped(&self) -> bool {
        self.state.and_then(State::ca).is_some()
    }

    pub fn keeps_nodes(&self) -> bool {
        keeps_nodes(self.state, self.options)
    }

    /// Whether the plan leaves the resources alone that all nodes share, unless its own nodes need them.
    pub fn is_limited(&self) -> bool {
        self.keeps_nodes() || self.options.pool.is_some()
    }

    /// The node that a resource is a part of.
    pub fn node_of<'k>(&self, key: &'k Key) -> Option<&'k str> {
        keys::node_of(&self.blueprint.cluster.name, key)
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
