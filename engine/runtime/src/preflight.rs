//! Has the provider's driver check a plan before it runs, for obstacles that only the driver can know.

use rke2w_core::blueprint::kept_interface;
use rke2w_core::cloud::{Change, Cloud, Detail, ErrorKind, Id, Inventory, Kind, Owner, Resource, Spec, Status};
use rke2w_core::plan::{Action, Plan};
use rke2w_core::problem::{Findings, Problem};

use crate::retry::retry;

pub async fn preflight(cloud: &dyn Cloud, plan: &Plan, inventory: &Inventory) -> Result<(), Findings> {
    let changes = changes(plan, inventory.clone());
    if !changes.iter().any(|change| matches!(change, Change::Create(_))) {
        return Ok(());
    }
    let obstacles = retry(async || cloud.preflight(&changes).await).await;
    let mut findings = Findings::default();
    for obstacle in obstacles.map_err(|problem| problem.during("cannot check the plan"))? {
        findings.error(obstacle.into());
    }
    findings.checkpoint()
}

/// A login can lack the role for load balancers, though the cloud has them. The cluster's add-ons get no more rights.
pub async fn warn_of_forbidden_balancers(cloud: &dyn Cloud, plan: &Plan) -> Option<Problem> {
    let blueprint = &plan.blueprint;
    if !blueprint.profile.capabilities.load_balancers || blueprint.cluster.cloud_credential.supplied().is_some() {
        return None;
    }
    let nobody = Owner { cluster_id: "0".into(), cluster_name: blueprint.cluster.name.clone() };
    let refusal = cloud.list(&nobody, Kind::LoadBalancer).await.err().filter(|it| it.kind == ErrorKind::Forbidden)?;
    Some(Problem::from(refusal).during("this login may use no load balancers, so `LoadBalancer` Services stay pending"))
}

/// The resources that a plan creates and deletes, in order. Each new resource has a placeholder for its ID.
fn changes(plan: &Plan, mut inventory: Inventory) -> Vec<Change> {
    let (blueprint, mut changes) = (&plan.blueprint, Vec::new());
    for step in plan.steps.iter() {
        match &step.action {
            Action::Create { key, spec } => match inventory.resolve(spec) {
                Ok(Spec::Interface(spec)) if blueprint.keeps(key.kind) => {
                    let assigned = blueprint.assign_address(spec.clone(), &inventory).unwrap_or(spec);
                    inventory.put(kept_interface(&key.name, assigned));
                }
                Ok(spec) => {
                    let (id, name) = (Id(format!("<{key}>")), key.name.clone());
                    let resource = Resource { id, name, spec, status: Status::Ready, detail: Detail::None };
                    inventory.put(resource.clone());
                    changes.push(Change::Create(resource));
                }
                Err(_) => {}
            },
            Action::Delete { resource, .. } => {
                inventory.remove(&resource.key());
                changes.extend((!blueprint.keeps(resource.spec.kind())).then(|| Change::Delete(resource.clone())));
            }
            _ => {}
        }
    }
    changes
}
