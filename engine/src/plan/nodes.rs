//! The steps that turn machines into a cluster.

use std::collections::BTreeMap;

use super::resources::CloudPlan;
use super::{Action, Situation, StepId, Steps, finish, safety};
use crate::blueprint::{Node, WayIn, keys};
use crate::cloud::{Key, Kind, Role};
use crate::node::{NodeError, NodeFacts, Preparation, Unit};
use crate::problem::{Findings, Problem};
use crate::render::Renderer;
use crate::spec::BuiltIn;
use crate::state::{HostKey, State};

/// What a prepared node still needs.
enum Need {
    Nothing,
    Found,
    Join,
    Resume,
    Push(Vec<String>),
    Restart(Vec<String>),
}

struct Planner<'a> {
    situation: &'a Situation<'a>,
    cloud: &'a CloudPlan<'a>,
    steps: &'a mut Steps,
    /// For each node, the steps after which it can be worked on.
    prepared: BTreeMap<&'a str, Vec<StepId>>,
}

pub(super) fn plan(
    situation: &Situation,
    cloud: &CloudPlan,
    renderer: &Renderer,
    steps: &mut Steps,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let mut planner = Planner { situation, cloud, steps, prepared: BTreeMap::new() };
    let needs = situation.blueprint.nodes.iter().map(|node| Ok((node, planner.need(node, renderer)?)));
    let needs = needs.collect::<Result<Vec<_>, Problem>>()?;
    planner.refuse_unsafe_restarts(&needs, findings);
    name_removed_keys(situation, findings);

    // The order of operations. Machines boot and download side by side; only etcd takes turns.
    let first = planner.steps.ids().count();
    planner.prepare_all();
    let mut quorum = planner.found_or_resume(&needs);
    let endpoint = planner.await_endpoint(&needs, &quorum);
    quorum.extend(endpoint);
    quorum.extend(planner.push_all(&needs));
    let servers = planner.join_all(&needs, quorum);
    planner.restart_all(needs, servers);
    let so_far = planner.steps.iter().skip(first).cloned().collect();
    finish::plan(situation, cloud, renderer, so_far, steps, findings)
}

/// A node that does not answer is unknown. One that answers wrongly is an error.
pub(super) fn report_failed_probes(situation: &Situation, findings: &mut Findings) {
    let failures = situation.seen.nodes.iter().filter_map(|(name, probe)| Some((name, probe.as_ref().err()?)));
    // Before enrolment a machine may simply still be booting.
    for (name, error) in failures.filter(|(name, _)| situation.membership.contains(name)) {
        match error {
            NodeError::Unreachable(cause) => findings.warn(Problem::new(format!("{name} does not answer: {cause}"))),
            error => findings.error(Problem::from(error.clone()).during(name)),
        }
    }
}

/// A key read from `~` is another one on a colleague's computer, and would push the first out.
fn name_removed_keys(situation: &Situation, findings: &mut Findings) {
    let Situation { blueprint, state, .. } = situation;
    for node in &blueprint.nodes {
        let given = state.and_then(|state| state.nodes.get(&node.name)).map(|record| &record.authorized_keys);
        let is_removed = |key: &&_| !node.template.authorized_keys.iter().any(|wanted| wanted.is_same_as(key));
        for key in given.into_iter().flatten().filter(is_removed) {
            let problem = Problem::new(format!("the SSH key {} will be removed from the nodes", key.label()));
            findings.warn(problem.hint("to keep it, list it under `ssh.authorized_keys`"));
        }
    }
}

/// What servers are given the secrets of.
fn logins() -> [Key; 3] {
    [keys::credential(), keys::bucket_key(), keys::bucket()]
}

