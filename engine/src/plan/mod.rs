//! From what is wanted and what is seen to a graph of steps. Nothing here does I/O, or reads a
//! clock or a random source. An offline plan is the same function with nothing seen.

mod action;
mod amend;
pub mod cost;
mod difference;
mod disposal;
mod effects;
mod finish;
mod intent;
mod lockout;
mod logins;
mod membership;
mod need;
mod new_machines;
mod nodes;
mod numbering;
mod operation;
mod quota;
mod resources;
mod roll;
mod roster;
pub mod safety;
pub mod staleness;
mod step;
mod storage;
pub mod teardown;
mod versions;
pub mod visitors;
mod wanted;

use std::collections::BTreeMap;

pub use self::action::{Action, Refit};
pub use self::amend::reconciled;
pub use self::effects::{Effect, Impact};
pub use self::intent::Intent;
use self::membership::Membership;
use self::roster::Roster;
pub use self::step::{Step, StepId, Steps};
pub use self::wanted::address as address_spec;
use crate::blueprint::{Account, Blueprint};
use crate::cloud::{Chart, Inventory, Kind, Knowledge, Status};
use crate::node::{ClusterFacts, Digest, KubeNode, NodeError, NodeFacts};
use crate::problem::{Findings, Problem};
use crate::render::Renderer;
use crate::render::kubeconfig::Destination;
use crate::spec::{Cluster, Origin};
use crate::state::{Operation, Stage, State};

/// The start of the name of the last snapshot of the old version.
pub const BEFORE_UPGRADE: &str = "before-upgrade";
/// The start of the name of the snapshot that undoes a restore.
pub const BEFORE_RESTORE: &str = "before-restore";
/// RKE2 renews at a start what has less than this left, and never while it runs.
pub const CERTIFICATE_NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_hours(120 * 24);

/// How far a run goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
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

    /// A server that does not answer has none.
    pub fn has_healthy_etcd(&self, server: &str) -> bool {
        self.facts(server).is_some_and(|facts| facts.etcd_healthy)
    }

    /// Whether any server reports a healthy etcd member, which takes quorum.
    pub fn has_quorum(&self) -> bool {
        self.nodes.keys().any(|server| self.has_healthy_etcd(server))
    }
}

/// What `plan` prints and `apply` runs.
#[derive(Debug, Clone)]
pub struct Plan {
    pub blueprint: Blueprint,
    pub steps: Steps,
    /// No server answers, so the steps only regain access. The real plan comes after them.
    pub only_regains_access: bool,
    /// Another plan follows, once this one has run.
    pub continues: bool,
    /// The command that this plan is a stage of.
    pub operation: Option<String>,
    pub effects: Vec<Effect>,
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

    /// Whether it takes away a node, a volume or a manifest's objects.
    pub fn destroys(&self) -> bool {
        let destroys = |step: &Step| match &step.action {
            Action::Delete { resource, .. } => matches!(resource.key().kind, Kind::Machine | Kind::Volume),
            action => matches!(action, Action::Withdraw { .. }),
        };
        self.effects.iter().any(|effect| effect.impact >= Impact::Replace) || self.steps.iter().any(destroys)
    }

    /// Stands for the steps, and for the settings that they carry out. It holds for one version of rke2w.
    pub fn digest(&self) -> String {
        let cluster = Cluster { origin: Origin::default(), ..self.blueprint.cluster.clone() };
        let Digest(digest) = Digest::of(format!("{:?} {cluster:?}", self.steps));
        format!("{digest:.16}")
    }
}

/// What is known before the blueprint's nodes are settled.
struct Grounds<'a> {
    state: Option<&'a State>,
    seen: &'a Observation,
    intent: &'a Intent,
    membership: &'a Membership<'a>,
}

