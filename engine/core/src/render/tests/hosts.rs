//! The proxy, the mirrors and manifests with values.

use super::*;

const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

/// A node's files, by their last name, where the cluster's file names others.
fn files_beside(more: &str, beside: &[(&str, &str)], node: &str) -> BTreeMap<String, String> {
    let (mut blueprint, nothing) = (blueprint(""), Inventory::default());
    blueprint.cluster = spec::tests::from_files(&format!("{FILE}{more}"), beside);
    let files = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap().files(blueprint.node(node).unwrap());
    let by_name = |ManagedFile { file, .. }| (file.path.rsplit('/').next().unwrap().to_owned(), file.contents);
    files.unwrap().with_placeholders().into_iter().map(by_name).collect()
}

fn filled(body: &str, values: &str) -> String {
    let more = format!("manifests: [{{ path: app.yaml, values: {values} }}]");
    let manifest = format!("apiVersion: v1\nkind: ConfigMap\n{body}");
    let files = files_beside(&more, &[("site/app.yaml", &manifest)], "demo-server-1");
    files.into_iter().find(|(name, _)| name.starts_with("user-app")).unwrap().1
}

#[test]
fn no_proxy_is_completed_and_the_url_is_a_placeholder_offline() {
    let files =
        files("proxy: { url: 'http://me:pw@proxy:3128', no_proxy: ['a.org, 10.0.0.0/8', localhost] }", "demo-pool-1");
    assert_eq!(
        files["rke2-agent"],
        "HTTP_PROXY='<proxy URL>'\nHTTPS_PROXY='<proxy URL>'\nNO_PROXY='localhost,127.0.0.1,127.0.0.0/8,169.254.169.254,\
         .svc,.cluster.local,192.168.42.0/24,10.42.0.0/16,10.43.0.0/16,192.168.42.4,a.org,10.0.0.0/8'\n"
    );
}

#[test]
fn a_mirror_serves_rke2_and_the_providers_charts() {
    let chart = |files: &BTreeMap<String, String>| {
        read(files.iter().find(|(name, _)| name.starts_with("rke2w-chart-")).unwrap().1)["spec"].clone()
    };
    let more = "mirror: { rke2: 'https://m/rke2/', images: true, charts: 'https://m/charts', ca_file: ca.pem }";
    let mirrored = files_beside(more, &[("site/ca.pem", PEM)], "demo-server-1");
    assert!(mirrored["egress.conf"].ends_with(
        "RKE2_MIRROR='https://m/rke2'\nRKE2_MIRROR_CA='/etc/rke2w/mirror-ca.pem'\nRKE2_MIRROR_IMAGES='yes'\n"
    ));
    assert!(mirrored["mirror-ca.pem"] == PEM && mirrored.contains_key("install-images"));
    assert_eq!([&chart(&mirrored)["repo"], &chart(&mirrored)["repoCA"]], ["https://m/charts", PEM]);

    let in_registry = chart(&files("mirror: { charts: 'oci://m/charts' }", "demo-server-1"));
    assert!(
        in_registry["chart"].as_str().unwrap().starts_with("oci://m/charts/sample-")
            && in_registry.get("repo").is_none()
    );

    let prebuilt = files("image_prebuilt: true\nmirror: { rke2: 'https://m', images: true }", "demo-pool-1");
    assert!(prebuilt["egress.conf"].contains("RKE2_MIRROR='https://m'"), "an upgrade downloads from there");
}

#[test]
fn partitions_must_fit_the_boot_disk() {
    let pool = |root| {
        format!(
            "  - {{ name: b, flavor: a2-ram4-disk20-perf1, partitions: {{ root: {root}, extra: [{{ name: a }}] }} }}"
        )
    };
    blueprint(&pool(19));
    assert_eq!(refusals(&pool(20)), ["the partitions need 21 GiB, and the boot disk has 20"]);
}

#[test]
fn a_document_in_flow_style_does_not_start_with_its_brace() {
    let pushed = |manifest: &str| {
        let files = files_beside("manifests: app.yaml", &[("site/app.yaml", manifest)], "demo-server-1");
        files.into_iter().find(|(name, _)| name.starts_with("user-app")).unwrap().1
    };
    let (flow, json) = ("{apiVersion: v1, kind: List}\n", "{\"apiVersion\": \"v1\", \"kind\": \"List\"}\n");
    for readable in [json.to_owned(), format!("---\n{flow}---\n{json}"), format!("# mine\n{flow}")] {
        assert_eq!(pushed(&readable), readable);
    }
    let comment = "# This line makes RKE2 read the document as YAML.\n";
    assert_eq!(pushed(&format!("{flow}---\n\n {flow}")), format!("{comment}{flow}---\n{comment}\n {flow}"));
}

#[test]
fn values_are_filled_in_and_all_else_keeps_its_type() {
    let body = "data:\n  ${N}: ${N}\n  a: $${N} $$ ${CLUSTER_NAME}\n  b: ${S} at ${API_ADDRESS}\n\
                rest: [0644, '0644', yes, 1.10, ~, --, {}, [[]], a b]\n---\n---\n{ apiVersion: v1, kind: List }";
    let text = filled(body, "{ N: 3, S: { env: UNSET } }").replace("\n  ", " ");
    assert_eq!(
        text,
        r#"---
"apiVersion": v1
"kind": ConfigMap
"data": "3": "3" "a": "${N} $$ demo" "b": "<manifest secret> at <API address>"
"rest": - 0644 - "0644" - yes - 1.10 - null - "--" - {} -   - [] - "a b"
---
"apiVersion": v1
"kind": List
"#
    );
}

#[test]
fn a_manifest_without_values_is_untouched() {
    let manifest = "apiVersion: v1 # ${NOT_OURS}\nkind: '$${X}'\n";
    let files = files_beside("manifests: [{ path: app.yaml }]", &[("site/app.yaml", manifest)], "demo-server-1");
    assert!(files.values().any(|text| text == manifest));
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_stays_text(value in r#"(\$\{V\}|\n---\n|[ -~\t\n\r\x7f\u{85}\u{2028}é😀]){0,24}"#) {
        let written = value.chars().map(|c| format!("\\U{:08x}", u32::from(c))).join("");
        let text = filled("data:\n  a: ${V}\n  b: |\n    x ${V}\n", &format!("{{ V: \"{written}\" }}"));
        let data = &read(&text)["data"];
        prop_assert_eq!([&data["a"], &data["b"]], [&Value::from(value.as_str()), &Value::from(format!("x {value}\n"))]);
    }
}
