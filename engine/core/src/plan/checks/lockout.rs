//! Refuses a change of the SSH route that would lock rke2w out. With no security groups, a node gets new firewall rules
//! only over SSH, so the route can change only to one that the nodes admit already.

use itertools::Itertools;

use crate::blueprint::{NetworkShape, SshRoute};
use crate::cloud::{Kind, Role};
use crate::node::NodeName;
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::state::SshEntry;

pub(crate) fn check(context: &PlanContext, findings: &mut Findings) {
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
