//! Recovering a lost state, and running from an address that `cluster.yaml` does not name.

use std::net::{Ipv4Addr, SocketAddr};

use async_trait::async_trait;
use rke2w_core::node::{Jump, NodeError, PublicKey, Target, UserSsh};
use rke2w_core::secret::Secret;
use rke2w_core::state::State;

use super::*;
use crate::recovery::{self, Origin, Recover, Recovery, TrustOnFirstUse};

/// A stand-in for the user at an SSH client.
struct UserAtSsh(Arc<Simulator>);

async fn refresh_copies(simulator: &Arc<Simulator>, yaml: &str) {
    assert_eq!(recovery::refresh_copies(&simulator.engine(yaml, Scope::Cluster), None).await, []);
}

fn lose_state(simulator: &Simulator) -> State {
    simulator.world().state.take().unwrap()
}

async fn recover(
    simulator: &Arc<Simulator>,
    yaml: &str,
    id: &str,
    origin: Option<Origin>,
    trusts: bool,
) -> Result<Recovery, Problem> {
    let trust = |_, _: &PublicKey| trusts.then_some(()).ok_or_else(|| Problem::new("not trusted"));
    let first_use = TrustOnFirstUse { ssh: &UserAtSsh(simulator.clone()), trust: &trust };
    let request = Recover { cluster_id: Some(id.to_owned()), origin, replaces_state: true };
    recovery::recover(&simulator.engine(yaml, Scope::Cluster), &request, &first_use).await
}

#[async_trait]
impl UserSsh for UserAtSsh {
    async fn host_key(&self, address: SocketAddr, _: Option<&Jump>) -> Result<PublicKey, NodeError> {
        let world = self.0.world();
        let name = world.machine_at(address.ip()).ok_or_else(|| NodeError::Unreachable("timed out".into()))?;
        Ok(world.machines[name].host_key.clone())
    }

    async fn read(&self, node: &Target, path: &str) -> Result<Option<Secret>, NodeError> {
        Ok(self.0.world().connect(node)?.files.get(path).map(Secret::new))
    }
}

async fn built_with_copies(yaml: &str) -> Arc<Simulator> {
    let simulator = built(yaml).await;
    refresh_copies(&simulator, yaml).await;
    simulator
}

