//! `destroy` removes all that rke2w made, and nothing else.

use serde_json::json;

use crate::double::Fault;
use crate::harness::{IMAGE, Login, User, cluster, scene};
use crate::json::Fields;

/// Stops `apply` at a request, with the resource of that request made or not.
fn sweeps_up_after(fault: Fault) {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    cloud.inject(fault.always());
    user.apply().fails();
    cloud.heal();
    assert_ne!(api.snapshot().counts(), before.counts());

    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_network_without_its_subnet_goes() {
    sweeps_up_after(Fault::refuse("POST", "/subnets", 403));
}

#[test]
fn a_router_without_its_interface_goes() {
    sweeps_up_after(Fault::refuse("PUT", "/add_router_interface", 403));
}

#[test]
fn ports_and_volumes_without_a_server_go() {
    sweeps_up_after(Fault::refuse("POST", "/servers", 403));
}

#[test]
fn a_server_that_apply_never_heard_of_goes() {
    sweeps_up_after(Fault::lose_reply("POST", "/servers", 403));
}

#[test]
fn what_was_deleted_by_hand_is_done() {
    let (_cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    let made = api.inventory().since(&before);
    api.delete("nova/servers", made.named("servers", "demo-pool-1"));
    api.delete("neutron/floatingips", &made["floatingips"][0]);
    api.delete("user/application_credentials", &made["application_credentials"][0]);

    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_delete_whose_answer_is_lost_is_done() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    for path in ["/servers/", "/volumes/", "/ports/", "/routers/", "/networks/", "/application_credentials/"] {
        cloud.inject(Fault::lose_reply("DELETE", path, 504));
    }

    user.destroy().succeeds();
    cloud.heal();
    api.inventory().assert_same_as(&before);
}

#[test]
fn namesakes_and_strangers_are_left_alone() {
    let (cloud, api, user) = scene();
    let network = api.create("neutron/networks", "network", json!({ "name": "demo-nodes" }));
    api.create("neutron/ports", "port", json!({ "name": "demo-server-1", "network_id": network["id"] }));
    api.create("neutron/security-groups", "security_group", json!({ "name": "demo-servers" }));
    api.create("cinder/volumes", "volume", json!({ "name": "demo-server-1-rke2", "size": 8 }));
    api.create("nova/os-server-groups", "server_group", json!({ "name": "demo-servers", "policy": "anti-affinity" }));
    let external = api.named("neutron/networks", "networks", "ext-floating1");
    api.create("neutron/floatingips", "floatingip", json!({ "floating_network_id": external["id"] }));
    let server = json!({
        "name": "demo-server-1", "networks": "none", "imageRef": api.named("glance/images", "images", IMAGE).id(),
        "flavorRef": api.named("nova/flavors/detail", "flavors", "a1-ram2-disk20-perf1").id(),
    });
    api.create("nova/servers", "server", server);
    api.application_credential("demo");
    let neighbours = ["demo", "demo-2"].map(|name| {
        let neighbour = User::with(&cluster(1)).logged_in(&Login::to(&cloud, "demo"));
        neighbour.edit(|cluster| cluster["name"] = name.into());
        neighbour.apply().succeeds();
        neighbour
    });
    let before = api.inventory();

    // With no state, nothing is this user's.
    cloud.take_requests();
    user.destroy().succeeds();
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.apply().succeeds();
    assert_eq!(api.inventory().since(&before)["servers"].len(), 2);
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
    neighbours.iter().for_each(User::has_nothing_to_do);
}

#[test]
fn a_foreign_port_that_blocks_the_network_is_named_and_left() {
    let (_cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    let network = api.inventory().since(&before)["networks"][0].clone();
    let port = api.create("neutron/ports", "port", json!({ "name": "a-strangers", "network_id": network["id"] }));
    user.edit(|cluster| cluster["timeouts"]["cloud"] = "10s".into());

    user.destroy().fails().says(port.id()).says("a-strangers");
    let left = api.inventory().since(&before);
    assert_eq!(&left["ports"], std::slice::from_ref(&port));
    assert!(left["servers"].is_empty() && left["volumes"].is_empty() && left["floatingips"].is_empty());

    api.delete("neutron/ports", &port);
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}
