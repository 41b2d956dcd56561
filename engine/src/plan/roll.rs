//! Taking working nodes out one at a time: to upgrade, replace or remove them.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::resources::CloudPlan;
use super::roster::Departure;
use super::{Action, Situation, StepId, Steps, safety, teardown, wanted};
use crate::blueprint::{Node, WayIn, keys};
use crate::cloud::{Key, Kind, Resource, Role, Spec};
use crate::node::Task;
use crate::problem::Findings;

/// Takes a member out of the cluster and the cloud, in the order that etcd and node passwords need.
/// Returns the last step, and what was deleted.
pub(super) fn clear(
    situation: &Situation,
    departure: &Departure,
    after: Vec<StepId>,
    steps: &mut Steps,
) -> (StepId, Vec<Key>) {
    let (name, inventory) = (&departure.name, &situation.seen.inventory);
    let member = (departure.role == Role::Server).then(|| Action::Ask(Task::RemoveMember(name.clone())));
    let retired = steps.chain([Action::Retire(name.clone())].into_iter().chain(member), after);

    let heir = situation.blueprint.node(name).filter(|_| departure.keeps_name());
    let goes = |part: &&Resource| match (heir, part.key()) {
        (_, key) if keys::machine_of(&key) != Some(name) => false,
        (Some(_), Key { kind: Kind::Interface | Kind::Address, .. }) => false,
        // RKE2's data is that of a member that no longer exists. The user's own stays.
        (Some(heir), key @ Key { kind: Kind::Volume, .. }) => {
            key == keys::volume(name, keys::RKE2_VOLUME) || heir.volumes().all(|(wanted, _)| wanted != key)
        }
        _ => true,
    };
    let parts = inventory.iter().filter(goes).map(|part| (part, Some(departure.reason.clone()))).collect();
    let deletions = teardown::delete(parts, inventory, &retired, steps);
    let forgotten =
        steps.add(Action::Ask(Task::Forget(name.clone())), retired.into_iter().chain(deletions.values().copied()));
    (forgotten, deletions.into_keys().collect())
}

/// Whether a node's pods are evicted before it is down for a while.
pub(super) fn is_drained(situation: &Situation, node: &Node) -> bool {
    let blueprint = situation.blueprint;
    let has_stand_in = blueprint.nodes.iter().any(|it| it.name != node.name && it.template.pool.takes_workloads());
    let is_ready = situation.registered(&node.name).is_none_or(|it| it.ready);
    is_ready && has_stand_in && (node.role() == Role::Agent || blueprint.cluster.workloads_on_servers)
}

/// `work`, with the node drained around it if that helps.
pub(super) fn out_of_service(situation: &Situation, node: &Node, work: Action) -> Vec<Action> {
    let name = || node.name.clone();
    let (drain, uncordon) =
        is_drained(situation, node).then(|| (Action::Drain(name()), Action::Ask(Task::Uncordon(name())))).unzip();
    drain.into_iter().chain([work, Action::AwaitReady(vec![name()])]).chain(uncordon).collect()
}

/// As many at a time as the user allows, but never all that take workloads.
pub(super) fn upgrade_agents(
    situation: &Situation,
    agents: &[&Node],
    mut turn: Vec<StepId>,
    steps: &mut Steps,
) -> Vec<StepId> {
    let untainted = situation.blueprint.nodes.iter().filter(|node| node.template.pool.takes_workloads());
    let untainted = untainted.count();
    let batch = (situation.blueprint.cluster.max_unavailable as usize).min(untainted.saturating_sub(1)).max(1);
    for batch in agents.chunks(batch) {
        let upgrade = |node: &&Node| out_of_service(situation, node, Action::Upgrade(node.name.clone()));
        turn = batch.iter().map(upgrade).flat_map(|actions| steps.chain(actions, turn.clone())).collect();
    }
    turn
}

pub(super) struct Roll<'a> {
    situation: &'a Situation<'a>,
    cloud: &'a CloudPlan<'a>,
    steps: &'a mut Steps,
    /// What the next step needs.
    turn: Vec<StepId>,
    /// The ports that load balancers may lead to.
    ports: BTreeSet<Key>,
    /// The server that the moving address leads to.
    door: Option<String>,
    servers: Vec<String>,
}

impl<'a> Roll<'a> {
    /// Returns the steps after which all that leave are gone.
    pub fn plan(
        situation: &'a Situation,
        cloud: &'a CloudPlan,
        after: Vec<StepId>,
        steps: &'a mut Steps,
        findings: &mut Findings,
    ) -> Vec<StepId> {
        let (blueprint, roster) = (situation.blueprint, situation.roster);
        let leaving_servers = roster.leaving.iter().filter(|it| it.role == Role::Server).map(|it| it.name.clone());
        let servers = blueprint.servers().map(|it| it.name.clone()).chain(leaving_servers).unique().collect();
        let door = cloud.jump_host.filter(|_| !cloud.moves_to_vip(blueprint)).map(|server| server.name.clone());
        let mut roll = Roll { situation, cloud, steps, turn: after, ports: cloud.ports.clone(), door, servers };

        for departure in &roster.leaving {
            roll.refuse_last_agent(departure, findings);
            let successor = departure.successor.as_ref().and_then(|name| blueprint.node(name));
            if let Some(successor) = successor.filter(|_| !departure.keeps_name()) {
                roll.bring_up(successor, &[]);
            }
            let deleted = roll.take_out(departure);
            if let Some(successor) = successor.filter(|_| departure.keeps_name()) {
                roll.bring_up(successor, &deleted);
            }
        }
        roll.tidy_up();
        roll.turn
    }