impl Grounds<'_> {
    /// Whether no server answers, though one could.
    fn is_shut_out(&self) -> bool {
        let can_run = |name: &&str| {
            let status = self.seen.inventory.get(&Kind::Machine.key(*name)).map(|machine| &machine.status);
            let is_rebuilt = self.membership.members.get(name).is_some_and(|record| record.rebuild.is_some());
            !self.membership.lost.contains_key(name) && !is_rebuilt && !matches!(status, Some(Status::Pending(_)))
        };
        // The user's word that the only server is dead is all that there can be.
        let is_given_up = self.intent.replace.as_deref().is_some_and(|name| self.membership.servers().eq([name]));
        self.intent.scope == Scope::Cluster
            && !is_given_up
            && self.state.and_then(State::ca).is_some()
            && self.membership.servers().any(|name| can_run(&name))
            && self.membership.servers().all(|name| self.seen.facts(name).is_none())
    }
}

/// What the parts of the planner go by.
struct Situation<'a> {
    blueprint: &'a Blueprint,
    state: Option<&'a State>,
    seen: &'a Observation,
    intent: &'a Intent,
    membership: &'a Membership<'a>,
    roster: &'a Roster,
}

impl<'a> Situation<'a> {
    fn is_founded(&self) -> bool {
        self.state.and_then(State::ca).is_some()
    }

    fn registered(&self, node: &str) -> Option<&'a KubeNode> {
        self.seen.cluster.as_ref()?.nodes.get(node)
    }
}

/// Plans a run. `findings` holds what reading `cluster.yaml` found.
pub fn plan(
    cluster: &Cluster,
    knowledge: &dyn Knowledge,
    account: Option<Account>,
    state: Option<&State>,
    seen: &Observation,
    intent: &Intent,
    mut findings: Findings,
) -> Result<Plan, Findings> {
    let cluster = at_restored_version(cluster, state, &mut findings);
    let blueprint = Blueprint::settle(&cluster, knowledge, account, state, &mut findings)?;
    let grounds = Grounds { state, seen, intent, membership: &Membership::of(state, seen) };
    // Successors come first where the quota allows. If it allows neither way, the first says why.
    let roomy = attempt(blueprint.clone(), knowledge, &grounds, true, findings.clone());
    match roomy {
        Err(shortfall) if shortfall.errors.iter().any(quota::is_shortfall) => {
            attempt(blueprint, knowledge, &grounds, false, findings).map_err(|mut other| {
                shortfall.errors.into_iter().for_each(|problem| other.error(problem));
                other
            })
        }
        result => result,
    }
}

