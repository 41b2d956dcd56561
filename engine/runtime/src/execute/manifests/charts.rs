//! Following the Helm jobs of the user's charts.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rke2w_core::kubernetes::{ObjectId, Request, text_at};
use rke2w_core::manifests::refusal::Cure;
use rke2w_core::manifests::{Object, charts};
use rke2w_core::problem::Problem;
use serde_json::Value;

use crate::execute::Run;
use crate::retry::AttemptError;

/// RKE2 replaces a chart's job a moment after the chart changes, with no sign beforehand. A job that is still there
/// after this long is not affected by the change.
const REPLACEMENT: Duration = Duration::from_secs(30);

/// The UID of the job of each chart among these objects, if it has one.
pub(super) async fn jobs(
    run: &Run<'_>,
    objects: impl Iterator<Item = &Object>,
) -> Result<BTreeMap<ObjectId, String>, AttemptError> {
    let ids = objects.map(Object::id).filter(|id| id.configures_chart()).collect_vec();
    let jobs = ids.iter().zip(run.kubernetes().find(ids.iter().map(|id| charts::job_request(id))).await?);
    Ok(jobs.filter_map(|(id, job)| Some(((*id).clone(), text_at(&job?, "/metadata/uid").to_owned()))).collect())
}

/// Why each of these charts is not installed, if it is not.
pub(super) async fn obstacles(run: &Run<'_>, objects: &[&Object]) -> Result<Vec<(Problem, Cure)>, AttemptError> {
    let (api, mut obstacles) = (run.kubernetes(), Vec::new());
    let found =
        api.find(objects.iter().flat_map(|it| [charts::chart_request(it.id()), charts::job_request(it.id())])).await?;
    // A HelmChartConfig of a chart that does not exist has nothing to wait for.
    for (object, (_, job)) in objects.iter().zip(found.into_iter().tuples()).filter(|(_, (chart, _))| chart.is_some()) {
        let id = object.id();
        let is_old = |job: &Value| {
            let old = run.manifests.old_jobs.borrow();
            old.get(id)
                .is_some_and(|(uid, since)| uid == text_at(job, "/metadata/uid") && since.elapsed() < REPLACEMENT)
        };
        let hint =
            format!("`kubectl -n {} logs job/helm-install-{}` has Helm's log", id.namespace_or_default(), id.name);
        let waiting = || (object.problem("its Helm job has not completed").hint(&hint), Cure::Time);
        obstacles.extend(match job.filter(|job| !is_old(job)) {
            None => Some(waiting()),
            Some(job) if charts::is_complete(&job) => None,
            Some(job) => Some(match failure_log(run, &job).await? {
                None => waiting(),
                Some(request) => {
                    let log = api.call([request]).await?.pop().filter(|it| it.is_success()).map(|it| it.body);
                    // The log of a container that has just started again is empty.
                    log.filter(|log| !log.trim().is_empty()).map_or_else(waiting, |log| {
                        let (reason, cure) = charts::failure(&log);
                        let hint = format!("fix the chart or its values, and run `rke2w apply`; {hint}");
                        (object.problem(format!("Helm has failed: {reason}")).hint(hint), cure)
                    })
                }
            }),
        });
    }
    Ok(obstacles)
}

/// Whether any chart of the cluster has a job that has neither completed nor failed.
pub(super) async fn is_any_installing(run: &Run<'_>) -> Result<bool, AttemptError> {
    let jobs = run.kubernetes().list([charts::all_jobs_request()]).await?.concat();
    for job in jobs.iter().filter(|job| !charts::is_complete(job)) {
        if run.kubernetes().list([charts::pods_request(job)]).await?.concat().iter().all(|pod| !charts::has_failed(pod))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn failure_log(run: &Run<'_>, job: &Value) -> Result<Option<Request>, AttemptError> {
    Ok(run.kubernetes().list([charts::pods_request(job)]).await?.concat().iter().find_map(charts::failure_log_request))
}
