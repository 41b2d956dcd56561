use rke2w_sdk::resources::{Leftover, LeftoverKind};

use super::*;

const OURS: &str = "demo-aaaaaaaaaaaa";
/// Another cluster with the same name, and clusters whose names only begin or end like ours.
const OTHERS: [&str; 3] = ["demo-bbbbbbbbbbbb", "demo-aaaaaaaaaaaa-2", "my-demo-aaaaaaaaaaaa"];

fn balancer(id: &str, cluster: &str) -> Value {
    let name = format!("kube_service_{cluster}_shop_web");
    json!({"id": id, "name": name, "tags": [name], "provisioning_status": "ACTIVE", "vip_network_id": "net",
           "vip_port_id": format!("port-of-{id}")})
}

fn address(id: &str, service: &str, cluster: &str, balancer: Option<&str>) -> Value {
    json!({"id": id, "status": "ACTIVE", "floating_ip_address": "203.0.113.7", "floating_network_id": "ext",
           "description": format!("Floating IP for Kubernetes external service {service} from cluster {cluster}"),
           "port_id": balancer.map(|id| format!("port-of-{id}"))})
}

fn group(cluster: &str) -> Value {
    json!({"id": cluster, "name": "lb-sg-uid-shop-web",
           "description": format!("Security Group for shop/web Service LoadBalancer in cluster {cluster}")})
}

fn volume(cluster: &str) -> Value {
    json!({"id": cluster, "name": "pvc-1", "status": "in-use", "size": 3, "metadata": {
        "cinder.csi.openstack.org/cluster": cluster,
        "csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pvc/name": "db",
    }})
}

fn with_groups_and_volumes(script: Script, groups: &[Value], volumes: &[Value]) -> Script {
    let filter = format!("%7B%22cinder.csi.openstack.org%2Fcluster%22%3A%22{OURS}%22%7D");
    let script = script.on("GET /network/security-groups?project_id=project", 200, json!({"security_groups": groups}));
    script.on(&format!("GET /volume/volumes/detail?metadata={filter}"), 200, json!({"volumes": volumes}))
}

fn listed(balancers: &[Value], addresses: &[Value], groups: &[Value], volumes: &[Value]) -> Vec<String> {
    let script = Script::new()
        .on("GET /octavia/lbaas/loadbalancers?project_id=project", 200, json!({"loadbalancers": balancers}))
        .on("GET /network/floatingips?project_id=project", 200, json!({"floatingips": addresses}));
    let script = with_groups_and_volumes(script, groups, volumes);
    let leftovers = list_leftovers(&script.api(), &cluster(&script).marks.0).unwrap();
    leftovers.iter().map(|it| format!("{} {}", it.id, it.name)).collect()
}

/// Lists the leftovers while Octavia answers with `status`. The cluster has made `net`, and has a port on `joined`.
fn without_octavia(status: u16, ports: &[Value], addresses: &[Value], is_blocked: bool) -> Result<Vec<Leftover>> {
    let node = json!({"id": "node", "name": "", "network_id": "joined", "device_owner": "", "fixed_ips": [], "description": MARK});
    let networks = json!({"networks": [{"id": "net", "description": MARK}, {"id": "other", "description": ""}]});
    let mut script = Script::new()
        .on("GET /octavia/lbaas/loadbalancers?project_id=project", status, json!(""))
        .on("GET /network/floatingips?project_id=project", 200, json!({"floatingips": addresses}))
        .on("GET /network/ports?project_id=project", 200, json!({"ports": ([ports, &[node]].concat())}))
        .on("GET /network/networks?project_id=project", 200, networks);
    if !is_blocked {
        script = with_groups_and_volumes(script, &[], &[volume(OURS)]);
    }
    list_leftovers(&script.api(), &cluster(&script).marks.0)
}

fn balancers_port(name: &str, network: &str) -> Value {
    json!({"id": "port-of-lb", "name": name, "network_id": network, "device_owner": "", "fixed_ips": []})
}

#[test]
fn an_octavia_that_holds_nothing_of_the_cluster_may_be_closed_or_down() {
    let (kept, neighbours) = (address("a", "shop/web", OURS, None), address("b", "shop/web", OTHERS[0], Some("lb")));
    for (status, port, address) in [
        (403, balancers_port("octavia-lb-1", "other"), kept.clone()),
        (503, balancers_port("a-strangers", "net"), kept),
        (404, balancers_port("octavia-lb-1", "joined"), neighbours),
    ] {
        let leftovers = without_octavia(status, &[port], &[address], false).unwrap();
        assert_eq!(leftovers.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["shop/db"]);
    }
}

#[test]
fn an_octavia_that_may_hold_a_balancer_of_the_cluster_must_answer() {
    let own = [address("a", "shop/web", OURS, Some("lb"))];
    for (status, kind, port, addresses) in [
        (403, ErrorKind::Forbidden, balancers_port("octavia-lb-1", "net"), &[][..]),
        (503, ErrorKind::Transient, balancers_port("ovn-lb-vip-1", "joined"), &[]),
        (403, ErrorKind::Forbidden, balancers_port("the-users", "other"), &own),
    ] {
        let error = without_octavia(status, &[port], addresses, true).unwrap_err();
        assert!(error.kind == kind && error.message.contains("port port-of-lb") && error.hint.is_some(), "{error:?}");
    }
}

#[test]
fn only_the_whole_unique_name_counts() {
    let all = |make: fn(&str) -> Value| OTHERS.into_iter().chain([OURS]).map(make).collect::<Vec<_>>();
    let addresses = all(|it| address(it, "shop/web", it, Some(it)));
    assert_eq!(
        listed(&all(|it| balancer(it, it)), &addresses, &all(group), &all(volume)),
        ["203.0.113.7", "shop/web", "shop/web", "shop/db"].map(|name| format!("{OURS} {name}"))
    );
}

#[test]
fn an_address_goes_only_with_the_balancer_that_it_was_made_for() {
    let mut users = address("users", "shop/web", OURS, Some("lb"));
    users["description"] = "".into();
    let addresses = [
        users,
        address("kept", "shop/web", OURS, None),
        address("kept-and-reused", "shop/old", OURS, Some("lb")),
        address("moved", "shop/web", OURS, Some("another")),
        address("inherited", "shop/web", OTHERS[0], Some("lb")),
    ];
    assert_eq!(listed(&[balancer("lb", OURS)], &addresses, &[], &[]), ["lb shop/web"]);
}

#[test]
fn a_balancer_that_is_the_users_or_another_clusters_too_stays() {
    let (mut users, mut shared) = (balancer("users", OURS), balancer("shared", OURS));
    users["name"] = "mine".into();
    shared["tags"].as_array_mut().unwrap().push(format!("kube_service_{}_shop_api", OTHERS[0]).into());
    assert_eq!(listed(&[users, shared], &[address("ip", "shop/web", OURS, Some("shared"))], &[], &[]), [""; 0]);
}

#[test]
fn a_balancer_can_be_deleted_until_it_is_gone() {
    let request = "DELETE /octavia/lbaas/loadbalancers/lb?cascade=true";
    let script = Script::new()
        .on(request, 204, json!(""))
        .on(request, 409, json!({"faultstring": "Invalid state PENDING_DELETE of loadbalancer resource lb"}))
        .on(request, 404, json!({}));
    let leftover = Leftover { id: "lb".into(), name: "shop/web".into(), kind: LeftoverKind::LoadBalancer };
    let answers = [(); 3].map(|()| delete_leftover(&script.api(), &leftover).unwrap());
    assert_eq!(answers, [Deletion::Pending, Deletion::Pending, Deletion::Done]);
}
