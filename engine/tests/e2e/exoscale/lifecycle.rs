//! A cluster's machines from their first day to their last.

use itertools::Itertools;
use rke2w_testkit::doubles::exoscale::{Double, World};
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use super::{cluster, scene, user_of};

fn rules(world: &World, group: &str) -> Vec<String> {
    let rule = |it: &Value| {
        let from = it["network"].as_str().unwrap_or(it["security-group"].text("name"));
        format!("{} {} {from}", it.text("protocol"), it["start-port"])
    };
    world.named("security-group", group).list("rules").iter().map(rule).sorted().collect()
}

/// The names of the instances behind the Elastic IP that checks a port.
fn behind(cloud: &Double, port: u16) -> Vec<String> {
    cloud.operate(|world| {
        let addresses = world.all("elastic-ip").iter().filter(|it| it["healthcheck"]["port"] == port);
        let instances = addresses.flat_map(|address| world.instances_with("elastic-ips", address.id()));
        instances.map(|instance| instance.text("name").to_owned()).sorted().collect()
    })
}

fn private_address(world: &World, name: &str) -> String {
    let (instance, network) = (world.named("instance", name), world.named("private-network", "demo"));
    network.list("leases").iter().find(|lease| lease["instance-id"] == instance["id"]).unwrap().text("ip").into()
}

#[test]
fn builds_changes_repairs_and_destroys() {
    let (cloud, user) = scene(3);
    let before = cloud.operate(|world| world.inventory());
    user.edit(|cluster| cluster["load_balancers"] = json!({ "ingress": { "allow": ["192.0.2.0/25"] } }));
    user.plan().succeeds();
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.apply().succeeds();
    user.has_nothing_to_do();
    assert_eq!(behind(&cloud, 6443), ["demo-server-1", "demo-server-2", "demo-server-3"]);
    assert_eq!(behind(&cloud, 443), ["demo-pool-1"]);
    let (server, address) = cloud.operate(|world| {
        let probes = "public-nlb-healthcheck-sources";
        assert_eq!(
            rules(world, "demo-servers"),
            ["tcp 22 198.51.100.0/24", "tcp 6443 198.51.100.0/25", &format!("tcp 6443 {probes}")]
        );
        assert_eq!(
            rules(world, "demo-agents"),
            ["tcp 443 192.0.2.0/25", &format!("tcp 443 {probes}"), "tcp 80 192.0.2.0/25"]
        );
        let server = world.named("instance", "demo-server-2");
        assert_eq!(world.first_boots[server.id()], (1, 1), "it booted without its network or its volume");
        assert_eq!(server.list("anti-affinity-groups").len(), 1);
        assert!(server.get("ssh-key").is_none() && server.get("ssh-keys").is_none());
        assert_eq!(world.named("iam-role", "demo")["policy"]["default-service-strategy"], "deny");
        (server, private_address(world, "demo-server-2"))
    });
    user.run("output").succeeds().says(server.text("public-ip")).says(&address);

    // None of these needs a new machine.
    let theirs = cloud.operate(|world| world.add("security-group", json!({ "name": "monitoring" })));
    user.edit(|cluster| {
        cluster["access"]["ssh"] = json!(["203.0.113.7/32"]);
        cluster["access"]["nodeports"] = json!(["192.0.2.0/25"]);
        cluster["tags"] = json!(["blue"]);
        cluster["agents"][0]["security_groups"] = json!(["monitoring"]);
        cluster["agents"][0]["count"] = 2.into();
        cluster["load_balancers"] = json!({});
    });
    user.apply().succeeds();
    user.has_nothing_to_do();
    assert_eq!(behind(&cloud, 443), [""; 0]);
    cloud.operate(|world| {
        assert_eq!(rules(world, "demo-servers")[0], "tcp 22 203.0.113.7/32");
        assert_eq!(rules(world, "demo-agents"), ["tcp 30000 192.0.2.0/25", "udp 30000 192.0.2.0/25"]);
        assert_eq!(world.instances_with("security-groups", &theirs).count(), 2);
        assert_eq!(world.get("instance", server.id()).unwrap()["labels"]["tag-blue"], "true");
    });

    // One is lost, one is switched off and taken from behind the address, and an ingress is wanted again.
    cloud.operate(|world| {
        world.destroy(server.id());
        world.edit("instance", world.named("instance", "demo-server-3").id(), |it| {
            (it["state"], it["elastic-ips"]) = (json!("stopped"), json!([]));
        });
    });
    user.edit(|cluster| cluster["load_balancers"] = json!({ "ingress": true }));
    user.apply().succeeds();
    user.has_nothing_to_do();
    assert_eq!((behind(&cloud, 6443).len(), behind(&cloud, 443).len()), (3, 2));
    cloud.operate(|world| {
        assert_eq!(private_address(world, "demo-server-2"), address);
        assert!(world.all("instance").iter().all(|instance| instance["state"] == "running"));
    });

    user.destroy().succeeds();
    cloud.operate(|world| world.remove("security-group", &theirs));
    assert_eq!(cloud.operate(|world| world.inventory()), before);
}

#[test]
fn a_cluster_of_the_same_name_is_left_alone() {
    let (cloud, user) = scene(1);
    let other = user_of(&cloud, &cluster(1));
    other.apply().succeeds();
    let before = cloud.operate(|world| world.inventory());
    user.run("apply --machines-only --yes --new-cluster").succeeds();
    user.destroy().succeeds();
    assert_eq!(cloud.operate(|world| world.inventory()), before);
    other.has_nothing_to_do();
}

#[test]
fn the_largest_user_data_fits() {
    let (cloud, user) = scene(1);
    user.edit(|cluster| {
        cluster["bastion"] = json!({ "flavor": "standard.small" });
        cluster["agents"].as_array_mut().unwrap().push(json!({
            "name": "gpu", "flavor": "gpu2.small", "gpu": { "enabled": true }, "boot_volume": { "size": 200 },
            "rke2_volume": { "size": 50 },
            "partitions": { "root": 50, "extra": [{ "name": "local", "size": 50 }, { "name": "rook" }] },
            "cloud_config": { "packages": ["lvm2"], "runcmd": ["true"] },
        }));
    });
    user.apply().succeeds();
    user.has_nothing_to_do();
    let gpu = cloud.operate(|world| world.named("instance", "demo-gpu-1"));
    assert_eq!(gpu["disk-size"], 200);
    assert!(gpu.text("user-data").len() < 24_000, "{} leaves users little room", gpu.text("user-data").len());
}
