//! Runs that are killed, and replies that are lost.

use super::*;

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
