//! Whole lifecycles of the real planner and executor, on the model and in virtual time.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{Instant, sleep};

use crate::blueprint::{Account, Blueprint, keys};
use crate::cloud::{Cloud, Id, Identity, Kind, Spec, Status, Trust};
use crate::model::{self, Model};
use crate::plan::Scope;
use crate::problem::{Findings, Problem};
use crate::spec::{Manifest, Secrets};
use crate::state::{Foundation, generate_key_pair};

fn file(servers: u32, agents: u32) -> String {
    let machine = "flavor: a2-ram4-disk0, boot_volume: { size: 6 }, rke2_volume: { size: 8 }";
    format!(
        "name: demo
access: {{ ssh: [198.51.100.0/24] }}
servers: [{{ name: server, count: {servers}, {machine} }}]
agents: [{{ name: pool, count: {agents}, {machine} }}]
"
    )
}

async fn apply_in(scope: Scope, model: &Arc<Model>, yaml: &str) -> Result<(), Findings> {
    let operator = model.operator(yaml, scope);
    let mut proposal = operator.propose().await?;
    if proposal.plan.only_regains_access {
        operator.apply(proposal, &**model).await?;
        proposal = operator.propose().await?;
    }
    operator.apply(proposal, &**model).await.map(drop)
}

async fn apply(model: &Arc<Model>, yaml: &str) -> Result<(), Findings> {
    apply_in(Scope::Cluster, model, yaml).await
}

async fn destroy(model: &Arc<Model>) -> Result<(), Findings> {
    let operator = model.operator(&file(1, 1), Scope::Cluster);
    match operator.propose_demolition().await? {
        Some(demolition) => operator.demolish(demolition, &**model).await,
        None => Ok(()),
    }
}

async fn built(yaml: &str) -> Arc<Model> {
    let model = Model::new();
    apply(&model, yaml).await.unwrap();
    model.world().changes.clear();
    model
}

async fn steps(model: &Arc<Model>, yaml: &str) -> Vec<String> {
    let proposal = model.operator(yaml, Scope::Cluster).propose().await.unwrap();
    proposal.plan.steps.iter().map(|step| step.action.to_string()).collect()
}

async fn failure(model: &Arc<Model>, yaml: &str) -> Problem {
    apply(model, yaml).await.unwrap_err().errors.into_iter().exactly_one().unwrap()
}

/// One cluster with all its nodes, and nothing more to do.
async fn assert_converged(model: &Arc<Model>, yaml: &str, servers: usize) {
    assert_eq!(steps(model, yaml).await, [""; 0]);
    let world = model.world();
    assert_eq!(world.clusters.iter().map(|etcd| etcd.members.len()).collect_vec(), [servers]);
    assert!(world.machines.keys().all(|name| world.is_active(name)));
    assert!(world.machines.values().all(|machine| machine.setting("server").is_some()));
    assert_eq!(world.address_target().unwrap(), if servers == 1 { "demo-server-1" } else { "vip" });
    assert_eq!(world.resources(Kind::Credential).count(), 1);
}

