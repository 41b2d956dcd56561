//! Drift: changes that are made to a cluster, or to its state, outside rke2w.

use crate::tests::*;

/// The same push also closes RKE2's folder `agent`, which `node::script_tests` checks.
#[tokio::test(start_paused = true)]
async fn a_node_without_the_apparmor_setting_gets_it_with_no_restart() {
    const PATH: &str = "/etc/sysctl.d/60-rke2w-apparmor.conf";
    let simulator = built(&file(1, 1)).await;
    for machine in simulator.world().machines.values_mut() {
        assert!(machine.files.remove(PATH).unwrap().contains("apparmor_restrict_unprivileged_unconfined=0"));
    }
    apply(&simulator, &file(1, 1)).await.unwrap();
    assert!(simulator.world().machines.values().all(|machine| machine.files.contains_key(PATH)));
    assert_eq!([changes(&simulator, "start"), changes(&simulator, "create")].concat(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn starts_stopped_servers_even_with_no_quorum() {
    let yaml = file(3, 1);
    for stopped in [&["demo-server-1"][..], &["demo-server-1", "demo-server-3"]] {
        let simulator = built(&yaml).await;
        stopped.iter().for_each(|name| simulator.world().power_off(name));
        apply(&simulator, &yaml).await.unwrap();
        assert_eq!(
            [changes(&simulator, "create"), changes(&simulator, "delete"), changes(&simulator, "push")].concat(),
            [""; 0]
        );
        assert_converged(&simulator, &yaml, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_with_a_new_public_address_is_not_locked_out() {
    let simulator = built(&file(3, 1)).await;
    simulator.world().home = Some([192, 0, 2, 7].into());

    let problem = failure(&simulator, &file(3, 2)).await;
    assert!(problem.message.contains("no server answers") && problem.hint.unwrap().contains("access.ssh"));
    assert_eq!(
        [changes(&simulator, "create"), changes(&simulator, "delete")].concat(),
        [""; 0],
        "unreachable is not absent"
    );
    assert_eq!(simulator.world().address_target("api").unwrap(), "vip", "the cluster still serves everybody else");

    let moved = file(3, 1).replace("198.51.100.0/24", "192.0.2.7/32");
    apply(&simulator, &moved).await.unwrap();
    assert_converged(&simulator, &moved, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_floating_ip_off_a_healthy_vip_is_drift() {
    let simulator = built(&file(3, 1)).await;
    let own_port = simulator.world().resource_mut(&Kind::Interface.key("demo-server-2")).id.clone();
    if let Spec::Address(address) = &mut simulator.world().resource_mut(&keys::api_address()).spec {
        address.target = Some(own_port);
    }
    apply(&simulator, &file(3, 1)).await.unwrap();
    assert_eq!(changes(&simulator, "update"), ["update floating IP api"]);
    assert_converged(&simulator, &file(3, 1), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_controllers_security_group_is_not_drift() {
    let simulator = built(&file(1, 1)).await;
    if let Spec::Interface(interface) = &mut simulator.world().resource_mut(&Kind::Interface.key("demo-pool-1")).spec {
        interface.firewalls.insert(Id("lb-sg".into()));
    }
    assert_eq!(steps(&simulator, &file(1, 1)).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_login_for_another_project_is_refused_before_anything_changes() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().state.as_mut().unwrap().site.project_id = "p2".into();
    assert!(failure(&simulator, &file(1, 1)).await.message.contains("the cluster lives in project demo (p2)"));
    assert!(destroy(&simulator).await.is_err());
    assert_eq!(simulator.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_does_not_block_regaining_ssh_access() {
    let simulator = built(&file(3, 2)).await;
    simulator.world().lose("demo-pool-1");
    simulator.world().lose("demo-server-1");
    simulator.world().home = Some([192, 0, 2, 7].into());
    let moved = |servers| file(servers, 2).replace("198.51.100.0/24", "192.0.2.7/32");
    apply(&simulator, &moved(5)).await.unwrap();
    assert_converged(&simulator, &moved(5), 5).await;
    assert_eq!(changes(&simulator, "remove-member"), ["remove-member demo-server-1"]);
}

#[tokio::test(start_paused = true)]
async fn with_every_server_lost_no_second_cluster_is_bootstrapped() {
    let yaml = file(1, 1).replacen(", rke2_volume: { size: 8 }", "", 1);
    let simulator = built(&yaml).await;
    simulator.world().lose("demo-server-1");
    assert!(failure(&simulator, &yaml).await.message.contains("does not bootstrap a second cluster"));
    assert_eq!(simulator.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_kubeconfig_without_its_state_does_not_lead_to_a_second_cluster() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().state = None;
    assert!(failure(&simulator, &file(1, 1)).await.message.contains("its state is not here"));
    let options = PlanOptions { is_new_cluster: true, ..PlanOptions::default() };
    let refusal = reconcile(&simulator, &file(1, 1), options, Request::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("that the state does not know"));
    assert_eq!(simulator.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_node_is_replaced_and_the_cluster_can_grow() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().resource_mut(&Kind::Machine.key("demo-pool-1")).status = Status::Failed("its host died".into());
    apply(&simulator, &file(1, 2)).await.unwrap();
    assert_eq!(changes(&simulator, "delete machine"), ["delete machine demo-pool-1"]);
    assert_converged(&simulator, &file(1, 2), 1).await;
}
