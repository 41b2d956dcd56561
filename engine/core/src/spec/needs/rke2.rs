//! RKE2's keys whose values must have a form, or agree with another setting.

use std::net::IpAddr;

use itertools::Itertools;

use super::Review;
use crate::cloud::Role;
use crate::spec::reading::tree::value_at;
use crate::spec::reading::values::{is_quantity, misspelling_of};
use crate::spec::rke2::addons::BUNDLED_CHARTS;
use crate::spec::{COREDNS, Cluster, Pool, Rke2Value};

/// An agent's balancer for the API listens one port below that for the supervisor, and Cilium calls it at 6443.
const BALANCER_PORT: i64 = 6444;
const INGRESS_CONTROLLERS: [&str; 3] = ["traefik", "ingress-nginx", "none"];
const STATIC_PODS: [&str; 6] =
    ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kube-proxy", "etcd", "cloud-controller-manager"];
/// The components' flags that would part them from the firewall or the network: the list, the flag and the hint.
const FIXED_FLAGS: [(&str, &str, &str); 5] = [
    ("kubelet-arg", "port", "remove it: the firewall admits the kubelet at 10250"),
    ("kubelet-arg", "pod-manifest-path", "remove it: the control plane and kube-vip are in RKE2's own folder"),
    ("kube-apiserver-arg", "secure-port", "remove it: the firewall, Cilium and kube-vip reach the API at 6443"),
    ("kube-apiserver-arg", "service-node-port-range", "make it a key of `rke2_config`, which the firewall follows"),
    ("kube-controller-manager-arg", "cluster-cidr", "use `network.pod_cidr`, which the firewall follows"),
];

fn setting(key: &str) -> String {
    format!("rke2_config.{key}")
}

pub(super) fn check(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    check_host(cluster, pool, review);
    check_static_pods(pool, review);
    for (list, flag, hint) in FIXED_FLAGS.into_iter().filter(|(list, flag, _)| pool.argument(list, flag).is_some()) {
        review.refuse(&setting(list), format!("`{flag}` is managed by rke2w"), hint);
    }
    if pool.role == Role::Server {
        check_control_plane(cluster, pool, review);
        check_charts(pool, review);
        check_dns(cluster, pool, review);
        check_node_ports(cluster, pool, review);
    }
}

fn check_host(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    if pool.rke2_text("profile") == Some("cis") && pool.rke2_flag("protect-kernel-defaults") == Some(false) {
        review.refuse(&setting("protect-kernel-defaults"), "with `profile: cis`, RKE2 does not start", "remove it");
    }
    let port = pool.rke2_config.get("lb-server-port").filter(|_| pool.role == Role::Agent);
    if port.is_some_and(|port| *port != Rke2Value::Number(BALANCER_PORT)) {
        let cause = "this moves the port at which Cilium reaches the API on an agent";
        review.refuse(&setting("lb-server-port"), cause, "remove it");
    }
    if pool.rke2_text("system-default-registry").is_some_and(|registry| registry.contains("://")) {
        let hint = "write the host alone, such as `registry.example.com:5000`";
        review.refuse(&setting("system-default-registry"), "RKE2 takes no scheme here", hint);
    }
    if pool.rke2_text("container-runtime-endpoint").is_some() && pool.host.cloud_config.keys().next().is_none() {
        let cause = "RKE2 then starts no containerd, and nothing installs another runtime";
        let hint = "install yours with `cloud_config`, unless the image has it";
        review.warn(&setting("container-runtime-endpoint"), cause, hint);
    }
    let is_installed = |runtime: &str| {
        (pool.gpu.is_some() && runtime.starts_with("nvidia"))
            || pool.runtime_classes.iter().any(|class| class == runtime)
            || pool.host.cloud_config.packages.iter().any(|package| package.contains(runtime))
    };
    if pool.rke2_text("default-runtime").is_some_and(|runtime| !is_installed(runtime)) {
        let cause = "RKE2 does not start on a node that lacks this runtime, and nothing installs it";
        let hint = "set it only on the pools that have it, through `gpu`, `cloud_config` or their image";
        review.warn(&setting("default-runtime"), cause, hint);
    }
    if pool.rke2_flag("selinux") == Some(true) {
        let cause = "Ubuntu and Debian confine containers with AppArmor, so this has no effect";
        review.warn(&setting("selinux"), cause, "remove it");
    }
    if pool.rke2_flag("embedded-registry") == Some(true)
        && cluster.registries.mirrors.is_empty()
        && review.report.is_read("registries.mirrors")
    {
        let hint = "list the registries to share under `registries.mirrors`, or `\"*\": {}` for all";
        review.warn(&setting("embedded-registry"), "RKE2's mirror serves only the registries that are listed", hint);
    }
}

