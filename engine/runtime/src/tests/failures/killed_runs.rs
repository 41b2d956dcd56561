//! Runs that are killed, and replies that are lost.

use crate::tests::*;

/// Kills a first `apply` at every `stride`th moment, and passes the simulator that it left to `next`.
async fn after_each_kill(yaml: &str, stride: usize, next: impl AsyncFn(Arc<Simulator>)) {
    for moment in (1..).step_by(stride * full_or_sampled(1, 11)) {
        let simulator = Simulator::new();
        simulator.world().moments_left = Some(moment);
        if simulator.unless_killed(apply(&simulator, yaml)).await.is_some() {
            return assert!(moment > 50, "an apply has more moments than {moment}");
        }
        println!("killed at moment {moment}, after {:?}", simulator.world().changes.last());
        next(simulator).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_apply_is_finished_by_the_next() {
    for (servers, stride) in [(1, 1), (3, 3)] {
        let yaml = file(servers, 1);
        after_each_kill(&yaml, stride, async |simulator| {
            apply(&simulator, &yaml).await.unwrap();
            assert_converged(&simulator, &yaml, servers as usize).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn destroy_removes_a_half_built_cluster() {
    after_each_kill(&file(1, 1), 1, async |simulator| {
        destroy(&simulator).await.unwrap();
        assert!(simulator.world().objects.is_empty() && simulator.world().state.is_none());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn lost_replies_make_no_duplicates() {
    let simulator = Simulator::new();
    simulator.world().replies_to_lose = 2;
    apply_in(Scope::MachinesOnly, &simulator, &file(1, 1)).await.unwrap();
    simulator.world().replies_to_lose = usize::MAX;
    apply(&simulator, &file(3, 2)).await.unwrap();
    assert_converged(&simulator, &file(3, 2), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_first_server_that_is_gone_is_replaced_with_its_volume() {
    let (simulator, yaml) = (Simulator::new(), file(3, 1));
    let started = async {
        while changes(&simulator, "start").is_empty() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { _ = apply(&simulator, &yaml) => panic!("ended early"), () = started => {} }
    assert!(matches!(simulator.world().state.as_ref().unwrap().bootstrap, Bootstrap::InProgress { .. }));
    simulator.world().lose("demo-server-1");

    apply(&simulator, &yaml).await.unwrap();
    assert_eq!(changes(&simulator, "delete"), ["delete volume demo-server-1-rke2"]);
    assert_converged(&simulator, &yaml, 3).await;
}
