//! Observes a cluster, and has the planner make the plan for a request.

use rke2w_core::blueprint::{Account, Inquiry};
use rke2w_core::ops::{Operation, Request, Start};
use rke2w_core::plan::{self, Observation, Plan, PlanOptions, staleness};
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::state::State;
use rke2w_system::SystemRandom;

use crate::preflight::preflight;
use crate::recovery::discovery;
use crate::{Engine, observe};

/// A plan, and what it was made from.
pub struct Proposal {
    pub plan: Plan,
    /// The state with the operation that the request begins, which is not saved yet.
    pub(crate) state: Option<State>,
    pub(crate) seen: Observation,
}

/// Looks at the cloud and the nodes, and plans what `apply` would do.
pub async fn propose(engine: &Engine) -> Result<Proposal, Findings> {
    propose_for(engine, &Request::Apply, &engine.options).await
}

pub(crate) async fn propose_for(
    engine: &Engine,
    request: &Request,
    options: &PlanOptions,
) -> Result<Proposal, Findings> {
    let mut state = engine.load_state()?;
    let is_plain_apply = matches!(request, Request::Apply) && options.replace.is_none();
    match state {
        None if !is_plain_apply => return Err(engine.no_state().into()),
        None if !options.is_new_cluster => discovery::refuse_second_cluster(engine).await?,
        _ => {}
    }
    let external = observe::external_references(engine, state.as_ref()).await?;
    let is_routine =
        is_plain_apply && !options.wants_new_images && state.as_ref().is_some_and(|state| state.operation.is_none());
    let inquiry = if is_routine { Inquiry::Brief } else { Inquiry::Full };
    let (mut account, seen) = futures::try_join!(
        observe::account(engine, state.as_ref(), external.clone(), inquiry),
        observe::cluster(engine, state.as_ref(), &external)
    )?;
    if let Some(state) = &state {
        refuse_misleading_view(engine, request, options, state, &seen).await?;
    }
    let plan_with = |account: &Account, state: Option<&State>| {
        let findings = engine.findings.clone();
        plan::plan(&engine.cluster, &*engine.provider, Some(account.clone()), state, &seen, options, findings)
    };
    if is_routine {
        // Most plans find nothing to do. A plan with changes is made again, with the quotas and the whole catalog.
        if let Some(plan) = plan_with(&account, state.as_ref()).ok().filter(Plan::is_passive) {
            return Ok(Proposal { plan, state, seen });
        }
        account = observe::account(engine, state.as_ref(), external, Inquiry::Full).await?;
    }

    let mut warnings = Vec::new();
    if let Some(state) = &mut state {
        // An image is pinned until the user asks for its newest build.
        if options.wants_new_images {
            state.pins.images.clear();
        }
        let before = State { operation: None, ..state.clone() };
        let is_new = request.enter(&engine.cluster, state, &seen, &SystemRandom)?;
        let needs_applied_file = is_new && request.operation().is_some_and(Start::needs_applied_file);
        if needs_applied_file && !plan_with(&account, Some(&before))?.is_passive() {
            let problem = Problem::new("the cluster differs from its file, and a rotation would apply that too");
            return Err(problem.hint("run `rke2w apply` first").into());
        }
        if let Some(command) = state.operation.as_ref().map(Operation::command).filter(|_| !options.is_for_all()) {
            let problem = Problem::new(format!("`rke2w {command}` is half done"));
            return Err(problem.hint("run `rke2w apply` with no --pool or --machines-only, which finishes it").into());
        }
        if let Some((start, operation)) = request.operation().zip(state.operation.as_ref()) {
            warnings = start.warnings(operation, is_new, &seen);
        }
    }
    let mut plan = plan_with(&account, state.as_ref())?;
    plan.warnings.extend(warnings);
    preflight(&*engine.cloud, &plan, &seen.inventory).await?;
    Ok(Proposal { plan, state, seen })
}

/// Refuses to plan from an old copy of the state, or from a listing that lacks machines.
async fn refuse_misleading_view(
    engine: &Engine,
    request: &Request,
    options: &PlanOptions,
    state: &State,
    seen: &Observation,
) -> Result<(), Problem> {
    staleness::check(state, seen)?;
    // A restore goes on with the servers that are left, whatever became of the others.
    let is_restore = request.operation().is_some_and(Start::is_disaster_recovery)
        || state.operation.as_ref().is_some_and(|operation| operation.restores.is_some());
    if is_restore {
        return Ok(());
    }
    observe::refuse_unlisted_machines(engine, state, &seen.inventory, options.replace.as_deref()).await
}
