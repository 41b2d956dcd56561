//! `rke2w rotate certificates`: renews RKE2's certificates on every node, also after they have expired.

use serde::{Deserialize, Serialize};

use super::{Beginning, Operation, OperationStage, Planning, Rules, StageEnd, StagePlan, Start};
use crate::blueprint::{Node, keys};
use crate::check::Permit;
use crate::cloud::{Key, Role};
use crate::node::{NodeFacts, Script};
use crate::plan::{Action, Observation, PlanContext, address_spec};
use crate::problem::Problem;
use crate::state::State;

/// Stops RKE2, renews its certificates with new keys, and leaves it stopped.
pub const SCRIPT: Script = Script {
    name: "renew-certificates",
    action: "renew the certificates",
    sentence: "renew the certificates of {}, and restart RKE2",
    commits_operation: false,
};

#[derive(Debug, Clone, Copy)]
pub struct RotateCertificates;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    RenewCertificates,
    /// The admin kubeconfig has a client certificate, which was renewed too.
    FetchKubeconfig,
}

impl Start for RotateCertificates {
    fn is_request_for(&self, operation: &Operation, _: &State, _: &Observation) -> bool {
        matches!(operation.stage, super::Stage::RotateCertificates(_))
    }

    fn needs_applied_file(&self) -> bool {
        false
    }

    fn permit(&self) -> Permit {
        Permit::Restarts
    }

    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        beginning.operation(Stage::RenewCertificates)
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "rotate certificates"
    }

    fn rules(&self) -> Rules<'_> {
        match self {
            Self::RenewCertificates | Self::FetchKubeconfig => Planning::OwnStepsOnly.into(),
        }
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        match self {
            Self::RenewCertificates => {
                renew(plan);
                plan.advance_to("next: fetch a new kubeconfig");
            }
            Self::FetchKubeconfig => {
                return_address_to_vip(plan);
                let nodes = plan.joined_nodes().map(|node| node.name.clone()).collect();
                plan.then([Action::WriteKubeconfig, Action::AwaitReady(nodes)]);
                plan.complete();
            }
        }
    }

    fn finish(&self, _: &mut State, _: &StageEnd) -> Option<super::Stage> {
        match self {
            Self::RenewCertificates => Some(Self::FetchKubeconfig.into()),
            Self::FetchKubeconfig => None,
        }
    }
}

fn renew(plan: &mut StagePlan) {
    let (seen, key) = (plan.context.seen, &plan.operation.idempotency_key);
    let renew =
        |node: &Node| Action::RestartAround { node: node.name.clone(), script: &SCRIPT, idempotency_key: key.clone() };
    // Without quorum no server comes up before most of them have, so those servers restart together.
    let has_quorum = plan.context.etcd_health().into_values().any(|is_healthy| is_healthy);
    let has_expired = |node: &Node| seen.facts(&node.name).is_some_and(NodeFacts::has_expired);
    let (together, others): (Vec<_>, Vec<_>) = (plan.joined_nodes())
        .filter(|node| !plan.has_finished(node))
        .partition(|node| node.role() == Role::Server && (!has_quorum || has_expired(node)));
    plan.after = together.into_iter().map(|node| plan.steps.add(renew(node), [])).collect();
    let one_at_a_time = plan.in_safe_order(others);
    plan.then(one_at_a_time.into_iter().map(renew));
}

/// With expired certificates no server holds the VIP, so the run has moved the API's floating IP to one server.
fn return_address_to_vip(plan: &mut StagePlan) {
    let PlanContext { blueprint, seen, .. } = *plan.context;
    let belongs_on_vip = blueprint.topology.shares_api_address() && blueprint.servers().count() > 1;
    let is_elsewhere = |address: &Key| seen.inventory.destination(address).is_some_and(|port| port != keys::vip());
    if let Some(key) = blueprint.topology.api_address.clone().filter(|it| belongs_on_vip && is_elsewhere(it)) {
        let (spec, change) = (address_spec(blueprint, keys::vip()), "move it to the VIP".to_owned());
        plan.then([Action::AwaitEndpoint(blueprint.topology.endpoint), Action::Update { key, spec, change }]);
    }
}
