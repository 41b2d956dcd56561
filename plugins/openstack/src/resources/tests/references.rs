use rke2w_sdk::resources::NetworkReference;

use super::*;

fn with_network(name: &str) -> Script {
    let networks = json!({"networks": [{"id": "net", "name": name, "mtu": 1450}]});
    let script = Script::new().on(&format!("GET /network/networks?id={name}"), 200, json!({"networks": []}));
    script.on(&format!("GET /network/networks?name={name}"), 200, networks)
}

#[test]
fn each_ipv4_subnet_that_is_meant_is_a_match() {
    let subnet = |id, name, cidr| {
        json!({"id": id, "name": name, "network_id": "net", "cidr": cidr,
                                         "allocation_pools": [], "dns_nameservers": ["10.9.9.9"]})
    };
    let subnets =
        [subnet("a", "first", "10.0.0.0/24"), subnet("b", "", "10.0.1.0/24"), subnet("c", "six", "fd00::/64")];
    let listed = |id: &str, cidr: &str| {
        let (first_dynamic_address, dns_servers) = (String::new(), vec!["10.9.9.9".into()]);
        let spec = NetworkSpec { cidr: cidr.into(), first_dynamic_address, dns_servers, mtu: Some(1450) };
        ready(id.into(), "office", Spec::Network(spec))
    };
    let both = [listed("net/a", "10.0.0.0/24"), listed("net/b", "10.0.1.0/24")];
    for (wanted, matches) in [
        (None, &both[..]),
        (Some("first"), &both[..1]),
        (Some("b"), &both[1..]),
        (Some("10.0.1.0/24"), &both[1..]),
        (Some("six"), &[]),
    ] {
        let script = with_network("office").on("GET /network/subnets?network_id=net", 200, json!({"subnets": subnets}));
        let reference = NetworkReference { network: "office".into(), subnet: wanted.map(str::to_owned) };
        assert_eq!(find(&script.api(), &Reference::Network(reference)).unwrap(), matches);
    }
}

#[test]
fn a_port_on_a_public_network_asks_for_little_and_lists_as_it_was_asked_for() {
    let mut made = port("");
    made["description"] = format!("{MARK} subnet=any").into();
    made["fixed_ips"] =
        json!([{"subnet_id": "six", "ip_address": "2001:db8::9"}, {"subnet_id": "four", "ip_address": "192.0.2.9"}]);
    let script = with_network("ext-net1")
        .on("POST /network/ports", 403, json!({}))
        .on("POST /network/ports", 201, json!({"port": made}))
        .on("GET /network/ports?project_id=project", 200, json!({"ports": [made]}));
    let [network] = find(&script.api(), &Reference::PublicNetwork("ext-net1".into())).unwrap().try_into().unwrap();
    assert_eq!((&*network.id, network.status), ("net", Status::Ready));

    let (firewalls, shared_addresses) = (Vec::new(), Vec::new());
    let spec = InterfaceSpec { network: network.id, address: None, filtered: true, firewalls, shared_addresses };
    cluster(&script).create("nodes", Spec::Interface(spec.clone())).unwrap();
    assert_eq!(
        script.body(3)["port"],
        json!({"name": "demo-nodes", "description": made["description"], "network_id": "net", "security_groups": []})
    );
    let spec = Spec::Interface(InterfaceSpec { address: Some("192.0.2.9".into()), ..spec });
    assert_eq!(cluster(&script).list(Kind::Interface).unwrap(), [ready("port".into(), "nodes", spec)]);
}

#[test]
fn addresses_and_groups_are_looked_for_in_this_project() {
    let group = json!({"id": "g", "name": "web", "security_group_rules": []});
    let script = Script::new()
        .on(
            "GET /network/floatingips?project_id=project&floating_ip_address=192.0.2.7",
            200,
            json!({"floatingips": []}),
        )
        .on("GET /network/security-groups?project_id=project&id=g", 200, json!({"security_groups": [group]}));
    let find = |reference| find(&script.api(), &reference).unwrap();
    assert_eq!(find(Reference::Address("192.0.2.7".into())), []);
    assert_eq!(find(Reference::Firewall("g".into())), [ready("g".into(), "web", Spec::Firewall)]);
    assert_eq!(find(Reference::Firewall(String::new())), []);
}

#[test]
fn a_port_without_port_security_on_anothers_network_needs_a_network_that_has_none() {
    let create = |has_port_security: bool| {
        let networks = json!({"networks": [{"id": "net", "port_security_enabled": has_port_security}]});
        let script =
            Script::new().on("POST /network/ports", 403, json!({})).on("GET /network/networks?id=net", 200, networks);
        let script =
            if has_port_security { script } else { script.on("POST /network/ports", 201, json!({"port": port("")})) };
        let (firewalls, shared_addresses) = (Vec::new(), Vec::new());
        let spec = InterfaceSpec { network: "net".into(), address: None, filtered: false, firewalls, shared_addresses };
        cluster(&script).create("nodes", Spec::Interface(spec))
    };
    assert!(create(true).unwrap_err().hint.unwrap().starts_with("only a network's owner may turn port security off"));
    create(false).unwrap();
}
