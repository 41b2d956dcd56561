//! `remche/rke2/proxmox`, with its module of agents.

use ipnet::Ipv4Net;
use rke2w_core::cloud::Role;
use rke2w_core::spec::blank;
use serde_json::{Value as Json, json};

use super::{OWN_ADDRESS, add, ask_where_snapshots_go, name, pools, remche, rke2_config, texts};
use crate::calls::Calls;
use crate::input::{Input, Table};

/// What the servers' module settles for the agents too.
struct Shared {
    datastore: Json,
    rke2_version: Json,
    addresses: Vec<Json>,
}

pub fn translate(Calls { main, agents, login, .. }: Calls) -> Json {
    login.table(|login| {
        login.skip_rest("rke2w logs in with the PROXMOX_VE_ variables");
        Json::Null
    });
    main.table(|module| {
        let gateway = module.take("ipv4_gateway").required();
        let mut cluster = json!({
            "name": name(module.take("cluster_name").or("osug-rke")),
            "provider": "proxmox",
            "system_user": module.take("system_user").or("ubuntu").json(),
            "access": { "ssh": [blank::mark(&format!("the module has no firewall: {OWN_ADDRESS}"))] },
            "network": {
                "existing": {
                    "network": module.take("network_bridge").or("vmbr0").json(),
                    "subnet": subnet(&gateway, module.take("ipv4_netmask").required()),
                },
                "vip": blank::mark("the module has no address for the servers to share: put a free one of the subnet here"),
                "gateway": gateway.json(),
                "dns_servers": module.take("dns_server_list").or(texts(&["9.9.9.9"])).json(),
                "search_domains": [module.take("domain").or("domain.local").json()],
            },
            "provider_options": {
                "resource_pool": module.take("pool").json(),
                "cpu_type": module.take("cpu_type").json(),
                "iso_datastore": module.take("snippets_datastore").json(),
                "vm_ids": vm_ids(module),
            },
        });
        let mut shared = Shared {
            datastore: module.take("datastore").or("local-lvm").json(),
            rke2_version: pools::rke2_version(module.take("rke2_version")),
            addresses: Vec::new(),
        };
        let servers = pool(module, Role::Server, &mut shared, &mut cluster);
        if agents.is_empty() {
            let reason = "the agent that import has added needs an address: put a free one of the subnet here";
            shared.addresses.push(blank::mark(reason).into());
        }
        let agents = agents.into_iter().map(|it| it.table(|it| pool(it, Role::Agent, &mut shared, &mut cluster))).collect();
        remche::finish(module, servers, agents, &mut cluster);
        add(&mut cluster, json!({ "network": { "addresses": shared.addresses } }));
        ask_where_snapshots_go(&mut cluster);
        cluster
    })
}

fn pool(module: &mut Table, role: Role, shared: &mut Shared, cluster: &mut Json) -> Json {
    module.take("disk_full_clone").skip("a template is always cloned in full");
    module.take("template_vm_node").skip("rke2w finds the template's host");
    let addresses = module.take(if role == Role::Server { "server_ip_list" } else { "ip_list" }).required();
    addresses.note("these are the old nodes' addresses: while those run, put free ones in `network.addresses`");
    let count = addresses.value.list().map_or_else(|gap| addresses.blank(gap), |list| list.len().into());
    shared.addresses.extend(addresses.items().into_iter().map(Input::json));
    let memory = module.take("memory").or(2048);
    let flavor = module.take("cpu_cores").or(2).number(|cores| {
        memory.number(|mib| match mib % 1024 {
            0 => format!("{cores}cpu-{}gb", mib / 1024).into(),
            _ => format!("{cores}cpu-{mib}mb").into(),
        })
    });
    let mut pool = json!({
        "name": remche::pool_name(module, role),
        "count": count,
        "flavor": flavor,
        "image": module.take("template_vm").required().text(|id| id.into()),
        "rke2_version": shared.rke2_version,
        "zones": [module.take("node_name").json()],
        "boot_volume": { "size": module.take("disk_size").or(35).json(), "type": shared.datastore },
        "tags": module.take("tags").list(|tag| tag.text(|tag| tag.to_lowercase().into())),
        "provider_options": { "ha": module.take("ha").switch() },
    });
    rke2_config::translate(remche::config_file(module.take("rke2_config_file")), role, &mut pool, cluster);
    pool
}

fn subnet(gateway: &Input, bits: Input) -> Json {
    gateway.clone().text(|address| {
        bits.number(|bits| match format!("{address}/{bits}").parse::<Ipv4Net>() {
            Ok(subnet) => subnet.trunc().to_string().into(),
            Err(_) => gateway.blank("with ipv4_netmask, it gives no IPv4 range"),
        })
    })
}

fn vm_ids(module: &mut Table) -> Json {
    let (start, end) = (module.take("random_vm_id_start"), module.take("random_vm_id_end"));
    let is_random = module.take("random_vm_ids").or(true);
    is_random.clone().flag(|has_range| {
        if has_range {
            return start.or(99_000).number(|start| end.or(99_990).number(|end| format!("{start}-{end}").into()));
        }
        [is_random, start, end]
            .into_iter()
            .for_each(|it| it.skip("each VM takes a free ID of `provider_options.vm_ids`"));
        Json::Null
    })
}
