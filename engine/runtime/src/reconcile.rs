//! Carries out a request: plan, ask for consent, execute, and observe again, until nothing more follows.

use std::net::Ipv4Addr;

use rke2w_core::blueprint::CredentialSource;
use rke2w_core::cloud::Inventory;
use rke2w_core::ops::{Request, restore};
use rke2w_core::plan::{Action, Observation, Plan, Steps};
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::state::{Pins, State, StoredCredential};
use rke2w_system::SystemRandom;

use crate::Engine;
use crate::execute::{Run, StateWriter};
use crate::planning::{self, Proposal};
use crate::progress::Progress;

/// A restore with a rotation after it takes four plans, and regaining access one more each time.
const MOST_PLANS: usize = 10;

/// Whoever a run shows its plans to.
pub trait User {
    fn show(&self, plan: &Plan) -> Result<(), Problem>;
    /// Asks whether the plan that was just shown may run. The error is the refusal.
    fn confirm(&self) -> Result<(), Problem>;
    fn progress(&self, steps: &Steps) -> Box<dyn Progress>;
}

/// How a run gets the consent for its first plan, and for any later one that deletes something.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Consent {
    Ask,
    Given,
    /// Given for the plan of this digest, and for no other.
    ForDigest(String),
}

/// The result of a run.
#[derive(Debug)]
pub struct Applied {
    /// The last plan that ran.
    pub plan: Plan,
    /// The address of the API.
    pub api: Option<Ipv4Addr>,
    /// The warnings that came up while the plans ran.
    pub warnings: Vec<Problem>,
    /// What the cloud has now.
    pub(crate) inventory: Inventory,
}

pub(crate) async fn run(
    engine: &Engine,
    mut request: Request,
    consent: &Consent,
    user: &dyn User,
) -> Result<Applied, Findings> {
    let (mut options, mut warnings) = (engine.options.clone(), Vec::new());
    if let Request::Replace(node) = &request {
        options.replace = Some(node.clone());
    }
    let (mut is_agreed, mut was_shut_out) = (false, false);
    for round in 0..MOST_PLANS {
        let proposal = planning::propose_for(engine, &request, &options).await?;
        let plan = &proposal.plan;
        if was_shut_out && plan.only_regains_access {
            return Err(Problem::new("a server answered over SSH, and then none did")
                .hint("run the same command again")
                .into());
        }
        user.show(plan)?;
        if !is_agreed || plan.destroys() {
            consent.obtain(plan, user, round == 0)?;
        }
        let progress = user.progress(&plan.steps);
        let applied = apply(engine, proposal, &*progress).await?;
        warnings.extend(applied.warnings);

        let plan = &applied.plan;
        let is_unfinished = plan.operation.is_some() && engine.load_state()?.is_some_and(|it| it.operation.is_some());
        if !is_unfinished && (!plan.continues || plan.steps.is_empty()) {
            return Ok(Applied { warnings, ..applied });
        }
        (request, was_shut_out, is_agreed) =
            (Request::Continue, plan.only_regains_access, is_agreed || !plan.continues);
        options.replace.take_if(|_| !plan.continues);
    }
    let problem = Problem::new(format!("the cluster has not settled after {MOST_PLANS} plans"));
    Err(problem.hint("`rke2w status` says why").into())
}

impl Consent {
    fn obtain(&self, plan: &Plan, user: &dyn User, is_first_plan: bool) -> Result<(), Problem> {
        match self {
            Self::Given => Ok(()),
            Self::ForDigest(expected) => match plan.digest() {
                digest if digest == *expected => Ok(()),
                digest => {
                    Err(Problem::new(format!("this plan's digest is {digest}, not {expected}, so it was not run"))
                        .hint("the cluster or its file has changed: review this plan, and pass its digest"))
                }
            },
            Self::Ask if plan.steps.is_empty() => Ok(()),
            Self::Ask if is_first_plan => user.confirm(),
            Self::Ask => user.confirm().map_err(|_| {
                Problem::new("this plan was not run, but the one before it was")
                    .hint("run the same command again to finish")
            }),
        }
    }
}

