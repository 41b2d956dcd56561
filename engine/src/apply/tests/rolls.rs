//! Members that are upgraded, replaced and removed.

use super::*;
use crate::cloud::{Measure, Quota};

const BIGGER: &str = "a4-ram16-disk0";

pub(super) fn at(version: &str, yaml: &str) -> String {
    format!("{yaml}rke2_version: {version}+rke2r1\n")
}

fn on_pool(yaml: &str, pool: &str, settings: &str) -> String {
    yaml.replace(&format!("name: {pool},"), &format!("name: {pool}, {settings},"))
}

fn nodes(model: &Model) -> Vec<String> {
    model.world().machines.keys().map(|name| name.replace("demo-", "")).collect()
}

/// Asserts that these changes happened, in this order.
pub(super) fn assert_order(model: &Model, expected: &[&str]) {
    let changes = model.world().changes.clone();
    let mut rest = changes.iter();
    for change in expected {
        assert!(rest.any(|it| it == change), "no `{change}` in its place among {changes:#?}");
    }
}

async fn effects(model: &Arc<Model>, yaml: &str) -> Vec<String> {
    let plan = model.operator(yaml, Scope::Cluster).propose().await.unwrap().plan;
    plan.effects.iter().map(|it| format!("{} {:?}: {}", it.node, it.impact, it.cause)).collect()
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_goes_is_drained_and_a_budget_stops_that() {
    let model = built(&file(1, 3)).await;
    model.world().budgeted.push("demo-pool-3".into());
    let problem = failure(&model, &file(1, 2)).await;
    assert!(problem.message.contains("shop/db-0") && problem.hint.unwrap().contains("--accept-downtime"));
    assert_converged(&model, &file(1, 3), 1).await;

    pursue(&model, &file(1, 2), Intent { accepts_downtime: true, ..Intent::default() }, Errand::Apply).await.unwrap();
    assert_order(&model, &["drain demo-pool-3", "delete machine demo-pool-3", "forget demo-pool-3"]);
    assert_converged(&model, &file(1, 2), 1).await;
    assert!(model.world().objects.iter().all(|object| !object.resource.name.contains("pool-3")));
}

#[tokio::test(start_paused = true)]
async fn a_new_flavor_replaces_each_node_and_successors_come_first() {
    let model = built(&file(3, 1)).await;
    let yaml = file(3, 1).replace("a2-ram4-disk0", BIGGER);
    assert_eq!(effects(&model, &yaml).await[0], "demo-pool-1 Replace: `flavor` changed; demo-pool-2 comes first");
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
    assert_eq!(nodes(&model), ["pool-2", "server-1", "server-2", "server-3"]);
    assert_order(
        &model,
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
async fn with_no_room_an_agent_goes_first_unless_it_is_the_last() {
    for agents in [1, 2] {
        let model = built(&file(1, agents)).await;
        let in_use = u64::from(agents) + 1;
        model.world().quotas =
            vec![Quota { measure: Measure::Machines, label: "instances".into(), in_use, limit: in_use }];
        let yaml = on_pool(&file(1, agents), "pool", "image: Debian 13");
        match apply(&model, &yaml).await {
            Err(refusal) => assert!(
                agents == 1 && refusal.errors[0].message.contains("last agent") && model.world().changes.is_empty()
            ),
            Ok(()) => assert_eq!(nodes(&model), ["pool-1", "pool-2", "server-1"]),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn shrinks_to_one_server_with_a_snapshot_before_the_last_step() {
    let model = built(&file(5, 1)).await;
    apply(&model, &file(1, 1)).await.unwrap();
    assert_converged(&model, &file(1, 1), 1).await;
    assert_order(
        &model,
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
    let model = built(&file(3, 1)).await;
    model.world().machines.get_mut("demo-server-3").unwrap().powered_on = None;
    let replace = |node: &str| Intent { replace: Some(node.into()), ..Intent::default() };
    let refusal = pursue(&model, &file(3, 1), replace("demo-server-2"), Errand::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("would leave 1 of 2 etcd members healthy"), "{refusal:?}");
    assert_eq!(model.world().changes, [""; 0]);

    pursue(&model, &file(3, 1), replace("demo-server-3"), Errand::Apply).await.unwrap();
    assert_converged(&model, &file(3, 1), 3).await;
    assert_eq!(changes(&model, "drain"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_takes_servers_in_turn_and_then_agents_in_batches() {
    let model = built(&at("v1.36.4", &file(3, 3))).await;
    let yaml = at("v1.37.1", &file(3, 4)) + "max_unavailable: 2";
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
    assert_order(
        &model,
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
    assert_order(&model, &["stage demo-pool-3", "install demo-server-1"]);
    let world = model.world();
    assert!(world.registered.values().all(|node| node.version == "v1.37.1+rke2r1"));
    assert!(world.state.as_ref().unwrap().pins.addon_versions["openstack-cinder-csi"].starts_with("2.37"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_keeps_its_version_when_the_file_names_none() {
    let model = built(&at("v1.37.1", &file(1, 1))).await;
    assert_eq!(steps(&model, &file(1, 1)).await, [""; 0]);

    // Only a new cluster chooses its version by its settings.
    let model = built(&file(1, 1)).await;
    let problem = failure(&model, &(file(1, 1) + "gateway_api_crd: true")).await;
    assert!(problem.hint.unwrap().contains("set `rke2_version` to v1.37.1+rke2r1"));
}

#[tokio::test(start_paused = true)]
async fn servers_reach_1_37_only_through_a_release_with_a_new_enough_etcd() {
    let model = built(&at("v1.36.1", &file(3, 1))).await;
    let problem = failure(&model, &at("v1.37.1", &file(3, 1))).await;
    assert!(problem.message.contains("the etcd of v1.36.1+rke2r1 is too old"), "{problem:?}");
    assert_eq!(model.world().changes, [""; 0]);

    apply(&model, &at("v1.36.2", &file(3, 1))).await.unwrap();
    apply(&model, &at("v1.37.1", &file(3, 1))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_skipped_minor_a_downgrade_and_agents_ahead_are_refused() {
    let (old, new) = (built(&at("v1.35.7", &file(1, 1))).await, built(&at("v1.37.1", &file(1, 1))).await);
    assert!(failure(&old, &at("v1.37.1", &file(1, 1))).await.message.contains("one minor at a time"));
    assert!(failure(&new, &at("v1.36.4", &file(1, 1))).await.message.contains("cannot go back a minor"));
    let agents_only = Intent { pool: Some("pool".into()), ..Intent::default() };
    let refusal = pursue(&old, &at("v1.36.4", &file(1, 1)), agents_only, Errand::Apply).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("cannot work with a server at v1.35.7"));

    apply(&old, &at("v1.36.4", &file(1, 1))).await.unwrap();
    assert_eq!(changes(&old, "drain"), [""; 0], "a lone agent has nowhere to drain to");
}

#[tokio::test(start_paused = true)]
async fn the_only_server_keeps_its_data_its_address_and_its_identity() {
    for refuses_rebuilds in [false, true] {
        let model = built(&file(1, 1)).await;
        model.world().refuses_rebuilds = refuses_rebuilds;
        let address = model.world().machines["demo-server-1"].address;
        let yaml = file(1, 1).replacen("a2-ram4-disk0", &format!("{BIGGER}, image: Debian 13"), 1);
        apply(&model, &yaml).await.unwrap();
        assert_converged(&model, &yaml, 1).await;
        assert_eq!(
            (changes(&model, "delete").len(), changes(&model, "reregister").len()),
            (refuses_rebuilds.into(), refuses_rebuilds.into())
        );

        model.world().lose("demo-server-1");
        apply(&model, &yaml).await.unwrap();
        assert_converged(&model, &yaml, 1).await;
        assert_eq!(model.world().machines["demo-server-1"].address, address);
    }
    let bare = file(1, 1).replacen(", rke2_volume: { size: 8 }", "", 1);
    let model = built(&bare).await;
    assert!(failure(&model, &on_pool(&bare, "server", "image: Debian 13")).await.message.contains("no `rke2_volume`"));
}

#[tokio::test(start_paused = true)]
async fn the_only_server_is_replaced_on_request_when_it_hangs() {
    let (yaml, server) = (file(1, 1), "demo-server-1");
    let model = built(&yaml).await;
    model.world().machines.get_mut(server).unwrap().is_deaf = true;
    assert!(failure(&model, &yaml).await.hint.unwrap().ends_with("run `rke2w replace demo-server-1`"));
    pursue(&model, &yaml, Intent { replace: Some(server.into()), ..Intent::default() }, Errand::Apply).await.unwrap();
    assert_converged(&model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn labels_taints_and_a_larger_volume_disturb_nothing() {
    let model = built(&on_pool(&file(1, 1), "pool", "labels: { a: b }")).await;
    let yaml =
        on_pool(&file(1, 1), "pool", "labels: { c: d }, taints: ['e:PreferNoSchedule']").replace("size: 8", "size: 9");
    assert_eq!(effects(&model, &yaml).await[0], "demo-pool-1 Live: labels or taints, a larger volume");
    apply(&model, &yaml).await.unwrap();
    assert_converged(&model, &yaml, 1).await;
    assert_order(&model, &["update volume demo-pool-1-rke2", "grow-file-systems demo-pool-1"]);
    assert_eq!([changes(&model, "start"), changes(&model, "create")].concat(), [""; 0]);
    let node = model.world().registered["demo-pool-1"].clone();
    assert_eq!((node.labels.keys().join(""), node.taints.len()), ("c".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_build_of_the_image_replaces_nothing_until_asked_and_only_in_its_pool() {
    let model = built(&file(3, 1)).await;
    model.world().image_builds += 1;
    assert_eq!(steps(&model, &file(3, 1)).await, [""; 0]);
    let intent = Intent { wants_new_images: true, pool: Some("pool".into()), ..Intent::default() };
    pursue(&model, &file(3, 1), intent, Errand::Apply).await.unwrap();
    assert_eq!(changes(&model, "delete machine"), ["delete machine demo-pool-1"]);
}

#[tokio::test(start_paused = true)]
async fn data_volumes_outlive_their_machines_and_protection_guards_them() {
    let with_data =
        |agents| on_pool(&file(3, agents), "pool", "data_volumes: [{ name: data, size: 5 }]") + "protect: true\n";
    let model = built(&with_data(2)).await;
    model.world().lose("demo-pool-2");
    apply(&model, &on_pool(&with_data(2), "pool", "image: Debian 13")).await.unwrap();
    assert!(changes(&model, "delete volume").iter().all(|change| change.ends_with("rke2")));

    for (yaml, cause) in [
        (on_pool(&with_data(1), "pool", "image: Debian 13"), "deletes the volume demo-pool-2-data"),
        (with_data(2) + "image: Debian 13", "deletes the machine demo-server-1"),
        (
            on_pool(&with_data(2), "pool", "image: Debian 13").replace("size: 5", "size: 4"),
            "holds data, so it cannot shrink",
        ),
    ] {
        assert!(apply(&model, &yaml).await.unwrap_err().errors[0].message.contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_digest_follows_the_plan() {
    let model = built(&file(1, 1)).await;
    let digest = async |yaml: String| model.operator(&yaml, Scope::Cluster).propose().await.unwrap().plan.digest();
    let debug = |value| format!("{}rke2_config: {{ v: {value} }}", file(1, 2));
    assert_eq!(digest(debug(1)).await, digest(format!("# A comment.\n{}", debug(1))).await);
    assert_ne!(digest(debug(1)).await, digest(debug(2)).await);
}

#[tokio::test(start_paused = true)]
async fn the_digest_follows_what_new_nodes_will_be_given() {
    let model = Model::new();
    let digest = async |command: &str, contents: &str, value: &str| {
        let more = format!(
            "cloud_config: {{ runcmd: [{command}] }}\nmanifests: [{{ path: a.yaml, values: {{ A: {value} }} }}]"
        );
        let manifest = format!("apiVersion: v1\nkind: {contents}\nmetadata:\n  name: ${{A}}\n");
        let cluster = crate::spec::from_files(&(file(1, 1) + &more), &[("site/a.yaml", &manifest)]);
        let operator = Operator { cluster, ..model.operator(&file(1, 1), Scope::Cluster) };
        operator.propose().await.unwrap().plan.digest()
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
    let model = built(&(file(1, 1) + "cloud_config: { timezone: UTC, locale: C.UTF-8 }")).await;
    assert_eq!(steps(&model, &(file(1, 1) + "cloud_config: { locale: C.UTF-8, timezone: UTC }")).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn servers_can_be_opened_to_workloads_later() {
    let (model, opened) = (built(&file(1, 1)).await, file(1, 1) + "workloads_on_servers: true");
    assert!(steps(&model, &opened).await.contains(&"set the labels and taints of demo-server-1".to_owned()));
    apply(&model, &opened).await.unwrap();
    assert_converged(&model, &opened, 1).await;
    assert!(model.world().state.as_ref().unwrap().nodes["demo-server-1"].taints.is_empty());
}
