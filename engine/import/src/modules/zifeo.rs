//! `zifeo/rke2/openstack`, v4 to v6.

use rke2w_core::cloud::Role;
use serde_json::{Value as Json, json};

use super::{API_CLOSED, add, manifests, name, openstack, pools, registries, rke2_config, rule, ssh_keys, texts};
use crate::calls::Calls;
use crate::input::{Input, Table};
use crate::terraform::{Gap, Value};

const UNTRANSLATABLE: [(&str, &str); 10] = [
    ("bootstrap ff_grow_from_single_server", "not needed: rke2w bootstraps and grows the cluster by itself"),
    ("ff_write_kubeconfig", "`apply` writes the kubeconfig, unless you pass --no-kubeconfig"),
    ("ff_wait_ready", "`apply` always waits until the cluster is ready"),
    ("cni", "the cluster runs Cilium"),
    ("servers_firewall", "every node has a host firewall, with the rules of `access`"),
    ("vip_interface", "rke2w finds the interface on each server"),
    ("subnet_agents_cidr subnet_lb_cidr", "nodes and load balancers share `network.subnet`"),
    ("ff_lb_subnets_compat", "a new cluster has no load balancers in an older subnet"),
    ("object_store_region", "rke2w's bucket is in the cluster's region"),
    ("kube_proxy_resources", "set `control-plane-resource-requests` or `-limits` under `rke2_config`"),
];
/// The inputs that exist only in some versions of the module. They tell which version's defaults apply.
const UNTIL_V5: &str = "ff_autoremove_agent ff_native_backup ff_with_kubeproxy ff_infomaniak_sc cni vip_interface \
                        servers_firewall enable_cilium_encryption enable_cilium_node_encryption";
const SINCE_V6: &str = "agent_removal_timeout etcd_snapshots_in_object_store kube_proxy storage_classes cilium_values \
                        ff_gateway_api_crd security_groups kubelet_config ff_grow_from_single_server";
const COMPONENTS: [(&str, &str); 4] = [
    ("kube-apiserver", "kube_apiserver_resources"),
    ("kube-controller-manager", "kube_controller_manager_resources"),
    ("kube-scheduler", "kube_scheduler_resources"),
    ("etcd", "etcd_resources"),
];

pub fn translate(Calls { main, major_version, login, .. }: Calls) -> Json {
    main.table(|module| {
        let is_v6 = is_v6(module, major_version);
        let resolvers = if is_v6 { ["9.9.9.9", "149.112.112.112"] } else { ["1.1.1.1", "1.0.0.1"] };
        let name = name(module.take("name"));
        let mut cluster = json!({
            "name": name,
            "access": access(module),
            "ssh": ssh_keys(module.take("ssh_authorized_keys")),
            "network": {
                "external": module.take("floating_pool").json(),
                "subnet": module.take("subnet_servers_cidr").json(),
                "vip": module.take("subnet_servers_vip").json(),
                "pod_cidr": module.take("cluster_cidr").json(),
                "service_cidr": module.take("service_cidr").json(),
                "dns_servers": module.take("dns_nameservers4").or(texts(&resolvers)).json(),
            },
            "security_groups": module.take("security_groups").json(),
            "additional_san": module.take("additional_san").json(),
            "agent_removal_timeout": module.take("agent_removal_timeout").or_else(module.take("ff_autoremove_agent")).json(),
            "etcd_snapshots": snapshots(module),
            "control_plane_resources": Json::from_iter(COMPONENTS.map(|(name, input)| (name, module.take(input).json()))),
            "kubelet_config": module.take("kubelet_config").yaml().json(),
            "kube_proxy": module.take("kube_proxy").or_else(module.take("ff_with_kubeproxy")).switch(),
            "gateway_api_crd": module.take("ff_gateway_api_crd").switch(),
            "cilium_values": cilium_values(module, &name, is_v6),
            "load_balancer_settings": { "lb-provider": module.take("lb_provider").json() },
            "storage_classes": storage_classes(module),
            "agent_daemonset_tolerations": module.take("agent_daemonset_tolerations").list(toleration),
            "registries": registries::translate(module.take("registries")),
            "manifests": manifests::translate(module.take("manifests_folder"), module.take("manifests")),
        });
        add(&mut cluster, openstack::site(login, Some(module.take("identity_endpoint"))));

        let servers = module.take("servers").required();
        let machines = servers.clone().items().into_iter().map(|it| pool(it, Role::Server, &mut cluster)).collect();
        cluster["servers"] = pools::gather(machines, &servers, "server").into();
        cluster["agents"] = module.take("agents").list(|it| pool(it, Role::Agent, &mut cluster));
        pools::ensure_agent(&mut cluster, &module.whole);
        module.skip(&UNTRANSLATABLE);
        if !is_v6 {
            module.whole.note("before v6 it installed Velero, which rke2w does not: add it under `manifests`");
        }
        cluster
    })
}

