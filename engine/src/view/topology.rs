//! The cluster as a Mermaid flowchart, with one box for each pool.

use itertools::Itertools;
use rke2w_core::blueprint::{Blueprint, NetworkShape, SshRoute};
use rke2w_core::cloud::Role;
use rke2w_core::secret::mask;
use rke2w_core::state::ControlPlaneEndpoint;

use super::counted;

pub fn mermaid(blueprint: &Blueprint) -> String {
    let (cluster, topology) = (&blueprint.cluster, &blueprint.topology);
    let (mut environment, mut inside) = (vec!["users([users])".to_owned()], Vec::new());
    let mut links = Vec::new();
    let pools = blueprint.nodes.chunk_by(|a, b| a.template.pool.name == b.template.pool.name).collect_vec();
    let pools = pools
        .iter()
        .enumerate()
        .filter_map(|(index, nodes)| Some((format!("pool{index}"), nodes, &nodes.first()?.template.pool)));

    // With no VIP or load balancer, nodes join through the first server, so its pool stands for the endpoint.
    let endpoint = if topology.endpoint == ControlPlaneEndpoint::FirstServer { "pool0" } else { "front" };
    let address = cluster.network.vip.map(|vip| vip.to_string()).unwrap_or_default();
    match topology.endpoint {
        ControlPlaneEndpoint::Vip => inside.push(format!("front([{}])", label(["VIP".to_owned(), address]))),
        ControlPlaneEndpoint::Balancer => {
            inside.push(format!("front([{}])", label(["API load balancer".to_owned(), address])))
        }
        ControlPlaneEndpoint::FirstServer => {}
    }
    match &topology.api_address {
        Some(_) => {
            environment.push("public([floating IP])".to_owned());
            links.push(format!("users -->|{}API| public", if topology.shares_api_address() { "SSH, " } else { "" }));
            // A single server has the floating IP on its own interface.
            let is_lone = topology.shares_api_address() && blueprint.servers().count() == 1;
            links.push(format!(
                "public --> {}",
                if is_lone || topology.shape == NetworkShape::PublicMachines { "pool0" } else { endpoint }
            ));
        }
        None if topology.exposed_servers.is_empty() => links.push(format!("users -->|API| {endpoint}")),
        None => links.push("users -->|API| pool0".to_owned()),
    }
    match &topology.ssh_route {
        SshRoute::UsersBastion(bastion) => {
            environment.push(format!("bastion[{}]", label(["bastion".into(), bastion.host.clone()])))
        }
        SshRoute::Bastion { .. } => inside.push("bastion[bastion]".to_owned()),
        _ if topology.shares_api_address() => {}
        _ => links.push("users -->|SSH| pool0".to_owned()),
    }
    links.extend(
        cluster.bastion.iter().flat_map(|_| ["users -->|SSH| bastion".to_owned(), "bastion --> pool0".to_owned()]),
    );
    let ingress = cluster.load_balancers.ingress.as_ref();
    let means = if topology.shape == NetworkShape::PublicMachines { "floating IP" } else { "load balancer" };
    inside.extend(ingress.map(|_| format!("ingress([ingress {means}])")));
    links.extend(ingress.map(|_| "users -->|80, 443| ingress".to_owned()));

    for (id, nodes, pool) in pools {
        let zones = nodes.iter().filter_map(|node| node.zone.as_ref()).unique().join(", ");
        let lines = [format!("{}: {}", pool.name, counted(nodes.len(), pool.role)), pool.flavor.clone(), zones];
        inside.push(format!("{id}[{}]", label(lines)));
        match pool.role {
            Role::Server if topology.endpoint == ControlPlaneEndpoint::FirstServer => {}
            Role::Server => links.push(format!("front --> {id}")),
            Role::Agent => links.push(format!("{id} -.->|joins| {endpoint}")),
        }
        links.extend(ingress.filter(|ingress| ingress.leads_to(pool)).map(|_| format!("ingress --> {id}")));
    }

    let network = [format!("subgraph network[{}]", label([super::settings::lan(blueprint)]))];
    let inside = inside.into_iter().map(|line| format!("  {line}"));
    let lines = itertools::chain!(environment, network, inside, ["end".to_owned()], links);
    format!("flowchart LR\n{}", lines.map(|line| format!("  {line}\n")).join(""))
}

/// A quoted Mermaid label of several lines. Special characters are escaped by their code point, as in `#35;`.
fn label<const N: usize>(lines: [String; N]) -> String {
    let escape = |c: char| match c.is_alphanumeric() || " -.,:/".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    let lines = lines.iter().filter(|line| !line.is_empty());
    format!("\"{}\"", lines.map(|line| mask(line).chars().map(escape).join("")).join("<br>"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_cannot_end_its_box() {
        assert_eq!(super::label(["a\"]\n`".into(), String::new(), "b".into()]), "\"a#34;#93;#10;#96;<br>b\"");
    }
}
