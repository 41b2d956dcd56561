use std::collections::BTreeSet;

use serde_json::json;

use super::{imported, zifeo, zifeo_with};

/// The end-to-end tests' roots, which between them set nearly every input of the modules.
const ROOTS: [(&str, &str); 5] = [
    ("main.tf", include_str!("../../../tests/e2e/import/roots/zifeo-v5/main.tf")),
    ("main.tf", include_str!("../../../tests/e2e/import/roots/zifeo-v6/main.tf")),
    ("main.tf", include_str!("../../../tests/e2e/import/roots/remche/main.tf")),
    ("main.tf", include_str!("../../../tests/e2e/import/roots/proxmox/main.tf")),
    ("cluster.tfvars", include_str!("../../../tests/e2e/import/roots/kubespray/cluster.tfvars")),
];

#[test]
fn no_input_is_dropped_in_silence() {
    let mut tried = 0;
    for (name, root) in ROOTS {
        let before = imported(&[(name, root)]);
        assert!(!before.all_text().contains("does not know"), "{:#?}", before.notes);
        let lines: Vec<_> = root.lines().collect();
        for (number, line) in lines.iter().enumerate() {
            let Some((key, value)) = line.split_once(" = ") else { continue };
            let key = key.trim();
            if value.ends_with(['{', '[', '('])
                || value.starts_with("<<")
                || ["source", "version", "node_config"].contains(&key)
            {
                continue;
            }
            // A value that only a cloud knows must show, as a placeholder or in a note.
            let changed = format!("{key} = data.some.thing");
            let root = [&lines[..number], &[changed.as_str()], &lines[number + 1..]].concat().join("\n");
            let Ok(after) = super::attempt(&[(name, &root)]) else { continue };
            let is_listed = after.notes.iter().any(|note| note.input.ends_with(key));
            assert!(is_listed || after.all_text().contains("data.some.thing"), "line {}: {line}", number + 1);
            tried += 1;
        }
    }
    assert!(tried > 200, "{tried}");
}

#[test]
fn an_unknown_input_is_listed_at_any_depth() {
    let draft =
        imported(&[("main.tf", &zifeo_with("forked = 1", "gpu = { enabled = true, driver = { beta = true } }"))]);
    let unknown = draft.notes.iter().filter(|note| note.reason.contains("does not know")).map(|note| &*note.input);
    assert_eq!(BTreeSet::from_iter(unknown), ["module.k8s.forked", "module.k8s.agents[0].gpu.driver.beta"].into());
}

