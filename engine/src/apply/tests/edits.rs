//! Editing the file of a cluster that exists.

use super::*;

#[tokio::test(start_paused = true)]
async fn grows_without_a_rebuild() {
    let model = built(&file(1, 1)).await;
    apply(&model, &file(3, 2)).await.unwrap();
    assert_converged(&model, &file(3, 2), 3).await;
    assert_eq!(
        changes(&model, "start").into_iter().sorted().collect_vec(),
        ["start demo-pool-2", "start demo-server-1", "start demo-server-2", "start demo-server-3"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_changed_setting_restarts_servers_in_turn_and_only_with_quorum() {
    let model = built(&file(3, 1)).await;
    let changed = file(3, 1) + "rke2_config: { tls-san: [api.example.com] }\n";
    model.world().machines.get_mut("demo-server-3").unwrap().powered_on = None;
    assert!(failure(&model, &changed).await.message.contains("would leave 1 of 3 etcd members healthy"));
    assert_eq!(model.world().changes, [""; 0]);

    model.world().machines.get_mut("demo-server-3").unwrap().powered_on = Some(Instant::now() - model::BOOT);
    let watch = async {
        while model.world().vip_holder().is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { result = apply(&model, &changed) => result.unwrap(), () = watch => panic!("quorum was lost") }
    assert_eq!(changes(&model, "start"), ["start demo-server-1", "start demo-server-2", "start demo-server-3"]);
    assert_converged(&model, &changed, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_key_and_a_withdrawn_manifest_restart_nothing() {
    let model = built(&file(1, 1)).await;
    let manifest = "/var/lib/rancher/rke2/server/manifests/user-old.yaml";
    model.world().machines.get_mut("demo-server-1").unwrap().files.insert(manifest.into(), "kind: Secret".into());
    let key = generate_key_pair().unwrap().public.to_string();
    let yaml = format!("{}ssh: {{ authorized_keys: ['{key}'] }}\n", file(1, 1));
    apply(&model, &yaml).await.unwrap();

    assert_eq!(changes(&model, "start"), [""; 0]);
    assert_converged(&model, &yaml, 1).await;
    let world = model.world();
    assert!(world.machines.values().all(|machine| machine.files["/home/ubuntu/.ssh/authorized_keys"].contains(&key)));
    assert!(world.machines["demo-server-1"].files[manifest].lines().all(|line| line.starts_with('#')));
}

#[tokio::test(start_paused = true)]
async fn refuses_what_cannot_change_on_a_live_cluster() {
    let model = built(&file(3, 2)).await;
    let cases = [
        (file(3, 2) + "network: { pod_cidr: 10.44.0.0/16 }", "cannot change `network.pod_cidr`"),
        (file(3, 2) + "rke2_config: { cluster-domain: other }", "cannot change `rke2_config.cluster-domain`"),
        (file(3, 2) + "network: { vip: 192.168.42.5 }", "`network.vip` cannot change"),
    ];
    for (yaml, expected) in cases {
        let problem = failure(&model, &yaml).await;
        assert!(problem.message.contains(expected), "{problem}");
    }
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_holds_nothing_is_replaced_or_removed() {
    let model = Model::new();
    apply_in(Scope::MachinesOnly, &model, &file(1, 3)).await.unwrap();
    model.world().resource_mut(&Kind::Machine.key("demo-pool-1")).status = Status::Failed("no valid host".into());
    let yaml = file(1, 2).replacen("a2-ram4", "a4-ram16", 1);
    apply(&model, &yaml).await.unwrap();
    assert_eq!(
        changes(&model, "delete machine").into_iter().sorted().collect_vec(),
        ["delete machine demo-pool-1", "delete machine demo-pool-3", "delete machine demo-server-1"]
    );
    assert_converged(&model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_was_taken_out_of_the_cluster_can_go() {
    let model = built(&file(1, 2)).await;
    model.world().registered.remove("demo-pool-2");
    apply(&model, &file(1, 1)).await.unwrap();
    assert_eq!(changes(&model, "delete").len(), 3);
    assert_converged(&model, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_manifest_is_withdrawn_only_once_the_others_are_applied() {
    let model = built(&file(1, 1)).await;
    let apply_with = async |name: &str, kind: &str| {
        let mut operator = model.operator(&file(1, 1), Scope::Cluster);
        operator.cluster.manifests =
            vec![Manifest { name: name.into(), contents: format!("kind: {kind}"), values: None }];
        operator.apply(operator.propose().await?, &Silence).await
    };
    let old = || {
        model.world().machines["demo-server-1"].files["/var/lib/rancher/rke2/server/manifests/user-old.yaml"].clone()
    };
    apply_with("old", "Namespace").await.unwrap();

    let errors = apply_with("new", "Unknown").await.unwrap_err().errors;
    assert!(errors[0].message.ends_with("RKE2 has not applied new"), "{errors:?}");
    assert_eq!(old(), "kind: Namespace");
    apply_with("new", "Namespace").await.unwrap();
    assert!(old().starts_with('#'));
}

#[tokio::test(start_paused = true)]
async fn only_the_creators_login_changes_how_addons_reach_the_cloud() {
    let model = built(&file(1, 1)).await;
    let creator = model.world().state.as_ref().unwrap().pins.cloud_access.clone().unwrap();
    let colleague =
        Identity { user_id: "u2".into(), endpoint: "https://other.invalid".into(), ..model.identity().clone() };
    let careless = Identity { trust: Trust { insecure: true, ca_certificates: None }, ..model.identity().clone() };
    for identity in [colleague, careless] {
        let (cluster, state) = (crate::spec::from_text(&file(1, 1)), model.world().state.clone());
        let catalog = model.read_catalog(&Default::default()).await.unwrap();
        let account =
            Account { identity, catalog, quotas: Vec::new(), found: Default::default(), secrets: Secrets::default() };
        let blueprint =
            Blueprint::settle(&cluster, &**model::INFOMANIAK, Some(account), state.as_ref(), &mut Findings::default());
        assert_eq!(blueprint.unwrap().pins.cloud_access.as_ref(), Some(&creator));
    }
}

#[tokio::test(start_paused = true)]
async fn the_plan_names_each_key_that_it_removes() {
    let key = generate_key_pair().unwrap().public;
    let model = built(&format!("{}ssh: {{ authorized_keys: ['{key} me@laptop'] }}\n", file(1, 1))).await;
    let warnings = async || model.operator(&file(1, 1), Scope::Cluster).propose().await.unwrap().plan.warnings;
    let warning = warnings().await.into_iter().exactly_one().unwrap();
    assert_eq!(warning.message, format!("the SSH key {} me@laptop will be removed from the nodes", key.label()));
    apply(&model, &file(1, 1)).await.unwrap();
    assert_eq!(warnings().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_storage_class_cannot_change_and_the_plan_names_one_that_goes() {
    let model = built(&file(1, 1)).await;
    let with = |class: &str| format!("{}storage_classes: [{{ {class} }}]", file(1, 1));
    let deleting = with("name: csi-cinder-retain, reclaim_policy: Delete");
    let refusal = failure(&model, &deleting).await.message;
    assert!(refusal.contains("`csi-cinder-retain` from") && refusal.ends_with("reclaim_policy: Delete`"), "{refusal}");

    // To name the type that it has anyway is no change.
    let same = with("name: csi-cinder-retain, type: CEPH_1_perf1");
    assert_eq!(warnings(&model, &same).await, "the storage class `csi-cinder-delete` will be deleted");

    // A name is free once the servers have been told, and no sooner.
    let other = with("name: fast");
    let only_agents = Intent { pool: Some("pool".into()), ..Intent::default() };
    pursue(&model, &other.replace("count: 1, flavor", "count: 1, tags: a, flavor"), only_agents, Errand::Apply)
        .await
        .unwrap();
    assert_eq!(failure(&model, &deleting).await.message, refusal);
    apply(&model, &other).await.unwrap();
    apply(&model, &deleting).await.unwrap();
}
