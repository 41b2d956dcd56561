//! `remche/rke2/openstack`, with its module of agents.

use rke2w_core::cloud::Role;
use rke2w_core::spec::blank;
use serde_json::{Value as Json, json};

use super::{API_CLOSED, OWN_ADDRESS, add, manifests, name, openstack, pools, registries, rke2_config, rule, ssh_keys};
use crate::calls::Calls;
use crate::input::{Input, Table};
use crate::terraform::Value;

const UNTRANSLATABLE: [(&str, &str); 6] = [
    ("use_ssh_agent", "rke2w makes an SSH key of its own"),
    ("output_kubernetes_config", "`rke2w kubeconfig` fetches the kubeconfig"),
    ("dns_domain", "rke2w makes no DNS records"),
    ("nodes_config_drive", "the provider decides how user-data reaches a machine"),
    ("user_data_file", "put its keys under `cloud_config`"),
    ("additional_configs_path additional_configs_gzb64", "put these files under `write_files` in `cloud_config`"),
];
const PLACEMENTS: [(&str, &str); 4] = [
    ("anti-affinity", "apart"),
    ("soft-anti-affinity", "prefer-apart"),
    ("affinity", "together"),
    ("soft-affinity", "prefer-together"),
];

pub fn translate(Calls { main, agents, login, .. }: Calls) -> Json {
    main.table(|module| {
        let mut cluster = json!({
            "name": name(module.take("cluster_name").or("rke2")),
            "system_user": module.take("system_user").or("ubuntu").json(),
            "access": access(module.take("secgroup_rules")),
            "network": {
                "external": module.take("public_net_name").json(),
                "subnet": module.take("nodes_net_cidr").json(),
                "dns_servers": module.take("dns_servers").json(),
            },
            "proxy": proxy(module),
        });
        add(&mut cluster, keys(module));
        add(&mut cluster, openstack::site(login, None));
        let zones = module.take("availability_zones").json();
        let mut servers = pool(module, Role::Server, &zones, &mut cluster);
        add(&mut servers, json!({ "floating_ips": true, "tags": module.take("instance_tags").json() }));
        let agents = agents.into_iter().map(|it| it.table(|it| pool(it, Role::Agent, &zones, &mut cluster))).collect();
        finish(module, servers, agents, &mut cluster);
        module.skip(&UNTRANSLATABLE);
        cluster
    })
}

/// The part of the translation that remche's OpenStack and Proxmox modules share. Both leave RKE2's defaults on.
pub fn finish(module: &mut Table, servers: Json, agents: Json, cluster: &mut Json) {
    module.take("write_kubeconfig").skip("`apply` writes the kubeconfig, unless you pass --no-kubeconfig");
    module.whole.note(
        "it leaves RKE2's Canal and ingress-nginx on. rke2w runs Cilium and no ingress controller: bring your own, \
         or set `ingress-controller: traefik` under `rke2_config`",
    );
    module.whole.note("its nodes admit each other on every port: list those that yours need under `access.rules`");
    let (folder, texts) = (module.take("manifests_path"), module.take("manifests_gzb64"));
    let settings = json!({
        "rke2_config": { "ingress-controller": ingress_controller(&servers, &folder, &texts) },
        "workloads_on_servers": (!rke2_config::repels_workloads(&servers)).then_some(true),
        "additional_san": module.take("additional_san").json(),
        "registries": registries::translate(module.take("registries_conf")),
        "manifests": manifests::translate(folder, texts),
    });
    add(cluster, settings);
    (cluster["servers"], cluster["agents"]) = (json!([servers]), agents);
    pools::ensure_agent(cluster, &module.whole);
}

/// A root that configures RKE2's ingress-nginx relies on it, and rke2w runs it only when asked.
fn ingress_controller(servers: &Json, folder: &Input, texts: &Input) -> Json {
    const CHART: &str = "rke2-ingress-nginx";
    let config = &servers["rke2_config"];
    let has_chosen = !config["ingress-controller"].is_null() || config["disable"].to_string().contains(CHART);
    let reason = "a manifest configures RKE2's ingress-nginx, which is off: write `ingress-nginx` to keep it until RKE2 \
                  1.36, or write `traefik` or `none` and remove that manifest";
    (!has_chosen && manifests::mention(folder, texts, CHART)).then(|| blank::mark(reason)).into()
}

