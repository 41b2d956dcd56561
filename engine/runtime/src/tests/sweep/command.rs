//! What a user types, as the engine gets it.

use std::sync::Arc;
use std::time::Duration;

use rke2w_core::cloud::Kind;
use rke2w_core::ops::Request;
use rke2w_core::ops::destroy::Retention;
use rke2w_core::ops::restore::{self, Restore, SnapshotChoice, TakenSnapshot};
use rke2w_testkit::sim::Simulator;
use rke2w_testkit::sim::drivers::Dialect;

use super::USUAL;
use crate::Engine;
use crate::resources::harness::ResourceHarness;
use crate::tests::support::*;

/// A `cluster.yaml`, on whichever cloud.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shape {
    pub servers: u32,
    pub agents: u32,
    pub version: &'static str,
    /// Which of the cloud's two flavors the servers have, and which the agents.
    pub sizes: [usize; 2],
}

impl Shape {
    fn file(self, dialect: Dialect) -> String {
        let Self { servers, agents, version, sizes } = self;
        let Dialect { settings, flavors, boot_volume, rke2_volume, .. } = dialect;
        let [server, agent] = sizes.map(|size| flavors[size]);
        format!(
            "name: demo
{settings}
rke2_version: {version}+rke2r1
access: {{ ssh: [198.51.100.0/24] }}
servers: [{{ name: server, count: {servers}, flavor: {server}, boot_volume: {boot_volume}, rke2_volume: {rke2_volume} }}]
agents: [{{ name: pool, count: {agents}, flavor: {agent}, boot_volume: {boot_volume} }}]
"
        )
    }

    async fn log_in(self, simulator: &Arc<Simulator>) -> Engine {
        let file = self.file(simulator.world().double().dialect());
        simulator.log_in(&file).await
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Command {
    Apply(Shape),
    ReplaceFirstServer(Shape),
    Rotate(Rotation),
    RestoreSnapshot,
    RestoreQuorum,
    Destroy(Retention),
}

impl Command {
    /// Runs the command to its end, as a new process would. Returns the engine for a `plan` after it.
    pub async fn run(self, simulator: &Arc<Simulator>) -> Engine {
        let shape = if let Self::Apply(shape) | Self::ReplaceFirstServer(shape) = self { shape } else { USUAL };
        let engine = shape.log_in(simulator).await;
        let request = match self {
            Self::Apply(_) => Request::Apply,
            Self::ReplaceFirstServer(_) => Request::Replace(engine.node_named("server-1").unwrap()),
            Self::Rotate(rotation) => rotate_request(rotation),
            Self::RestoreSnapshot => Restore { snapshot: Some(first_snapshot(simulator)), on: None }.into(),
            Self::RestoreQuorum => restore_quorum(),
            Self::Destroy(fate) => {
                simulator.world().is_being_destroyed = true;
                if let Some(destroy_plan) = plan_destroy(&engine, fate).await.unwrap() {
                    crate::destroy::execute(&engine, destroy_plan, &Unattended).await.unwrap();
                }
                return engine;
            }
        };
        match fulfil(&engine, request).await {
            Ok(_) => {}
            // The interrupted run had done everything already. The comparison of the endings checks that.
            Err(refusal)
                if self == Self::RestoreQuorum && refusal.errors[0].message == restore::etcd_has_quorum().message => {}
            Err(failure) => panic!("{self:?} failed: {:#?}", failure.errors),
        }
        engine
    }
}

fn first_snapshot(simulator: &Simulator) -> TakenSnapshot {
    let snapshot = &simulator.world().snapshots[0];
    let choice = SnapshotChoice { name: snapshot.name.clone(), in_bucket: false, in_edited_bucket: false };
    TakenSnapshot { choice, taken: snapshot.taken, on_servers: vec!["demo-server-1".into()], data: snapshot.data() }
}

/// Deletes machines, as somebody at the cloud's console would.
pub async fn lose(simulator: &Arc<Simulator>, names: &[&str]) {
    let cloud = USUAL.log_in(simulator).await.cloud;
    let owner = simulator.world().state.clone().unwrap().owner;
    let machines = cloud.list(&owner, Kind::Machine).await.unwrap();
    let harness = ResourceHarness::new(&*cloud, owner, Duration::from_mins(5));
    for machine in machines.iter().filter(|machine| names.contains(&machine.name.as_str())) {
        harness.delete(machine).await.unwrap();
    }
    // The lost quorum is not rke2w's doing.
    simulator.world().violations.clear();
}