fn is_v6(module: &Table, major_version: Option<u32>) -> bool {
    let has_any = |inputs: &str| inputs.split(' ').any(|input| module.has(input));
    match major_version {
        Some(major) => {
            if !(4..=6).contains(&major) {
                module.whole.note(format!("import knows v4 to v6, and not the defaults of v{major}"));
            }
            major >= 6
        }
        None if has_any(SINCE_V6) => true,
        None if has_any(UNTIL_V5) => false,
        None => {
            module.whole.note("its version is unknown, so the defaults are those of v6");
            true
        }
    }
}

fn access(module: &mut Table) -> Json {
    let closed = Gap::unknown("it admits nobody, and rke2w works over SSH: put your own address here");
    let ssh = module.take("rules_ssh_cidr");
    let ssh = if ssh.value.list().is_ok_and(<[_]>::is_empty) { ssh.with(Value::Null) } else { ssh };
    let api = module.take("rules_k8s_cidr");
    if !api.is_set() {
        api.note(API_CLOSED);
    }
    let mut rules = Vec::new();
    for (from, to) in [("server", "server"), ("server", "agent"), ("agent", "server"), ("agent", "agent")] {
        rules.extend(module.take(&format!("rules_{from}_{to}")).items().into_iter().map(|entry| {
            entry.table(|entry| {
                entry.take("name").skip("rules have no names");
                rule(&format!("{to}s"), format!("{from}s").into(), entry.take("protocol"), entry.take("port"))
            })
        }));
    }
    json!({
        "ssh": ssh.or(Value::Gap(closed)).list(Input::json),
        "api": api.list(Input::json),
        "rules": rules,
    })
}

fn snapshots(module: &mut Table) -> Json {
    let mut retention = module.take("backup_retention").json();
    let (endpoint, own) = (module.take("object_store_endpoint"), module.take("s3_backup"));
    let switch = module.take("etcd_snapshots_in_object_store").or_else(module.take("ff_native_backup"));
    let is_native = if endpoint.is_set() || switch.value.flag() == Ok(false) {
        switch.or(true).flag(Json::from)
    } else {
        switch.skip("it has no effect without object_store_endpoint");
        false.into()
    };
    // Until v5, empty strings stand for none.
    let has_own = own.is_set() && !own.value.get(&"endpoint".into()).is_ok_and(|it| it.is_unset());
    let (object_store, s3) = match (is_native == true, has_own) {
        (false, true) => {
            (is_native.is_string().then_some(is_native).into(), own.table(|s3| own_bucket(s3, &mut retention)))
        }
        _ => {
            own.skip(if has_own { "the cloud's object store takes its place" } else { "it names no endpoint" });
            (is_native, Json::Null)
        }
    };
    endpoint.skip("rke2w finds the object store through the provider");
    json!({ "schedule": module.take("backup_schedule").json(), "retention": retention, "object_store": object_store, "s3": s3 })
}

fn own_bucket(s3: &mut Table, retention: &mut Json) -> Json {
    match s3.take("retention") {
        kept if kept.value.index() == Ok(0) => kept.skip("rke2w always has RKE2 prune, by `etcd_snapshots.retention`"),
        kept if kept.is_set() => {
            if !retention.is_null() {
                kept.note("rke2w has one retention for the servers and the bucket, so this replaces backup_retention");
            }
            *retention = kept.json();
        }
        _ => {}
    }
    json!({
        "endpoint": rke2_config::s3_endpoint(s3.take("endpoint")),
        "bucket": s3.take("bucket").json(),
        "region": s3.take("region").json(),
        "access_key": s3.take("access_key").secret("S3_ACCESS_KEY"),
        "access_secret": s3.take("access_secret").secret("S3_ACCESS_SECRET"),
        "restore_access_key": s3.take("restore_access_key").secret("S3_RESTORE_ACCESS_KEY"),
        "restore_access_secret": s3.take("restore_access_secret").secret("S3_RESTORE_ACCESS_SECRET"),
    })
}

fn cilium_values(module: &mut Table, cluster: &Json, is_v6: bool) -> Json {
    let mut values = module.take("cilium_values").json();
    let mesh = module.take("cluster_id").number(|id| (id != 0).then(|| json!({ "name": cluster, "id": id })).into());
    let encryption = json!({
        "enabled": module.take("enable_cilium_encryption").switch(),
        "nodeEncryption": module.take("enable_cilium_node_encryption").switch(),
    });
    add(&mut values, json!({ "cluster": mesh, "encryption": encryption }));
    if !is_v6 {
        module.whole.note("before v6 it ran Hubble, which `cilium_values` keeps, but with no metrics");
        add(&mut values, json!({ "hubble": { "enabled": true, "relay": { "enabled": true } } }));
    }
    values
}

