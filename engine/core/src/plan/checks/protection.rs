//! `protect: true`: a plan that deletes a server or any data needs `--unprotect`.

use itertools::Itertools;

use crate::blueprint::keys;
use crate::cloud::Kind;
use crate::plan::{Action, InPlaceChange, Plan, PlanOptions};
use crate::problem::{Problem, ProblemKind};
use crate::state::State;

pub(crate) fn check(plan: &Plan, state: Option<&State>, options: &PlanOptions) -> Result<(), Problem> {
    let cluster = &plan.blueprint.cluster;
    if !cluster.protect || options.unprotects {
        return Ok(());
    }
    let is_server = |name: &str| {
        let record = state.and_then(|state| state.nodes.get(name));
        record.is_some_and(|record| record.role == crate::cloud::Role::Server && record.enrolled_with.is_some())
    };
    let wiped = plan.steps.iter().filter_map(|step| match &step.action {
        Action::InPlaceChange { node, how: InPlaceChange::Rebuild(_) } => Some(format!("the root disk of {node}")),
        _ => None,
    });
    let of_servers = plan
        .effects
        .deleted()
        .filter(|key| matches!(key.kind, Kind::Machine | Kind::Volume) && keys::machine_of(key).is_some_and(is_server));
    let data = plan.effects.data.iter().map(|loss| loss.subject.clone());
    match wiped.chain(of_servers.map(|key| format!("the {key}"))).chain(data).unique().join(", ").as_str() {
        "" => Ok(()),
        precious => Err(Problem::new(format!("the cluster is protected, and the plan deletes {precious}"))
            .at(cluster.origin.place("protect"))
            .hint("undo the edit or, if you mean to delete all this with its data, pass --unprotect")
            .of_kind(ProblemKind::Protected)),
    }
}
