//! Bad files, and what the user is told.

use insta::assert_snapshot;
use itertools::Itertools;

use super::{BASE, FakeComputer, KEY};

const PRIVATE_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n";

fn findings(yaml: &str) -> String {
    let files = [
        ("site/id", PRIVATE_KEY),
        ("site/two.pub", &format!("{KEY}\nhunter2\n")),
        ("/home/me/.ssh/id.pub", KEY),
        ("site/bad/a.yaml", "apiVersion: v1\nkind: Secret\n---\npassword: hunter2\n"),
        ("site/bad/b.yaml", "kind: [hunter2\n"),
        ("site/hubble.yaml", "apiVersion: helm.cattle.io/v1\nkind: HelmChartConfig\nmetadata: { name: rke2-cilium }\n"),
        ("site/notes/README.md", ""),
    ];
    let computer = FakeComputer::with(yaml, &files);
    let everything = format!("{:?}", computer.load().1);
    assert!(!everything.contains("hunter2"), "{everything}");
    computer.findings()
}

/// Each case is added to [`BASE`], and so starts on line 9.
pub(crate) fn table(cases: &[&str]) -> String {
    let show = |case: &&str| {
        let found = findings(&format!("{BASE}{case}\n"));
        assert_ne!(found, "", "{case}");
        format!("{}\n{found}", case.lines().map(|line| format!("> {line}")).join("\n"))
    };
    cases.iter().map(show).join("\n\n")
}

/// Each case replaces a part of [`BASE`].
pub(crate) fn edits(cases: &[(&str, &str)]) -> String {
    cases.iter().map(|(old, new)| format!("> {new:?}\n{}", findings(&BASE.replace(old, new)))).join("\n\n")
}

#[test]
fn one_run_reports_every_mistake_in_order() {
    assert_snapshot!(findings(
        "\
name: Demo
regoin: dc3-a
access: { ssh: [10.0.0.1/24, 10.0.0.300] }
servers:
  - name: server
    count: 2
    flavour: small
    gpu: { enabled: true }
agents:
  - name: server
    flavor: [large]
    taints: [a=b:NoSchedule]
security_groups: maybe
"
    ));
}

#[test]
fn structure() {
    assert_snapshot!(table(&[
        "name: again",
        "region: [a",
        "\tregion: a",
        "region: *nowhere",
        "x-loop: &loop [*loop]",
        "region: !env REGION",
        "region: {{ region }}",
        "<<: text",
        "---\nname: second",
        "network: 10.0.0.0/24",
        "    boot_volume: 20",
        "    boot_volume: {size:20}",
        "    x-note: only at the top",
        "timeouts: { ssh: 10, ready: -1m }",
        "allow_hosts: [https://api.example.com]",
        "provider_options: { a: { b: c } }",
    ]));
}

#[test]
fn required_keys() {
    assert_snapshot!(edits(&[
        (BASE, "# nothing\n"),
        (BASE, "- a\n"),
        (BASE, "region: a\n"),
        ("agents:", "agnets:"),
        ("  - name: server\n    flavor: small", "  []"),
        ("- name: pool", "- name:"),
        ("198.51.100.0/24", "2001:db8::/32"),
        ("198.51.100.0/24", "0.0.0.0/0"),
        ("198.51.100.0/24", "0.0.0.0"),
        ("flavor: small", "flavor: small\n    count: 0"),
    ]));
}

#[test]
fn pools() {
    assert_snapshot!(table(&[
        "    count: 0",
        "    count: three",
        "  - { name: pool-1, flavor: a }",
        "  - { name: a-name-that-is-long-enough-to-be-one-over-the-limit, flavor: a, count: 10 }",
        "    rke2_volume: { size: 500Mi }",
        "    zones: [all, a]",
        "    labels: { a b: c, time: 1:30, node-role.kubernetes.io/worker: 'true' }",
        "    taints: [a, { key: a, effect: Never }, a:NoExecute, a=b:NoExecute]",
        "    gpu: { driver: { preinstalled: true, version: '1' }, toolkit_package: a;b }",
        "rke2_version: 1.37",
        "rke2_version: v1.34.9+rke2r1",
        "rke2_version: v1.38.0+rke2r1",
        "    rke2_version: v1.37.1+rke2r2\nrke2_version: v1.37.1+rke2r1",
    ]));
}

#[test]
fn pools_of_servers_must_agree() {
    let more = "    flavor: small
    rke2_version: v1.36.1+rke2r1
    rke2_config: { cluster-domain: a.local }
  - name: more
    count: 2
    flavor: small
    rke2_version: v1.36.2+rke2r1
    rke2_config: { tls-san: a, debug: true }";
    assert_snapshot!(findings(&BASE.replace("    flavor: small", more)));
}

#[test]
fn networks() {
    assert_snapshot!(table(&[
        "network: { subnet: 10.42.1.0/24 }",
        "network: { service_cidr: 10.42.0.0/16 }",
        "network: { vip: 192.168.42.10 }",
        "network: { subnet: 10.0.0.0/29, vip: 10.0.0.4 }",
        "network: { subnet: 127.0.0.0/24, pod_cidr: 010.1.0.0/16, dns_servers: dns.example.com }",
        "    count: 3\nnetwork: { subnet: 10.0.0.0/28, pod_cidr: 10.1.0.0/23 }",
        "    count: 999",
        "    count: 5000\nnetwork: { subnet: 172.16.0.0/16, pod_cidr: 10.128.0.0/9 }",
    ]));
}

