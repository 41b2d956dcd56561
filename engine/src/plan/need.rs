//! What each node needs, going by what it reports.

use std::collections::BTreeMap;

use super::resources::CloudPlan;
use super::{Action, Situation, safety};
use crate::blueprint::{Node, keys};
use crate::cloud::{Detail, Kind, Role};
use crate::node::{NodeFacts, Preparation, Relabelling, Task, Unit};
use crate::problem::{Findings, Problem};
use crate::render::Renderer;
use crate::state::Stage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    Found,
    Join,
    Resume,
    /// With the files that change, here and below.
    Push(Vec<String>),
    Restart(Vec<String>),
}

pub(super) struct Needs<'a> {
    pub node: &'a Node,
    /// What it reported, unless its machine is about to be made or started.
    pub facts: Option<&'a NodeFacts>,
    pub need: Need,
    /// It runs another version, and gets the wanted one in its turn.
    pub upgrades: bool,
    /// What must be done to it before RKE2 starts or restarts.
    pub before: Vec<Action>,
    /// What is done to it once it runs.
    pub afterwards: Vec<Action>,
}

impl<'a> Needs<'a> {
    /// Those of the nodes that the first part of a plan works on.
    pub fn of_all(situation: &Situation<'a>, cloud: &CloudPlan, renderer: &Renderer) -> Result<Vec<Self>, Problem> {
        let roster = situation.roster;
        let is_present = |node: &&Node| {
            let is_working = roster.is_leaving(&node.name) && situation.seen.facts(&node.name).is_some();
            !roster.untouched.contains(&node.name) && (!roster.defers(&node.name) || is_working)
        };
        situation
            .blueprint
            .nodes
            .iter()
            .filter(is_present)
            .map(|node| Self::of(node, situation, cloud, renderer))
            .collect()
    }

    fn of(node: &'a Node, situation: &Situation<'a>, cloud: &CloudPlan, renderer: &Renderer) -> Result<Self, Problem> {
        let (name, is_server) = (node.name.as_str(), node.role() == Role::Server);
        let facts = situation.seen.facts(name).filter(|_| !cloud.boots(node));
        let record = situation.membership.members.get(name).filter(|_| !situation.roster.is_dead(name));
        let before = preliminaries(node, situation, cloud, facts);
        let is_leaving = situation.roster.is_leaving(name);

        let need = match (record, facts) {
            _ if !situation.is_founded() => match safety::founder(situation.blueprint, situation.state, &cloud.kept) {
                Some(founder) if founder.name == name => Need::Found,
                _ => Need::Join,
            },
            (None, _) => Need::Join,
            (_, Some(facts)) if facts.unit == Unit::Active => {
                let changes = renderer.changes(node, facts)?.with_blanks();
                let files = changes.files.iter().map(|managed| managed.file.path.clone()).collect();
                // The files cannot show yet what is about to be made anew.
                let is_new = |kind| is_server && cloud.after_all(kind).next().is_some();
                let is_behind = changes.need_restart() || facts.needs_restart || is_new(Kind::BucketKey);
                match () {
                    () if (is_behind && !is_leaving) || !before.is_empty() || is_stale(node, situation, cloud) => {
                        Need::Restart(files)
                    }
                    () if !changes.is_empty() || is_new(Kind::Credential) => Need::Push(files),
                    () => Need::Nothing,
                }
            }
            (_, Some(facts)) if is_server && is_blank(facts, situation) => Need::Join,
            _ => Need::Resume,
        };

        let version = node.template.rke2_version;
        // A run may have ended between the install and the restart.
        let running = situation.registered(name).filter(|_| facts.is_some_and(|facts| facts.needs_restart));
        let installed = facts.and_then(|facts| facts.rke2_version.as_ref());
        let runs_another =
            installed.into_iter().chain(running.map(|it| &it.version)).any(|it| *it != version.to_string());
        let gets_new_root = situation.roster.renewals.get(name).is_some_and(|renewal| renewal.way.has_new_root());
        // A server that is to be replaced is upgraded first, so that no agent is ever ahead of it.
        let upgrades = record.is_some_and(|it| it.rke2_version != version || runs_another)
            && !gets_new_root
            && (is_server || !is_leaving);
        let afterwards = if is_leaving { Vec::new() } else { touches(node, situation) };
        Ok(Self { node, facts, need, upgrades, before, afterwards })
    }

    pub fn is_server(&self) -> bool {
        self.node.role() == Role::Server
    }

    /// Whether its etcd member will be healthy once what is down has been started.
    fn will_be_healthy(&self, cloud: &CloudPlan) -> bool {
        match self.need {
            Need::Found | Need::Join => true,
            Need::Resume => self.facts.is_some() || cloud.boots(self.node),
            _ => self.facts.is_some_and(|facts| facts.etcd_healthy),
        }
    }
}

/// Whether a server has no data to resume with. Before it is prepared, its volume is not mounted.
fn is_blank(facts: &NodeFacts, situation: &Situation) -> bool {
    !facts.has_database && facts.preparation == Preparation::Done && situation.membership.servers().nth(1).is_some()
}

/// Its Node is of another machine: one from before a snapshot, or before the only server's renewal.
fn is_stale(node: &Node, situation: &Situation, cloud: &CloudPlan) -> bool {
    let registered = situation.registered(&node.name).and_then(|it| it.provider_id.as_ref());
    let machine = cloud.kept.get(&node.machine()).map(|machine| &machine.detail);
    matches!((registered, machine), (Some(registered), Some(Detail::ProviderId(id))) if registered != id)
}