    fn then(&mut self, actions: impl IntoIterator<Item = Action>) {
        self.turn = self.steps.chain(actions, std::mem::take(&mut self.turn));
    }

    fn refuse_last_agent(&self, departure: &Departure, findings: &mut Findings) {
        let untainted = self.situation.blueprint.nodes.iter().filter(|node| node.template.pool.takes_workloads());
        let serving = untainted.map(|node| node.name.as_str()).chain([departure.name.as_str()]).unique().collect_vec();
        if let (Role::Agent, Err(refusal)) = (departure.role, safety::may_drain(&departure.name, &serving)) {
            findings.error(refusal.into());
        }
    }

    fn take_out(&mut self, departure: &Departure) -> Vec<Key> {
        let name = &departure.name;
        if departure.role == Role::Server {
            self.keep_way_in(name);
            // From two members to one, quorum can be lost on the way.
            if self.servers.len() == 2 {
                self.then([Action::Snapshot("before-last-removal".to_owned())]);
            }
            self.servers.retain(|server| server != name || departure.keeps_name());
        }
        if !departure.keeps_name() {
            self.ports.remove(&Kind::Interface.key(name));
            self.update_balancers(name);
        }
        // Without its member a server's kubelet could not finish evicting, so this comes first.
        self.then([Action::Drain(name.clone())]);
        let (cleared, deleted) = clear(self.situation, departure, std::mem::take(&mut self.turn), self.steps);
        self.turn = vec![cleared];
        deleted
    }

    /// Moves the address off a server that goes, and off the VIP before quorum is at stake.
    fn keep_way_in(&mut self, leaving: &String) {
        let blueprint = self.situation.blueprint;
        let WayIn::Moving(key) = &blueprint.topology.way_in else { return };
        let must_move = self.door.as_ref().map_or(self.servers.len() == 2, |door| door == leaving);
        let Some(door) = self.servers.iter().find(|server| *server != leaving).filter(|_| must_move).cloned() else {
            return;
        };
        let spec = wanted::address(blueprint, Kind::Interface.key(&door));
        self.then([Action::Update { key: key.clone(), spec, change: format!("move it to {door}") }]);
        self.door = Some(door);
    }

    fn bring_up(&mut self, node: &Node, deleted: &[Key]) {
        let (name, before) = (&node.name, std::mem::take(&mut self.turn));
        let mut made = Vec::<(&Key, StepId)>::new();
        for (key, spec) in self.cloud.deferred.iter().filter(|(key, _)| keys::machine_of(key) == Some(name)) {
            let exists = self.cloud.kept.is_sound(key);
            if !exists || deleted.contains(key) {
                let links = spec.links();
                let after =
                    made.iter().filter(|(key, _)| links.contains(key)).map(|(_, step)| *step).chain(before.clone());
                made.push((
                    key,
                    self.steps.add(Action::Create { key: key.clone(), spec: spec.clone() }, after.collect_vec()),
                ));
            }
        }
        self.turn = made.into_iter().map(|(_, step)| step).collect();
        self.then([Action::Reach, Action::Prepare, Action::Join].map(|action| action(name.clone())));
        self.then([Action::AwaitReady(vec![name.clone()])]);
        if self.ports.insert(node.interface()) {
            self.update_balancers(name);
        }
    }

    /// Those that a node is, or was, a member of.
    fn update_balancers(&mut self, node: &str) {
        let port = Kind::Interface.key(node);
        for (key, spec) in self.cloud.deferred.iter().filter(|(_, spec)| matches!(spec, Spec::LoadBalancer(_))) {
            if spec.links().contains(&port) {
                let change = format!("{} {node}", if self.ports.contains(&port) { "add" } else { "take out" });
                self.then([Action::Update {
                    key: key.clone(),
                    spec: wanted::with_members_among(spec, &self.ports),
                    change,
                }]);
            }
        }
    }

    /// What had to wait until the old nodes were gone.
    fn tidy_up(&mut self) {
        let (blueprint, inventory) = (self.situation.blueprint, &self.situation.seen.inventory);
        let groups = self.cloud.spent_groups.iter().filter_map(|key| inventory.get(key));
        self.then(
            groups.map(|group| Action::Delete {
                resource: group.clone(),
                reason: Some("no longer in the file".to_owned()),
            }),
        );
        if self.situation.roster.leaving.is_empty() || !blueprint.cluster.network.is_public() {
            return;
        }
        // There each node names the others, in its firewall and as the one to join through.
        let push = |node: &Node| Action::Push { node: node.name.clone(), files: Vec::new() };
        let nodes = blueprint.nodes.iter().filter(|node| !self.situation.roster.untouched.contains(&node.name));
        self.turn = nodes.map(|node| self.steps.add(push(node), self.turn.clone())).collect();
    }
}
