//! Which members go or are replaced, and which are left alone.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Grounds, Scope, difference, numbering, safety};
use crate::blueprint::{Blueprint, Node, choose_from, keys};
use crate::cloud::{Kind, Role, Status};
use crate::problem::{Findings, Problem};
use crate::state::NodeRecord;

#[derive(Default)]
pub(super) struct Roster {
    /// Those that no longer work. They go first, as etcd takes no new member while one is down.
    pub dead: Vec<Departure>,
    /// Those that work. They go last, one at a time and in this order.
    pub leaving: Vec<Departure>,
    /// The servers that hold the cluster's only data, and so are renewed around it.
    pub renewals: BTreeMap<String, Renewal>,
    /// The nodes that this plan leaves as they are.
    pub untouched: BTreeSet<String>,
    /// Some of those wait for what this plan does, so another follows it.
    pub postpones: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Departure {
    pub name: String,
    pub role: Role,
    pub reason: String,
    /// The node that takes its place: one under a spare number, or itself on a new machine.
    pub successor: Option<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Renewal {
    pub way: Way,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    InPlace { resizes: bool, rebuilds: bool },
    NewMachine,
}

impl Way {
    pub fn has_new_root(self) -> bool {
        !matches!(self, Self::InPlace { rebuilds: false, .. })
    }
}

impl Departure {
    pub fn keeps_name(&self) -> bool {
        self.successor.as_ref() == Some(&self.name)
    }
}

impl Roster {
    /// With `has_room`, an agent's successor is made before it goes. The blueprint gets the nodes
    /// that there are at the end.
    pub fn draw_up(blueprint: &mut Blueprint, grounds: &Grounds, has_room: bool, findings: &mut Findings) -> Self {
        let mut roster = Self::default();
        numbering::adopt(blueprint, grounds);
        check_request(blueprint, grounds, findings);
        let prefix = grounds.intent.pool.as_ref().map(|pool| format!("{}-{pool}-", blueprint.cluster.name));
        let is_in_scope = |name: &str| {
            prefix.as_ref().is_none_or(|it| name.strip_prefix(it).is_some_and(|rest| rest.parse::<u32>().is_ok()))
        };

        let others = grounds.membership.servers().filter(|name| !is_in_scope(name));
        for (name, damage) in others.filter_map(|name| grounds.membership.lost.get_key_value(name)) {
            let problem = Problem::new(format!("the server {name} must be repaired first ({damage})"));
            findings.error(problem.hint("run `rke2w apply` without --pool"));
        }

        for (&name, &record) in grounds.membership.members.iter().sorted_by_key(|(_, record)| record.role) {
            match is_in_scope(name) {
                true => roster.review(blueprint, grounds, (name, record), findings),
                false => _ = roster.untouched.insert(name.to_owned()),
            }
        }
        let others = blueprint.nodes.iter().map(|node| node.name.clone()).filter(|name| !is_in_scope(name));
        roster.untouched.extend(others);
        roster.hold_back(grounds, findings);
        roster.finish_shrinking(blueprint, grounds);
        blueprint.nodes.retain(|node| {
            let is_whole =
                grounds.membership.contains(&node.name) && !grounds.membership.lost.contains_key(&*node.name);
            is_whole || !roster.untouched.contains(&node.name)
        });

        // Replacements come before removals, so that there are as many nodes as can be meanwhile.
        roster.leaving.sort_by_key(|departure| (departure.role, departure.successor.is_none()));
        for departure in roster.leaving.iter_mut().filter(|_| has_room) {
            give_spare_number(departure, blueprint, grounds);
        }
        roster
    }

    pub fn departures(&self) -> impl Iterator<Item = &Departure> {
        self.dead.iter().chain(&self.leaving)
    }

    pub fn is_leaving(&self, node: &str) -> bool {
        self.leaving.iter().any(|departure| departure.name == node)
    }

    pub fn is_dead(&self, node: &str) -> bool {
        self.dead.iter().any(|departure| departure.name == node)
    }

    /// Whether a node's machine is made in its turn, and not with the rest.
    pub fn defers(&self, node: &str) -> bool {
        self.leaving.iter().any(|departure| departure.successor.as_deref() == Some(node))
    }

    fn review(
        &mut self,
        blueprint: &Blueprint,
        grounds: &Grounds,
        member: (&str, &NodeRecord),
        findings: &mut Findings,
    ) {
        let ((name, record), node) = (member, blueprint.node(member.0));
        let damage = grounds.membership.lost.get(name).cloned();
        let reason = match node {
            Some(node) if node.role() != record.role => {
                let problem = Problem::new(format!("{name} is a live {}, and cannot change its role", record.role));
                return findings.error(problem.hint("give the new pool another name"));
            }
            Some(_) if record.rebuild.is_some() && damage.is_none() => Some("an earlier run began it".to_owned()),
            Some(node) => damage.clone().or_else(|| difference::reason_to_replace(node, record, grounds.intent)),
            None => Some("no longer in the file".to_owned()),
        };
        let Some(reason) = reason else { return };

        let is_only_server = grounds.membership.servers().eq([name]);
        let cannot_wait = damage.is_some() || record.rebuild.is_some() || blueprint.servers().count() == 1;
        if let Some(node) = node.filter(|_| is_only_server && cannot_wait) {
            match renewal(node, record, grounds) {
                Ok(way) => _ = self.renewals.insert(name.to_owned(), Renewal { way, reason }),
                Err(problem) => {
                    findings.error(problem.during(format!("the only server, {name}, cannot be renewed ({reason})")))
                }
            }
            return;
        }
        let departure =
            Departure { name: name.to_owned(), role: record.role, reason, successor: node.map(|it| it.name.clone()) };
        // Silence alone is no death: the cluster must have lost sight of it too.
        let registered =
            grounds.seen.cluster.as_ref().map(|cluster| cluster.nodes.get(name).is_some_and(|it| it.ready));
        let is_stopped =
            grounds.seen.inventory.get(&Kind::Machine.key(name)).is_some_and(|it| it.status == Status::Stopped);
        let works =
            grounds.seen.facts(name).is_some_and(|it| it.unit == crate::node::Unit::Active) || registered == Some(true);
        let is_down = registered.is_some() && (is_stopped || !works);
        if damage.is_some() || is_down { self.dead.push(departure) } else { self.leaving.push(departure) }
    }

    /// No member goes while the cluster cannot agree to it.
    fn hold_back(&mut self, grounds: &Grounds, findings: &mut Findings) {
        let (membership, seen) = (grounds.membership, grounds.seen);
        if grounds.intent.scope == Scope::MachinesOnly {
            let departures = self.dead.drain(..).chain(self.leaving.drain(..)).map(|it| (it.name, it.reason));
            for (name, reason) in
                departures.chain(std::mem::take(&mut self.renewals).into_iter().map(|(name, it)| (name, it.reason)))
            {
                let problem = Problem::new(format!("{name} stays as it is ({reason}), as changing that takes SSH"));
                findings.warn(problem.hint("run `rke2w apply` without --machines-only"));
                self.untouched.insert(name);
            }
            return;
        }
        let mut health = membership.servers().map(|name| (name, seen.has_healthy_etcd(name))).collect();
        let mut dead_servers = self.dead.iter().filter(|departure| departure.role == Role::Server);
        let can_clear = seen.cluster.is_some()
            && dead_servers.all(|it| {
                safety::may_remove(&it.name, &health).is_ok() && BTreeMap::remove(&mut health, &*it.name).is_some()
            });
        if self.departures().next().is_none() || can_clear {
            return;
        }
        let (members, lost) =
            (membership.servers().count(), membership.servers().filter(|it| membership.lost.contains_key(it)).count());
        if self.renewals.is_empty() && members - lost < safety::quorum(members) && !grounds.is_shut_out() {
            findings.error(safety::Refusal::QuorumLost { lost, members }.into());
        }
        for Departure { name, reason, .. } in self.dead.drain(..).chain(self.leaving.drain(..)) {
            findings.warn(Problem::new(format!("{name} waits until etcd is healthy again ({reason})")));
            // One that can still run is needed for that.
            self.untouched.extend(membership.lost.contains_key(&*name).then_some(name));
        }
        self.postpones = true;
    }

    /// Of two members neither can restart, so one that is on its way out goes before all else.
    fn finish_shrinking(&mut self, blueprint: &Blueprint, grounds: &Grounds) {
        let members = grounds.membership.servers().filter(|name| !self.is_dead(name)).collect_vec();
        let are_healthy = members.iter().all(|name| grounds.seen.has_healthy_etcd(name));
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

fn check_request(blueprint: &Blueprint, grounds: &Grounds, findings: &mut Findings) {
    let (cluster, members) = (&blueprint.cluster, &grounds.membership.members);
    let pools = || cluster.pools.iter().map(|pool| pool.name.as_str());
    let has_members = |pool: &str| members.keys().any(|name| name.starts_with(&format!("{}-{pool}-", cluster.name)));
    if let Some(pool) =
        grounds.intent.pool.as_ref().filter(|pool| !pools().contains(&pool.as_str()) && !has_members(pool))
    {
        findings.error(Problem::new(format!("there is no pool `{pool}`")).hint(choose_from(pool, pools())));
    }
    if grounds.intent.pool.is_some() && grounds.state.and_then(|state| state.ca()).is_none() {
        findings.error(Problem::new("there is no cluster yet for one pool to change in").hint("leave --pool out"));
    }
}

/// Data volumes and a public address belong to a name, so such a node keeps it if it can.
fn give_spare_number(departure: &mut Departure, blueprint: &mut Blueprint, grounds: &Grounds) {
    let Some(node) = blueprint.node(&departure.name).filter(|node| node.role() == Role::Agent) else { return };
    let pool = &node.template.pool;
    let has_stand_in = blueprint.nodes.iter().any(|it| it.name != node.name && it.template.pool.takes_workloads());
    let has_data = pool
        .host
        .data_volumes
        .iter()
        .any(|it| grounds.seen.inventory.get(&keys::volume(&node.name, &it.name)).is_some());
    if has_data || (has_stand_in && (pool.machine.floating_ips || blueprint.cluster.network.is_public())) {
        return;
    }
    let spare = numbering::spare(blueprint, grounds, node);
    blueprint.nodes.iter_mut().filter(|node| node.name == departure.name).for_each(|node| node.name.clone_from(&spare));
    departure.successor = Some(spare);
}

/// The gentlest way in which the only server can become what is wanted.
fn renewal(node: &Node, record: &NodeRecord, grounds: &Grounds) -> Result<Way, Problem> {
    let inventory = &grounds.seen.inventory;
    let works = |key| inventory.is_sound(&key);
    let mut changed = difference::outdated(node, record, grounds.intent);
    let resizes = changed.remove("flavor");
    let rebuilds = !changed.is_empty() || record.rebuild.is_some() || !resizes;

    if !works(node.interface()) || !works(keys::volume(&node.name, keys::RKE2_VOLUME)) {
        return match (works(node.machine()) && works(node.interface()), record.sizes.contains_key(keys::RKE2_VOLUME)) {
            (true, has_volume @ false) => {
                rebuilds.then(|| safety::may_wipe_root(has_volume)).transpose()?;
                Ok(Way::InPlace { resizes, rebuilds })
            }
            _ => Err(Problem::new("rke2w founds no second cluster in its place")
                .hint("`rke2w snapshot list` shows what `rke2w restore SNAPSHOT` can bring back")),
        };
    }
    let is_tied_to_zone =
        inventory.volume(&keys::volume(&node.name, keys::RKE2_VOLUME)).and_then(|it| it.zone.as_ref()).is_some_and(
            |zone| record.zone.as_ref() == Some(zone) && node.zone.as_ref().is_some_and(|wanted| wanted != zone),
        );
    if changed.contains("rke2_volume") || is_tied_to_zone {
        return Err(Problem::new("its `rke2_volume` holds etcd, and cannot change that way").hint(safety::GROW_FIRST));
    }
    let moves = ["boot_volume", "zones", "placement", "data_volumes", "provider_options"]
        .iter()
        .any(|it| changed.contains(*it));
    Ok(if moves || !works(node.machine()) { Way::NewMachine } else { Way::InPlace { resizes, rebuilds } })
}
