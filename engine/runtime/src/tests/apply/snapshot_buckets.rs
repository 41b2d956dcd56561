//! Where etcd's snapshots go, and what `destroy` does with them.

use rke2w_core::ops::destroy::{Destroy, Target};
use serde_yaml::Value;

use crate::tests::*;

const OWN_S3: &str = "etcd_snapshots: { retention: 4, s3: { endpoint: 's3.example.org:9000', bucket: mine, \
    access_key: the-key-id, access_secret: 'a$b #c\"', restore_access_key: restore-id, restore_access_secret: restore-secret } }";

fn s3(simulator: &Simulator) -> Option<Value> {
    let server = &simulator.world().machines["demo-server-1"];
    let settings: Value =
        serde_yaml::from_str(&server.files["/etc/rancher/rke2/config.yaml.d/40-snapshots.yaml"]).unwrap();
    (settings["etcd-s3"] == true).then_some(settings)
}

#[tokio::test(start_paused = true)]
async fn by_default_snapshots_go_to_a_bucket_and_retention_counts_rounds() {
    let simulator = built(&file(1, 1)).await;
    let key = simulator.world().state.clone().unwrap().object_store.key.unwrap().credential;
    let settings = s3(&simulator).unwrap();
    assert_eq!(settings["etcd-s3-endpoint"], "s3.cloud.invalid");
    assert_eq!([&settings["etcd-snapshot-retention"], &settings["etcd-s3-retention"]], [10, 10]);
    assert_eq!([&settings["etcd-s3-access-key"], &settings["etcd-s3-secret-key"]], [&key.id, key.secret.expose()]);
    assert!(simulator.world().machines["demo-pool-1"].files.values().all(|text| !text.contains(key.secret.expose())));

    apply(&simulator, &file(3, 1)).await.unwrap();
    assert_eq!(s3(&simulator).unwrap()["etcd-s3-retention"], 30);
}

#[tokio::test(start_paused = true)]
async fn the_users_s3_gets_the_snapshots_and_the_key_for_restores_reaches_no_node() {
    let simulator = built(&format!("{}{OWN_S3}", file(3, 1))).await;
    let settings = s3(&simulator).unwrap();
    let values = ["endpoint", "bucket", "secret-key"].map(|key| settings[format!("etcd-s3-{key}")].clone());
    assert_eq!(values, ["s3.example.org:9000", "mine", "a$b #c\""]);
    assert_eq!(settings["etcd-s3-retention"], 12);
    assert_eq!(simulator.world().resources(Kind::Bucket).count(), 0);
    assert!(
        simulator.world().machines.values().flat_map(|it| it.files.values()).all(|text| !text.contains("restore-"))
    );
    assert_eq!(destroy_with(&simulator, Retention::Keep).await.unwrap().unwrap().buckets, ["mine"]);
}