fn changes(model: &Model, verb: &str) -> Vec<String> {
    model.world().changes.iter().filter(|change| change.starts_with(verb)).cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn builds_and_destroys_one_three_and_five_servers() {
    for servers in [1, 3, 5] {
        let yaml = file(servers, 2);
        let model = built(&yaml).await;
        assert_converged(&model, &yaml, servers as usize).await;
        apply(&model, &yaml).await.unwrap();
        assert_eq!(model.world().changes, [""; 0], "a second apply does nothing");

        destroy(&model).await.unwrap();
        assert!(model.world().objects.is_empty() && model.world().state.is_none());
        assert!(!model.operator(&yaml, Scope::Cluster).kubeconfig.exists());
    }
}

#[tokio::test(start_paused = true)]
async fn only_etcd_takes_turns() {
    let start = Instant::now();
    built(&file(3, 20)).await;
    let critical_path = model::BUILD + model::BOOT + model::INSTALL + 3 * model::JOIN;
    assert!(start.elapsed() < critical_path + model::JOIN / 2, "{:?} of virtual time", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn writes_a_private_kubeconfig_named_after_the_cluster() {
    let model = built(&file(1, 1)).await;
    let path = model.operator(&file(1, 1), Scope::Cluster).kubeconfig;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let config: serde_yaml::Value = serde_yaml::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
    for list in ["clusters", "users", "contexts"] {
        assert_eq!(config[list][0]["name"], "demo");
    }
    assert!(config["clusters"][0]["cluster"]["server"].as_str().unwrap().starts_with("https://203.0.113."));

    std::fs::remove_file(&path).unwrap();
    assert_eq!(steps(&model, &file(1, 1)).await, ["write the kubeconfig"]);
}

#[tokio::test(start_paused = true)]
async fn secrets_reach_only_those_who_need_them() {
    let model = built(&file(3, 1)).await;
    let world = model.world();
    let state = world.state.as_ref().unwrap();
    let credential = &state.credential.as_ref().unwrap().credential.secret;
    for (name, machine) in &world.machines {
        let holds = |secret: &crate::secret::Secret| {
            assert!(!machine.user_data.contains(secret.expose()));
            machine.files.values().any(|text| text.contains(secret.expose()))
        };
        let is_server = name.contains("server");
        assert_eq!(
            [&state.server_token, credential, &state.agent_token].map(holds),
            [is_server, is_server, true],
            "{name}"
        );
        assert!(!holds(&state.client_key.private));
    }
}

/// Kills a first `apply` at every `stride`th moment, and hands on what it left.
async fn after_each_kill(yaml: &str, stride: usize, next: impl AsyncFn(Arc<Model>)) {
    for moment in (1..).step_by(stride) {
        let model = Model::new();
        model.world().moments_left = Some(moment);
        if model.unless_killed(apply(&model, yaml)).await.is_some() {
            return assert!(moment > 50, "an apply has more moments than {moment}");
        }
        println!("killed at moment {moment}, after {:?}", model.world().changes.last());
        next(model).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_apply_is_finished_by_the_next() {
    for (servers, stride) in [(1, 1), (3, 3)] {
        let yaml = file(servers, 1);
        after_each_kill(&yaml, stride, async |model| {
            apply(&model, &yaml).await.unwrap();
            assert_converged(&model, &yaml, servers as usize).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn destroy_removes_a_half_built_cluster() {
    after_each_kill(&file(1, 1), 1, async |model| {
        destroy(&model).await.unwrap();
        assert!(model.world().objects.is_empty() && model.world().state.is_none());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lost_replies_make_no_twins() {
    let model = Model::new();
    model.world().replies_to_lose = 2;
    apply_in(Scope::MachinesOnly, &model, &file(1, 1)).await.unwrap();
    model.world().replies_to_lose = usize::MAX;
    apply(&model, &file(3, 2)).await.unwrap();
    assert_converged(&model, &file(3, 2), 3).await;
}

#[tokio::test(start_paused = true)]
async fn machines_only_touches_no_node_and_a_plain_apply_finishes() {
    let (model, yaml) = (Model::new(), file(3, 1));
    apply_in(Scope::MachinesOnly, &model, &yaml).await.unwrap();
    assert!(model.world().changes.iter().all(|change| change.starts_with("create") || change == "save state"));
    model.world().changes.clear();
    apply(&model, &yaml).await.unwrap();
    assert_eq!(changes(&model, "create"), [""; 0]);
    assert_converged(&model, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn grows_without_a_rebuild_or_a_restart() {
    let model = built(&file(1, 1)).await;
    apply(&model, &file(3, 2)).await.unwrap();
    assert_converged(&model, &file(3, 2), 3).await;
    assert_eq!(
        changes(&model, "start").into_iter().sorted().collect_vec(),
        ["start demo-pool-2", "start demo-server-2", "start demo-server-3"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_founder_that_is_gone_is_replaced_with_its_volume() {
    let (model, yaml) = (Model::new(), file(3, 1));
    let started = async {
        while changes(&model, "start").is_empty() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { _ = apply(&model, &yaml) => panic!("ended early"), () = started => {} }
    assert!(matches!(model.world().state.as_ref().unwrap().foundation, Foundation::Founding { .. }));
    model.world().lose("demo-server-1");

    apply(&model, &yaml).await.unwrap();
    assert_eq!(changes(&model, "delete"), ["delete volume demo-server-1-rke2"]);
    assert_converged(&model, &yaml, 3).await;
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
    assert_eq!(model.world().address_target().unwrap(), "vip", "the cluster still serves everybody else");

    let moved = file(3, 1).replace("198.51.100.0/24", "192.0.2.7/32");
    apply(&model, &moved).await.unwrap();
    assert_converged(&model, &moved, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_floating_ip_off_a_healthy_vip_is_drift() {
    let model = built(&file(3, 1)).await;
    let own_port = model.world().resource_mut(&Kind::Interface.key("demo-server-2")).id.clone();
    if let Spec::Address(address) = &mut model.world().resource_mut(&keys::public_address()).spec {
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
async fn refuses_what_would_delete_or_rebuild_a_live_node() {
    let model = built(&file(3, 2)).await;
    let cases = [
        (file(3, 1), "demo-pool-2 is in the cluster but no longer in the file"),
        (file(3, 2).replacen("a2-ram4", "a4-ram16", 1), "cannot change `flavor` from a2-ram4-disk0 to a4-ram16-disk0"),
        (
            file(3, 2).replace("name: pool,", "name: pool, labels: { a: b },"),
            "cannot change `labels` from nothing to a=b",
        ),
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
    assert_eq!(model.world().address_target().unwrap(), "vip");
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
    apply(&model, &moved(3)).await.unwrap();
    assert_eq!([changes(&model, "create"), changes(&model, "delete")].concat(), [""; 0]);
    let plan = model.operator(&moved(3), Scope::Cluster).propose().await.unwrap().plan;
    assert!(
        plan.steps.is_empty() && plan.warnings.iter().filter(|it| it.message.contains("deleted outside")).count() == 2
    );
    assert!(failure(&model, &moved(5)).await.message.contains("while etcd counts the lost demo-server-1"));

    model.world().registered.remove("demo-pool-1");
    apply(&model, &moved(3)).await.unwrap();
    assert!(model.world().is_active("demo-pool-1"));
    assert_eq!(changes(&model, "delete"), ["delete volume demo-pool-1-rke2"]);
}

#[tokio::test(start_paused = true)]
async fn with_every_server_lost_nothing_is_founded() {
    let model = built(&file(1, 1)).await;
    model.world().lose("demo-server-1");
    assert!(failure(&model, &file(1, 1)).await.message.contains("every server of the cluster is gone"));
    assert_eq!(model.world().changes, [""; 0]);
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
async fn a_kubeconfig_without_its_state_is_no_reason_for_a_second_cluster() {
    let model = built(&file(1, 1)).await;
    model.world().state = None;
    assert!(failure(&model, &file(1, 1)).await.message.contains("that the state does not know"));
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_manifest_is_withdrawn_only_once_the_others_are_applied() {
    let model = built(&file(1, 1)).await;
    let apply_with = async |name: &str, kind: &str| {
        let mut operator = model.operator(&file(1, 1), Scope::Cluster);
        operator.cluster.manifests = vec![Manifest { name: name.into(), contents: format!("kind: {kind}") }];
        operator.apply(operator.propose().await?, &*model).await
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
        let catalog = model.read_catalog(&[]).await.unwrap();
        let account = Account { identity, catalog, quotas: Vec::new(), secrets: Secrets::default() };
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
async fn a_registrys_password_arrives_byte_for_byte_and_only_by_the_push() {
    let password = r#"a$b #c;"d'\e`é"#;
    let quoted = serde_json::to_string(password).unwrap();
    let yaml = format!(
        "{}registries: {{ configs: {{ a.example: {{ auth: {{ username: me, password: {quoted} }} }} }} }}",
        file(1, 1)
    );
    let model = built(&yaml).await;
    for machine in model.world().machines.values() {
        let written: serde_yaml::Value =
            serde_yaml::from_str(&machine.files["/etc/rancher/rke2/registries.yaml"]).unwrap();
        assert_eq!(written["configs"]["a.example"]["auth"]["password"], password);
        assert!(!machine.user_data.contains("a$b"));
    }
}
