//! How servers enter and leave etcd.

use super::rolls::assert_order;
use super::*;
use crate::render::KUBE_VIP_POD;

/// Applies a file while something holds at every moment.
async fn apply_while(model: &Arc<Model>, yaml: &str, holds: impl Fn(&model::World) -> bool) {
    let watch = async {
        while holds(&model.world()) {
            sleep(model::ROUND_TRIP).await;
        }
    };
    tokio::select! {
        result = apply(model, yaml) => result.unwrap(),
        () = watch => panic!("it did not hold after {:#?}", model.world().changes),
    }
}

#[tokio::test(start_paused = true)]
async fn three_become_one_in_turn_and_the_api_always_answers() {
    let model = built(&file(3, 1)).await;
    apply_while(&model, &file(1, 1), |world| world.vip_holder().is_some()).await;
    let leave =
        |server| ["drain", "remove-member", "delete machine"].map(|verb| format!("{verb} demo-server-{server}"));
    let order = [["snapshot demo-server-1".to_owned()].as_slice(), &leave(2), &leave(3)].concat();
    assert_order(&model, &order.iter().map(String::as_str).collect_vec());
    assert_converged(&model, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_be_drained_keeps_its_member() {
    let model = built(&file(3, 1)).await;
    model.world().budgeted.push("demo-server-2".into());
    assert!(failure(&model, &file(1, 1)).await.message.contains("shop/db-0"));
    assert_eq!([changes(&model, "remove-member"), changes(&model, "delete")].concat(), [""; 0]);
    assert!(!model.world().registered["demo-server-2"].cordoned);
}

#[tokio::test(start_paused = true)]
async fn a_lost_founder_is_put_out_and_forgotten_before_its_name_joins_again() {
    let yaml = file(3, 1);
    let model = built(&yaml).await;
    model.world().lose("demo-server-1");
    apply(&model, &yaml).await.unwrap();
    assert_order(&model, &["remove-member demo-server-1", "forget demo-server-1", "start demo-server-1"]);
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_runs_has_not_joined_until_it_votes() {
    let model = built(&file(1, 1)).await;
    model.world().learners.push("demo-server-2".into());
    assert!(failure(&model, &file(3, 1)).await.message.ends_with("it does not vote in etcd yet"));
    assert!(model.world().is_active("demo-server-2") && model.world().machines["demo-server-3"].unit.is_none());

    model.world().learners.clear();
    apply(&model, &file(3, 1)).await.unwrap();
    assert_converged(&model, &file(3, 1), 3).await;
}

#[tokio::test(start_paused = true)]
async fn no_server_restarts_while_its_kube_vip_could_hold_the_address() {
    let model = built(&file(3, 1)).await;
    let yaml = file(3, 1) + "rke2_config: { tls-san: [api.example.com] }\n";
    let is_safe = |machine: &model::Machine| machine.has_arrived || !machine.files.contains_key(KUBE_VIP_POD);
    apply_while(&model, &yaml, |world| world.machines.values().all(is_safe) && world.vip_holder().is_some()).await;
    assert_eq!(changes(&model, "start").len(), 3);
}
