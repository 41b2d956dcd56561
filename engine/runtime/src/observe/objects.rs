//! The user's objects as the cluster has them, and what a dry run says of those that would change.

use std::collections::BTreeMap;

use itertools::Itertools;
use rke2w_core::blueprint::{Account, Blueprint};
use rke2w_core::kubernetes::{Discovery, ObjectId, ObjectRef, Verb, text_at};
use rke2w_core::manifests::refusal::{Cure, Refusal};
use rke2w_core::manifests::{LiveObject, Object, ObservedObjects, Preview, charts, takeover};
use rke2w_core::plan::{self, Observation};
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::state::State;

use super::SecondLook;
use crate::Engine;
use crate::kubernetes::Api;
use crate::progress::StepProgress;
use crate::retry::{AttemptError, INTERACTIVE_TIMEOUT, retry_until};

/// None if the API has not answered, or the manifests have a mistake, which the planner reports.
pub(crate) async fn objects(
    engine: &Engine,
    state: &State,
    account: &Account,
    seen: &Observation,
) -> Result<Option<ObservedObjects>, Problem> {
    let Some(cluster) = &seen.cluster else { return Ok(None) };
    let addons = cluster.manifests.keys().filter(|name| takeover::is_users_addon(name)).cloned().collect_vec();
    if engine.cluster.manifests.is_empty() && state.objects.is_empty() && addons.is_empty() {
        return Ok(Some(ObservedObjects::default()));
    }
    let (account, ignored) = (Some(account.clone()), &mut Findings::default());
    let blueprint = Blueprint::settle(&engine.cluster, &*engine.provider, account, Some(state), ignored)?;
    let look = SecondLook::new(engine, state, seen)?;
    let Some((api, wanted)) = look.api().zip(plan::objects(&blueprint, Some(state), &seen.inventory).ok()) else {
        return Ok(None);
    };
    let read = async || observe(&api, state, &wanted, &addons).await;
    let observed = retry_until(INTERACTIVE_TIMEOUT, StepProgress::SILENT, read).await;
    look.nodes.disconnect().await;
    observed.map(Some).map_err(|problem| {
        let hint = "run the same command again; `rke2w status` names what is down, and --pool leaves the manifests out";
        problem.during("cannot read the objects of the manifests").hint(hint)
    })
}

async fn observe(
    api: &Api<'_>,
    state: &State,
    wanted: &[Object],
    addons: &[String],
) -> Result<ObservedObjects, AttemptError> {
    let known = wanted.iter().map(|it| &it.reference).chain(state.objects.iter().map(|it| &it.reference));
    let known = known.unique_by(|it| &it.id).collect_vec();
    let discovery = api.discover(known.iter().copied()).await?;
    let found = known.iter().zip(api.get(&discovery, &known, Verb::GetMetadata).await?);
    let found = found.filter_map(|(reference, metadata)| Some(LiveObject::read((*reference).clone(), &metadata?)));
    let live = of_addons(api, addons).await?.into_iter().chain(found).map(|it| (it.reference.id.clone(), it)).collect();

    let mut observed = ObservedObjects { live, addons: addons.to_vec(), ..ObservedObjects::default() };
    let is_current = |object: &&Object| observed.live.get(object.id()).is_some_and(|live| live.is_current(object));
    let (current, outdated): (Vec<_>, Vec<_>) = wanted.iter().partition(is_current);
    observed.previews = previews(api, &discovery, &outdated).await?;
    let charts = current.iter().map(|it| it.id()).filter(|id| id.is_chart()).collect_vec();
    let jobs = charts.iter().zip(api.find(charts.iter().map(|chart| charts::job_request(chart))).await?);
    let unfinished = jobs.filter(|(_, job)| job.as_ref().is_some_and(|job| !charts::is_complete(job)));
    observed.unfinished_charts = unfinished.map(|(chart, _)| (*chart).clone()).collect();
    Ok(observed)
}

/// The objects that RKE2 has applied from these AddOns.
async fn of_addons(api: &Api<'_>, addons: &[String]) -> Result<Vec<LiveObject>, AttemptError> {
    let addons = api.find(addons.iter().map(|addon| Verb::GetMetadata.at(takeover::addon_path(addon)))).await?;
    let kinds = addons.iter().flatten().flat_map(takeover::kinds_of).unique_by(|kind| kind.id.clone()).collect_vec();
    let discovery = api.discover(&kinds).await?;
    let served = kinds.iter().filter_map(|kind| Some((kind, discovery.any_version(kind)?))).collect_vec();
    let lists = api.list(served.iter().map(|(_, served)| takeover::list_request(served))).await?;
    let read = |kind: &ObjectRef, object| {
        let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|it| text_at(object, it));
        LiveObject::read(ObjectRef::new(&kind.api_version(), &kind.id.kind, namespace, name), object)
    };
    let all =
        served.iter().zip(&lists).flat_map(|((kind, _), objects)| objects.iter().map(move |object| read(kind, object)));
    Ok(all.filter(|object| object.addon.is_some()).collect())
}

async fn previews(
    api: &Api<'_>,
    discovery: &Discovery,
    outdated: &[&Object],
) -> Result<BTreeMap<ObjectId, Preview>, AttemptError> {
    let complete = outdated.iter().copied().filter(|object| !object.has_placeholder);
    let (served, unknown): (Vec<_>, Vec<_>) = complete.partition(|it| discovery.exact(&it.reference).is_some());
    let requests = served.iter().filter_map(|it| Some(it.request(discovery.exact(&it.reference)?, true)));
    let dry_runs = api.call(requests).await?;
    let live = api.get(discovery, &served.iter().map(|it| &it.reference).collect_vec(), Verb::Get).await?;

    let if_final = |refusal: Refusal| (refusal.cure == Cure::Nothing).then_some(Preview::Refused(refusal.reason));
    let previews = served.iter().zip(dry_runs).zip(live).map(|((object, dry_run), live)| match dry_run.is_success() {
        true => (object, live.map(|live| Preview::Changes(object.changes(live, dry_run.json())))),
        false => (object, if_final(Refusal::of(object, &dry_run))),
    });
    let previews = previews.chain(unknown.iter().map(|object| (object, if_final(Refusal::unknown_kind(object)))));
    Ok(previews.filter_map(|(object, preview)| Some((object.id().clone(), preview?))).collect())
}
