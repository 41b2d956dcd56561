//! The static pod with which the servers elect the VIP's holder.

use serde_json::{Value, json};

use super::system_object;
use crate::blueprint::Blueprint;
use crate::render::API_PORT;
use crate::spec::KUBE_VIP;

pub fn version(blueprint: &Blueprint) -> &str {
    blueprint.pins.addon_versions.get(KUBE_VIP).map_or("v1.2.3", String::as_str)
}

pub fn pod(blueprint: &Blueprint, vip: String) -> Value {
    let settings = [
        ("address", vip),
        ("port", API_PORT.to_string()),
        ("vip_arp", "true".to_owned()),
        ("vip_subnet", "32".to_owned()),
        ("cp_enable", "true".to_owned()),
        ("cp_namespace", "kube-system".to_owned()),
        ("svc_enable", "false".to_owned()),
        ("vip_leaderelection", "true".to_owned()),
        ("vip_leasename", "plndr-cp-lock".to_owned()),
    ];
    let mut env = settings.map(|(name, value)| json!({ "name": name, "value": value })).to_vec();
    // By default kube-vip takes the device of the default route, which is the public one.
    env.extend(blueprint.private_device().map(|device| json!({ "name": "vip_interface", "value": device })));
    env.push(json!({ "name": "vip_nodename", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }));
    let spec = json!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        // kube-vip dials `kubernetes`, and must elect through this server's own API.
        "hostAliases": [{ "ip": "127.0.0.1", "hostnames": ["kubernetes"] }],
        "containers": [{
            "name": KUBE_VIP,
            "image": format!("ghcr.io/kube-vip/kube-vip:v{}", version(blueprint).trim_start_matches('v')),
            "args": ["manager"],
            "env": env,
            "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } },
            "volumeMounts": [{ "name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf", "readOnly": true }],
        }],
        // With no type, the kubelet would make a folder where RKE2 is about to write the file.
        "volumes": [{ "name": "kubeconfig", "hostPath": { "path": "/etc/rancher/rke2/rke2.yaml", "type": "File" } }],
    });
    system_object("v1", "Pod", KUBE_VIP, ("spec", spec))
}
