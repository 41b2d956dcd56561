//! The planner: it turns the wanted cluster and an observation of the real one into a graph of steps. Nothing here does
//! I/O, or reads a clock or a random source. An offline plan is the same function with an empty observation.

mod action;
mod checks;
mod context;
pub mod cost;
mod effects;
pub(crate) mod nodes;
mod observation;
mod options;
pub(crate) mod resources;
pub mod safety;
mod step;
#[cfg(test)]
mod tests;

pub use self::action::{Action, InPlaceChange, SnapshotPurpose};
pub use self::checks::staleness;
use self::checks::{certificates, lockout, new_machines, quota, storage, versions};
pub(crate) use self::context::{PlanContext, PlanInputs};
pub use self::effects::{Impact, NodeEffect};
use self::nodes::changes::NodeChanges;
use self::nodes::joined::JoinedNodes;
pub use self::observation::{Inspections, Observation};
pub use self::options::{PlanOptions, Scope};
use self::resources::CloudPlan;
pub use self::resources::amend::reconciled;
pub use self::resources::wanted::address as address_spec;
pub use self::resources::{allow_from, teardown};
pub use self::step::{Step, StepId, Steps};
use crate::blueprint::{Account, Blueprint};
use crate::cloud::{Chart, Kind, Profile};
use crate::node::Digest;
use crate::ops::{Operation, Planning, StagePlan};
use crate::problem::{Findings, Problem, ProblemKind};
use crate::render::Renderer;
use crate::spec::{Cluster, Origin};
use crate::state::{Pins, State};

/// When RKE2 starts, it renews the certificates that have less than this time left. It renews none while it runs.
pub const CERTIFICATE_NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_hours(120 * 24);

/// What `plan` prints and `apply` runs.
#[derive(Debug, Clone)]
pub struct Plan {
    pub blueprint: Blueprint,
    /// What the state is to pin: the blueprint's pins, with the add-ons' versions and the storage classes.
    pub pins: Pins,
    pub steps: Steps,
    /// No server answers over SSH, so the steps only regain access. The real plan comes after them.
    pub only_regains_access: bool,
    /// Another plan follows, once this one has run.
    pub continues: bool,
    /// The command that this plan is a stage of.
    pub operation: Option<String>,
    pub effects: Vec<NodeEffect>,
    pub charts: Vec<Chart>,
    /// Snapshots go to a bucket that rke2w makes.
    pub uses_bucket: bool,
    pub warnings: Vec<Problem>,
}

impl Plan {
    /// Whether it changes nothing in the cloud or on a node.
    pub fn is_passive(&self) -> bool {
        self.steps.iter().all(|step| step.action.is_passive())
    }

    /// Whether the plan deletes a node, a volume or a manifest's objects.
    pub fn destroys(&self) -> bool {
        let destroys = |step: &Step| match &step.action {
            Action::Delete { resource, .. } => matches!(resource.key().kind, Kind::Machine | Kind::Volume),
            action => matches!(action, Action::Withdraw { .. }),
        };
        self.effects.iter().any(|effect| effect.impact >= Impact::Replace) || self.steps.iter().any(destroys)
    }

    /// A hash of the steps and of the settings that they carry out. It is stable only within one version of rke2w.
    pub fn digest(&self) -> String {
        let cluster = Cluster { origin: Origin::default(), ..self.blueprint.cluster.clone() };
        let Digest(digest) = Digest::of(format!("{:?} {cluster:?}", self.steps));
        format!("{digest:.16}")
    }
}

/// Plans a run. `findings` holds what reading `cluster.yaml` found.
pub fn plan(
    cluster: &Cluster,
    provider: &dyn Profile,
    account: Option<Account>,
    state: Option<&State>,
    seen: &Observation,
    options: &PlanOptions,
    mut findings: Findings,
) -> Result<Plan, Findings> {
    let cluster = at_restored_version(cluster, state, &mut findings);
    let blueprint = Blueprint::settle(&cluster, provider, account, state, &mut findings)?;
    let inputs = PlanInputs { state, seen, options, joined: &JoinedNodes::of(state, seen) };
    // The successor of a replaced node is created first, if the quota has room for both nodes. If neither order fits
    // the quota, the user gets the errors of both.
    match plan_with(&blueprint, provider, &inputs, Surge::Allowed, findings.clone()) {
        Err(shortfall) if shortfall.has_error_of_kind(ProblemKind::OverQuota) => {
            plan_with(&blueprint, provider, &inputs, Surge::None, findings).map_err(|mut failure| {
                shortfall.errors.into_iter().for_each(|problem| failure.error(problem));
                failure
            })
        }
        result => result,
    }
}

/// Whether an agent's successor may be created before the agent is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Surge {
    Allowed,
    None,
}

/// The kinds of plan.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// No server answers, so the steps only restore the SSH route to one. Another plan follows.
    RegainAccess,
    /// The cloud and the nodes become what the blueprint says.
    Reconcile,
    /// Each server gets a machine, and nothing else is touched before the stage's own steps.
    RecreateServers,
    /// Only the steps of an operation's current stage run.
    RunStage,
}

