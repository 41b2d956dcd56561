//! `destroy` removes all that rke2w and the cluster's add-ons made, and nothing else.

use rke2w_testkit::doubles::openstack::{Double, Fault};
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{Api, IMAGE, Inventory, Login, User, cluster, scene};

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
fn clusters_of_the_same_name_and_other_resources_are_left_alone() {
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
    user.destroy().fails().says("--cluster-id");
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.run("apply --machines-only --yes --new-cluster").succeeds();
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

/// A stand-in for one cluster's cloud controller and CSI driver, which marks things as they do.
struct Addons<'a> {
    api: &'a Api,
    /// What `apply` made.
    own: Inventory,
    unique_name: String,
}

impl<'a> Addons<'a> {
    fn after_apply(api: &'a Api, user: &User) -> Self {
        let before = api.inventory();
        user.run("apply --machines-only --yes --new-cluster").succeeds();
        let own = api.inventory().since(&before);
        let unique_name = format!("demo-{}", own["servers"][0]["metadata"].text("rke2w.cluster"));
        Self { api, own, unique_name }
    }

    fn balancer(&self, service: &str) -> Value {
        let name = format!("kube_service_{}_shop_{service}", self.unique_name);
        let fields = json!({ "name": name, "tags": [name], "vip_subnet_id": self.own["subnets"][0]["id"] });
        self.api.create("octavia/lbaas/loadbalancers", "loadbalancer", fields)
    }

    fn address(&self, service: &str, port: &Value) -> Value {
        let description =
            format!("Floating IP for Kubernetes external service shop/{service} from cluster {}", self.unique_name);
        self.address_described(&description, port)
    }

    fn address_described(&self, description: &str, port: &Value) -> Value {
        let network = &self.own["floatingips"][0]["floating_network_id"];
        let fields = json!({ "description": description, "floating_network_id": network, "port_id": port });
        self.api.create("neutron/floatingips", "floatingip", fields)
    }

    /// A balancer with its address, and a group on the agent's port. Returns the address.
    fn expose(&self, service: &str) -> Value {
        let description =
            format!("Security Group for shop/{service} Service LoadBalancer in cluster {}", self.unique_name);
        let group = json!({ "name": format!("lb-sg-uid-shop-{service}"), "description": description });
        let group = self.api.create("neutron/security-groups", "security_group", group);
        let port = self.own.port_of("demo-pool-1");
        let groups = [port.list("security_groups"), &[group["id"].clone()]].concat();
        self.api.must("PUT", &format!("neutron/ports/{}", port.id()), json!({ "port": { "security_groups": groups } }));
        self.address(service, &self.balancer(service)["vip_port_id"])
    }

    /// A volume of 10 GiB, attached to the agent.
    fn claim(&self, cloud: &Double) -> Value {
        let metadata = json!({
            "cinder.csi.openstack.org/cluster": self.unique_name,
            "csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pvc/name": "db",
        });
        let volume = self.api.create("cinder/volumes", "volume", json!({ "size": 10, "metadata": metadata }));
        let (agent, field) = (self.own.named("servers", "demo-pool-1"), "os-extended-volumes:volumes_attached");
        let attached = [agent.list(field), &[json!({ "id": volume["id"], "delete_on_termination": false })]].concat();
        cloud.operate(|world| {
            world.update("volumes", volume.id(), json!({ "status": "in-use" }));
            world.update("servers", agent.id(), json!({ field: attached }));
        });
        volume
    }
}

fn ids(inventory: &Inventory) -> Vec<String> {
    let mut ids: Vec<_> =
        inventory.counts().keys().flat_map(|kind| &inventory[*kind]).map(|it| it.id().to_owned()).collect();
    ids.sort();
    ids
}

