//! From what is wanted and what is seen to a graph of steps. Nothing here does I/O, or reads a
//! clock or a random source. An offline plan is the same function with nothing seen.

mod amend;
pub mod cost;
mod disposal;
mod finish;
mod membership;
mod nodes;
mod quota;
mod resources;
pub mod safety;
mod step;
pub mod teardown;
mod wanted;

use std::collections::BTreeMap;

pub use self::amend::reconciled;
use self::membership::Membership;
pub use self::step::{Action, Step, StepId, Steps};
pub use self::wanted::address as address_spec;
use crate::blueprint::{Account, Blueprint};
use crate::cloud::{Chart, Inventory, Kind, Knowledge};
use crate::node::{ClusterFacts, NodeError, NodeFacts};
use crate::problem::{Findings, Problem};
use crate::render::kubeconfig::Destination;
use crate::render::{Renderer, first_boot};
use crate::spec::Cluster;
use crate::state::State;

/// How far a run goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    /// The cloud's resources, with no SSH connection.
    MachinesOnly,
}

/// What was seen. A listing that fails gives no observation at all.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub inventory: Inventory,
    /// The one listing that may fail, as a cluster must stay manageable while that store is down.
    pub object_store_failure: Option<Problem>,
    /// A node that is missing here, or has an error, is unknown. It is never taken for absent.
    pub nodes: BTreeMap<String, Result<NodeFacts, NodeError>>,
    pub cluster: Option<ClusterFacts>,
    /// The kubeconfig beside `cluster.yaml`.
    pub kubeconfig: Option<Destination>,
}

impl Observation {
    pub fn facts(&self, node: &str) -> Option<&NodeFacts> {
        self.nodes.get(node)?.as_ref().ok()
    }
}

/// What `plan` prints and `apply` runs.
#[derive(Debug, Clone)]
pub struct Plan {
    pub blueprint: Blueprint,
    pub steps: Steps,
    /// No server answers, so the steps only regain access. The real plan comes after them.
    pub only_regains_access: bool,
    pub charts: Vec<Chart>,
    /// Snapshots go to a bucket that rke2w makes.
    pub uses_bucket: bool,
    pub warnings: Vec<Problem>,
}

/// What the parts of the planner go by.
struct Situation<'a> {
    blueprint: &'a Blueprint,
    state: Option<&'a State>,
    seen: &'a Observation,
    membership: &'a Membership,
}

impl Situation<'_> {
    fn is_founded(&self) -> bool {
        self.state.and_then(State::ca).is_some()
    }
}

/// Plans a run. `findings` holds what reading `cluster.yaml` found.
pub fn plan(
    cluster: &Cluster,
    knowledge: &dyn Knowledge,
    account: Option<Account>,
    state: Option<&State>,
    seen: &Observation,
    scope: Scope,
    mut findings: Findings,
) -> Result<Plan, Findings> {
    let mut blueprint = Blueprint::settle(cluster, knowledge, account, state, &mut findings)?;
    let membership = Membership::of(state, seen);
    membership.leave_out_lost(&mut blueprint, &mut findings);
    let situation = Situation { blueprint: &blueprint, state, seen, membership: &membership };
    refuse_foreign_kubeconfig(&situation, &mut findings);
    let only_regains_access = scope == Scope::Cluster
        && situation.is_founded()
        && blueprint.servers().all(|server| seen.facts(&server.name).is_none());

    let mut steps = Steps::default();
    let cloud = resources::plan(&situation, only_regains_access, &mut steps, &mut findings);
    let renderer = Renderer::new(&blueprint, knowledge, state, &cloud.kept)?;
    renderer.check_overrides(&mut findings);
    check_new_machines(&situation, &renderer, &steps, &mut findings)?;
    quota::check(&situation, &steps, &mut findings);
    if scope == Scope::Cluster {
        nodes::report_failed_probes(&situation, &mut findings);
        if only_regains_access {
            // One machine that will not start is no reason to give up on the others.
            steps.add_behind(Action::FindWayIn, [], steps.ids().collect());
        } else {
            nodes::plan(&situation, &cloud, &renderer, &mut steps, &mut findings)?;
        }
    }
    findings.checkpoint()?;

    let charts = renderer.charts().to_vec();
    blueprint.pins.addon_versions = renderer.addon_versions();
    let uses_bucket = blueprint.uses_bucket(state);
    Ok(Plan { blueprint, steps, only_regains_access, charts, uses_bucket, warnings: findings.warnings })
}

/// It is the sign of a state that was left behind, and may be the last way into that cluster.
fn refuse_foreign_kubeconfig(situation: &Situation, findings: &mut Findings) {
    if let Some(kubeconfig) =
        situation.seen.kubeconfig.as_ref().filter(|it| Some(&it.ca) != situation.state.and_then(State::ca))
    {
        let file = format!("{}.rke2.yaml", situation.blueprint.cluster.name);
        let problem =
            Problem::new(format!("{file} is for a cluster at {} that the state does not know", kubeconfig.server));
        findings
            .error(problem.hint("bring back that cluster's `.rke2w` folder or, to build another, move the file away"));
    }
}

/// Reports what stands in the way of the machines that are to be made, once for each pool.
fn check_new_machines(
    situation: &Situation,
    renderer: &Renderer,
    steps: &Steps,
    findings: &mut Findings,
) -> Result<(), Problem> {
    /// Room for the keys and device paths that are still blank.
    const BLANKS: usize = 512;
    let blueprint = situation.blueprint;
    let new = steps.created().filter(|(key, _)| key.kind == Kind::Machine).map(|(key, _)| &key.name);
    let new = new.collect::<std::collections::BTreeSet<_>>();
    let one_of_each_pool = blueprint.machines().filter(|node| new.contains(&node.name));

    for node in itertools::Itertools::unique_by(one_of_each_pool, |node| &node.template.pool.path) {
        let (pool, obstacles) = (&node.template.pool, node.template.obstacles.clone());
        obstacles.errors.into_iter().for_each(|problem| findings.error(problem));
        obstacles.warnings.into_iter().for_each(|problem| findings.warn(problem));

        let size = first_boot::compress(&renderer.machine_user_data(node)?.with_blanks())?.0.len() + BLANKS;
        let limit = blueprint.profile.limits.user_data_bytes;
        if size > limit as usize {
            let message =
                format!("the user-data of pool `{}` takes {size} bytes, and the cloud allows {limit}", pool.name);
            let problem = Problem::new(message).at(blueprint.cluster.origin.place(&pool.path));
            findings.error(problem.hint("list fewer keys under `ssh.authorized_keys`, or fewer ranges under `access`"));
        }
    }
    Ok(())
}
