//! Manifests and keys that are meant for another program.

use itertools::Itertools;

use super::{BASE, FakeComputer, KEY};

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: a }\n";

fn findings(files: &[(&str, &str)]) -> String {
    let paths = files.iter().map(|(name, _)| format!("site/app/{name}")).collect_vec();
    let files = paths.iter().zip(files).map(|(path, (_, text))| (path.as_str(), *text)).collect_vec();
    FakeComputer::with(&format!("{BASE}manifests: app"), &files).findings()
}

#[test]
fn input_for_another_tool_is_refused_once_with_the_way_on() {
    let kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: { name: a }";
    let encrypted = format!("{CONFIG_MAP}sops: {{ mac: a }}");
    let in_list = "{ apiVersion: v1, kind: List, items: [{ apiVersion: audit.k8s.io/v1, kind: Policy }] }";
    let cases: [&[(&str, &str)]; 9] = [
        &[("kustomization.yaml", kustomization), ("patch.yaml", "- op: remove")],
        &[("kustomization.yml", "resources: [a.yaml]"), ("a.yaml", CONFIG_MAP)],
        &[("Chart.yaml", "apiVersion: v2\nname: a"), ("values.yaml", "a: 1"), ("templates/a.yaml", "{{- if .A }}")],
        &[("values-live.yaml", "replicas: 2")],
        &[("secret.yaml", &encrypted)],
        &[("docker-compose.yml", "services: { a: { image: b } }")],
        &[("helmfile.yaml", "releases: [{ name: a }]")],
        &[("admin.yaml", "apiVersion: v1\nkind: Config\nclusters: []")],
        &[("list.yaml", in_list)],
    ];
    insta::assert_snapshot!(cases.map(findings).join("\n"));
}

#[test]
fn what_an_operator_in_the_cluster_reads_is_an_object_like_any_other() {
    let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: { name: a }";
    let sops = "apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\nmetadata: { name: a }\nsops: { mac: a }";
    let files = [("site/m/kustomization.yaml", flux), ("site/m/sops.yaml", sops), ("site/m/Chart.yaml", CONFIG_MAP)];
    assert_eq!(FakeComputer::with(&format!("{BASE}manifests: m"), &files).cluster().manifests.len(), 3);
}

#[test]
fn a_certificate_and_a_ca_are_told_from_a_damaged_key() {
    let found = |line: &str| {
        FakeComputer::with(&format!("{BASE}ssh: {{ authorized_keys: a.pub }}"), &[("site/a.pub", line)]).findings()
    };
    let certificate = found(&KEY.replace("ssh-ed25519", "ssh-ed25519-cert-v01@openssh.com"));
    assert!(certificate.contains("a.pub is a certificate\n  list the plain key"), "{certificate}");
    assert!(
        found(&format!("cert-authority {KEY}")).contains("names a CA") && certificate.contains("TrustedUserCAKeys")
    );
}
