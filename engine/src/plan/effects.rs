//! What a plan means for each node, and whether `protect` allows it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::roster::Way;
use super::{Action, Refit, Situation, Steps};
use crate::blueprint::keys;
use crate::cloud::Kind;
use crate::node::Task;
use crate::problem::{Findings, Problem};
use crate::render::setting_behind;

/// From the gentlest on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    Live,
    Restart,
    Reboot,
    Replace,
    Remove,
}

/// The most that happens to one member, and all that causes any of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    pub node: String,
    pub impact: Impact,
    pub cause: String,
}

pub(super) fn of(situation: &Situation, steps: &Steps) -> Vec<Effect> {
    let mut all = BTreeMap::<&str, Vec<(Impact, String)>>::new();
    for departure in situation.roster.departures() {
        let effect = match &departure.successor {
            None => (Impact::Remove, departure.reason.clone()),
            Some(_) if departure.keeps_name() => (Impact::Replace, departure.reason.clone()),
            Some(successor) => (Impact::Replace, format!("{}; {successor} comes first", departure.reason)),
        };
        all.insert(&departure.name, vec![effect]);
    }
    for (name, renewal) in &situation.roster.renewals {
        let impact =
            if matches!(renewal.way, Way::InPlace { rebuilds: false, .. }) { Impact::Reboot } else { Impact::Replace };
        all.insert(
            name,
            vec![(impact, format!("{}; it keeps its data, and the API is down meanwhile", renewal.reason))],
        );
    }
    let decided = all.keys().copied().collect_vec();

    for action in steps.iter().map(|step| &step.action) {
        let Some(node) = action.node().filter(|it| situation.membership.contains(it) && !decided.contains(it)) else {
            continue;
        };
        let causes = |files: &[String], otherwise: &str| match files {
            [] => vec![otherwise.to_owned()],
            files => files.iter().map(|path| setting_behind(path).to_owned()).collect(),
        };
        let (impact, causes) = match action {
            Action::Push { files, .. } => (Impact::Live, causes(files, "the rest of this plan")),
            Action::Withdraw { .. } => (Impact::Live, causes(&[], "manifests")),
            Action::Ask(Task::Relabel(_)) => (Impact::Live, causes(&[], "labels or taints")),
            Action::Do { task: Task::GrowFileSystems(_), .. } | Action::Refit { how: Refit::GrowBootVolume(_), .. } => {
                (Impact::Live, causes(&[], "a larger volume"))
            }
            Action::Restart { files, .. } => (Impact::Restart, causes(files, "it is behind")),
            Action::Do { task: Task::Halt(_), .. } => (Impact::Restart, causes(&[], "the restore")),
            Action::Upgrade(_) => (Impact::Restart, causes(&[], "rke2_version")),
            Action::Renew { .. } => (Impact::Restart, causes(&[], "new certificates")),
            Action::Reboot { .. } => (Impact::Reboot, causes(&[], "you asked for it")),
            _ => continue,
        };
        all.entry(node).or_default().extend(causes.into_iter().map(|cause| (impact, cause)));
    }
    let effect = |(node, effects): (&str, Vec<(Impact, String)>)| {
        let impact = effects.iter().map(|(impact, _)| *impact).max()?;
        Some(Effect {
            node: node.to_owned(),
            impact,
            cause: effects.into_iter().map(|(_, cause)| cause).unique().join(", "),
        })
    };
    all.into_iter().filter_map(effect).collect()
}

pub(super) fn check_protection(situation: &Situation, steps: &Steps, findings: &mut Findings) {
    if !situation.blueprint.cluster.protect || situation.intent.unprotects {
        return;
    }
    let is_server = |name: &str| situation.membership.servers().contains(&name);
    let precious = steps.iter().filter_map(|step| match &step.action {
        Action::Refit { node, how: Refit::Rebuild(_) } => Some(format!("the root disk of {node}")),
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
            problem.at(situation.blueprint.cluster.origin.place("protect")).hint("pass --unprotect to go ahead"),
        );
    }
}
