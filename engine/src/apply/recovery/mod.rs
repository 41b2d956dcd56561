//! The day that the state is lost: where copies of it are kept, and how it comes back from one.

mod bucket;
mod namesakes;
mod servers;

use itertools::Itertools;

pub use self::bucket::Vault;
pub use self::servers::Acquaintance;
use super::Operator;
use super::snapshots::Snapshot;
use crate::blueprint::keys;
use crate::cloud::{Inventory, Kind};
use crate::plan::{Scope, staleness};
use crate::problem::Problem;
use crate::state::State;

/// Where a copy of the state is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Origin {
    /// The snapshots' bucket. It takes the state's key
    Bucket,
    /// The servers. It takes an SSH key in `ssh.authorized_keys`
    Servers,
}

/// What came back.
#[derive(Debug)]
pub struct Recovery {
    pub origin: Origin,
    /// Those whose token is lost.
    pub closed_snapshots: Vec<Snapshot>,
    pub warnings: Vec<Problem>,
}

impl Operator {
    /// Brings the copies up to date, and returns what went wrong as warnings.
    ///
    /// Only a state that the servers vouch for is copied: any other may be stale. With no `inventory`
    /// from a run that has just ended, the cloud is listed.
    pub async fn deposit(&self, vault: &Vault<'_>, inventory: Option<Inventory>) -> Vec<Problem> {
        let deposit = async {
            let is_due = |state: &State| self.intent.scope == Scope::Cluster && state.ca().is_some();
            let live = match (self.load_state()?.filter(is_due), inventory) {
                (None, _) => return Ok(Vec::new()),
                (Some(state), Some(inventory)) => self.live(state, inventory),
                (Some(_), None) => self.look_up().await?,
            };
            let visit = self.visit_servers(&live).await?;
            if visit.servers().next().is_none() {
                return Err(Problem::new("no server answers"));
            }
            staleness::check_servers(&live.state, &visit.facts)?;
            let (in_bucket, on_servers) =
                futures::join!(self.deposit_in_bucket(&live, vault), servers::deposit(&visit));
            Ok(in_bucket.err().into_iter().chain(on_servers).collect())
        };
        let warn = |problem: Problem| problem.during("a copy of the state, for `rke2w recover`, is out of date");
        deposit.await.unwrap_or_else(|problem| vec![problem]).into_iter().map(warn).collect()
    }

    /// Saves a copy as the state, and leaves the cluster as it is. With no `origin` that is the
    /// bucket's, unless there is none.
    pub async fn recover(
        &self,
        cluster_id: Option<&str>,
        origin: Option<Origin>,
        vault: &Vault<'_>,
        acquaintance: &Acquaintance<'_>,
    ) -> Result<Recovery, Problem> {
        let Some(cluster_id) = cluster_id else { return Err(self.ask_for_cluster_id("recover").await?) };
        let outline = self.outline_of(cluster_id).await?;

        let in_bucket = match origin {
            Some(Origin::Servers) => None,
            _ => self.fetch_from_bucket(&outline, vault).await.map_err(offer_the_servers)?,
        };
        let (origin, state) = match (in_bucket, origin) {
            (Some(state), _) => (Origin::Bucket, state),
            (None, Some(Origin::Bucket)) => return Err(offer_the_servers(Problem::new("there is none"))),
            (None, _) => {
                let state = self.fetch_from_servers(&outline, acquaintance).await;
                (Origin::Servers, state.map_err(|problem| problem.during("no state from the servers"))?)
            }
        };
        let mut state = self.check_copy(state, cluster_id)?;
        if let Ok(Some(present)) = self.store.load() {
            succeed(&present, &mut state)?;
        }
        // After a rotation that was killed, the next plan issues the logins that this copy lacks.
        let generations = outline.inventory.logins().map(|login| keys::generation_of(&login.key()));
        state.login_generation = generations.fold(state.login_generation, u32::max);
        self.store.save(&state)?;

        let machines = outline.inventory.of_kind(Kind::Machine).map(|machine| machine.name.as_str());
        Ok(self.take_stock(origin, self.warn_of_strays(&state, machines).into_iter().collect()).await)
    }

    fn check_copy(&self, state: State, cluster_id: &str) -> Result<State, Problem> {
        match state.owner.cluster_id == cluster_id && state.site.is(&self.site()) {
            true => Ok(state),
            false => Err(Problem::new(format!("the copy is of another cluster, {}", state.owner.cluster_id))
                .hint("check `--cluster-id`, and that the address leads to this cluster")),
        }
    }

    /// A run that is killed leaves the copies as they were before it.
    fn warn_of_strays<'a>(&self, state: &State, machines: impl Iterator<Item = &'a str>) -> Option<Problem> {
        let bastion = keys::bastion(&self.cluster.name);
        let strays = machines.filter(|name| !state.nodes.contains_key(*name) && *name != bastion).join(", ");
        (!strays.is_empty()).then(|| {
            Problem::new(format!("the copy is older than these machines, so it has no host key for them: {strays}"))
                .hint("drain them, and delete them in the cloud; `rke2w apply` then makes them anew")
        })
    }

    async fn take_stock(&self, origin: Origin, mut warnings: Vec<Problem>) -> Recovery {
        let closed = async {
            let live = self.look_up().await?;
            let listing = self.look_for_snapshots(&live).await?;
            let is_closed = |snapshot: &Snapshot| live.state.history.at(snapshot.taken).is_none();
            Ok::<_, Problem>((listing.snapshots.into_iter().filter(is_closed).collect(), listing.bucket_failure))
        };
        let (closed_snapshots, failure) = closed.await.unwrap_or_else(|problem| (Vec::new(), Some(problem)));
        warnings.extend(failure.map(|problem| problem.during("not all snapshots could be checked")));
        Recovery { origin, closed_snapshots, warnings }
    }
}

/// The servers' copy is the user's choice to make, as the next run writes it over the fuller one.
fn offer_the_servers(problem: Problem) -> Problem {
    let way = "`--from servers` does without it, but loses the snapshots from before the last `rotate token`";
    let hint = problem.hint.iter().map(String::as_str).chain([way]).join("; ");
    problem.during("no state from the bucket").hint(hint)
}

/// A copy takes the place of a state that still opens only if no token is lost by that.
fn succeed(present: &State, copy: &mut State) -> Result<(), Problem> {
    if present.owner != copy.owner {
        let problem = Problem::new(format!("the state here is of another cluster, {}", present.owner.cluster_id));
        return Err(problem.hint("recover in another folder, or with another `state`"));
    }
    if present.server_token != copy.server_token && present.history.tokens().contains(&copy.server_token) {
        return Err(
            Problem::new("the state here has a later token than the copy").hint("keep it, and run `rke2w apply`")
        );
    }
    copy.history.extend_back(&present.history);
    Ok(())
}