#[test]
fn the_defaults_follow_the_modules_version() {
    for (inputs, resolver, has_hubble) in [
        (r#"version = "~> 4.1""#, "1.1.1.1", true),
        ("ff_native_backup = true", "1.1.1.1", true),
        (r#"version = "6.0.0""#, "9.9.9.9", false),
        (r#"version = ">= 4""#, "9.9.9.9", false),
    ] {
        let cluster = imported(&[("main.tf", &zifeo(inputs))]).cluster;
        assert_eq!(cluster["network"]["dns_servers"][0], resolver, "{inputs}");
        assert_eq!(cluster["cilium_values"]["hubble"].is_object(), has_hubble, "{inputs}");
    }
}

#[test]
fn the_auth_url_tells_the_provider() {
    for (url, provider, region) in [
        ("https://api.pub1.infomaniak.cloud/identity", "infomaniak", None),
        ("https://api.pub2.infomaniak.cloud/identity", "infomaniak", Some("dc4-a")),
        ("https://auth.cloud.ovh.us/v3", "ovh", None),
        ("https://keystone.example.com/auth.cloud.ovh.net", "openstack", None),
    ] {
        let cluster = imported(&[("main.tf", &zifeo(&format!("identity_endpoint = \"{url}\"")))]).cluster;
        assert_eq!((cluster["provider"].as_str(), cluster["region"].as_str()), (Some(provider), region));
    }
}

#[test]
fn snapshots_go_where_they_went() {
    let none = r#"s3_backup = { endpoint = "", bucket = "", access_key = "", access_secret = "" }"#;
    let own = r#"s3_backup = { endpoint = "s3.example.com", bucket = "etcd" }"#;
    let store = r#"object_store_endpoint = "swift.example.com""#;
    let bucket = json!({ "s3": { "endpoint": "https://s3.example.com", "bucket": "etcd" } });
    for (inputs, expected) in [
        (vec![none], json!({ "object_store": false })),
        (vec![own], bucket.clone()),
        (vec![own, store], json!({ "object_store": true })),
        (vec![own, store, "ff_native_backup = false"], bucket),
    ] {
        assert_eq!(
            imported(&[("main.tf", &zifeo(&inputs.join("\n")))]).cluster["etcd_snapshots"],
            expected,
            "{inputs:?}"
        );
    }
}

#[test]
fn servers_that_differ_stay_apart() {
    let servers =
        r#"[for name, flavor in { cp-1 = "s", cp-2 = "m", cp-3 = "s" } : { name = name, flavor_name = flavor }]"#;
    let root = zifeo("").replace(r#"[{ name = "server", flavor_name = "small" }]"#, servers);
    assert_eq!(
        imported(&[("main.tf", &root)]).cluster["servers"],
        json!([
            { "name": "cp", "count": 2, "flavor": "s", "placement": "apart" },
            { "name": "cp2", "count": 1, "flavor": "m", "placement": "apart" },
        ])
    );
}

#[test]
fn missing_ssh_access_is_a_placeholder() {
    let draft = imported(&[("main.tf", &zifeo("").replace(r#"["198.51.100.0/24"]"#, "null"))]);
    assert_eq!(draft.blanks().into_iter().map(|(key, _)| key).collect::<Vec<_>>(), ["access.ssh[0]"]);
}

#[test]
fn a_template_that_rke2w_would_fill_in_otherwise_is_a_placeholder() {
    let manifest = |template: &str, values: &str| {
        let root = zifeo(&format!(r#"manifests = {{ "a.yaml" = templatefile("a.tpl", {values}) }}"#));
        imported(&[("main.tf", &root), ("a.tpl", template)]).cluster["manifests"][0].clone()
    };
    for (template, values) in [("a: ${l}", r#"{ l = jsonencode(["a"]) }"#), ("a: $${HOME}", "{}"), ("a: %%{x}", "{}")] {
        assert!(manifest(template, values).to_string().contains("<fill in:"), "{template}");
    }
    assert_eq!(
        manifest("a: ${password}", "{ password = random_password.it.result }"),
        json!({ "path": "./a.tpl", "values": { "password": { "env": "MANIFEST_A_PASSWORD" } } })
    );
}

#[test]
fn a_manifest_is_not_left_out_for_its_name_alone() {
    let root = zifeo(r#"manifests = { "cloud-controller-alerts.yaml" = file("a.yaml") }"#);
    assert_eq!(
        imported(&[("main.tf", &root), ("a.yaml", "kind: Namespace")]).cluster["manifests"],
        json!(["./a.yaml"])
    );
}

#[test]
fn a_mirror_with_no_endpoint_is_kept() {
    let root = zifeo(r#"registries = { mirrors = { "*" = { endpoint = [] } } }"#);
    assert_eq!(imported(&[("main.tf", &root)]).cluster["registries"], json!({ "mirrors": { "*": {} } }));
}

#[test]
fn rke2s_own_configuration_adds_to_the_inputs_or_says_what_it_replaces() {
    let agents =
        r#"rke2_config = yamlencode({ kubelet-arg = "a=1", "kubelet-arg+" = ["b=2"], "node-label+" = "c=3" })"#;
    let root = zifeo_with("backup_retention = 20", agents)
        .replace(r#"flavor_name = "small""#, r#"flavor_name = "small", rke2_config = "etcd-snapshot-retention: 3""#);
    let draft = imported(&[("main.tf", &root)]);
    assert_eq!(draft.cluster["agents"][0]["rke2_config"], json!({ "kubelet-arg": ["a=1", "b=2"] }));
    assert_eq!(draft.cluster["agents"][0]["labels"], json!({ "c": "3" }));
    assert!(draft.all_text().contains("`etcd_snapshots.retention` 3 for the whole cluster, in place of 20"));
}
