//! Checks, once for each pool, that the plan's new machines can be created.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::blueprint::{NetworkShape, kept_interface};
use crate::cloud::{Id, InterfaceSpec, Inventory, Kind, Profile};
use crate::node::NodeName;
use crate::plan::{PlanContext, Steps};
use crate::problem::{Findings, Problem};
use crate::render::{Renderer, first_boot};

/// Room in the user-data for the keys and device paths that are still placeholders.
const PLACEHOLDER_BYTES: usize = 512;

pub(crate) fn check(
    context: &PlanContext,
    provider: &dyn Profile,
    renderer: &Renderer,
    steps: &Steps,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let blueprint = context.blueprint;
    let new = steps.created().filter(|(key, _)| key.kind == Kind::Machine).map(|(key, _)| key.name.as_str());
    let new = new.chain(context.node_changes.rebuilds.keys().map(NodeName::as_str)).collect::<BTreeSet<_>>();
    let one_of_each_pool =
        blueprint.machines().filter(|it| new.contains(it.name.as_str())).unique_by(|it| &it.template.pool.path);

    let addressed =
        (blueprint.topology.shape == NetworkShape::Public && !new.is_empty()).then(|| with_all_addresses(context));
    let renderer_for_all = addressed.as_ref().map(|all| Renderer::new(blueprint, provider, context.state, all));
    let renderer_for_all = renderer_for_all.transpose()?;

    for node in one_of_each_pool {
        let (pool, obstacles) = (&node.template.pool, node.template.obstacles.clone());
        obstacles.errors.into_iter().for_each(|problem| findings.error(problem));
        obstacles.warnings.into_iter().for_each(|problem| findings.warn(problem));

        let size_by = |renderer: &Renderer| {
            Ok::<_, Problem>(
                first_boot::compress(&renderer.machine_user_data(node)?.with_placeholders())?.0.len()
                    + PLACEHOLDER_BYTES,
            )
        };
        let size = size_by(renderer_for_all.as_ref().unwrap_or(renderer))?;
        let limit = blueprint.profile.limits.user_data_bytes;
        if size > limit as usize {
            let message =
                format!("the user-data of pool `{}` takes {size} bytes, and the cloud allows {limit}", pool.name);
            let hint = match size_by(renderer)? <= limit as usize {
                true => "on a public network its firewall names every machine: use a private network, or fewer nodes",
                false => {
                    "shorten `cloud_config`, or list fewer keys under `ssh.authorized_keys` or ranges under `access`"
                }
            };
            findings.error(Problem::new(message).at(blueprint.cluster.origin.place(&pool.path)).hint(hint));
        }
    }
    Ok(())
}

/// The inventory with a made-up address for each machine that has none yet. Placeholders are all alike and would
/// compress to nothing, so these addresses are scattered over a /16, as a cloud's may be.
fn with_all_addresses(PlanContext { blueprint, seen, .. }: &PlanContext) -> Inventory {
    let mut inventory = seen.inventory.clone();
    for machine in blueprint.machines().filter(|machine| seen.inventory.ip(&machine.interface()).is_none()) {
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
