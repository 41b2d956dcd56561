//! The tests that run against the double, or with `RKE2W_TEST_CLOUD=lab` against the lab's real OpenStack.

mod networks;
mod refusals;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use itertools::Itertools;
use rke2w_testkit::doubles::openstack::Double;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{Api, Inventory, Login, User, cluster};

const NODES: [&str; 4] = ["demo-pool-1", "demo-server-1", "demo-server-2", "demo-server-3"];

enum Cloud {
    Double(Box<Double>),
    /// The tests compare all that its one project holds, so they take turns.
    Lab {
        _turn: MutexGuard<'static, ()>,
    },
}

fn chosen_cloud() -> (Cloud, Login) {
    static LAB: Mutex<()> = Mutex::new(());
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("the lab needs {name}: use `lab exec`"));
    match std::env::var("RKE2W_TEST_CLOUD").as_deref() {
        Ok("lab") => {
            let url = url::Url::parse(&variable("OS_AUTH_URL")).unwrap();
            assert_eq!(url.host_str(), Some("127.0.0.1"), "OS_AUTH_URL must be the lab's, on loopback");
            let login = Login {
                url: url.join("/v3").unwrap().into(),
                user: variable("OS_USERNAME"),
                password: variable("OS_PASSWORD"),
                project: variable("OS_PROJECT_NAME"),
            };
            (Cloud::Lab { _turn: LAB.lock().unwrap_or_else(PoisonError::into_inner) }, login)
        }
        Ok("double") | Err(_) => {
            let double = Double::start();
            let login = Login::to(&double, "demo");
            (Cloud::Double(Box::new(double)), login)
        }
        Ok(other) => panic!("RKE2W_TEST_CLOUD is `double` or `lab`, not `{other}`"),
    }
}

#[test]
fn on_openstack() {
    lifecycle("openstack");
}

#[test]
fn on_infomaniak() {
    lifecycle("infomaniak");
}

#[test]
fn on_ovh() {
    lifecycle("ovh");
}

/// Leaves the lab clean after a failed test.
struct Sweeper<'a>(&'a User);

impl Drop for Sweeper<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.destroy();
        }
    }
}

fn lifecycle(provider: &str) {
    let (cloud, login) = chosen_cloud();
    let api = Api::new(&login);
    let mut cluster = cluster(3);
    cluster["provider"] = provider.into();
    if provider == "ovh" {
        // Its profile knows no object store in this region.
        cluster["etcd_snapshots"] = json!({ "object_store": false });
    }
    cluster["timeouts"]["cloud"] = "10m".into();
    cluster["network"] =
        json!({ "subnet": "10.20.0.0/24", "external": "ext-floating1", "dns_servers": ["192.0.2.53"] });
    cluster["servers"][0]["zones"] = "all".into();
    cluster["servers"][0]["boot_volume"]["type"] = "CEPH_1_perf1".into();
    cluster["servers"][0]["rke2_volume"]["type"] = "CEPH_1_perf1".into();
    // The other way to boot: from the flavor's own disk.
    cluster["agents"] = json!([{ "name": "pool", "count": 1, "flavor": "a1-ram2-disk20-perf1" }]);
    let user = User::with(&cluster).logged_in(&login);
    let _sweeper = matches!(cloud, Cloud::Lab { .. }).then(|| Sweeper(&user));
    // The double also sees a write that changes nothing.
    let changes_nothing = |run: &dyn Fn()| {
        let before = api.inventory();
        let take_writes = || if let Cloud::Double(double) = &cloud { double.take_writes() } else { Vec::new() };
        take_writes();
        run();
        assert_eq!(take_writes(), [""; 0]);
        api.inventory().assert_same_as(&before);
    };

    let before = api.inventory();
    changes_nothing(&|| assert!(user.steps().iter().any(|step| step["action"] == "create")));

    user.apply().succeeds();
    let made = api.snapshot().since(&before);
    check_machines(&made);
    check_network(&made, provider == "ovh");
    check_filtering(&made);

    changes_nothing(&|| {
        user.has_nothing_to_do();
        user.apply().succeeds();
    });

    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
    changes_nothing(&|| drop(user.destroy().succeeds()));
}

