//! The user's text, from `cluster.yaml` to the program that reads it on a node.

use std::io::{Seek, Write};
use std::process::Command;

use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value as Json, json};
use url::{Url, form_urlencoded};

use super::*;
use crate::blueprint::{Account, CredentialSource};
use crate::cloud::{Credential, Delegation, Identity, Services};

/// Words that YAML 1.1 or 1.2 does not read as text when they are unquoted.
const TYPED: &str =
    "yes No ON off y n true null ~ = << 1:30 -1:30.5 0755 0o17 0x1F 0b1 1_000 1e3 1.10 .5 .inf .NaN 1987-06-05";
/// What has a meaning to YAML, INI, systemd, the shell or a URL, and words enough to be folded.
const FREE: &str = concat!(
    r#"(yes|0755|1:30|---|: | #|\$\{a\}|\$\(a\)|%h|%41|\\n|[ \t\n]|[!-/:-@\[-`{-~]|[aé東😀\u{a0}\u{85}\u{2028}\u{feff}]"#,
    r"|(qz {1,2}){30}){1,10}",
);

/// Each of [`TYPED`], and as many others. Like a setting, none is blank or ends in a line break.
fn texts(count: usize) -> Vec<String> {
    let mut runner = TestRunner::deterministic();
    let free = std::iter::repeat_with(|| FREE.new_tree(&mut runner).unwrap().current());
    let free = free.filter(|text| !text.trim().is_empty() && !text.ends_with('\n')).take(count);
    TYPED.split(' ').map(str::to_owned).chain(free).collect()
}

/// `text` as a quoted YAML scalar that every parser reads alike.
fn spelt(text: &str) -> String {
    format!("\"{}\"", text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).join(""))
}

/// A server's files by their last name, with those of its user-data, as a run that is logged in has them.
fn files_with_secrets(more: &str) -> BTreeMap<String, String> {
    let (mut blueprint, nothing) = (blueprint(more), Inventory::default());
    let identity = Identity {
        user_id: String::new(),
        user_name: String::new(),
        project_id: String::new(),
        project_name: String::new(),
        region: String::new(),
        endpoint: String::new(),
        delegation: Delegation::Unneeded,
        services: Services { volumes: true, load_balancers: true, buckets: true },
        trust: Default::default(),
    };
    let (secrets, catalog, found) =
        (spec::tests::literal_secrets(&blueprint.cluster), Default::default(), Default::default());
    blueprint.account = Some(Account { external: found, secrets, ..Account::new(identity, catalog) });
    blueprint.credential =
        CredentialSource::Supplied(Credential { id: "id".into(), secret: Secret::new("of the cloud") });

    let renderer = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap();
    let server = &blueprint.nodes[0];
    let pushed =
        renderer.files(server).unwrap().with_placeholders().into_iter().map(|it| (it.file.path, it.file.contents));
    let user_data = read(&renderer.user_data(server).unwrap().with_placeholders());
    let written = user_data["write_files"].as_sequence().unwrap().iter();
    let written = written.map(|file| ["path", "content"].map(|key| file[key].as_str().unwrap().to_owned()).into());
    pushed.chain(written).map(|(path, text)| (path.rsplit('/').next().unwrap().to_owned(), text)).collect()
}

fn output_of(program: &mut Command, input: &str) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = program.stdin(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// With no `PATH`, so that text which did break out would find nothing to run.
fn sh(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    output_of(Command::new("/bin/sh").env_clear().env("PATH", "").current_dir(&folder), script)
}

/// A value of an `EnvironmentFile`. Between single quotes systemd takes every character as it is.
fn systemd_value<'a>(file: &'a str, name: &str) -> &'a str {
    let quoted = file.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix("='")).unwrap();
    let (value, rest) = quoted.split_once('\'').unwrap();
    assert_eq!(rest, "");
    value
}

/// As a key, as a value and as an item, at two depths.
fn in_each_place(text: &str) -> Json {
    json!({ text: text, "nested": [text, { text: [text], "last": format!("{text}\n") }] })
}

