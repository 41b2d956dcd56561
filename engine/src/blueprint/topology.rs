//! How a cluster is wired: what its nodes join through, where its API answers, and how SSH gets in.
//! It follows from `cluster.yaml` and two pinned choices, so a command needs no plan to know it.

use std::net::Ipv4Addr;

use super::keys;
use crate::cloud::{Inventory, Key, Kind, Role};
use crate::node::UsersBastion;
use crate::spec::{Bastion, Cluster, FloatingIp, Lan};
use crate::state::{Door, Foundation, Front, State};

#[derive(Debug, Clone)]
pub struct Topology {
    pub network: Key,
    pub front: Front,
    pub way_in: WayIn,
    pub api_address: Option<Key>,
    pub ingress_address: Option<Key>,
    /// The servers with a floating IP of their own.
    pub exposed_servers: Vec<String>,
    /// Each machine has a public address of its own, and the API's and the ingress's are shared.
    pub public_machines: bool,
    vip: Option<Ipv4Addr>,
    first_server: String,
}

/// None of these depends on the Kubernetes API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WayIn {
    UsersBastion(UsersBastion),
    /// The machine of this name, at the address of this resource.
    Bastion {
        name: String,
        address: Key,
    },
    /// To each node's own address: it is public, or the user has a route.
    Direct,
    /// Through any server that has a public address of its own.
    ExposedServers,
    /// Through this floating IP, which the engine moves to a server that answers.
    Moving(Key),
}

impl WayIn {
    pub fn door(&self) -> Door {
        match self {
            Self::UsersBastion(bastion) => Door::UsersBastion(bastion.host.clone()),
            Self::Bastion { .. } => Door::Bastion,
            Self::Direct => Door::EachNode,
            Self::ExposedServers | Self::Moving(_) => Door::Servers,
        }
    }
}

impl Topology {
    pub fn of(cluster: &Cluster, front: Front, public_machines: bool) -> Self {
        let network = &cluster.network;
        let address = |choice, own: Key| match choice {
            FloatingIp::New => Some(own),
            FloatingIp::Existing(ip) => Some(keys::existing_address(ip)),
            FloatingIp::None => None,
        };
        let servers = || cluster.nodes().take_while(|(_, pool)| pool.role == Role::Server);
        let exposed_servers: Vec<_> =
            servers().filter(|(_, pool)| pool.machine.floating_ips).map(|(name, ..)| name).collect();
        let api_address = address(network.floating_ip, keys::api_address());

        let way_in = match (&cluster.bastion, &api_address) {
            (Some(Bastion::Users(bastion)), _) => WayIn::UsersBastion(bastion.clone()),
            (Some(Bastion::Made(_)), _) => {
                let name = keys::bastion(&cluster.name);
                let kind = if network.is_public() { Kind::Interface } else { holder_of_address(public_machines) };
                WayIn::Bastion { address: kind.key(&name), name }
            }
            _ if public_machines || !exposed_servers.is_empty() => WayIn::ExposedServers,
            (None, None) => WayIn::Direct,
            (None, Some(_)) if front == Front::Balancer => WayIn::Moving(keys::ssh_address()),
            (None, Some(address)) => WayIn::Moving(address.clone()),
        };
        let ingress = cluster.load_balancers.ingress.as_ref();
        Self {
            network: if matches!(network.lan, Lan::Own { .. }) { keys::network() } else { keys::existing_network() },
            front,
            way_in,
            api_address,
            ingress_address: ingress.and_then(|ingress| address(ingress.floating_ip, keys::ingress_address())),
            exposed_servers,
            public_machines,
            vip: network.vip,
            first_server: servers().next().map(|(name, ..)| name).unwrap_or_default(),
        }
    }

    /// The servers that SSH goes straight to, and through to the other nodes.
    pub fn doors<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a str> {
        let is_exposed = |name: &&String| self.public_machines || self.exposed_servers.contains(name);
        let servers = state.nodes.iter().filter(|(_, record)| record.role == Role::Server).map(|(name, _)| name);
        servers.filter(is_exposed).filter(|_| self.way_in == WayIn::ExposedServers).map(String::as_str)
    }

    /// The resource with a node's own public address, if it has one.
    pub fn public_key(&self, node: &str) -> Key {
        holder_of_address(self.public_machines).key(node)
    }

    /// The resource with the address that all servers share.
    pub fn front_key(&self) -> Option<Key> {
        match self.front {
            Front::Vip => Some(keys::vip()),
            Front::Balancer => Some(keys::api_balancer()),
            Front::Founder => None,
        }
    }

    /// The address that nodes join through.
    pub fn endpoint(&self, state: Option<&State>, inventory: &Inventory) -> Option<Ipv4Addr> {
        match self.front_key() {
            Some(front) => inventory.ip(&front).or(self.vip),
            None => inventory.ip(&Kind::Interface.key(self.anchor(state, inventory))),
        }
    }

    /// The address at which the user reaches the API.
    pub fn api(&self, state: Option<&State>, inventory: &Inventory) -> Option<Ipv4Addr> {
        match self.api_key() {
            Some(address) => inventory.ip(&address),
            None => self.endpoint(state, inventory),
        }
    }

    /// The floating IP at which the user reaches the API.
    pub fn api_key(&self) -> Option<Key> {
        self.api_address.clone().or(self.exposed_servers.first().map(|server| Kind::Address.key(server)))
    }

    pub fn ingress(&self, inventory: &Inventory) -> Option<Ipv4Addr> {
        inventory.ip(self.ingress_address.as_ref().unwrap_or(&keys::ingress_balancer()))
    }

    /// Whether SSH comes in at the API's floating IP.
    pub fn shares_api_address(&self) -> bool {
        matches!(&self.way_in, WayIn::Moving(address) if Some(address) == self.api_address.as_ref())
    }

    /// The founder, or once that is gone another member.
    fn anchor<'a>(&'a self, state: Option<&'a State>, inventory: &Inventory) -> &'a str {
        let Some(state @ State { foundation: Foundation::Founded { founder, .. }, .. }) = state else {
            return &self.first_server;
        };
        let mut members = std::iter::once(founder.as_str()).chain(state.members());
        members.find(|name| inventory.get(&Kind::Machine.key(*name)).is_some()).unwrap_or(founder)
    }
}

fn holder_of_address(public_machines: bool) -> Kind {
    if public_machines { Kind::Machine } else { Kind::Address }
}
