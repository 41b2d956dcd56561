//! What a user types, as the engine gets it.

use std::sync::Arc;
use std::time::Duration;

use super::USUAL;
use crate::apply::bench::Bench;
use crate::apply::{Errand, Operator, Rotation, SnapshotFate, TakenSnapshot, VolumeFate, operation};
use crate::cloud::Kind;
use crate::model::doubles::Dialect;
use crate::model::{Model, Silence};
use crate::plan::Intent;
use crate::state::SnapshotChoice;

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

    async fn log_in(self, model: &Arc<Model>) -> Operator {
        let file = self.file(model.world().double().dialect());
        model.log_in(&file).await
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Command {
    Apply(Shape),
    ReplaceFounder(Shape),
    Rotate(Rotation),
    RestoreSnapshot,
    RestoreQuorum,
    Destroy(SnapshotFate),
}

impl Command {
    /// Runs it as a new process would, to its end. Gives what a `plan` after it needs.
    pub async fn run(self, model: &Arc<Model>) -> Operator {
        let shape = if let Self::Apply(shape) | Self::ReplaceFounder(shape) = self { shape } else { USUAL };
        let mut operator = shape.log_in(model).await;
        let errand = match self {
            Self::Apply(_) => Errand::Apply,
            Self::ReplaceFounder(_) => {
                operator.intent.replace = Some(operator.node_named("server-1").unwrap());
                Errand::Apply
            }
            Self::Rotate(rotation) => Errand::Rotate(rotation),
            Self::RestoreSnapshot => Errand::Restore { snapshot: Some(first_snapshot(model)), on: None },
            Self::RestoreQuorum => Errand::Restore { snapshot: None, on: None },
            Self::Destroy(fate) => {
                model.world().is_being_destroyed = true;
                if let Some(demolition) = operator.propose_demolition(fate, VolumeFate::Keep).await.unwrap() {
                    operator.demolish(demolition, &Silence).await.unwrap();
                }
                return operator;
            }
        };
        match operator.pursue(errand, |_, _| Ok(Box::new(Silence))).await {
            Ok(_) => {}
            // The run before it had done all, if the end is right.
            Err(refusal)
                if self == Self::RestoreQuorum && refusal.errors[0].message == operation::has_quorum().message => {}
            Err(failure) => panic!("{self:?} failed: {:#?}", failure.errors),
        }
        Operator { intent: Intent::default(), ..operator }
    }
}

fn first_snapshot(model: &Model) -> TakenSnapshot {
    let snapshot = &model.world().snapshots[0];
    let choice = SnapshotChoice { name: snapshot.name.clone(), in_bucket: false };
    TakenSnapshot { choice, taken: snapshot.taken, on_servers: vec!["demo-server-1".into()] }
}

/// Deletes machines, as somebody at the cloud's console would.
pub async fn lose(model: &Arc<Model>, names: &[&str]) {
    let cloud = USUAL.log_in(model).await.cloud;
    let owner = model.world().state.clone().unwrap().owner;
    let machines = cloud.list(&owner, Kind::Machine).await.unwrap();
    let bench = Bench::new(&*cloud, owner, Duration::from_mins(5));
    for machine in machines.iter().filter(|machine| names.contains(&machine.name.as_str())) {
        bench.delete(machine).await.unwrap();
    }
    // The lost quorum is not rke2w's doing.
    model.world().violations.clear();
}