/// The lists whose items RKE2 takes apart. It fails on some malformed items, and skips the others.
fn check_static_pods(pool: &Pool, review: &mut Review) {
    let mut expect = |key: &str, is_valid: bool, form: &str| {
        if !is_valid {
            review.refuse(&setting(key), "RKE2 cannot use an item of this list", format!("write each as {form}"));
        }
    };
    let are_settings = |key: &str, is_valid: &dyn Fn(&str, &str) -> bool| {
        pool.rke2_words(key).all(|item| {
            let Some((name, value)) = item.split_once('=') else { return false };
            STATIC_PODS.iter().filter_map(|pod| name.strip_prefix(pod)).any(|rest| is_valid(rest, value))
        })
    };
    for key in ["control-plane-resource-requests", "control-plane-resource-limits"] {
        let is_amount = |of: &str, amount: &str| matches!(of, "-cpu" | "-memory") && is_quantity(amount);
        expect(key, are_settings(key, &is_amount), "`kube-apiserver-cpu=500m` or `etcd-memory=1Gi`");
    }
    let key = "control-plane-probe-configuration";
    let is_probe = |of: &str, value: &str| {
        let field = ["-liveness-", "-readiness-", "-startup-"].into_iter().find_map(|probe| of.strip_prefix(probe));
        let fields = ["initial-delay-seconds", "timeout-seconds", "failure-threshold", "period-seconds"];
        field.is_some_and(|field| fields.contains(&field)) && value.parse::<u32>().is_ok()
    };
    expect(key, are_settings(key, &is_probe), "`etcd-startup-initial-delay-seconds=30`");
    for pod in STATIC_PODS {
        let (variables, mounts) = (format!("{pod}-extra-env"), format!("{pod}-extra-mount"));
        expect(&variables, pool.rke2_items(&variables).all(|item| item.contains('=')), "`NAME=VALUE`");
        expect(&mounts, pool.rke2_items(&mounts).all(is_mount), "`/on/the/node:/in/the/pod`, or with `:ro` after it");
    }
}

fn is_mount(item: &str) -> bool {
    match item.split(':').collect_vec().as_slice() {
        [_, _, mode] if !["ro", "rw"].contains(&mode.to_lowercase().as_str()) => false,
        [source, _] | [source, _, _] | [source, _, _, _] => source.starts_with('/'),
        _ => false,
    }
}

fn check_control_plane(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    if pool.rke2_text("datastore-endpoint").is_some() {
        let cause = "RKE2 then runs no etcd, which rke2w needs to join, back up and restore servers";
        review.refuse(&setting("datastore-endpoint"), cause, "remove the `datastore-` keys");
    }
    for (key, part) in [("disable-scheduler", "scheduler"), ("disable-controller-manager", "controller manager")] {
        if cluster.pools.iter().all(|it| it.role != Role::Server || it.rke2_flag(key) == Some(true)) {
            review.refuse(
                &setting(key),
                format!("no server would run a {part}, so no add-on could start"),
                "remove it",
            );
        }
    }
    if pool.rke2_flag("secrets-encryption") == Some(false) {
        let hint = "leave it out of a new cluster's file";
        review.warn(&setting("secrets-encryption"), "RKE2 always encrypts Secrets, so this has no effect", hint);
    }
}

fn check_charts(pool: &Pool, review: &mut Review) {
    if !pool.rke2_words("ingress-controller").all(|name| INGRESS_CONTROLLERS.contains(&name)) {
        let hint = format!("write one of: {}", INGRESS_CONTROLLERS.join(", "));
        review.refuse(&setting("ingress-controller"), "RKE2 has no such ingress controller", hint);
    }
    // The key also takes the name of any file in RKE2's folder of manifests.
    let others = pool.rke2_words("disable").filter(|name| !BUNDLED_CHARTS.contains(name)).take(BUNDLED_CHARTS.len());
    for name in others {
        let spellings = [name.to_owned(), format!("rke2-{name}")];
        if let Some(meant) = spellings.iter().find_map(|name| misspelling_of(name, BUNDLED_CHARTS)) {
            review.warn(&setting("disable"), format!("RKE2 has no chart `{name}`"), format!("did you mean `{meant}`?"));
        }
    }
}

/// RKE2 makes the first of `cluster-dns` the address of CoreDNS's Service.
fn check_dns(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    let range = cluster.network.service_cidr;
    let own_address = cluster.addons.overrides.get(COREDNS).map(|it| value_at(&it.values, "service.clusterIP"));
    let is_of_service = !pool.rke2_words("disable").contains(&"rke2-coredns")
        && own_address.is_none_or(serde_json::Value::is_null)
        && review.report.is_read("network.service_cidr");
    let hint = format!("choose a free address of {range}, or remove it to get the tenth");
    for (index, address) in pool.rke2_words("cluster-dns").enumerate() {
        let cause = match address.parse::<IpAddr>() {
            Err(_) => "this is not an IP address",
            Ok(_) if index > 0 || !is_of_service => continue,
            Ok(IpAddr::V4(address)) if range.hosts().next() == Some(address) => {
                "the API's own Service has this address"
            }
            Ok(IpAddr::V4(address)) if range.network() < address && address < range.broadcast() => continue,
            Ok(_) => "CoreDNS's Service cannot have an address outside `network.service_cidr`",
        };
        review.refuse(&setting("cluster-dns"), cause, &hint);
    }
}

fn check_node_ports(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    let Some(written) = pool.rke2_text("service-node-port-range") else { return };
    let setting = setting("service-node-port-range");
    let ports = written.split_once('-').and_then(|(first, last)| first.parse::<u16>().ok().zip(last.parse().ok()));
    if !ports.is_some_and(|(first, last)| (1..=last).contains(&first)) {
        review.refuse(&setting, "this is not a range of ports", "write the first and the last, such as `20000-22767`");
    } else if !cluster.addons.kube_proxy
        && cluster.node_ports_for_cilium().is_none()
        && cluster.addons.cilium("nodePort.range").is_null()
    {
        let cause =
            "Cilium is not told this range, as it would take in the ports of ingresses or of outgoing connections";
        review.warn(&setting, cause, "stay within 1024-32767, or set `nodePort.range` under `cilium_values` yourself");
    }
}
