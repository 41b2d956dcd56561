//! Which joined nodes are removed or replaced, and which are left alone.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{difference, numbering};
use crate::blueprint::{Blueprint, MachineSetting, NetworkShape, Node, SingleServerChange, choose_from, keys};
use crate::cloud::{Kind, Role, Status};
use crate::node::{NodeId, NodeName};
use crate::plan::{PlanInputs, Scope, Surge, safety};
use crate::problem::{Findings, Problem};
use crate::state::NodeRecord;

#[derive(Default)]
pub(crate) struct NodeChanges {
    /// The nodes to remove that do not work. They go first, as etcd takes no new member while one is down.
    pub dead: Vec<Removal>,
    /// The nodes to remove that work. They go last, one at a time and in this order.
    pub leaving: Vec<Removal>,
    /// The servers that hold the cluster's only etcd data, and so are rebuilt with that data kept.
    pub rebuilds: BTreeMap<NodeName, SingleServerRebuild>,
    /// The nodes that this plan leaves as they are.
    pub untouched: BTreeSet<NodeName>,
    /// Some untouched nodes have to wait for what this plan does, so another plan follows it.
    pub postpones: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Removal {
    pub name: NodeName,
    pub role: Role,
    pub reason: String,
    /// The node that takes its place: one with a spare number, or the same node on a new machine.
    pub successor: Option<NodeName>,
}

#[derive(Debug, Clone)]
pub(crate) struct SingleServerRebuild {
    pub strategy: RebuildStrategy,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RebuildStrategy {
    InPlace { resizes: bool, rebuilds: bool },
    NewMachine,
}

impl RebuildStrategy {
    pub fn has_new_root(self) -> bool {
        !matches!(self, Self::InPlace { rebuilds: false, .. })
    }
}

impl Removal {
    pub fn keeps_name(&self) -> bool {
        self.successor.as_ref() == Some(&self.name)
    }
}

impl NodeChanges {
    /// Returns the nodes that the cluster is to end up with, and the changes that lead there.
    pub fn decide(
        written: &Blueprint,
        inputs: &PlanInputs,
        surge: Surge,
        findings: &mut Findings,
    ) -> (Vec<Node>, Self) {
        let (wanted, joined) = (written.with_nodes(numbering::keeping_existing(written, inputs)), inputs.joined);
        check_pool(&wanted, inputs, findings);
        let is_in_scope = |id: &NodeId| inputs.options.pool.as_ref().is_none_or(|pool| *pool == id.pool);

        let mut changes = Self::default();
        for (&name, &record) in joined.records.iter().sorted_by_key(|(_, record)| record.role) {
            if is_in_scope(&record.id) {
                changes.review(&wanted, inputs, (name, record), findings);
                continue;
            }
            changes.untouched.insert(name.clone());
            if let Some(damage) = joined.lost.get(name).filter(|_| record.role == Role::Server) {
                let problem = Problem::new(format!("the server {name} must be repaired first ({damage})"));
                findings.error(problem.hint("run `rke2w apply` without --pool"));
            }
        }
        changes.untouched.extend(wanted.nodes.iter().filter(|it| !is_in_scope(&it.id)).map(|it| it.name.clone()));
        changes.hold_back(inputs, findings);
        changes.finish_shrinking(&wanted, inputs);

        // A node that this plan leaves alone is among the cluster's nodes only if it is there and intact.
        let is_intact = |node: &Node| joined.contains(&node.name) && !joined.lost.contains_key(&node.name);
        let mut nodes = wanted
            .nodes
            .iter()
            .filter(|it| is_intact(it) || !changes.untouched.contains(&it.name))
            .cloned()
            .collect_vec();
        // Replacements come before removals, so that the cluster has as many nodes as possible meanwhile.
        changes.leaving.sort_by_key(|removal| (removal.role, removal.successor.is_none()));
        for removal in changes.leaving.iter_mut().filter(|_| surge == Surge::Allowed) {
            let Some(index) = nodes.iter().position(|node| node.name == removal.name) else { continue };
            if may_change_name(&nodes[index], &nodes, written, inputs) {
                nodes[index] = numbering::successor(&written.cluster.name, &nodes[index], &nodes, inputs);
                removal.successor = Some(nodes[index].name.clone());
            }
        }
        (nodes, changes)
    }

