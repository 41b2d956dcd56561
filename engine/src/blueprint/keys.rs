//! The keys of a cluster's resources. They are marked on the resources, so they never change.

use crate::cloud::{Key, Kind, Role};

pub fn credential() -> Key {
    Kind::Credential.key("addons")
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

pub fn rule_set(role: Role) -> Key {
    Kind::RuleSet.key(firewall(role).name)
}

pub fn placement_group() -> Key {
    Kind::PlacementGroup.key("servers")
}

/// The interface that reserves the VIP. No machine has it.
pub fn vip() -> Key {
    Kind::Interface.key("vip")
}

pub fn public_address() -> Key {
    Kind::Address.key("api")
}

pub fn volume(node: &str) -> Key {
    Kind::Volume.key(format!("{node}-rke2"))
}
