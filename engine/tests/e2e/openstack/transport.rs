//! The way to the cloud: certificates, proxies, and whose URL counts.

use rke2w_testkit::doubles::openstack::Double;
use serde_json::json;

use crate::harness::{Login, User, cluster, scene};

fn scene_with_tls() -> (Double, User) {
    let cloud = Double::start_with_tls();
    let user = User::with(&cluster(1)).logged_in(&Login::to(&cloud, "demo"));
    user.write("authority.pem", cloud.authority.as_ref().unwrap());
    (cloud, user)
}

#[test]
fn a_private_authority_is_trusted_only_when_named() {
    let (cloud, mut user) = scene_with_tls();
    user.plan().fails().says("certificate").says("OS_CACERT");

    let another = Double::start_with_tls();
    user.write("another.pem", another.authority.as_ref().unwrap());
    user.set("OS_CACERT", "another.pem");
    user.plan().fails().says("certificate");
    assert!(cloud.take_requests().is_empty(), "the password went to an unverified host");

    user.set("OS_CACERT", "authority.pem");
    user.plan().succeeds();
}

#[test]
fn clouds_yaml_names_an_authority_too() {
    let (cloud, mut user) = scene_with_tls();
    user.variables.retain(|name, _| !name.starts_with("OS_"));
    let auth = json!({
        "auth_url": cloud.url, "username": "demo", "password": "demo-password",
        "project_name": "demo", "domain_name": "Default",
    });
    let clouds = json!({ "clouds": { "demo": { "auth": auth, "cacert": "authority.pem" } } });
    user.write("clouds.yaml", &serde_yaml::to_string(&clouds).unwrap());

    user.plan().succeeds();
}

#[test]
fn https_proxy_is_used_unless_no_proxy_names_the_host() {
    let (cloud, mut user) = scene_with_tls();
    user.set("OS_CACERT", "authority.pem");
    user.proxy.admit(&cloud.url);
    user.plan().succeeds();
    assert_eq!(user.proxy.tunnels(), 0);

    user.unset("NO_PROXY");
    user.plan().succeeds();
    assert_ne!(user.proxy.tunnels(), 0);
}

/// A request to a profile's own URL would end at the user's proxy, which fails the run.
#[test]
fn the_users_url_wins_over_the_profiles() {
    let (cloud, _, user) = scene();
    user.edit(|cluster| cluster["etcd_snapshots"] = json!({ "object_store": false }));
    for provider in ["infomaniak", "ovh"] {
        user.run(&format!("plan --machines-only --provider {provider}")).succeeds();
        assert!(cloud.take_requests().iter().any(|request| request.is_login()), "{provider}");
    }
}