/// The module's default classes are the OpenStack driver's.
fn storage_classes(module: &mut Table) -> Json {
    let (classes, is_infomaniak) = (module.take("storage_classes"), module.take("ff_infomaniak_sc"));
    if !classes.is_set() {
        let class = |tier: u8, policy: &str| {
            json!({
                "name": format!("ceph-perf{tier}-{}", policy.to_lowercase()),
                "type": format!("CEPH_1_perf{tier}"),
                "reclaim_policy": policy,
                "default": (tier == 1 && policy == "Retain").then_some(true),
            })
        };
        let tiers = (1..=3).flat_map(|tier| ["Retain", "Delete"].map(|policy| class(tier, policy)));
        return is_infomaniak.flag(|is_on| tiers.filter(|_| is_on).collect());
    }
    is_infomaniak.skip("storage_classes takes its place");
    if classes.value.list().is_ok_and(<[_]>::is_empty) {
        classes.note("it is empty, and the cluster gets the provider's classes");
    }
    classes.list(|class| {
        class.table(|class| {
            json!({
                "name": class.take("name").json(),
                "type": class.take("parameters").table(|parameters| {
                    let volume_type = parameters.take("type").json();
                    parameters.skip_rest("a class takes only a type: put one with other parameters under `manifests`");
                    volume_type
                }),
                "reclaim_policy": class.take("reclaim_policy").json(),
                "default": class.take("default").switch(),
            })
        })
    })
}

fn toleration(toleration: Input) -> Json {
    toleration.table(|toleration| {
        toleration.take("tolerationSeconds").skip("the CSI driver's node plugin stays as long as its node");
        Json::from_iter(["key", "operator", "value", "effect"].map(|key| (key, toleration.take(key).json())))
    })
}

fn pool(entry: Input, role: Role, cluster: &mut Json) -> Json {
    entry.table(|entry| {
        entry.take("group_id").skip("rke2w makes its own server groups, by `placement`");
        entry.take("rke2_volume_device").skip("rke2w finds the volume by its ID");
        let mut pool = json!({
            "name": name(entry.take("name")),
            "count": if role == Role::Agent { entry.take("nodes_count").required().json() } else { Json::Null },
            "flavor": entry.take("flavor_name").required().json(),
            "image": entry.take("image_uuid").or_else(entry.take("image_name")).json(),
            "image_prebuilt": entry.take("image_prebuilt").switch(),
            "system_user": entry.take("system_user").json(),
            "rke2_version": pools::rke2_version(entry.take("rke2_version")),
            "zones": entry.take("availability_zones").list(Input::json),
            "placement": if role == Role::Server { "apart" } else { "prefer-apart" },
            "boot_volume": pools::volume(entry.take("boot_volume_size"), entry.take("boot_volume_type")),
            "rke2_volume": pools::volume(entry.take("rke2_volume_size"), entry.take("rke2_volume_type")),
            "labels": entry.take("node_labels").json(),
            "taints": taints(entry.take("node_taints")),
            "runtime_classes": runtime_classes(entry.take("runtime_classes")),
            "gpu": entry.take("gpu").table(gpu),
        });
        rke2_config::translate(entry.take("rke2_config"), role, &mut pool, cluster);
        pool
    })
}

/// A list of objects, or in early releases a map from each key to `value:Effect`.
fn taints(taints: Input) -> Json {
    if taints.value.map().is_ok() {
        let spelled = taints.entries(|key, rest| rest.or(":NoSchedule").text(|rest| format!("{key}={rest}").into()));
        return spelled.as_object().into_iter().flat_map(|taints| taints.values().cloned()).collect();
    }
    taints.list(|taint| {
        taint.table(|it| Json::from_iter(["key", "value", "effect"].map(|key| (key, it.take(key).json()))))
    })
}

/// rke2w names each class after its handler, and defines no runtime.
fn runtime_classes(classes: Input) -> Json {
    if classes.value.map().is_err() {
        return classes.json();
    }
    let handlers = classes.entries(|name, class| {
        class.table(|class| {
            let handler = class.take("handler");
            if handler.value != Value::from(name) {
                handler.note("the RuntimeClass now has the name of this handler");
            }
            class.skip_rest("define the runtime in the pool's `containerd_template`");
            handler.required().json()
        })
    });
    handlers.as_object().into_iter().flat_map(|handlers| handlers.values().cloned()).collect()
}

fn gpu(gpu: &mut Table) -> Json {
    let enabled = gpu.take("enabled").switch();
    if enabled.is_null() {
        gpu.skip_rest("the pool's `gpu` is not enabled");
        return Json::Null;
    }
    let driver = gpu.take("driver").table(|driver| {
        let preinstalled = driver.take("preinstalled").switch();
        if preinstalled == true {
            driver.skip_rest("the image has the driver");
        }
        json!({ "preinstalled": preinstalled, "package": driver.take("package").json(), "version": driver.take("version").json() })
    });
    let class = gpu.take("runtime_class");
    if class.value != Value::Bool(true) {
        class.skip("a pool with GPUs always has a RuntimeClass, named `nvidia` by default");
    }
    json!({
        "enabled": enabled,
        "driver": driver,
        "toolkit_package": gpu.take("toolkit_package").json(),
        "toolkit_version": gpu.take("toolkit_version").json(),
    })
}
