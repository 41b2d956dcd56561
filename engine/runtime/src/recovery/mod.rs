//! Recovery of a lost state: where its recovery copies are kept, and how the state is restored from one.

mod bucket;
pub(crate) mod discovery;
mod servers;

use itertools::Itertools;
use rke2w_core::blueprint::keys;
use rke2w_core::cloud::{Inventory, Kind};
use rke2w_core::plan::{Scope, staleness};
use rke2w_core::problem::Problem;
use rke2w_core::snapshots::Snapshot;
use rke2w_core::state::State;

pub use self::servers::TrustOnFirstUse;
use crate::live::{self, nodes};
use crate::{Engine, snapshots};

/// Where a copy of the state is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The snapshots' bucket. It needs the key that decrypts the state
    Bucket,
    /// The servers. It needs an SSH key in `ssh.authorized_keys`
    Servers,
}

#[derive(Debug, Clone, Default)]
pub struct Recover {
    /// The cluster to recover. With none, the error lists the clusters that have the name in `cluster.yaml`.
    pub cluster_id: Option<String>,
    /// Which copy to use. With none, the bucket's copy is used if there is one, and otherwise the servers'.
    pub origin: Option<Origin>,
    /// An existing state may be replaced.
    pub replaces_state: bool,
}

/// The result of a recovery.
#[derive(Debug)]
pub struct Recovery {
    pub origin: Origin,
    /// The snapshots that cannot be restored, as their token is lost.
    pub closed_snapshots: Vec<Snapshot>,
    pub warnings: Vec<Problem>,
}

/// Brings the recovery copies up to date, and returns what went wrong as warnings.
///
/// Only a state that matches the servers' rotation markers is copied: any other may be stale. With no `inventory` from
/// a run that has just ended, the cloud is listed.
pub(crate) async fn refresh_copies(engine: &Engine, inventory: Option<Inventory>) -> Vec<Problem> {
    let refresh = async {
        let is_due = |state: &State| engine.options.scope == Scope::Cluster && state.ca().is_some();
        let live = match (engine.load_state()?.filter(is_due), inventory) {
            (None, _) => return Ok(Vec::new()),
            (Some(state), Some(inventory)) => live::of(engine, state, inventory),
            (Some(_), None) => live::look_up(engine).await?,
        };
        let inspected = nodes::inspect_servers(engine, &live).await?;
        if inspected.servers().next().is_none() {
            return Err(Problem::new("no server answers"));
        }
        staleness::check_servers(&live.state, &inspected.facts)?;
        let (in_bucket, on_servers) =
            futures::join!(bucket::write_copy(engine, &live), servers::write_copies(&inspected));
        Ok(in_bucket.err().into_iter().chain(on_servers).collect())
    };
    let warn = |problem: Problem| problem.during("a copy of the state, for `rke2w recover`, is out of date");
    refresh.await.unwrap_or_else(|problem| vec![problem]).into_iter().map(warn).collect()
}

/// Saves a recovery copy as the state, and leaves the cluster as it is. With no `origin` it uses the bucket's copy, if
/// there is one.
pub(crate) async fn recover(
    engine: &Engine,
    request: &Recover,
    first_use: &TrustOnFirstUse<'_>,
) -> Result<Recovery, Problem> {
    if !request.replaces_state && !matches!(engine.store.load(), Ok(None)) {
        let problem = Problem::new(format!("there is a state of {} already", engine.cluster.name));
        return Err(problem.hint("if it is stale, damaged, or under a key that is lost, pass --force"));
    }
    let origin = request.origin;
    let Some(cluster_id) = request.cluster_id.as_deref() else {
        return Err(discovery::ask_for_cluster_id(engine, "recover").await?);
    };
    let discovered = discovery::by_id(engine, cluster_id).await?;

    let in_bucket = match origin {
        Some(Origin::Servers) => None,
        _ => bucket::read_copy(engine, &discovered).await.map_err(offer_the_servers)?,
    };
    let (origin, state) = match (in_bucket, origin) {
        (Some(state), _) => (Origin::Bucket, state),
        (None, Some(Origin::Bucket)) => return Err(offer_the_servers(Problem::new("there is none"))),
        (None, _) => {
            let state = servers::read_copy(engine, &discovered, first_use).await;
            (Origin::Servers, state.map_err(|problem| problem.during("no state from the servers"))?)
        }
    };
    let mut state = check_copy(engine, state, cluster_id)?;
    if let Ok(Some(present)) = engine.store.load() {
        replace_present(&present, &mut state)?;
    }
    // After a rotation that was killed, the next plan issues the logins that this copy lacks.
    let generations = discovered.inventory.logins().map(|login| keys::generation_of(&login.key()));
    state.login_generation = generations.fold(state.login_generation, u32::max);
    engine.store.save(&state)?;

    let machines = discovered.inventory.of_kind(Kind::Machine).map(|machine| machine.name.as_str());
    Ok(check_snapshots(engine, origin, warn_of_strays(engine, &state, machines).into_iter().collect()).await)
}

fn check_copy(engine: &Engine, state: State, cluster_id: &str) -> Result<State, Problem> {
    match state.owner.cluster_id == cluster_id && state.site.is(&engine.site()) {
        true => Ok(state),
        false => Err(Problem::new(format!("the copy is of another cluster, {}", state.owner.cluster_id))
            .hint("check `--cluster-id`, and that the address leads to this cluster")),
    }
}

/// Warns of machines that the copy does not know. A run that is killed leaves the copies as they were before it.
fn warn_of_strays<'a>(engine: &Engine, state: &State, machines: impl Iterator<Item = &'a str>) -> Option<Problem> {
    let bastion = keys::bastion(&engine.cluster.name);
    let strays = machines.filter(|name| !state.nodes.contains_key(*name) && *name != bastion).join(", ");
    (!strays.is_empty()).then(|| {
        Problem::new(format!("the copy is older than these machines, so it has no host key for them: {strays}"))
            .hint("drain them, and delete them in the cloud, which loses their root disks; `rke2w apply` then creates them again")
    })
}

async fn check_snapshots(engine: &Engine, origin: Origin, mut warnings: Vec<Problem>) -> Recovery {
    let closed = async {
        let live = live::look_up(engine).await?;
        let listing = snapshots::search(engine, &live).await?;
        let is_closed = |snapshot: &Snapshot| live.state.history.at(snapshot.taken).is_none();
        Ok::<_, Problem>((listing.snapshots.into_iter().filter(is_closed).collect(), listing.bucket_failure))
    };
    let (closed_snapshots, failure) = closed.await.unwrap_or_else(|problem| (Vec::new(), Some(problem)));
    warnings.extend(failure.map(|problem| problem.during("not all snapshots could be checked")));
    Recovery { origin, closed_snapshots, warnings }
}

/// Suggests `--from servers`. The user must choose that, as the next run overwrites the bucket's copy, which has the
/// older tokens too, with the servers' copy.
fn offer_the_servers(problem: Problem) -> Problem {
    let way = "`--from servers` does without it, but loses the snapshots from before the last `rotate token`";
    let hint = problem.hint.iter().map(String::as_str).chain([way]).join("; ");
    problem.during("no state from the bucket").hint(hint)
}

/// Checks that a copy may replace a state that can still be read, which it may only if no token is lost. The copy gets
/// the older tokens of that state.
fn replace_present(present: &State, copy: &mut State) -> Result<(), Problem> {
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
