use rke2w_sdk::resources::{HealthCheck, Kind};

use super::*;
use crate::resources::ready;
use crate::resources::tests::cluster;
use crate::script::Script;

const MARK: &str = "rke2w cluster=aaaaaaaaaaaa key=api name=demo";
const BALANCER: &str = "/octavia/lbaas/loadbalancers/lb";

fn spec() -> LoadBalancerSpec {
    let listener = Listener {
        port: 443,
        member_port: 30443,
        members: vec!["port".into()],
        allowed: vec!["198.51.100.7/32".into()],
        proxy_protocol: false,
        idle_seconds: 60,
        connect_seconds: 5,
        connection_limit: None,
        health_check: Some(HealthCheck { interval_seconds: 5, timeout_seconds: 3, retries: 2 }),
    };
    LoadBalancerSpec { network: "net/sub".into(), address: Some("10.0.0.4".into()), listeners: vec![listener] }
}

fn listed() -> Resource {
    Resource { detail: Detail::Interface("vip".into()), ..ready("lb".into(), "api", Spec::LoadBalancer(spec())) }
}

fn balancer(status: &str) -> Value {
    json!({"id": "lb", "description": MARK, "provisioning_status": status, "operating_status": "ERROR",
           "vip_network_id": "net", "vip_subnet_id": "sub", "vip_address": "10.0.0.4", "vip_port_id": "vip"})
}

/// Octavia's objects for `spec()`.
fn objects() -> Value {
    json!({
        "listeners": [{"id": "l", "loadbalancers": [{"id": "lb"}], "admin_state_up": true, "protocol": "TCP",
            "protocol_port": 443, "default_pool_id": "p", "allowed_cidrs": ["198.51.100.7/32"], "connection_limit": -1,
            "timeout_client_data": 60000, "timeout_member_data": 60000, "timeout_member_connect": 5000}],
        "pools": [{"id": "p", "loadbalancers": [{"id": "lb"}], "admin_state_up": true, "provisioning_status": "ACTIVE",
            "description": "rke2w member-port=30443", "protocol": "TCP", "healthmonitor_id": "h", "members": [{"id": "m"}]}],
        "healthmonitors": [{"id": "h", "admin_state_up": true, "type": "TCP", "delay": 5, "timeout": 3,
            "max_retries": 2, "max_retries_down": 2}],
        "members": [{"name": "port", "admin_state_up": true, "address": "10.0.0.9", "protocol_port": 30443}],
    })
}

fn with_graph(mut script: Script, objects: &Value) -> Script {
    for name in ["listeners", "pools", "healthmonitors"] {
        script = script.on(&format!("GET /octavia/lbaas/{name}?project_id=project"), 200, objects.clone());
    }
    match objects["pools"][0].is_null() {
        true => script,
        false => script.on("GET /octavia/lbaas/pools/p/members", 200, objects.clone()),
    }
}

fn with_ports(script: Script) -> Script {
    let port = json!({"id": "port", "name": "", "network_id": "net", "device_owner": "",
                      "fixed_ips": [{"subnet_id": "sub", "ip_address": "10.0.0.9"}]});
    script.on("GET /network/ports?network_id=net", 200, json!({"ports": [port]}))
}

fn list(objects: &Value) -> Resource {
    let foreign = json!({"id": "other", "description": "", "provisioning_status": "ACTIVE", "vip_network_id": "net"});
    let balancers = json!({"loadbalancers": [foreign, balancer("ACTIVE")]});
    let script =
        with_graph(Script::new().on("GET /octavia/lbaas/loadbalancers?project_id=project", 200, balancers), objects);
    let [found] = cluster(&script).list(Kind::LoadBalancer).unwrap().try_into().unwrap();
    found
}

/// Expects `update` to make just this request, and returns the script to read its body from.
fn update(objects: &Value, spec: LoadBalancerSpec, request: &str) -> Script {
    let script = Script::new().on(&format!("GET {BALANCER}"), 200, json!({"loadbalancer": balancer("ACTIVE")}));
    let script = with_graph(script, objects);
    let script = if request.ends_with("members") { with_ports(script) } else { script };
    let script = script.on(&request.replace(' ', " /octavia/lbaas/"), 202, json!({}));
    let updated = cluster(&script).update(listed(), Spec::LoadBalancer(spec)).unwrap();
    assert_eq!(updated.status, Status::Pending("PENDING_UPDATE".into()));
    script
}

fn before_create(providers: &[&str]) -> Script {
    let providers: Value = providers.iter().map(|name| json!({"name": name})).collect();
    with_ports(Script::new()).on("GET /octavia/lbaas/providers", 200, json!({"providers": providers}))
}

#[test]
fn amphora_is_named_where_the_default_could_be_ovn() {
    let created = json!({"loadbalancer": balancer("PENDING_CREATE")});
    let script = before_create(&["ovn", "octavia", "amphora"]).on("POST /octavia/lbaas/loadbalancers", 201, created);
    cluster(&script).create("api", Spec::LoadBalancer(spec())).unwrap();
    assert_eq!(script.body(2)["loadbalancer"]["provider"], "amphora");
}

