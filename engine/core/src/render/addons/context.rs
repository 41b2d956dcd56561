//! What a driver is told, to supply the cloud's add-ons.

use itertools::Itertools;

use crate::blueprint::{Blueprint, CONTROL_PLANE, CredentialSource, NetworkShape};
use crate::cloud::{AddonContext, Credential, Id, Inventory, Owner, Role, Services, Toleration};
use crate::render::placeholders::Placeholders;
use crate::secret::Secret;
use crate::spec::Rke2Value;
use crate::state::State;

/// The taints that a server has before Cilium and the cloud controller run.
const SERVER_TAINTS: [&str; 3] =
    [CONTROL_PLANE, "node.cloudprovider.kubernetes.io/uninitialized", "node.kubernetes.io/not-ready"];

pub fn context(
    blueprint: &Blueprint,
    state: Option<&State>,
    inventory: &Inventory,
    proxy_secret: Option<String>,
    placeholders: &mut Placeholders,
) -> AddonContext {
    let (settings, has) = (&blueprint.cluster.addons, blueprint.profile.capabilities);
    let access = blueprint.pins.cloud_access.as_ref();
    let endpoint = access.map(|access| &access.endpoint).or(blueprint.profile.defaults.endpoint.as_ref());
    AddonContext {
        owner: Owner {
            cluster_id: placeholders.fill(state.map(|state| &state.owner.cluster_id), "cluster ID"),
            cluster_name: blueprint.cluster.name.clone(),
        },
        kubernetes_minor: blueprint.pins.rke2_version.minor(),
        endpoint: placeholders.fill(endpoint, "login URL"),
        region: placeholders.fill(blueprint.profile.region.as_ref(), "region"),
        trust: access.map(|access| access.trust.clone()).unwrap_or_default(),
        proxy_secret,
        credential: credential(blueprint, state, placeholders),
        network: Some(Id(placeholders.fill(inventory.id(&blueprint.topology.network), "network"))),
        external_network: blueprint.pins.external_network.clone(),
        services: Services {
            volumes: has.volumes,
            load_balancers: has.load_balancers && blueprint.topology.shape != NetworkShape::Public,
            buckets: has.buckets,
        },
        load_balancer_settings: load_balancer_settings(blueprint),
        storage_classes: settings.storage_classes.clone(),
        volume_snapshots: !disables(blueprint, "rke2-snapshot-controller-crd"),
        zonal_volumes: has.zonal_volumes,
        volume_type: blueprint.pins.default_volume_type.clone(),
        servers: blueprint.servers().map(|_| 1).sum(),
        server_labels: vec![(CONTROL_PLANE.to_owned(), "true".to_owned())],
        server_tolerations: tolerations(blueprint, Role::Server, &SERVER_TAINTS),
        agent_tolerations: (settings.agent_tolerations.clone())
            .unwrap_or_else(|| tolerations(blueprint, Role::Agent, &["nvidia.com/gpu"])),
    }
}

/// What the region needs, overridden by the user's own settings.
fn load_balancer_settings(blueprint: &Blueprint) -> Vec<(String, String)> {
    let written = &blueprint.cluster.addons.load_balancer_settings;
    let of_region = blueprint.pins.region_setup.iter().flat_map(|setup| &setup.addon_settings);
    of_region.filter(|(key, _)| !written.contains_key(key)).cloned().chain(written.clone()).collect()
}

fn credential(blueprint: &Blueprint, state: Option<&State>, placeholders: &mut Placeholders) -> Option<Credential> {
    match (&blueprint.credential, state.and_then(|state| state.credential.as_ref())) {
        (CredentialSource::Supplied(credential) | CredentialSource::Login(credential), _) => Some(credential.clone()),
        (CredentialSource::Issued, Some(stored)) => Some(stored.credential.clone()),
        (CredentialSource::Issued, None) => Some(Credential {
            id: placeholders.leave("cloud credential ID"),
            secret: Secret::placeholder("cloud credential"),
        }),
        (CredentialSource::Unneeded, _) => None,
    }
}

/// Tolerations for the taints with these keys, and for every taint that the user gave to the pools of `role`.
fn tolerations(blueprint: &Blueprint, role: Role, keys: &[&str]) -> Vec<Toleration> {
    let taints = blueprint.cluster.pools.iter().filter(|pool| pool.role == role).flat_map(|pool| &pool.taints);
    let keys = keys.iter().copied().chain(taints.map(|taint| taint.key.as_str())).unique();
    keys.map(|key| Toleration { key: Some(key.to_owned()), ..Toleration::default() }).collect()
}

fn disables(blueprint: &Blueprint, chart: &str) -> bool {
    let mut lists = blueprint.cluster.pools.iter().filter_map(|pool| pool.rke2_config.get("disable"));
    lists.any(|list| matches!(list, Rke2Value::List(names) if names.iter().any(|name| name == chart)))
}
