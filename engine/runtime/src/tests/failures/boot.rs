//! Nodes that do not come up.

use rke2w_core::random::Random;
use rke2w_system::SystemRandom;

use crate::tests::*;

/// Machines that have booted, for a test to break before they are configured.
async fn booted(yaml: &str) -> Arc<Simulator> {
    let simulator = Simulator::new();
    apply_in(Scope::MachinesOnly, &simulator, yaml).await.unwrap();
    sleep(sim::BOOT + sim::INSTALL).await;
    simulator
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_boot_shows_its_log_and_holds_back_nothing_else() {
    let yaml = file(3, 2);
    let simulator = booted(&yaml).await;
    simulator.world().machines.get_mut("demo-pool-1").unwrap().failures = 2;
    let problem = failure(&simulator, &yaml).await;
    assert_eq!(problem.message, "cannot wait for cloud-init on demo-pool-1: the preparation has failed");
    assert_eq!(problem.evidence.unwrap(), "Preparation log of demo-pool-1");
    assert!(simulator.world().is_active("demo-pool-2"));
    assert_eq!(simulator.world().address_target("api").unwrap(), "vip");
    assert!(simulator.engine(&yaml, Scope::Cluster).kubeconfig.exists());

    apply(&simulator, &yaml).await.unwrap();
    assert_converged(&simulator, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_machine_ends_at_the_deadline_with_its_console() {
    let yaml = file(1, 1) + "timeouts: { ssh: 3m }";
    let simulator = booted(&yaml).await;
    simulator.world().machines.get_mut("demo-pool-1").unwrap().powered_on = None;
    let problem = failure(&simulator, &yaml).await;
    assert_eq!(problem.message, "cannot connect to demo-pool-1 over SSH: gave up after 3m: timed out");
    assert!(problem.evidence.unwrap().starts_with("console of"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_cloud_controller_never_initializes_leads_to_its_helm_job() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().registered.get_mut("demo-pool-1").unwrap().initialized = false;
    let problem = failure(&simulator, &file(1, 2)).await;
    assert!(problem.message.ends_with("demo-pool-1 waits for the cloud controller"), "{}", problem.message);
    assert!(problem.hint.unwrap().contains("logs job/helm-install-NAME"));
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_a_wrong_host_key_is_sent_nothing() {
    let yaml = file(1, 1);
    let simulator = booted(&yaml).await;
    simulator.world().machines.get_mut("demo-pool-1").unwrap().host_key = SystemRandom.key_pair().unwrap().public;
    assert!(failure(&simulator, &yaml).await.message.contains("not one of this cluster's"));
    assert!(simulator.world().machines["demo-pool-1"].files.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rejected_join_ends_the_wait_and_names_the_cause() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().clusters[0].members.push("demo-server-2".into());
    simulator.world().clusters[0].members.push("demo-server-1".into());
    let problem = failure(&simulator, &file(3, 1)).await;
    assert_eq!(problem.message, "cannot join demo-server-2: the cluster rejects it: duplicate node name found");
    assert_eq!(problem.evidence.unwrap(), "Rke2(Server) log of demo-server-2");
}
