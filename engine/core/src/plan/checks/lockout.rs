//! Refuses a change that would lock rke2w out: of `access.ssh`, or of the SSH route. With no security groups, a node
//! gets new firewall rules only over SSH, so the route can change only to one that the nodes admit already.

use std::net::IpAddr;

use itertools::Itertools;

use crate::blueprint::{NetworkShape, SshRoute};
use crate::cloud::{Kind, Role, Rule, Source, Spec};
use crate::node::NodeName;
use crate::plan::PlanContext;
use crate::plan::resources::wanted::Wanted;
use crate::problem::{Findings, Problem, ProblemKind};
use crate::render::firewall;
use crate::state::SshEntry;

pub(crate) fn check(context: &PlanContext, findings: &mut Findings) {
    if context.is_limited() {
        return;
    }
    check_route(context, findings);
    let Some(address) = shut_out(context) else { return };
    let problem = Problem::new(format!("this would lock out this computer, which sshd sees as {address}")).at(context
        .blueprint
        .cluster
        .origin
        .place("access.ssh"));
    match context.options.accepts_lockout {
        true => findings.warn(problem.hint("later commands from here need --allow-from")),
        false => findings.error(
            problem
                .hint(format!("add {address} to `access.ssh`; if you mean to close SSH to it, pass --accept-lockout"))
                .of_kind(ProblemKind::Unsafe),
        ),
    }
}

/// This computer's address, if a rule of the cluster admits it now and none would afterwards. One that gets in by
/// another way, such as a security group of the user's own, loses nothing.
fn shut_out(context: &PlanContext) -> Option<IpAddr> {
    let PlanContext { blueprint, state, seen, options, .. } = *context;
    let (address, state) = (seen.client_address.filter(|_| !context.is_limited())?, state?);
    let is_admitted = match blueprint.pins.security_groups {
        true => seen
            .inventory
            .iter()
            .any(|it| matches!(&it.spec, Spec::RuleSet(set) if set.rules.iter().any(|it| admits(it, address)))),
        false => {
            let applied = state.last_applied().into_iter().flat_map(|applied| applied.cluster.access.ssh);
            applied.chain(state.nodes.values().flat_map(|it| it.first_admits.clone())).any(|it| it.contains(&address))
        }
    };
    let stays_admitted = firewall::admits_ssh_from(blueprint, address)
        || options.allow_from.iter().any(|range| range.contains(&address));
    (is_admitted && !stays_admitted).then_some(address)
}

fn admits<Link>(rule: &Rule<Link>, address: IpAddr) -> bool {
    firewall::is_ssh(&rule.traffic) && matches!(&rule.source, Source::Cidr(range) if range.contains(&address))
}

/// Keeps the rules that admit this computer in `wanted`, and returns the rule sets without them, for the end of the run.
pub(crate) fn keep_admitting(context: &PlanContext, wanted: &mut Wanted) -> Wanted {
    let (mut closing, Some(address)) = (Wanted::new(), shut_out(context)) else { return Wanted::new() };
    for (key, spec) in wanted {
        let (closed, actual) = (spec.clone(), context.seen.inventory.get(key).map(|it| &it.spec));
        let (Spec::RuleSet(set), Some(Spec::RuleSet(actual))) = (spec, actual) else { continue };
        for rule in actual.rules.iter().filter(|rule| admits(rule, address)) {
            let Source::Cidr(range) = rule.source else { continue };
            if set.rules.insert(Rule { traffic: rule.traffic.clone(), source: Source::Cidr(range) }) {
                closing.insert(key.clone(), closed.clone());
            }
        }
    }
    closing
}

fn check_route(context: &PlanContext, findings: &mut Findings) {
    let PlanContext { blueprint, state, .. } = *context;
    let Some(old) = state.map(|state| &state.pins.ssh_entry) else { return };
    let new = &blueprint.pins.ssh_entry;
    if blueprint.pins.security_groups || old == new || needs_no_proof(context, old) {
        return;
    }
    let silent =
        Role::ALL.into_iter().filter(|role| is_silent(context, *role)).map(|role| format!("{role}s")).join(" and ");
    if silent.is_empty() {
        return;
    }
    let (cause, hint) = match new {
        SshEntry::Bastion => (
            format!("the {silent} do not admit a bastion whose public address is not known yet"),
            "remove `bastion`, or name one of your own; rke2w can make one here only with a new cluster",
        ),
        _ => (
            format!("the {silent} have not answered over the new SSH route"),
            "set the SSH route back, add `{ to: all, ports: 22, from: [ADDRESS] }` to `access.rules` for the \
             address that SSH will come from, and apply; then change the route, with that address in `access.ssh`",
        ),
    };
    let message =
        format!("this would lock rke2w out: {cause}, and with no security groups they learn of it only over SSH");
    let has_bastion = matches!(new, SshEntry::Bastion | SshEntry::UsersBastion(_));
    let place = blueprint.cluster.origin.place(if has_bastion { "bastion" } else { "network" });
    findings.error(Problem::new(message).at(place).hint(hint));
}

fn needs_no_proof(context: &PlanContext, old: &SshEntry) -> bool {
    let (topology, inventory) = (&context.blueprint.topology, &context.seen.inventory);
    match (old, &topology.ssh_route) {
        // Every node admits its private subnet.
        (_, SshRoute::Bastion { .. }) => context.blueprint.topology.shape != NetworkShape::Public,
        (_, SshRoute::Direct | SshRoute::UsersBastion(_)) => false,
        // Servers always admit `access.ssh`, which held the user's own address.
        (SshEntry::Servers | SshEntry::EachNode | SshEntry::Bastion, _) => true,
        // An address that is yet to be made cannot be tried. The user's bastion stays, to go back to.
        (SshEntry::UsersBastion(_), SshRoute::Moving(address)) => inventory.get(address).is_none(),
        (SshEntry::UsersBastion(_), SshRoute::ExposedServers) => {
            topology.exposed_servers.iter().all(|server| inventory.get(&Kind::Address.key(server)).is_none())
        }
    }
}

/// Whether the joined nodes of a role run, and none of them answers. They all have the same firewall rules, so one
/// answer proves that the route works.
fn is_silent(context: &PlanContext, role: Role) -> bool {
    let seen = context.seen;
    let runs = |name: &&NodeName| seen.inventory.runs(name);
    let members = context.joined.records.iter().filter(|(_, record)| record.role == role);
    let running = members.map(|(name, _)| *name).filter(runs).collect_vec();
    !running.is_empty() && running.iter().all(|name| seen.facts(name).is_none())
}
