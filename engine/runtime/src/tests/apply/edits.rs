//! Editing the file of a cluster that exists.

use rke2w_core::random::Random;
use rke2w_system::SystemRandom;

use crate::tests::*;

#[tokio::test(start_paused = true)]
async fn grows_without_a_rebuild() {
    let simulator = built(&file(1, 1)).await;
    apply(&simulator, &file(3, 2)).await.unwrap();
    assert_converged(&simulator, &file(3, 2), 3).await;
    assert_eq!(
        changes(&simulator, "start").into_iter().sorted().collect_vec(),
        ["start demo-pool-2", "start demo-server-1", "start demo-server-2", "start demo-server-3"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_changed_setting_restarts_servers_in_turn_and_only_with_quorum() {
    let simulator = built(&file(3, 1)).await;
    let changed = file(3, 1) + "rke2_config: { tls-san: [api.example.com] }\n";
    simulator.world().machines.get_mut("demo-server-3").unwrap().powered_on = None;
    assert!(failure(&simulator, &changed).await.message.contains("would leave 1 of 3 etcd members healthy"));
    assert_eq!(simulator.world().changes, [""; 0]);

    simulator.world().machines.get_mut("demo-server-3").unwrap().powered_on = Some(Instant::now() - sim::BOOT);
    let watch = async {
        while simulator.world().vip_holder().is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { result = apply(&simulator, &changed) => result.unwrap(), () = watch => panic!("quorum was lost") }
    assert_eq!(changes(&simulator, "start"), ["start demo-server-1", "start demo-server-2", "start demo-server-3"]);
    assert_converged(&simulator, &changed, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_key_and_a_removed_manifest_restart_nothing() {
    let simulator = built(&file(1, 1)).await;
    let manifest = "/var/lib/rancher/rke2/server/manifests/user-old.yaml";
    simulator.world().machines.get_mut("demo-server-1").unwrap().files.insert(manifest.into(), "kind: Secret".into());
    let key = SystemRandom.key_pair().unwrap().public.to_string();
    let yaml = format!("{}ssh: {{ authorized_keys: ['{key}'] }}\n", file(1, 1));
    apply(&simulator, &yaml).await.unwrap();

    assert_eq!(changes(&simulator, "start"), [""; 0]);
    assert_converged(&simulator, &yaml, 1).await;
    let world = simulator.world();
    assert!(world.machines.values().all(|machine| machine.files["/home/ubuntu/.ssh/authorized_keys"].contains(&key)));
    assert!(world.machines["demo-server-1"].files[manifest].lines().all(|line| line.starts_with('#')));
}

#[tokio::test(start_paused = true)]
async fn refuses_what_cannot_change_on_a_live_cluster() {
    let simulator = built(&file(3, 2)).await;
    let cases = [
        (file(3, 2) + "network: { pod_cidr: 10.44.0.0/16 }", "cannot change `network.pod_cidr`"),
        (file(3, 2) + "rke2_config: { cluster-domain: other }", "cannot change `rke2_config.cluster-domain`"),
        (file(3, 2) + "network: { vip: 192.168.42.5 }", "`network.vip` cannot change"),
    ];
    for (yaml, expected) in cases {
        let problem = failure(&simulator, &yaml).await;
        assert!(problem.message.contains(expected), "{problem}");
    }
    assert_eq!(simulator.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_holds_nothing_is_replaced_or_removed() {
    let simulator = Simulator::new();
    apply_in(Scope::MachinesOnly, &simulator, &file(1, 3)).await.unwrap();
    simulator.world().resource_mut(&Kind::Machine.key("demo-pool-1")).status = Status::Failed("no valid host".into());
    let yaml = file(1, 2).replacen("a2-ram4", "a4-ram16", 1);
    apply(&simulator, &yaml).await.unwrap();
    assert_eq!(
        changes(&simulator, "delete machine").into_iter().sorted().collect_vec(),
        ["delete machine demo-pool-1", "delete machine demo-pool-3", "delete machine demo-server-1"]
    );
    assert_converged(&simulator, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_was_taken_out_of_the_cluster_can_go() {
    let simulator = built(&file(1, 2)).await;
    simulator.world().registered.remove("demo-pool-2");
    apply(&simulator, &file(1, 1)).await.unwrap();
    assert_eq!(changes(&simulator, "delete").len(), 3);
    assert_converged(&simulator, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn only_the_creators_login_changes_how_addons_reach_the_cloud() {
    let simulator = built(&file(1, 1)).await;
    let creator = simulator.world().state.as_ref().unwrap().pins.cloud_access.clone().unwrap();
    let colleague =
        Identity { user_id: "u2".into(), endpoint: "https://other.invalid".into(), ..simulator.identity().clone() };
    let careless = Identity { trust: Trust { insecure: true, ca_certificates: None }, ..simulator.identity().clone() };
    for identity in [colleague, careless] {
        let (cluster, state) = (rke2w_testkit::sample_cluster(&file(1, 1)), simulator.world().state.clone());
        let catalog = simulator.read_catalog(&Default::default()).await.unwrap();
        let account = Account::new(identity, catalog);
        let blueprint =
            Blueprint::settle(&cluster, &**sim::INFOMANIAK, Some(account), state.as_ref(), &mut Findings::default());
        assert_eq!(blueprint.unwrap().pins.cloud_access.as_ref(), Some(&creator));
    }
}

#[tokio::test(start_paused = true)]
async fn the_plan_names_each_key_that_it_removes() {
    let key = SystemRandom.key_pair().unwrap().public;
    let simulator = built(&format!("{}ssh: {{ authorized_keys: ['{key} me@laptop'] }}\n", file(1, 1))).await;
    let warnings = async || propose(&simulator.engine(&file(1, 1), Scope::Cluster)).await.unwrap().plan.warnings;
    let warning = warnings().await.into_iter().exactly_one().unwrap();
    assert_eq!(warning.message, format!("the SSH key {} me@laptop will be removed from the nodes", key.label()));
    apply(&simulator, &file(1, 1)).await.unwrap();
    assert_eq!(warnings().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_storage_class_cannot_change_and_the_plan_names_one_that_goes() {
    let simulator = built(&file(1, 1)).await;
    let with = |class: &str| format!("{}storage_classes: [{{ {class} }}]", file(1, 1));
    let deleting = with("name: csi-cinder-retain, reclaim_policy: Delete");
    let refusal = failure(&simulator, &deleting).await.message;
    assert!(refusal.contains("`csi-cinder-retain` from") && refusal.ends_with("reclaim_policy: Delete`"), "{refusal}");

    // Naming the volume type that the class has by default is not a change.
    let same = with("name: csi-cinder-retain, type: CEPH_1_perf1");
    assert_eq!(warnings(&simulator, &same).await, "the storage class `csi-cinder-delete` will be deleted");

    // A class's name can be used again only once the servers have deleted the class.
    let other = with("name: fast");
    let only_agents = PlanOptions { pool: Some("pool".into()), ..PlanOptions::default() };
    reconcile(&simulator, &other.replace("count: 1, flavor", "count: 1, tags: a, flavor"), only_agents, Request::Apply)
        .await
        .unwrap();
    assert_eq!(failure(&simulator, &deleting).await.message, refusal);
    apply(&simulator, &other).await.unwrap();
    apply(&simulator, &deleting).await.unwrap();
}
