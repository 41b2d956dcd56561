//! Operations that meet trouble half-way, and what the next command makes of them.

use super::operations::restore;
use super::rolls::{assert_order, at};
use super::*;

const QUORUM: Errand = Errand::Restore { snapshot: None, on: None };

async fn run(model: &Arc<Model>, yaml: &str, errand: Errand) -> Result<(), Findings> {
    pursue(model, yaml, Intent::default(), errand).await
}

/// Kills a command just after a change.
async fn cut_short(model: &Arc<Model>, yaml: &str, errand: Errand, change: &str) {
    let happened = async {
        while changes(model, change).is_empty() {
            sleep(model::ROUND_TRIP / 2).await;
        }
    };
    tokio::select! {
        result = run(model, yaml, errand) => panic!("it ended before `{change}`: {result:?}"),
        () = happened => {}
    }
}

/// Its first snapshot is of another token and version, and that version can no longer be downloaded.
async fn with_unrestorable_snapshot() -> (Arc<Model>, String) {
    let (model, yaml) = (built(&at("v1.36.4", &file(3, 1))).await, at("v1.37.1", &file(3, 1)));
    apply(&model, &yaml).await.unwrap();
    run(&model, &yaml, Errand::Rotate(Rotation::Token)).await.unwrap();
    model.world().missing_releases.push("v1.36.4+rke2r1".parse().unwrap());
    (model, yaml)
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_stopped_nothing_is_forgotten() {
    let (model, yaml) = with_unrestorable_snapshot().await;
    let failure = run(&model, &yaml, restore(&model, 0)).await.unwrap_err();
    assert_eq!(failure.warnings[0].message, "no server was stopped, and nothing is restored");
    model.world().changes.clear();
    apply(&model, &yaml).await.unwrap();
    assert_eq!([changes(&model, "halt"), changes(&model, "push")].concat(), [""; 0]);
    assert_converged(&model, &yaml, 3).await;
    run(&model, &yaml, Errand::Rotate(Rotation::SshKey)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn apply_never_takes_a_working_cluster_back_in_time() {
    let (model, yaml) = with_unrestorable_snapshot().await;
    model.world().lose("demo-server-3");
    run(&model, &yaml, restore(&model, 0)).await.unwrap_err();
    model.world().missing_releases.clear();
    assert!(failure(&model, &yaml).await.message.ends_with("the cluster still works"));
    assert_eq!(changes(&model, "halt"), [""; 0]);

    run(&model, &yaml, QUORUM).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_says_what_is_lost_and_can_be_undone() {
    let (model, yaml) = with_unrestorable_snapshot().await;
    model.world().missing_releases.clear();
    let operator = model.operator(&yaml, Scope::Cluster);
    let proposal = operator.propose_for(&restore(&model, 0), &Intent::default()).await.unwrap();
    assert!(proposal.plan.warnings.iter().join("").contains("all that Kubernetes has stored since 2027-01-15"));

    run(&model, &yaml, restore(&model, 0)).await.unwrap();
    let undo = model.world().snapshots.iter().position(|it| it.name.starts_with("before-restore")).unwrap();
    run(&model, &yaml, restore(&model, undo)).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

/// A cluster with two agents, and a snapshot to restore.
async fn with_snapshot() -> (Arc<Model>, String) {
    let (model, yaml) = (built(&at("v1.36.3", &file(3, 2))).await, at("v1.36.4", &file(3, 2)));
    apply(&model, &yaml).await.unwrap();
    model.world().changes.clear();
    (model, at("v1.36.3", &file(3, 2)))
}

fn assert_all_pods_watch_the_restored_etcd(model: &Model) {
    let world = model.world();
    for (name, machine) in &world.machines {
        assert_eq!(machine.pods_watch, Some(world.clusters.len() - 1), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_restarts_the_pods_of_one_agent_at_a_time() {
    let (model, yaml) = with_snapshot().await;
    run(&model, &yaml, restore(&model, 0)).await.unwrap();
    assert_all_pods_watch_the_restored_etcd(&model);
    let order = ["reset demo-server-1", "halt demo-pool-1", "start demo-pool-1", "halt demo-pool-2"];
    assert_order(&model, &order);
    assert_eq!(changes(&model, "halt demo-pool"), ["halt demo-pool-1", "halt demo-pool-2"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_0_1_0_left_half_done_restarts_the_pods_of_every_agent() {
    let (model, yaml) = with_snapshot().await;
    cut_short(&model, &yaml, restore(&model, 0), "start demo-server-3").await;
    // That release restarted only RKE2 on an agent, and left this mark there.
    let mark = format!("{}-restart", model.world().state.clone().unwrap().operation.unwrap().mark);
    model.world().machines.get_mut("demo-pool-1").unwrap().marks.insert(mark);

    apply(&model, &yaml).await.unwrap();
    assert_all_pods_watch_the_restored_etcd(&model);
}

#[tokio::test(start_paused = true)]
async fn the_model_notices_an_agent_whose_pods_outlive_a_restore() {
    let (model, yaml) = with_snapshot().await;
    cut_short(&model, &yaml, restore(&model, 0), "start demo-server-3").await;
    // With this mark, the planner takes the agent's pods for restarted.
    let mark = format!("{}-restart-pods", model.world().state.clone().unwrap().operation.unwrap().mark);
    model.world().machines.get_mut("demo-pool-1").unwrap().marks.insert(mark);

    let operator = model.operator(&yaml, Scope::Cluster);
    operator.pursue(Errand::Apply, |_, _| Ok(Box::new(Silence))).await.unwrap();
    assert!(model.world().violations[0].starts_with("pods that outlived a restore"));
}

fn undo_snapshots(model: &Model) -> usize {
    model.world().snapshots.iter().filter(|snapshot| snapshot.name.starts_with("before-restore")).count()
}

#[tokio::test(start_paused = true)]
async fn a_restore_goes_on_without_its_way_back_only_when_told_to() {
    let (model, yaml) = with_snapshot().await;
    model.world().refuses_snapshots = true;
    let failure = run(&model, &yaml, restore(&model, 0)).await.unwrap_err();
    assert!(failure.errors[0].hint.as_ref().unwrap().contains("--accept-no-undo"), "{failure:?}");
    assert_eq!(failure.warnings[0].message, "no server was stopped, and nothing is restored");
    assert_eq!(changes(&model, "halt"), [""; 0]);

    pursue(&model, &yaml, Intent { accepts_no_undo: true, ..Intent::default() }, restore(&model, 0)).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn the_way_back_needs_no_bucket() {
    let (model, yaml) = with_snapshot().await;
    model.world().down = vec![Kind::Bucket];
    run(&model, &yaml, restore(&model, 0)).await.unwrap();
    assert_eq!(undo_snapshots(&model), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_was_only_out_of_reach_gets_its_way_back() {
    let (model, yaml) = with_snapshot().await;
    model.world().home = Some([203, 0, 113, 7].into());
    run(&model, &yaml.replace("198.51.100.0", "203.0.113.0"), restore(&model, 0)).await.unwrap();
    assert_eq!(undo_snapshots(&model), 1);
}

#[tokio::test(start_paused = true)]
async fn without_quorum_a_restore_warns_that_it_cannot_be_undone_and_needs_no_flag() {
    for lost_servers in [2, 3] {
        let (model, yaml) = with_snapshot().await;
        (1..=lost_servers).for_each(|number| model.world().lose(&format!("demo-server-{number}")));
        let operator = model.operator(&yaml, Scope::Cluster);
        let proposal = operator.propose_for(&restore(&model, 0), &Intent::default()).await.unwrap();
        assert!(proposal.plan.warnings.iter().join("").contains("no snapshot can be saved to undo this restore"));

        run(&model, &yaml, restore(&model, 0)).await.unwrap();
        assert_converged(&model, &yaml, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_was_only_out_of_reach_is_not_reset() {
    let model = built(&file(3, 1)).await;
    model.world().home = Some([203, 0, 113, 7].into());
    let yaml = file(3, 1).replace("198.51.100.0", "203.0.113.0");
    let refusal = run(&model, &yaml, QUORUM).await.unwrap_err();
    assert!(refusal.errors[0].message.ends_with("etcd has quorum"), "{refusal:?}");
    assert_eq!(changes(&model, "halt"), [""; 0]);
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_server_holds_a_restore_up_until_it_is_deleted() {
    let yaml = file(3, 1);
    let model = built(&yaml).await;
    model.world().machines.get_mut("demo-server-1").unwrap().powered_on = None;
    model.world().lose("demo-server-2");
    let failure = run(&model, &yaml, QUORUM).await.unwrap_err();
    assert!(failure.errors[0].hint.as_ref().unwrap().contains("delete its machine in the cloud"), "{failure:?}");

    model.world().lose("demo-server-1");
    run(&model, &yaml, QUORUM).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
    assert_eq!(changes(&model, "reset"), ["reset demo-server-3"]);
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_version_is_not_that_of_later_snapshots() {
    let yaml = at("v1.36.4", &file(1, 1));
    let model = built(&yaml).await;
    let history = model.world().state.clone().unwrap().history;
    model.world().missing_releases.push("v1.37.11+rke2r1".parse().unwrap());
    let failure = apply(&model, &at("v1.37.11", &file(1, 1))).await.unwrap_err();
    assert!(failure.warnings.is_empty(), "{failure:?}");
    assert_eq!(model.world().state.clone().unwrap().history, history);
    assert_converged(&model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_has_its_new_version_only_on_disk_gets_its_restart() {
    let (model, yaml) = (built(&at("v1.36.4", &file(1, 2))).await, at("v1.37.1", &file(1, 2)));
    cut_short(&model, &yaml, Errand::Apply, "install demo-pool-1").await;
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 1).await;
    assert!(model.world().registered.values().all(|node| node.version == "v1.37.1+rke2r1"));
}

#[tokio::test(start_paused = true)]
async fn a_new_machine_ends_the_rebuild_that_deleted_the_old_one() {
    let model = built(&file(1, 1)).await;
    model.world().refuses_rebuilds = true;
    let yaml = file(1, 1).replacen("a2-ram4-disk0", "a2-ram4-disk0, image: Debian 13", 1);
    cut_short(&model, &yaml, Errand::Apply, "delete machine").await;
    sleep(model::BUILD).await;
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_the_kubelet_refuses_stops_at_one_node() {
    let model = built(&file(3, 2)).await;
    let problem = failure(&model, &(file(3, 2) + "kubelet_config: { featureGates: { NoSuchGate: true } }")).await;
    assert!(problem.message.contains("the kubelet of demo-server-1"), "{problem:?}");
    assert_eq!(changes(&model, "start"), ["start demo-server-1"]);
    apply(&model, &file(3, 2)).await.unwrap();
    assert_converged(&model, &file(3, 2), 3).await;
}

#[tokio::test(start_paused = true)]
async fn servers_whose_certificates_ended_while_they_ran_renew_together() {
    let model = built(&file(3, 1)).await;
    let now = model.world().now();
    for machine in model.world().machines.values_mut() {
        machine.certificates_expire = Some(now);
        // kube-vip cannot renew its lease any more, so nobody holds the VIP.
        machine.files.remove(crate::render::KUBE_VIP_POD);
    }
    let operator = model.operator(&file(3, 1), Scope::Cluster);
    operator.pursue(Errand::Rotate(Rotation::Certificates), |_, _| Ok(Box::new(Silence))).await.unwrap();

    let changes = model.world().changes.clone();
    let before_any_start = changes.iter().take_while(|it| !it.starts_with("start"));
    assert_eq!(before_any_start.filter(|it| it.starts_with("renew-certificates")).count(), 3, "{changes:#?}");
    assert!(changes.iter().all(|it| !it.starts_with("yield-vip")), "there is no API to hand the VIP over through");
}

#[tokio::test(start_paused = true)]
async fn a_rotation_of_the_token_outlives_the_server_that_began_it() {
    let yaml = file(3, 1);
    let model = built(&yaml).await;
    cut_short(&model, &yaml, Errand::Rotate(Rotation::Token), "rotate-token").await;
    model.world().lose("demo-server-1");
    // Its replacement has the new token, which the other two admit only once they have restarted.
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn what_is_left_of_a_half_deleted_credential_goes_whatever_its_id() {
    let (yaml, rotation) = (file(1, 1), Errand::Rotate(Rotation::Credentials));
    let model = built(&yaml).await;
    cut_short(&model, &yaml, rotation.clone(), "await-charts").await;
    let old = keys::credential(None);
    model.world().resource_mut(&old).id = Id("its-role".into());
    model.world().resource_mut(&old).status = Status::Incomplete;
    run(&model, &yaml, rotation).await.unwrap();
    assert_eq!(changes(&model, "delete credential"), ["delete credential addons"]);
    assert_converged(&model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn the_reboot_of_one_node_does_not_pass_for_that_of_all() {
    let yaml = file(1, 2);
    let model = built(&yaml).await;
    cut_short(&model, &yaml, Errand::Reboot(Some("demo-pool-1".into())), "drain").await;
    run(&model, &yaml, Errand::Reboot(None)).await.unwrap();
    assert_eq!(changes(&model, "reboot").iter().unique().count(), 3);
}
