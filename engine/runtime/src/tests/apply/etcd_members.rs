//! How servers enter and leave etcd.

use rke2w_core::render::KUBE_VIP_POD;

use super::upgrades_and_replacements::assert_order;
use crate::tests::*;

/// Applies a file, and asserts at every moment that `holds` is true.
async fn apply_while(simulator: &Arc<Simulator>, yaml: &str, holds: impl Fn(&sim::World) -> bool) {
    let watch = async {
        while holds(&simulator.world()) {
            sleep(sim::ROUND_TRIP).await;
        }
    };
    tokio::select! {
        result = apply(simulator, yaml) => result.unwrap(),
        () = watch => panic!("it did not hold after {:#?}", simulator.world().changes),
    }
}

#[tokio::test(start_paused = true)]
async fn three_servers_shrink_to_one_in_turn_and_the_api_always_answers() {
    let simulator = built(&file(3, 1)).await;
    apply_while(&simulator, &file(1, 1), |world| world.vip_holder().is_some()).await;
    let leave =
        |server| ["drain", "remove-member", "delete machine"].map(|verb| format!("{verb} demo-server-{server}"));
    let order = [["snapshot demo-server-1".to_owned()].as_slice(), &leave(2), &leave(3)].concat();
    assert_order(&simulator, &order.iter().map(String::as_str).collect_vec());
    assert_converged(&simulator, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_be_drained_keeps_its_member() {
    let simulator = built(&file(3, 1)).await;
    simulator.world().budgeted.push("demo-server-2".into());
    assert!(failure(&simulator, &file(1, 1)).await.message.contains("shop/db-0"));
    assert_eq!([changes(&simulator, "remove-member"), changes(&simulator, "delete")].concat(), [""; 0]);
    assert!(!simulator.world().registered["demo-server-2"].cordoned);
}

#[tokio::test(start_paused = true)]
async fn a_lost_first_server_leaves_etcd_and_kubernetes_before_its_name_joins_again() {
    let yaml = file(3, 1);
    let simulator = built(&yaml).await;
    simulator.world().lose("demo-server-1");
    apply(&simulator, &yaml).await.unwrap();
    assert_order(&simulator, &["remove-member demo-server-1", "forget demo-server-1", "start demo-server-1"]);
    assert_converged(&simulator, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_runs_has_not_joined_until_it_votes() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().learners.push("demo-server-2".into());
    assert!(failure(&simulator, &file(3, 1)).await.message.ends_with("it does not vote in etcd yet"));
    assert!(simulator.world().is_active("demo-server-2") && simulator.world().machines["demo-server-3"].unit.is_none());

    simulator.world().learners.clear();
    apply(&simulator, &file(3, 1)).await.unwrap();
    assert_converged(&simulator, &file(3, 1), 3).await;
}

#[tokio::test(start_paused = true)]
async fn no_server_restarts_while_its_kube_vip_could_hold_the_address() {
    let simulator = built(&file(3, 1)).await;
    let yaml = file(3, 1) + "rke2_config: { tls-san: [api.example.com] }\n";
    let is_safe = |machine: &sim::Machine| machine.has_arrived || !machine.files.contains_key(KUBE_VIP_POD);
    apply_while(&simulator, &yaml, |world| world.machines.values().all(is_safe) && world.vip_holder().is_some()).await;
    assert_eq!(changes(&simulator, "start").len(), 3);
}
