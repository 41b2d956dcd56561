//! `reboot`, `rotate` and `restore`.

use super::rolls::at;
use super::*;
use crate::state::SnapshotChoice;

async fn run(model: &Arc<Model>, yaml: &str, errand: Errand) -> Result<(), Findings> {
    pursue(model, yaml, Intent::default(), errand).await
}

pub(super) fn restore(model: &Model, index: usize) -> Errand {
    let snapshot = &model.world().snapshots[index];
    let choice = SnapshotChoice { name: snapshot.name.clone(), in_bucket: true };
    Errand::Restore {
        snapshot: Some(TakenSnapshot { choice, taken: snapshot.taken, on_servers: Vec::new() }),
        on: None,
    }
}

#[tokio::test(start_paused = true)]
async fn each_rotation_changes_its_secret_and_replaces_no_node() {
    let yaml = file(3, 1);
    let model = built(&yaml).await;
    let before = model.world().state.clone().unwrap();
    let soon = model.world().now() + Duration::from_hours(24 * 100);
    model.world().machines.values_mut().for_each(|machine| machine.certificates_expire = Some(soon));
    assert!(warnings(&model, &yaml).await.contains("expire on 2027-04-25"));

    for rotation in
        [Rotation::Token, Rotation::Credentials, Rotation::Certificates, Rotation::EncryptionKey, Rotation::SshKey]
    {
        run(&model, &yaml, Errand::Rotate(rotation)).await.unwrap();
        assert_converged(&model, &yaml, 3).await;
    }
    assert_eq!(changes(&model, "delete"), ["delete credential addons", "delete S3 key snapshots"]);
    assert_eq!(warnings(&model, &yaml).await, "");
    let world = model.world();
    let old =
        [&before.server_token, &before.credential.as_ref().unwrap().credential.secret].map(|it| it.expose().to_owned());
    for text in world.machines.values().flat_map(|machine| machine.files.values()) {
        assert!(old.iter().chain([&before.client_key.public.to_string()]).all(|old| !text.contains(old)), "{text}");
    }
    let when = |change: &str| world.changes.iter().position(|it| it.starts_with(change)).unwrap();
    assert!(when("await-charts") < when("delete credential") && when("push demo-server-3") < when("start"));
}

#[tokio::test(start_paused = true)]
async fn a_rotation_does_not_carry_out_an_edit() {
    let model = built(&file(1, 1)).await;
    let refusal = run(&model, &file(1, 2), Errand::Rotate(Rotation::Token)).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("not as its file says") && model.world().changes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_operation_is_finished_by_the_same_command() {
    let yaml = file(3, 2);
    for errand in [Errand::Rotate(Rotation::Token), Errand::Rotate(Rotation::Credentials), Errand::Reboot(None)] {
        let model = built(&yaml).await;
        for moment in (3..).step_by(7) {
            model.world().moments_left = Some(moment);
            if model.unless_killed(run(&model, &yaml, errand.clone())).await.is_some() {
                break;
            }
            println!("{errand:?} killed at {moment}");
            run(&model, &yaml, errand.clone()).await.unwrap();
            assert_converged(&model, &yaml, 3).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lost_quorum_is_refused_by_apply_and_mended_by_restore() {
    let yaml = file(3, 1);
    let (model, quorum) = (built(&yaml).await, Errand::Restore { snapshot: None, on: None });
    assert_eq!(run(&model, &yaml, quorum.clone()).await.unwrap_err().errors[0].message, "etcd has quorum");
    model.world().lose("demo-server-1");
    model.world().lose("demo-server-3");
    assert!(failure(&model, &yaml).await.hint.unwrap().contains("restore --quorum"));
    assert_eq!(changes(&model, "delete"), [""; 0]);

    run(&model, &yaml, quorum).await.unwrap();
    assert_converged(&model, &yaml, 3).await;
    assert_eq!((changes(&model, "reset"), changes(&model, "delete")), (vec!["reset demo-server-2".into()], Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_comes_back_with_its_version_and_ends_on_the_current_token() {
    let (old, new) =
        (at("v1.36.4", &file(3, 1)), at("v1.37.1", &file(3, 1)).replace("a2-ram4-disk0", "a4-ram16-disk0"));
    let model = built(&old).await;
    apply(&model, &new).await.unwrap();
    run(&model, &new, Errand::Rotate(Rotation::Token)).await.unwrap();
    let token = model.world().state.clone().unwrap().server_token;
    (1..=3).for_each(|number| model.world().lose(&format!("demo-server-{number}")));
    assert!(failure(&model, &new).await.message.contains("3 of 3 servers are lost"));

    run(&model, &new, restore(&model, 0)).await.unwrap();
    assert_converged(&model, &new.replace("v1.37.1", "v1.36.4"), 3).await;
    let world = model.world();
    assert_eq!(world.clusters.last().unwrap().server_token, token.expose());
    assert!(world.registered.values().all(|node| node.version == "v1.36.4+rke2r1"));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_from_before_the_cluster_is_refused_before_anything_stops() {
    let model = built(&file(1, 1)).await;
    let choice = SnapshotChoice { name: "old".into(), in_bucket: true };
    let snapshot = Some(TakenSnapshot { choice, taken: jiff::Timestamp::UNIX_EPOCH, on_servers: Vec::new() });
    let refusal = run(&model, &file(1, 1), Errand::Restore { snapshot, on: None }).await.unwrap_err();
    assert!(refusal.errors[0].message.contains("token that opens it is unknown") && model.world().changes.is_empty());
}
