//! Each command, stopped before and after everything that it does, with each real driver on its double.

mod command;
mod ending;
mod sweep;

use std::sync::Arc;

use self::command::{Command, Shape, lose};
use self::sweep::{Origin, sweep};
use crate::apply::{Rotation, SnapshotFate};
use crate::model::{Model, Snapshot};

const USUAL: Shape = Shape { servers: 3, agents: 1, version: "v1.36.4", sizes: [0, 0] };
const SMALL: Shape = Shape { servers: 1, ..USUAL };

#[tokio::test(start_paused = true)]
async fn create() {
    sweep(Origin::Nothing, as_it_is, Command::Apply(USUAL)).await;
}

#[tokio::test(start_paused = true)]
async fn grow() {
    sweep(Origin::Nothing, build_small, Command::Apply(Shape { agents: 2, ..USUAL })).await;
}

#[tokio::test(start_paused = true)]
async fn upgrade() {
    sweep(Origin::Cluster, as_it_is, Command::Apply(Shape { version: "v1.37.1", ..USUAL })).await;
}

#[tokio::test(start_paused = true)]
async fn replace_an_agent_for_a_new_flavor() {
    sweep(Origin::Cluster, as_it_is, Command::Apply(Shape { sizes: [0, 1], ..USUAL })).await;
}

#[tokio::test(start_paused = true)]
async fn replace_the_founder() {
    sweep(Origin::Cluster, as_it_is, Command::ReplaceFounder(USUAL)).await;
}

#[tokio::test(start_paused = true)]
async fn replace_the_only_server() {
    sweep(Origin::Nothing, build_small, Command::ReplaceFounder(SMALL)).await;
}

#[tokio::test(start_paused = true)]
async fn resize_the_only_server() {
    sweep(Origin::Nothing, build_small, Command::Apply(Shape { sizes: [1, 0], ..SMALL })).await;
}

#[tokio::test(start_paused = true)]
async fn restore_a_snapshot_of_an_earlier_token() {
    let prepare = async |model: &Arc<Model>| {
        take_snapshot(model);
        Command::Rotate(Rotation::Token).run(model).await;
    };
    sweep(Origin::Cluster, prepare, Command::RestoreSnapshot).await;
}

#[tokio::test(start_paused = true)]
async fn restore_quorum() {
    let prepare = async |model: &Arc<Model>| lose(model, &["demo-server-1", "demo-server-3"]).await;
    sweep(Origin::Cluster, prepare, Command::RestoreQuorum).await;
}

#[tokio::test(start_paused = true)]
async fn rotate_the_token() {
    sweep(Origin::Cluster, async |model| take_snapshot(model), Command::Rotate(Rotation::Token)).await;
}

#[tokio::test(start_paused = true)]
async fn rotate_the_credentials() {
    sweep(Origin::Cluster, as_it_is, Command::Rotate(Rotation::Credentials)).await;
}

#[tokio::test(start_paused = true)]
async fn rotate_the_certificates() {
    sweep(Origin::Cluster, as_it_is, Command::Rotate(Rotation::Certificates)).await;
}

#[tokio::test(start_paused = true)]
async fn rotate_the_encryption_key() {
    sweep(Origin::Cluster, as_it_is, Command::Rotate(Rotation::EncryptionKey)).await;
}

#[tokio::test(start_paused = true)]
async fn rotate_the_ssh_key() {
    sweep(Origin::Cluster, as_it_is, Command::Rotate(Rotation::SshKey)).await;
}

#[tokio::test(start_paused = true)]
async fn destroy_and_keep_the_snapshots() {
    sweep(Origin::Cluster, fill_bucket, Command::Destroy(SnapshotFate::Keep)).await;
}

#[tokio::test(start_paused = true)]
async fn destroy_with_the_snapshots() {
    sweep(Origin::Cluster, fill_bucket, Command::Destroy(SnapshotFate::Delete)).await;
}

async fn as_it_is(_: &Arc<Model>) {}

async fn build_small(model: &Arc<Model>) {
    Command::Apply(SMALL).run(model).await;
}

async fn fill_bucket(model: &Arc<Model>) {
    model.world().double().fill_buckets();
}

/// As RKE2's schedule would, on the first server's disk.
fn take_snapshot(model: &Model) {
    let mut world = model.world();
    let snapshot = Snapshot {
        name: "scheduled".into(),
        taken: world.now(),
        version: world.machines["demo-server-1"].running_version,
        etcd: world.clusters[0].clone(),
        nodes: world.registered.clone(),
    };
    world.snapshots.push(snapshot);
}
