//! `rke2w rotate token`: replaces the servers' token, which encrypts the cluster's keys in etcd.

use serde::{Deserialize, Serialize};

use super::{Beginning, Operation, OperationStage, Planning, Resumption, Rules, StageEnd, StagePlan, Start};
use crate::check::Permit;
use crate::node::{NodeName, Task};
use crate::plan::{Action, Observation, SnapshotPurpose};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::state::State;

#[derive(Debug, Clone, Copy)]
pub struct RotateToken;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// One server encrypts the keys with the new token. An interrupted run goes on with the same server while that
    /// is healthy, so that no two servers rotate at once.
    RotateToken { on: NodeName, token: Secret },
    /// Every server gets the new token in its configuration, and restarts.
    SpreadToken,
}

impl Start for RotateToken {
    fn is_request_for(&self, operation: &Operation, _: &State, _: &Observation) -> bool {
        matches!(operation.stage, super::Stage::RotateToken(_))
    }

    fn needs_applied_file(&self) -> bool {
        true
    }

    fn permit(&self) -> Permit {
        Permit::Restarts
    }

    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        beginning.operation(Stage::RotateToken { on: beginning.healthy_server()?, token: beginning.random.secret()? })
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "rotate token"
    }

    fn rules(&self) -> Rules<'_> {
        match self {
            Self::RotateToken { token, .. } => Rules { pending_token: Some(token), ..Planning::OwnStepsOnly.into() },
            Self::SpreadToken => Rules { spreads_server_token: true, ..Planning::AfterReconciling.into() },
        }
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        match self {
            Self::RotateToken { on, token } => {
                plan.rotate_on(on, Task::RotateToken(token.clone()));
                plan.advance_to("next: give every server the new token, and restart them one at a time");
            }
            Self::SpreadToken => {
                plan.then([Action::Snapshot(SnapshotPurpose::AfterRotation)]);
                plan.complete();
            }
        }
    }

    fn finish(&self, state: &mut State, end: &StageEnd) -> Option<super::Stage> {
        match self {
            Self::RotateToken { token, .. } => {
                state.server_token = token.clone();
                state.history.note(end.now, token, end.version);
                Some(Self::SpreadToken.into())
            }
            Self::SpreadToken => None,
        }
    }

    fn on_resume(&self, Resumption { state, seen, .. }: &mut Resumption) -> Result<Option<super::Stage>, Problem> {
        Ok(match self {
            Self::RotateToken { on, token } => {
                let other = state.servers().find(|it| !seen.has_healthy_etcd(on) && seen.has_healthy_etcd(it));
                other.map(|on| Self::RotateToken { on: on.clone(), token: token.clone() }.into())
            }
            Self::SpreadToken => None,
        })
    }
}