/// Executes one plan.
pub(crate) async fn apply(engine: &Engine, proposal: Proposal, progress: &dyn Progress) -> Result<Applied, Findings> {
    let Proposal { plan, state, seen } = proposal;
    if plan.steps.is_empty() {
        let api = plan.blueprint.topology.api(state.as_ref(), &seen.inventory);
        state.into_iter().try_for_each(|state| save_what_holds_already(engine, &plan.pins, state))?;
        return Ok(Applied { plan, api, warnings: Vec::new(), inventory: seen.inventory });
    }
    let state = state
        .map_or_else(|| State::generate(&engine.cluster.name, engine.site(), plan.pins.clone(), &SystemRandom), Ok)?;
    // The state is saved before the first step, so that whatever is made from now on can be found again.
    let state_writer = StateWriter::begin(&*engine.store, at_start_of(&plan, state, &seen))?;
    let run = Run::new(engine, &plan.blueprint, &plan.pins, state_writer, seen)?;
    if let Err(failure) = run.execute(&plan.steps, progress).await {
        let warnings = run.take_warnings().into_iter().chain(advice_after_failure(&plan, &run.state())).collect();
        return Err(Findings { warnings, ..failure });
    }
    let (api, warnings, inventory) = (run.api(), run.take_warnings(), run.inventory().clone());
    drop(run);
    Ok(Applied { plan, api, warnings, inventory })
}

/// Pins the SSH route and the storage classes after an empty plan. Such a plan shows that the nodes already have these
/// settings, and later plans depend on them.
fn save_what_holds_already(engine: &Engine, planned: &Pins, state: State) -> Result<(), Problem> {
    let Pins { ssh_entry, storage_classes, .. } = planned.clone();
    let pins = Pins { ssh_entry, storage_classes, ..state.pins.clone() };
    if state.operation.is_some() || pins == state.pins { Ok(()) } else { engine.store.save(&State { pins, ..state }) }
}

/// The state with the choices that a plan has settled.
fn at_start_of(plan: &Plan, mut state: State, seen: &Observation) -> State {
    let earlier = std::mem::replace(&mut state.pins, plan.pins.clone());
    // The snapshot's version is pinned only once the restore is committed.
    if restore::is_tentative(&state) {
        (state.pins.rke2_version, state.pins.addon_versions) = (earlier.rke2_version, earlier.addon_versions);
    }
    if let CredentialSource::Login(credential) = &plan.blueprint.credential {
        state.credential = Some(StoredCredential { credential: credential.clone(), issued_to: None });
    }
    if state.object_store.refusal.is_none() {
        state.object_store.note_bucket(seen.inventory.bucket());
    }
    state
}

/// How to go on from a plan that has failed half-way, and how to go back.
fn advice_after_failure(plan: &Plan, state: &State) -> Option<Problem> {
    if restore::is_tentative(state) {
        return Some(Problem::new("no server was stopped, and nothing is restored"));
    }
    if let Some(command) = &plan.operation {
        return Some(
            Problem::new(format!("`rke2w {command}` is not finished")).hint("fix the cause, and run it again"),
        );
    }
    let upgrades = plan.steps.iter().any(|step| matches!(step.action, Action::Upgrade(_)));
    let has_begun = state.history.current().is_some_and(|epoch| epoch.version == plan.blueprint.pins.rke2_version);
    (upgrades && has_begun).then(|| {
        Problem::new("the upgrade has stopped, and each node runs the old or the new version").hint(
            "to go on, fix the cause and run `rke2w apply`; to go back, `rke2w restore` the snapshot before-upgrade-… \
             that `rke2w snapshot list` shows, which also reinstalls the old version",
        )
    })
}