impl<'a> Planner<'a> {
    /// What a node reported, unless its machine is about to be made or started.
    fn facts(&self, node: &Node) -> Option<&'a NodeFacts> {
        self.situation.seen.facts(&node.name).filter(|_| !self.cloud.boots(node))
    }

    fn need(&self, node: &Node, renderer: &Renderer) -> Result<Need, Problem> {
        let Situation { blueprint, state, .. } = self.situation;
        if !self.situation.is_founded() {
            let founder = safety::founder(blueprint, *state, &self.cloud.kept);
            return Ok(if founder.is_some_and(|founder| founder.name == node.name) { Need::Found } else { Need::Join });
        }
        let facts = match self.facts(node) {
            _ if !self.situation.membership.contains(&node.name) => return Ok(Need::Join),
            Some(facts) if facts.unit == Unit::Active => facts,
            Some(facts) if node.role() == Role::Server && facts.ca.is_none() => return Ok(Need::Join),
            _ => return Ok(Need::Resume),
        };

        let changes = renderer.changes(node, facts)?.with_blanks();
        let files = changes.files.iter().map(|managed| managed.file.path.clone()).collect();
        let new_login = node.role() == Role::Server && !self.cloud.after(logins()).is_empty();
        Ok(match () {
            () if changes.need_restart() || facts.needs_restart => Need::Restart(files),
            () if !changes.is_empty() || new_login => Need::Push(files),
            () => Need::Nothing,
        })
    }

    fn refuse_unsafe_restarts(&self, needs: &[(&Node, Need)], findings: &mut Findings) {
        let servers = || needs.iter().filter(|(node, _)| node.role() == Role::Server);
        // One that this plan starts or joins will be healthy by then, or the restart does not run.
        let healthy = |node: &Node, need: &Need| match need {
            Need::Join => true,
            Need::Resume => self.facts(node).is_some() || self.cloud.boots(node),
            _ => self.facts(node).is_some_and(|facts| facts.etcd_healthy),
        };
        let lost = self.situation.membership.lost_servers().map(|name| (name, false));
        let health = servers().map(|(node, need)| (node.name.as_str(), healthy(node, need))).chain(lost).collect();
        let restarting = servers().filter(|(_, need)| matches!(need, Need::Restart(_)));
        if let Err(refusal) = restarting.into_iter().try_for_each(|(node, _)| safety::may_restart(&node.name, &health))
        {
            findings.error(refusal.into());
        }
    }

    fn prepare_all(&mut self) {
        let (nodes, jump_host) = (&self.situation.blueprint.nodes, self.cloud.jump_host);
        let (jump, others): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| jump_host.is_some_and(|it| it.name == node.name));
        let mut way_in = self.way_in();
        for node in jump {
            way_in = self.reach(node, &way_in);
        }
        for node in others {
            self.reach(node, &way_in);
        }
        for node in nodes {
            if self.facts(node).is_none_or(|facts| facts.preparation != Preparation::Done) {
                let step = self.add(Action::Prepare(node.name.clone()), node, &[]);
                self.prepared.insert(&node.name, vec![step]);
            }
        }

        // A node's files name these, so they are needed from here on, and no sooner.
        let (blueprint, topology) = (self.situation.blueprint, &self.situation.blueprint.topology);
        let addresses = topology.front_key().into_iter().chain(topology.api_address.clone());
        let mut named = self.cloud.after(addresses.chain(logins()));
        if blueprint.cluster.manifests.iter().any(|manifest| manifest.uses(BuiltIn::IngressAddress)) {
            named.extend(
                self.cloud.after(topology.ingress_address.clone().into_iter().chain([keys::ingress_balancer()])),
            );
        }
        named.extend(self.cloud.after_all(Kind::Interface).filter(|_| blueprint.cluster.network.is_public()));
        for node in nodes {
            let own = self.cloud.after(node.address());
            self.prepared.entry(&node.name).or_default().extend(named.iter().chain(&own));
        }
    }

    /// The steps after which SSH can come in.
    fn way_in(&self) -> Vec<StepId> {
        let topology = &self.situation.blueprint.topology;
        let door = match &topology.way_in {
            WayIn::Direct | WayIn::UsersBastion(_) => Vec::new(),
            WayIn::Bastion { name, address } => vec![Kind::Machine.key(name), address.clone()],
            WayIn::ExposedServers => topology.exposed_servers.iter().map(|name| Kind::Address.key(name)).collect(),
            WayIn::Moving(address) => vec![address.clone(), keys::vip()],
        };
        let mut steps = self.cloud.after(door.into_iter().chain([keys::router()]));
        steps.extend(self.cloud.after_all(Kind::RuleSet));
        steps
    }

    fn reach(&mut self, node: &'a Node, way_in: &[StepId]) -> Vec<StepId> {
        let record = self.situation.state.and_then(|state| state.nodes.get(&node.name));
        let mut after = [way_in, &self.cloud.after([node.machine(), node.interface()])].concat();
        if self.facts(node).is_none() || !record.is_some_and(|record| matches!(record.host_key, HostKey::Own(_))) {
            after = vec![self.steps.add(Action::Reach(node.name.clone()), after)];
        }
        self.prepared.insert(&node.name, after.clone());
        after
    }

    fn add(&mut self, action: Action, node: &Node, after: &[StepId]) -> StepId {
        let prepared = self.prepared.get(node.name.as_str()).into_iter().flatten();
        self.steps.add(action, prepared.chain(after).copied())
    }

    /// Members come back together: none is ready before most are, and they need no VIP for it.
    fn found_or_resume(&mut self, needs: &[(&Node, Need)]) -> Vec<StepId> {
        let mut quorum = Vec::new();
        for (node, need) in needs {
            let action = match need {
                Need::Found => Action::Found(node.name.clone()),
                Need::Resume => Action::Resume(node.name.clone()),
                _ => continue,
            };
            let step = self.add(action, node, &[]);
            quorum.extend((node.role() == Role::Server).then_some(step));
        }
        quorum
    }

    fn await_endpoint(&mut self, needs: &[(&Node, Need)], quorum: &[StepId]) -> Option<StepId> {
        let ca = self.situation.state.and_then(State::ca);
        let held = ca.is_some()
            && self.situation.seen.cluster.as_ref().is_some_and(|cluster| cluster.endpoint_ca.as_ref() == ca);
        let joining = needs.iter().any(|(_, need)| matches!(need, Need::Join));
        let topology = &self.situation.blueprint.topology;
        let way_in = [self.way_in(), self.cloud.after(topology.front_key())].concat();
        (!held && (joining || self.cloud.moves_to_vip(self.situation.blueprint)))
            .then(|| self.steps.add(Action::AwaitEndpoint(topology.front), [quorum, &way_in].concat()))
    }

    /// Returns the steps after which all servers are members.
    fn join_all(&mut self, needs: &[(&Node, Need)], quorum: Vec<StepId>) -> Vec<StepId> {
        let mut turn = quorum.clone();
        for (node, _) in needs.iter().filter(|(_, need)| matches!(need, Need::Join)) {
            let join = Action::Join(node.name.clone());
            match node.role() {
                // etcd takes one learner at a time.
                Role::Server => turn = vec![self.add(join, node, &turn)],
                Role::Agent => _ = self.add(join, node, &quorum),
            }
        }
        turn
    }

    /// Returns the steps that a join must wait for: on a public network, a member admits a new
    /// node only once it has its address.
    fn push_all(&mut self, needs: &[(&Node, Need)]) -> Vec<StepId> {
        let admits_joiners = self.situation.blueprint.cluster.network.is_public()
            && needs.iter().any(|(_, need)| matches!(need, Need::Join));
        let mut before_joins = Vec::new();
        for (node, need) in needs {
            let files = match need {
                Need::Push(files) => files,
                Need::Restart(files) if admits_joiners => files,
                _ => continue,
            };
            let step = self.add(Action::Push { node: node.name.clone(), files: files.clone() }, node, &[]);
            before_joins.extend(admits_joiners.then_some(step));
        }
        before_joins
    }

    /// Restarts take turns, servers first, so that a bad setting stops at one node.
    fn restart_all(&mut self, needs: Vec<(&Node, Need)>, mut turn: Vec<StepId>) {
        for (node, need) in needs {
            if let Need::Restart(files) = need {
                turn = vec![self.add(Action::Restart { node: node.name.clone(), files }, node, &turn)];
            }
        }
    }
}