    /// For a restore: every server keeps its name, port and volumes, and gets a machine if it has none. No other
    /// node is touched before there is a cluster again.
    pub fn recreating_servers(written: &Blueprint, inputs: &PlanInputs) -> (Vec<Node>, Self) {
        let is_restored = |name: &NodeName| inputs.joined.servers().contains(&name) && written.node(name).is_some();
        let recorded = inputs.state.into_iter().flat_map(|state| state.nodes.keys());
        let names = recorded.chain(written.nodes.iter().map(|node| &node.name));
        let rebuilds = inputs.joined.lost.iter().filter(|(name, _)| is_restored(name)).map(|(&name, reason)| {
            (name.clone(), SingleServerRebuild { strategy: RebuildStrategy::NewMachine, reason: reason.clone() })
        });
        let untouched = names.filter(|name| !is_restored(name)).cloned().collect();
        let is_existing_agent =
            |node: &Node| node.role() == Role::Agent && inputs.seen.inventory.get(&node.interface()).is_some();
        let nodes = written.nodes.iter().filter(|node| is_restored(&node.name) || is_existing_agent(node));
        (nodes.cloned().collect(), Self { rebuilds: rebuilds.collect(), untouched, ..Self::default() })
    }

    /// For a stage that works on the nodes as they are, whatever edits `cluster.yaml` has.
    pub fn none(written: &Blueprint, inputs: &PlanInputs, findings: &mut Findings) -> (Vec<Node>, Self) {
        let position = |id: &NodeId| written.cluster.pools.iter().position(|pool| pool.name == id.pool);
        let records = inputs.joined.records.iter().sorted_by_key(|(_, it)| (it.role, position(&it.id), it.id.number));
        let mut nodes = Vec::new();
        for (&name, record) in records {
            if let Some(damage) = inputs.joined.lost.get(name) {
                let problem = Problem::new(format!("{name} is left out ({damage})"));
                findings.warn(problem.hint("run `rke2w apply` afterwards, which replaces or removes it"));
                continue;
            }
            // If a node's pool is gone from `cluster.yaml`, another pool of its role stands in. That is safe because
            // such a stage changes no setting.
            let of_role = || written.nodes.iter().filter(|node| node.role() == record.role);
            match of_role().find(|node| node.id.pool == record.id.pool).or(of_role().next()) {
                Some(like) => nodes.push(Node {
                    id: record.id.clone(),
                    name: name.clone(),
                    zone: record.zone.clone(),
                    ..like.clone()
                }),
                None => findings.warn(
                    Problem::new(format!("{name} is left out, as the cluster's file has no {}s", record.role))
                        .hint("put its pool back into the file, or remove the node with `rke2w apply`"),
                ),
            }
        }
        (nodes, Self::default())
    }

    pub fn removals(&self) -> impl Iterator<Item = &Removal> {
        self.dead.iter().chain(&self.leaving)
    }

    pub fn is_leaving(&self, node: &str) -> bool {
        self.leaving.iter().any(|removal| removal.name == node)
    }

    pub fn is_dead(&self, node: &str) -> bool {
        self.dead.iter().any(|removal| removal.name == node)
    }

    /// Whether a node's machine is created during the rolling replacement, and not with the other resources.
    pub fn defers(&self, node: &str) -> bool {
        self.leaving.iter().any(|removal| removal.successor.as_deref() == Some(node))
    }