#[test]
fn rke2_keys() {
    assert_snapshot!(table(&[
        "rke2_config: { token: hunter2, node_label: a=b, cni: canal }",
        "rke2_config: { kubelet-args: a, tls-san+: a }",
        "    rke2_config: { tls-san: a }",
        "rke2_config: { brand-new-key: hunter2 }",
        "rke2_config: { kubelet-arg: { max-pods: 200 } }",
        "rke2_config: { debug: 2, lb-server-port: x, etcd-snapshot-reconcile-interval: 1d, egress-selector-mode: x }",
        "rke2_config: { etcd-disable-snapshots: true, etcd-snapshot-dir: /a, private-registry: /b }",
        "rke2_config: { bind-address: 10.0.0.1, advertise-address: 10.0.0.1 }",
        "rke2_config: { kubelet-arg: [max-pods=9, provider-id=a, --node-labels+=a=b], kube-apiserver-arg: bind-address=::1 }",
    ]));
}

#[test]
fn files_and_secrets() {
    assert_snapshot!(table(&[
        "ssh: { authorized_keys: [id, two.pub, gone.pub, ssh-ed25519 AAAAhunter2, ~/.ssh/id.pub] }",
        &format!("ssh:\n  authorized_keys: |\n{}", textwrap::indent(PRIVATE_KEY, "    ")),
        &format!("region: {PRIVATE_KEY:?}"),
        "manifests: [bad, gone, notes]",
        "cloud_credential: { secret: hunter2, id: [a] }",
        "cloud_credential: { id: a, secret:hunter2 }",
        "cloud_credential: { id: a, secret: x,hunter2 }",
        "cloud_credential: { id: a, secret: { env: $hunter2 } }",
        "cloud_credential: hunter2",
        "password: hunter2",
        "security_groups: 1 # hunter2",
    ]));
}

#[test]
fn a_hint_keeps_to_what_the_user_meant() {
    for (yaml, hint) in [
        (BASE.replace("agents:", "workers:"), "did you mean `agents`?"),
        (BASE.replace("    flavor: large", "    flavor: large\n    replicas: 2"), "did you mean `count`?"),
        (format!("{BASE}rke2_version: v1.35.7"), "such as v1.35.7+rke2r1"),
    ] {
        assert!(findings(&yaml).contains(hint), "{}", findings(&yaml));
    }
}

#[test]
fn characters_pasted_from_a_web_page_are_reported() {
    for (yaml, cause) in [
        (BASE.replace("name: demo", "name:\u{a0}demo"), "error 1: there is a no-break space here"),
        (BASE.replace("    flavor: large", "\u{a0}\u{a0}  flavor: large"), "error 8: there is a no-break space here"),
        (format!("```yaml\n{BASE}```\n"), "error 1: this line is a Markdown code fence"),
        (format!("{BASE}cloud_credential: {{ id: a, secret: “hunter2” }}"), "this value is in typographic quotes"),
    ] {
        assert!(findings(&yaml).contains(cause), "{}", findings(&yaml));
    }
    assert_eq!(findings(&format!("{BASE}x-note: |\n  a:\u{a0}b\nregion: '“a”'")), "");
}

#[test]
fn a_public_key_in_another_format_is_named() {
    let putty = "---- BEGIN SSH2 PUBLIC KEY ----\nComment: \"mine\"\nAAAA\n---- END SSH2 PUBLIC KEY ----\n";
    let found =
        FakeComputer::with(&format!("{BASE}ssh: {{ authorized_keys: me.pub }}"), &[("site/me.pub", putty)]).findings();
    assert!(found.ends_with("not in OpenSSH's\n  `ssh-keygen -i -m RFC4716 -f FILE` converts it"), "{found}");
}

#[test]
fn addon_settings() {
    assert_snapshot!(table(&[
        "cilium_values: { kubeProxyReplacement: false, cni: null, operator: { replicas: 3, rollOutPods: true } }",
        "cilium_values: { encryption: { enabled: true, type: ipsec }, hubble: { enabled: no } }",
        "addons: { cilium: {}, coredns: { version: 1.2.3 }, kube-vip: { version: latest, values: { a: b } } }",
        "storage_classes: [{ name: a, default: true }, { name: b, default: true, reclaim_policy: Keep }]",
        "agent_daemonset_tolerations: [{ operator: Equal }, { key: a, value: b, operator: Exists }]",
        "control_plane_resources: { etcd: { limits: { memory: 1GB } }, apiserver: {} }",
        "kubelet_config: { max-pods: 200 }",
        "kubelet_config: { apiVersion: v1, kind: KubeletConfiguration }",
        "kubelet_config: { providerID: a }",
        "manifests: hubble.yaml",
        "rke2_config: { disable: rke2-cilium, write-kubeconfig: /root/k }",
        "system_user: root",
        "registries: { mirrors: { docker.io: { endpoint: 'https://me:hunter2@a.example' }, 'https://b.example': } }",
        "registries: { configs: { 'a.example:5000': { auth: { password: hunter2 }, tls: { ca_file: id } } } }",
        "rke2_config_files: [bad/b.yaml, bad/a.yaml]",
    ]));
}

#[test]
fn a_server_has_only_taints_that_ciliums_installation_tolerates() {
    let with = |taint| findings(&BASE.replace("flavor: small", &format!("flavor: small\n    taints: {taint}")));
    assert!(
        with("dedicated=cp:NoSchedule").starts_with("error 6: servers[0].taints[0]: RKE2 could not install Cilium")
    );
    assert_eq!([with("CriticalAddonsOnly=true:NoExecute"), with("a:PreferNoSchedule")], ["", ""]);
}
