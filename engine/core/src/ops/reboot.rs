//! `rke2w reboot`: drains and reboots one node, or all of them one at a time.

use serde::{Deserialize, Serialize};

use super::{Beginning, Operation, OperationStage, Planning, Rules, StageEnd, StagePlan, Start};
use crate::blueprint::Node;
use crate::check::Permit;
use crate::node::NodeName;
use crate::plan::nodes::joined::JoinedNodes;
use crate::plan::nodes::roll;
use crate::plan::{Action, Observation};
use crate::problem::Problem;
use crate::state::State;

#[derive(Debug, Clone)]
pub struct Reboot {
    /// The node to reboot. With none, every node is rebooted.
    pub node: Option<NodeName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Reboot { nodes: Vec<NodeName> },
}

impl Reboot {
    fn stage(&self, state: &State) -> Stage {
        let all = || state.nodes.keys().cloned().collect();
        Stage::Reboot { nodes: self.node.clone().map_or_else(all, |node| vec![node]) }
    }
}

impl Start for Reboot {
    fn is_request_for(&self, operation: &Operation, state: &State, _: &Observation) -> bool {
        operation.stage == self.stage(state).into()
    }

    fn needs_applied_file(&self) -> bool {
        false
    }

    fn permit(&self) -> Permit {
        Permit::Reboot(self.node.clone())
    }

    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        let joined = JoinedNodes::of(Some(beginning.state), beginning.seen);
        if let Some((node, damage)) = self.node.as_ref().and_then(|node| joined.lost.get_key_value(node)) {
            let problem = Problem::new(format!("{node} cannot be rebooted ({damage})"));
            return Err(problem.hint("run `rke2w apply`, which replaces or removes it"));
        }
        if let Some(node) = self.node.as_ref().filter(|node| !beginning.state.is_enrolled(node)) {
            return Err(Problem::new(format!("{node} has not joined the cluster")).hint("run `rke2w apply`"));
        }
        beginning.operation(self.stage(beginning.state))
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "reboot"
    }

    fn rules(&self) -> Rules<'_> {
        let Self::Reboot { .. } = self;
        Planning::OwnStepsOnly.into()
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        let Self::Reboot { nodes } = self;
        // A node that has rebooted and is still cordoned was interrupted before its last step.
        let is_cordoned = |node: &Node| plan.state.nodes.get(&node.name).is_some_and(|record| record.cordoned);
        let is_pending = |node: &&Node| nodes.contains(&node.name) && (!plan.has_finished(node) || is_cordoned(node));
        let pending: Vec<_> = plan.joined_nodes().filter(is_pending).collect();
        for node in plan.in_safe_order(pending) {
            let idempotency_key = plan.operation.idempotency_key.clone();
            let reboot = Action::Reboot { node: node.name.clone(), idempotency_key };
            plan.then(roll::out_of_service(plan.context, node, reboot));
        }
        plan.complete();
    }

    fn finish(&self, _: &mut State, _: &StageEnd) -> Option<super::Stage> {
        let Self::Reboot { .. } = self;
        None
    }
}
