//! Looking at a cluster and carrying out plans, with all their waiting, retrying and saving.

mod arbiter;
pub mod bench;
mod bulk;
pub mod checkup;
mod cluster;
mod defrag;
mod demolish;
mod disrupt;
mod enrol;
mod issue;
mod keeper;
mod observe;
mod operation;
mod preflight;
mod progress;
mod provision;
pub mod reach;
pub mod recovery;
mod refit;
mod resources;
mod route;
mod run;
mod schedule;
pub mod snapshots;
mod staleness;
mod sweep;
mod tasks;
#[cfg(test)]
mod tests;
mod turns;
mod visit;
mod visitors;
mod wait;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

pub use self::arbiter::CloudArbiter;
pub use self::demolish::{Demolition, Keepsake, SnapshotFate};
pub use self::operation::{Errand, Rotation, TakenSnapshot};
pub use self::preflight::preflight;
pub use self::progress::{Outcome, Progress, interrupted};
use self::run::Run;
pub use self::sweep::{KeptVolume, VolumeFate};
pub use self::wait::insist;
use crate::blueprint::{Account, Inquiry};
use crate::cloud::{Cloud, Inventory, Knowledge};
use crate::node::{KeyPair, Nodes};
use crate::plan::{self, Action, Intent, Observation, Plan};
use crate::problem::{Findings, Problem};
use crate::spec::{Cluster, Secrets};
use crate::state::{Pins, Site, State, Store};

/// A restore with a rotation after it takes four, and regaining access one more each time.
const MOST_PLANS: usize = 10;

/// Opens the way to a cluster's nodes, given the engine's key.
pub type Dial = dyn Fn(&KeyPair) -> Result<Arc<dyn Nodes>, Problem>;

/// One cluster, and all that it takes to work on it.
pub struct Operator {
    pub cluster: Cluster,
    /// What reading `cluster.yaml` warned of.
    pub findings: Findings,
    pub intent: Intent,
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
    /// What the cloud has now.
    pub inventory: Inventory,
}

impl Operator {
    /// Looks at the cloud and the nodes, and plans what `apply` would do. Changes nothing.
    pub async fn propose(&self) -> Result<Proposal, Findings> {
        self.propose_for(&Errand::Apply, &self.intent).await
    }

    async fn propose_for(&self, errand: &Errand, intent: &Intent) -> Result<Proposal, Findings> {
        let mut state = self.load_state()?;
        if state.is_none() && *errand == Errand::Apply && intent.replace.is_none() && !intent.is_new_cluster {
            self.refuse_second_cluster().await?;
        }
        let found = observe::loans(self, state.as_ref()).await?;
        let is_routine = *errand == Errand::Apply
            && intent.replace.is_none()
            && !intent.wants_new_images
            && state.as_ref().is_some_and(|state| state.operation.is_none());
        let inquiry = if is_routine { Inquiry::Brief } else { Inquiry::Full };
        let (mut account, seen) = futures::try_join!(
            observe::account(self, state.as_ref(), found.clone(), inquiry),
            observe::cluster(self, state.as_ref(), &found)
        )?;
        if let Some(state) = &state {
            plan::staleness::check(state, &seen)?;
            // A restore goes on with the servers that are left, whatever became of the others.
            let is_restore = matches!(errand, Errand::Restore { .. })
                || state.operation.as_ref().is_some_and(|it| it.restores.is_some());
            if !is_restore {
                observe::refuse_unlisted_machines(self, state, &seen.inventory, intent.replace.as_deref()).await?;
            }
        }
        let plan_with = |account: Account, state: Option<&State>| {
            plan::plan(&self.cluster, &*self.knowledge, Some(account), state, &seen, intent, self.findings.clone())
        };
        if is_routine {
            // Most plans find nothing to do. Any other is made again, with all that the account shows.
            if let Some(plan) = plan_with(account, state.as_ref()).ok().filter(Plan::is_passive) {
                return Ok(Proposal { plan, state, seen });
            }
            account = observe::account(self, state.as_ref(), found, Inquiry::Full).await?;
        }
        // An image is pinned until the user asks for its newest build.
        state.iter_mut().filter(|_| intent.wants_new_images).for_each(|state| state.pins.images.clear());
        let plan = |state: Option<&State>| plan_with(account.clone(), state);

        let before = state.clone().map(|state| State { operation: None, ..state });
        let is_new = match &mut state {
            Some(state) => operation::begin(errand, &self.cluster, state, &seen)?,
            None if *errand == Errand::Apply && intent.replace.is_none() => false,
            None => return Err(self.no_state().into()),
        };
        if is_new && errand.needs_converged_cluster() && !plan(before.as_ref())?.is_passive() {
            let problem = Problem::new("the cluster is not as its file says, and a rotation would change that too");
            return Err(problem.hint("run `rke2w apply` first").into());
        }
        if let Some(operation) = state.as_ref().and_then(|it| it.operation.as_ref()).filter(|_| !intent.is_for_all()) {
            let problem = Problem::new(format!("`rke2w {}` is half done", operation.command()));
            return Err(problem.hint("run `rke2w apply` with no --pool or --machines-only, which finishes it").into());
        }
        let mut plan = plan(state.as_ref())?;
        plan.warnings.extend(state.as_ref().and_then(|state| operation::loss(errand, state)));
        plan.warnings.extend(state.as_ref().and_then(|state| operation::lack_of_undo(errand, state, &seen)));
        preflight(&*self.cloud, &plan, &seen.inventory).await?;
        Ok(Proposal { plan, state, seen })
    }