    fn review(
        &mut self,
        blueprint: &Blueprint,
        inputs: &PlanInputs,
        member: (&NodeName, &NodeRecord),
        findings: &mut Findings,
    ) {
        let ((name, record), node) = (member, blueprint.node(member.0));
        let damage = inputs.joined.lost.get(name).cloned();
        let reason = match node {
            Some(node) if node.role() != record.role => {
                let problem = Problem::new(format!("{name} is a live {}, and cannot change its role", record.role));
                return findings.error(problem.hint("give the new pool another name"));
            }
            Some(_) if record.rebuild.is_some() && damage.is_none() => {
                Some("an earlier run began to rebuild it".to_owned())
            }
            Some(node) => damage.clone().or_else(|| difference::reason_to_replace(node, record, inputs.options)),
            None if blueprint.cluster.pools.iter().any(|pool| pool.name == record.id.pool) => {
                Some("its pool has more nodes than its `count`".to_owned())
            }
            None => Some("its pool is no longer in the cluster's file".to_owned()),
        };
        let Some(reason) = reason else { return };

        let is_only_server = inputs.joined.servers().eq([name]);
        let cannot_wait = damage.is_some() || record.rebuild.is_some() || blueprint.servers().count() == 1;
        if let Some(node) = node.filter(|_| is_only_server && cannot_wait) {
            match rebuild_strategy(node, record, inputs) {
                Ok(strategy) => _ = self.rebuilds.insert(name.to_owned(), SingleServerRebuild { strategy, reason }),
                Err(problem) => {
                    findings.error(problem.during(format!("the only server, {name}, cannot be rebuilt ({reason})")))
                }
            }
            return;
        }
        let removal =
            Removal { name: name.to_owned(), role: record.role, reason, successor: node.map(|it| it.name.clone()) };
        // A node that does not answer over SSH counts as dead only if Kubernetes does not see it as Ready either.
        let registered = inputs.seen.cluster.as_ref().map(|cluster| cluster.nodes.get(name).is_some_and(|it| it.ready));
        let is_stopped =
            inputs.seen.inventory.get(&Kind::Machine.key(name)).is_some_and(|it| it.status == Status::Stopped);
        let works =
            inputs.seen.facts(name).is_some_and(|it| it.unit == crate::node::Unit::Active) || registered == Some(true);
        let is_down = registered.is_some() && (is_stopped || !works);
        if damage.is_some() || is_down { self.dead.push(removal) } else { self.leaving.push(removal) }
    }

    /// Postpones the removals while they cannot be done: with `--machines-only`, or while etcd is not healthy enough.
    fn hold_back(&mut self, inputs: &PlanInputs, findings: &mut Findings) {
        let (joined, seen) = (inputs.joined, inputs.seen);
        if inputs.options.scope == Scope::MachinesOnly {
            let removals = self.dead.drain(..).chain(self.leaving.drain(..)).map(|it| (it.name, it.reason));
            for (name, reason) in
                removals.chain(std::mem::take(&mut self.rebuilds).into_iter().map(|(name, it)| (name, it.reason)))
            {
                let problem = Problem::new(format!("{name} stays as it is ({reason}), as changing that takes SSH"));
                findings.warn(problem.hint("run `rke2w apply` without --machines-only"));
                self.untouched.insert(name);
            }
            return;
        }
        let mut health = joined.etcd_health(seen);
        let mut dead_servers = self.dead.iter().filter(|removal| removal.role == Role::Server);
        let can_clear = seen.cluster.is_some()
            && dead_servers.all(|it| {
                inputs.options.safety.may_remove(&it.name, &health).is_ok()
                    && BTreeMap::remove(&mut health, &*it.name).is_some()
            });
        if self.removals().next().is_none() || can_clear {
            return;
        }
        let (members, lost) =
            (joined.servers().count(), joined.servers().filter(|it| joined.lost.contains_key(it)).count());
        if self.rebuilds.is_empty() && members - lost < safety::quorum(members) && !inputs.is_shut_out() {
            findings.error(safety::Refusal::QuorumLost { lost, members }.into());
        }
        for Removal { name, reason, .. } in self.dead.drain(..).chain(self.leaving.drain(..)) {
            findings.warn(Problem::new(format!("{name} waits until etcd is healthy again ({reason})")));
            // A node that can still run stays in the plan, as etcd may need it to become healthy.
            self.untouched.extend(joined.lost.contains_key(&*name).then_some(name));
        }
        self.postpones = true;
    }

