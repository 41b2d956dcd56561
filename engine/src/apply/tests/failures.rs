//! Nodes that do not come up.

use super::*;

/// Machines that have booted, for a test to break before they are configured.
async fn booted(yaml: &str) -> Arc<Model> {
    let model = Model::new();
    apply_in(Scope::MachinesOnly, &model, yaml).await.unwrap();
    sleep(model::BOOT + model::INSTALL).await;
    model
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_boot_shows_its_log_and_holds_back_nothing_else() {
    let yaml = file(3, 2);
    let model = booted(&yaml).await;
    model.world().machines.get_mut("demo-pool-1").unwrap().failures = 2;
    let problem = failure(&model, &yaml).await;
    assert_eq!(problem.message, "cannot wait for cloud-init on demo-pool-1: it failed");
    assert_eq!(problem.evidence.unwrap(), "Preparation log of demo-pool-1");
    assert!(model.world().is_active("demo-pool-2"));
    assert_eq!(model.world().address_target("api").unwrap(), "vip");
    assert!(model.operator(&yaml, Scope::Cluster).kubeconfig.exists());

    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_machine_ends_at_the_deadline_with_its_console() {
    let yaml = file(1, 1) + "timeouts: { ssh: 3m }";
    let model = booted(&yaml).await;
    model.world().machines.get_mut("demo-pool-1").unwrap().powered_on = None;
    let problem = failure(&model, &yaml).await;
    assert_eq!(problem.message, "cannot secure SSH to demo-pool-1: gave up after 3m: timed out");
    assert!(problem.evidence.unwrap().starts_with("console of"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_cloud_controller_never_initializes_leads_to_its_helm_job() {
    let model = built(&file(1, 1)).await;
    model.world().registered.get_mut("demo-pool-1").unwrap().initialized = false;
    let problem = failure(&model, &file(1, 2)).await;
    assert!(problem.message.ends_with("demo-pool-1 waits for the cloud controller"), "{}", problem.message);
    assert!(problem.hint.unwrap().contains("logs job/helm-install-NAME"));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_host_key_is_sent_nothing() {
    let yaml = file(1, 1);
    let model = booted(&yaml).await;
    model.world().machines.get_mut("demo-pool-1").unwrap().host_key = generate_key_pair().unwrap().public;
    assert!(failure(&model, &yaml).await.message.contains("not one of this cluster's"));
    assert!(model.world().machines["demo-pool-1"].files.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rejected_join_ends_the_wait_by_name() {
    let model = built(&file(1, 1)).await;
    model.world().clusters[0].members.push("demo-server-2".into());
    model.world().clusters[0].members.push("demo-server-1".into());
    let problem = failure(&model, &file(3, 1)).await;
    assert_eq!(problem.message, "cannot join demo-server-2: the cluster rejects it: duplicate node name found");
    assert_eq!(problem.evidence.unwrap(), "Rke2(Server) log of demo-server-2");
}