    /// Plans and runs until nothing more follows. `approve` is given each plan, and whether the
    /// user has yet to agree to what it does.
    pub async fn pursue(
        &self,
        mut errand: Errand,
        mut approve: impl FnMut(&mut Plan, bool) -> Result<Box<dyn Progress>, Problem>,
    ) -> Result<(Plan, Applied), Findings> {
        let (mut intent, mut warnings) = (self.intent.clone(), Vec::new());
        let (mut is_agreed, mut was_shut_out) = (false, false);
        for _ in 0..MOST_PLANS {
            let mut proposal = self.propose_for(&errand, &intent).await?;
            let plan = &mut proposal.plan;
            if was_shut_out && plan.only_regains_access {
                return Err(Problem::new("a server answered, and then none did")
                    .hint("run the same command again")
                    .into());
            }
            let is_news = !is_agreed || plan.destroys();
            let progress = approve(plan, is_news)?;
            let plan = plan.clone();
            let applied = self.apply(proposal, &*progress).await?;
            warnings.extend(applied.warnings);

            let is_unfinished = plan.operation.is_some() && self.load_state()?.is_some_and(|it| it.operation.is_some());
            if !is_unfinished && (!plan.continues || plan.steps.is_empty()) {
                return Ok((plan, Applied { warnings, ..applied }));
            }
            (errand, was_shut_out, is_agreed) =
                (Errand::Continue, plan.only_regains_access, is_agreed || !plan.continues);
            intent.replace.take_if(|_| !plan.continues);
        }
        Err(Problem::new(format!("the cluster has not settled after {MOST_PLANS} plans"))
            .hint("`rke2w status` says why")
            .into())
    }

    pub async fn apply(&self, proposal: Proposal, progress: &dyn Progress) -> Result<Applied, Findings> {
        let Proposal { plan, state, seen } = proposal;
        if plan.steps.is_empty() {
            let api = plan.blueprint.topology.api(state.as_ref(), &seen.inventory);
            // With no step to take, the nodes are as these say, and later plans go by them.
            if let Some(state) = state.filter(|state| state.operation.is_none()) {
                let Pins { door, storage_classes, .. } = plan.blueprint.pins;
                let pins = Pins { door, storage_classes, ..state.pins.clone() };
                if pins != state.pins {
                    self.store.save(&State { pins, ..state })?;
                }
            }
            return Ok(Applied { api, warnings: Vec::new(), inventory: seen.inventory });
        }
        let state = match state {
            Some(state) => state,
            None => State::generate(&self.cluster.name, self.site(), plan.blueprint.pins.clone())?,
        };
        let run = Run::begin(self, &plan.blueprint, state, seen)?;
        let result = schedule::run(&plan.steps, progress, async |action, note| run.perform(action, note).await).await;
        result.map_err(|failure| {
            let warnings = run.warnings.take().into_iter().chain(way_on(&plan, &run.state())).collect();
            Findings { warnings, ..failure }
        })?;
        let inventory = run.inventory().clone();
        Ok(Applied { api: run.api(), warnings: run.warnings.take(), inventory })
    }

    /// A node's full name, given with or without the cluster's in front.
    pub fn node_named(&self, name: &str) -> Result<String, Problem> {
        let recorded = self.load_state()?.ok_or_else(|| self.no_state())?.nodes.into_keys();
        let servers =
            self.cluster.nodes().filter(|(_, pool)| pool.role == crate::cloud::Role::Server).map(|(name, ..)| name);
        let known = recorded.chain(servers).collect_vec();
        let forms = [name.to_owned(), format!("{}-{name}", self.cluster.name)];
        forms.into_iter().find(|form| known.contains(form)).ok_or_else(|| {
            let hint = crate::blueprint::choose_from(name, known.iter().map(String::as_str));
            Problem::new(format!("the cluster has no node `{name}`")).hint(hint)
        })
    }

    fn no_state(&self) -> Problem {
        Problem::new(format!("there is no state of a cluster {}", self.cluster.name))
            .hint("create it with `rke2w apply`, or bring its state back with `rke2w recover`")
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
        let Some(mut state) = self.store.load()? else { return Ok(None) };
        state.drop_tentative_restore();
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

/// How to go on from a plan that has failed half-way, and how to go back.
fn way_on(plan: &Plan, state: &State) -> Option<Problem> {
    if state.has_tentative_restore() {
        return Some(Problem::new("no server was stopped, and nothing is restored"));
    }
    if let Some(command) = &plan.operation {
        return Some(
            Problem::new(format!("`rke2w {command}` is not finished")).hint("mend the cause, and run it again"),
        );
    }
    let upgrades = plan.steps.iter().any(|step| matches!(step.action, Action::Upgrade(_)));
    let has_begun = state.history.current().is_some_and(|era| era.version == plan.blueprint.pins.rke2_version);
    (upgrades && has_begun).then(|| {
        Problem::new("the upgrade has stopped, and each node runs either version").hint(
            "to go on, mend the cause and run `rke2w apply`; to go back, `rke2w restore` the snapshot before-upgrade-… \
             that `rke2w snapshot list` shows, which also reinstalls the old version",
        )
    })
}
