//! What nodes are given, read back with a second YAML parser.

mod hosts;
mod needs;
mod text;

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_yaml::Value;

use super::*;
use crate::cloud::{PortRange, Source, Traffic};
use crate::problem::Findings;
use crate::spec;
use crate::test_support::SampleProfile;

const FILE: &str = "
name: demo
access: { ssh: [198.51.100.0/24], api: [192.0.2.0/24] }
servers: [{ name: server, count: 3, flavor: a2-ram4-disk20-perf1 }]
agents:
  - { name: pool, flavor: a2-ram4-disk20-perf1, labels: { tier: web } }
";

fn blueprint(more: &str) -> Blueprint {
    let mut findings = Findings::default();
    let blueprint =
        Blueprint::settle(&spec::tests::from_text(&format!("{FILE}{more}")), &SampleProfile, None, None, &mut findings);
    assert_eq!(findings.errors, []);
    blueprint.unwrap()
}

/// A node's files, by their last name.
fn files(more: &str, node: &str) -> BTreeMap<String, String> {
    let (blueprint, nothing) = (blueprint(more), Inventory::default());
    let files = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap().files(blueprint.node(node).unwrap());
    let by_name = |ManagedFile { file, .. }| (file.path.rsplit('/').next().unwrap().to_owned(), file.contents);
    files.unwrap().with_placeholders().into_iter().map(by_name).collect()
}

fn host_rules(more: &str, role: Role) -> String {
    firewall::host_rules(&blueprint(more), None, &Inventory::default(), role, &mut Placeholders::default())
}

