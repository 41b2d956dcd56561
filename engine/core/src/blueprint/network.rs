//! The choices of network, and whether the cloud can give them.

use ipnet::Ipv4Net;

use super::topology::{SshRoute, Topology};
use super::{Sources, choose_from, keys, public_machines, settings};
use crate::blueprint::NetworkShape;
use crate::cloud::{Detail, Id, Kind, PortRange, Resource, Spec, Traffic};
use crate::problem::{Findings, Problem};
use crate::spec::{Cluster, FloatingIp, Lan, Peer, overlap};
use crate::state::{ControlPlaneEndpoint, Settings};

pub(super) fn endpoint(sources: &Sources) -> ControlPlaneEndpoint {
    let (cluster, profile) = (sources.cluster, sources.profile);
    let pinned = sources.pins().map(|pins| pins.endpoint == ControlPlaneEndpoint::Balancer);
    let avoids_vip =
        sources.region_setup.is_some_and(|it| it.virtual_ip_risk.is_some() && it.load_balancer_obstacle.is_none());
    let usual = (profile.defaults.api_load_balancer || avoids_vip)
        && profile.capabilities.load_balancers
        && cluster.server_count() > 1;
    match cluster.load_balancers.api.or(pinned).unwrap_or(usual) {
        _ if cluster.network.is_public() => ControlPlaneEndpoint::FirstServer,
        true => ControlPlaneEndpoint::Balancer,
        false => ControlPlaneEndpoint::Vip,
    }
}

/// The network settings to pin, with an error for each that has changed. The network is fixed once the first resource
/// exists, and the API's addresses once a server has them in its certificate.
pub(super) fn layout(sources: &Sources, endpoint: ControlPlaneEndpoint, findings: &mut Findings) -> Settings {
    let network = &sources.cluster.network;
    let found = sources.external(&keys::existing_network()).map(|network| network.id.to_string());
    let pinned = |setting| sources.pins().and_then(|pins| pins.layout.get(setting).cloned());
    // A network that is not found has its own error, so the pinned ID is kept to avoid a second one.
    let id_if = |is_chosen: bool, setting| match is_chosen {
        true => found.clone().or_else(|| pinned(setting)).unwrap_or_default(),
        false => String::new(),
    };
    let floating_ip = match network.floating_ip {
        FloatingIp::New => "true".to_owned(),
        FloatingIp::Existing(ip) => ip.to_string(),
        FloatingIp::None => "false".to_owned(),
    };
    let layout = settings([
        ("network.existing", id_if(matches!(network.lan, Lan::Existing(_)), "network.existing")),
        ("network.existing.subnet", network.addresses.as_ref().map(|it| it.subnet.to_string()).unwrap_or_default()),
        ("network.public", id_if(network.is_public(), "network.public")),
        ("network.floating_ip", floating_ip),
        ("load_balancers.api", (endpoint == ControlPlaneEndpoint::Balancer).to_string()),
    ]);

    let Some(state) = sources.state else { return layout };
    let api = ["network.floating_ip", "load_balancers.api"].into_iter().filter(|_| state.servers().next().is_some());
    for setting in ["network.existing", "network.existing.subnet", "network.public"].into_iter().chain(api) {
        if pinned(setting).as_ref() != layout.get(setting) {
            let undo = pinned(setting).map_or("remove it".to_owned(), |value| format!("set it back to {value}"));
            let problem = sources.problem(setting, format!("`{setting}` cannot change on a cluster that exists"));
            findings.error(problem.hint(format!("{undo}, or destroy the cluster with its data and create it anew")));
        }
    }
    layout
}

