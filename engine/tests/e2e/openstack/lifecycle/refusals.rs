//! The double refuses what the lab refuses, with the same status and kind of error. rke2w has no part in this.

use rke2w_testkit::json::{Fields, merged};
use serde_json::{Value, json};

use super::chosen_cloud;
use crate::harness::{Api, IMAGE, Login};

#[track_caller]
fn assert_refused((status, body): (u16, Value), expected: u16, words: &str) {
    assert!(status == expected && body.to_string().contains(words), "expected {expected} {words}: {status} {body}");
}

fn network_with_subnet(api: &Api) -> (Value, Value) {
    let network = api.create("neutron/networks", "network", json!({ "name": "refusals" }));
    let subnet = json!({ "network_id": network["id"], "cidr": "10.77.0.0/24", "ip_version": 4 });
    (network, api.create("neutron/subnets", "subnet", subnet))
}

#[test]
fn by_keystone() {
    let (_cloud, login) = chosen_cloud();
    let mut api = Api::new(&login);
    let path = "user/application_credentials";
    let credential = api.application_credential("refusals");
    let identity = json!({
        "methods": ["application_credential"],
        "application_credential": { "id": credential["id"], "secret": credential["secret"] },
    });
    let log_in = |api: &Api, auth| api.send("POST", "keystone/auth/tokens", json!({ "auth": auth }));

    assert_refused(
        api.send("POST", path, json!({ "application_credential": { "name": "refusals" } })),
        409,
        "Duplicate",
    );
    let scope = json!({ "project": { "id": api.project_id } });
    assert_refused(log_in(&api, json!({ "identity": identity, "scope": scope })), 401, "cannot request a scope");
    assert_refused(api.send("GET", "keystone/projects", Value::Null), 403, "list_projects");

    let restricted = api.token_for(&json!({ "identity": identity }));
    let full = std::mem::replace(&mut api.token, restricted);
    assert_refused(
        api.send("POST", path, json!({ "application_credential": { "name": "child" } })),
        403,
        "not allowed",
    );
    assert_refused(api.send("DELETE", &format!("{path}/{}", credential.id()), Value::Null), 403, "not allowed");

    api.token = full;
    api.delete(path, &credential);
    assert_refused(log_in(&api, json!({ "identity": identity })), 404, "Could not find");
}

#[test]
fn by_neutron() {
    let (_cloud, login) = chosen_cloud();
    let api = Api::new(&login);
    let before = api.inventory();
    let post =
        |path: &str, member: &str, fields| api.send("POST", &format!("neutron/{path}"), json!({ member: fields }));
    let delete =
        |path: &str, object: &Value| api.send("DELETE", &format!("neutron/{path}/{}", object.id()), Value::Null);
    let external = before.named("networks", "ext-floating1");
    let (network, subnet) = network_with_subnet(&api);
    let group = api.create("neutron/security-groups", "security_group", json!({ "name": "refusals" }));

    assert_refused(post("networks", "network", json!({ "tags": ["a"] })), 400, "tags");
    assert_refused(post("networks", "network", json!({ "mtu": 9000 })), 400, "MTU is too big");
    assert_refused(api.send("GET", "neutron/ports?colour=red", Value::Null), 400, "invalid attribute for filtering");

    let rule = |fields| {
        post(
            "security-group-rules",
            "security_group_rule",
            merged(json!({ "security_group_id": group["id"] }), &fields),
        )
    };
    assert_refused(
        rule(json!({ "direction": "egress", "remote_ip_prefix": "0.0.0.0/0" })),
        409,
        "SecurityGroupRuleExists",
    );
    assert_refused(rule(json!({ "direction": "ingress", "remote_ip_prefix": "::/0" })), 400, "ethertype");
    let (_, all_ports) =
        rule(json!({ "direction": "ingress", "protocol": "tcp", "port_range_min": 1, "port_range_max": 65535 }));
    assert_eq!(all_ports["security_group_rule"].get("port_range_min"), Some(&Value::Null));

    let on_network = |fields: Value| merged(json!({ "network_id": network["id"] }), &fields);
    let address = json!([{ "ip_address": "10.77.0.5" }]);
    let port = api.create("neutron/ports", "port", on_network(json!({ "fixed_ips": address, "tags": ["a"] })));
    assert_eq!(port["security_groups"], json!([before.named("security_groups", "default").id()]));
    assert_eq!((&port["tags"], &port["status"]), (&json!([]), &json!("DOWN")));
    assert_refused(
        post("ports", "port", on_network(json!({ "fixed_ips": address }))),
        409,
        "IpAddressAlreadyAllocated",
    );
    let open = |key: &str, value: &Value| {
        post("ports", "port", on_network(json!({ "port_security_enabled": false, key: value })))
    };
    assert_refused(open("security_groups", &json!([group["id"]])), 400, "PortSecurityAndIPRequiredForSecurityGroups");
    assert_refused(open("allowed_address_pairs", &address), 409, "AddressPairAndPortSecurityRequired");
    api.must("PUT", &format!("neutron/ports/{}", port.id()), json!({ "port": { "security_groups": [group["id"]] } }));

    let gateway = json!({ "external_gateway_info": { "network_id": external["id"] } });
    let router = api.create("neutron/routers", "router", gateway);
    let interface = |verb: &str| {
        let path = format!("neutron/routers/{}/{verb}_router_interface", router.id());
        api.send("PUT", &path, json!({ "subnet_id": subnet["id"] }))
    };
    let floating = json!({ "floating_network_id": external["id"], "port_id": port["id"] });
    assert_refused(post("floatingips", "floatingip", floating.clone()), 404, "ExternalGatewayForFloatingIPNotFound");
    assert_eq!(interface("add").0, 200);
    assert_refused(interface("add"), 400, "already has a port");
    let floating = api.create("neutron/floatingips", "floatingip", floating);

    assert_refused(interface("remove"), 409, "RouterInterfaceInUseByFloatingIP");
    assert_refused(delete("routers", &router), 409, "RouterInUse");
    assert_refused(delete("subnets", &subnet), 409, "SubnetInUse");
    assert_refused(delete("networks", &network), 409, "NetworkInUse");
    assert_refused(delete("security-groups", &group), 409, "SecurityGroupInUse");

    api.delete("neutron/floatingips", &floating);
    api.delete("neutron/ports", &port);
    assert_refused(delete("ports", &port), 404, "PortNotFound");
    assert_eq!(interface("remove").0, 200);
    assert_refused(interface("remove"), 404, "RouterInterfaceNotFoundForSubnet");
    api.delete("neutron/routers", &router);
    api.delete("neutron/networks", &network);
    api.delete("neutron/security-groups", &group);
    api.inventory().assert_same_as(&before);
}

