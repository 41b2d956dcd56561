//! What is checked against the live cloud before anything is created.

use itertools::Itertools;
use rke2w_testkit::doubles::openstack::{Double, Fault};
use rke2w_testkit::json::Fields;
use serde_json::json;

use crate::harness::{IMAGE, Outcome, User, cluster, pool, scene, scene_as};

/// `plan` and `apply` both refuse, and neither sends a write.
#[track_caller]
fn refusals(cloud: &Double, user: &User) -> [Outcome; 2] {
    let outcomes = [user.plan().fails(), user.apply().fails()];
    assert_eq!(cloud.take_writes(), [""; 0]);
    outcomes
}

#[test]
fn a_plan_changes_nothing_anywhere() {
    let (cloud, _, user) = scene();
    let steps = user.steps();
    user.run("plan --machines-only --detailed-exitcode").exits(2);

    for node in ["demo-server-1", "demo-pool-1"] {
        assert!(steps.iter().any(|step| step["action"] == "create" && step["target"].to_string().contains(node)));
    }
    assert_eq!(cloud.take_writes(), [""; 0]);
    assert_eq!(crate::harness::files_under(&user.folder()).into_keys().collect_vec(), ["cluster.yaml"]);
}

#[test]
fn every_shortfall_is_reported_at_once() {
    let (cloud, api, user) = scene_as("tight");
    api.create("cinder/volumes", "volume", json!({ "size": 7 }));
    cloud.operate(|world| world.set_quota("tight", "port", 5));
    let mut cluster = cluster(3);
    cluster["agents"] = json!([pool("pool", 1, "a4-ram16-disk0")]);
    user.describe(&cluster);

    for outcome in refusals(&cloud, &user) {
        let text = outcome.text();
        let numbers = |line: &str| line.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>).collect_vec();
        let lines = text.lines().map(numbers).collect_vec();
        for (quota, needed_in_use_limit) in [
            ("instances", [4, 0, 2]),
            ("cores", [10, 0, 4]),
            ("memory", [28_672, 0, 8192]),
            ("volumes", [8, 1, 3]),
            ("gigabytes", [56, 7, 40]),
            // The nodes, the VIP, the router and DHCP.
            ("ports", [7, 0, 5]),
            ("server group members", [3, 0, 2]),
        ] {
            let is_reported = lines.iter().any(|line| line.windows(3).any(|three| three == needed_in_use_limit));
            assert!(is_reported, "expected {needed_in_use_limit:?} for {quota}\n{outcome}");
        }
    }
}

#[test]
fn every_unknown_name_is_reported_at_once() {
    let (cloud, _, user) = scene();
    user.edit(|cluster| {
        cluster["image"] = "Ubuntu 26.04".into();
        cluster["network"] = json!({ "external": "ext-floating2" });
        cluster["servers"][0]["flavor"] = "a2-ram5-disk0".into();
        cluster["servers"][0]["zones"] = json!(["dc3-a-05"]);
        cluster["agents"][0]["rke2_volume"]["type"] = "CEPH_1_perf9".into();
    });

    for mut outcome in refusals(&cloud, &user) {
        for (wrong, right) in [
            ("`Ubuntu 26.04`", IMAGE),
            ("ext-floating2", "ext-floating1"),
            ("a2-ram5-disk0", "a2-ram4-disk0"),
            ("dc3-a-05", "dc3-a-04"),
            ("CEPH_1_perf9", "CEPH_1_perf1"),
        ] {
            outcome = outcome.says(wrong).says(right);
        }
    }
}

#[test]
fn two_images_of_one_name_are_told_apart_by_id() {
    let (cloud, api, user) = scene();
    let old = api.named("glance/images", "images", IMAGE);
    let new = cloud.operate(|world| world.add_image(IMAGE, "2026-09-17T08:00:00Z"));

    for outcome in refusals(&cloud, &user) {
        outcome.says(old.id()).says("2026-05-01").says(&new).says("2026-09-17");
    }
    user.edit(|cluster| cluster["image"] = old["id"].clone());
    user.plan().succeeds();
}

#[test]
fn two_external_networks_need_a_choice() {
    let (cloud, _, user) = scene();
    cloud.operate(|world| world.add_external_network("ext-provider1"));

    for outcome in refusals(&cloud, &user) {
        outcome.says("ext-floating1").says("ext-provider1").says("network.external");
    }
    user.run("plan --machines-only --provider infomaniak").succeeds();
}

