//! Each kind of network: built, changed, reached after a failure, and destroyed.

use std::collections::BTreeSet;

use rke2w_core::cloud::{AddressSpec, Detail, InterfaceSpec, Listener, NetworkSpec, Resource, RouterSpec};
use rke2w_core::random::Random;
use rke2w_system::SystemRandom;

use crate::tests::*;

const BASTION: &str = "bastion: { flavor: a2-ram4-disk0, boot_volume: { size: 6 } }";
const BALANCERS: &str = "load_balancers: { api: true, ingress: { http_port: 30080, allow: [192.0.2.0/24] } }";

fn with(servers: u32, agents: u32, settings: &str) -> String {
    format!("{}{settings}\n", file(servers, agents))
}

fn on_pool(yaml: &str, pool: &str, settings: &str) -> String {
    yaml.replace(&format!("name: {pool},"), &format!("name: {pool}, {settings},"))
}

/// A project in which the user has the network `lan`, the group `ops` and the floating IP 203.0.113.4.
fn furnished() -> Arc<Simulator> {
    let (simulator, external) = (Simulator::new(), Id("id-external".into()));
    let mut world = simulator.world();
    let cidr = "192.168.42.0/24".parse().unwrap();
    let lan = NetworkSpec { cidr, first_dynamic_address: cidr.addr(), dns_servers: Vec::new(), mtu: Some(1400) };
    let network = Some(world.lend("lan", Spec::Network(lan)).id);
    world.lend("gateway", Spec::Router(RouterSpec { network, external_network: Some(external.clone()) }));
    world.lend("ops", Spec::Firewall);
    let address =
        world.lend("mine", Spec::Address(AddressSpec { external_network: external, target: None, probe: None }));
    assert_eq!(address.detail, Detail::PublicIp([203, 0, 113, 4].into()));
    drop(world);
    simulator
}

fn everything(simulator: &Simulator) -> Vec<Resource> {
    simulator.world().objects.iter().map(|object| object.resource.clone()).collect()
}

fn port(simulator: &Simulator, node: &str) -> InterfaceSpec {
    let Spec::Interface(port) = simulator.world().resource_mut(&Kind::Interface.key(node)).spec.clone() else {
        panic!()
    };
    port
}

fn listeners(simulator: &Simulator, balancer: &str) -> Vec<Listener> {
    let Spec::LoadBalancer(it) = simulator.world().resource_mut(&Kind::LoadBalancer.key(balancer)).spec.clone() else {
        panic!()
    };
    it.listeners.into_iter().collect()
}

/// A file for each kind of network, with whether the user needs a route to it, and the floating IPs that rke2w makes.
fn kinds() -> Vec<(String, bool, Vec<&'static str>)> {
    let private = "network: { floating_ip: false }";
    let exposed = |yaml: &str| on_pool(yaml, "server", "floating_ips: true");
    let servers = ["demo-server-1", "demo-server-2", "demo-server-3"];
    vec![
        (with(3, 1, "network: { existing: lan, floating_ip: 203.0.113.4 }"), false, vec![]),
        (with(3, 1, "network: { floating_ip: 203.0.113.4 }"), false, vec![]),
        (with(3, 1, private), true, vec![]),
        (with(3, 1, "network: { public: lan }"), true, vec![]),
        (exposed(&with(3, 1, private)), false, servers.into()),
        (exposed(&file(3, 1)), false, [&["api"], &servers[..]].concat()),
        (with(3, 1, BASTION), false, vec!["api", "demo-bastion"]),
        (with(3, 1, &format!("{private}\nbastion: {{ host: 192.0.2.9, user: me }}")), false, vec![]),
        (with(3, 1, BALANCERS), false, vec!["api", "ingress", "ssh"]),
    ]
}

#[tokio::test(start_paused = true)]
async fn each_kind_gives_a_cluster_that_outlives_a_server_and_leaves_nothing() {
    for (yaml, has_route, addresses) in kinds() {
        println!("{yaml}");
        let simulator = furnished();
        simulator.world().has_route = has_route;
        let before = everything(&simulator);
        apply(&simulator, &yaml).await.unwrap();
        assert_complete(&simulator, &yaml, 3).await;
        let made = simulator.world().resources(Kind::Address).skip(1).map(|it| it.name.clone()).sorted().collect_vec();
        assert_eq!(made, addresses);

        // The server hangs: the cloud still says that it runs.
        simulator.world().machines.get_mut("demo-server-1").unwrap().powered_on = None;
        let plan = propose(&simulator.engine(&yaml, Scope::Cluster)).await.unwrap().plan;
        assert_eq!(plan.only_regains_access, yaml.contains("api: true"), "only an address on that server must move");
        simulator.world().power_off("demo-server-1");
        apply(&simulator, &yaml).await.unwrap();
        assert_complete(&simulator, &yaml, 3).await;

        destroy(&simulator).await.unwrap();
        assert_eq!(everything(&simulator), before);
    }
}

