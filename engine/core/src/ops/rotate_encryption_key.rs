//! `rke2w rotate encryption-key`: replaces the key that Kubernetes encrypts Secrets with.

use serde::{Deserialize, Serialize};

use super::{Beginning, Operation, OperationStage, Planning, Restart, Rules, StageEnd, StagePlan, Start};
use crate::check::Permit;
use crate::cloud::Role;
use crate::node::{NodeName, Script, Task};
use crate::plan::{Action, Observation, SnapshotPurpose};
use crate::problem::Problem;
use crate::state::State;

/// Rotates the key. The task is over once all Secrets are encrypted with the new key.
pub const SCRIPT: Script = Script {
    name: "rotate-encryption-key",
    action: "rotate the encryption key",
    sentence: "encrypt all Secrets with a new key, on {}",
    commits_operation: true,
};

#[derive(Debug, Clone, Copy)]
pub struct RotateEncryptionKey;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// One server makes a new key, and encrypts every Secret with it.
    RotateEncryptionKey { on: NodeName },
    /// The servers restart to load the new key. RKE2 requires that the server that made it restarts first.
    SpreadEncryptionKey { first: NodeName },
}

impl Start for RotateEncryptionKey {
    fn is_request_for(&self, operation: &Operation, _: &State, _: &Observation) -> bool {
        matches!(operation.stage, super::Stage::RotateEncryptionKey(_))
    }

    fn needs_applied_file(&self) -> bool {
        true
    }

    fn permit(&self) -> Permit {
        Permit::Restarts
    }

    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        beginning.operation(Stage::RotateEncryptionKey { on: beginning.healthy_server()? })
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "rotate encryption-key"
    }

    fn rules(&self) -> Rules<'_> {
        match self {
            Self::RotateEncryptionKey { .. } => Planning::OwnStepsOnly.into(),
            Self::SpreadEncryptionKey { first } => Rules {
                restart: Some(Restart { role: Role::Server, stops_pods: false, first: Some(first) }),
                ..Planning::AfterReconciling.into()
            },
        }
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        match self {
            Self::RotateEncryptionKey { on } => {
                plan.rotate_on(on, Task::Once(&SCRIPT, plan.operation.idempotency_key.clone()));
                plan.advance_to("next: restart the servers one at a time");
            }
            Self::SpreadEncryptionKey { .. } => {
                plan.then([Action::Snapshot(SnapshotPurpose::AfterRotation)]);
                plan.complete();
            }
        }
    }

    fn finish(&self, _: &mut State, _: &StageEnd) -> Option<super::Stage> {
        match self {
            Self::RotateEncryptionKey { on } => Some(Self::SpreadEncryptionKey { first: on.clone() }.into()),
            Self::SpreadEncryptionKey { .. } => None,
        }
    }
}
