//! The plans of `reboot`, `rotate` and `restore`. Each stage of theirs is a plan of its own, or an
//! ordinary one for a state that has changed, and ends by recording that it is over.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::nodes::Planner;
use super::resources::CloudPlan;
use super::roster::{Renewal, Roster, Way};
use super::{Action, BEFORE_RESTORE, Grounds, Situation, StepId, Steps, roll, safety};
use crate::blueprint::{Blueprint, Node, keys};
use crate::cloud::{Kind, Role, Status};
use crate::node::{NodeFacts, Task, Unit};
use crate::problem::{Findings, Problem};
use crate::render::{KUBE_VIP_POD, Renderer};
use crate::state::{Front, Operation, Stage};

const DONE: &str = "record that it is done";

/// The steps of a stage that must not be mixed with any other change. Returns whether it is one.
pub(super) fn plan_alone(
    situation: &Situation,
    operation: &Operation,
    steps: &mut Steps,
    findings: &mut Findings,
) -> bool {
    let Operation { mark, stage, .. } = operation;
    // A server that gave up the VIP gets kube-vip back last of all.
    let is_through = |node: &Node| {
        let holds_no_vip = node.role() == Role::Agent || situation.blueprint.topology.front != Front::Vip;
        situation.seen.facts(&node.name).is_some_and(|facts| {
            facts.marks.contains(mark)
                && facts.unit == Unit::Active
                && (holds_no_vip || facts.files.contains_key(KUBE_VIP_POD))
        })
    };
    let rotate = |on: &String, task, next| {
        let snapshot = (!operation.is_committed).then(|| Action::Snapshot("before-rotation".to_owned()));
        snapshot.into_iter().chain([Action::Do { node: on.clone(), task }, Action::Advance(next)]).collect::<Vec<_>>()
    };
    let members = || situation.blueprint.nodes.iter().filter(|node| situation.membership.contains(&node.name));
    let health = situation.membership.servers().map(|it| (it, situation.seen.has_healthy_etcd(it)));
    let health: BTreeMap<_, _> = health.collect();

    let mut after = Vec::new();
    let actions = match stage {
        Stage::RotateToken { on, token } => {
            rotate(on, Task::RotateToken(token.clone()), "go on to give it to every server, and restart them in turn")
        }
        Stage::RotateEncryptionKey { on } => {
            rotate(on, Task::RotateEncryptionKey(mark.clone()), "go on to restart the servers in turn")
        }
        Stage::Reboot { nodes } => {
            let is_cordoned = |name: &str| situation.membership.members.get(name).is_some_and(|record| record.cordoned);
            let pending = members().filter(|it| nodes.contains(&it.name) && (!is_through(it) || is_cordoned(&it.name)));
            let reboot = |node: &Node| {
                roll::out_of_service(situation, node, Action::Reboot { node: node.name.clone(), mark: mark.clone() })
            };
            take_turns(pending, health, findings).into_iter().flat_map(reboot).chain([Action::Advance(DONE)]).collect()
        }
        Stage::RenewCertificates => {
            let renew = |node: &Node| Action::Renew { node: node.name.clone(), mark: mark.clone() };
            // With no quorum to keep, none comes up before most have.
            let has_quorum = health.values().any(|it| *it);
            let has_expired = |node: &Node| situation.seen.facts(&node.name).is_some_and(NodeFacts::has_expired);
            let (together, others): (Vec<_>, Vec<_>) = members()
                .filter(|node| !is_through(node))
                .partition(|it| it.role() == Role::Server && (!has_quorum || has_expired(it)));
            after = together.into_iter().map(|node| steps.add(renew(node), [])).collect();
            let in_turn = take_turns(others.into_iter(), health, findings).into_iter().map(renew);
            in_turn.chain([Action::Advance("go on to fetch a new kubeconfig")]).collect()
        }
        _ => return false,
    };
    steps.chain(actions, after);
    true
}

/// The order in which nodes go down and come back. A server that is down comes first, as it costs
/// nothing, and the next turn begins only once it is healthy.
fn take_turns<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    mut health: BTreeMap<&'a str, bool>,
    findings: &mut Findings,
) -> Vec<&'a Node> {
    let nodes = nodes.sorted_by_key(|node| health.get(&*node.name) != Some(&false)).collect_vec();
    for server in nodes.iter().filter(|node| node.role() == Role::Server) {
        if let Err(refusal) = safety::may_restart(&server.name, &health) {
            findings.error(refusal.into());
        }
        health.insert(&server.name, true);
    }
    nodes
}