#[test]
fn by_nova_and_cinder() {
    let (_cloud, login) = chosen_cloud();
    let api = Api::new(&login);
    let before = api.inventory();
    let (network, _) = network_with_subnet(&api);
    let port = api.create("neutron/ports", "port", json!({ "network_id": network["id"] }));
    let volume = api.create("cinder/volumes", "volume", json!({ "size": 1 }));
    api.inventory();
    let image = api.named("glance/images", "images", IMAGE);
    let flavor = api.named("nova/flavors/detail", "flavors", "a1-ram2-disk0");
    let bare = json!({ "name": "refusals", "flavorRef": flavor["id"], "networks": [{ "port": port["id"] }] });
    let disks = json!({ "block_device_mapping_v2": [
        {
            "boot_index": 0, "source_type": "image", "uuid": image["id"], "destination_type": "volume",
            "volume_size": 1, "volume_type": "CEPH_1_perf1", "delete_on_termination": true,
        },
        { "boot_index": -1, "source_type": "volume", "uuid": volume["id"], "destination_type": "volume" },
    ] });
    let whole = merged(bare.clone(), &disks);
    let boot =
        |base: &Value, fields| api.send("POST", "nova/servers", json!({ "server": merged(base.clone(), &fields) }));

    assert_refused(boot(&bare, json!({ "imageRef": image["id"] })), 403, "flavors with zero disk");
    assert_refused(boot(&whole, json!({ "flavorRef": "a1-ram2-disk0" })), 400, "could not be found");
    assert_refused(boot(&whole, json!({ "availability_zone": "nowhere" })), 400, "zone is not available");
    assert_refused(boot(&whole, json!({ "metadata": { "a/b": "c" } })), 400, "metadata");
    assert_refused(boot(&whole, json!({ "user_data": "ZWNo".repeat(16_384) })), 400, "ZWNoZWNo");
    assert_refused(
        api.send_as(None, "POST", "nova/servers", json!({ "server": whole })),
        400,
        "'volume_type' was unexpected",
    );
    let group = json!({ "server_group": { "name": "refusals", "policies": ["anti-affinity"] } });
    assert_refused(api.send("POST", "nova/os-server-groups", group), 400, "badRequest");
    assert_refused(api.send_as(Some("compute 2.200"), "GET", "nova/limits", Value::Null), 406, "not supported");
    assert_refused(api.send_as(Some("compute 2.67"), "GET", "cinder/volumes/detail", Value::Null), 400, "badRequest");
    let unknown_type = json!({ "volume": { "size": 1, "volume_type": "none" } });
    assert_refused(api.send("POST", "cinder/volumes", unknown_type), 404, "itemNotFound");

    let server = api.create("nova/servers", "server", whole);
    let made = api.inventory().since(&before);
    assert_eq!((&made["servers"][0]["status"], &made["servers"][0]["image"]), (&json!("ACTIVE"), &json!("")));
    assert_refused(api.send("DELETE", &format!("cinder/volumes/{}", volume.id()), Value::Null), 400, "Invalid volume");
    let start = api.send("POST", &format!("nova/servers/{}/action", server.id()), json!({ "os-start": null }));
    assert_refused(start, 409, "conflictingRequest");

    api.delete("nova/servers", &server);
    api.inventory();
    api.delete("cinder/volumes", &volume);
    api.delete("neutron/ports", &port);
    api.delete("neutron/networks", &network);
    api.inventory().assert_same_as(&before);
}

#[test]
fn by_quotas() {
    let (_cloud, login) = chosen_cloud();
    let api =
        Api::new(&Login { user: "tight".into(), password: "tight-password".into(), project: "tight".into(), ..login });
    let server = json!({ "server": {
        "name": "refusals", "networks": "none", "imageRef": api.named("glance/images", "images", IMAGE).id(),
        "flavorRef": api.named("nova/flavors/detail", "flavors", "a4-ram16-disk50-perf1").id(),
    } });

    assert_refused(api.send("POST", "nova/servers", server), 403, "Quota exceeded for ram");
    assert_refused(api.send("POST", "cinder/volumes", json!({ "volume": { "size": 41 } })), 413, "overLimit");
    let group = json!({ "security_group": { "name": "refusals" } });
    assert_refused(api.send("POST", "neutron/security-groups", group), 409, "OverQuota");
}