fn check_machines(made: &Inventory) {
    assert_eq!(made["servers"].iter().map(|server| server.text("name")).sorted().collect_vec(), NODES);
    assert_eq!(made["volumes"].len(), 6);
    for server in &made["servers"] {
        let is_agent = server["name"] == "demo-pool-1";
        let (flavor, sizes) = if is_agent { ("a1-ram2-disk20-perf1", &[][..]) } else { ("a2-ram4-disk0", &[6, 8][..]) };
        let attached = made["volumes"].iter().filter(|volume| volume["attachments"][0]["server_id"] == server["id"]);
        assert_eq!(attached.map(|volume| volume.number("size")).sorted().collect_vec(), sizes);
        assert_eq!(server["flavor"]["original_name"], flavor);
        assert_eq!(server["status"], "ACTIVE");
        assert_eq!(server["config_drive"], "True");
    }

    let servers = NODES[1..].iter().map(|name| made.named("servers", name)).collect_vec();
    assert!(servers.iter().map(|server| server.text("OS-EXT-AZ:availability_zone")).all_unique());
    let [group] = &made["server_groups"] else { panic!("expected one server group") };
    assert!(group.text("policy").ends_with("anti-affinity"));
    assert!(servers.iter().all(|server| group.list("members").contains(&server["id"])));

    let [credential] = &made["application_credentials"] else { panic!("expected one application credential") };
    assert_ne!(credential["unrestricted"], true);
}

/// A real Octavia adds a port for its own machine.
fn own_ports(made: &Inventory) -> impl Iterator<Item = &Value> {
    made["ports"].iter().filter(|port| !port.text("name").starts_with("octavia-lb-vrrp-"))
}

fn check_network(made: &Inventory, has_balancer: bool) {
    let ([network], [subnet], [router], [address, more @ ..]) =
        (&made["networks"], &made["subnets"], &made["routers"], &made["floatingips"])
    else {
        panic!("expected one network, subnet, router and a floating IP: {:?}", made.counts());
    };
    assert_eq!(subnet["network_id"], network["id"]);
    assert_eq!(subnet["cidr"], "10.20.0.0/24");
    assert_eq!(subnet["dns_nameservers"], json!(["192.0.2.53"]));
    assert_eq!(router["external_gateway_info"]["network_id"], address["floating_network_id"]);
    assert_eq!(made["ports"].iter().filter(|port| port["device_id"] == router["id"]).count(), 1);
    assert_eq!(own_ports(made).count(), 6, "one for each node, the router and the VIP");

    assert_eq!((made["loadbalancers"].len(), more.len()), (has_balancer.into(), has_balancer.into()));

    let vip =
        made["ports"].iter().filter(|port| port["fixed_ips"][0]["ip_address"] == "10.20.0.4").exactly_one().unwrap();
    for node in NODES {
        let pairs = made.port_of(node).list("allowed_address_pairs");
        let may_hold_vip = pairs.iter().any(|pair| pair["ip_address"] == vip["fixed_ips"][0]["ip_address"]);
        assert_eq!(may_hold_vip, node.contains("server") && !has_balancer, "{node}");
    }
}

fn check_filtering(made: &Inventory) {
    let own: BTreeSet<_> = made["security_groups"].iter().map(Fields::id).collect();
    for port in own_ports(made).filter(|port| port["device_owner"] != "Octavia") {
        assert!(port.list("security_groups").iter().all(|id| own.contains(id.as_str().unwrap())), "{port}");
    }
    for node in NODES {
        let port = made.port_of(node);
        assert_eq!(port["port_security_enabled"], true);
        let applies = |rule: &&Value| {
            rule["direction"] == "ingress" && port.list("security_groups").contains(&rule["security_group_id"])
        };
        let rules = made["security_group_rules"].iter().filter(applies).collect_vec();
        let from_outside = rules.iter().filter(|rule| {
            rule["protocol"] == "tcp"
                && rule["remote_group_id"].is_null()
                && !rule.text("remote_ip_prefix").starts_with("10.")
        });
        let open: BTreeSet<_> = from_outside
            .map(|rule| {
                format!("{}-{} {}", rule["port_range_min"], rule["port_range_max"], rule.text("remote_ip_prefix"))
            })
            .collect();
        let allowed = BTreeSet::from(["22-22 198.51.100.0/24", "6443-6443 198.51.100.0/24"].map(String::from));
        assert!(!rules.is_empty() && open.is_subset(&allowed), "{node} is open to {open:?}");
        assert!(node.contains("pool") || open == allowed, "{node} is open to {open:?}");
    }
}
