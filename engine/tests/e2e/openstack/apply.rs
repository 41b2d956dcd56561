//! Building a cluster's cloud resources, and keeping them as the file says.

use rke2w_testkit::doubles::openstack::Double;
use rke2w_testkit::json::Fields;
use serde_json::json;

use crate::harness::{Api, IMAGE, User, cluster, scene, scene_as};

fn builds_without_security_groups(cloud: &Double, api: &Api, user: &User) {
    let before = api.inventory();
    user.plan().succeeds().says("no security groups").says("host firewall");
    user.apply().succeeds();

    let made = api.inventory().since(&before);
    assert_eq!((made["servers"].len(), made["security_groups"].len(), made["security_group_rules"].len()), (2, 0, 0));
    for port in &made["ports"] {
        assert!(port["port_security_enabled"] == false && port.list("security_groups").is_empty(), "{port}");
    }
    assert!(cloud.take_requests().iter().all(|request| !request.is("POST", "/security-group")));
    user.has_nothing_to_do();
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn the_user_may_do_without_security_groups() {
    let (cloud, api, user) = scene();
    user.edit(|cluster| cluster["security_groups"] = false.into());
    builds_without_security_groups(&cloud, &api, &user);
}

/// The cluster also uses up the project's servers, volumes, network, router and floating IP.
#[test]
fn a_quota_may_allow_no_security_group() {
    let (cloud, api, user) = scene_as("tight");
    user.edit(|cluster| cluster["agents"][0].as_object_mut().unwrap().retain(|key, _| key != "rke2_volume"));
    user.apply().fails().says("`security_groups: false`");
    assert_eq!(cloud.take_writes(), [""; 0]);
    user.edit(|cluster| cluster["security_groups"] = false.into());
    builds_without_security_groups(&cloud, &api, &user);

    user.edit(|cluster| cluster["security_groups"] = true.into());
    cloud.take_requests();
    user.apply().fails().says("security group");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn an_old_cloud_with_short_pages_works() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| {
        world.newest_nova = 72;
        world.page_size = 2;
        for number in 0..30 {
            world.add_image(&format!("Image {number}"), "2026-06-01T08:00:00Z");
        }
    });
    user.describe(&cluster(3));
    let before = api.inventory();

    user.apply().succeeds();
    assert_eq!(api.inventory()["servers"].len(), 4);
    user.has_nothing_to_do();
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn detailed_exitcode_is_two_only_while_there_is_work() {
    let (_cloud, _, user) = scene();
    user.apply().succeeds();
    user.run("plan --machines-only --detailed-exitcode").succeeds();

    user.edit(|cluster| cluster["agents"][0]["count"] = 2.into());
    user.run("plan --machines-only --detailed-exitcode").exits(2);
    user.plan().succeeds();
}

#[test]
fn a_new_build_of_the_image_changes_nothing() {
    let (cloud, api, user) = scene();
    let image = api.named("glance/images", "images", IMAGE);
    user.apply().succeeds();

    cloud.operate(|world| world.add_image(IMAGE, "2026-09-17T08:00:00Z"));
    user.has_nothing_to_do();
    cloud.operate(|world| world.update("images", image.id(), json!({ "os_hidden": true })));
    user.has_nothing_to_do();
}

#[test]
fn a_new_home_address_replaces_the_old_one_in_the_rules() {
    let (_cloud, api, user) = scene();
    user.apply().succeeds();
    user.edit(|cluster| {
        cluster["access"] = json!({ "ssh": ["192.0.2.7/32"], "api": ["192.0.2.7/32", "2001:db8::/48"] })
    });

    user.apply().succeeds();
    let rules = json!(api.inventory()["security_group_rules"]).to_string();
    assert!(
        rules.contains("192.0.2.7/32") && rules.contains("2001:db8::/48") && !rules.contains("198.51.100."),
        "{rules}"
    );
    user.has_nothing_to_do();
}

/// The cloud controller adds its balancers' groups to the nodes' ports.
#[test]
fn a_foreign_security_group_on_a_port_stays() {
    let (cloud, api, user) = scene();
    user.apply().succeeds();
    let foreign = api.create("neutron/security-groups", "security_group", json!({ "name": "lb-sg-web" }));
    let port = api.inventory().port_of("demo-pool-1").clone();
    let set_groups = |groups| {
        api.must("PUT", &format!("neutron/ports/{}", port.id()), json!({ "port": { "security_groups": groups } }))
    };

    set_groups(json!([port["security_groups"][0], foreign["id"]]));
    cloud.take_requests();
    user.has_nothing_to_do();
    user.apply().succeeds();
    assert_eq!(cloud.take_writes(), [""; 0]);

    // It also outlasts a repair of the same port.
    set_groups(json!([foreign["id"]]));
    user.apply().succeeds();
    let now = api.inventory();
    let groups = now.port_of("demo-pool-1").list("security_groups");
    assert!(groups.contains(&foreign["id"]) && groups.contains(&port["security_groups"][0]), "{groups:?}");
}

#[test]
fn a_stopped_machine_is_started() {
    let (_cloud, api, user) = scene();
    user.apply().succeeds();
    let running = api.inventory();
    let id = running.named("servers", "demo-pool-1").id();
    api.must("POST", &format!("nova/servers/{id}/action"), json!({ "os-stop": null }));
    assert_eq!(api.inventory().named("servers", "demo-pool-1")["status"], "SHUTOFF");

    user.apply().succeeds();
    api.snapshot().assert_same_as(&running);
}