/// The nodes' private range, where there is one and it is known.
pub(super) fn subnet(sources: &Sources, findings: &mut Findings) -> Option<Ipv4Net> {
    let network = &sources.cluster.network;
    if let Some(addresses) = &network.addresses {
        return Some(addresses.subnet);
    }
    let (subnet, detail) = match (&network.lan, sources.external(&keys::existing_network())) {
        (Lan::Existing(_), Some(Resource { spec: Spec::Network(found), detail, .. })) => (found.cidr, detail),
        _ => return network.own_subnet(),
    };
    for (path, range) in [("network.pod_cidr", network.pod_cidr), ("network.service_cidr", network.service_cidr)] {
        if overlap(range, subnet) {
            let problem = sources.problem(path, format!("`{path}`, {range}, overlaps the existing subnet {subnet}"));
            findings.error(problem.hint("set it to a range that your networks do not use"));
        }
    }
    let fault = |vip| match () {
        () if !subnet.contains(&vip) => Some("outside"),
        () if *detail == Detail::Gateway(vip) => Some("the gateway of"),
        () if [subnet.network(), subnet.broadcast()].contains(&vip) => Some("no host's address in"),
        () => None,
    };
    if let Some((vip, fault)) = network.vip.and_then(|vip| Some((vip, fault(vip)?))) {
        let problem = sources.problem("network.vip", format!("{vip} is {fault} the existing subnet {subnet}"));
        findings.error(problem.hint("choose a free address in it, or leave `vip` out and the cloud chooses"));
    }
    Some(subnet)
}

/// The settings that ask for a new floating IP.
fn new_addresses<'a>(cluster: &'a Cluster, topology: &Topology) -> impl Iterator<Item = String> + use<'a> {
    let ingress = cluster.load_balancers.ingress.as_ref().map(|ingress| ingress.floating_ip);
    let settings = [
        (cluster.network.floating_ip == FloatingIp::New, "network.floating_ip"),
        (topology.ssh_route == SshRoute::Moving(keys::ssh_address()), "load_balancers.api"),
        (ingress == Some(FloatingIp::New), "load_balancers.ingress"),
        (matches!(&topology.ssh_route, SshRoute::Bastion { address, .. } if address.kind == Kind::Address), "bastion"),
    ];
    let pools = cluster.pools.iter().filter(|pool| pool.machine.floating_ips);
    let settings = settings.into_iter().filter(|(asks, _)| *asks).map(|(_, path)| path.to_owned());
    settings.chain(pools.map(|pool| format!("{}.floating_ips", pool.path)))
}

pub(super) fn check(sources: &Sources, topology: &Topology, has_groups: bool, findings: &mut Findings) {
    match topology.shape {
        NetworkShape::PublicMachines => public_machines::check(sources, findings),
        NetworkShape::Private | NetworkShape::Public => check_capabilities(sources, topology, findings),
    }
    if !has_groups {
        check_without_groups(sources, topology, findings);
    }
    let cluster = sources.cluster;
    check_balancers(sources, topology, findings);
    let risk = sources.region_setup.and_then(|setup| setup.virtual_ip_risk.as_ref()).map(|risk| format!(", as {risk}"));
    if (sources.profile.defaults.api_load_balancer || risk.is_some()) && has_floating_vip(cluster, topology) {
        let message =
            format!("a floating IP may not follow a VIP on {}{}", sources.profile.title, risk.unwrap_or_default());
        findings.warn(sources.problem("load_balancers.api", message).hint("a new cluster is safer with `api: true`"));
    }
    if topology.api_address.is_none() && topology.endpoint_key().is_some() && topology.exposed_servers.is_empty() {
        if cluster.bastion.is_some() || topology.shape == NetworkShape::PublicMachines {
            let problem = sources.problem("network.floating_ip", "the API has only a private address");
            findings.warn(problem.hint("with no route there, use `kubectl` on a server, through `rke2w ssh`"));
        }
    } else if topology.api_address.is_none() && cluster.server_count() > 1 {
        let problem = sources.problem("network", "the kubeconfig names one server, as no public address is shared");
        findings.warn(problem.hint(
            "if that server is lost, `apply` writes a new one; a copy that must outlive it needs as its `server` a DNS name \
             that you keep pointed at all servers, and list under `additional_san`",
        ));
    }
}

