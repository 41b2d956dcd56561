//! What Exoscale cannot give is refused with no login, and what it can is rendered.

use rke2w_testkit::json::merged;
use serde_json::{Value, json};

use super::cluster;
use crate::harness::{User, files_under};

#[test]
fn validate_refuses_what_exoscale_lacks() {
    let pool = |keys: Value| json!({ "agents": [merged(cluster(1)["agents"][0].take(), &keys)] });
    for (keys, words) in [
        (json!({ "network": { "public": true } }), "each machine has a public address already"),
        (json!({ "network": { "existing": "mine" } }), "`network.existing` is unsupported"),
        (json!({ "network": { "dns_servers": ["192.0.2.53"] } }), "`network.dns_servers` is unsupported"),
        (json!({ "network": { "floating_ip": "203.0.113.9" } }), "the health check of your address"),
        (json!({ "security_groups": false }), "always filters the public side"),
        (json!({ "load_balancers": { "api": true } }), "no load balancer leads to chosen machines"),
        (json!({ "load_balancers": { "ingress": { "http_port": 8080 } } }), "http_port` is unsupported"),
        (json!({ "load_balancers": { "ingress": { "proxy_protocol": true } } }), "proxy_protocol` is unsupported"),
        (json!({ "etcd_snapshots": { "object_store": true } }), "no object store"),
        (json!({ "storage_classes": [{ "name": "fast", "type": "ssd" }] }), "no types"),
        (json!({ "metadata": { "rke2w-key": "mine" } }), "the metadata key `rke2w-key`"),
        (json!({ "access": { "ssh": ["198.51.100.7"], "client_groups": true } }), "no group filters the private"),
        (json!({ "key_pair": "mine" }), "key pairs"),
        (pool(json!({ "floating_ips": true })), "floating_ips` is unsupported"),
        (pool(json!({ "placement": "together" })), "cannot keep machines on one host"),
        (pool(json!({ "zones": ["de-fra-1"] })), "stays in one zone"),
        (pool(json!({ "boot_volume": { "size": 401 } })), "from 10 to 400 GiB"),
        (pool(json!({ "rke2_volume": { "size": 10, "type": "ssd" } })), "no types"),
    ] {
        User::with(&merged(cluster(1), &keys)).run("validate").fails().says(words);
    }
}

#[test]
fn nodes_get_their_private_network_and_only_servers_the_key() {
    let user = User::with(&cluster(3));
    user.run("render --out out").succeeds();
    let files = files_under(&user.folder().join("out"));
    let holding = |words: &str| {
        let paths =
            files.iter().filter(|(_, text)| String::from_utf8_lossy(text).contains(words)).map(|(path, _)| path);
        paths
            .filter(|path| path.contains("-1/"))
            .map(|path| path.replace("files/var/lib/rancher/rke2/", ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(holding("Name=eth1"), ["demo-pool-1/user-data.yaml", "demo-server-1/user-data.yaml"]);
    assert_eq!(holding("vip_interface"), ["demo-server-1/agent/pod-manifests/kube-vip.yaml"]);
    assert_eq!(
        holding("EXOSCALE_API_SECRET"),
        ["demo-server-1/server/manifests/rke2w-secret-exoscale-credentials.yaml"]
    );
    assert_eq!(holding("csi-driver:"), ["demo-server-1/server/manifests/rke2w-cloud-csi.yaml"]);
}
