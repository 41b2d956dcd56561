//! What changes behind the back of a cluster, or of its state.

use super::*;

/// The same push also closes RKE2's folder `agent`, which `node::script_tests` checks.
#[tokio::test(start_paused = true)]
async fn a_node_without_the_apparmor_setting_gets_it_with_no_restart() {
    const PATH: &str = "/etc/sysctl.d/60-rke2w-apparmor.conf";
    let model = built(&file(1, 1)).await;
    for machine in model.world().machines.values_mut() {
        assert!(machine.files.remove(PATH).unwrap().contains("apparmor_restrict_unprivileged_unconfined=0"));
    }
    apply(&model, &file(1, 1)).await.unwrap();
    assert!(model.world().machines.values().all(|machine| machine.files.contains_key(PATH)));
    assert_eq!([changes(&model, "start"), changes(&model, "create")].concat(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn starts_stopped_servers_even_with_no_quorum() {
    let yaml = file(3, 1);
    for stopped in [&["demo-server-1"][..], &["demo-server-1", "demo-server-3"]] {
        let model = built(&yaml).await;
        stopped.iter().for_each(|name| model.world().power_off(name));
        apply(&model, &yaml).await.unwrap();
        assert_eq!([changes(&model, "create"), changes(&model, "delete"), changes(&model, "push")].concat(), [""; 0]);
        assert_converged(&model, &yaml, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_home_address_is_no_lock_out() {
    let model = built(&file(3, 1)).await;
    model.world().home = Some([192, 0, 2, 7].into());

    let problem = failure(&model, &file(3, 2)).await;
    assert!(problem.message.contains("no server answers") && problem.hint.unwrap().contains("access.ssh"));
    assert_eq!([changes(&model, "create"), changes(&model, "delete")].concat(), [""; 0], "unreachable is not absent");
    assert_eq!(model.world().address_target("api").unwrap(), "vip", "the cluster still serves everybody else");

    let moved = file(3, 1).replace("198.51.100.0/24", "192.0.2.7/32");
    apply(&model, &moved).await.unwrap();
    assert_converged(&model, &moved, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_floating_ip_off_a_healthy_vip_is_drift() {
    let model = built(&file(3, 1)).await;
    let own_port = model.world().resource_mut(&Kind::Interface.key("demo-server-2")).id.clone();
    if let Spec::Address(address) = &mut model.world().resource_mut(&keys::api_address()).spec {
        address.target = Some(own_port);
    }
    apply(&model, &file(3, 1)).await.unwrap();
    assert_eq!(changes(&model, "update"), ["update floating IP api"]);
    assert_converged(&model, &file(3, 1), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_controllers_group_is_no_drift() {
    let model = built(&file(1, 1)).await;
    if let Spec::Interface(interface) = &mut model.world().resource_mut(&Kind::Interface.key("demo-pool-1")).spec {
        interface.firewalls.insert(Id("lb-sg".into()));
    }
    assert_eq!(steps(&model, &file(1, 1)).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_project_is_caught_before_anything_happens() {
    let model = built(&file(1, 1)).await;
    model.world().state.as_mut().unwrap().site.project_id = "p2".into();
    assert!(failure(&model, &file(1, 1)).await.message.contains("the cluster lives in project demo (p2)"));
    assert!(destroy(&model).await.is_err());
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_does_not_stand_in_the_way_in() {
    let model = built(&file(3, 2)).await;
    model.world().lose("demo-pool-1");
    model.world().lose("demo-server-1");
    model.world().home = Some([192, 0, 2, 7].into());
    let moved = |servers| file(servers, 2).replace("198.51.100.0/24", "192.0.2.7/32");
    apply(&model, &moved(5)).await.unwrap();
    assert_converged(&model, &moved(5), 5).await;
    assert_eq!(changes(&model, "remove-member"), ["remove-member demo-server-1"]);
}

#[tokio::test(start_paused = true)]
async fn with_every_server_lost_nothing_is_founded() {
    let yaml = file(1, 1).replacen(", rke2_volume: { size: 8 }", "", 1);
    let model = built(&yaml).await;
    model.world().lose("demo-server-1");
    assert!(failure(&model, &yaml).await.message.contains("founds no second cluster"));
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_kubeconfig_without_its_state_is_no_reason_for_a_second_cluster() {
    let model = built(&file(1, 1)).await;
    model.world().state = None;
    assert!(failure(&model, &file(1, 1)).await.message.contains("its state is not here"));
    let intent = Intent { is_new_cluster: true, ..Intent::default() };
    let refusal = pursue(&model, &file(1, 1), intent, Errand::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("that the state does not know"));
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_member_is_replaced_and_the_rest_can_grow() {
    let model = built(&file(1, 1)).await;
    model.world().resource_mut(&Kind::Machine.key("demo-pool-1")).status = Status::Failed("its host died".into());
    apply(&model, &file(1, 2)).await.unwrap();
    assert_eq!(changes(&model, "delete machine"), ["delete machine demo-pool-1"]);
    assert_converged(&model, &file(1, 2), 1).await;
}