#[test]
fn what_the_controller_made_goes_but_not_another_clusters_nor_a_kept_address() {
    let (cloud, api, user) = scene();
    let neighbour = User::with(&cluster(1)).logged_in(&Login::to(&cloud, "demo"));
    let same_name = Addons::after_apply(&api, &neighbour);
    same_name.claim(&cloud);
    same_name.expose("web");
    // Lets the balancer become active.
    api.snapshot();
    let before = api.inventory();

    let addons = Addons::after_apply(&api, &user);
    let doomed = addons.expose("web");
    let staying = [
        addons.address("deleted", &Value::Null),
        addons.address("renamed", &addons.balancer("reuser")["vip_port_id"]),
        addons.address_described("mine", &addons.balancer("borrower")["vip_port_id"]),
        addons.claim(&cloud),
    ];

    let ip = doomed.text("floating_ip_address");
    let result = user.run("destroy --machines-only --yes --json --delete-addresses").succeeds().json();
    let mut expected = staying.each_ref().map(Fields::id);
    expected.sort_unstable();
    let after = api.inventory();
    assert_eq!(ids(&after.since(&before)), expected);
    assert_eq!(ids(&before.since(&after)), [""; 0]);
    neighbour.has_nothing_to_do();

    let step = |target: &str| result.list("steps").iter().find(|step| step["target"] == target).expect(target);
    let follows = |later: &str, earlier: &str| step(later).list("after").contains(&step(earlier)["id"]);
    assert!(follows(&format!("floating IP {ip}"), "machine demo-server-1"));
    assert!(follows("load balancer shop/web", &format!("floating IP {ip}")));
    assert!(follows("security group shop/web", "port demo-pool-1"));
    assert!(follows("network nodes", "load balancer shop/web"));
    let kept = json!({
        "id": staying[3]["id"], "name": "shop/db", "size_gib": 10, "type": staying[3]["volume_type"],
        "monthly": null, "currency": null,
    });
    assert_eq!(result["kept_volumes"], json!([kept]));
}

#[test]
fn a_dead_clusters_leftovers_go_and_its_volumes_on_request() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    let addons = Addons::after_apply(&api, &user);
    addons.expose("web");
    let volume = addons.claim(&cloud);
    addons.own["servers"].iter().for_each(|server| api.delete("nova/servers", server));
    api.inventory();

    // With no terminal and no --yes, this only shows the plan.
    let row = format!("shop/db {} 10 GiB", volume.id());
    user.run("destroy --machines-only").fails().says("- load balancer shop/web").says(&row).says("unknown");

    cloud.inject(Fault::lose_reply("DELETE", "/loadbalancers/", 504));
    user.run("destroy --machines-only --yes --delete-volumes --delete-addresses")
        .succeeds()
        .says("with all data on it");
    cloud.heal();
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_kept_volume_has_the_providers_price() {
    let (cloud, api, user) = scene();
    user.edit(|cluster| cluster["provider"] = "infomaniak".into());
    let volume = Addons::after_apply(&api, &user).claim(&cloud);
    let items = user.run("plan --machines-only --json").succeeds().json()["cost"]["items"].take();
    let disks = items.as_array().unwrap().iter().find(|item| item.text("name").contains("GiB")).unwrap();
    let expected = disks["monthly"].as_f64().unwrap() / disks["quantity"].as_f64().unwrap() * 10.0;

    let kept = user.run("destroy --machines-only --yes --json").succeeds().json()["kept_volumes"][0].take();
    assert_eq!(kept["id"], volume["id"]);
    assert!(expected > 0.1 && (kept["monthly"].as_f64().unwrap() - expected).abs() < 0.01, "{kept} for {expected}");
}

#[test]
fn an_address_stays_if_the_cluster_cannot_be_asked_about_it() {
    let (_cloud, api, user) = scene();
    let before = api.inventory();
    let address = Addons::after_apply(&api, &user).expose("web");
    api.snapshot();

    let result = user.run("destroy --machines-only --yes --json").succeeds().warns("--delete-addresses").json();
    assert_eq!(result["kept_addresses"], json!([address["floating_ip_address"]]));
    assert_eq!(ids(&api.inventory().since(&before)), [address.id()]);
}

#[test]
fn a_service_that_holds_nothing_of_the_cluster_need_not_answer() {
    for status in [403, 503] {
        let (cloud, api, user) = scene();
        let before = api.inventory();
        Addons::after_apply(&api, &user).claim(&cloud);
        cloud.inject(Fault::refuse("GET", "/lbaas/", status).always());

        user.run("destroy --machines-only --yes --delete-volumes").succeeds();
        cloud.heal();
        api.inventory().assert_same_as(&before);
    }
}

#[test]
fn a_service_that_cannot_be_listed_and_holds_something_fails_the_run() {
    let (cloud, api, user) = scene();
    Addons::after_apply(&api, &user).expose("web");
    api.snapshot();
    cloud.inject(Fault::refuse("GET", "/lbaas/", 403).always());
    cloud.take_requests();

    user.destroy().fails().says("Octavia answered 403");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn a_protected_cluster_goes_only_when_unprotected() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.edit(|cluster| cluster["protect"] = true.into());
    user.apply().succeeds();
    cloud.take_requests();

    user.destroy().fails().says("--unprotect");
    assert_eq!(cloud.take_writes(), [""; 0]);
    user.run("destroy --machines-only --yes --unprotect").succeeds();
    api.inventory().assert_same_as(&before);
}
