//! Regions that are set up otherwise than the lab's.

use itertools::Itertools;
use rke2w_testkit::doubles::openstack::Fault;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use super::secrets::read_state;
use crate::harness::{User, cluster, scene};

/// What the cluster's add-ons get for its region.
fn addon_settings(user: &User) -> Value {
    read_state(user)["state"]["pins"]["region_setup"]["addon_settings"].clone()
}

#[test]
fn volumes_follow_their_machines_where_cinder_has_novas_zones() {
    let zones = ["dc3-a-04", "dc3-a-09", "dc3-a-10"];
    let (cloud, api, user) = scene();
    cloud.operate(|world| (world.volume_zones, world.cross_az_attach) = (zones.to_vec(), false));
    user.describe(&cluster(3));
    user.edit(|cluster| cluster["servers"][0]["zones"] = json!(zones));

    user.apply().succeeds();
    let made = api.inventory();
    let own = made["volumes"].iter().filter(|volume| volume["metadata"]["rke2w.key"].is_string());
    assert_eq!(own.map(|volume| volume.text("availability_zone")).sorted().dedup().collect_vec(), zones);
    user.has_nothing_to_do();
}

#[test]
fn several_servers_get_a_load_balancer_once_a_router_is_seen_to_be_distributed() {
    let (cloud, api, user) = scene();
    user.describe(&cluster(3));
    let plans_balancer = || user.steps().iter().any(|step| step["target"].to_string().contains("load balancer"));
    let add_router = |cidr: &str| {
        let network = api.create("neutron/networks", "network", json!({ "name": cidr }));
        let subnet = json!({ "network_id": network["id"], "cidr": cidr, "ip_version": 4 });
        let subnet = api.create("neutron/subnets", "subnet", subnet);
        let router = api.create("neutron/routers", "router", json!({ "name": cidr }));
        let path = format!("neutron/routers/{}/add_router_interface", router.id());
        api.must("PUT", &path, json!({ "subnet_id": subnet["id"] }));
    };
    add_router("10.20.0.0/24");
    assert!(!plans_balancer());

    cloud.operate(|world| world.distributes_routers = true);
    add_router("10.30.0.0/24");
    assert!(plans_balancer());
}

#[test]
fn an_octavia_with_only_ovn_serves_services_and_not_the_api() {
    let (cloud, _, user) = scene();
    cloud.operate(|world| world.balancer_providers = vec!["ovn"]);
    user.edit(|cluster| cluster["load_balancers"] = json!({ "api": true }));
    user.apply().fails().says("only the provider `ovn`");
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.describe(&cluster(1));
    user.apply().succeeds();
    assert_eq!(addon_settings(&user), json!([["lb-provider", "ovn"], ["ovn-defaults", "true"]]));
}

#[test]
fn the_apis_load_balancer_is_amphoras_where_the_default_is_ovn() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| world.balancer_providers = vec!["ovn", "amphora"]);
    user.edit(|cluster| cluster["load_balancers"] = json!({ "api": true }));
    user.apply().succeeds();
    assert_eq!(api.inventory()["loadbalancers"][0]["provider"], "amphora");
}

#[test]
fn the_internal_interface_reaches_the_addons() {
    let (cloud, _, mut user) = scene();
    user.set("OS_INTERFACE", "internal");
    user.apply().succeeds();
    assert!(cloud.take_requests().iter().any(|request| request.is("POST", "/internal/compute/")));
    assert_eq!(addon_settings(&user), json!([["os-endpoint-type", "internal"]]));
}

#[test]
fn a_cluster_with_no_load_balancer_does_not_need_octavia() {
    for status in [403, 500] {
        let (cloud, api, user) = scene();
        let before = api.inventory();
        cloud.inject(Fault::refuse("GET", "/lbaas/", status).always());

        user.apply().succeeds();
        user.has_nothing_to_do();
        user.destroy().succeeds();
        cloud.heal();
        api.inventory().assert_same_as(&before);
    }
}

#[test]
fn destroy_needs_octavia_while_a_load_balancer_is_on_the_clusters_network() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    let made = api.inventory().since(&before);
    let name = format!("kube_service_demo-{}_shop_web", made["servers"][0]["metadata"].text("rke2w.cluster"));
    let balancer = json!({ "name": name, "vip_subnet_id": made["subnets"][0]["id"] });
    api.create("octavia/lbaas/loadbalancers", "loadbalancer", balancer);

    cloud.operate(|world| world.set_roles("demo", &["member", "reader"]));
    cloud.take_requests();
    user.destroy().fails().says("Octavia answered 403").says("may be that of a Service's load balancer");
    assert_eq!(cloud.take_writes(), [""; 0]);

    cloud.operate(|world| world.set_roles("demo", &["member", "reader", "load-balancer_member"]));
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn cephs_gateway_gets_a_bucket_and_its_401_is_a_refusal() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| (world.is_ceph, world.swift_forbidden) = (true, true));
    user.apply().fails().says("Swift answered 401").says("object_store");
    assert_eq!(cloud.take_requests().iter().filter(|request| request.is_login()).count(), 1);
    assert!(api.inventory()["servers"].is_empty());

    cloud.operate(|world| world.swift_forbidden = false);
    user.apply().succeeds();
    assert_eq!(cloud.operate(|world| world.containers().len()), 1);
}

#[test]
fn a_gateway_that_does_not_know_keystones_keys_is_found_out_before_any_machine() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| (world.is_ceph, world.has_s3api) = (true, false));
    user.apply().fails().says("InvalidAccessKeyId");
    assert!(api.inventory()["servers"].is_empty());
}
