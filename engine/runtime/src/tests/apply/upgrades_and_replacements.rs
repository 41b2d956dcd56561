//! Joined nodes that are upgraded, replaced and removed.

use rke2w_core::cloud::{Measure, Quota};

use crate::tests::*;

const BIGGER: &str = "a4-ram16-disk0";

pub(crate) fn at(version: &str, yaml: &str) -> String {
    format!("{yaml}rke2_version: {version}+rke2r1\n")
}

fn on_pool(yaml: &str, pool: &str, settings: &str) -> String {
    yaml.replace(&format!("name: {pool},"), &format!("name: {pool}, {settings},"))
}

fn nodes(simulator: &Simulator) -> Vec<String> {
    simulator.world().machines.keys().map(|name| name.replace("demo-", "")).collect()
}

/// Asserts that these changes happened, in this order.
pub(crate) fn assert_order(simulator: &Simulator, expected: &[&str]) {
    let changes = simulator.world().changes.clone();
    let mut rest = changes.iter();
    for change in expected {
        assert!(rest.any(|it| it == change), "no `{change}` in its place among {changes:#?}");
    }
}

async fn effects(simulator: &Arc<Simulator>, yaml: &str) -> Vec<String> {
    let plan = propose(&simulator.engine(yaml, Scope::Cluster)).await.unwrap().plan;
    plan.effects.nodes.iter().map(|it| format!("{} {:?}: {}", it.node, it.impact, it.cause)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_removed_agent_is_drained_and_a_disruption_budget_stops_the_removal() {
    let simulator = built(&file(1, 3)).await;
    simulator.world().budgeted.push("demo-pool-3".into());
    let problem = failure(&simulator, &file(1, 2)).await;
    assert!(problem.message.contains("shop/db-0") && problem.hint.unwrap().contains("--accept-downtime"));
    assert_converged(&simulator, &file(1, 3), 1).await;

    reconcile(
        &simulator,
        &file(1, 2),
        PlanOptions { accepts_downtime: true, ..PlanOptions::default() },
        Request::Apply,
    )
    .await
    .unwrap();
    assert_order(&simulator, &["drain demo-pool-3", "delete machine demo-pool-3", "forget demo-pool-3"]);
    assert_converged(&simulator, &file(1, 2), 1).await;
    assert!(simulator.world().objects.iter().all(|object| !object.resource.name.contains("pool-3")));
}

#[tokio::test(start_paused = true)]
async fn a_new_flavor_replaces_each_node_and_successors_come_first() {
    let simulator = built(&file(3, 1)).await;
    let yaml = file(3, 1).replace("a2-ram4-disk0", BIGGER);
    assert_eq!(
        effects(&simulator, &yaml).await[0],
        "demo-pool-1 Replace: flavor a2-ram4-disk0 → a4-ram16-disk0; demo-pool-2 joins first"
    );
    apply(&simulator, &yaml).await.unwrap();
    assert_converged(&simulator, &yaml, 3).await;
    assert_eq!(nodes(&simulator), ["pool-2", "server-1", "server-2", "server-3"]);
    assert_order(
        &simulator,
        &[
            "snapshot demo-server-1",
            "drain demo-server-1",
            "yield-vip demo-server-1",
            "remove-member demo-server-1",
            "delete machine demo-server-1",
            "delete volume demo-server-1-rke2",
            "forget demo-server-1",
            "start demo-server-1",
            "drain demo-server-2",
            "start demo-pool-2",
            "drain demo-pool-1",
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_quota_left_an_agent_is_removed_before_its_successor_unless_it_is_the_last() {
    for agents in [1, 2] {
        let simulator = built(&file(1, agents)).await;
        let in_use = u64::from(agents) + 1;
        simulator.world().quotas =
            vec![Quota { measure: Measure::Machines, label: "instances".into(), in_use, limit: in_use }];
        let yaml = on_pool(&file(1, agents), "pool", "image: Debian 13");
        match apply(&simulator, &yaml).await {
            Err(refusal) => assert!(
                agents == 1 && refusal.errors[0].message.contains("last agent") && simulator.world().changes.is_empty()
            ),
            Ok(()) => assert_eq!(nodes(&simulator), ["pool-1", "pool-2", "server-1"]),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn shrinks_to_one_server_with_a_snapshot_before_the_last_step() {
    let simulator = built(&file(5, 1)).await;
    apply(&simulator, &file(1, 1)).await.unwrap();
    assert_converged(&simulator, &file(1, 1), 1).await;
    assert_order(
        &simulator,
        &[
            "remove-member demo-server-4",
            "update floating IP api",
            "snapshot demo-server-1",
            "remove-member demo-server-5",
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_healthy_server_stays_while_another_is_down_and_the_dead_one_can_be_replaced() {
    let simulator = built(&file(3, 1)).await;
    simulator.world().machines.get_mut("demo-server-3").unwrap().powered_on = None;
    let replace = |node: &str| PlanOptions { replace: Some(node.into()), ..PlanOptions::default() };
    let refusal = reconcile(&simulator, &file(3, 1), replace("demo-server-2"), Request::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("would leave 1 of 2 etcd members healthy"), "{refusal:?}");
    assert_eq!(simulator.world().changes, [""; 0]);

    reconcile(&simulator, &file(3, 1), replace("demo-server-3"), Request::Apply).await.unwrap();
    assert_converged(&simulator, &file(3, 1), 3).await;
    assert_eq!(changes(&simulator, "drain"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_takes_servers_in_turn_and_then_agents_in_batches() {
    let simulator = built(&at("v1.36.4", &file(3, 3))).await;
    let yaml = at("v1.37.1", &file(3, 4)) + "max_unavailable: 2";
    apply(&simulator, &yaml).await.unwrap();
    assert_converged(&simulator, &yaml, 3).await;
    assert_order(
        &simulator,
        &[
            "snapshot demo-server-1",
            "install demo-server-1",
            "yield-vip demo-server-1",
            "start demo-server-3",
            "start demo-pool-4",
            "drain demo-pool-2",
            "uncordon demo-pool-1",
            "drain demo-pool-3",
        ],
    );
    assert_order(&simulator, &["stage demo-pool-3", "install demo-server-1"]);
    let world = simulator.world();
    assert!(world.registered.values().all(|node| node.version == "v1.37.1+rke2r1"));
    assert!(world.state.as_ref().unwrap().pins.addon_versions["openstack-cinder-csi"].starts_with("2.37"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_keeps_its_version_when_the_file_names_none() {
    let simulator = built(&at("v1.37.1", &file(1, 1))).await;
    assert_eq!(steps(&simulator, &file(1, 1)).await, [""; 0]);

    // Only a new cluster chooses its version by its settings.
    let simulator = built(&file(1, 1)).await;
    let problem = failure(&simulator, &(file(1, 1) + "gateway_api_crd: true")).await;
    assert!(problem.hint.unwrap().contains("set `rke2_version` to v1.37.1+rke2r1"));
}

#[tokio::test(start_paused = true)]
async fn servers_reach_1_37_only_through_a_release_with_a_new_enough_etcd() {
    let simulator = built(&at("v1.36.1", &file(3, 1))).await;
    let problem = failure(&simulator, &at("v1.37.1", &file(3, 1))).await;
    assert!(problem.message.contains("the etcd of v1.36.1+rke2r1 is too old"), "{problem:?}");
    assert_eq!(simulator.world().changes, [""; 0]);

    apply(&simulator, &at("v1.36.2", &file(3, 1))).await.unwrap();
    apply(&simulator, &at("v1.37.1", &file(3, 1))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_skipped_minor_a_downgrade_and_agents_ahead_are_refused() {
    let (old, new) = (built(&at("v1.35.7", &file(1, 1))).await, built(&at("v1.37.1", &file(1, 1))).await);
    assert!(failure(&old, &at("v1.37.1", &file(1, 1))).await.message.contains("one minor at a time"));
    assert!(failure(&new, &at("v1.36.4", &file(1, 1))).await.message.contains("cannot go back a minor"));
    let agents_only = PlanOptions { pool: Some("pool".into()), ..PlanOptions::default() };
    let refusal = reconcile(&old, &at("v1.36.4", &file(1, 1)), agents_only, Request::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("cannot work with servers at v1.35.7"));

    apply(&old, &at("v1.36.4", &file(1, 1))).await.unwrap();
    assert_eq!(changes(&old, "drain"), [""; 0], "a lone agent has nowhere to drain to");
}

#[tokio::test(start_paused = true)]
async fn the_only_server_keeps_its_data_its_address_and_its_identity() {
    for refuses_rebuilds in [false, true] {
        let simulator = built(&file(1, 1)).await;
        simulator.world().refuses_rebuilds = refuses_rebuilds;
        let address = simulator.world().machines["demo-server-1"].address;
        let yaml = file(1, 1).replacen("a2-ram4-disk0", &format!("{BIGGER}, image: Debian 13"), 1);
        apply(&simulator, &yaml).await.unwrap();
        assert_converged(&simulator, &yaml, 1).await;
        assert_eq!(
            (changes(&simulator, "delete").len(), changes(&simulator, "reregister").len()),
            (refuses_rebuilds.into(), refuses_rebuilds.into())
        );

        simulator.world().lose("demo-server-1");
        apply(&simulator, &yaml).await.unwrap();
        assert_converged(&simulator, &yaml, 1).await;
        assert_eq!(simulator.world().machines["demo-server-1"].address, address);
    }
    let bare = file(1, 1).replacen(", rke2_volume: { size: 8 }", "", 1);
    let simulator = built(&bare).await;
    assert!(
        failure(&simulator, &on_pool(&bare, "server", "image: Debian 13")).await.message.contains("no `rke2_volume`")
    );
}

#[tokio::test(start_paused = true)]
async fn the_only_server_is_replaced_on_request_when_it_hangs() {
    let (yaml, server) = (file(1, 1), "demo-server-1");
    let simulator = built(&yaml).await;
    simulator.world().machines.get_mut(server).unwrap().is_deaf = true;
    assert!(failure(&simulator, &yaml).await.hint.unwrap().ends_with("run `rke2w replace demo-server-1`"));
    reconcile(
        &simulator,
        &yaml,
        PlanOptions { replace: Some(server.into()), ..PlanOptions::default() },
        Request::Apply,
    )
    .await
    .unwrap();
    assert_converged(&simulator, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn labels_taints_and_a_larger_volume_disturb_nothing() {
    let simulator = built(&on_pool(&file(1, 1), "pool", "labels: { a: b }")).await;
    let yaml =
        on_pool(&file(1, 1), "pool", "labels: { c: d }, taints: ['e:PreferNoSchedule']").replace("size: 8", "size: 9");
    assert_eq!(
        effects(&simulator, &yaml).await[0],
        "demo-pool-1 Live: labels or taints, a volume grows, + label c=d, - label a, + taint e:PreferNoSchedule"
    );
    apply(&simulator, &yaml).await.unwrap();
    assert_converged(&simulator, &yaml, 1).await;
    assert_order(&simulator, &["update volume demo-pool-1-rke2", "grow-file-systems demo-pool-1"]);
    assert_eq!([changes(&simulator, "start"), changes(&simulator, "create")].concat(), [""; 0]);
    let node = simulator.world().registered["demo-pool-1"].clone();
    assert_eq!((node.labels.keys().join(""), node.taints.len()), ("c".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_build_of_the_image_replaces_nothing_until_asked_and_only_in_its_pool() {
    let simulator = built(&file(3, 1)).await;
    simulator.world().image_builds += 1;
    assert_eq!(steps(&simulator, &file(3, 1)).await, [""; 0]);
    let options = PlanOptions { wants_new_images: true, pool: Some("pool".into()), ..PlanOptions::default() };
    reconcile(&simulator, &file(3, 1), options, Request::Apply).await.unwrap();
    assert_eq!(changes(&simulator, "delete machine"), ["delete machine demo-pool-1"]);
}

#[tokio::test(start_paused = true)]
async fn data_volumes_outlive_their_machines_and_protection_guards_them() {
    let with_data =
        |agents| on_pool(&file(3, agents), "pool", "data_volumes: [{ name: data, size: 5 }]") + "protect: true\n";
    let simulator = built(&with_data(2)).await;
    simulator.world().lose("demo-pool-2");
    apply(&simulator, &on_pool(&with_data(2), "pool", "image: Debian 13")).await.unwrap();
    assert!(changes(&simulator, "delete volume").iter().all(|change| change.ends_with("rke2")));

    for (yaml, cause) in [
        (on_pool(&with_data(1), "pool", "image: Debian 13"), "deletes the volume demo-pool-2-data"),
        (with_data(2) + "image: Debian 13", "deletes the machine demo-server-1"),
        (
            on_pool(&with_data(2), "pool", "image: Debian 13").replace("size: 5", "size: 4"),
            "holds data, so it cannot shrink",
        ),
    ] {
        assert!(apply(&simulator, &yaml).await.unwrap_err().errors[0].message.contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_digest_follows_the_plan() {
    let simulator = built(&file(1, 1)).await;
    let digest = async |yaml: String| propose(&simulator.engine(&yaml, Scope::Cluster)).await.unwrap().plan.digest();
    let debug = |value| format!("{}rke2_config: {{ v: {value} }}", file(1, 2));
    assert_eq!(digest(debug(1)).await, digest(format!("# A comment.\n{}", debug(1))).await);
    assert_ne!(digest(debug(1)).await, digest(debug(2)).await);
}

#[tokio::test(start_paused = true)]
async fn the_digest_follows_what_new_nodes_will_be_given() {
    let simulator = Simulator::new();
    let digest = async |command: &str, contents: &str, value: &str| {
        let more = format!(
            "cloud_config: {{ runcmd: [{command}] }}\nmanifests: [{{ path: a.yaml, values: {{ A: {value} }} }}]"
        );
        let manifest = format!("apiVersion: v1\nkind: {contents}\nmetadata:\n  name: ${{A}}\n");
        let cluster = rke2w_testkit::sample_cluster_with(&(file(1, 1) + &more), &[("a.yaml", &manifest)]);
        let engine = Engine { cluster, ..simulator.engine(&file(1, 1), Scope::Cluster) };
        propose(&engine).await.unwrap().plan.digest()
    };
    let reviewed = digest("date", "Namespace", "a").await;
    assert_eq!(digest("date", "Namespace", "a").await, reviewed);
    for (command, contents, value) in [("halt", "Namespace", "a"), ("date", "Secret", "a"), ("date", "Namespace", "b")]
    {
        assert_ne!(digest(command, contents, value).await, reviewed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_order_of_cloud_configs_keys_replaces_no_node() {
    let simulator = built(&(file(1, 1) + "cloud_config: { timezone: UTC, locale: C.UTF-8 }")).await;
    assert_eq!(steps(&simulator, &(file(1, 1) + "cloud_config: { locale: C.UTF-8, timezone: UTC }")).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn servers_can_be_opened_to_workloads_later() {
    let (simulator, opened) = (built(&file(1, 1)).await, file(1, 1) + "workloads_on_servers: true");
    assert!(steps(&simulator, &opened).await.contains(&"set the labels and taints of demo-server-1".to_owned()));
    apply(&simulator, &opened).await.unwrap();
    assert_converged(&simulator, &opened, 1).await;
    assert!(simulator.world().state.as_ref().unwrap().nodes["demo-server-1"].taints.is_empty());
}