pub fn pool_name(module: &mut Table, role: Role) -> Json {
    if role == Role::Server {
        return "server".into();
    }
    // `node_config` only ties the agent module to its cluster, whose settings apply to every pool anyway.
    drop(module.take("node_config"));
    name(module.take("name_prefix"))
}

pub fn config_file(path: Input) -> Input {
    if path.is_set() { path.with(path.context.evaluator.file(&path.value)) } else { path }
}

fn pool(module: &mut Table, role: Role, zones: &Json, cluster: &mut Json) -> Json {
    module.take("do_upgrade").skip("`apply` upgrades when `rke2_version` changes");
    module
        .take("containerd_config_file")
        .skip("rewrite it for containerd's version 3, and name it as `containerd_template`");
    let (size, volume_type) = (module.take("boot_volume_size"), module.take("boot_volume_type"));
    let boot_volume = module.take("boot_from_volume").or(false).flag(|has_volume| {
        if has_volume {
            return pools::volume(size.or(20), volume_type);
        }
        [size, volume_type].into_iter().for_each(|it| it.skip("it has no effect without boot_from_volume"));
        Json::Null
    });
    let placement = |policy: &str| PLACEMENTS.iter().find(|it| it.0 == policy).map_or(policy, |it| it.1).into();
    let mut pool = json!({
        "name": pool_name(module, role),
        "count": module.take("nodes_count").or(1).number(Json::from),
        "flavor": module.take("flavor_name").required().json(),
        "image": module.take("image_id").or_else(module.take("image_name")).json(),
        "rke2_version": pools::rke2_version(module.take("rke2_version")),
        "zones": zones,
        "placement": module.take("server_group_affinity").or("soft-anti-affinity").text(placement),
        "floating_ips": module.take("assign_floating_ip").switch(),
        "boot_volume": boot_volume,
    });
    let config = module.take("rke2_config").or_else(config_file(module.take("rke2_config_file")));
    rke2_config::translate(config, role, &mut pool, cluster);
    pool
}

fn access(rules: Input) -> Json {
    if !rules.is_set() {
        rules.note(
            "by default it also opens 80 and 443 to the world: list the ports that you serve under `access.rules`",
        );
        return json!({ "ssh": [rules.blank(format!("by default it opens SSH and the API to the world: {OWN_ADDRESS}"))] });
    }
    let (mut ssh, mut api) = (Vec::new(), Vec::new());
    let others = rules.clone().list(|entry| {
        entry.table(|entry| {
            let (source, protocol, port) = (entry.take("source").json(), entry.take("protocol"), entry.take("port"));
            match port.value.index().ok().filter(|_| protocol.value == Value::from("tcp")) {
                Some(22) => ssh.push(source),
                Some(6443) => api.push(source),
                _ => return rule("all", source, protocol, port),
            }
            Json::Null
        })
    });
    if api.is_empty() {
        rules.note(API_CLOSED);
    }
    if ssh.is_empty() {
        ssh.push(rules.blank("no rule is known to admit SSH, which rke2w needs: put your own address here"));
    }
    json!({ "ssh": ssh, "api": api, "rules": others })
}

fn keys(module: &mut Table) -> Json {
    let (pair, private) = (module.take("ssh_keypair_name"), module.take("ssh_key_file"));
    if pair.is_set() {
        private.skip("rke2w makes an SSH key of its own");
        return json!({ "key_pair": pair.json() });
    }
    if !private.is_set() {
        private
            .note("by default it admits ~/.ssh/id_rsa.pub: for plain SSH, list your key under `ssh.authorized_keys`");
        return Json::Null;
    }
    json!({ "ssh": ssh_keys(private.with(private.value.text().map(|path| Value::from(format!("{path}.pub"))))) })
}

fn proxy(module: &mut Table) -> Json {
    let (url, direct) = (module.take("proxy_url"), module.take("no_proxy"));
    if !url.is_set() {
        direct.skip("it has no effect without proxy_url");
        return Json::Null;
    }
    url.note("the module also reaches every private range directly: add those that you need to `proxy.no_proxy`");
    let is_public = url.value.text().is_ok_and(|url| !url.contains('@'));
    json!({ "url": if is_public { url.json() } else { url.secret("PROXY_URL") }, "no_proxy": direct.json() })
}
