use rke2w_sdk::driver::{Credential, Services};
use rke2w_sdk::resources::Owner;

use super::*;

fn context() -> AddonContext {
    AddonContext {
        owner: Owner { cluster_id: "aaaaaaaaaaaa".into(), cluster_name: "demo".into() },
        kubernetes_minor: 37,
        endpoint: "https://cloud.test/v3".into(),
        region: "dc3-a".into(),
        ca_certificates: Some("PEM".into()),
        insecure: false,
        proxy_secret: None,
        credential: Some(Credential { id: "app".into(), secret: "s3cret#\"".into() }),
        network: Some("net/sub".into()),
        external_network: Some("ext".into()),
        services: Services { volumes: true, load_balancers: true, buckets: true },
        load_balancer_settings: Vec::new(),
        storage_classes: None,
        volume_snapshots: true,
        zonal_volumes: false,
        volume_type: Some("fast".into()),
        servers: 3,
        server_labels: vec![("node-role.kubernetes.io/control-plane".into(), "true".into())],
        server_tolerations: vec![Toleration { key: Some("CriticalAddonsOnly".into()), value: None, effect: None }],
        agent_tolerations: vec![Toleration { key: Some("team".into()), value: Some("db".into()), effect: None }],
    }
}

fn values(context: &AddonContext) -> [Value; 2] {
    let charts = supply(context).unwrap().charts;
    [0, 1].map(|index| serde_json::from_str(&charts[index].values).unwrap())
}

#[test]
fn the_controller_needs_no_further_setting_for_a_balancer() {
    let conf = r#"[Global]
auth-url = "https://cloud.test/v3"
region = "dc3-a"
application-credential-id = "app"
application-credential-secret = "s3cret#\""
ca-file = "/etc/config/ca.pem"

[Metadata]
search-order = "configDrive,metadataService"

[LoadBalancer]
network-id = "net"
subnet-id = "sub"
floating-network-id = "ext"
create-monitor = "true"
manage-security-groups = "false"
"#;
    assert_eq!(
        supply(&context()).unwrap().secrets[0].entries,
        [("cloud.conf".into(), conf.into()), ("ca.pem".into(), "PEM".into())]
    );
}

#[test]
fn only_servers_get_the_credential() {
    let addons = supply(&context()).unwrap();
    let files: Vec<_> =
        (addons.files.iter()).map(|file| (file.role, &*file.name, file.contents.contains("s3cret"))).collect();
    assert_eq!(
        files,
        [(Role::Agent, "cloud.conf", false), (Role::Server, "cloud.conf", true), (Role::Server, "ca.pem", false)]
    );
    assert!(addons.charts.iter().all(|chart| !chart.values.contains("s3cret")));
}

#[test]
fn both_charts_have_the_clusters_own_name_and_run_on_servers() {
    let [controller, csi] = values(&context());
    assert_eq!(controller["cluster"]["name"], "demo-aaaaaaaaaaaa");
    assert_eq!(csi["clusterID"], "demo-aaaaaaaaaaaa");
    for pods in [&controller, &csi["csi"]["plugin"]["controllerPlugin"]] {
        assert_eq!(pods["nodeSelector"], json!({"node-role.kubernetes.io/control-plane": "true"}));
        assert_eq!(pods["tolerations"][0]["key"], "CriticalAddonsOnly");
    }
}

#[test]
fn cinder_hears_of_a_nodes_zone_only_where_volumes_are_zonal() {
    for zonal_volumes in [false, true] {
        let context = AddonContext { zonal_volumes, ..context() };
        let [_, csi] = values(&context);
        assert_eq!(csi["csi"]["plugin"]["extraArgs"].is_null(), zonal_volumes);
        let conf = &supply(&context).unwrap().files[0].contents;
        assert_eq!(conf.contains("ignore-volume-az"), !zonal_volumes);
    }
}

/// Each class's name, default mark, policy and parameters.
fn classes_of(context: &AddonContext) -> Vec<String> {
    let [_, csi] = values(context);
    let documents = csi["storageClass"]["custom"].as_str().unwrap().split("---\n").skip(1);
    let describe = |class: Value| {
        let is_default = class["metadata"]["annotations"].as_object().unwrap().values().next().unwrap();
        format!("{} {is_default} {} {}", class["metadata"]["name"], class["reclaimPolicy"], class["parameters"])
    };
    documents.map(|document| describe(serde_json::from_str(document).unwrap()).replace('"', "")).collect()
}

#[test]
fn the_default_class_retains_and_has_the_clusters_type() {
    assert_eq!(
        classes_of(&context()),
        [
            "csi-cinder-retain true Retain {type:fast}",
            "csi-cinder-delete false Delete {type:fast}",
            "csi-cinder-snapshot true null {force-create:true}",
        ]
    );
}

#[test]
fn the_users_classes_replace_the_defaults() {
    let slow = StorageClass { name: "slow".into(), volume_type: Some("hdd".into()), retain: false, is_default: true };
    let context = AddonContext { storage_classes: Some(vec![slow]), volume_snapshots: false, ..context() };
    assert_eq!(classes_of(&context), ["slow true Delete {type:hdd}"]);
}

