//! The steps that apply and delete the user's objects.

mod charts;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use rke2w_core::kubernetes::{ObjectId, ObjectRef, Verb, text_at};
use rke2w_core::manifests::refusal::{self, Cure, Refusal};
use rke2w_core::manifests::{LiveObject, Object, rank, takeover};
use rke2w_core::plan;
use rke2w_core::problem::{Findings, Problem};
use tokio::time::Instant;

use super::Run;
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// After an object is applied, its effects take this long to show: a CRD is served, a namespace has its service account.
const SETTLING: Duration = Duration::from_secs(15);
/// An operator that this run has deployed gets this long to start and make its CRDs.
const OPERATOR_START: Duration = Duration::from_secs(180);

/// How far the objects of a run have come.
#[derive(Default)]
pub(super) struct Rollout {
    objects: OnceCell<Vec<Object>>,
    applied: RefCell<BTreeSet<ObjectId>>,
    /// Until this time, something that the run has applied may still make what a refused object lacks.
    hopeful_until: Cell<Option<Instant>>,
    /// For each chart whose spec the run has changed, the UID of its job from before.
    old_jobs: RefCell<BTreeMap<ObjectId, (String, Instant)>>,
}

impl Rollout {
    fn hope_for(&self, time: Duration) {
        self.hopeful_until.set(self.hopeful_until.get().max(Some(Instant::now() + time)));
    }
}

/// The manifests' objects, with the addresses that the run has made by now.
fn objects<'r>(run: &'r Run) -> Result<&'r [Object], Problem> {
    if let Some(objects) = run.manifests.objects.get() {
        return Ok(objects);
    }
    let first =
        |findings: Findings| findings.errors.into_iter().next().unwrap_or(Problem::new("a manifest is invalid"));
    let objects = plan::objects(run.blueprint, Some(&run.state()), &run.inventory()).map_err(first)?;
    match objects.iter().find(|object| object.has_placeholder) {
        Some(object) => Err(object.problem("one of its values is still unknown").hint("run `rke2w apply` again")),
        None => Ok(run.manifests.objects.get_or_init(|| objects)),
    }
}

/// Applies each object that the API takes now, and fails for one that it will never take.
pub(super) async fn apply(
    run: &Run<'_>,
    planned: &[(ObjectId, String)],
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    let planned = planned.iter().map(|(id, _)| id).collect();
    retry_until(run.timeouts.ready, progress, async || apply_rest(run, &planned).await.map(drop)).await
}

/// Waits until every object is applied and every chart installed, for as long as waiting can help.
pub(super) async fn await_all(
    run: &Run<'_>,
    planned: &[ObjectId],
    charts: &[ObjectId],
    progress: StepProgress<'_>,
) -> Result<(), Problem> {
    let planned = planned.iter().collect();
    retry_until(run.timeouts.ready, progress, async || {
        let mut obstacles = apply_rest(run, &planned).await?;
        let is_applied = |id: &ObjectId| !planned.contains(id) || run.manifests.applied.borrow().contains(id);
        let charts = objects(run)?.iter().filter(|it| charts.contains(it.id()) && is_applied(it.id())).collect_vec();
        obstacles.extend(charts::obstacles(run, &charts).await?);

        let waits_for_object = obstacles.iter().any(|(_, cure)| *cure == Cure::AnotherObject);
        if waits_for_object && charts::is_any_installing(run).await? {
            run.manifests.hope_for(SETTLING);
        }
        let is_hopeful = run.manifests.hopeful_until.get().is_some_and(|end| Instant::now() < end);
        let is_final = |cure| cure == Cure::Nothing || (cure == Cure::AnotherObject && !is_hopeful);
        match obstacles.into_iter().min_by_key(|(_, cure)| (*cure != Cure::Nothing, !is_final(*cure))) {
            None => Ok(()),
            Some((problem, cure)) if is_final(cure) => Err(problem.into()),
            Some((problem, _)) => Err(AttemptError::Retryable { problem, pause: None }),
        }
    })
    .await
}

/// Tries each object that is not applied yet, and returns why the API has not taken some.
async fn apply_rest(run: &Run<'_>, planned: &BTreeSet<&ObjectId>) -> Result<Vec<(Problem, Cure)>, AttemptError> {
    let is_due =
        |object: &&Object| planned.contains(object.id()) && !run.manifests.applied.borrow().contains(object.id());
    let due = objects(run)?.iter().filter(is_due).collect_vec();
    let mut obstacles = Vec::new();
    // Each batch asks anew which kinds there are, as the first may have had their CRDs.
    for batch in due.chunk_by(|a, b| (rank(a.id()) == 0) == (rank(b.id()) == 0)) {
        for (object, Refusal { reason, cure }) in apply_batch(run, batch).await? {
            match (refusal::problem(object, &reason), cure) {
                (problem, Cure::Nothing) => return Err(problem.into()),
                obstacle => obstacles.push(obstacle),
            }
        }
    }
    Ok(obstacles)
}