fn attempt(
    mut blueprint: Blueprint,
    knowledge: &dyn Knowledge,
    grounds: &Grounds,
    has_room: bool,
    mut findings: Findings,
) -> Result<Plan, Findings> {
    let Grounds { state, seen, intent, membership } = *grounds;
    let operation = state.and_then(|state| state.operation.as_ref());
    let reset = operation.and_then(|operation| match &operation.stage {
        Stage::Reset { on, .. } => Some((operation, on)),
        _ => None,
    });
    let roster = match reset {
        Some(_) => operation::roster_for_reset(&mut blueprint, grounds),
        None => Roster::draw_up(&mut blueprint, grounds, has_room, &mut findings),
    };
    let situation = Situation { blueprint: &blueprint, state, seen, intent, membership, roster: &roster };
    refuse_foreign_kubeconfig(&situation, &mut findings);
    lockout::check(&situation, &mut findings);
    let only_regains_access = reset.is_none() && grounds.is_shut_out();
    if intent.scope == Scope::Cluster {
        nodes::report_failed_probes(&situation, &mut findings);
        warn_of_certificates(seen, &mut findings);
    }

    let mut steps = Steps::default();
    let mut renderer = Renderer::new(&blueprint, knowledge, state, &seen.inventory)?;
    let plan_alone = |operation: &Operation| operation::plan_alone(&situation, operation, &mut steps, &mut findings);
    let cloud;
    if only_regains_access || !operation.is_some_and(plan_alone) {
        cloud = resources::plan(&situation, only_regains_access, &mut steps, &mut findings);
        renderer = Renderer::new(&blueprint, knowledge, state, &cloud.kept)?;
        renderer.check_overrides(&mut findings);
        match reset {
            _ if intent.scope == Scope::MachinesOnly => {}
            // One machine that will not start is no reason to give up on the others.
            _ if only_regains_access => _ = steps.add_behind(Action::FindWayIn, [], steps.ids().collect()),
            Some((operation, on)) => operation::plan_reset(&situation, &cloud, operation, on, &mut steps),
            None => {
                versions::check(&situation, &mut findings);
                nodes::plan(&situation, &cloud, &renderer, &mut steps, &mut findings)?;
            }
        }
    }
    new_machines::check(&situation, knowledge, &renderer, &steps, &mut findings)?;
    quota::check(&situation, &steps, &mut findings);
    effects::check_protection(&situation, &steps, &mut findings);
    let reaches_servers = intent.is_for_all() && !only_regains_access && operation.is_none();
    let storage_classes = storage::settle(&situation, renderer.storage_classes(), reaches_servers, &mut findings);
    findings.checkpoint()?;

    let (effects, charts, addon_versions) =
        (effects::of(&situation, &steps), renderer.charts().to_vec(), renderer.addon_versions());
    (blueprint.pins.addon_versions, blueprint.pins.storage_classes) = (addon_versions, storage_classes);
    Ok(Plan {
        uses_bucket: blueprint.uses_bucket(state),
        continues: only_regains_access || roster.postpones,
        operation: operation.map(Operation::command),
        warnings: findings.warnings,
        blueprint,
        steps,
        only_regains_access,
        effects,
        charts,
    })
}

/// A snapshot brings back the version of its time, whatever the file says.
fn at_restored_version(cluster: &Cluster, state: Option<&State>, findings: &mut Findings) -> Cluster {
    let mut cluster = cluster.clone();
    let Some(restored) = state.and_then(|state| state.operation.as_ref()?.version) else { return cluster };
    for pool in &mut cluster.pools {
        if let Some(written) = pool.rke2_version.filter(|written| *written > restored) {
            let problem = Problem::new(format!("the restored cluster runs {restored}, and the file says {written}"));
            findings.warn(problem.hint("set `rke2_version` back, or the next `apply` upgrades it again"));
        }
        let older = pool.rke2_version.filter(|written| pool.role == crate::cloud::Role::Agent && *written < restored);
        pool.rke2_version = older.or(Some(restored));
    }
    cluster
}

fn warn_of_certificates(seen: &Observation, findings: &mut Findings) {
    let facts = seen.nodes.iter().filter_map(|(name, facts)| Some((name, facts.as_ref().ok()?)));
    let ends = facts.filter_map(|(name, facts)| Some((facts.certificates_expire?, facts.now, name)));
    if let Some((end, now, name)) = ends.min().filter(|(end, now, _)| end.duration_since(*now) < CERTIFICATE_NOTICE) {
        let verb = if end < now { "expired" } else { "expire" };
        let problem = Problem::new(format!("the certificates of {name} {verb} on {}", end.strftime("%F")));
        findings.warn(problem.hint("run `rke2w rotate certificates`"));
    }
}

/// It is the sign of a state that was left behind, and may be the last way into that cluster.
fn refuse_foreign_kubeconfig(situation: &Situation, findings: &mut Findings) {
    if let Some(kubeconfig) =
        situation.seen.kubeconfig.as_ref().filter(|it| Some(&it.ca) != situation.state.and_then(State::ca))
    {
        let file = format!("{}.rke2.yaml", situation.blueprint.cluster.name);
        let problem =
            Problem::new(format!("{file} is for a cluster at {} that the state does not know", kubeconfig.server));
        findings.error(
            problem
                .hint("bring back that cluster's state with `rke2w recover` or, to build another, move the file away"),
        );
    }
}
