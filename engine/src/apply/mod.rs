//! Looking at a cluster and carrying out plans: all of the engine's waiting, retrying and saving.

pub mod checkup;
mod cluster;
mod defrag;
mod demolish;
mod enrol;
mod issue;
mod observe;
mod progress;
mod provision;
pub mod reach;
mod resources;
mod route;
mod run;
mod schedule;
pub mod snapshots;
#[cfg(test)]
mod tests;
mod visit;
mod wait;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

pub use self::demolish::{Demolition, Keepsake, SnapshotFate};
pub use self::progress::{Outcome, Progress};
use self::run::Run;
use crate::cloud::{Cloud, Knowledge};
use crate::node::{KeyPair, Nodes};
use crate::plan::{self, Observation, Plan, Scope};
use crate::problem::{Findings, Problem};
use crate::spec::{Cluster, Secrets};
use crate::state::{Site, State, Store};

/// Opens the way to a cluster's nodes, given the engine's key.
pub type Dial = dyn Fn(&KeyPair) -> Result<Arc<dyn Nodes>, Problem>;

/// One cluster, and all that it takes to work on it.
pub struct Operator {
    pub cluster: Cluster,
    /// What reading `cluster.yaml` warned of.
    pub findings: Findings,
    pub scope: Scope,
    pub provider: String,
    pub knowledge: Arc<dyn Knowledge>,
    pub cloud: Arc<dyn Cloud>,
    pub secrets: Secrets,
    pub dial: Box<Dial>,
    pub buckets: Arc<dyn snapshots::Buckets>,
    pub store: Arc<dyn Store>,
    pub kubeconfig: PathBuf,
}

/// A plan, and what it was made from.
pub struct Proposal {
    pub plan: Plan,
    state: Option<State>,
    seen: Observation,
}

/// What a run has to tell.
#[derive(Debug)]
pub struct Applied {
    /// The address of the API.
    pub api: Option<Ipv4Addr>,
    /// What only doing it could show.
    pub warnings: Vec<Problem>,
}

impl Operator {
    /// Looks at the cloud and the nodes, and plans. Changes nothing.
    pub async fn propose(&self) -> Result<Proposal, Findings> {
        let state = self.load_state()?;
        let found = observe::loans(self, state.as_ref()).await?;
        let (account, seen) = futures::try_join!(
            observe::account(self, state.as_ref(), found.clone()),
            observe::cluster(self, state.as_ref(), &found)
        )?;
        let mut findings = self.findings.clone();
        findings.warnings.extend(state.is_none().then(|| self.hint_at_renaming()).flatten());
        let plan =
            plan::plan(&self.cluster, &*self.knowledge, Some(account), state.as_ref(), &seen, self.scope, findings)?;
        Ok(Proposal { plan, state, seen })
    }

    pub async fn apply(&self, proposal: Proposal, progress: &dyn Progress) -> Result<Applied, Findings> {
        let Proposal { plan, state, seen } = proposal;
        if plan.steps.is_empty() {
            let api = plan.blueprint.topology.api(state.as_ref(), &seen.inventory);
            return Ok(Applied { api, warnings: Vec::new() });
        }
        let state = match state {
            Some(state) => state,
            None => State::generate(&self.cluster.name, self.site(), plan.blueprint.pins.clone())?,
        };
        let run = Run::begin(self, &plan.blueprint, state, seen)?;
        schedule::run(&plan.steps, progress, async |action, note| run.perform(action, note).await).await?;
        Ok(Applied { api: run.api(), warnings: run.warnings.take() })
    }

    /// For a cluster that has no state, where others do.
    pub fn hint_at_renaming(&self) -> Option<Problem> {
        let others = self.store.neighbours().into_iter().sorted().join(", ");
        let message =
            format!("there is no cluster {} yet, but this folder has the state of: {others}", self.cluster.name);
        (!others.is_empty())
            .then(|| Problem::new(message).hint("a cluster cannot be renamed: a new `name` is a new cluster"))
    }

    fn site(&self) -> Site {
        let identity = self.cloud.identity();
        Site {
            provider: self.provider.clone(),
            project_id: identity.project_id.clone(),
            project_name: identity.project_name.clone(),
            region: identity.region.clone(),
        }
    }

    /// Anywhere else the cluster would look absent: `apply` would build a second one, and
    /// `destroy` would forget the first.
    fn load_state(&self) -> Result<Option<State>, Problem> {
        let Some(state) = self.store.load()? else { return Ok(None) };
        let (home, here) = (&state.site, self.site());
        if home.is(&here) {
            return Ok(Some(state));
        }
        let describe = |site: &Site| {
            format!("project {} ({}) in {} on {}", site.project_name, site.project_id, site.region, site.provider)
        };
        Err(Problem::new(format!("the cluster lives in {}, but this run is for {}", describe(home), describe(&here)))
            .hint(
                "use the login, region and provider that created it; for a second cluster, use another name or folder",
            ))
    }
}
