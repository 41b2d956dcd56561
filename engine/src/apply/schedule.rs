//! Runs a graph of steps, each as soon as those before it have succeeded.

use std::collections::HashMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::progress::{Note, Outcome, Progress};
use crate::plan::{Action, Step, StepId, Steps};
use crate::problem::{Findings, Problem};

/// A failure holds back only the steps that depend on it.
pub(super) async fn run(
    steps: &Steps,
    progress: &dyn Progress,
    perform: impl AsyncFn(&Action, Note) -> Result<(), Problem>,
) -> Result<(), Findings> {
    let mut followers = HashMap::<StepId, Vec<&Step>>::new();
    for step in steps.iter() {
        step.after.iter().for_each(|earlier| followers.entry(*earlier).or_default().push(step));
    }
    let mut awaited = steps.iter().map(|step| (step.id, step.after.len())).collect::<HashMap<_, _>>();

    let mut running = steps
        .iter()
        .filter(|step| step.after.is_empty())
        .map(|step| attempt(step, progress, &perform))
        .collect::<FuturesUnordered<_>>();

    let mut findings = Findings::default();
    while let Some(result) = running.next().await {
        let Ok(done) = result.map_err(|problem| findings.error(problem)) else { continue };
        for follower in followers.remove(&done).unwrap_or_default() {
            let left = awaited.entry(follower.id).and_modify(|left| *left -= 1).or_default();
            if *left == 0 {
                running.push(attempt(follower, progress, &perform));
            }
        }
    }
    findings.checkpoint()
}

async fn attempt(
    step: &Step,
    progress: &dyn Progress,
    perform: impl AsyncFn(&Action, Note) -> Result<(), Problem>,
) -> Result<StepId, Problem> {
    progress.started(step);
    let result = perform(&step.action, Note(Some((progress, step)))).await;
    progress.ended(step, result.as_ref().map_or_else(Outcome::Failed, |()| Outcome::Done));
    result.map(|()| step.id).map_err(|problem| problem.during(format!("cannot {}", step.action)))
}
