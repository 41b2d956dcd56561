//! Whether the user-data of new machines fits the cloud's limit.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use sha2::{Digest, Sha256};

use crate::blueprint::{Blueprint, NetworkShape, Node, kept_interface};
use crate::cloud::{Id, InterfaceSpec, Inventory, Profile, Role};
use crate::plan::PlanInputs;
use crate::problem::Problem;
use crate::render::{Renderer, first_boot};
use crate::state::State;

/// Room in the user-data for the keys and device paths that are still placeholders.
const PLACEHOLDER_BYTES: usize = 512;
/// Up to this many nodes, a whole plan on a public network costs too little to be worth sparing.
const FEW_NODES: usize = 100;

/// On a public network, a plan grows with the square of the nodes. So a large cluster that is to get more of them has
/// its largest user-data measured before any step is planned.
pub(crate) fn check_early(blueprint: &Blueprint, provider: &dyn Profile, inputs: &PlanInputs) -> Result<(), Problem> {
    let existing = inputs.state.map_or(0, |state| state.nodes.len());
    let grows = blueprint.nodes.len() > existing.max(FEW_NODES) && !inputs.keeps_nodes();
    if blueprint.topology.shape != NetworkShape::Public || !grows {
        return Ok(());
    }
    let is_new = |node: &&Node| inputs.state.is_none_or(|state| !state.nodes.contains_key(&node.name));
    let largest = Role::ALL.into_iter().filter_map(|role| {
        let mut nodes: Vec<_> = blueprint.nodes.iter().filter(|node| node.role() == role).filter(is_new).collect();
        nodes.dedup_by_key(|node| node.id.pool.clone());
        nodes.into_iter().max_by_key(|node| node.template.pool.host.cloud_config.text().len())
    });
    let problems = oversized(blueprint, provider, inputs.state, &inputs.seen.inventory, &Vec::from_iter(largest))?;
    problems.into_iter().next().map_or(Ok(()), Err)
}

/// An error for each of these machines whose user-data is too large.
pub(super) fn oversized(
    blueprint: &Blueprint,
    provider: &dyn Profile,
    state: Option<&State>,
    inventory: &Inventory,
    machines: &[&Node],
) -> Result<Vec<Problem>, Problem> {
    if machines.is_empty() {
        return Ok(Vec::new());
    }
    let addressed =
        (blueprint.topology.shape == NetworkShape::Public).then(|| with_all_addresses(blueprint, inventory));
    let renderer = Renderer::new(blueprint, provider, state, addressed.as_ref().unwrap_or(inventory))?;
    let limit = blueprint.profile.limits.user_data_bytes as usize;
    let mut problems = Vec::new();
    for machine in machines {
        let (pool, size) = (&machine.template.pool, size_of_user_data(&renderer, machine)?);
        if size <= limit {
            continue;
        }
        let fits_without_addresses = addressed.is_some()
            && size_of_user_data(&Renderer::new(blueprint, provider, state, inventory)?, machine)? <= limit;
        let hint = match fits_without_addresses {
            true => "on a public network its firewall names every machine: use a private network, or fewer nodes",
            false => "shorten `cloud_config`, or list fewer keys under `ssh.authorized_keys` or ranges under `access`",
        };
        let message = format!("the user-data of pool `{}` takes {size} bytes, and the cloud allows {limit}", pool.name);
        problems.push(Problem::new(message).at(blueprint.cluster.origin.place(&pool.path)).hint(hint));
    }
    Ok(problems)
}

fn size_of_user_data(renderer: &Renderer, machine: &Node) -> Result<usize, Problem> {
    Ok(first_boot::compress(&renderer.machine_user_data(machine)?.with_placeholders())?.0.len() + PLACEHOLDER_BYTES)
}

/// The inventory with a made-up address for each machine that has none yet. Placeholders are all alike and would
/// compress to nothing, so these addresses are scattered over a /16, as a cloud's may be.
fn with_all_addresses(blueprint: &Blueprint, known: &Inventory) -> Inventory {
    let mut inventory = known.clone();
    for machine in blueprint.machines().filter(|machine| known.ip(&machine.interface()).is_none()) {
        let [c, d, ..]: [u8; 32] = Sha256::digest(machine.name.as_str()).into();
        let spec = InterfaceSpec {
            network: Id(String::new()),
            address: Some(Ipv4Addr::new(198, 18, c, d)),
            filtered: true,
            firewalls: BTreeSet::new(),
            shared_addresses: BTreeSet::new(),
        };
        inventory.put(kept_interface(&machine.name, spec));
    }
    inventory
}

#[cfg(test)]
mod tests {
    use crate::plan::first_plan;
    use crate::problem::Findings;
    use crate::spec::tests::from_text;
    use crate::test_support::SampleProfile;

    #[test]
    fn a_crowded_public_network_is_refused_for_one_pool_before_the_others_are_measured() {
        let pools: String = (0..200).map(|n| format!("  - {{ name: p{n}, flavor: small, count: 24 }}\n")).collect();
        let cluster = from_text(&format!(
            "name: demo\naccess: {{ ssh: [198.51.100.7] }}\nnetwork: {{ public: outside, pod_cidr: 10.128.0.0/9 }}\n\
             servers: [{{ name: server, flavor: small }}]\nagents:\n{pools}"
        ));
        let errors = first_plan(&cluster, &SampleProfile, None, &Findings::default()).unwrap_err().errors;
        assert_eq!(errors.len(), 1);
        assert!(errors[0].hint.as_ref().unwrap().contains("names every machine"));
    }
}
