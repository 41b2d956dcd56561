//! Looking at the cloud and the nodes. Nothing here changes anything.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use itertools::Itertools;

use super::Operator;
use super::progress::Note;
use super::route::Routes;
use super::wait::until;
use crate::blueprint::borrowed::{self, Found};
use crate::blueprint::{self, Account, Inquiry, Topology};
use crate::cloud::{CloudError, Inventory, Key, Kind, Reference, Status};
use crate::node::{NodeError, Unit};
use crate::plan::{Observation, Scope};
use crate::problem::Problem;
use crate::render::kubeconfig::{self, Destination};
use crate::state::State;

/// Somebody is waiting at a prompt, so a cloud that keeps failing is reported soon.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn account(
    operator: &Operator,
    state: Option<&State>,
    found: Found,
    inquiry: Inquiry,
) -> Result<Account, Problem> {
    let identity = operator.cloud.identity().clone();
    let profile = operator.knowledge.describe(Some(&identity.region))?;
    let query = blueprint::catalog_query(&operator.cluster, &profile, state, inquiry);
    let quotas = async || match inquiry {
        Inquiry::Full => operator.cloud.read_quotas().await,
        Inquiry::Brief => Ok(Vec::new()),
    };
    let (catalog, quotas) = futures::try_join!(
        read(operator, "the catalog", async || operator.cloud.read_catalog(&query).await),
        read(operator, "the quotas", quotas),
    )?;
    Ok(Account { identity, catalog, quotas, found, secrets: operator.secrets.clone() })
}

/// Looks for what the cluster uses of the user's own, or once did.
pub(super) async fn loans(operator: &Operator, state: Option<&State>) -> Result<Found, Problem> {
    let profile = operator.knowledge.describe(Some(&operator.cloud.identity().region))?;
    let written = borrowed::loans(&operator.cluster, &profile).into_iter().map(|loan| (loan.key, loan.reference));
    find(operator, written.chain(state.into_iter().flat_map(borrowed::past_loans)).collect()).await
}

pub(super) async fn find(operator: &Operator, references: BTreeMap<Key, Reference>) -> Result<Found, Problem> {
    let find = async |(key, reference): (Key, Reference)| {
        let found = read(operator, &format!("the {key}"), async || operator.cloud.find(&reference).await).await?;
        Ok::<_, Problem>((key, found))
    };
    Ok(try_join_all(references.into_iter().map(find)).await?.into_iter().collect())
}

/// What the cloud has, with nothing yet of the nodes.
pub(super) async fn cloud(operator: &Operator, state: Option<&State>, found: &Found) -> Result<Observation, Problem> {
    let has = operator.knowledge.describe(Some(&operator.cloud.identity().region))?.capabilities;
    let list = async |kind: Kind| {
        if kind == Kind::Interface && !has.interfaces {
            let kept = state.into_iter().flat_map(|state| &state.interfaces);
            return Ok(kept.map(|(name, spec)| blueprint::kept_interface(name, spec.clone())).collect());
        }
        let is_optional = kind == Kind::LoadBalancer || kind.is_for_snapshots();
        let Some(state) = state.filter(|state| !is_optional || state.pins.ever.kinds.contains(&kind)) else {
            return Ok(Vec::new());
        };
        read(operator, &format!("the cluster's {kind}s"), async || operator.cloud.list(&state.owner, kind).await).await
    };
    let (store, others): (Vec<_>, Vec<_>) = Kind::ALL.into_iter().partition(|kind| kind.is_for_snapshots());
    let store = async { Ok(join_all(store.into_iter().map(&list)).await) };
    let (store, others) = futures::try_join!(store, try_join_all(others.into_iter().map(&list)))?;
    let (store, failures): (Vec<_>, Vec<_>) = store.into_iter().partition_result();

    let mut inventory: Inventory = others.into_iter().chain(store).flatten().collect();
    for (key, matches) in found {
        if let [only] = matches.as_slice() {
            inventory.borrow_as(key, only);
        }
    }
    Ok(Observation { inventory, object_store_failure: failures.into_iter().next(), ..Observation::default() })
}

pub(super) fn kubeconfig(operator: &Operator) -> Option<Destination> {
    kubeconfig::destination(&std::fs::read_to_string(&operator.kubeconfig).ok()?)
}

pub(super) async fn cluster(operator: &Operator, state: Option<&State>, found: &Found) -> Result<Observation, Problem> {
    let mut seen = Observation { kubeconfig: kubeconfig(operator), ..cloud(operator, state, found).await? };
    let Some(state) = state.filter(|_| operator.intent.scope == Scope::Cluster) else { return Ok(seen) };

    let nodes = (operator.dial)(&state.client_key)?;
    let topology = Topology::of(&operator.cluster, state.pins.front, state.pins.public_machines);
    let routes = Routes { topology: &topology, state, inventory: &seen.inventory, answering: None };
    let is_running = |name: &&String| {
        seen.inventory.get(&Kind::Machine.key(*name)).is_some_and(|machine| machine.status == Status::Ready)
    };
    let probe = async |routes: Routes, names: Vec<&String>| {
        let inspect = async |name: &str| nodes.inspect(&routes.target(name)?).await;
        join_all(names.into_iter().map(async |name| (name.clone(), inspect(name).await))).await
    };
    // Where there are several doors, the rest go through one that opens.
    let is_door = |name: &&String| topology.doors(state).any(|door| door == *name);
    let (doors, others) = state.nodes.keys().filter(is_running).partition(is_door);
    let doors = probe(routes, doors).await;
    let answering = doors.iter().find(|(_, facts)| facts.is_ok()).map(|(name, _)| name.clone());
    let routes = Routes { answering: answering.as_deref(), ..routes };
    seen.nodes = doors.into_iter().chain(probe(routes, others).await).collect();

    for server in state.members().sorted_by_key(|name| !seen.facts(name).is_some_and(|it| it.etcd_healthy)) {
        if seen.cluster.is_none() && seen.facts(server).is_some_and(|facts| facts.unit == Unit::Active) {
            let inspect = async { nodes.inspect_cluster(&routes.target(server)?, routes.supervisor()?).await };
            seen.cluster = match inspect.await {
                Err(NodeError::Unreachable(_)) => None,
                result => result.map_err(|error| Problem::from(error).during(server))?,
            };
        }
    }
    nodes.disconnect().await;
    Ok(seen)
}

pub(super) async fn read<T>(
    operator: &Operator,
    what: &str,
    request: impl AsyncFn() -> Result<T, CloudError>,
) -> Result<T, Problem> {
    let patience = PATIENCE.min(operator.cluster.timeouts.cloud);
    let result = until(patience, Note::SILENT, async || Ok(request().await?)).await;
    result.map_err(|problem| problem.during(format!("cannot read {what}")))
}
