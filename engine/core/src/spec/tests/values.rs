//! Good files, in the forms that people write, and the values that they give.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::{BASE, FakeComputer, KEY, from_text};
use crate::cloud::OptionValue;
use crate::spec::{Cluster, Origin, Package, Pool, Rke2Version, Zones};

fn with(extra: &str) -> Cluster {
    from_text(&format!("{BASE}{extra}\n"))
}

fn agents(extra: &str) -> Pool {
    with(extra).pools.pop().unwrap()
}

fn settings(yaml: &str) -> String {
    format!("{:#?}", Cluster { origin: Origin::default(), ..from_text(yaml) })
}

#[test]
fn defaults() {
    let cluster = with("");
    assert_eq!(cluster.nodes().map(|node| node.0).collect_vec(), ["demo-server-1", "demo-pool-1"]);
    assert_eq!(cluster.access.api, cluster.access.ssh);
    let network = &cluster.network;
    assert_eq!(
        format!(
            "{} {} {} {}",
            network.own_subnet().unwrap(),
            network.vip.unwrap(),
            network.pod_cidr,
            network.service_cidr
        ),
        "192.168.42.0/24 192.168.42.4 10.42.0.0/16 10.43.0.0/16"
    );
    assert_eq!(with("network: { subnet: 10.0.0.16/28 }").network.vip.unwrap().to_string(), "10.0.0.20");
    let timeouts = with("timeouts: { ssh: 1h30m }").timeouts;
    assert_eq!(
        [timeouts.cloud, timeouts.ssh, timeouts.prepare, timeouts.ready],
        [10, 90, 20, 15].map(Duration::from_mins)
    );
}

#[test]
fn sloppy_files_equal_the_clean_one() {
    let merged = "x-a: &a { flavor: large, name: other }\nx-b: &b { flavor: other }\n";
    for sloppy in [
        format!("\u{feff}{}", BASE.replace('\n', "\r\n")),
        format!("# comment\n---\n{BASE}...\n---\n"),
        format!(
            "{BASE}    count: '1'\n    labels:\n    taints: []\n    gpu: {{ enabled: no }}\n  -\nregion: ''\nssh: ~\n"
        ),
        format!("{BASE}network: {{ vip: , external: null }}\nrke2_config:\n  debug:\n"),
        format!("{merged}{}", BASE.replace("flavor: large", "<<: [*a, *b]")),
        BASE.replace("[198.51.100.0/24]", "198.51.100.0/24").replace("- name: pool", "  name: pool"),
    ] {
        assert_eq!(settings(&sloppy), settings(BASE), "{sloppy}");
    }
    assert_eq!(settings(&BASE.replace(".0/24", ".7")), settings(&BASE.replace(".0/24", ".7/32")));
}

#[test]
fn sizes() {
    for (size, gib) in [("20", 20), ("'20'", 20), ("20Gi", 20), ("20GB", 20), ("20 GiB", 20), ("2Ti", 2048)] {
        assert_eq!(agents(&format!("    boot_volume: {{ size: {size} }}")).boot_volume.unwrap().size_gib, gib);
    }
}

#[test]
fn text_stays_text() {
    let pool = agents("    labels: { a: yes, b: 0755, c: 1.10, d: null, node.kubernetes.io/e: '' }");
    assert_eq!(pool.labels.values().collect_vec(), ["yes", "0755", "1.10", "null", ""]);
    let options =
        agents("    provider_options: { a: 1:30, b: 0755, c: '7', d: 7 }\nprovider_options: { d: 1, e: true, f: [1] }");
    let text = |text: &str| OptionValue::Text(text.into());
    let (number, flag, list) = (OptionValue::Number(7), OptionValue::Flag(true), OptionValue::Texts(vec!["1".into()]));
    assert_eq!(
        options.provider_options.into_values().collect_vec(),
        [text("1:30"), text("0755"), text("7"), number, flag, list]
    );
}

