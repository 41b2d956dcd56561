use rke2w_sdk::driver::{Credential, Toleration};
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
        credential: Some(Credential { id: "app".into(), secret: "s3cret#\"".into() }),
        network: Some("net/sub".into()),
        external_network: Some("ext".into()),
        zonal_volumes: false,
        volume_type: Some("fast".into()),
        servers: 3,
        server_labels: vec![("node-role.kubernetes.io/control-plane".into(), "true".into())],
        server_tolerations: vec![Toleration { key: "CriticalAddonsOnly".into(), effect: None }],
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

#[test]
fn one_class_is_the_default_and_has_the_clusters_type() {
    let [_, csi] = values(&context());
    let documents = csi["storageClass"]["custom"].as_str().unwrap().split("---\n").skip(1);
    let defaults: Vec<Value> = documents
        .map(|document| serde_json::from_str::<Value>(document).unwrap())
        .filter(|class| class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true")
        .map(|class| class["parameters"].clone())
        .collect();
    assert_eq!(defaults, [json!({"type": "fast"})]);
}

#[test]
fn a_newer_kubernetes_gets_the_newest_chart() {
    assert_eq!(chart_version(35), Ok("2.35.0"));
    assert_eq!(chart_version(40), chart_version(37));
    assert!(chart_version(34).unwrap_err().message.contains("1.34"));
}
