//! The keys of a cluster's resources. They are marked on the resources, so they never change.

use std::net::Ipv4Addr;

use crate::cloud::{Key, Kind, Placement, Role};
use crate::node::NodeName;
use crate::spec::{ClientGroup, Pool};
use crate::state::State;

/// The name of the volume for RKE2's data, among a node's volumes.
pub const RKE2_VOLUME: &str = "rke2";

/// The root disk's, among the sizes of a node's volumes.
pub const BOOT_VOLUME: &str = "boot";

pub fn credential(state: Option<&State>) -> Key {
    Kind::Credential.key(of_generation("addons", state))
}

pub fn bucket_key(state: Option<&State>) -> Key {
    Kind::BucketKey.key(of_generation("snapshots", state))
}

/// During a rotation a login exists beside its successor.
fn of_generation(name: &str, state: Option<&State>) -> String {
    match state.map_or(0, |state| state.login_generation) {
        0 => name.to_owned(),
        generation => format!("{name}-{generation}"),
    }
}

/// How many rotations came before a login.
pub fn generation_of(login: &Key) -> u32 {
    login.name.rsplit_once('-').and_then(|(_, number)| number.parse().ok()).unwrap_or(0)
}

pub fn bucket() -> Key {
    Kind::Bucket.key("snapshots")
}

pub fn network() -> Key {
    Kind::Network.key("nodes")
}

pub fn router() -> Key {
    Kind::Router.key("nodes")
}

pub fn firewall(role: Role) -> Key {
    Kind::Firewall.key(format!("{role}s"))
}

pub fn bastion_firewall() -> Key {
    Kind::Firewall.key("bastion")
}

pub fn client_group(group: ClientGroup) -> Key {
    Kind::Firewall.key(match group {
        ClientGroup::Admin => "admin-clients".to_owned(),
        ClientGroup::Of(role) => format!("{role}-clients"),
    })
}

pub fn rule_set(firewall: &Key) -> Key {
    Kind::RuleSet.key(&firewall.name)
}

/// Servers share theirs across pools, as they are often written one to a pool. A group's
/// placement cannot change, so it is part of the key.
pub fn placement_group(pool: &Pool, placement: Placement) -> Key {
    Kind::PlacementGroup.key(match (pool.role, placement) {
        (Role::Server, Placement::PreferApart) => "servers".to_owned(),
        (Role::Server, _) => format!("servers-{placement}"),
        (Role::Agent, _) => format!("pool-{}-{placement}", pool.name),
    })
}

/// The interface that reserves the VIP. No machine has it.
pub fn vip() -> Key {
    Kind::Interface.key("vip")
}

pub fn api_balancer() -> Key {
    Kind::LoadBalancer.key("api")
}

pub fn ingress_balancer() -> Key {
    Kind::LoadBalancer.key("ingress")
}

pub fn api_address() -> Key {
    Kind::Address.key("api")
}

/// The way in, where the API's address leads to a load balancer.
pub fn ssh_address() -> Key {
    Kind::Address.key("ssh")
}

pub fn ingress_address() -> Key {
    Kind::Address.key("ingress")
}

/// No node has this name, as theirs end in a number.
pub fn bastion(cluster: &str) -> NodeName {
    format!("{cluster}-bastion").into()
}

/// A volume's own name has no hyphen.
pub fn volume(node: &str, name: &str) -> Key {
    Kind::Volume.key(format!("{node}-{name}"))
}

/// The machine that a resource is, or would be a part of.
pub fn machine_of(key: &Key) -> Option<&str> {
    match key.kind {
        Kind::Machine | Kind::Interface | Kind::Address => Some(&key.name),
        Kind::Volume => key.name.rsplit_once('-').map(|(node, _)| node),
        _ => None,
    }
}

// What is the user's has no mark. No key of the cluster's own can be one of these, with its space.

pub fn existing_network() -> Key {
    Kind::Network.key("of yours")
}

pub fn existing_address(ip: Ipv4Addr) -> Key {
    Kind::Address.key(format!("{ip} (yours)"))
}

pub fn existing_firewall(name: &str) -> Key {
    Kind::Firewall.key(format!("{name} (yours)"))
}