#[test]
fn pools_inherit_and_override() {
    let cluster = with(
        "    image: own
    rke2_version: 1.36.4+rke2r1
    rke2_config: { kubelet-arg: b=2, debug: 'false' }
image: shared
rke2_version: v1.37.1+rke2r1
rke2_config: { kubelet-arg: [a=1], debug: true, write-kubeconfig-mode: 0600, v: '9', cluster-domain: a }",
    );
    let pools = cluster.pools.iter().map(|pool| json!([pool.image, pool.rke2_version, pool.rke2_config])).collect_vec();
    let server =
        json!({"kubelet-arg": ["a=1"], "debug": true, "write-kubeconfig-mode": "0600", "v": 9, "cluster-domain": "a"});
    let agent = json!({"kubelet-arg": ["a=1", "b=2"], "debug": false, "v": 9});
    assert_eq!(pools, [json!(["shared", "v1.37.1+rke2r1", server]), json!(["own", "v1.36.4+rke2r1", agent])]);
}

#[test]
fn taints_zones_and_gpus() {
    let pool = agents(
        "  - name: gpu
    flavor: a
    zones: all
    taints: [{ key: a, value: 1, effect: NoSchedule }, 'b:NoExecute']
    gpu: { enabled: true, toolkit_version: 1.10 }",
    );
    assert_eq!(pool.taints.iter().join(" "), "a=1:NoSchedule b:NoExecute");
    assert_eq!((pool.zones, agents("    zones: a").zones), (Zones::All, Zones::Named(vec!["a".into()])));
    let gpu = pool.gpu.unwrap();
    assert_eq!(gpu.driver, Some(Package { name: "nvidia-driver-580".into(), version: None }));
    assert_eq!(gpu.toolkit, Package { name: "nvidia-container-toolkit".into(), version: Some("1.10".into()) });
    assert_eq!(agents("    gpu: { enabled: true, driver: { preinstalled: true } }").gpu.unwrap().driver, None);
}

#[test]
fn versions_compare_by_number() {
    let versions = ["v1.9.0+rke2r1", "v1.36.9+rke2r2", "v1.36.9+rke2r10", "v1.36.10+rke2r1", "v1.37.1+rke2r1"];
    let parsed: Vec<Rke2Version> = serde_json::from_value(json!(versions)).unwrap();
    assert!(parsed.is_sorted());
    assert_eq!(parsed.last(), Some(&Rke2Version::NEWEST));
}

#[test]
fn paths_start_at_the_files_folder() {
    let yaml = format!("{BASE}provider: ./p.wasm\nssh: {{ authorized_keys: [./me.pub, {KEY}] }}");
    let cluster = FakeComputer::with(&yaml, &[("site/me.pub", &format!("\u{feff}# mine\r\n{KEY}\r\n\r\n"))]).cluster();
    assert_eq!(cluster.authorized_keys.iter().join("\n"), KEY);
    assert_eq!(cluster.provider.unwrap(), "site/p.wasm");
}

#[test]
fn any_whitespace_may_stand_between_the_fields_of_a_key() {
    for blanks in ["\t", "   "] {
        assert_eq!(crate::spec::public_keys(&KEY.replace(' ', blanks), "this").unwrap().iter().join(""), KEY);
    }
}

