use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::refusal::{Cure, Refusal};
use super::*;
use crate::kubernetes::Response;
use crate::spec::tests::from_files;

const CLUSTER: &str = "name: demo
access: { ssh: [198.51.100.0/24] }
servers: [{ name: server, flavor: small }]
agents: [{ name: web, flavor: small }]
";

fn objects_of(manifests: &str, files: &[(&str, &str)]) -> Result<Vec<Object>, Findings> {
    let cluster = from_files(&format!("{CLUSTER}manifests: {manifests}"), files);
    let surroundings = Surroundings {
        secrets: None,
        api_address: None,
        ingress_address: None,
        rke2_version: Rke2Version::DEFAULT,
        digest_key: None,
    };
    objects(&cluster, &surroundings)
}

fn object(manifest: &str, values: &str) -> Object {
    let list = format!("[{{ path: app.yaml{values} }}]");
    objects_of(&list, &[("site/app.yaml", manifest)]).unwrap().remove(0)
}

fn named(api_version: &str, kind: &str, rest: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{ name: a }}\n{rest}")
}

fn read(object: &Object) -> Value {
    serde_yaml::from_str(object.yaml()).unwrap()
}

#[test]
fn values_are_filled_in_and_all_else_keeps_its_type() {
    let body = "data:\n  ${N}: ${N}\n  a: $${N} $$ ${CLUSTER_NAME}\n  b: ${S} at ${API_ADDRESS}\n\
                rest: [0644, '0644', yes, 1.10, ~, --, {}, [[]], a b]\n";
    let object = object(&named("v1", "ConfigMap", body), ", values: { N: 3, S: { env: UNSET } }");
    let text = object.yaml().replace("\n  ", " ");
    assert!(text.contains(r#""data": "3": "3" "a": "${N} $$ demo" "b": "<S> at <API_ADDRESS>""#), "{text}");
    assert!(text.contains(r#""rest": - 0644 - "0644" - yes - 1.10 - null - "--" - {} -   - [] - "a b""#), "{text}");
    assert!(object.has_placeholder);
}

#[test]
fn a_manifest_without_values_is_no_template() {
    let object = object(&named("v1", "ConfigMap", "data: { a: '${NOT_OURS} $${X}' }"), "");
    assert_eq!(read(&object)["data"]["a"], "${NOT_OURS} $${X}");
}

#[test]
fn the_digest_follows_the_object_and_not_its_file_or_layout() {
    let digest =
        |file: &str, text: &str| objects_of(file, &[(&format!("site/{file}"), text)]).unwrap().remove(0).digest;
    let block = named("v1", "ConfigMap", "data:\n  a: b\n  c: d\n");
    let flow = "# moved\n{ data: { c: d, a: b }, kind: ConfigMap, metadata: { uid: x, name: a }, apiVersion: v1 }";
    assert_eq!(digest("a.yaml", &block), digest("b.yaml", flow));
    assert_ne!(digest("a.yaml", &block), digest("a.yaml", &block.replace("c: d", "c: e")));
}

#[test]
fn an_object_is_the_same_under_another_api_version_or_with_its_default_namespace() {
    let first = named("autoscaling/v1", "HorizontalPodAutoscaler", "");
    let copy = first.replace("/v1", "/v2").replace("name: a", "name: a, namespace: default");
    let Err(refusal) = objects_of("m", &[("site/m/a.yaml", &first), ("site/m/b.yaml", &copy)]) else { panic!() };
    let expected = "HorizontalPodAutoscaler a in m/b.yaml: it is also defined in m/a.yaml, line 1";
    assert_eq!(refusal.errors[0].message, expected);
}

#[test]
fn objects_are_ordered_by_what_needs_what_and_lists_are_unpacked() {
    let kinds = [
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
        ("example.test/v1", "Widget"),
        ("helm.cattle.io/v1", "HelmChart"),
        ("apps/v1", "Deployment"),
        ("v1", "Secret"),
        ("v1", "Namespace"),
    ];
    let items =
        kinds.map(|(version, kind)| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "a" } }));
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string();
    let objects = objects_of("a.json", &[("site/a.json", &list)]).unwrap();
    assert!(objects.iter().map(|it| &*it.id().kind).eq(kinds.iter().rev().map(|(_, kind)| *kind)));
}

#[test]
fn a_failed_upgrade_of_a_chart_is_retried_unless_the_user_says_otherwise() {
    let policy =
        |spec| read(&object(&named("helm.cattle.io/v1", "HelmChart", spec), ""))["spec"]["failurePolicy"].clone();
    assert_eq!([policy("spec: { chart: a }"), policy("spec: { failurePolicy: abort }")], ["retry", "abort"]);
}

#[test]
fn a_diff_hides_the_values_of_a_secret_and_of_fields_that_had_one() {
    let changes = |object: Object, live: Value| object.changes(live, read(&object)).iter().join("; ");
    let secret = object(&named("v1", "Secret", "stringData: { password: new }"), "");
    let mut live = read(&secret);
    assert_eq!((&live["data"]["password"], &live["stringData"]), (&json!("bmV3"), &Value::Null));
    live["data"]["password"] = "b2xk".into();
    assert_eq!(changes(secret, live), "data.password changes");

    let with_secret = object(&named("v1", "ConfigMap", "data: { a: '${S}', b: x }"), ", values: { S: { env: UNSET } }");
    let without = object(&named("v1", "ConfigMap", "data: { a: public, b: z }"), "");
    assert_eq!(changes(without, read(&with_secret)), "data.a changes; data.b x → z");
}

#[test]
fn only_what_waiting_cannot_cure_is_refused_at_once() {
    let (built_in, custom) =
        (object(&named("apps/v1", "Deployment", ""), ""), object(&named("a.test/v1", "Widget", ""), ""));
    let cure = |object, status, message: &str| {
        Refusal::of(object, &Response { status, body: json!({ "message": message }).to_string() }).cure
    };
    assert_eq!(cure(&built_in, 422, "spec.replicas: Invalid value"), Cure::Nothing);
    assert_eq!(cure(&built_in, 500, "failed to create typed patch object: .spek"), Cure::Nothing);
    assert_eq!(cure(&built_in, 404, "namespaces \"shop\" not found"), Cure::AnotherObject);
    assert_eq!(cure(&built_in, 500, "failed calling webhook"), Cure::Time);
    assert_eq!(cure(&custom, 422, "spec.size: Invalid value"), Cure::AnotherObject);
}

#[test]
fn the_apis_refusal_of_a_secret_quotes_none_of_it() {
    let secret = object(&named("v1", "Secret", "data: { a: hunter2 }"), "");
    let body = json!({ "message": "illegal base64 data: hunter2" }).to_string();
    assert!(!Refusal::of(&secret, &Response { status: 400, body }).reason.contains("hunter2"));
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.chars().map(|c| format!("\\U{:08x}", u32::from(c))).join(""))
}

const ANY_VALUE: &str = r#"(\$\{V\}|\n---\n|: |[ -~\t\n\r\x7f\u{85}\u{2028}é😀]){0,24}"#;

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_stays_text(value in ANY_VALUE) {
        let manifest = named("v1", "ConfigMap", "data:\n  a: ${V}\n  b: |\n    x ${V}\n");
        let data = &read(&object(&manifest, &format!(", values: {{ V: {} }}", quoted(&value))))["data"];
        prop_assert_eq!(data, &json!({ "a": value, "b": format!("x {value}\n") }));
    }

    #[test]
    fn any_value_stays_one_value_in_a_charts_values(value in ANY_VALUE) {
        let spec = "spec:\n  valuesContent: |\n    password: ${V}\n    url: 'db://${V}'\n    replicas: 2\n";
        let chart = object(&named("helm.cattle.io/v1", "HelmChart", spec), &format!(", values: {{ V: {} }}", quoted(&format!("#{value}"))));
        let values: Value = serde_yaml::from_str(read(&chart)["spec"]["valuesContent"].as_str().unwrap()).unwrap();
        prop_assert_eq!(values, json!({ "password": format!("#{value}"), "url": format!("db://#{value}"), "replicas": 2 }));
    }
}
