//! External resources: the user's own network, floating IPs and security groups that a cluster uses.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Sources, keys};
use crate::cloud::{Description, Key, Reference, Resource, Spec};
use crate::problem::Findings;
use crate::spec::{Cluster, FloatingIp, Lan};
use crate::state::State;

/// All resources that match each reference.
pub type ExternalResources = BTreeMap<Key, Vec<Resource>>;

pub struct ExternalReference {
    pub key: Key,
    pub reference: Reference,
    /// The path of the setting that names the resource.
    pub path: String,
}

/// The external resources that `cluster.yaml` names.
pub fn references(cluster: &Cluster, profile: &Description) -> Vec<ExternalReference> {
    let named = |key, reference, path: &str| ExternalReference { key, reference, path: path.to_owned() };
    let network = match &cluster.network.lan {
        Lan::Own { .. } => None,
        Lan::Existing(network) => Some((Reference::Network(network.clone()), "network.existing")),
        Lan::Public(name) => {
            let name = name.clone().or(profile.defaults.public_network.clone());
            name.map(|name| (Reference::PublicNetwork(name), "network.public"))
        }
    };
    let mut all = Vec::from_iter(network.map(|(reference, path)| named(keys::existing_network(), reference, path)));

    let ingress = cluster.load_balancers.ingress.as_ref().map_or(FloatingIp::None, |ingress| ingress.floating_ip);
    let addresses =
        [(cluster.network.floating_ip, "network.floating_ip"), (ingress, "load_balancers.ingress.floating_ip")];
    for (choice, path) in addresses {
        if let FloatingIp::Existing(ip) = choice {
            all.push(named(keys::existing_address(ip), Reference::Address(ip), path));
        }
    }
    for pool in &cluster.pools {
        let path = format!("{}.security_groups", pool.path);
        let groups = pool.machine.security_groups.iter();
        all.extend(groups.map(|name| named(keys::existing_firewall(name), Reference::Firewall(name.clone()), &path)));
    }
    all
}

/// The user's floating IPs that the cluster has ever used. They may still point to it after leaving `cluster.yaml`.
pub fn past_references(state: &State) -> impl Iterator<Item = (Key, Reference)> {
    state.pins.ever_managed.addresses.iter().map(|ip| (keys::existing_address(*ip), Reference::Address(*ip)))
}

/// Each reference must match exactly one resource.
pub(super) fn check(sources: &Sources, findings: &mut Findings) {
    let Some(account) = sources.account else { return };
    for ExternalReference { key, reference, path } in references(sources.cluster, sources.profile) {
        let what = match &reference {
            Reference::Network(it) => match &it.subnet {
                Some(subnet) => format!("network `{}` with the IPv4 subnet `{subnet}`", it.network),
                None => format!("network `{}` with an IPv4 subnet", it.network),
            },
            Reference::PublicNetwork(name) => format!("public network `{name}`"),
            Reference::Address(ip) => format!("floating IP {ip}"),
            Reference::Firewall(name) => format!("security group `{name}`"),
        };
        match account.external.get(&key).map_or(&[][..], Vec::as_slice) {
            [_] => {}
            [] => findings.error(
                sources
                    .problem(&path, format!("the project has no {what}"))
                    .hint("check the spelling, and the login's project and region"),
            ),
            several => {
                let describe = |it: &Resource| match &it.spec {
                    Spec::Network(network) if network.cidr.prefix_len() > 0 => format!("{} ({})", it.id, network.cidr),
                    _ => it.id.to_string(),
                };
                let how = if matches!(reference, Reference::Network(_)) { "`network` and `subnet`" } else { "its ID" };
                let hint = format!("name one by {how}: {}", several.iter().map(describe).join(", "));
                findings.error(sources.problem(&path, format!("there is more than one {what}")).hint(hint));
            }
        }
    }
}

impl Sources<'_> {
    pub(super) fn external(&self, key: &Key) -> Option<&Resource> {
        self.account?.external.get(key)?.iter().exactly_one().ok()
    }
}