#[test]
fn secrets_are_read_only_on_demand() {
    let read = |source: &str| {
        let yaml = format!("{BASE}cloud_credential: {{ id: a, secret: {source} }}");
        let computer = FakeComputer::with(&yaml, &[("site/secret", "from the file\r\n")]);
        let credential = computer.cluster().cloud_credential.supplied().unwrap().secret.read(&computer);
        credential.map_or_else(|problem| problem.message, |secret| secret.expose().to_owned())
    };
    assert_eq!(read(r"' $#;`\'"), r" $#;`\");
    assert_eq!(read("{ env: SECRET }"), "from the variable");
    assert_eq!(read("{ file: secret }"), "from the file");
    assert_eq!(read("{ env: UNSET }"), "the variable UNSET is empty or not set");
}

#[test]
fn manifests_are_sorted_normalised_and_keep_their_names() {
    let object = "apiVersion: v1\nkind: Namespace\nmetadata: { name: a }\n";
    let files = [
        ("site/m/My_App.v2.yaml", "\u{feff}apiVersion: v1\r\nkind: Namespace\r\nmetadata: { name: a }\r\n"),
        (
            "site/m/a.json",
            "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"Namespace\",\n\t\"metadata\": {\"name\": \"b\"}\n}",
        ),
        ("site/m/sub/a.yml", "# emptied\n---\n"),
        ("site/m/.hidden.yaml", "["),
        ("site/m/README.md", "["),
    ];
    let load = |list: &str| FakeComputer::with(&format!("{BASE}manifests: {list}"), &files).cluster().manifests;
    let all = load("[./m/, m/a.json]");
    assert_eq!(all.iter().map(|manifest| &manifest.file).join(" "), "m/My_App.v2.yaml m/a.json m/sub/a.yml");
    assert_eq!(&*all[0].contents, object);
    assert_eq!(load("m/sub/a.yml"), all[2..]);
}

#[test]
fn origin_finds_the_nearest_setting() {
    let origin = with("    boot_volume:\n      size: 6 # GiB\nimage: a\nprovider_options:\n  x: hunter2").origin;
    let find = |path: &str| origin.place(path).map(|place| (place.line, place.column, place.text.unwrap()));
    assert_eq!(find("agents[0].flavor"), Some((8, 5, "    flavor: large".into())));
    assert_eq!(find("agents[0].boot_volume.size"), Some((10, 7, "      size: 6".into())));
    assert_eq!(find("agents[0].boot_volume.type"), Some((9, 5, "    boot_volume:".into())));
    assert_eq!(find("agents[0].image"), Some((11, 1, "image: a".into())));
    assert_eq!(find("agents[0].provider_options.x"), Some((13, 3, "  x: …".into())));
    assert_eq!(find("agents[0].rke2_version"), Some((7, 5, "  - name: pool".into())));
    assert_eq!(find("network.subnet"), None);
}

#[test]
fn a_charts_values_keep_their_types_and_their_spelling() {
    let values = "{ a: 3, b: 0.5, c: true, d: 'no', e: 0755, f: 1.10, g: '3', h: [x, '', 1:30], i: null }";
    let read = from_text(&format!("{BASE}cilium_values: {values}")).addons.cilium_values;
    let expected = r#"{"a":3,"b":0.5,"c":true,"d":"no","e":"0755","f":"1.10","g":"3","h":["x","","1:30"],"i":null}"#;
    assert_eq!(serde_json::to_string(&read).unwrap(), expected);
}

#[test]
fn config_files_come_before_the_clusters_own_keys() {
    let yaml = format!("{BASE}rke2_config_files: more.yaml\nrke2_config: {{ debug: false, tls-san: b }}");
    let cluster = FakeComputer::with(&yaml, &[("site/more.yaml", "\u{feff}debug: true\r\ntls-san: [a]\r\n")]).cluster();
    let config = |pool: usize| serde_json::to_string(&cluster.pools[pool].rke2_config).unwrap();
    assert_eq!([config(0), config(1)], [r#"{"debug":false,"tls-san":["a","b"]}"#, r#"{"debug":false}"#]);
}

#[test]
fn a_command_that_needs_no_other_file_is_not_stopped_by_a_missing_one() {
    let yaml = format!("{BASE}manifests: gone\nssh: {{ authorized_keys: gone.pub }}\nrke2_config_files: gone.yaml");
    let (computer, mut findings) = (FakeComputer::with(&yaml, &[]), crate::problem::Findings::default());
    assert_eq!(computer.load().1.errors.len(), 3);
    let cluster =
        crate::spec::load("site/cluster.yaml".as_ref(), crate::spec::Depth::FileOnly, &computer, &mut findings);
    assert_eq!((cluster.unwrap().name, findings.errors), ("demo".to_owned(), Vec::new()));
}
