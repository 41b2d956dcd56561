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

/// The least of remche's module for OpenStack, with these inputs.
fn remche(inputs: &str) -> String {
    format!(
        "module \"k8s\" {{\n source = \"remche/rke2/openstack\"\n public_net_name = \"a\"\n flavor_name = \"b\"\n {inputs}\n}}"
    )
}

const SSH_RULE: &str = r#"secgroup_rules = [{ source = "0.0.0.0/0", protocol = "tcp", port = 22 }]"#;

fn blanks(files: &[(&str, &str)]) -> Vec<String> {
    imported(files).blanks().into_iter().map(|(key, _)| key).collect()
}

#[test]
fn only_what_the_root_itself_opens_to_the_world_is_open() {
    let by_default = imported(&[("main.tf", &remche(""))]);
    assert!(!by_default.cluster.to_string().contains("0.0.0.0"));
    assert_eq!(by_default.blanks()[0].0, "access.ssh[0]");
    assert_eq!(
        imported(&[("main.tf", &remche(SSH_RULE))]).cluster["access"],
        json!({ "ssh": ["0.0.0.0/0"], "api": [] })
    );

    let (name, kubespray) = ROOTS[4];
    assert!(blanks(&[(name, &kubespray.replace("api_server_whitelist", "#"))]).contains(&"access.api".to_owned()));
}

#[test]
fn a_proxmox_root_lacks_addresses_and_a_place_for_snapshots() {
    let servers_alone = ROOTS[3].1.split("module \"workers\"").next().unwrap();
    assert_eq!(
        blanks(&[("main.tf", servers_alone)]),
        ["access.ssh[0]", "network.vip", "network.addresses[3]", "etcd_snapshots.object_store"]
    );
    let with_bucket = ROOTS[3].1.replace("write_kubeconfig   = true", "rke2_config_file = \"s3.yaml\"");
    let s3 = "{ etcd-s3: true, etcd-s3-bucket: a, etcd-s3-access-key: b, etcd-s3-secret-key: c }";
    assert_eq!(blanks(&[("main.tf", &with_bucket), ("s3.yaml", s3)]), ["access.ssh[0]", "network.vip"]);
    assert_eq!(blanks(&[ROOTS[4]]), ["etcd_snapshots.object_store"]);
}

#[test]
fn a_name_with_accents_is_a_placeholder_however_it_is_encoded() {
    for name in ["Z\u{fc}rich", "Zu\u{308}rich"] {
        assert_eq!(blanks(&[("main.tf", &zifeo("").replace("shop", name))]), ["name"]);
    }
}

#[test]
fn a_file_that_the_new_nodes_would_lack_is_a_placeholder() {
    let config = "audit-policy-file: /etc/rancher/rke2/audit.yaml\nresolv-conf: /etc/resolv.conf";
    let root = remche(&format!("{SSH_RULE}\nrke2_config = file(\"rke2.yaml\")"));
    assert_eq!(blanks(&[("main.tf", &root), ("rke2.yaml", config)]), ["servers[0].rke2_config.audit-policy-file"]);
}

#[test]
fn a_root_that_configures_ingress_nginx_has_to_choose_a_controller() {
    let with = |inputs: &str, chart: &str| {
        let manifest = format!("kind: HelmChartConfig\nmetadata: {{ name: {chart} }}");
        blanks(&[("main.tf", &remche(&format!("{SSH_RULE}\n{inputs}"))), ("m/a.yaml", &manifest)])
    };
    let folder = r#"manifests_path = "./m""#;
    for inputs in [folder, r#"manifests_gzb64 = { a = base64gzip(file("m/a.yaml")) }"#] {
        assert_eq!(with(inputs, "rke2-ingress-nginx"), ["rke2_config.ingress-controller"]);
    }
    assert_eq!(with(folder, "other"), [""; 0]);
    assert_eq!(with(&format!("{folder}\nrke2_config = \"ingress-controller: none\""), "rke2-ingress-nginx"), [""; 0]);
}

#[test]
fn each_form_of_a_registrys_login_is_kept_and_never_printed() {
    let configs = r#"a = { auth = { auth = "never-printed" } }, b = { auth = { identity_token = "never-printed" } }"#;
    let draft = imported(&[("main.tf", &zifeo(&format!("registries = {{ configs = {{ {configs} }} }}")))]);
    assert_eq!(
        draft.cluster["registries"]["configs"],
        json!({
            "a": { "auth": { "auth": { "env": "REGISTRY_A_AUTH" } } },
            "b": { "auth": { "token": { "env": "REGISTRY_B_TOKEN" } } },
        })
    );
    assert!(!draft.all_text().contains("never-printed"));
}
