//! The Helm job of one of the user's charts. RKE2 runs a failing job up to a thousand times, and never marks the chart
//! as failed, so only the job's pod and its log tell.

use serde_json::Value;

use super::refusal::Cure;
use crate::kubernetes::{ObjectId, Request, Verb, escaped, items_at, text_at};

const LOG_LINES: usize = 30;
/// Helm's words for something that another chart may be about to make.
const LACKS_OBJECT: [&str; 3] = ["no matches for kind", "ensure CRDs are installed first", "namespaces \""];
/// The words for a webhook, DNS or a network that is not up yet, and for a release that an earlier job still holds.
const LACKS_TIME: [&str; 6] = [
    "failed calling webhook",
    "connection refused",
    "i/o timeout",
    "server misbehaving",
    "currently unable to handle the request",
    "another operation",
];

/// The request for the HelmChart that an object is, or configures.
pub fn chart_request(chart: &ObjectId) -> Request {
    let (namespace, name) = (escaped(chart.namespace_or_default()), escaped(&chart.name));
    Verb::GetMetadata.at(format!("/apis/helm.cattle.io/v1/namespaces/{namespace}/helmcharts/{name}"))
}

pub fn job_request(chart: &ObjectId) -> Request {
    let (namespace, name) = (escaped(chart.namespace_or_default()), escaped(&chart.name));
    Verb::Get.at(format!("/apis/batch/v1/namespaces/{namespace}/jobs/helm-install-{name}"))
}

/// The request for the Helm jobs of all charts, RKE2's own too.
pub fn all_jobs_request() -> Request {
    Verb::Get.at(format!("/apis/batch/v1/jobs?labelSelector={}", escaped("helmcharts.helm.cattle.io/chart")))
}

pub fn pods_request(job: &Value) -> Request {
    let selector = escaped(&format!("batch.kubernetes.io/controller-uid={}", text_at(job, "/metadata/uid")));
    Verb::Get.at(format!("/api/v1/namespaces/{}/pods?labelSelector={selector}", text_at(job, "/metadata/namespace")))
}

pub fn is_complete(job: &Value) -> bool {
    let is_complete = |condition: &Value| condition["type"] == "Complete" && condition["status"] == "True";
    job.pointer("/metadata/deletionTimestamp").is_none() && items_at(job, "/status/conditions").iter().any(is_complete)
}

/// Whether Helm has failed in a pod at least once.
pub fn has_failed(pod: &Value) -> bool {
    items_at(pod, "/status/containerStatuses").iter().any(|it| it["restartCount"] != 0)
        || failure_log_request(pod).is_some()
}

/// The request for the log of Helm's last run in a pod, if that run has failed.
pub fn failure_log_request(pod: &Value) -> Option<Request> {
    let container = items_at(pod, "/status/containerStatuses").first()?;
    let has_failed = |state| container[state]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
    // While the kubelet waits to start a container again, its plain log is that of the run which has failed.
    let is_waiting = container["state"]["waiting"].is_object();
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|it| text_at(pod, it));
    (has_failed("state") || (is_waiting && has_failed("lastState")))
        .then(|| Verb::Get.at(format!("/api/v1/namespaces/{namespace}/pods/{name}/log?tailLines={LOG_LINES}")))
}

/// Helm's reason in a failed job's log, and what could cure it.
pub fn failure(log: &str) -> (String, Cure) {
    let start = log.rfind("\nError:").map_or(0, |at| at + 1);
    let mut lines = log[start..].lines().filter(|line| !line.starts_with('+') && !line.trim().is_empty());
    let reason = match start {
        0 if !log.starts_with("Error:") => {
            lines.next_back().unwrap_or("Helm has failed, and printed nothing").to_owned()
        }
        _ => lines.take(3).collect::<Vec<_>>().join(" "),
    };
    let has = |words: &[&str]| words.iter().any(|it| log[start..].contains(it));
    let cure = match () {
        () if has(&LACKS_TIME) => Cure::Time,
        () if has(&LACKS_OBJECT) => Cure::AnotherObject,
        () => Cure::Nothing,
    };
    (crate::secret::mask(&reason), cure)
}