#[tokio::test(start_paused = true)]
async fn each_kind_is_finished_after_a_kill() {
    for (seed, (yaml, has_route, _)) in kinds().into_iter().enumerate() {
        for moment in full_or_sampled(vec![20 + 3 * seed, 70 + 5 * seed], vec![70 + 5 * seed]) {
            println!("killed at moment {moment} of {yaml}");
            let simulator = furnished();
            simulator.world().has_route = has_route;
            simulator.world().moments_left = Some(moment);
            assert!(simulator.unless_killed(apply(&simulator, &yaml)).await.is_none());
            apply(&simulator, &yaml).await.unwrap();
            assert_complete(&simulator, &yaml, 3).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_ssh_route_can_change_on_a_live_cluster() {
    let simulator = built(&file(1, 1)).await;
    let exposed = on_pool(&file(1, 1), "server", "floating_ips: true");
    for yaml in [with(1, 1, BASTION), file(1, 1), exposed, file(1, 1)] {
        apply(&simulator, &yaml).await.unwrap();
        assert_complete(&simulator, &yaml, 1).await;
    }
    assert_eq!(changes(&simulator, "delete machine"), ["delete machine demo-bastion"]);
    assert_eq!(simulator.world().resources(Kind::Address).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bastion_is_recreated_for_a_new_key_and_keeps_its_host_key() {
    let simulator = built(&with(1, 1, BASTION)).await;
    let host_key = simulator.world().machines["demo-bastion"].host_key.clone();
    let key = SystemRandom.key_pair().unwrap().public;
    let yaml = with(1, 1, &format!("{BASTION}\nssh: {{ authorized_keys: ['{key}'] }}"));
    apply(&simulator, &yaml).await.unwrap();
    assert_complete(&simulator, &yaml, 1).await;
    let bastion = &simulator.world().machines["demo-bastion"];
    assert!(bastion.user_data.contains(key.to_string().trim()) && bastion.files.is_empty());
    assert_eq!(bastion.host_key, host_key);
}

#[tokio::test(start_paused = true)]
async fn a_balancers_members_follow_the_pools() {
    let simulator = built(&with(1, 1, BALANCERS)).await;
    assert!(simulator.world().machines["demo-server-1"].files.keys().all(|path| !path.contains("kube-vip")));
    let yaml = with(3, 2, BALANCERS);
    apply(&simulator, &yaml).await.unwrap();
    assert_complete(&simulator, &yaml, 3).await;

    let shape = |it: Listener| (it.port, it.member_port, it.members.len(), it.allowed.iter().join(" "));
    let shapes = |balancer| listeners(&simulator, balancer).into_iter().map(shape).collect_vec();
    let (subnet, allowed) = ("192.168.42.0/24", "192.0.2.0/24");
    assert_eq!(shapes("api"), [(6443, 6443, 3, format!("{subnet} 198.51.100.0/24")), (9345, 9345, 3, subnet.into())]);
    assert_eq!(shapes("ingress"), [(80, 30080, 2, allowed.into()), (443, 443, 2, allowed.into())]);

    apply(&simulator, &with(3, 2, "")).await.unwrap();
    assert_eq!(changes(&simulator, "delete"), ["delete floating IP ingress", "delete load balancer ingress"]);
}

#[tokio::test(start_paused = true)]
async fn the_users_floating_ip_is_detached_and_never_taken_from_another_port() {
    let simulator = furnished();
    let yaml = with(1, 1, "load_balancers: { ingress: { floating_ip: 203.0.113.4 } }");
    apply(&simulator, &yaml).await.unwrap();
    assert_eq!(simulator.world().address_target("mine").unwrap(), "ingress");
    apply(&simulator, &with(1, 1, "load_balancers: { ingress: true }")).await.unwrap();
    assert_eq!(simulator.world().address_target("mine"), None);

    let Spec::Address(mut address) = simulator.world().resource_mut(&Kind::Address.key("mine")).spec.clone() else {
        panic!()
    };
    address.target = Some(Id("a-stranger".into()));
    simulator.world().resource_mut(&Kind::Address.key("mine")).spec = Spec::Address(address.clone());
    assert!(failure(&simulator, &yaml).await.message.contains("leads to the port a-stranger"));
    destroy(&simulator).await.unwrap();
    assert_eq!(simulator.world().resource_mut(&Kind::Address.key("mine")).spec, Spec::Address(address.clone()));
}

#[tokio::test(start_paused = true)]
async fn groups_tags_and_keys_come_and_go_and_others_additions_stay() {
    let simulator = furnished();
    let marked =
        on_pool(&file(1, 1), "pool", "security_groups: [ops], tags: [a], metadata: { b: c }, key_pair: laptop");
    apply(&simulator, &marked).await.unwrap();
    let keys = || simulator.world().machines["demo-pool-1"].files["/home/ubuntu/.ssh/authorized_keys"].lines().count();
    assert_eq!((port(&simulator, "demo-pool-1").firewalls.len(), keys()), (2, 2));
    let machine = |change: fn(&mut BTreeSet<String>)| match &mut simulator
        .world()
        .resource_mut(&Kind::Machine.key("demo-pool-1"))
        .spec
    {
        Spec::Machine(machine) => {
            change(&mut machine.tags);
            (machine.tags.iter().join(" "), machine.metadata.len())
        }
        _ => panic!(),
    };
    assert_eq!(machine(|tags| _ = tags.insert("billing".into())), ("a billing".into(), 1));
    assert_eq!(steps(&simulator, &marked).await, [""; 0]);

    simulator.world().changes.clear();
    apply(&simulator, &file(1, 1)).await.unwrap();
    assert_eq!((port(&simulator, "demo-pool-1").firewalls.len(), keys()), (1, 1));
    assert_eq!((machine(|_| ()), changes(&simulator, "start")), (("billing".into(), 0), Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn on_a_public_network_the_other_nodes_admit_a_new_node_before_it_joins() {
    let simulator = furnished();
    simulator.world().has_route = true;
    apply(&simulator, &with(1, 1, "network: { public: lan }")).await.unwrap();
    simulator.world().changes.clear();
    apply(&simulator, &with(1, 2, "network: { public: lan }")).await.unwrap();

    let address = port(&simulator, "demo-pool-2").address.unwrap();
    let world = simulator.world();
    let rules = &world.machines["demo-server-1"].files[rke2w_core::render::first_boot::FIREWALL_RULES];
    assert!(
        rules.contains(&format!("tcp 9345 {address}/32")) && !rules.contains(&format!("2380 {address}")),
        "{rules}"
    );
    let when = |change: &str| world.changes.iter().position(|it| it == change).unwrap();
    assert!(when("firewall demo-server-1") < when("start demo-pool-2"));
}

#[tokio::test(start_paused = true)]
async fn what_is_missing_or_cannot_change_is_refused_by_name() {
    let simulator = furnished();
    for (settings, cause) in [
        ("network: { existing: wan }", "has no network `wan`"),
        ("network: { floating_ip: 203.0.113.99 }", "has no floating IP 203.0.113.99"),
        ("network: { existing: lan, vip: 10.0.0.4 }", "outside the existing subnet"),
        ("network: { existing: lan, pod_cidr: 192.168.0.0/16 }", "overlaps the existing subnet"),
        ("key_pair: laptpo", "has no key pair `laptpo`"),
    ] {
        assert!(failure(&simulator, &with(1, 1, settings)).await.message.contains(cause), "{settings}");
    }
    assert_eq!(simulator.world().changes, [""; 0]);

    apply(&simulator, &file(1, 1)).await.unwrap();
    for (settings, name) in [
        ("network: { existing: lan }", "network.existing"),
        ("network: { floating_ip: 203.0.113.4 }", "network.floating_ip"),
        ("load_balancers: { api: true }", "load_balancers.api"),
    ] {
        let errors = apply(&simulator, &with(1, 1, settings)).await.unwrap_err().errors;
        assert!(errors[0].message.contains(&format!("`{name}` cannot change")), "{errors:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_security_groups_the_ssh_route_changes_only_to_one_that_the_nodes_admit() {
    let (public, private) = ("network: { public: lan }", "network: { floating_ip: false }");
    let users = "bastion: { host: 192.0.2.9, user: me }";
    let open = |network: &str, bastion: &str| with(1, 1, &format!("security_groups: false\n{network}\n{bastion}"));
    // The simulator has no host firewall. An agent that does not answer stands in for one that does not admit the new
    // route.
    for (network, before, after, cause) in [
        (public, "", BASTION, "the servers and agents do not admit a bastion"),
        (public, BASTION, "", "the agents have not answered"),
        (private, BASTION, "", "the agents have not answered"),
        ("", "", users, "the agents have not answered"),
    ] {
        let simulator = furnished();
        let deafen = |is_deaf| simulator.world().machines.get_mut("demo-pool-1").unwrap().is_deaf = is_deaf;
        simulator.world().has_route = true;
        apply(&simulator, &open(network, before)).await.unwrap();
        simulator.world().changes.clear();
        deafen(true);
        assert!(failure(&simulator, &open(network, after)).await.message.contains(cause), "{network} {after}");
        assert!(apply_in(Scope::MachinesOnly, &simulator, &open(network, after)).await.is_err());
        assert_eq!(simulator.world().changes, [""; 0]);

        if after != BASTION {
            deafen(false);
            apply(&simulator, &open(network, after)).await.unwrap();
            assert_complete(&simulator, &open(network, after), 1).await;
        }
    }

    // On a private network, behind a floating IP, the hosts have the same rules either way.
    let simulator = built(&open("", "")).await;
    let rules =
        || simulator.world().machines["demo-pool-1"].files[rke2w_core::render::first_boot::FIREWALL_RULES].clone();
    let first = rules();
    for bastion in [BASTION, ""] {
        apply(&simulator, &open("", bastion)).await.unwrap();
        assert!(rules() == first && first.contains("tcp 22 192.168.42.0/24"));
    }
}
