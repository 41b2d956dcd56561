//! The steps of a plan. Each step is idempotent, so an interrupted run is finished by running it again.

use super::Action;
use crate::cloud::{Key, Spec};
use crate::node::NodeName;

/// A step's position in its plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct StepId(usize);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub id: StepId,
    pub action: Action,
    /// The steps that must have succeeded first.
    pub after: Vec<StepId>,
    /// The steps that must have ended first, whether they succeeded or failed.
    pub behind: Vec<StepId>,
}

/// The graph of a plan. A step can depend only on earlier steps, so the graph has no cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Steps(Vec<Step>);

impl Steps {
    pub fn add(&mut self, action: Action, after: impl IntoIterator<Item = StepId>) -> StepId {
        self.add_behind(action, after, Vec::new())
    }

    pub fn add_behind(
        &mut self,
        action: Action,
        after: impl IntoIterator<Item = StepId>,
        behind: Vec<StepId>,
    ) -> StepId {
        let id = StepId(self.0.len());
        let after = after.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        self.0.push(Step { id, action, after, behind });
        id
    }

    /// Adds steps that run one after the other. Returns the steps that a later step must wait for.
    pub fn chain(&mut self, actions: impl IntoIterator<Item = Action>, after: Vec<StepId>) -> Vec<StepId> {
        actions.into_iter().fold(after, |after, action| vec![self.add(action, after)])
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Step> {
        self.0.iter()
    }

    pub fn ids(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.0.len()).map(StepId)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The nodes that are drained.
    pub fn drained(&self) -> impl Iterator<Item = &NodeName> {
        self.iter().filter_map(|step| if let Action::Drain(node) = &step.action { Some(node) } else { None })
    }

    pub fn created(&self) -> impl Iterator<Item = (&Key, &Spec<Key>)> {
        self.iter().filter_map(|step| match &step.action {
            Action::Create { key, spec } => Some((key, spec)),
            _ => None,
        })
    }
}
