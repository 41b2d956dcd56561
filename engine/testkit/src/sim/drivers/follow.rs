//! Keeps the simulator's nodes in step with a double's machines, using the same scene that the lab boots its nodes
//! from.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use itertools::Itertools;
use rke2w_core::cloud::*;
use serde_json::Value;
use tokio::time::Instant;

use crate::doubles::lab::{self, FirstBoot, Scene};
use crate::doubles::proxmox::iso;
use crate::sim::cloud::Object;
use crate::sim::{Machine, World};

/// The scene's name for the public network.
const INTERNET: &str = "internet";

/// What a machine was when it booted.
#[derive(Clone)]
pub(super) struct Guest {
    id: String,
    /// The volume for RKE2's data. No pool in these tests has another volume.
    volume: Option<Id>,
}

impl World {
    pub(super) fn follow_double(&mut self, cause: &str) {
        // During a destroy nothing connects to a node, and no invariant forbids a deletion.
        if self.is_being_destroyed {
            return self.machines.clear();
        }
        let (scene, before) = (self.double().scene(), self.vitals());
        let duplicates = scene.machines.iter().map(|machine| &machine.name).duplicates();
        self.violations.extend(duplicates.map(|name| format!("a second machine {name}, by `{cause}`")));

        let is_gone = |_: &String, guest: &mut Guest| scene.machines.iter().all(|machine| machine.id != guest.id);
        for (name, guest) in self.hosting().guests.extract_if(.., is_gone).collect_vec() {
            let database = self.machines.remove(&name).and_then(|machine| machine.database);
            self.shelved.extend(guest.volume.zip(database));
        }
        self.shelved.retain(|volume, _| scene.volumes.contains(&volume.0));
        for machine in &scene.machines {
            if !self.machines.contains_key(&machine.name) {
                self.boot_guest(machine);
            }
            let since = &mut self.machines.get_mut(&machine.name).unwrap().powered_on;
            *since = machine.powered.then(|| since.unwrap_or_else(Instant::now));
        }
        self.wire(&scene);
        self.watch(cause, &before);
    }

    fn boot_guest(&mut self, machine: &lab::Machine) {
        let (address, user_data) = match &machine.first_boot {
            FirstBoot::UserData(bytes) => (ip(machine.nics.last().unwrap().address.as_ref().unwrap()), bytes.clone()),
            FirstBoot::Iso(image) => {
                let (_, mut files) = iso::read(image);
                let network: Value = serde_json::from_slice(&files["network-config"]).unwrap();
                (ip(network["ethernets"]["lan"]["addresses"][0].as_str().unwrap()), files.remove("user-data").unwrap())
            }
        };
        let volume = machine.volumes.keys().at_most_one().unwrap().cloned().map(Id);
        let database = volume.as_ref().and_then(|volume| self.shelved.remove(volume));
        self.machines
            .insert(machine.name.clone(), Machine { database, ..Machine::boot(address, &UserData(user_data)) });
        self.hosting().guests.insert(machine.name.clone(), Guest { id: machine.id.clone(), volume });
    }

    /// Converts the scene's network to the resources from which the simulator decides which node answers at an address,
    /// and to whom.
    fn wire(&mut self, scene: &Scene) {
        let vip = self.double().dialect().vip;
        let mut resources = vec![interface("vip", vip, false, vip)];
        let mut public = Vec::new();
        for lab::Machine { name, nics, .. } in &scene.machines {
            let (address, rules) = (self.machines[name].address, nics[0].rules.as_ref());
            resources.push(interface(name, address, rules.is_some(), vip));
            let mut rules: BTreeSet<_> = rules.into_iter().flatten().flat_map(tcp_rules).collect();
            // A second interface is on a private network, which nothing filters.
            if let [outer, inner] = nics.as_slice() {
                assert_eq!(outer.network, INTERNET);
                public.push((ip(outer.address.as_ref().unwrap()), address));
                rules.insert(tcp_rule(1, u16::MAX, inner.address.as_ref().unwrap()));
            }
            resources.push(ready(name, Spec::RuleSet(RuleSetSpec { firewall: Id(name.clone()), rules })));
        }
        public.extend(scene.shared_addresses.iter().filter_map(|it| Some((ip(&it.address), ip(it.members.first()?)))));
        self.has_route = scene.machines.iter().any(|machine| machine.nics[0].rules.is_none());

        resources.extend(public.into_iter().map(|(public, private)| {
            let target = Some(Id(private.to_string()));
            let spec = Spec::Address(AddressSpec { external_network: Id(INTERNET.into()), target, probe: None });
            Resource { detail: Detail::PublicIp(public), ..ready(&public.to_string(), spec) }
        }));
        let owner = Owner { cluster_id: "double".into(), cluster_name: String::new() };
        self.objects = resources.into_iter().map(|resource| Object::new(owner.clone(), resource)).collect();
    }
}

fn ready(name: &str, spec: Spec) -> Resource {
    let id = Id(format!("{} {name}", spec.kind()));
    Resource { id, name: name.into(), spec, status: Status::Ready, detail: Detail::None }
}

/// An interface whose ID is its address, and whose firewall has the interface's name.
fn interface(name: &str, address: Ipv4Addr, filtered: bool, vip: Ipv4Addr) -> Resource {
    let spec = InterfaceSpec {
        network: Id("nodes".into()),
        address: Some(address),
        filtered,
        firewalls: [Id(name.into())].into(),
        shared_addresses: [IpNet::V4(vip.into())].into(),
    };
    Resource { id: Id(address.to_string()), ..ready(name, Spec::Interface(spec)) }
}

/// The TCP rules that affect SSH.
fn tcp_rules(rule: &lab::Rule) -> impl Iterator<Item = Rule> {
    let (first, last) = rule.ports.map_or((1, u16::MAX), |(first, last)| (first as u16, last as u16));
    let bears = rule.protocol == "tcp" && (first..=last).contains(&rke2w_core::render::SSH_PORT);
    rule.peers.iter().filter(move |_| bears).map(move |peer| tcp_rule(first, last, peer))
}

fn tcp_rule(first: u16, last: u16, peer: &str) -> Rule {
    let cidr = peer.parse().unwrap_or_else(|_| IpNet::V4(ip(peer).into()));
    Rule { traffic: Traffic::Tcp(PortRange { first, last }), source: Source::Cidr(cidr) }
}

/// Parses an address, with or without a prefix length.
fn ip(address: &str) -> Ipv4Addr {
    address.split('/').next().unwrap().parse().unwrap()
}