fn preliminaries(node: &Node, situation: &Situation, cloud: &CloudPlan, facts: Option<&NodeFacts>) -> Vec<Action> {
    let is_agent = node.role() == Role::Agent;
    // A member's Node would take its membership along, so the only one registers anew by itself.
    let is_forgotten =
        is_stale(node, situation, cloud) && (is_agent || facts.is_some_and(|it| is_blank(it, situation)));
    let forget = is_forgotten.then(|| Action::Ask(Task::Forget(node.name.clone())));
    let restart = restart_for_operation(node, situation, facts);
    // The mark comes first: should the run end between the two, a Node that is gone is not stale.
    restart.into_iter().map(|task| Action::Do { node: node.name.clone(), task }).chain(forget).collect()
}

/// The tasks that make a node restart once in the current stage of an operation, unless it has done them.
fn restart_for_operation(node: &Node, situation: &Situation, facts: Option<&NodeFacts>) -> Vec<Task> {
    let Some(operation) = situation.state.and_then(|state| state.operation.as_ref()) else { return Vec::new() };
    let (halt, purpose) = match (&operation.stage, node.role()) {
        // A restore takes etcd's revision back, so a controller that keeps its watches sees no further change.
        // Pods outlive a restart of RKE2, and only a halt ends them. The servers were halted for the reset.
        (Stage::Rejoin { .. }, Role::Agent) => {
            let has_run_pods = situation.membership.contains(&node.name) && !situation.roster.is_dead(&node.name);
            (has_run_pods.then_some(Task::Halt(None)), "restart-pods")
        }
        (Stage::SpreadEncryptionKey { .. }, Role::Server) => (None, "restart"),
        _ => return Vec::new(),
    };
    let mark = format!("{}-{purpose}", operation.mark);
    if facts.is_some_and(|facts| facts.marks.contains(&mark)) {
        return Vec::new();
    }
    // The mark follows the halt, so a run that ends between the two halts the node again.
    halt.into_iter().chain([Task::FallBehind(mark)]).collect()
}

/// The changes that restart nothing and are no file.
fn touches(node: &Node, situation: &Situation) -> Vec<Action> {
    let name = || node.name.clone();
    let Some(record) = situation.membership.members.get(&*node.name).filter(|_| !situation.roster.is_dead(&node.name))
    else {
        return Vec::new();
    };
    let mut actions = Vec::new();
    // A fixed disk gets its size with a new machine.
    let sizes = node.sizes().into_iter().filter(|_| !node.template.has_fixed_disks);
    let grown: BTreeMap<_, _> =
        sizes.filter(|(name, size)| record.sizes.get(name).is_some_and(|it| it < size)).collect();
    if let Some(size) = grown.get(keys::BOOT_VOLUME) {
        actions.push(Action::Refit { node: name(), how: super::Refit::GrowBootVolume(*size) });
    }
    actions.extend((!grown.is_empty()).then(|| Action::Do { node: name(), task: Task::GrowFileSystems(grown) }));

    let (labels, taints) = (node.labels(), situation.blueprint.taints(node));
    let registered = situation.registered(&node.name);
    let lacks_label =
        |key, value| !record.labels.contains(key) || registered.is_some_and(|it| it.labels.get(key) != Some(value));
    let lacks_taint = |taint| !record.taints.contains(taint) || registered.is_some_and(|it| !it.taints.contains(taint));
    let relabelling = Relabelling {
        node: name(),
        set_labels: labels
            .iter()
            .filter(|(key, value)| lacks_label(*key, *value))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        remove_labels: record.labels.iter().filter(|key| !labels.contains_key(*key)).cloned().collect(),
        set_taints: taints.iter().filter(|taint| lacks_taint(*taint)).cloned().collect(),
        remove_taints: record.taints.iter().filter(|taint| !taints.contains(taint)).cloned().collect(),
    };
    actions.extend(
        (relabelling != Relabelling { node: name(), ..Default::default() })
            .then_some(Action::Ask(Task::Relabel(relabelling))),
    );
    actions.extend(record.cordoned.then(|| Action::Ask(Task::Uncordon(name()))));
    actions
}

/// Asks the safety rules about all that a plan would do to working nodes.
pub(super) fn refuse_unsafe(all: &[Needs], situation: &Situation, cloud: &CloudPlan, findings: &mut Findings) {
    let (roster, servers) = (situation.roster, || all.iter().filter(|needs| needs.is_server()));
    let others = situation.membership.servers().filter(|name| !roster.is_dead(name));
    let mut health: BTreeMap<_, _> = others.map(|name| (name, situation.seen.has_healthy_etcd(name))).collect();
    health.extend(servers().map(|needs| (needs.node.name.as_str(), needs.will_be_healthy(cloud))));

    let restarting = servers().filter(|needs| needs.upgrades || matches!(needs.need, Need::Restart(_)));
    let restarts = restarting.into_iter().try_for_each(|needs| safety::may_restart(&needs.node.name, &health));
    let first_to_go = roster.leaving.iter().find(|departure| departure.role == Role::Server);
    let removal = first_to_go.map_or(Ok(()), |departure| safety::may_remove(&departure.name, &health));
    [restarts, removal].into_iter().filter_map(Result::err).for_each(|refusal| findings.error(refusal.into()));
}
