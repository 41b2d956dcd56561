//! How a cluster is wired: its control-plane endpoint, the address of its API, and how SSH reaches the nodes. All of it
//! follows from `cluster.yaml` and two pinned choices, so a command needs no plan to know it.

use std::net::Ipv4Addr;

use super::keys;
use crate::cloud::{Inventory, Key, Kind, Role};
use crate::node::{NodeName, UsersBastion};
use crate::spec::{Bastion, Cluster, FloatingIp, Lan, Network};
use crate::state::{Bootstrap, ControlPlaneEndpoint, Pins, SshEntry, State};

#[derive(Debug, Clone)]
pub struct Topology {
    pub shape: NetworkShape,
    pub network: Key,
    pub endpoint: ControlPlaneEndpoint,
    pub ssh_route: SshRoute,
    pub api_address: Option<Key>,
    pub ingress_address: Option<Key>,
    /// The servers with a floating IP of their own.
    pub exposed_servers: Vec<NodeName>,
    vip: Option<Ipv4Addr>,
    first_server: NodeName,
}

/// How the machines are connected to each other and to the internet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NetworkShape {
    /// A private network, made by rke2w or the user's own. Floating IPs and load balancers lead into it.
    Private,
    /// Each node's only port is on the cloud's public network. No address can be shared, so nodes list each
    /// other in their firewalls, and join through the first server.
    Public,
    /// A private network with no router, on a cloud that gives each machine a public address beside it. The
    /// addresses of the API and the ingress are shared among machines.
    PublicMachines,
}

impl NetworkShape {
    pub fn of(network: &Network, has_public_machines: bool) -> Self {
        match network.lan {
            _ if has_public_machines => Self::PublicMachines,
            Lan::Public(_) => Self::Public,
            Lan::Own { .. } | Lan::Existing(_) => Self::Private,
        }
    }

    /// The kind of resource that holds the address at which a machine can be reached from outside.
    fn public_address_holder(self) -> Kind {
        match self {
            Self::Private => Kind::Address,
            Self::Public => Kind::Interface,
            Self::PublicMachines => Kind::Machine,
        }
    }
}

/// How SSH reaches the nodes. No route depends on the Kubernetes API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SshRoute {
    UsersBastion(UsersBastion),
    /// Through the bastion that rke2w makes, which has this name. `address` is the resource that holds its address.
    Bastion {
        name: NodeName,
        address: Key,
    },
    /// To each node's own address: it is public, or the user has a route.
    Direct,
    /// Through any server that has a public address of its own.
    ExposedServers,
    /// Through this floating IP, which the engine moves to a server that answers.
    Moving(Key),
}

impl SshRoute {
    pub fn ssh_entry(&self) -> SshEntry {
        match self {
            Self::UsersBastion(bastion) => SshEntry::UsersBastion(bastion.host.clone()),
            Self::Bastion { .. } => SshEntry::Bastion,
            Self::Direct => SshEntry::EachNode,
            Self::ExposedServers | Self::Moving(_) => SshEntry::Servers,
        }
    }
}

impl Topology {
    /// The topology of an existing cluster, from the choices that its state has pinned.
    pub fn pinned(cluster: &Cluster, pins: &Pins) -> Self {
        Self::of(cluster, pins.endpoint, NetworkShape::of(&cluster.network, pins.public_machines))
    }

    pub fn of(cluster: &Cluster, endpoint: ControlPlaneEndpoint, shape: NetworkShape) -> Self {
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

        let ssh_route = match (&cluster.bastion, &api_address) {
            (Some(Bastion::Users(bastion)), _) => SshRoute::UsersBastion(bastion.clone()),
            (Some(Bastion::Made(_)), _) => {
                let name = keys::bastion(&cluster.name);
                SshRoute::Bastion { address: shape.public_address_holder().key(&name), name }
            }
            _ if shape == NetworkShape::PublicMachines || !exposed_servers.is_empty() => SshRoute::ExposedServers,
            (None, None) => SshRoute::Direct,
            (None, Some(_)) if endpoint == ControlPlaneEndpoint::Balancer => SshRoute::Moving(keys::ssh_address()),
            (None, Some(address)) => SshRoute::Moving(address.clone()),
        };
        let ingress = cluster.load_balancers.ingress.as_ref();
        Self {
            network: if matches!(network.lan, Lan::Own { .. }) { keys::network() } else { keys::existing_network() },
            endpoint,
            ssh_route,
            api_address,
            ingress_address: ingress.and_then(|ingress| address(ingress.floating_ip, keys::ingress_address())),
            exposed_servers,
            shape,
            vip: network.vip,
            first_server: servers().next().map(|(name, ..)| name).unwrap_or_default(),
        }
    }

    /// The servers that SSH connects to directly, and uses as jump hosts for the other nodes.
    pub fn jump_servers<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a NodeName> {
        let is_exposed =
            |name: &&NodeName| self.shape == NetworkShape::PublicMachines || self.exposed_servers.contains(name);
        let servers = state.nodes.iter().filter(|(_, record)| record.role == Role::Server).map(|(name, _)| name);
        servers.filter(is_exposed).filter(|_| self.ssh_route == SshRoute::ExposedServers)
    }

    /// The resource with a node's own public address, if it has one.
    pub fn public_key(&self, node: &str) -> Key {
        self.shape.public_address_holder().key(node)
    }

    /// The resource with the address that all servers share.
    pub fn endpoint_key(&self) -> Option<Key> {
        match self.endpoint {
            ControlPlaneEndpoint::Vip => Some(keys::vip()),
            ControlPlaneEndpoint::Balancer => Some(keys::api_balancer()),
            ControlPlaneEndpoint::FirstServer => None,
        }
    }

    /// The address of the control-plane endpoint, which nodes join through.
    pub fn endpoint_address(&self, state: Option<&State>, inventory: &Inventory) -> Option<Ipv4Addr> {
        match self.endpoint_key() {
            Some(endpoint) => inventory.ip(&endpoint).or(self.vip),
            None => inventory.ip(&Kind::Interface.key(self.anchor(state, inventory))),
        }
    }

    /// The address at which the user reaches the API.
    pub fn api(&self, state: Option<&State>, inventory: &Inventory) -> Option<Ipv4Addr> {
        match self.api_key() {
            Some(address) => inventory.ip(&address),
            None => self.endpoint_address(state, inventory),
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
        matches!(&self.ssh_route, SshRoute::Moving(address) if Some(address) == self.api_address.as_ref())
    }

    /// The first server or, once its machine is gone, another server that has a machine.
    fn anchor<'a>(&'a self, state: Option<&'a State>, inventory: &Inventory) -> &'a NodeName {
        let Some(state @ State { bootstrap: Bootstrap::Done { first_server, .. }, .. }) = state else {
            return &self.first_server;
        };
        let mut servers = std::iter::once(first_server).chain(state.servers());
        servers.find(|name| inventory.get(&Kind::Machine.key(*name)).is_some()).unwrap_or(first_server)
    }
}
