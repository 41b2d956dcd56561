//! The cloud resources that a blueprint calls for.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;

use crate::blueprint::{Blueprint, Node, keys};
use crate::cloud::{
    AddressSpec, InterfaceSpec, Key, MachineSpec, NetworkSpec, Role, RouterSpec, RuleSetSpec, Spec, UserData,
    VolumeSpec,
};
use crate::render::firewall;

/// All but the credential, which depends on who is logged in. Keys sort in the order of creation.
pub(super) fn resources(blueprint: &Blueprint, address_target: Option<Key>) -> BTreeMap<Key, Spec<Key>> {
    let (network, defaults) = (&blueprint.cluster.network, &blueprint.profile.defaults);
    let network_spec = NetworkSpec {
        cidr: network.subnet,
        first_dynamic_address: network.first_dynamic_address(),
        dns_servers: network.dns_servers.clone().unwrap_or_else(|| defaults.dns_servers.clone()),
        mtu: defaults.mtu,
    };
    let external_network = Some(blueprint.pins.external_network.clone());
    let vip = InterfaceSpec {
        address: Some(network.vip),
        shared_addresses: BTreeSet::new(),
        ..interface(blueprint, Role::Server)
    };
    let mut wanted = BTreeMap::from([
        (keys::network(), Spec::Network(network_spec)),
        (keys::router(), Spec::Router(RouterSpec { network: Some(keys::network()), external_network })),
        (keys::vip(), Spec::Interface(vip)),
        (keys::public_address(), public_address(blueprint, address_target)),
    ]);

    if blueprint.pins.security_groups {
        for role in [Role::Server, Role::Agent] {
            let rules = firewall::cloud_rules(&blueprint.cluster, role);
            wanted.insert(keys::firewall(role), Spec::Firewall);
            wanted.insert(keys::rule_set(role), Spec::RuleSet(RuleSetSpec { firewall: keys::firewall(role), rules }));
        }
    }
    // A lone server gets one too, as a machine can join a group only when it is made.
    if blueprint.profile.capabilities.placement_groups {
        wanted.insert(keys::placement_group(), Spec::PlacementGroup);
    }
    for node in &blueprint.nodes {
        wanted.insert(node.interface(), Spec::Interface(interface(blueprint, node.role())));
        wanted.insert(node.machine(), Spec::Machine(machine(blueprint, node)));
        if let Some((key, disk)) = node.volume().zip(node.template.rke2_volume.clone()) {
            let zone = node.zone.clone().filter(|_| blueprint.profile.capabilities.zonal_volumes);
            wanted.insert(key, Spec::Volume(VolumeSpec { disk, zone }));
        }
    }
    wanted
}

pub(super) fn public_address(blueprint: &Blueprint, target: Option<Key>) -> Spec<Key> {
    Spec::Address(AddressSpec { external_network: blueprint.pins.external_network.clone(), target })
}

fn interface(blueprint: &Blueprint, role: Role) -> InterfaceSpec<Key> {
    let filtered = blueprint.pins.security_groups;
    let vip = Ipv4Net::from(blueprint.cluster.network.vip).into();
    InterfaceSpec {
        network: keys::network(),
        address: None,
        filtered,
        firewalls: filtered.then(|| keys::firewall(role)).into_iter().collect(),
        shared_addresses: (filtered && role == Role::Server).then_some(vip).into_iter().collect(),
    }
}

fn machine(blueprint: &Blueprint, node: &Node) -> MachineSpec<Key> {
    let spread = node.role() == Role::Server && blueprint.profile.capabilities.placement_groups;
    MachineSpec {
        flavor: node.template.flavor_id.clone(),
        image: node.template.image_id.clone(),
        boot_volume: node.template.boot_volume.clone(),
        zone: node.zone.clone(),
        interfaces: vec![node.interface()],
        volumes: node.volume().into_iter().collect(),
        placement_group: spread.then(keys::placement_group),
        user_data: UserData::default(),
        options: node.template.options.clone(),
    }
}
