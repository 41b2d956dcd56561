//! Whole lifecycles of the real planner and executor, on the model and in virtual time.

mod building;
mod drift;
mod edits;
mod egress;
mod failures;
mod interruptions;
mod members;
mod mishaps;
mod networks;
mod operations;
mod recovery;
mod released;
mod rolls;
mod setbacks;
mod simulation;
mod snapshots;
mod speed;
mod stale;
mod stops;

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::{Errand, Keepsake, Operator, Rotation, SnapshotFate, TakenSnapshot, VolumeFate};
use crate::blueprint::{Account, Blueprint, keys};
use crate::cloud::{Cloud, Id, Identity, Kind, Spec, Status, Trust};
use crate::model::{self, Model, Silence};
use crate::plan::{Intent, Scope};
use crate::problem::{Findings, Problem};
use crate::spec::{Manifest, Secrets};
use crate::state::{Foundation, generate_key_pair};

fn file(servers: u32, agents: u32) -> String {
    let machine = "flavor: a2-ram4-disk0, boot_volume: { size: 6 }, rke2_volume: { size: 8 }";
    format!(
        "name: demo
access: {{ ssh: [198.51.100.0/24] }}
servers: [{{ name: server, count: {servers}, {machine} }}]
agents: [{{ name: pool, count: {agents}, {machine} }}]
"
    )
}

async fn apply_in(scope: Scope, model: &Arc<Model>, yaml: &str) -> Result<(), Findings> {
    pursue(model, yaml, scope.into(), Errand::Apply).await
}

async fn pursue(model: &Arc<Model>, yaml: &str, intent: Intent, errand: Errand) -> Result<(), Findings> {
    let operator = Operator { intent, ..model.operator(yaml, Scope::Cluster) };
    let result = operator.pursue(errand, |_, _| Ok(Box::new(Silence))).await.map(drop);
    assert_eq!(model.world().violations, [""; 0]);
    result
}

async fn apply(model: &Arc<Model>, yaml: &str) -> Result<(), Findings> {
    apply_in(Scope::Cluster, model, yaml).await
}

async fn destroy(model: &Arc<Model>) -> Result<(), Findings> {
    demolish(model, SnapshotFate::Keep).await.map(drop)
}

async fn demolish(model: &Arc<Model>, fate: SnapshotFate) -> Result<Option<Keepsake>, Findings> {
    let operator = model.operator(&file(1, 1), Scope::Cluster);
    model.world().is_being_destroyed = true;
    match operator.propose_demolition(fate, VolumeFate::Keep).await? {
        Some(demolition) => operator.demolish(demolition, &Silence).await,
        None => Ok(None),
    }
}

async fn built(yaml: &str) -> Arc<Model> {
    let model = Model::new();
    apply(&model, yaml).await.unwrap();
    model.world().changes.clear();
    model
}

async fn steps(model: &Arc<Model>, yaml: &str) -> Vec<String> {
    let proposal = model.operator(yaml, Scope::Cluster).propose().await.unwrap();
    proposal.plan.steps.iter().map(|step| step.action.to_string()).collect()
}

async fn failure(model: &Arc<Model>, yaml: &str) -> Problem {
    apply(model, yaml).await.unwrap_err().errors.into_iter().exactly_one().unwrap()
}

/// One cluster with all its nodes, and nothing more to do.
async fn assert_whole(model: &Arc<Model>, yaml: &str, servers: usize) {
    assert_eq!(steps(model, yaml).await, [""; 0]);
    let world = model.world();
    assert_eq!((world.clusters.last().unwrap().members.len(), &*world.clusters.last().unwrap().ca), (servers, "CA 0"));
    assert!(world.registered.iter().all(|(name, node)| world.machines.contains_key(name) && !node.cordoned));
    for (name, machine) in world.machines.iter().filter(|(name, _)| *name != "demo-bastion") {
        assert!(world.is_active(name) && machine.setting("server").is_some(), "{name}");
    }
    assert_eq!([Kind::Credential, Kind::BucketKey].map(|kind| world.resources(kind).count()), [1, 1]);
}

/// The same, on the usual network.
async fn assert_converged(model: &Arc<Model>, yaml: &str, servers: usize) {
    assert_whole(model, yaml, servers).await;
    assert_eq!(model.world().address_target("api").unwrap(), if servers == 1 { "demo-server-1" } else { "vip" });
}

async fn warnings(model: &Arc<Model>, yaml: &str) -> String {
    let proposal = model.operator(yaml, Scope::Cluster).propose().await.unwrap();
    proposal.plan.warnings.iter().join("\n")
}

fn changes(model: &Model, verb: &str) -> Vec<String> {
    model.world().changes.iter().filter(|change| change.starts_with(verb)).cloned().collect()
}
