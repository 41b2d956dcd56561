//! Runs with an old copy of the state.

use super::*;
use crate::state::State;

async fn rotate(model: &Arc<Model>, yaml: &str, rotation: Rotation) -> Result<(), Findings> {
    pursue(model, yaml, Intent::default(), Errand::Rotate(rotation)).await
}

/// The same cluster, for somebody who has this state.
fn with_state(model: &Model, state: &State) -> Arc<Model> {
    let copy = model.copy();
    let mut world = copy.world();
    (world.state, world.changes) = (Some(state.clone()), Vec::new());
    drop(world);
    copy
}

#[track_caller]
fn assert_refused(model: &Model, result: Result<(), Findings>, cause: &str) {
    let problem = result.unwrap_err().errors.into_iter().exactly_one().unwrap();
    assert!(problem.message.starts_with("the state is out of date") && problem.message.contains(cause), "{problem}");
    assert_eq!(model.world().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_command_undoes_a_rotation() {
    let yaml = file(1, 1);
    let original = built(&yaml).await;
    let old = original.world().state.clone().unwrap();
    for (rotation, cause) in [(Rotation::Token, "rotate token"), (Rotation::Credentials, "rotate credentials")] {
        let rotated = original.copy();
        rotate(&rotated, &yaml, rotation).await.unwrap();
        let model = with_state(&rotated, &old);

        assert_refused(&model, apply(&model, &yaml).await, cause);
        assert_refused(&model, rotate(&model, &yaml, rotation).await, cause);
        for errand in [Errand::Reboot(None), operations::restore(&model, 0)] {
            assert_refused(&model, pursue(&model, &yaml, Intent::default(), errand).await, cause);
        }
        assert_refused(&model, destroy(&model).await, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn the_cloud_alone_shows_a_later_credential() {
    let yaml = file(1, 1);
    let model = built(&yaml).await;
    let old = model.world().state.clone().unwrap();
    rotate(&model, &yaml, Rotation::Credentials).await.unwrap();
    let model = with_state(&model, &old);
    assert_refused(&model, apply_in(Scope::MachinesOnly, &model, &yaml).await, "addons-1");
}

#[tokio::test(start_paused = true)]
async fn a_new_ssh_key_is_not_taken_from_servers_that_still_admit_the_old_one() {
    let yaml = file(1, 1);
    let original = built(&yaml).await;
    let old = original.world().state.clone().unwrap();
    let mut refusals = 0;
    for moment in 1.. {
        let model = original.copy();
        model.world().moments_left = Some(moment);
        if model.unless_killed(rotate(&model, &yaml, Rotation::SshKey)).await.is_some() {
            break;
        }
        let keys = model.world().machines["demo-server-1"].files.clone().into_iter();
        let (_, keys) = keys.filter(|(path, _)| path.ends_with("authorized_keys")).exactly_one().unwrap();
        if keys.lines().count() == 2 {
            let model = with_state(&model, &old);
            assert_refused(&model, apply(&model, &yaml).await, "rotate ssh-key");
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}

#[tokio::test(start_paused = true)]
async fn destroy_leaves_no_bucket_that_its_state_never_heard_of() {
    let model = built(&(file(1, 1) + "etcd_snapshots: { object_store: false }")).await;
    let old = model.world().state.clone().unwrap();
    apply(&model, &file(1, 1)).await.unwrap();
    let model = with_state(&model, &old);
    assert_refused(&model, destroy(&model).await, "bucket");
}
