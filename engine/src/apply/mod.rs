//! Looking at a cluster and carrying out plans: all of the engine's waiting, retrying and saving.

mod cluster;
mod enrol;
mod observe;
mod progress;
mod provision;
pub mod reach;
mod resources;
mod route;
mod run;
mod schedule;
#[cfg(test)]
mod tests;
mod wait;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

pub use self::progress::{Outcome, Progress};
use self::resources::Resources;
use self::run::Run;
use crate::blueprint::keys;
use crate::cloud::{Cloud, Delegation, Inventory, Knowledge, Owner};
use crate::node::{KeyPair, Nodes};
use crate::plan::{self, Action, Plan, Scope, Steps, teardown};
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
    pub store: Arc<dyn Store>,
    pub kubeconfig: PathBuf,
}

/// A plan, and what it was made from.
pub struct Proposal {
    pub plan: Plan,
    state: Option<State>,
    inventory: Inventory,
}

/// The plan of `destroy`.
pub struct Demolition {
    pub steps: Steps,
    pub warnings: Vec<Problem>,
    state: State,
}

impl Operator {
    /// Looks at the cloud and the nodes, and plans. Changes nothing.
    pub async fn propose(&self) -> Result<Proposal, Findings> {
        let state = self.load_state()?;
        let (account, seen) =
            futures::try_join!(observe::account(self, state.as_ref()), observe::cluster(self, state.as_ref()))?;
        let mut findings = self.findings.clone();
        findings.warnings.extend(state.is_none().then(|| self.hint_at_renaming()).flatten());
        let plan =
            plan::plan(&self.cluster, &*self.knowledge, Some(account), state.as_ref(), &seen, self.scope, findings)?;
        Ok(Proposal { plan, state, inventory: seen.inventory })
    }

    /// Runs a plan, and returns the cluster's public address.
    pub async fn apply(&self, proposal: Proposal, progress: &dyn Progress) -> Result<Option<Ipv4Addr>, Findings> {
        let Proposal { plan, state, inventory } = proposal;
        if plan.steps.is_empty() {
            return Ok(inventory.ip(&keys::public_address()));
        }
        let state = match state {
            Some(state) => state,
            None => State::generate(&self.cluster.name, self.site(), plan.blueprint.pins.clone())?,
        };
        let run = Run::begin(self, &plan.blueprint, state, inventory)?;
        schedule::run(&plan.steps, progress, async |action, note| run.perform(action, note).await).await?;
        Ok(run.inventory().ip(&keys::public_address()))
    }

    /// Lists what the cluster owns. With no state, there is nothing that rke2w knows to be its own.
    pub async fn propose_demolition(&self) -> Result<Option<Demolition>, Problem> {
        let Some(state) = self.load_state()? else { return Ok(None) };
        let inventory = self.deletable(&state.owner).await?;
        let holder =
            state.credential.as_ref().and_then(|stored| Some((stored.issued_to.as_ref()?, &stored.credential.id)));
        let login = self.cloud.identity();
        let out_of_reach =
            holder.filter(|(it, _)| it.user_id != login.user_id || login.delegation != Delegation::Create);
        let warnings = out_of_reach.map(|(holder, id)| {
            Problem::new(format!("this login cannot revoke the cluster's credential {id}, so it stays valid")).hint(
                format!("log in as {} with a password, and destroy that way or delete it by hand", holder.user_name),
            )
        });
        Ok(Some(Demolition { steps: teardown::destroy(&inventory), warnings: warnings.into_iter().collect(), state }))
    }

    /// Deletes the cluster. The state goes last, once a listing has shown that nothing is left.
    pub async fn demolish(&self, demolition: Demolition, progress: &dyn Progress) -> Result<(), Findings> {
        let Demolition { steps, state, .. } = demolition;
        let resources = Resources::new(&*self.cloud, state.owner.clone(), self.cluster.timeouts.cloud);
        schedule::run(&steps, progress, async |action, note| match action {
            Action::Delete { resource, .. } => resources.delete(resource, note).await,
            other => Err(Problem::new(format!("`{other}` is no part of destroying a cluster"))),
        })
        .await?;

        let left = self.deletable(&state.owner).await?;
        if !left.is_empty() {
            let message = format!("the cloud still lists: {}", left.iter().map(|resource| resource.key()).join(", "));
            return Err(Problem::new(message).hint("run `rke2w destroy` again").into());
        }
        if observe::kubeconfig(self).is_some_and(|destination| Some(&destination.ca) == state.ca()) {
            std::fs::remove_file(&self.kubeconfig)
                .map_err(|error| Problem::new(error).during(format!("cannot remove {}", self.kubeconfig.display())))?;
        }
        Ok(self.store.clear()?)
    }

    /// For a cluster that has no state, where others do.
    pub fn hint_at_renaming(&self) -> Option<Problem> {
        let others = self.store.neighbours().into_iter().sorted().join(", ");
        let message =
            format!("there is no cluster {} yet, but this folder has the state of: {others}", self.cluster.name);
        (!others.is_empty())
            .then(|| Problem::new(message).hint("a cluster cannot be renamed: a new `name` is a new cluster"))
    }

    /// What this login can delete of a cluster. Only its own user can revoke a credential, and not
    /// with a restricted login.
    async fn deletable(&self, owner: &Owner) -> Result<Inventory, Problem> {
        let mut inventory = observe::inventory(self, owner).await?;
        if self.cloud.identity().delegation != Delegation::Create {
            inventory.remove(&keys::credential());
        }
        Ok(inventory)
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
        if (&home.provider, &home.project_id, &home.region) == (&here.provider, &here.project_id, &here.region) {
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