#[test]
fn one_request_makes_and_marks_all_of_it() {
    let created = json!({"loadbalancer": balancer("PENDING_CREATE")});
    let script = before_create(&["amphora"]).on("POST /octavia/lbaas/loadbalancers", 201, created);
    let created = cluster(&script).create("api", Spec::LoadBalancer(spec())).unwrap();
    assert_eq!(created, Resource { status: Status::Pending("PENDING_CREATE".into()), ..listed() });
    let listener = json!({
        "name": "demo-api-443", "protocol": "TCP", "protocol_port": 443, "admin_state_up": true,
        "allowed_cidrs": ["198.51.100.7/32"], "connection_limit": -1,
        "timeout_client_data": 60000, "timeout_member_data": 60000, "timeout_member_connect": 5000,
        "default_pool": {
            "name": "demo-api-443", "description": "rke2w member-port=30443", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN",
            "members": [{"name": "port", "address": "10.0.0.9", "protocol_port": 30443, "subnet_id": "sub"}],
            "healthmonitor": {"type": "TCP", "admin_state_up": true, "delay": 5, "timeout": 3, "max_retries": 2, "max_retries_down": 2},
        },
    });
    assert_eq!(
        script.body(2)["loadbalancer"],
        json!({"name": "demo-api", "description": MARK, "vip_subnet_id": "sub", "vip_address": "10.0.0.4", "listeners": [listener]})
    );
}

#[test]
fn a_finished_one_lists_as_its_spec_and_needs_no_change() {
    assert_eq!(list(&objects()), listed());
    for status in ["ACTIVE", "PENDING_UPDATE"] {
        let script = Script::new().on(&format!("GET {BALANCER}"), 200, json!({"loadbalancer": balancer(status)}));
        let script = with_graph(script, &objects());
        // A busy load balancer is left alone, whatever is wanted.
        let wanted = if status == "ACTIVE" { spec() } else { LoadBalancerSpec { listeners: Vec::new(), ..spec() } };
        assert_eq!(cluster(&script).update(listed(), Spec::LoadBalancer(wanted)).unwrap().spec, listed().spec);
    }
}

#[test]
fn each_change_by_hand_shows_and_is_undone() {
    let stray = |name| json!({"name": name, "admin_state_up": true, "address": "10.0.0.8", "protocol_port": 30443});
    let with_stray = |name| json!([objects()["members"][0], stray(name)]);
    for (pointer, value, request) in [
        ("/listeners/0/allowed_cidrs", json!(null), "PUT listeners/l"),
        ("/listeners/0/admin_state_up", json!(false), "PUT listeners/l"),
        ("/listeners/0/timeout_member_data", json!(1000), "PUT listeners/l"),
        ("/listeners/0/timeout_member_connect", json!(5001), "PUT listeners/l"),
        ("/listeners/0/connection_limit", json!(10), "PUT listeners/l"),
        ("/listeners/0/protocol", json!("HTTP"), "DELETE pools/p"),
        ("/listeners", json!([]), "DELETE pools/p"),
        ("/pools", json!([]), "POST pools"),
        ("/pools/0/protocol", json!("PROXY"), "DELETE pools/p"),
        ("/pools/0/admin_state_up", json!(false), "PUT pools/p"),
        ("/members", with_stray(""), "PUT pools/p/members"),
        ("/members", with_stray("a-port-that-is-gone"), "PUT pools/p/members"),
        ("/members/0/protocol_port", json!(80), "PUT pools/p/members"),
        ("/members/0/admin_state_up", json!(false), "PUT pools/p/members"),
        ("/healthmonitors", json!([]), "POST healthmonitors"),
        ("/healthmonitors/0/max_retries_down", json!(9), "PUT healthmonitors/h"),
        ("/healthmonitors/0/type", json!("PING"), "DELETE healthmonitors/h"),
    ] {
        let mut changed = objects();
        *changed.pointer_mut(pointer).unwrap() = value;
        assert_ne!(list(&changed).spec, listed().spec, "{pointer}");
        update(&changed, spec(), request);
    }
}

#[test]
fn an_allow_list_is_named_only_to_set_or_to_clear_it() {
    let mut open = spec();
    open.listeners[0].allowed.clear();
    assert_eq!(update(&objects(), open.clone(), "PUT listeners/l").body(5)["listener"]["allowed_cidrs"], json!([]));
    let none = json!({"listeners": [], "pools": [], "healthmonitors": []});
    assert_eq!(update(&none, open, "POST listeners").body(4)["listener"].get("allowed_cidrs"), None);
}

#[test]
fn octavias_refusals_are_told_apart() {
    let refusal = |status, words: &str| {
        let script =
            before_create(&["amphora"]).on("POST /octavia/lbaas/loadbalancers", status, json!({"faultstring": words}));
        cluster(&script).create("api", Spec::LoadBalancer(spec())).unwrap_err()
    };
    let too_old = refusal(400, "Unknown attribute for argument load_balancer.loadbalancer.listeners: allowed_cidrs");
    assert_eq!(too_old.kind, ErrorKind::Invalid);
    assert!(too_old.hint.unwrap().contains("API 2.12"));
    assert_eq!(refusal(403, "Quota has been met for resources: Load Balancer").kind, ErrorKind::OverQuota);
    assert_eq!(refusal(403, "Policy does not allow this request to be performed.").kind, ErrorKind::Forbidden);
    assert_eq!(refusal(409, "Load Balancer lb is immutable and cannot be updated.").kind, ErrorKind::InUse);
}

#[test]
fn it_can_be_deleted_twice_but_not_while_it_is_made() {
    for (state, outcome) in [("PENDING_DELETE", Ok(Deletion::Pending)), ("PENDING_CREATE", Err(ErrorKind::InUse))] {
        let refusal = json!({"faultstring": format!("Invalid state {state} of loadbalancer resource lb")});
        let script = Script::new().on(&format!("DELETE {BALANCER}?cascade=true"), 409, refusal);
        assert_eq!(cluster(&script).delete(&listed()).map_err(|error| error.kind), outcome);
    }
}