fn check_balancers(sources: &Sources, topology: &Topology, findings: &mut Findings) {
    let Some(obstacle) = sources.region_setup.and_then(|setup| setup.load_balancer_obstacle.as_ref()) else { return };
    let balancers = [
        (topology.endpoint == ControlPlaneEndpoint::Balancer, "api", "set `load_balancers.api: false` for a VIP"),
        (sources.cluster.load_balancers.ingress.is_some(), "ingress", "remove it, and use a `LoadBalancer` Service"),
    ];
    for (_, key, hint) in balancers.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
        let message = format!("rke2w can make no load balancer here, as {obstacle}");
        findings.error(sources.problem(&format!("load_balancers.{key}"), message).hint(hint));
    }
}

fn has_floating_vip(cluster: &Cluster, topology: &Topology) -> bool {
    topology.endpoint == ControlPlaneEndpoint::Vip && topology.api_address.is_some() && cluster.server_count() > 1
}

fn check_capabilities(sources: &Sources, topology: &Topology, findings: &mut Findings) {
    let (cluster, profile, has) = (sources.cluster, sources.profile, sources.profile.capabilities);
    let place = profile.region.as_ref().unwrap_or(&profile.title);
    let mut refuse = |path: &str, what: &str, hint: &str| {
        findings.error(sources.problem(path, format!("{place} has no {what}")).hint(hint));
    };
    match &cluster.network.lan {
        // `addressing::check` says what to write instead.
        Lan::Own { .. } | Lan::Public(_) if has.needs_static_addresses() => return,
        Lan::Own { .. } if !has.networks || !has.routers => {
            let hint =
                "set `network: { public: true }` to put the nodes on its public network, or choose another region";
            return refuse("region", "private networks with a route out", hint);
        }
        Lan::Public(None) if profile.defaults.public_network.is_none() => {
            refuse("network.public", "default public network", "write the network's name instead of `true`");
        }
        _ => {}
    }
    for path in new_addresses(cluster, topology).filter(|_| !has.floating_addresses) {
        refuse(&path, "floating IPs", "do without, or choose another region");
    }
    let balancers = [
        ("api", topology.endpoint == ControlPlaneEndpoint::Balancer),
        ("ingress", cluster.load_balancers.ingress.is_some()),
    ];
    for (name, _) in balancers.into_iter().filter(|(_, is_wanted)| *is_wanted && !has.load_balancers) {
        refuse(&format!("load_balancers.{name}"), "load balancers", &format!("remove `load_balancers.{name}`"));
    }
}

fn check_without_groups(sources: &Sources, topology: &Topology, findings: &mut Findings) {
    let (cluster, access) = (sources.cluster, &sources.cluster.access);
    let unfiltered =
        "with no security groups, Cilium probably serves node ports ahead of the host firewall, to anybody";
    if !access.nodeports.is_empty() {
        let problem = sources.problem("access.nodeports", unfiltered);
        findings.error(problem.hint("remove `access.nodeports`, and use a load balancer with an allow-list"));
    }
    let PortRange { first, last } = cluster.node_ports();
    for (index, rule) in access.rules.iter().enumerate() {
        let has_node_port =
            matches!(rule.traffic, Traffic::Tcp(it) | Traffic::Udp(it) if it.first <= last && first <= it.last);
        if has_node_port && rule.from.iter().any(|peer| matches!(peer, Peer::Range(_))) {
            let hint = format!("leave {first}-{last} out of the rule, and use a load balancer with an allow-list");
            findings.error(sources.problem(&format!("access.rules[{index}]"), unfiltered).hint(hint));
        }
    }
    if cluster.network.is_public() && sources.state.is_none_or(|state| state.nodes.is_empty()) {
        let message = "ports with no group need port security off, and most clouds refuse that on their public network";
        let hint =
            "if this one does, `apply` stops before it makes a machine: then use security groups, or a private network";
        findings.warn(sources.problem("network.public", message).hint(hint));
    }
    let pools = cluster.pools.iter().filter(|pool| !pool.machine.security_groups.is_empty());
    let client_groups = (!access.client_groups.is_empty()).then(|| "access.client_groups".to_owned());
    for path in pools.map(|pool| format!("{}.security_groups", pool.path)).chain(client_groups) {
        let problem = sources.problem(&path, "the cluster uses no security groups, so this can have no effect");
        findings.error(problem.hint("admit those machines by their addresses, under `access.rules`"));
    }
    let has_address_at_server = matches!(topology.ssh_route, SshRoute::Moving(_));
    if cluster.network.is_public() || has_address_at_server || cluster.pools.iter().any(|it| it.machine.floating_ips) {
        let message = "nodes have public addresses and no security groups, so node ports are probably open to anybody";
        let problem = sources.problem("security_groups", message);
        match cluster.security_groups {
            Some(_) => findings.warn(problem.hint("create no Service that has node ports")),
            None => sources.object(problem.hint("accept this with `security_groups: false`"), findings),
        }
    }
    if has_floating_vip(cluster, topology) {
        let message = "with no port security, the floating IP may not follow the VIP from server to server";
        findings.warn(sources.problem("security_groups", message).hint("`load_balancers: { api: true }` needs no VIP"));
    }
}