impl Goal {
    fn of(inputs: &PlanInputs) -> Self {
        match inputs.state.and_then(State::rules).map(|rules| rules.planning) {
            Some(Planning::AfterRecreatingServers { .. }) => Self::RecreateServers,
            _ if inputs.is_shut_out() => Self::RegainAccess,
            Some(Planning::OwnStepsOnly) => Self::RunStage,
            Some(Planning::AfterReconciling) | None => Self::Reconcile,
        }
    }
}

/// `written` has the nodes that `cluster.yaml` would give a new cluster.
fn plan_with(
    written: &Blueprint,
    provider: &dyn Profile,
    inputs: &PlanInputs,
    surge: Surge,
    mut findings: Findings,
) -> Result<Plan, Findings> {
    let (&PlanInputs { state, seen, options, joined }, goal) = (inputs, Goal::of(inputs));
    let (nodes, node_changes) = match goal {
        Goal::RegainAccess | Goal::Reconcile => NodeChanges::decide(written, inputs, surge, &mut findings),
        Goal::RecreateServers => NodeChanges::recreating_servers(written, inputs),
        Goal::RunStage => NodeChanges::none(written, inputs, &mut findings),
    };
    let blueprint = written.with_nodes(nodes);
    let context = PlanContext { blueprint: &blueprint, state, seen, options, joined, node_changes: &node_changes };
    certificates::refuse_foreign_kubeconfig(&context, &mut findings);
    lockout::check(&context, &mut findings);
    if options.scope == Scope::Cluster {
        nodes::report_failed_probes(&context, &mut findings);
        certificates::warn_of_expiry(seen, &mut findings);
    }

    let mut steps = Steps::default();
    let cloud = match goal {
        Goal::RunStage => CloudPlan::unchanged(&seen.inventory),
        _ => resources::plan(&context, goal == Goal::RegainAccess, &mut steps, &mut findings),
    };
    let renderer = Renderer::new(&blueprint, provider, state, &cloud.kept)?;
    if goal != Goal::RunStage {
        renderer.check_overrides(&mut findings);
    }
    if options.scope == Scope::Cluster {
        plan_nodes(goal, &context, &cloud, &renderer, &mut steps, &mut findings)?;
    }

    new_machines::check(&context, provider, &renderer, &steps, &mut findings)?;
    quota::check(&context, &steps, &mut findings);
    effects::check_protection(&context, &steps, &mut findings);
    let operation = state.and_then(|state| state.operation.as_ref());
    let reaches_servers = options.is_for_all() && goal == Goal::Reconcile && operation.is_none();
    let storage_classes = storage::settle(&context, renderer.storage_classes(), reaches_servers, &mut findings);
    findings.checkpoint()?;

    Ok(Plan {
        pins: Pins { addon_versions: renderer.addon_versions(), storage_classes, ..blueprint.pins.clone() },
        effects: effects::of(&context, &steps),
        charts: renderer.charts().to_vec(),
        uses_bucket: blueprint.uses_bucket(state),
        only_regains_access: goal == Goal::RegainAccess,
        continues: goal == Goal::RegainAccess || node_changes.postpones,
        operation: operation.map(Operation::command),
        warnings: findings.warnings,
        blueprint,
        steps,
    })
}

/// Adds the steps that use SSH.
fn plan_nodes(
    goal: Goal,
    context: &PlanContext,
    cloud: &CloudPlan,
    renderer: &Renderer,
    steps: &mut Steps,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let add_stage = |after: Vec<StepId>, steps: &mut Steps, findings: &mut Findings| {
        let Some(state @ State { operation: Some(operation), .. }) = context.state else { return };
        let mut plan = StagePlan { operation, state, context, cloud, renderer, steps, findings, after };
        operation.stage.behaviour().add_steps(&mut plan);
    };
    match goal {
        // The search runs even if an earlier step fails: one machine may not start while another server answers.
        Goal::RegainAccess => _ = steps.add_behind(Action::FindSshRoute, [], steps.ids().collect()),
        Goal::RecreateServers | Goal::RunStage => add_stage(Vec::new(), steps, findings),
        Goal::Reconcile => {
            versions::check(context, findings);
            let reconciled = nodes::plan(context, cloud, renderer, steps, findings)?;
            // A stage's own steps wait for a plan that postpones no node to a later plan.
            if !context.node_changes.postpones {
                add_stage(reconciled, steps, findings);
            }
        }
    }
    Ok(())
}

/// The cluster with the RKE2 version of the snapshot that is being restored, whatever `cluster.yaml` says.
fn at_restored_version(cluster: &Cluster, state: Option<&State>, findings: &mut Findings) -> Cluster {
    let mut cluster = cluster.clone();
    let Some(restored) = state.and_then(|state| state.operation.as_ref()?.version) else { return cluster };
    for pool in &mut cluster.pools {
        if let Some(written) = pool.rke2_version.filter(|written| *written > restored) {
            let problem = Problem::new(format!("the restored cluster runs {restored}, and its file says {written}"));
            findings.warn(problem.hint("set `rke2_version` back, or the next `apply` upgrades it again"));
        }
        let older = pool.rke2_version.filter(|written| pool.role == crate::cloud::Role::Agent && *written < restored);
        pool.rke2_version = older.or(Some(restored));
    }
    cluster
}