#[test]
fn libyaml_reads_any_text_back() {
    for value in texts(1_000).iter().map(|text| in_each_place(text)) {
        assert_eq!(serde_yaml::from_str::<Json>(&yaml(&value).unwrap()).unwrap(), value);
    }
}

/// `serde_yaml` has the types of YAML 1.2, and cloud-init and RKE2 those of 1.1.
#[test]
fn what_any_yaml_would_give_a_type_is_quoted() {
    for word in TYPED.split(' ') {
        assert_eq!(yaml(&json!({ word: word })).unwrap(), format!("\"{word}\": \"{word}\"\n"));
    }
}

#[test]
#[ignore = "needs python3 with PyYAML, which is cloud-init's reader"]
fn pyyaml_reads_any_text_back() {
    let values = texts(10_000).iter().map(|text| in_each_place(text)).collect_vec();
    let documents = json!(values.iter().map(|value| yaml(value).unwrap()).collect_vec());
    let script = "import json, sys, yaml; json.dump([yaml.safe_load(it) for it in json.load(sys.stdin)], sys.stdout)";
    let read = output_of(Command::new("python3").args(["-c", script]), &documents.to_string());
    for (read, value) in serde_json::from_str::<Vec<Json>>(&read).unwrap().into_iter().zip_eq(values) {
        assert_eq!(read, value);
    }
}

#[test]
fn passwords_and_free_text_reach_their_readers() {
    for text in texts(40) {
        let more = "
cilium_values: { ours: TEXT }
rke2_config: { kube-proxy-arg: [TEXT] }
registries: { configs: { a.example: { auth: { username: me, password: TEXT } } } }
etcd_snapshots: { s3: { endpoint: 'https://s3.example', bucket: ours, access_key: id, access_secret: TEXT } }
cloud_config: { write_files: [{ path: /ours, content: TEXT }], runcmd: [[printf, '%s', TEXT]] }
proxy: { url: 'http://me:IN_URL@proxy.example:3128' }";
        let in_url = form_urlencoded::byte_serialize(text.as_bytes()).join("").replace('+', "%20");
        let files = files_with_secrets(&more.replace("TEXT", &spelt(&text)).replace("IN_URL", &in_url));

        for value in [
            &chart_values(&files, "cilium")["ours"],
            &read(&files["50-user.yaml"])["kube-proxy-arg+"][0],
            &read(&files["registries.yaml"])["configs"]["a.example"]["auth"]["password"],
            &read(&files["40-snapshots.yaml"])["etcd-s3-secret-key"],
        ] {
            assert_eq!(value.as_str(), Some(&*text));
        }
        assert_eq!(files["ours"], text);
        assert_eq!(sh(&files["runcmd"]), text);

        let url = systemd_value(&files["rke2-server"], "HTTPS_PROXY");
        assert_eq!(sh(&format!("{}printf %s \"$https_proxy\"", files["egress.conf"])), url);
        assert_eq!(password_in(url), text);
    }
}

fn password_in(url: &str) -> String {
    let written = Url::parse(url).unwrap().password().unwrap().replace('+', "%2B").replace('&', "%26");
    form_urlencoded::parse(format!("_={written}").as_bytes()).next().unwrap().1.into_owned()
}

#[test]
fn a_password_that_is_pasted_into_a_url_arrives_or_is_refused() {
    for text in texts(500).iter().filter(|text| !text.contains('%')) {
        if let Ok(url) = spec::proxy_url(&Secret::new(format!("http://me:{text}@proxy.example:3128"))) {
            assert_eq!(password_in(systemd_value(&format!("A='{}'", url.expose()), "A")), *text);
        }
    }
}

#[test]
fn a_bare_label_keeps_its_spelling() {
    let values = ["yes", "No", "null", "0755", "0x1F", "1_000", "1e3", "1.10", "1987-06-05"];
    let labels = values.iter().map(|value| format!("{value}: {value}")).join(", ");
    let files = files(&format!("  - {{ name: b, flavor: a2-ram4-disk20-perf1, labels: {{ {labels} }} }}"), "demo-b-1");
    let expected = values.iter().sorted().map(|value| format!("{value}={value}")).collect_vec();
    assert_eq!(read(&files["15-registration.yaml"])["node-label"], Value::from(expected));
}