#[test]
fn the_node_plugin_tolerates_what_agents_have() {
    let [_, csi] = values(&context());
    let expected = json!([{"key": "team", "operator": "Equal", "value": "db", "effect": ""}]);
    assert_eq!(csi["csi"]["plugin"]["nodePlugin"]["tolerations"], expected);
}

#[test]
fn a_balancer_setting_replaces_ours_and_a_typo_is_refused() {
    let with =
        |key: &str| supply(&AddonContext { load_balancer_settings: vec![(key.into(), "false".into())], ..context() });
    let conf = with("create-monitor").unwrap().secrets.remove(0).entries.remove(0).1;
    assert!(conf.ends_with("create-monitor = \"false\"\n") && conf.matches("create-monitor").count() == 1);
    assert!(with("create-monitors").err().unwrap().message.contains("no setting `create-monitors`"));
}

#[test]
fn balancers_are_private_with_no_external_network_and_off_on_a_public_one() {
    let on = |network: &str| {
        let context = AddonContext { network: Some(network.into()), external_network: None, ..context() };
        cloud_conf::load_balancer(&context).unwrap()
    };
    assert!(on("net/sub").contains("subnet-id = \"sub\"\ninternal-lb = \"true\"\n"), "{}", on("net/sub"));
    assert_eq!(on("public"), "[LoadBalancer]\nenabled = \"false\"\n");
}

#[test]
fn a_cloud_without_octavia_or_cinder_still_initialises_nodes() {
    let addons = supply(&AddonContext {
        services: Services { volumes: false, load_balancers: false, buckets: false },
        ..context()
    });
    let Addons { charts, secrets, files, .. } = addons.unwrap();
    assert_eq!((charts.len(), files.len()), (1, 0));
    assert!(secrets[0].entries[0].1.ends_with("[LoadBalancer]\nenabled = \"false\"\n"));
}

#[test]
fn a_new_credential_replaces_both_controllers_pods() {
    let marks = |secret: &str| {
        let credential = Some(Credential { id: "app".into(), secret: secret.into() });
        let [controller, csi] = values(&AddonContext { credential, ..context() });
        [controller["podAnnotations"].clone(), csi["csi"]["plugin"]["controllerPlugin"]["podAnnotations"].clone()]
    };
    assert_eq!(marks("old"), marks("old"));
    assert!(marks("old").iter().zip(&marks("new")).all(|(old, new)| old != new));
}

#[test]
fn a_newer_kubernetes_gets_the_newest_chart() {
    assert_eq!(chart_version(35), Ok("2.35.0"));
    assert_eq!(chart_version(40), chart_version(37));
    assert!(chart_version(34).unwrap_err().message.contains("1.34"));
}

#[test]
fn both_controllers_take_the_proxy_from_its_secret() {
    let [controller, csi] = values(&AddonContext { proxy_secret: Some("proxy-1".into()), ..context() });
    let https =
        json!({"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy-1", "key": "HTTPS_PROXY"}}});
    for variables in [&controller["extraEnv"], &csi["csi"]["plugin"]["extraEnv"]] {
        assert!(variables.as_array().unwrap().contains(&https));
    }
    assert!(values(&context()).iter().all(|values| !values.to_string().contains("PROXY")));
}

fn with_settings(settings: &[(&str, &str)]) -> AddonContext {
    let load_balancer_settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    AddonContext { load_balancer_settings, ..context() }
}

#[test]
fn both_addons_get_the_interface_even_with_no_load_balancers() {
    for load_balancers in [true, false] {
        let services = Services { volumes: true, load_balancers, buckets: false };
        let addons = supply(&AddonContext { services, ..with_settings(&[(ENDPOINT_TYPE, "internal")]) }).unwrap();
        for conf in [&addons.secrets[0].entries[0].1, &addons.files[1].contents] {
            let (global, rest) = conf.split_once("[Metadata]").unwrap();
            assert!(global.contains("os-endpoint-type = \"internal\"\n") && !rest.contains(ENDPOINT_TYPE), "{conf}");
        }
    }
    assert!(supply(&with_settings(&[(ENDPOINT_TYPE, "inside")])).err().unwrap().message.contains("not an interface"));
}

#[test]
fn ovn_brings_its_method_and_admits_the_clients_only_in_a_cluster_that_was_created_so() {
    let ending = |settings: &[(&str, &str)]| {
        let conf = cloud_conf::load_balancer(&with_settings(settings)).unwrap();
        conf.split_once("create-monitor = \"true\"\n").unwrap().1.replace('"', "").replace('\n', "; ")
    };
    let (ovn, defaults) = (("lb-provider", "ovn"), (OVN_DEFAULTS, "true"));
    assert_eq!(
        ending(&[ovn, defaults]),
        "manage-security-groups = true; lb-method = SOURCE_IP_PORT; lb-provider = ovn; "
    );
    assert!(ending(&[ovn, defaults, ("lb-method", "SOURCE_IP")]).ends_with("ovn; lb-method = SOURCE_IP; "));
    assert_eq!(ending(&[ovn]), "manage-security-groups = false; lb-provider = ovn; ");
    assert_eq!(ending(&[defaults]), ending(&[]));
}