async fn apply_batch<'o>(run: &Run<'_>, batch: &[&'o Object]) -> Result<Vec<(&'o Object, Refusal)>, AttemptError> {
    let (api, rollout) = (run.kubernetes(), &run.manifests);
    let discovery = api.discover(batch.iter().map(|it| &it.reference)).await?;
    let (served, unknown): (Vec<_>, Vec<_>) =
        batch.iter().copied().partition(|it| discovery.exact(&it.reference).is_some());
    let mut refusals = unknown.into_iter().map(|it| (it, Refusal::unknown_kind(it))).collect_vec();
    let served = served.into_iter().filter_map(|it| Some((it, discovery.exact(&it.reference)?))).collect_vec();

    let before = api.find(served.iter().map(|(it, kind)| Verb::GetMetadata.at(kind.path_of(it.id())))).await?;
    let of_rke2 = served.iter().zip(&before).filter_map(|((object, kind), live)| {
        let live = live.as_ref().filter(|live| LiveObject::read(object.reference.clone(), live).addon.is_some())?;
        Some(Verb::Merge(takeover::ownership_patch(live, object)).at(kind.path_of(object.id())))
    });
    // The patch fails if somebody has changed the object since it was read.
    if let Some(failure) = api.call(of_rke2).await?.iter().find(|response| !response.is_success()) {
        return Err(AttemptError::not_yet(failure.reason()));
    }

    let mut jobs = charts::jobs(run, served.iter().map(|(object, _)| *object)).await?;
    let responses = api.call(served.iter().map(|(object, kind)| object.request(kind, false))).await?;
    let mut accepted = BTreeMap::new();
    for (((object, _), before), response) in served.into_iter().zip(before).zip(responses) {
        let (id, after) = (object.id(), response.json());
        if !response.is_success() {
            refusals.push((object, Refusal::of(object, &response)));
        } else if LiveObject::read(object.reference.clone(), &after).is_terminating {
            refusals.push((object, Refusal { reason: "its deletion has not ended".to_owned(), cure: Cure::Time }));
        } else {
            let has_new_spec = before.is_none_or(|it| it["metadata"]["generation"] != after["metadata"]["generation"]);
            let old_job = jobs.remove(id).filter(|_| has_new_spec).map(|uid| (id.clone(), (uid, Instant::now())));
            rollout.old_jobs.borrow_mut().extend(old_job);
            rollout.hope_for(if id.is_workload() { OPERATOR_START } else { SETTLING });
            accepted.insert(id, &object.digest);
        }
    }
    run.state_writer.save(|state| {
        for record in &mut state.objects {
            record.digest = accepted.get(&record.reference.id).map(|it| (*it).clone()).or(record.digest.take());
        }
    })?;
    rollout.applied.borrow_mut().extend(accepted.into_keys().cloned());
    Ok(refusals)
}

/// Deletes objects, without waiting for their finalizers.
pub(super) async fn delete(run: &Run<'_>, unwanted: &[ObjectRef], progress: StepProgress<'_>) -> Result<(), Problem> {
    let wanted = objects(run)?.iter().map(|object| &object.reference);
    let twins =
        wanted.filter(|it| unwanted.iter().any(|old| (&old.id.kind, &old.id.name) == (&it.id.kind, &it.id.name)));
    let (twins, all) = (twins.collect_vec(), unwanted.iter().collect_vec());
    retry_until(run.timeouts.ready, progress, async || {
        let api = run.kubernetes();
        let discovery = api.discover(all.iter().chain(&twins).copied()).await?;
        // A plan that was made while the API was down could not tell two names of one object.
        let kept = api.get(&discovery, &twins, Verb::GetMetadata).await?;
        let is_kept = |live: &LiveObject| kept.iter().flatten().any(|it| text_at(it, "/metadata/uid") == live.uid);
        let found = all.iter().zip(api.get(&discovery, &all, Verb::GetMetadata).await?);
        let live = found.filter_map(|(reference, metadata)| Some(LiveObject::read((*reference).clone(), &metadata?)));
        let live = live.filter(|live| live.is_prunable() && !is_kept(live)).collect_vec();
        refuse_unshown_claims(run, &live).await?;

        let request = |LiveObject { reference, uid, .. }: &LiveObject| {
            Some(Verb::Delete { uid: uid.clone() }.at(discovery.any_version(reference)?.path_of(&reference.id)))
        };
        let mut responses = live.iter().zip(api.call(live.iter().filter_map(request)).await?);
        let Some((object, failure)) = responses.find(|(_, it)| !it.is_success() && !it.is_not_found()) else {
            return Ok(());
        };
        let problem = Problem::new(format!("the API refuses to delete {}: {}", object.reference.id, failure.reason()));
        Err(match failure.status {
            409 | 429 | 500.. => AttemptError::Retryable { problem, pause: None },
            _ => problem.hint("fix the cause, or put the object back into its manifest").into(),
        })
    })
    .await?;
    let gone: BTreeSet<_> = unwanted.iter().map(|it| &it.id).collect();
    run.state_writer.save(|state| state.objects.retain(|record| !gone.contains(&record.reference.id)))
}

/// Refuses to delete an object that owns a claim which the plan has not listed.
async fn refuse_unshown_claims(run: &Run<'_>, objects: &[LiveObject]) -> Result<(), AttemptError> {
    let is_shown = |subject: &str| run.approved.data.iter().any(|loss| loss.subject == subject);
    let claims = run.kubernetes().claims().await?;
    let is_owned = |owners: &[String]| objects.iter().any(|object| owners.contains(&object.uid));
    match claims.iter().filter(|claim| is_owned(&claim.owners)).map(|claim| claim.subject()).find(|it| !is_shown(it)) {
        Some(subject) => Err(super::losses::unshown(&subject).into()),
        None => Ok(()),
    }
}

/// Deletes RKE2's AddOns. RKE2 deletes no object with them.
pub(super) async fn forget_addons(run: &Run<'_>, addons: &[String], progress: StepProgress<'_>) -> Result<(), Problem> {
    retry_until(run.timeouts.ready, progress, async || {
        let (api, paths) = (run.kubernetes(), addons.iter().map(|addon| takeover::addon_path(addon)).collect_vec());
        let found = paths.iter().zip(api.find(paths.iter().map(|path| Verb::GetMetadata.at(path))).await?);
        let deletions = found
            .filter_map(|(path, it)| Some(Verb::Delete { uid: text_at(&it?, "/metadata/uid").to_owned() }.at(path)));
        api.find(deletions).await.map(drop)
    })
    .await
}