    /// With two etcd members neither can restart without losing quorum, so a server that is leaving goes before any
    /// other change.
    fn finish_shrinking(&mut self, blueprint: &Blueprint, inputs: &PlanInputs) {
        let members = inputs.joined.servers().filter(|name| !self.is_dead(name)).collect_vec();
        let are_healthy = members.iter().all(|name| inputs.seen.has_healthy_etcd(name));
        let Ok(last) = self.leaving.iter().filter(|it| it.role == Role::Server).cloned().exactly_one() else { return };
        if members.len() == 2 && are_healthy && last.successor.is_none() && blueprint.servers().count() == 1 {
            let others =
                self.leaving.drain(..).map(|it| it.name).chain(blueprint.nodes.iter().map(|it| it.name.clone()));
            self.untouched
                .extend(others.filter(|name| *name != last.name && !self.dead.iter().any(|it| it.name == *name)));
            (self.leaving, self.postpones) = (vec![last], true);
        }
    }
}

fn check_pool(blueprint: &Blueprint, inputs: &PlanInputs, findings: &mut Findings) {
    let pools = || blueprint.cluster.pools.iter().map(|pool| pool.name.as_str());
    let has_members = |pool: &str| inputs.joined.records.values().any(|record| record.id.pool == pool);
    if let Some(pool) =
        inputs.options.pool.as_ref().filter(|pool| !pools().contains(&pool.as_str()) && !has_members(pool))
    {
        findings.error(Problem::new(format!("there is no pool `{pool}`")).hint(choose_from(pool, pools())));
    }
    if inputs.options.pool.is_some() && inputs.state.and_then(|state| state.ca()).is_none() {
        findings
            .error(Problem::new("--pool needs an existing cluster, and there is none yet").hint("leave --pool out"));
    }
}

/// Whether a node's successor may have another name, and so exist beside it. Data volumes and a public address
/// belong to a name, so a node with those keeps it if it can.
fn may_change_name(node: &Node, all: &[Node], blueprint: &Blueprint, inputs: &PlanInputs) -> bool {
    let pool = &node.template.pool;
    let others_take_workloads = all.iter().any(|it| it.name != node.name && it.template.pool.takes_workloads());
    let exists = |volume: &str| inputs.seen.inventory.get(&keys::volume(&node.name, volume)).is_some();
    let has_data = pool.host.data_volumes.iter().any(|volume| exists(&volume.name));
    let has_public_address = pool.machine.floating_ips || blueprint.topology.shape == NetworkShape::Public;
    node.role() == Role::Agent && !has_data && !(others_take_workloads && has_public_address)
}

/// The least disruptive way to give the cluster's only server its wanted settings.
fn rebuild_strategy(node: &Node, record: &NodeRecord, inputs: &PlanInputs) -> Result<RebuildStrategy, Problem> {
    let inventory = &inputs.seen.inventory;
    let works = |key| inventory.is_sound(&key);
    let changes = difference::outdated(node, record, inputs.options).into_iter().map(MachineSetting::on_single_server);
    let changes = changes.collect_vec();
    let resizes = changes.contains(&SingleServerChange::Resize);
    let rebuilds =
        changes.iter().any(|change| *change != SingleServerChange::Resize) || record.rebuild.is_some() || !resizes;

    if !works(node.interface()) || !works(keys::volume(&node.name, keys::RKE2_VOLUME)) {
        return match (works(node.machine()) && works(node.interface()), record.sizes.contains_key(keys::RKE2_VOLUME)) {
            (true, has_volume @ false) => {
                rebuilds.then(|| inputs.options.safety.may_wipe_root(has_volume)).transpose()?;
                Ok(RebuildStrategy::InPlace { resizes, rebuilds })
            }
            _ => Err(Problem::new("its etcd data is gone, and rke2w does not bootstrap a second cluster in its place")
                .hint("`rke2w snapshot list` shows what `rke2w restore SNAPSHOT` can bring back")),
        };
    }
    let is_tied_to_zone =
        inventory.volume(&keys::volume(&node.name, keys::RKE2_VOLUME)).and_then(|it| it.zone.as_ref()).is_some_and(
            |zone| record.zone.as_ref() == Some(zone) && node.zone.as_ref().is_some_and(|wanted| wanted != zone),
        );
    if changes.contains(&SingleServerChange::Impossible) || is_tied_to_zone {
        return Err(Problem::new("its `rke2_volume` holds etcd, and cannot change that way").hint(safety::GROW_FIRST));
    }
    let moves = changes.contains(&SingleServerChange::NewMachine);
    Ok(if moves || !works(node.machine()) {
        RebuildStrategy::NewMachine
    } else {
        RebuildStrategy::InPlace { resizes, rebuilds }
    })
}
