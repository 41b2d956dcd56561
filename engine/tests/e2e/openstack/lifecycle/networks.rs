//! The resources of the other kinds of network, which the double must have as the real cloud does.

use itertools::Itertools;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use super::{Cloud, Sweeper, chosen_cloud};
use crate::harness::{Api, Inventory, User, cluster};

/// A change to the file, given what was prepared, and a check of what it made.
type Edit<'a> = (&'a dyn Fn(&mut Value, &Value), &'a dyn Fn(&Inventory, &Api));

/// Applies each edit in turn to a cluster of two nodes, and hands on what then exists.
fn story(prepare: impl FnOnce(&Api) -> Value, edits: &[Edit]) {
    let (cloud, login) = chosen_cloud();
    let api = Api::new(&login);
    let mut file = cluster(1);
    file["timeouts"]["cloud"] = "10m".into();
    let user = User::with(&file).logged_in(&login);
    let _sweeper = matches!(cloud, Cloud::Lab { .. }).then(|| Sweeper(&user));
    let borrowed = prepare(&api);
    let before = api.inventory();

    for (edit, check) in edits {
        user.edit(|file| edit(file, &borrowed));
        user.apply().succeeds();
        user.has_nothing_to_do();
        check(&api.inventory().since(&before), &api);
    }
    user.destroy().succeeds();
    assert_eq!(api.inventory().counts(), before.counts());
    for (path, object) in borrowed.as_object().into_iter().flatten() {
        api.delete(path, object);
    }
}

fn nothing(_: &Api) -> Value {
    Value::Null
}

#[test]
fn balancers_follow_the_file() {
    let ports_and_members = |api: &Api| {
        let listeners = api.list("octavia/lbaas/listeners", "listeners");
        let shape = |listener: &Value| {
            let members =
                api.list(&format!("octavia/lbaas/pools/{}/members", listener.text("default_pool_id")), "members");
            let allowed = listener["allowed_cidrs"].as_array().map_or(0, Vec::len);
            (
                listener.number("protocol_port"),
                members.iter().map(|it| it.number("protocol_port")).collect_vec(),
                allowed,
            )
        };
        listeners.iter().map(shape).sorted().collect_vec()
    };
    let api_ports = [(6443, vec![6443], 2), (9345, vec![9345], 1)];
    story(
        nothing,
        &[
            (
                &|file, _| {
                    file["load_balancers"] =
                        json!({ "api": true, "ingress": { "http_port": 30080, "allow": ["192.0.2.8", "192.0.2.9"] } })
                },
                &|made, api| {
                    assert_eq!(made["floatingips"].iter().filter(|ip| ip["port_id"].is_string()).count(), 3);
                    assert_eq!(
                        ports_and_members(api),
                        [&[(80, vec![30080], 2), (443, vec![443], 2)], &api_ports[..]].concat()
                    );
                },
            ),
            (
                &|file, _| {
                    file["agents"][0]["count"] = 2.into();
                    file["load_balancers"]["ingress"] = json!({
                        "allow": ["192.0.2.7"], "proxy_protocol": true, "connection_limit": 50, "health_check": { "retries": 5 },
                    });
                },
                &|_, api| {
                    assert_eq!(
                        ports_and_members(api),
                        [&[(80, vec![80, 80], 1), (443, vec![443, 443], 1)], &api_ports[..]].concat()
                    );
                },
            ),
            (&|file, _| file["load_balancers"]["ingress"] = false.into(), &|made, api| {
                assert_eq!((made["floatingips"].len(), ports_and_members(api)), (2, api_ports.to_vec()));
            }),
        ],
    );
}

#[test]
fn a_bastion_marks_and_further_volumes() {
    story(
        nothing,
        &[
            (
                &|file, _| {
                    file["bastion"] = json!({ "flavor": "a1-ram2-disk20-perf1" });
                    file["access"]["client_groups"] = true.into();
                    (file["tags"], file["metadata"]) = (json!(["one", "two"]), json!({ "team": "web: é" }));
                    let pool = &mut file["agents"][0];
                    (pool["floating_ips"], pool["placement"]) = (true.into(), "together".into());
                    pool["data_volumes"] = json!([{ "name": "ceph", "size": 3 }]);
                },
                &|made, _| {
                    let agent = made.named("servers", "demo-pool-1");
                    assert!(agent.list("tags").contains(&"two".into()) && agent["metadata"]["team"] == "web: é");
                    assert_eq!(made.named("volumes", "demo-pool-1-ceph")["attachments"][0]["server_id"], agent["id"]);
                    let policies =
                        made["server_groups"].iter().map(|group| group.text("policy")).sorted().collect_vec();
                    assert_eq!(policies, ["affinity", "soft-anti-affinity"]);
                    assert_eq!(
                        [&made["servers"], &made["floatingips"], &made["security_groups"]].map(<[_]>::len),
                        [3, 3, 6]
                    );
                },
            ),
            (&|file, _| (file["tags"], file["metadata"]) = (json!(["one"]), Value::Null), &|made, _| {
                let agent = made.named("servers", "demo-pool-1");
                assert!(!agent.list("tags").contains(&"two".into()) && agent["metadata"]["team"].is_null());
            }),
        ],
    );
}

#[test]
fn an_existing_network_and_group_are_used() {
    let prepare = |api: &Api| {
        let network = api.create("neutron/networks", "network", json!({ "name": "office" }));
        api.create(
            "neutron/subnets",
            "subnet",
            json!({ "network_id": network["id"], "cidr": "10.20.0.0/24", "ip_version": 4 }),
        );
        let group = api.create("neutron/security-groups", "security_group", json!({ "name": "ops" }));
        json!({ "neutron/networks": network, "neutron/security-groups": group })
    };
    story(
        prepare,
        &[(
            &|file, theirs| {
                file["network"] = json!({ "existing": "office", "floating_ip": false });
                file["agents"][0]["security_groups"] = theirs["neutron/security-groups"]["name"].clone();
            },
            &|made, _| {
                assert!(["networks", "routers", "floatingips"].iter().all(|kind| made[kind].is_empty()));
                assert_eq!(made.port_of("demo-pool-1").list("security_groups").len(), 2);
                let vip = &made.named("ports", "demo-vip")["fixed_ips"][0]["ip_address"];
                assert_eq!(&made.port_of("demo-server-1")["allowed_address_pairs"][0]["ip_address"], vip);
            },
        )],
    );
}

#[test]
fn a_public_network_takes_only_ports() {
    story(
        nothing,
        &[(&|file, _| file["network"] = json!({ "public": "ext-net1" }), &|made, api| {
            let public = api.named("neutron/networks", "networks", "ext-net1");
            assert_eq!(made["ports"].iter().map(|port| &port["network_id"]).collect_vec(), [&public["id"]; 2]);
            assert!(["networks", "routers", "floatingips"].iter().all(|kind| made[kind].is_empty()));
        })],
    );
}
