//! `rke2w rotate ssh-key`: replaces the key that rke2w logs in to the nodes with.

use serde::{Deserialize, Serialize};

use super::{Beginning, Operation, OperationStage, Planning, Rules, StageEnd, StagePlan, Start};
use crate::check::Permit;
use crate::plan::Observation;
use crate::problem::Problem;
use crate::state::State;

#[derive(Debug, Clone, Copy)]
pub struct RotateSshKey;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Every machine admits the new key beside the old one, which rke2w still uses.
    AddSshKey,
    /// rke2w uses the new key, and takes the old one off every machine.
    DropSshKey,
}

impl Start for RotateSshKey {
    fn is_request_for(&self, operation: &Operation, _: &State, _: &Observation) -> bool {
        matches!(operation.stage, super::Stage::RotateSshKey(_))
    }

    fn needs_applied_file(&self) -> bool {
        true
    }

    fn permit(&self) -> Permit {
        Permit::Restarts
    }

    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        beginning.state.next_client_key = Some(beginning.random.key_pair()?);
        beginning.committed_operation(Stage::AddSshKey)
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "rotate ssh-key"
    }

    fn rules(&self) -> Rules<'_> {
        match self {
            Self::AddSshKey | Self::DropSshKey => Rules { changes_ssh_key: true, ..Planning::AfterReconciling.into() },
        }
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        match self {
            Self::AddSshKey => plan.advance_to("next: log in with the new key, and remove the old one"),
            Self::DropSshKey => plan.complete(),
        }
    }

    fn finish(&self, state: &mut State, _: &StageEnd) -> Option<super::Stage> {
        match self {
            Self::AddSshKey => {
                if let Some(new) = state.next_client_key.take() {
                    state.client_key = new;
                }
                Some(Self::DropSshKey.into())
            }
            Self::DropSshKey => None,
        }
    }
}