/// What follows the ordinary steps of a stage.
pub(super) fn conclude(
    situation: &Situation,
    renderer: &Renderer,
    after: Vec<StepId>,
    steps: &mut Steps,
    findings: &mut Findings,
) {
    let Some(state) = situation.state.filter(|_| !situation.roster.postpones) else { return };
    let snapshot = || Action::Snapshot("after-rotation".to_owned());
    let actions = match state.stage() {
        None => return,
        Some(Stage::SpreadToken | Stage::SpreadEncryptionKey { .. }) => vec![snapshot(), Action::Advance(DONE)],
        Some(Stage::AddSshKey) => vec![Action::Advance("go on with the new key, and take the old one away")],
        Some(Stage::Rejoin { token, .. }) if *token != state.server_token => {
            vec![Action::Advance("go on to rotate from the snapshot's token to the current one")]
        }
        Some(Stage::RotateCredentials { old }) => {
            let releases = renderer.charts().iter().map(|chart| chart.release.clone()).collect();
            let mut actions = vec![Action::Ask(Task::AwaitCharts(releases))];
            // It shows that the new S3 key works.
            actions.extend(situation.blueprint.uses_bucket(Some(state)).then(snapshot));
            // What is left of one whose deletion was cut short may have another ID.
            let mut replaced = Vec::from_iter(situation.seen.inventory.of_kind(Kind::Credential));
            replaced.retain(|it| it.status == Status::Incomplete && it.key() != keys::credential(Some(state)));
            for holder in old.iter().filter_map(|stored| stored.issued_to.as_ref()) {
                let login = situation.blueprint.account.as_ref().map(|account| &account.identity.user_id);
                match situation.seen.inventory.iter().find(|resource| resource.id == holder.resource) {
                    Some(it) => replaced.push(it),
                    None if login == Some(&holder.user_id) => {}
                    None => findings.warn(
                        Problem::new(format!(
                            "this login cannot revoke {}, which is {}'s",
                            holder.resource, holder.user_name
                        ))
                        .hint("have that user delete it, or delete the user"),
                    ),
                }
            }
            let deletions = replaced
                .into_iter()
                .dedup()
                .map(|it| Action::Delete { resource: it.clone(), reason: Some("it is replaced".to_owned()) });
            actions.into_iter().chain(deletions).chain([Action::Advance(DONE)]).collect()
        }
        Some(_) => vec![Action::Advance(DONE)],
    };
    steps.chain(actions, after);
}

/// For a restore every server keeps its name, port and volumes, and gets a machine if it has none.
/// Nothing else is touched before there is a cluster again.
pub(super) fn roster_for_reset(blueprint: &mut Blueprint, grounds: &Grounds) -> Roster {
    let mut roster = Roster::default();
    let is_restored = |name: &str| grounds.membership.servers().any(|it| it == name) && blueprint.node(name).is_some();
    let recorded = grounds.state.into_iter().flat_map(|state| state.nodes.keys());
    let names = recorded.chain(blueprint.nodes.iter().map(|node| &node.name));
    roster.untouched = names.filter(|name| !is_restored(name)).cloned().collect();
    for (name, reason) in grounds.membership.lost.iter().filter(|(name, _)| is_restored(name)) {
        roster.renewals.insert((*name).to_owned(), Renewal { way: Way::NewMachine, reason: reason.clone() });
    }
    let is_there = |node: &Node| grounds.seen.inventory.get(&node.interface()).is_some();
    blueprint
        .nodes
        .retain(|node| !roster.untouched.contains(&node.name) || (node.role() == Role::Agent && is_there(node)));
    roster
}

/// No server may be left running with the old data: two of those would have quorum, and claim the VIP.
pub(super) fn plan_reset(situation: &Situation, cloud: &CloudPlan, operation: &Operation, on: &str, steps: &mut Steps) {
    let (blueprint, inventory) = (situation.blueprint, &situation.seen.inventory);
    let servers = blueprint.servers().collect::<Vec<_>>();
    let vip =
        blueprint.topology.endpoint(situation.state, inventory).filter(|_| blueprint.topology.front == Front::Vip);
    let task = |node: &str, task| Action::Do { node: node.to_owned(), task };
    let mut planner = Planner::new(situation, cloud, steps);
    planner.prepare_all(&servers);

    // All that can fail without harm comes before anything is stopped.
    let mut staged = Vec::new();
    for server in &servers {
        staged.extend(planner.then(server, [task(&server.name, Task::Stage(server.template.rke2_version))], &[]));
    }
    let undo = may_have_data_to_save(situation, operation).then(|| Action::Snapshot(BEFORE_RESTORE.to_owned()));
    let staged = planner.steps.chain(undo, staged);
    let is_running = |name: &&str| inventory.runs(name);
    let unwanted = situation.membership.servers().filter(|name| blueprint.node(name).is_none()).filter(is_running);
    let mut halted: Vec<_> =
        unwanted.map(|name| planner.steps.add(task(name, Task::Halt(vip)), staged.clone())).collect();
    for server in &servers {
        let tasks = [Task::Halt(vip), Task::Install(server.template.rke2_version)];
        halted.extend(planner.then(server, tasks.map(|it| task(&server.name, it)), &staged));
    }
    let reset = steps.add(Action::Reset(on.to_owned()), halted);
    let others = servers.iter().filter(|server| server.name != on);
    let aside = others.map(|it| steps.add(task(&it.name, Task::SetDataAside(operation.mark.clone())), [reset]));
    let after = aside.collect::<Vec<_>>().into_iter().chain([reset]);
    steps.add(Action::Advance("go on to rejoin the other servers, and restart the agents with their pods"), after);
}

/// Whether a server may still serve the data that a restore is about to replace.
fn may_have_data_to_save(situation: &Situation, operation: &Operation) -> bool {
    // Without a snapshot, the restore refuses servers that turn out to have quorum.
    let replaces_data = matches!(operation.stage, Stage::Reset { from: Some(_), .. });
    situation.membership.servers().any(|name| match situation.seen.facts(name) {
        Some(facts) => facts.serves_data_from_before(&operation.mark),
        // A server that is only out of reach, or stopped, may be in good health by then.
        None => replaces_data && situation.seen.inventory.is_sound(&Kind::Machine.key(name)),
    })
}
