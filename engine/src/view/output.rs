//! The addresses and IDs of a cluster that exists.

use std::net::Ipv4Addr;
use std::path::Path;

use console::Alignment::Left;
use itertools::Itertools;
use rke2w_core::cloud::Resource;
use rke2w_core::render::kubeconfig::server_url;
use rke2w_runtime::live::{Host, LiveCluster};
use serde_json::{Value, json};

use super::page::{Body, Page, Section};

fn public_address(live: &LiveCluster) -> Option<Ipv4Addr> {
    live.inventory.ip(live.topology.api_address.as_ref()?)
}

fn vip(live: &LiveCluster) -> Option<Ipv4Addr> {
    live.inventory.ip(&live.topology.endpoint_key()?)
}

pub fn text(live: &LiveCluster) -> String {
    let (owner, site) = (&live.state.owner, &live.state.site);
    let addresses = [
        ("API", live.api().map(server_url)),
        ("public", public_address(live).map(|address| address.to_string())),
        ("VIP", vip(live).map(|address| address.to_string())),
        ("ingress", live.topology.ingress(&live.inventory).map(|address| address.to_string())),
        ("bastion", live.bastion().map(|address| address.to_string())),
        ("snapshots", live.snapshots.clone()),
    ];
    let addresses = addresses.into_iter().filter_map(|(name, address)| Some([name.to_owned(), address?]));
    let nodes = live.hosts.iter().map(|host| {
        let address = host.address.iter().chain(&host.public_address).dedup().join(", ");
        [host.name.to_string(), host.role.to_string(), address, host.user.clone()]
    });
    let resources = live.inventory.iter().map(|it| [it.key().kind.to_string(), it.name.clone(), it.id.to_string()]);
    let page = Page {
        title: format!("Cluster {} ({})", owner.cluster_name, owner.cluster_id),
        lead: vec![format!("Project {}, region {}", site.project_name, site.region)],
        sections: vec![
            Section::new("Addresses", Body::table([("", Left); 2], addresses)),
            Section::new("Nodes", Body::table([("", Left); 4], nodes)),
            Section::new("Resources", Body::table([("", Left); 3], resources)),
        ],
        summary: None,
    };
    page.text()
}

pub fn json(live: &LiveCluster) -> Value {
    let node = |host: &Host| {
        json!({
            "name": host.name,
            "role": host.role,
            "pool": host.pool,
            "machine_id": host.machine,
            "private_ip": host.address,
            "public_ip": host.public_address,
            "user": host.user,
        })
    };
    let resource = |it: &Resource| json!({ "kind": it.key().kind, "name": it.name, "id": it.id });
    json!({
        "cluster": live.state.owner.cluster_name,
        "cluster_id": live.state.owner.cluster_id,
        "project_id": live.state.site.project_id,
        "region": live.state.site.region,
        "api": live.api().map(server_url),
        "public_ip": public_address(live),
        "vip": vip(live),
        "ingress_ip": live.topology.ingress(&live.inventory),
        "bastion_ip": live.bastion(),
        "snapshots_url": live.snapshots,
        "nodes": live.hosts.iter().map(node).collect::<Value>(),
        "resources": live.inventory.iter().map(resource).collect::<Value>(),
    })
}

/// An Ansible inventory. All variables are host variables, so that the inventories of several clusters can be used
/// together.
pub fn ansible(live: &LiveCluster, ssh_config: &Path) -> Value {
    let arguments = format!("-F {}", shlex::try_quote(&ssh_config.to_string_lossy()).unwrap_or_default());
    // Ansible would evaluate `{{ }}` in a path.
    let arguments = if arguments.contains('{') { json!({ "__ansible_unsafe": arguments }) } else { arguments.into() };
    let mut groups = json!({});
    for host in &live.hosts {
        groups[format!("{}s", host.role)]["hosts"][host.name.as_str()] = json!({
            "ansible_user": host.user,
            "ansible_ssh_common_args": arguments,
            "private_ip": host.address,
            "machine_id": host.machine,
        });
        if let Some(pool) = &host.pool {
            // Ansible allows no hyphen in a group's name.
            groups[format!("pool_{}", pool.replace('-', "_"))]["hosts"][host.name.as_str()] = json!({});
        }
    }
    json!({ "all": { "children": groups } })
}
