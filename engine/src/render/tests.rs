//! What nodes are given, read back with a second YAML parser.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_yaml::Value;

use super::*;
use crate::cloud::{PortRange, Source, Traffic};
use crate::model::INFOMANIAK;
use crate::problem::Findings;
use crate::spec;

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
        Blueprint::settle(&spec::from_text(&format!("{FILE}{more}")), &**INFOMANIAK, None, None, &mut findings);
    assert_eq!(findings.errors, []);
    blueprint.unwrap()
}

/// A node's files, by their last name.
fn files(more: &str, node: &str) -> BTreeMap<String, String> {
    let (blueprint, nothing) = (blueprint(more), Inventory::default());
    let files = Renderer::new(&blueprint, &**INFOMANIAK, None, &nothing).unwrap().files(blueprint.node(node).unwrap());
    let by_name = |ManagedFile { file, .. }| (file.path.rsplit('/').next().unwrap().to_owned(), file.contents);
    files.unwrap().with_blanks().into_iter().map(by_name).collect()
}

fn read(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

#[test]
fn a_server_runs_cilium_and_nothing_unasked() {
    let files = files("", "demo-server-2");
    insta::assert_snapshot!(
        ["10-node.yaml", "20-server.yaml", "30-join.yaml"].map(|name| files[name].as_str()).join("---\n")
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
    assert_eq!(read(&files["10-node.yaml"])["node-label"], read("[tier=web]"));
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
fn a_gpu_pool_gets_its_runtime_class() {
    let files = files("  - { name: gpu, flavor: nvl4-a8-ram16-disk50-perf1, gpu: { enabled: true } }", "demo-server-1");
    assert_eq!(read(&files["rke2w-runtime-class-nvidia.yaml"])["handler"], "nvidia");
}

#[test]
fn nothing_with_a_blank_can_be_sent() {
    let (blueprint, nothing) = (blueprint(""), Inventory::default());
    let renderer = Renderer::new(&blueprint, &**INFOMANIAK, None, &nothing).unwrap();
    assert!(renderer.files(&blueprint.nodes[0]).unwrap().complete().err().unwrap().message.contains("server token"));
    assert!(renderer.user_data(&blueprint.nodes[0]).unwrap().complete().is_err());
}

#[test]
fn the_host_filters_ssh_only_where_no_group_does() {
    let ssh = |more| {
        let rules = firewall::host_rules(&blueprint(more), Role::Server);
        rules.lines().filter_map(|line| line.strip_prefix("tcp 22 ")).map(str::to_owned).collect_vec()
    };
    assert_eq!(ssh(""), ["192.168.42.0/24", "0.0.0.0/0"]);
    assert_eq!(ssh("security_groups: false"), ["192.168.42.0/24", "198.51.100.0/24"]);
}

#[test]
fn only_ssh_and_the_api_are_open_to_the_outside() {
    let cluster = blueprint("").cluster;
    let by_address = |role| {
        let rules = firewall::cloud_rules(&cluster, role).into_iter();
        let described = rules.filter_map(|rule| match (rule.traffic, rule.source) {
            (Traffic::Tcp(PortRange { first, .. }) | Traffic::Udp(PortRange { first, .. }), Source::Cidr(cidr)) => {
                Some(format!("{first} {cidr}"))
            }
            (_, source) => matches!(source, Source::Cidr(_)).then(|| "anything".to_owned()),
        });
        described.collect_vec()
    };
    assert_eq!(by_address(Role::Server), ["22 198.51.100.0/24", "6443 192.0.2.0/24"]);
    assert_eq!(by_address(Role::Agent), ["30000 192.168.42.0/24", "30000 192.168.42.0/24"]);
}

#[test]
fn text_that_yaml_1_1_would_retype_is_quoted() {
    for text in ["yes", "on", "n", "1:30", "0755", "1.10", "1e3", "0x1f", "null", "~", "2026-12-25", "1_000"] {
        assert_ne!(yaml(&[text]).unwrap(), format!("- {text}\n"));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_stays_that_text(text in "(\\PC|[ \n\t#:'\"$;\\\\`-]){0,40}") {
        let value = serde_json::json!({ "stringData": { "key": text } });
        prop_assert_eq!(serde_yaml::from_str::<serde_json::Value>(&yaml(&value).unwrap()).unwrap(), value);
    }
}
