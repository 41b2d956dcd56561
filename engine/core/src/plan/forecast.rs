//! The effects of the plans that follow a run's first, so that one consent covers them all. Each is planned from
//! today's observation, as if the servers answered and the stages before it had ended.

use jiff::Timestamp;

use super::{Inputs, Plan, PlanOptions, draft};
use crate::ops;
use crate::state::State;

pub(super) fn add_later_effects(inputs: Inputs, first: &mut Plan) {
    let has_later_plans = |state: &&State| first.continues || state.operation.is_some();
    let Some(state) = inputs.state.filter(|_| !inputs.options.is_approved).filter(has_later_plans) else { return };
    let (mut state, mut options) = (state.clone(), inputs.options.clone());
    let mut later = Vec::new();
    loop {
        let last = later.last().unwrap_or(&*first);
        if !last.continues || !later.is_empty() {
            options.replace.take_if(|node| last.replaces(node));
            if state.operation.is_none() {
                break;
            }
            ops::advance(&mut state, Timestamp::MAX, &last.blueprint);
            if state.operation.is_none() && !options.goes_on_after_operation() {
                break;
            }
        }
        // What speaks against a later plan may be gone by its time. If it is not, that plan is refused then.
        let Ok((plan, _)) = draft(Inputs { state: Some(&state), options: &options, ..inputs }, true) else { break };
        later.push(plan);
    }
    later.into_iter().for_each(|plan| first.effects.add_later(plan.effects));
}

impl PlanOptions {
    /// Whether the run has work of its own, after it has finished an operation that an earlier run began.
    pub fn goes_on_after_operation(&self) -> bool {
        !self.leaves_edits || self.replace.is_some()
    }
}
