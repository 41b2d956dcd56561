//! Looking at the cloud and the nodes. Nothing here changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use itertools::Itertools;

use super::Operator;
use super::progress::Note;
use super::resources::LISTING_LAG;
use super::route::Routes;
use super::wait::{AT_A_PROMPT, until};
use crate::blueprint::borrowed::{self, Found};
use crate::blueprint::{self, Account, Inquiry, Topology};
use crate::cloud::{CloudError, Detail, Inventory, Key, Kind, Reference, Resource};
use crate::node::{NodeError, Unit};
use crate::plan::{Observation, Scope};
use crate::problem::Problem;
use crate::render::kubeconfig::{self, Destination};
use crate::state::State;
use crate::text_file;

const LARGEST_KUBECONFIG: u64 = 16 << 20;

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
        let Some(state) = state.filter(|state| !kind.is_optional() || state.pins.ever.kinds.contains(&kind)) else {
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

/// A cloud may leave out the machines that it cannot reach, as Nova does those of a cell that is
/// down. A plan would take them for lost, and `destroy` would leave them behind. `dead` is a node
/// that the user has given up.
pub(super) async fn refuse_unlisted_machines(
    operator: &Operator,
    state: &State,
    inventory: &Inventory,
    dead: Option<&str>,
) -> Result<(), Problem> {
    let listed: BTreeSet<_> = inventory.of_kind(Kind::Machine).map(|machine| &machine.id).collect();
    let unlisted = |interface: &Resource| match &interface.detail {
        Detail::AttachedTo(machine) if !listed.contains(machine) && Some(interface.name.as_str()) != dead => {
            Some((interface.key(), interface.id.clone(), machine.clone()))
        }
        _ => None,
    };
    let mut suspect = inventory.of_kind(Kind::Interface).find_map(unlisted);
    // A machine that was being deleted may have gone between the two listings, and one of them may lag.
    for pause in [Duration::ZERO, LISTING_LAG] {
        if suspect.is_none() {
            break;
        }
        tokio::time::sleep(pause).await;
        let list = async || operator.cloud.list(&state.owner, Kind::Interface).await;
        let interfaces = read(operator, &format!("the cluster's {}s", Kind::Interface), list).await?;
        suspect = interfaces.iter().find_map(unlisted);
    }
    suspect.map_or(Ok(()), |(interface, id, machine)| {
        Err(Problem::new(format!("the {interface} is in the machine {machine}, which the cloud does not list")).hint(format!(
            "a part of the cloud may be down, so try again later; if the machine is there, give it back the tags that \
             its neighbours have; if it is gone for good, delete the port {id}"
        )))
    })
}

pub(super) fn kubeconfig(operator: &Operator) -> Option<Destination> {
    kubeconfig::destination(&text_file::read(&operator.kubeconfig, LARGEST_KUBECONFIG).ok()?)
}

pub(super) async fn cluster(operator: &Operator, state: Option<&State>, found: &Found) -> Result<Observation, Problem> {
    let mut seen = Observation { kubeconfig: kubeconfig(operator), ..cloud(operator, state, found).await? };
    let Some(state) = state.filter(|_| operator.intent.scope == Scope::Cluster) else { return Ok(seen) };

    let nodes = (operator.dial)(&state.client_key)?;
    let topology = Topology::of(&operator.cluster, state.pins.front, state.pins.public_machines);
    let routes = Routes { topology: &topology, state, inventory: &seen.inventory, answering: None };
    let running = state.nodes.keys().map(String::as_str).filter(|name| seen.inventory.runs(name));
    seen.nodes = routes.inspect_all(&*nodes, running).await;
    let routes = routes.knowing(&seen.nodes);

    for server in state.members().sorted_by_key(|name| !seen.has_healthy_etcd(name)) {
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
    let patience = AT_A_PROMPT.min(operator.cluster.timeouts.cloud);
    let result = until(patience, Note::SILENT, async || Ok(request().await?)).await;
    result.map_err(|problem| problem.during(format!("cannot read {what}")))
}
