//! `rke2w schema`, as a validator that knows nothing of rke2w reads it.

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Value, json};

use crate::harness::{User, files_under, repository};

/// Text added to it is a top-level key or, indented by four, one of the agents' pool.
const BASE: &str = "\
name: demo
provider: openstack
image: Ubuntu 24.04
access: { ssh: [198.51.100.0/24] }
servers: [{ name: server, flavor: small }]
agents:
  - name: pool
    flavor: large
";

pub struct Editor(Schemas, SchemaIndex);

impl Editor {
    /// Compiling checks the schema against draft-07's own.
    pub fn new() -> Self {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        compiler.add_resource("urn:cluster", User::new().run("schema").succeeds().json()).unwrap();
        let index = compiler.compile("urn:cluster", &mut schemas).unwrap();
        Self(schemas, index)
    }

    fn check(&self, file: &Value) -> Result<(), String> {
        self.0.validate(file, self.1).map_err(|error| format!("{error:#}"))
    }

    pub fn admits(&self, file: &Value) {
        self.check(file).unwrap_or_else(|error| panic!("{file}\n{error}"));
    }
}

fn parse(yaml: &str) -> Value {
    serde_yaml::from_str(yaml).unwrap_or_else(|error| panic!("{yaml}\n{error}"))
}

#[test]
fn the_schema_admits_the_examples_and_what_init_writes() {
    let editor = Editor::new();
    let mut examples = files_under(&repository().join("examples"));
    examples.retain(|path, _| path.ends_with("/cluster.yaml"));
    assert!(examples.len() > 5);
    examples.values().for_each(|text| editor.admits(&parse(str::from_utf8(text).unwrap())));

    let user = User::new();
    user.run("init --provider ovh --access 198.51.100.7").succeeds();
    let written = std::fs::read_to_string(user.folder().join("cluster.yaml")).unwrap();
    editor.admits(&parse(&written));
    assert!(written.contains("rke2w schema >") && !written.contains("# yaml-language-server"), "{written}");
}

#[test]
fn the_schema_admits_every_spelling_that_validate_does() {
    let yaml = "\
x-pool: &pool { flavor: 1.10, labels: &labels { tier: 1, empty: } }
name: 123
provider: openstack
image: Ubuntu 24.04
region:
network: ''
kube_proxy: yes
workloads_on_servers: 'Off'
access:
  ssh: 198.51.100.7
  client_groups: admin
  rules: [{ to: ALL, from: servers, protocol: icmp }, { to: agents, from: 192.0.2.1, ports: 80 }, ~]
rke2_config: { kubelet-arg: max-pods=200, debug: on, v: '2', of-a-newer-release: [a], profile: }
cloud_config: { runcmd: [[echo, 1]], ntp: { servers: [a] } }
servers: { name: server, flavor: small, count: '3', boot_volume: { size: 20Gi } }
agents:
  - { <<: *pool, name: a, taints: a:PreferNoSchedule }
  - { name: b, flavor: large, count: 0, labels: { <<: *labels }, taints: { key: a, effect: NoExecute } }
";
    let user = User::new();
    user.write("cluster.yaml", yaml);
    user.run("validate").succeeds();

    let editor = Editor::new();
    editor.admits(&parse(yaml));
    let mut merged: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    merged.apply_merge().unwrap();
    editor.admits(&json!(merged));
}

#[test]
fn the_schema_refuses_mistakes_as_validate_does() {
    let (editor, user) = (Editor::new(), User::new());
    editor.admits(&parse(BASE));
    let added = [
        ("regoin: a", "'regoin' not allowed"),
        ("    x-note: a", "'x-note' not allowed"),
        ("    gpu: { enabled: true, driver: { pakage: a } }", "'pakage' not allowed"),
        ("bastion: { host: a, user: b, prot: 22 }", "'prot' not allowed"),
        ("proxy: { url: { variable: A } }", "'variable' not allowed"),
        ("    placement: near", "'prefer-apart'"),
        ("    taints: [{ key: a, effect: Never }]", "'NoSchedule'"),
        ("rke2_config: { profile: strict }", "'cis'"),
        ("rke2_config: { debug: perhaps }", "/rke2_config/debug"),
        ("    count: -1", "/agents/0/count"),
        ("bastion: { host: a, user: b, port: 70000 }", "/bastion/port"),
        ("    labels: { tier: [web] }", "/agents/0/labels/tier"),
        ("    boot_volume: { type: fast }", "missing properties 'size'"),
    ];
    let removed =
        [("name: demo\n", "missing properties 'name'"), ("    flavor: large\n", "missing properties 'flavor'")];
    let added = added.map(|(line, cause)| (format!("{BASE}{line}"), cause));
    for (yaml, cause) in added.into_iter().chain(removed.map(|(line, cause)| (BASE.replace(line, ""), cause))) {
        let error = editor.check(&parse(&yaml)).expect_err(&yaml);
        assert!(error.contains(cause), "{yaml}\n{error}");
        user.write("cluster.yaml", &yaml);
        user.run("validate").fails();
    }
}

#[test]
fn the_schema_is_the_same_everywhere_and_offers_rke2s_keys_by_role() {
    let user = User::new();
    let first = user.run("schema").succeeds();
    user.write("cluster.yaml", "{ broken");
    assert!(user.run("schema --json --provider ovh").succeeds().stdout == first.stdout);

    let schema = first.json();
    let offers = |map: &str, key: &str| schema["definitions"][map]["properties"][key]["description"].is_string();
    assert!(offers("rke2_config", "cluster-domain") && offers("agents.rke2_config", "kubelet-arg"));
    assert!(!offers("agents.rke2_config", "cluster-domain") && !offers("rke2_config", "token"));
}
