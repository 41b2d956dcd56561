use itertools::Itertools;

use crate::plan::tests::running_cluster::RunningCluster;
use crate::plan::{PlanOptions, first_plan};
use crate::problem::{Findings, Problem};
use crate::spec::tests::from_files;
use crate::test_support::SampleProfile;

const FILE: &str = "name: demo
access: { ssh: [198.51.100.0/24] }
etcd_snapshots: { object_store: false }
servers: [{ name: server, flavor: small }]
agents: [{ name: web, flavor: small, runtime_classes: crun }]
";

fn lines(severity: &str, problems: &[Problem]) -> Vec<String> {
    problems.iter().map(|it| format!("{severity}: {it}\n  {}", it.hint.as_deref().unwrap_or_default())).collect()
}

/// What a new cluster's plan says of these settings and this manifest, beyond what it always says.
fn findings(more: &str, manifest: &str) -> String {
    let plan = |more: &str, manifest: &str| {
        let cluster = from_files(&format!("{FILE}manifests: a.yaml\n{more}"), &[("site/a.yaml", manifest)]);
        first_plan(&cluster, &SampleProfile, None, &Findings::default())
    };
    let usual = plan("", "").unwrap().warnings;
    match plan(more, manifest) {
        Ok(plan) => lines("warning", &plan.warnings.into_iter().filter(|it| !usual.contains(it)).collect_vec()),
        Err(findings) => lines("error", &findings.errors),
    }
    .join("\n")
}

fn helm(kind: &str, namespace: &str, name: &str) -> String {
    format!("{{ apiVersion: helm.cattle.io/v1, kind: {kind}, metadata: {{ name: {name}, namespace: {namespace} }} }}")
}

fn snapshot_class(name: &str, driver: &str) -> String {
    format!(
        "{{ apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, driver: {driver}, metadata: \
         {{ name: {name}, annotations: {{ snapshot.storage.kubernetes.io/is-default-class: 'true' }} }} }}"
    )
}

fn with_snapshot_class() -> String {
    format!("addons: {{ sample-csi: {{ values: {{ classes: \"{}\" }} }} }}", snapshot_class("ours", "csi"))
}

#[test]
fn an_object_that_meets_one_of_the_add_ons() {
    let in_list =
        format!("{{ apiVersion: v1, kind: List, items: [{}] }}", helm("HelmChart", "kube-system", "sample-csi"));
    let manifests = [
        in_list,
        helm("HelmChart", "kube-system", "rke2-coredns"),
        "{ apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: { name: crun } }".to_owned(),
        snapshot_class("ours", "csi"),
        snapshot_class("mine", "csi"),
        helm("HelmChartConfig", "kube-system", "rke2-ingress-nginx"),
        helm("HelmChartConfig", "kube-system", "rke2-canal"),
        helm("HelmChartConfig", "default", "sample-csi"),
    ];
    insta::assert_snapshot!(manifests.map(|manifest| findings(&with_snapshot_class(), &manifest)).join("\n"));
}

#[test]
fn an_object_that_is_in_nobodys_way() {
    for (more, manifest) in [
        (
            "rke2_config: { ingress-controller: 'traefik,ingress-nginx' }",
            helm("HelmChartConfig", "kube-system", "rke2-ingress-nginx"),
        ),
        ("rke2_config: { disable: rke2-coredns }", helm("HelmChart", "kube-system", "rke2-coredns")),
        ("", helm("HelmChartConfig", "kube-system", "sample-csi")),
        ("", helm("HelmChart", "apps", "sample-csi")),
        (&with_snapshot_class(), snapshot_class("mine", "another")),
    ] {
        assert_eq!(findings(more, &manifest), "", "{manifest}");
    }
}

const OVERWRITTEN: &str = "cloud_config: { write_files: [{ path: /etc/rancher/rke2/registries.yaml }, { path: /a }] }";
const NATIVE: &str =
    "cilium_values: { routingMode: native, ipv4NativeRoutingCIDR: 10.42.0.0/16, autoDirectNodeRoutes: true }";

#[test]
fn a_written_file_that_the_push_overwrites_is_refused() {
    assert_eq!(
        findings(OVERWRITTEN, ""),
        "error: cloud_config.write_files: rke2w overwrites /etc/rancher/rke2/registries.yaml before RKE2 starts\n  \
         remove the entry, and use `registries`"
    );
}

#[test]
fn pods_must_have_addresses_that_the_firewalls_let_through() {
    assert!(findings(NATIVE, "").starts_with("error: cilium_values.routingMode: with security groups"));
    assert!(!findings(&format!("{NATIVE}\nsecurity_groups: false"), "").contains("cilium_values"));
    let pool = |more| findings(&format!("cilium_values: {{ ipam: {{ mode: cluster-pool, {more} }} }}"), "");
    assert!(pool("").starts_with("error: cilium_values.ipam.mode: pods would get addresses outside"));
    assert_eq!(pool("operator: { clusterPoolIPv4PodCIDRList: 10.42.0.0/17 }"), "");
    assert!(
        findings("cilium_values: { l2announcements: { enabled: true } }", "").starts_with("warning: cilium_values")
    );
}

#[test]
fn a_cluster_that_has_such_a_setting_already_is_only_warned() {
    let chart = helm("HelmChart", "kube-system", "sample-csi");
    let edited = from_files(&format!("{FILE}{OVERWRITTEN}\n{NATIVE}\nmanifests: a.yaml"), &[("site/a.yaml", &chart)]);
    let mut running = RunningCluster::built_from(FILE);
    let ours = |problems: &[Problem]| {
        let signs = ["overwrites /etc", "routingMode", "have this object too"];
        signs.iter().filter(|sign| problems.iter().any(|it| it.message.contains(*sign))).count()
    };
    assert_eq!(ours(&running.plan_for(&edited, &PlanOptions::default()).unwrap_err().errors), 3);

    // As release 0.1.0 would have left it.
    running.state.applied = None;
    for record in running.state.nodes.values_mut() {
        record.built_with.insert("cloud_config".into(), edited.pools[0].host.cloud_config.fingerprint());
    }
    let plan = running.plan_for(&edited, &PlanOptions::default()).unwrap();
    assert_eq!(ours(&plan.warnings), 3);
    assert!(running.state.nodes.keys().all(|node| !plan.replaces(node)));
}
