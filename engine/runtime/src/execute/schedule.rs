//! Runs a graph of steps, each as soon as those before it have succeeded.

use std::collections::{HashMap, HashSet, VecDeque};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rke2w_core::plan::{Action, Step, StepId, Steps};
use rke2w_core::problem::{Findings, Problem, ProblemKind};

use crate::progress::{Outcome, Progress, StepProgress, interrupted};

/// A failure holds back only the steps that depend on it, and an interruption holds back all steps that have not
/// started.
pub(crate) async fn run(
    steps: &Steps,
    progress: &dyn Progress,
    perform: impl AsyncFn(&Action, StepProgress) -> Result<(), Problem>,
) -> Result<(), Findings> {
    let mut followers = HashMap::<StepId, Vec<&Step>>::new();
    for step in steps.iter() {
        step.after.iter().chain(&step.behind).for_each(|earlier| followers.entry(*earlier).or_default().push(step));
    }
    let mut awaited = steps.iter().map(|it| (it.id, it.after.len() + it.behind.len())).collect::<HashMap<_, _>>();
    let mut free = steps.iter().filter(|step| step.after.is_empty() && step.behind.is_empty()).collect::<VecDeque<_>>();
    let (mut running, mut undone, mut findings) = (FuturesUnordered::new(), HashSet::new(), Findings::default());

    loop {
        let ended = match free.pop_front() {
            Some(step) if step.after.iter().any(|earlier| undone.contains(earlier)) => {
                undone.insert(step.id);
                step.id
            }
            Some(_) if progress.is_interrupted() => {
                findings.error(interrupted());
                continue;
            }
            Some(step) => {
                running.push(attempt(step, progress, &perform));
                continue;
            }
            None => match running.next().await {
                Some((id, Ok(()))) => id,
                Some((id, Err(problem))) => {
                    findings.error(problem);
                    undone.insert(id);
                    id
                }
                None => return findings.checkpoint(),
            },
        };
        let followers = followers.remove(&ended).unwrap_or_default().into_iter();
        free.extend(followers.filter(|step| *awaited.entry(step.id).and_modify(|left| *left -= 1).or_default() == 0));
    }
}

async fn attempt(
    step: &Step,
    progress: &dyn Progress,
    perform: impl AsyncFn(&Action, StepProgress) -> Result<(), Problem>,
) -> (StepId, Result<(), Problem>) {
    progress.started(step);
    let result = perform(&step.action, StepProgress(Some((progress, step)))).await;
    progress.ended(step, result.as_ref().map_or_else(Outcome::Failed, |()| Outcome::Done));
    (
        step.id,
        result.map_err(|problem| match problem.kind {
            ProblemKind::Interrupted => interrupted(),
            _ => problem.during(format!("cannot {}", step.action)),
        }),
    )
}