/// Chooses the external network. A cluster that makes no router and no floating IP needs none.
pub(super) fn external_network(sources: &Sources, topology: &Topology, findings: &mut Findings) -> Option<Id> {
    let (network, has) = (&sources.cluster.network, sources.profile.capabilities);
    if !has.routers && !has.floating_addresses {
        if network.external.is_some() {
            let problem =
                sources.problem("network.external", format!("{} has no external networks", sources.profile.title));
            findings.error(problem.hint("remove `external`"));
        }
        return None;
    }
    let is_needed = network.own_subnet().is_some() || new_addresses(sources.cluster, topology).next().is_some();
    let addresses = [&topology.api_address, &topology.ingress_address].into_iter().flatten();
    let external = addresses.filter_map(|key| match &sources.external(key)?.spec {
        Spec::Address(address) => Some((key, &address.external_network)),
        _ => None,
    });
    let pinned = sources.pins().map(|pins| pins.external_network.clone());

    let chosen = match (&network.external, pinned, external.clone().next()) {
        _ if network.is_public() => return None,
        (None, Some(pinned), _) if pinned.is_some() || !is_needed => return pinned,
        (None, _, Some((_, of_address))) => Ok(of_address.clone()),
        _ => find_external_network(sources),
    };
    let chosen = match chosen {
        Ok(chosen) => chosen,
        Err(_) if !is_needed && network.external.is_none() => return None,
        Err(problem) => {
            findings.error(problem);
            return Some(Id("<external network>".to_owned()));
        }
    };
    for (key, other) in external.filter(|(_, id)| **id != chosen && network.own_subnet().is_some()) {
        let message = format!("the {key} is on the network {other}, and the cluster's router leads to {chosen}");
        findings.error(sources.problem("network.external", message).hint("use addresses of one external network"));
    }
    Some(chosen)
}

fn find_external_network(sources: &Sources) -> Result<Id, Problem> {
    let written = sources.cluster.network.external.as_deref();
    let default = sources.profile.defaults.external_network.as_deref();
    let Some(catalog) = sources.catalog() else {
        return Ok(Id(format!("<{}>", written.or(default).unwrap_or("external network"))));
    };

    let networks = &catalog.external_networks;
    let named = |name: &str| networks.iter().filter(|it| it.name == name || it.id.0 == name).collect::<Vec<_>>();
    let candidates = match written {
        Some(name) => named(name),
        // The live catalog wins over a default that it does not have.
        None => default.map(named).filter(|found| !found.is_empty()).unwrap_or_else(|| networks.iter().collect()),
    };
    let problem = |message: String| sources.problem("network.external", message);
    Err(match (candidates.as_slice(), written) {
        ([only], _) => return Ok(only.id.clone()),
        ([], Some(name)) => problem(format!("the project has no external network `{name}`"))
            .hint(choose_from(name, networks.iter().map(|network| network.name.as_str()))),
        ([], None) => problem("the project has no external network to take a floating IP from".to_owned())
            .hint("ask the cloud's support to enable one in this region"),
        (several, _) => {
            let list = several.iter().map(|network| format!("{} ({})", network.name, network.id)).collect::<Vec<_>>();
            problem("several external networks could give the floating IP".to_owned())
                .hint(format!("set `network.external` to the name or ID of one: {}", list.join(", ")))
        }
    })
}