#[test]
fn a_gated_gpu_flavor_is_a_warning_offline_and_an_error_online() {
    let flavor = "nvl4-a8-ram16-disk50-perf1";
    let (cloud, _, user) = scene();
    user.edit(|cluster| {
        cluster["provider"] = "infomaniak".into();
        cluster["agents"] = json!([{ "name": "gpu", "count": 1, "flavor": flavor, "gpu": { "enabled": true } }]);
    });

    user.run("plan --offline --json").succeeds().warns(flavor).warns("support");
    for outcome in refusals(&cloud, &user) {
        outcome.says(flavor).says("support");
    }
}

#[test]
fn a_flavor_without_a_disk_needs_a_boot_volume() {
    let (cloud, _, user) = scene();
    user.edit(|cluster| cluster["agents"] = json!([{ "name": "pool", "count": 1, "flavor": "a1-ram2-disk0" }]));

    for outcome in refusals(&cloud, &user) {
        outcome.says("a1-ram2-disk0").says("boot_volume");
    }
}

#[test]
fn a_listing_that_fails_on_a_later_page_is_not_a_shorter_list() {
    let (cloud, _, user) = scene();
    user.apply().succeeds();
    cloud.take_requests();
    cloud.operate(|world| world.page_size = 1);
    cloud.inject(Fault::refuse("GET", "&marker=", 403).always());

    refusals(&cloud, &user);
    user.destroy().fails();
    assert_eq!(cloud.take_writes(), [""; 0]);
    cloud.heal();
}

#[test]
fn nothing_changes_without_a_yes() {
    let (cloud, _, user) = scene();
    user.run("apply --machines-only").fails().says("--yes");
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.apply().succeeds();
    cloud.take_requests();
    user.run("destroy --machines-only").fails().says("--yes");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn an_existing_networks_gateway_is_no_vip_and_a_missing_router_is_named_at_once() {
    let (_cloud, api, user) = scene();
    let network = api.create("neutron/networks", "network", json!({ "name": "office" }));
    let subnet = json!({ "network_id": network["id"], "cidr": "10.20.0.0/24", "ip_version": 4 });
    api.create("neutron/subnets", "subnet", subnet);
    for (vip, fault) in [("10.20.0.1", "is the gateway of"), ("10.20.0.255", "is no host's address")] {
        user.edit(|file| file["network"] = json!({ "existing": "office", "vip": vip }));
        user.plan().fails().says(fault);
    }
    user.edit(|file| file["network"] = json!({ "existing": "office" }));
    user.apply().fails().says("a floating IP needs a router");
}

#[test]
fn a_public_network_with_no_groups_is_warned_of_and_its_refusal_explained() {
    let (_cloud, api, user) = scene();
    user.edit(|file| (file["network"], file["security_groups"]) = (json!({ "public": "ext-net1" }), false.into()));
    user.plan().succeeds().says("most clouds refuse");
    user.apply().fails().says("only a network's owner may turn port security off").never_says("check the roles");
    assert!(api.inventory()["servers"].is_empty());
}

#[test]
fn the_plan_names_the_mirror_that_charts_come_from() {
    let (_cloud, _, user) = scene();
    user.edit(|file| file["mirror"] = json!({ "charts": "https://charts.example" }));
    user.plan().succeeds().says("2.36.0, from https://charts.example").never_says("kubernetes.github.io");
}

#[test]
fn user_data_over_the_limit_points_at_cloud_config() {
    let (cloud, _, user) = scene();
    let mut noise = 1_u64;
    let mut word = |_| {
        noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        format!("{:08x}", noise >> 32)
    };
    let file = json!({ "path": "/etc/noise", "content": format!("x{}", (0..15_000).map(&mut word).join("")) });
    user.edit(|cluster| cluster["cloud_config"] = json!({ "write_files": [file] }));
    for refusal in refusals(&cloud, &user) {
        refusal.says("the cloud allows").says("shorten `cloud_config`");
    }
}

#[test]
fn a_login_with_no_role_for_load_balancers_is_told_what_that_means() {
    let (cloud, _, user) = scene();
    user.plan().succeeds().never_says("stay pending");
    cloud.inject(Fault::refuse("GET", "/lbaas/", 403).always());
    user.plan().succeeds().says("this login may use no load balancers, so `LoadBalancer` Services stay pending");
}
