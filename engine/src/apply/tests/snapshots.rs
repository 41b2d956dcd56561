//! Where etcd's snapshots go, and what `destroy` does with them.

use serde_yaml::Value;

use super::*;

const OWN_S3: &str = "etcd_snapshots: { retention: 4, s3: { endpoint: 's3.example.org:9000', bucket: mine, \
    access_key: the-key-id, access_secret: 'a$b #c\"', restore_access_key: restore-id, restore_access_secret: restore-secret } }";

fn s3(model: &Model) -> Option<Value> {
    let server = &model.world().machines["demo-server-1"];
    let settings: Value =
        serde_yaml::from_str(&server.files["/etc/rancher/rke2/config.yaml.d/40-snapshots.yaml"]).unwrap();
    (settings["etcd-s3"] == true).then_some(settings)
}

#[tokio::test(start_paused = true)]
async fn by_default_they_go_to_a_bucket_and_retention_counts_rounds() {
    let model = built(&file(1, 1)).await;
    let key = model.world().state.clone().unwrap().object_store.key.unwrap().credential;
    let settings = s3(&model).unwrap();
    assert_eq!(settings["etcd-s3-endpoint"], "s3.cloud.invalid");
    assert_eq!([&settings["etcd-snapshot-retention"], &settings["etcd-s3-retention"]], [10, 10]);
    assert_eq!([&settings["etcd-s3-access-key"], &settings["etcd-s3-secret-key"]], [&key.id, key.secret.expose()]);
    assert!(model.world().machines["demo-pool-1"].files.values().all(|text| !text.contains(key.secret.expose())));

    apply(&model, &file(3, 1)).await.unwrap();
    assert_eq!(s3(&model).unwrap()["etcd-s3-retention"], 30);
}

#[tokio::test(start_paused = true)]
async fn the_users_s3_gets_them_and_the_key_for_restores_reaches_no_node() {
    let model = built(&format!("{}{OWN_S3}", file(3, 1))).await;
    let settings = s3(&model).unwrap();
    let values = ["endpoint", "bucket", "secret-key"].map(|key| settings[format!("etcd-s3-{key}")].clone());
    assert_eq!(values, ["s3.example.org:9000", "mine", "a$b #c\""]);
    assert_eq!(settings["etcd-s3-retention"], 12);
    assert_eq!(model.world().resources(Kind::Bucket).count(), 0);
    assert!(model.world().machines.values().flat_map(|it| it.files.values()).all(|text| !text.contains("restore-")));
    assert_eq!(demolish(&model, SnapshotFate::Keep).await.unwrap().unwrap().buckets, ["mine"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_keeps_them_on_the_servers_until_keys_are_supplied() {
    for refused in [Kind::BucketKey, Kind::Bucket] {
        let (model, yaml) = (Model::new(), file(1, 1));
        model.world().forbidden = vec![refused];
        let operator = model.operator(&yaml, Scope::Cluster);
        let applied = operator.apply(operator.propose().await.unwrap(), &Silence).await.unwrap();
        assert!(applied.warnings[0].hint.as_ref().unwrap().contains("etcd_snapshots.s3.access_key"));
        let made = changes(&model, "create");
        let position = |kind: Kind| made.iter().position(|it| it.starts_with(&format!("create {kind}"))).unwrap();
        assert!(position(refused) < position(Kind::Machine));
        assert!(model.world().objects.iter().all(|object| !object.resource.spec.kind().is_for_snapshots()));
        assert_eq!((s3(&model), steps(&model, &yaml).await), (None, Vec::new()));
        assert!(warnings(&model, &yaml).await.contains("stay on the servers"));

        let insisting = format!("{yaml}etcd_snapshots: {{ object_store: true }}");
        assert!(failure(&model, &insisting).await.message.contains("does not allow"));
        model.world().forbidden = vec![Kind::BucketKey];
        apply(&model, &format!("{yaml}etcd_snapshots: {{ s3: {{ access_key: my-key, access_secret: my-secret }} }}"))
            .await
            .unwrap();
        assert_eq!(s3(&model).unwrap()["etcd-s3-access-key"], "my-key");
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_changes_nothing_and_stops_nothing() {
    let model = built(&file(1, 1)).await;
    model.world().down = vec![Kind::Bucket];
    assert_eq!(steps(&model, &file(1, 1)).await, [""; 0]);
    assert!(warnings(&model, &file(1, 1)).await.contains("unavailable"));
    assert!(demolish(&model, SnapshotFate::Delete).await.is_err());
    assert!(demolish(&model, SnapshotFate::Keep).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn destroy_keeps_them_with_their_token_until_told_otherwise() {
    let model = built(&file(1, 1)).await;
    let token = model.world().state.clone().unwrap().server_token;
    // The first one arrives after the plan was made.
    let operator = model.operator(&file(1, 1), Scope::Cluster);
    let demolition = operator.propose_demolition(SnapshotFate::Keep, VolumeFate::Keep).await.unwrap().unwrap();
    model.world().take_snapshot();
    assert!(operator.demolish(demolition, &Silence).await.unwrap().is_some());
    let left = || model.world().objects.iter().map(|object| object.resource.spec.kind()).collect_vec();
    assert_eq!(left(), [Kind::Bucket]);
    assert_eq!(model.world().retired[0].server_token, token);

    destroy(&model).await.unwrap();
    assert_eq!(left(), [Kind::Bucket]);
    let cluster_id = model.world().retired[0].owner.cluster_id.clone();
    let purge = operator.propose_purge(&cluster_id, VolumeFate::Keep).await.unwrap();
    assert!(operator.demolish(purge, &Silence).await.unwrap().is_none());
    assert!(left().is_empty() && model.world().retired.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_no_longer_used_is_revoked_once_no_server_has_it() {
    let supplied = "etcd_snapshots: { s3: { access_key: my-key, access_secret: my-secret } }";
    for settings in ["etcd_snapshots: { object_store: false }", OWN_S3, supplied] {
        let (model, yaml) = (built(&file(3, 1)).await, format!("{}{settings}", file(3, 1)));
        let keys = || model.world().resources(Kind::BucketKey).count();
        apply_in(Scope::MachinesOnly, &model, &yaml).await.unwrap();
        assert_eq!(keys(), 1);

        apply(&model, &yaml).await.unwrap();
        let order = model
            .world()
            .changes
            .iter()
            .filter(|it| it.starts_with("start") || it.starts_with("delete"))
            .cloned()
            .collect_vec();
        assert!(order.len() == 4 && order[3].starts_with("delete"), "{order:?}");
        assert_eq!((keys(), model.world().resources(Kind::Bucket).count()), (0, 1));
        assert_eq!(model.world().state.as_ref().unwrap().object_store.key, None);
        assert_eq!(steps(&model, &yaml).await, [""; 0]);

        apply(&model, &file(3, 1)).await.unwrap();
        assert_converged(&model, &file(3, 1), 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_key_is_replaced_on_every_server() {
    let model = built(&file(3, 1)).await;
    let old = s3(&model).unwrap();
    model.world().objects.retain(|object| object.resource.spec.kind() != Kind::BucketKey);
    apply(&model, &file(3, 1)).await.unwrap();
    assert_converged(&model, &file(3, 1), 3).await;
    assert_ne!(s3(&model).unwrap()["etcd-s3-secret-key"], old["etcd-s3-secret-key"]);
}