#[tokio::test(start_paused = true)]
async fn a_running_cluster_that_is_refused_a_bucket_keeps_snapshots_on_the_servers_until_keys_are_supplied() {
    for refused in [Kind::BucketKey, Kind::Bucket] {
        let (simulator, yaml) = (built(&(file(1, 1) + "etcd_snapshots: { object_store: false }")).await, file(1, 1));
        simulator.world().forbidden = vec![refused];
        let engine = simulator.engine(&yaml, Scope::Cluster);
        let applied = crate::reconcile::apply(&engine, propose(&engine).await.unwrap(), &Unattended).await.unwrap();
        assert!(applied.warnings[0].hint.as_ref().unwrap().contains("etcd_snapshots.s3.access_key"));
        assert!(simulator.world().objects.iter().all(|object| !object.resource.spec.kind().is_for_snapshots()));
        assert_eq!((s3(&simulator), steps(&simulator, &yaml).await), (None, Vec::new()));
        assert!(warnings(&simulator, &yaml).await.contains("stay on the servers"));

        let insisting = format!("{yaml}etcd_snapshots: {{ object_store: true }}");
        assert!(failure(&simulator, &insisting).await.message.contains("does not allow"));
        simulator.world().forbidden = vec![Kind::BucketKey];
        apply(
            &simulator,
            &format!("{yaml}etcd_snapshots: {{ s3: {{ access_key: my-key, access_secret: my-secret }} }}"),
        )
        .await
        .unwrap();
        assert_eq!(s3(&simulator).unwrap()["etcd-s3-access-key"], "my-key");
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_changes_nothing_and_stops_nothing() {
    let simulator = built(&file(1, 1)).await;
    simulator.world().down = vec![Kind::Bucket];
    assert_eq!(steps(&simulator, &file(1, 1)).await, [""; 0]);
    assert!(warnings(&simulator, &file(1, 1)).await.contains("unavailable"));
    assert!(destroy_with(&simulator, Retention::Delete).await.is_err());
    assert!(destroy_with(&simulator, Retention::Keep).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn destroy_keeps_snapshots_with_their_token_until_told_otherwise() {
    let simulator = built(&file(1, 1)).await;
    let token = simulator.world().state.clone().unwrap().server_token;
    // The first snapshot arrives after the plan was made.
    let engine = simulator.engine(&file(1, 1), Scope::Cluster);
    let destroy_plan = plan_destroy(&engine, Retention::Keep).await.unwrap().unwrap();
    simulator.world().take_snapshot();
    assert!(crate::destroy::execute(&engine, destroy_plan, &Unattended).await.unwrap().is_some());
    let left = || simulator.world().objects.iter().map(|object| object.resource.spec.kind()).collect_vec();
    assert_eq!(left(), [Kind::Bucket]);
    assert_eq!(simulator.world().retired[0].server_token, token);

    destroy(&simulator).await.unwrap();
    assert_eq!(left(), [Kind::Bucket]);
    let cluster_id = simulator.world().retired[0].owner.cluster_id.clone();
    let request =
        Destroy { target: Target::DestroyedEarlier(cluster_id), snapshots: Retention::Delete, ..Destroy::default() };
    let purge = crate::destroy::plan(&engine, request).await.unwrap().unwrap();
    assert!(crate::destroy::execute(&engine, purge, &Unattended).await.unwrap().is_none());
    assert!(left().is_empty() && simulator.world().retired.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_no_longer_used_is_revoked_once_no_server_has_it() {
    let supplied = "etcd_snapshots: { s3: { access_key: my-key, access_secret: my-secret } }";
    for settings in ["etcd_snapshots: { object_store: false }", OWN_S3, supplied] {
        let (simulator, yaml) = (built(&file(3, 1)).await, format!("{}{settings}", file(3, 1)));
        let keys = || simulator.world().resources(Kind::BucketKey).count();
        apply_in(Scope::MachinesOnly, &simulator, &yaml).await.unwrap();
        assert_eq!(keys(), 1);

        apply(&simulator, &yaml).await.unwrap();
        let order = simulator
            .world()
            .changes
            .iter()
            .filter(|it| it.starts_with("start") || it.starts_with("delete"))
            .cloned()
            .collect_vec();
        assert!(order.len() == 4 && order[3].starts_with("delete"), "{order:?}");
        assert_eq!((keys(), simulator.world().resources(Kind::Bucket).count()), (0, 1));
        assert_eq!(simulator.world().state.as_ref().unwrap().object_store.key, None);
        assert_eq!(steps(&simulator, &yaml).await, [""; 0]);

        apply(&simulator, &file(3, 1)).await.unwrap();
        assert_converged(&simulator, &file(3, 1), 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_key_is_replaced_on_every_server() {
    let simulator = built(&file(3, 1)).await;
    let old = s3(&simulator).unwrap();
    simulator.world().objects.retain(|object| object.resource.spec.kind() != Kind::BucketKey);
    apply(&simulator, &file(3, 1)).await.unwrap();
    assert_converged(&simulator, &file(3, 1), 3).await;
    assert_ne!(s3(&simulator).unwrap()["etcd-s3-secret-key"], old["etcd-s3-secret-key"]);
}