fn read(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

#[test]
fn a_server_runs_cilium_and_nothing_unasked() {
    let files = files("", "demo-server-2");
    insta::assert_snapshot!(
        ["10-node.yaml", "15-registration.yaml", "20-server.yaml", "30-join.yaml"]
            .map(|name| files[name].as_str())
            .join("---\n")
    );
    let cilium = read(read(&files["rke2w-cilium.yaml"])["spec"]["valuesContent"].as_str().unwrap());
    assert_eq!(
        (&cilium["kubeProxyReplacement"], &cilium["k8sServicePort"]),
        (&Value::from(true), &Value::from("6443"))
    );
}

#[test]
fn an_agent_gets_its_own_token_and_no_manifest() {
    let files = files("", "demo-pool-1");
    assert_eq!(read(&files["30-join.yaml"])["token"], "K10<CA hash>::node:<agent token>");
    assert_eq!(read(&files["15-registration.yaml"])["node-label"], read("[tier=web]"));
    assert!(files.values().all(|text| !text.contains("<server token>") && !text.contains("<cloud credential")));
    assert!(!files.contains_key("kube-vip.yaml") && !files.contains_key("rke2w-cilium.yaml"));
}

#[test]
fn a_users_list_adds_to_ours_but_an_ingress_replaces_none() {
    let files = files("rke2_config: { disable: rke2-metrics-server, ingress-controller: traefik }", "demo-server-1");
    assert_eq!(
        read(&files["50-user.yaml"]),
        read("{ disable+: [rke2-metrics-server], ingress-controller: [traefik] }")
    );
    assert!(!files["20-server.yaml"].contains("rke2-traefik"));
}

#[test]
fn from_1_37_on_ingress_nginx_needs_traefik_beside_it() {
    let settings = |version, controllers| {
        format!("rke2_version: {version}+rke2r1\nrke2_config: {{ ingress-controller: {controllers} }}")
    };
    assert_eq!(
        refusals(&settings("v1.37.0", "ingress-nginx")),
        ["v1.37.0+rke2r1 runs ingress-nginx only beside Traefik"]
    );
    blueprint(&settings("v1.36.4", "ingress-nginx"));
    for controllers in ["traefik", "none", "[ingress-nginx, traefik]", "'traefik,ingress-nginx'"] {
        blueprint(&settings("v1.37.0", controllers));
    }
}

#[test]
fn a_release_that_would_rewrite_helm_charts_is_told_not_to() {
    let drop_in = |version, node| files(&format!("rke2_version: {version}"), node).remove("rke2w-helm-charts.conf");
    assert_eq!(
        drop_in("v1.35.7+rke2r1", "demo-server-1").unwrap(),
        "[Service]\nEnvironment=RKE2_INJECT_CLUSTER_CONFIG=false\n"
    );
    assert_eq!([drop_in("v1.35.7+rke2r1", "demo-pool-1"), drop_in("v1.36.0+rke2r1", "demo-server-1")], [None, None]);
}

#[test]
fn a_gpu_pool_gets_its_runtime_class() {
    let files = files("  - { name: gpu, flavor: nvl4-a8-ram16-disk50-perf1, gpu: { enabled: true } }", "demo-server-1");
    assert_eq!(read(&files["rke2w-runtime-class-nvidia.yaml"])["handler"], "nvidia");
}

fn chart_values(files: &BTreeMap<String, String>, name: &str) -> Value {
    read(read(&files[&format!("rke2w-{name}.yaml")])["spec"]["valuesContent"].as_str().unwrap())
}

fn refusals(more: &str) -> Vec<String> {
    let cluster = spec::tests::from_text(&format!("{FILE}{more}"));
    let plan = crate::plan::first_plan(&cluster, &SampleProfile, None, &Findings::default());
    plan.unwrap_err().errors.into_iter().map(|problem| problem.message).collect()
}

#[test]
fn cilium_values_merge_with_ours_and_open_their_ports() {
    let more =
        "cilium_values: { operator: { rollOutPods: false }, encryption: { enabled: true }, hubble: { enabled: true } }";
    let values = chart_values(&files(more, "demo-server-1"), "cilium");
    assert_eq!(values["operator"], read("{ replicas: 2, rollOutPods: false }"));
    assert_eq!(values["encryption"], read("{ enabled: true, type: wireguard }"));
    for port in ["udp 51871", "tcp 4244"] {
        let is_open = |more| host_rules(more, Role::Agent).contains(port);
        assert!(is_open(more) && !is_open(""));
    }
}

/// Every switch of the chart rke2-cilium that replaces pods when their ConfigMap changes.
const CILIUM_ROLL_OUT_SWITCHES: [&str; 6] = [
    "rollOutCiliumPods",
    "operator.rollOutPods",
    "envoy.rollOutPods",
    "hubble.relay.rollOutPods",
    "hubble.ui.rollOutPods",
    "standaloneDnsProxy.rollOutPods",
];

#[test]
fn a_change_of_cilium_values_replaces_ciliums_pods() {
    let more = "cilium_values: { hubble: { enabled: true, relay: { enabled: true } } }";
    let values = chart_values(&files(more, "demo-server-1"), "cilium");
    for switch in CILIUM_ROLL_OUT_SWITCHES {
        assert_eq!(*switch.split('.').fold(&values, |value, key| &value[key]), true, "{switch}");
    }
}

#[test]
fn users_may_set_no_cilium_value_of_ours_but_the_roll_out_switches() {
    fn paths(value: &Value, prefix: &str) -> Vec<String> {
        let Some(map) = value.as_mapping() else { return vec![prefix.trim_start_matches('.').to_owned()] };
        map.iter().flat_map(|(key, value)| paths(value, &format!("{prefix}.{}", key.as_str().unwrap()))).collect()
    }
    let mut set = paths(&chart_values(&files("", "demo-server-1"), "cilium"), "");
    // Offline, this profile knows no MTU.
    set.push("MTU".to_owned());
    set.retain(|path| !CILIUM_ROLL_OUT_SWITCHES.contains(&path.as_str()));
    assert_eq!(
        set.into_iter().sorted().dedup().collect_vec(),
        spec::OUR_CILIUM_VALUES.map(|(path, _)| path).into_iter().sorted().collect_vec()
    );
}

#[test]
fn switches_reach_rke2() {
    let files = files("kube_proxy: true\ngateway_api_crd: true\nworkloads_on_servers: true", "demo-server-1");
    assert_eq!(read(&files["20-server.yaml"])["disable-kube-proxy"], false);
    assert_eq!(chart_values(&files, "cilium")["kubeProxyReplacement"], false);
    assert!(!files["20-server.yaml"].contains("gateway") && !files["10-node.yaml"].contains("node-taint"));
    assert!(
        refusals("gateway_api_crd: true\nrke2_version: v1.36.3+rke2r1")[0].contains("does not bring the Gateway API")
    );
}

#[test]
fn a_new_cluster_gets_the_default_version_unless_a_setting_needs_a_newer_one() {
    let version = |more: &str| blueprint(more).pins.rke2_version.to_string();
    let agents_at = |version| format!("  - {{ name: own, flavor: a2-ram4-disk20-perf1, rke2_version: {version} }}");
    assert_eq!(version(""), "v1.36.3+rke2r1");
    assert_eq!(version(&agents_at("v1.35.7+rke2r1")), "v1.36.3+rke2r1");
    assert_eq!(version("gateway_api_crd: true"), "v1.37.1+rke2r1");
    assert_eq!(version(&agents_at("v1.36.4+rke2r1")), "v1.36.4+rke2r1");
}

#[test]
fn dns_and_metrics_follow_the_untainted_agents() {
    let pool = |rest| format!("  - {{ name: more, count: 4, flavor: a2-ram4-disk20-perf1, {rest} }}");
    for (more, replicas) in [(String::new(), 1), (pool("taints: a=b:NoSchedule"), 1), (pool("labels: {}"), 2)] {
        let files = files(&more, "demo-server-1");
        assert_eq!(chart_values(&files, "coredns")["replicaCount"], replicas);
        assert_eq!(chart_values(&files, "metrics-server")["replicas"], replicas);
    }
}

#[test]
fn no_chart_is_uninstalled_when_its_upgrade_fails() {
    for (version, policy) in
        [("35.6", "abort"), ("35.7", "retry"), ("36.2", "abort"), ("36.3", "retry"), ("37.0", "retry")]
    {
        let files = files(&format!("rke2_version: v1.{version}+rke2r1"), "demo-server-1");
        let charts = files.values().filter(|text| text.contains("kind: HelmChart"));
        assert_eq!(charts.map(|text| read(text)["spec"]["failurePolicy"].clone()).collect_vec(), [policy; 5]);
    }
}

#[test]
fn the_providers_charts_win_over_kubectl_where_the_release_has_the_field() {
    for (version, has_field) in [("35.6", false), ("35.7", true), ("36.2", false), ("36.3", true), ("37.0", true)] {
        let files = files(&format!("rke2_version: v1.{version}+rke2r1"), "demo-server-1");
        let charts = files.iter().filter(|(name, _)| name.starts_with("rke2w-chart-"));
        let fields = charts.map(|(_, text)| read(text)["spec"].get("forceConflicts").and_then(Value::as_bool));
        assert_eq!(fields.collect_vec(), [has_field.then_some(true); 2], "{version}");
    }
}

#[test]
fn with_no_groups_a_rule_cannot_narrow_node_ports() {
    let errors = |rule: &str, groups: bool| {
        let file = FILE
            .replace("access: {", &format!("security_groups: {groups}\naccess: {{ rules: [{{ to: agents, {rule} }}],"));
        let mut findings = Findings::default();
        Blueprint::settle(&spec::tests::from_text(&file), &SampleProfile, None, None, &mut findings).unwrap();
        findings.errors.len()
    };
    let rules = [
        "ports: 30080, from: 192.0.2.1",
        "ports: 9-30000, from: 192.0.2.1",
        "ports: 29999, from: 192.0.2.1",
        "ports: 30080, from: servers",
    ];
    assert_eq!([false, true].map(|groups| rules.map(|rule| errors(rule, groups))), [[1, 1, 0, 0], [0; 4]]);
}

#[test]
fn ubuntus_gpu_driver_on_debian_gets_a_warning() {
    let warns = |more: &str| {
        let pool = format!("{FILE}  - {{ name: gpu, flavor: nvl4-a8-ram16-disk50-perf1, {more} }}");
        let mut findings = Findings::default();
        Blueprint::settle(&spec::tests::from_text(&pool), &SampleProfile, None, None, &mut findings).unwrap();
        findings.warnings.iter().any(|warning| warning.message.contains("Debian has none"))
    };
    assert!(warns("image: Debian 13, gpu: { enabled: true }") && !warns("gpu: { enabled: true }"));
    assert!(!warns("image: Debian 13, gpu: { enabled: true, driver: { package: nvidia-driver } }"));
}

#[test]
fn a_kubelet_that_is_set_to_accept_cgroup_v1_gets_no_warning_and_no_check_at_first_boot() {
    let is_objected_to = |more: &str| {
        let (blueprint, nothing) = (blueprint(&format!("image: Ubuntu 20.04\n{more}")), Inventory::default());
        let node = &blueprint.nodes[0];
        let user_data = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap().user_data(node).unwrap();
        assert_eq!(node.template.obstacles.errors, [], "a cluster that runs on it must still get new nodes");
        [!node.template.obstacles.warnings.is_empty(), !user_data.with_placeholders().contains("ACCEPTS_CGROUP_V1=yes")]
    };
    assert_eq!(is_objected_to(""), [true; 2]);
    assert_eq!(is_objected_to("kubelet_config: { failCgroupV1: false }"), [false; 2]);
    assert_eq!(is_objected_to("rke2_config: { kubelet-arg: [fail-cgroupv1=false] }"), [false; 2]);
}

#[test]
fn graceful_shutdown_stays_on_unless_kubelet_config_sets_it() {
    let kubelet = |more| read(&files(more, "demo-pool-1")["50-rke2w.conf"]);
    assert_eq!(kubelet("")["shutdownGracePeriod"], "30s");
    let expected = "{ apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: 200 }";
    let tuned = kubelet("kubelet_config: { maxPods: 200 }");
    assert_eq!((&tuned["maxPods"], &tuned["shutdownGracePeriod"]), (&200.into(), &"30s".into()));
    let off = kubelet("kubelet_config: { shutdownGracePeriod: 0s }");
    assert_eq!((&off["shutdownGracePeriod"], off.get("shutdownGracePeriodCriticalPods")), (&"0s".into(), None));
    let pasted = blueprint(&format!("kubelet_config: {expected}"));
    assert_eq!(pasted.cluster.pools[0].kubelet_config.iter().flat_map(|it| it.keys()).collect_vec(), ["maxPods"]);
}

#[test]
fn names_and_resources_become_rke2s_lists() {
    let more = "
additional_san: api.example.com
rke2_config: { tls-san: b.example.com }
control_plane_resources: { etcd: { requests: { cpu: 200m, memory: 1Gi }, limits: { memory: 2Gi } } }";
    let expected = "
control-plane-resource-limits+: [etcd-memory=2Gi]
control-plane-resource-requests+: [etcd-cpu=200m, etcd-memory=1Gi]
tls-san+: [api.example.com, b.example.com]";
    assert_eq!(read(&files(more, "demo-server-1")["50-user.yaml"]), read(expected));
    assert_eq!(read(&files(more, "demo-pool-1")["50-user.yaml"]), read("{}"));
}

#[test]
fn a_pools_runtime_classes_are_named_after_their_handlers() {
    let files = files("  - { name: wasm, flavor: a2-ram4-disk20-perf1, runtime_classes: crun }", "demo-server-1");
    assert_eq!(read(&files["rke2w-runtime-class-crun.yaml"])["handler"], "crun");
}

#[test]
fn a_profile_prepares_the_host_before_rke2_starts() {
    let steps = |profile: &str, node| {
        let files = files(&format!("rke2_config: {{ profile: {profile} }}"), node);
        let steps = files["rke2w-profile.conf"].lines().filter_map(|line| line.split_once(' '));
        steps.map(|(_, path)| files[path.rsplit('/').next().unwrap()].lines().next().unwrap().to_owned()).collect_vec()
    };
    assert_eq!(steps("cis", "demo-server-1"), ["vm.overcommit_memory=1", "u etcd - \"etcd of RKE2\""]);
    assert_eq!(steps("cis", "demo-pool-1"), ["vm.overcommit_memory=1"]);
    assert_eq!(steps("etcd", "demo-server-1"), ["u etcd - \"etcd of RKE2\""]);
}

#[test]
fn the_login_is_the_images_user_unless_named() {
    let user = |more| blueprint(more).nodes[0].template.user.clone();
    assert_eq!(["", "image: Debian 13 trixie", "system_user: admin"].map(user), ["ubuntu", "debian", "admin"]);
    assert!(refusals("image: Rocky Linux 9")[0].contains("does not run on rocky"));
}

#[test]
fn rke2s_own_switches_open_their_ports() {
    let rules = |more| host_rules(more, Role::Server);
    let changed = rules(
        "rke2_config: { embedded-registry: true, etcd-expose-metrics: true, service-node-port-range: 20000-21000 }",
    );
    assert!(["tcp 5001", "tcp 2381"].iter().all(|port| changed.contains(port) && !rules("").contains(port)));
    let agents = host_rules("rke2_config: { service-node-port-range: 20000-21000 }", Role::Agent);
    assert!(agents.contains("tcp 20000:21000") && !agents.contains("30000"));
}

#[test]
fn registries_have_rke2s_shape_and_show_no_secret_offline() {
    let more = "
registries:
  mirrors:
    docker.io: { endpoint: 'https://cache.example:5000', rewrite: { '^(.*)': 'hub/$1' } }
  configs:
    cache.example:5000: { auth: { username: me, password: literal-password } }";
    let expected = "
mirrors:
  docker.io: { endpoint: ['https://cache.example:5000'], rewrite: { '^(.*)': 'hub/$1' } }
configs:
  cache.example:5000: { auth: { username: me, password: <registry secret> }, tls: { insecure_skip_verify: false } }";
    assert_eq!(read(&files(more, "demo-pool-1")["registries.yaml"]), read(expected));
}

#[test]
fn nothing_with_a_placeholder_can_be_sent() {
    let (blueprint, nothing) = (blueprint(""), Inventory::default());
    let renderer = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap();
    assert!(renderer.files(&blueprint.nodes[0]).unwrap().complete().err().unwrap().message.contains("server token"));
    assert!(renderer.user_data(&blueprint.nodes[0]).unwrap().complete().is_err());
}

#[test]
fn the_host_filters_ssh_only_where_no_group_does() {
    let ssh = |more| {
        let rules = host_rules(more, Role::Server);
        rules.lines().filter_map(|line| line.strip_prefix("tcp 22 ")).map(str::to_owned).collect_vec()
    };
    assert_eq!(ssh(""), ["192.168.42.0/24", "0.0.0.0/0"]);
    assert_eq!(ssh("security_groups: false"), ["192.168.42.0/24", "198.51.100.0/24"]);
}

#[test]
fn only_ssh_and_the_api_are_open_to_the_outside() {
    let blueprint = blueprint("");
    let by_address = |role| {
        let rules = firewall::cloud_rules(&blueprint, role).into_iter();
        let rules =
            rules.filter(|rule| Some(&rule.source) != blueprint.subnet.map(|it| Source::Cidr(it.into())).as_ref());
        let described = rules.filter_map(|rule| match (rule.traffic, rule.source) {
            (Traffic::Tcp(PortRange { first, .. }) | Traffic::Udp(PortRange { first, .. }), Source::Cidr(cidr)) => {
                Some(format!("{first} {cidr}"))
            }
            (_, source) => matches!(source, Source::Cidr(_)).then(|| "anything".to_owned()),
        });
        described.collect_vec()
    };
    assert_eq!(by_address(Role::Server), ["22 198.51.100.0/24", "6443 192.0.2.0/24"]);
    assert_eq!(by_address(Role::Agent), [""; 0]);
}

#[test]
fn text_that_yaml_1_1_would_retype_is_quoted() {
    for text in ["yes", "on", "n", "1:30", "0755", "1.10", "1e3", "0x1f", "null", "~", "2026-12-25", "1_000"] {
        assert_ne!(yaml(&[text]).unwrap(), format!("- {text}\n"));
    }
}