#[tokio::test(start_paused = true)]
async fn either_copy_gives_the_complete_state_over_any_ssh_route() {
    let bastion = "bastion: { flavor: a2-ram4-disk0, boot_volume: { size: 6 } }\n";
    for yaml in [file(3, 1), file(1, 1) + bastion] {
        let simulator = &built_with_copies(&yaml).await;
        for origin in [Origin::Bucket, Origin::Servers] {
            let lost = lose_state(simulator);
            let recovery = recover(simulator, &yaml, &lost.owner.cluster_id, Some(origin), true).await.unwrap();
            assert_eq!((recovery.closed_snapshots, recovery.warnings), (Vec::new(), Vec::new()));
            let recovered = simulator.world().state.clone().unwrap();
            // The servers' copy has no applied settings.
            let applied = lost.applied.clone().filter(|_| origin == Origin::Bucket);
            assert_eq!(recovered, State { recipients: recovered.recipients.clone(), applied, ..lost });
            assert_eq!(steps(simulator, &yaml).await, [""; 0]);
            assert_eq!(simulator.world().resources(Kind::BucketKey).count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_keep_no_earlier_token_and_its_snapshots_are_named() {
    // The recovery copies are not refreshed, as if the rotation had been killed in its last moment.
    for refreshes_copies in [true, false] {
        let yaml = file(1, 1);
        let simulator = &built_with_copies(&yaml).await;
        let old = simulator.world().state.clone().unwrap().server_token;
        reconcile(simulator, &yaml, PlanOptions::default(), rotate_request(Rotation::Token)).await.unwrap();
        if refreshes_copies {
            refresh_copies(simulator, &yaml).await;
            assert!(
                simulator.world().machines["demo-server-1"].files.values().all(|text| !text.contains(old.expose()))
            );
        }

        let lost = lose_state(simulator);
        let recovery = recover(simulator, &yaml, &lost.owner.cluster_id, Some(Origin::Servers), true).await.unwrap();
        let closed = recovery.closed_snapshots.iter().map(|it| &it.name).join(" ");
        assert!(
            closed.contains("before-rotation") && !(refreshes_copies && closed.contains("after-rotation")),
            "{closed}"
        );
        assert_eq!(simulator.world().state.as_ref().unwrap().server_token, lost.server_token);
        assert_eq!(steps(simulator, &yaml).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bucket_alone_brings_back_a_cluster_with_no_server() {
    let yaml = file(1, 1);
    let simulator = &built_with_copies(&yaml).await;
    reconcile(simulator, &yaml, PlanOptions::default(), rotate_request(Rotation::Token)).await.unwrap();
    refresh_copies(simulator, &yaml).await;
    let lost = lose_state(simulator);
    simulator.world().lose("demo-server-1");

    let recovery = recover(simulator, &yaml, &lost.owner.cluster_id, Some(Origin::Bucket), false).await.unwrap();
    assert_eq!(recovery.closed_snapshots, []);
    reconcile(simulator, &yaml, PlanOptions::default(), restore(simulator, 0)).await.unwrap();
    assert_complete(simulator, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_saved_without_a_copy_and_a_trusted_host_key() {
    let yaml = file(1, 1) + "etcd_snapshots: { state_copy: false }";
    let simulator = &built_with_copies(&yaml).await;
    let id = lose_state(simulator).owner.cluster_id;
    assert!(simulator.world().bucket_objects.is_empty());
    assert!(recover(simulator, &yaml, &id, None, false).await.unwrap_err().message.ends_with("not trusted"));
    assert_eq!(simulator.world().state, None);
}

#[tokio::test(start_paused = true)]
async fn no_token_is_lost_to_a_stale_state_an_old_copy_or_a_missing_key() {
    let yaml = file(1, 1);
    let simulator = &built_with_copies(&yaml).await;
    let stale = simulator.world().state.clone().unwrap();
    let id = &stale.owner.cluster_id;
    reconcile(simulator, &yaml, PlanOptions::default(), rotate_request(Rotation::Token)).await.unwrap();
    let newest = simulator.world().state.clone();
    assert!(recover(simulator, &yaml, id, None, true).await.unwrap_err().message.contains("a later token"));
    refresh_copies(simulator, &yaml).await;

    let copies = simulator.world().bucket_objects.clone();
    simulator.world().state = Some(stale.clone());
    assert_eq!(recovery::refresh_copies(&simulator.engine(&yaml, Scope::Cluster), None).await.len(), 1);
    assert_eq!(simulator.world().bucket_objects, copies);

    simulator.world().state_key += 1;
    simulator.world().state.clone_from(&newest);
    assert!(recover(simulator, &yaml, id, None, true).await.unwrap_err().hint.unwrap().contains("--from servers"));
    recover(simulator, &yaml, id, Some(Origin::Servers), true).await.unwrap();
    assert_eq!(simulator.world().state, newest.map(|state| State { applied: None, ..state }));
}

#[tokio::test(start_paused = true)]
async fn allow_from_opens_ssh_for_one_run_and_the_next_closes_it_after_a_killed_one() {
    let (yaml, runner) = (file(1, 1), Ipv4Addr::new(203, 0, 113, 9));
    let simulator = Simulator::new();
    simulator.world().home = Some(runner);
    let is_open = || simulator.world().resources(Kind::RuleSet).any(|set| format!("{set:?}").contains("203.0.113.9"));
    let apply_from_runner = async |yaml: &str| {
        let mut engine = simulator.engine(yaml, Scope::Cluster);
        engine.options.allow_from = vec![std::net::IpAddr::from(runner).into()];
        crate::allow_from::during(&engine, fulfil(&engine, Request::Apply)).await.map(drop)
    };
    for yaml in [&yaml, &file(1, 2)] {
        apply_from_runner(yaml).await.unwrap();
        assert!(!is_open());
    }
    assert_eq!(simulator.world().registered.len(), 3);
    assert!(apply_from_runner(&file(1, 2).replace("a2-ram4", "a2-ram3")).await.is_err() && !is_open());

    simulator.world().moments_left = Some(3);
    assert!(simulator.unless_killed(apply_from_runner(&file(1, 2))).await.is_none() && is_open());
    simulator.world().home = None;
    apply(&simulator, &file(1, 2)).await.unwrap();
    assert!(!is_open());
}
