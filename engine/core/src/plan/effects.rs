//! What a plan means for each node, and whether `protect` allows it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::nodes::changes::RebuildStrategy;
use super::{Action, InPlaceChange, PlanContext, Steps};
use crate::blueprint::keys;
use crate::cloud::Kind;
use crate::node::{NodeName, Task};
use crate::problem::{Findings, Problem, ProblemKind};
use crate::render::FileChange;

/// How much a plan disrupts a node, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    Live,
    Restart,
    Reboot,
    Replace,
    Remove,
}

/// The most disruptive thing that a plan does to one joined node, with the causes of all that it does to that node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeEffect {
    pub node: NodeName,
    pub impact: Impact,
    pub cause: String,
}

pub(crate) fn of(context: &PlanContext, steps: &Steps) -> Vec<NodeEffect> {
    let mut all = BTreeMap::<&NodeName, Vec<(Impact, String)>>::new();
    for removal in context.node_changes.removals() {
        let effect = match &removal.successor {
            None => (Impact::Remove, removal.reason.clone()),
            Some(_) if removal.keeps_name() => (Impact::Replace, removal.reason.clone()),
            Some(successor) => (Impact::Replace, format!("{}; {successor} joins first", removal.reason)),
        };
        all.insert(&removal.name, vec![effect]);
    }
    for (name, rebuild_strategy) in &context.node_changes.rebuilds {
        let impact = if matches!(rebuild_strategy.strategy, RebuildStrategy::InPlace { rebuilds: false, .. }) {
            Impact::Reboot
        } else {
            Impact::Replace
        };
        all.insert(
            name,
            vec![(impact, format!("{}; it keeps its data, and the API is down meanwhile", rebuild_strategy.reason))],
        );
    }
    let decided = all.keys().copied().collect_vec();

    for action in steps.iter().map(|step| &step.action) {
        let Some(node) = action.node().filter(|it| context.joined.contains(it) && !decided.contains(it)) else {
            continue;
        };
        let causes = |files: &[FileChange], otherwise: &str| match files {
            [] => vec![otherwise.to_owned()],
            files => files.iter().map(|file| file.cause.to_owned()).collect(),
        };
        let (impact, causes) = match action {
            Action::Push { files, .. } => {
                (Impact::Live, causes(files, "its files depend on other changes in this plan"))
            }
            Action::Withdraw { .. } => (Impact::Live, causes(&[], "a manifest was removed")),
            Action::ThroughApi(Task::Relabel(_)) => (Impact::Live, causes(&[], "labels or taints")),
            Action::OnNode { task: Task::GrowFileSystems(_), .. }
            | Action::InPlaceChange { how: InPlaceChange::GrowBootVolume(_), .. } => {
                (Impact::Live, causes(&[], "a volume grows"))
            }
            Action::Restart { files, .. } => {
                (Impact::Restart, causes(files, "its configuration has changed since RKE2 started"))
            }
            Action::OnNode { task: Task::Halt(_), .. } => (Impact::Restart, causes(&[], "the restore stops its pods")),
            Action::Upgrade(_) => (Impact::Restart, vec![version_change(context, node)]),
            Action::RestartAround { script, .. } => (Impact::Restart, causes(&[], &format!("to {}", script.action))),
            Action::Reboot { .. } => (Impact::Reboot, causes(&[], "you asked for it")),
            _ => continue,
        };
        all.entry(node).or_default().extend(causes.into_iter().map(|cause| (impact, cause)));
    }
    let effect = |(node, effects): (&NodeName, Vec<(Impact, String)>)| {
        let impact = effects.iter().map(|(impact, _)| *impact).max()?;
        Some(NodeEffect {
            node: node.to_owned(),
            impact,
            cause: effects.into_iter().map(|(_, cause)| cause).unique().join(", "),
        })
    };
    all.into_iter().filter_map(effect).collect()
}

/// The cause of a restart that changes a node's version of RKE2.
fn version_change(context: &PlanContext, node: &str) -> String {
    let installed = context.joined.records.get(node).map(|record| record.rke2_version);
    let wanted = context.blueprint.node(node).map(|node| node.template.rke2_version);
    match installed.zip(wanted) {
        Some((from, to)) if from < to => format!("upgrade from {from} to {to}"),
        Some((from, to)) if from > to => format!("downgrade from {from} to {to}"),
        _ => "an earlier run began to change its RKE2 version".to_owned(),
    }
}

pub(crate) fn check_protection(context: &PlanContext, steps: &Steps, findings: &mut Findings) {
    if !context.blueprint.cluster.protect || context.options.unprotects {
        return;
    }
    let is_server = |name: &str| context.joined.servers().any(|server| server == name);
    let precious = steps.iter().filter_map(|step| match &step.action {
        Action::InPlaceChange { node, how: InPlaceChange::Rebuild(_) } => Some(format!("the root disk of {node}")),
        Action::Delete { resource, .. } => {
            let key = resource.key();
            let node = keys::machine_of(&key).filter(|_| matches!(key.kind, Kind::Machine | Kind::Volume))?;
            let is_data = key.kind == Kind::Volume && key != keys::volume(node, keys::RKE2_VOLUME);
            (is_server(node) || is_data).then(|| format!("the {key}"))
        }
        _ => None,
    });
    let precious = precious.collect_vec();
    if !precious.is_empty() {
        let problem = Problem::new(format!("the cluster is protected, and the plan deletes {}", precious.join(", ")));
        findings.error(
            problem
                .at(context.blueprint.cluster.origin.place("protect"))
                .hint("pass --unprotect to go ahead")
                .of_kind(ProblemKind::Protected),
        );
    }
}
