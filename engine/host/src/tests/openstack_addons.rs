//! The add-ons that the OpenStack driver supplies, as they reach a server. `rke2w-core` tests the rest of a node's files.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use rke2w_core::blueprint::{Blueprint, CredentialSource};
use rke2w_core::cloud::{Credential, Inventory};
use rke2w_core::plan::{Plan, first_plan};
use rke2w_core::problem::Findings;
use rke2w_core::render::Renderer;
use rke2w_core::secret::Secret;
use rke2w_testkit::sample_cluster;
use serde_yaml::Value;

use crate::Provider;

static INFOMANIAK: LazyLock<Provider> = LazyLock::new(|| Provider::load("infomaniak").unwrap());

const FILE: &str = "
name: demo
access: { ssh: [198.51.100.0/24], api: [192.0.2.0/24] }
servers: [{ name: server, count: 3, flavor: a2-ram4-disk20-perf1 }]
agents:
  - { name: pool, flavor: a2-ram4-disk20-perf1, labels: { tier: web } }
";

fn plan_offline(more: &str) -> Result<Plan, Findings> {
    first_plan(&sample_cluster(&format!("{FILE}{more}")), &*INFOMANIAK, None, &Findings::default())
}

fn refusals(more: &str) -> Vec<String> {
    plan_offline(more).unwrap_err().errors.into_iter().map(|problem| problem.message).collect()
}

/// A node's files, by their base names.
fn files(more: &str, node: &str) -> BTreeMap<String, String> {
    files_of(&plan_offline(more).unwrap().blueprint, node)
}

fn files_of(blueprint: &Blueprint, node: &str) -> BTreeMap<String, String> {
    let nothing = Inventory::default();
    let files = Renderer::new(blueprint, &*INFOMANIAK, None, &nothing).unwrap().files(blueprint.node(node).unwrap());
    let files = files.unwrap().with_placeholders().into_iter().map(|managed| managed.file);
    files.map(|file| (file.path.rsplit('/').next().unwrap().to_owned(), file.contents)).collect()
}

fn read(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

fn chart_values(files: &BTreeMap<String, String>, name: &str) -> Value {
    read(read(&files[&format!("rke2w-{name}.yaml")])["spec"]["valuesContent"].as_str().unwrap())
}

#[test]
fn the_csi_plugin_tolerates_the_agents_taints_unless_told() {
    let tolerated = |more: &str| {
        let pool = "  - { name: db, flavor: a2-ram4-disk20-perf1, taints: team=db:NoSchedule }\n";
        let values = chart_values(&files(&format!("{pool}{more}"), "demo-server-1"), "chart-openstack-cinder-csi");
        let tolerations = values["csi"]["plugin"]["nodePlugin"]["tolerations"].as_sequence().unwrap();
        tolerations.iter().map(|it| it["key"].as_str().unwrap().to_owned()).collect_vec()
    };
    assert_eq!(tolerated(""), ["nvidia.com/gpu", "team"]);
    assert_eq!(tolerated("agent_daemonset_tolerations: [{ operator: Exists }]"), [""]);
}

#[test]
fn an_addons_version_and_values_can_be_overridden() {
    let more = "
addons:
  kube-vip: { version: 1.3.0 }
  coredns: { values: { replicaCount: 3 } }
  openstack-cinder-csi: { version: 2.37.9, values: { csi: { plugin: { controllerPlugin: { replicas: 1 } } } } }
load_balancer_settings: { lb-provider: ovn }
storage_classes: [{ name: fast, type: CEPH_1_perf2, default: true }]";
    let files = files(more, "demo-server-1");
    assert!(files["kube-vip.yaml"].contains("kube-vip:v1.3.0"));
    assert_eq!(chart_values(&files, "coredns")["replicaCount"], 3);
    assert_eq!(read(&files["rke2w-chart-openstack-cinder-csi.yaml"])["spec"]["version"], "2.37.9");
    let csi = chart_values(&files, "chart-openstack-cinder-csi");
    let controller = &csi["csi"]["plugin"]["controllerPlugin"];
    assert!(controller["replicas"] == 1 && controller["nodeSelector"].is_mapping());
    assert!(csi["storageClass"]["custom"].as_str().unwrap().contains("CEPH_1_perf2"));
    assert!(files["rke2w-secret-cloud-config.yaml"].contains("ovn"));

    assert_eq!(refusals("addons: { cinder: { version: 1.0.0 } }"), ["the cluster has no add-on `cinder`"]);
    assert!(refusals("load_balancer_settings: { provider: ovn }")[0].contains("no setting `provider`"));
}

#[test]
fn tags_and_metadata_that_the_cloud_refuses_fail_the_plan() {
    assert_eq!(refusals("tags: [team/web]"), ["a server cannot have the tag \"team/web\""]);
    assert_eq!(refusals("metadata: { rke2w.owner: me }"), ["a server cannot have the metadata \"rke2w.owner\""]);
    let accepted = plan_offline("tags: [rke2w-managed]\nmetadata: { 'a:b': x }").unwrap().blueprint;
    assert_eq!(accepted.nodes[0].template.pool.machine.marks.metadata["a:b"], "x");
}

#[test]
fn the_clouds_controllers_get_the_proxy_through_a_secret() {
    let files = files("proxy: { url: 'http://me:proxy-password@proxy.example:3128' }", "demo-server-1");
    let secret = read(&files["rke2w-proxy.yaml"]);
    assert_eq!(secret["stringData"]["HTTPS_PROXY"], "<proxy URL>");
    assert!(
        files["rke2w-chart-openstack-cloud-controller-manager.yaml"]
            .contains(secret["metadata"]["name"].as_str().unwrap())
    );
}

/// A value as Go's gcfg reads it.
fn gcfg_value(file: &str, key: &str) -> String {
    let line = file.split('\n').find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('=')).unwrap();
    let (mut value, mut is_quoted, mut rest) = (String::new(), false, line.trim_matches([' ', '\t']).chars());
    while let Some(next) = rest.next() {
        match next {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => value.push(match rest.next() {
                Some('n') if is_quoted => '\n',
                Some('t') if is_quoted => '\t',
                Some(same @ ('"' | '\\')) if is_quoted => same,
                other => panic!("gcfg has no escape {other:?} here"),
            }),
            '\r' => {}
            other => value.push(other),
        }
    }
    assert!(!is_quoted, "{line}");
    value
}

#[test]
fn any_credential_reaches_the_cloud_controller_as_it_is() {
    let blueprint = plan_offline("").unwrap().blueprint;
    let symbols =
        ('!'..='~').filter(char::is_ascii_punctuation).chain(" \t\né東😀\u{a0}\u{85}\u{2028}\u{feff}".chars());
    for text in symbols.map(|symbol| format!("{symbol}qz{symbol}{symbol}n{symbol}z")).chain([r#"a\"; #\n"#.to_owned()])
    {
        let credential = CredentialSource::Supplied(Credential { id: "id".into(), secret: Secret::new(&text) });
        let files = files_of(&Blueprint { credential, ..blueprint.clone() }, "demo-server-1");
        let secret = files.iter().find(|(name, _)| name.starts_with("rke2w-secret-")).map(|(_, it)| read(it)).unwrap();
        assert_eq!(
            gcfg_value(secret["stringData"]["cloud.conf"].as_str().unwrap(), "application-credential-secret"),
            text
        );
    }
}
