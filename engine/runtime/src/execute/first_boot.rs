//! The steps on a new machine before it gets any secret: the first SSH connection, and the wait for cloud-init.

use std::time::Duration;

use rke2w_core::blueprint::Node;
use rke2w_core::node::{Log, Preparation};
use rke2w_core::ops::Planning;
use rke2w_core::problem::{Problem, ProblemKind};
use rke2w_core::render::files_to_prepare;
use rke2w_core::state::HostKey;
use tokio::time::Instant;

use super::{Run, probe};
use crate::progress::StepProgress;
use crate::retry::{AttemptError, retry_until};

/// sshd may answer before cloud-init has installed the keys. A refusal that lasts longer than this is real.
const FIRST_CONTACT_GRACE: Duration = Duration::from_secs(90);
const CONSOLE_LINES: usize = 20;

/// Waits for SSH, then replaces the host key from the user-data before any secret is sent.
pub(super) async fn connect(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    let mut first_refusal = None;
    let is_new = || run.state().nodes.get(&node.name).is_some_and(|it| !matches!(it.host_key, HostKey::Own(_)));
    let result = retry_until(run.timeouts.ssh, progress, async || match secure_host_key(run, node).await {
        Err(AttemptError::Fatal(problem))
            if is_new() && first_refusal.get_or_insert_with(Instant::now).elapsed() < FIRST_CONTACT_GRACE =>
        {
            Err(AttemptError::Retryable { problem, pause: None })
        }
        result => result,
    });
    let mut problem = match result.await {
        Err(problem) if problem.kind != ProblemKind::Interrupted => problem,
        result => return result,
    };
    if let Some(hint) = problem.hint.as_mut().filter(|_| run.state().is_enrolled(&node.name)) {
        *hint += &match run.state().rules().map(|rules| rules.planning) {
            // The server could come back with its old data as a second cluster, so a restore cannot skip it.
            Some(Planning::AfterRecreatingServers { .. }) => {
                "; if it is dead, delete its machine in the cloud, which loses its root disk, and run the same command again".to_owned()
            }
            _ => format!("; if it is dead, run `rke2w replace {}`", node.name),
        };
    }
    let console =
        run.engine.cloud.read_console(&run.existing(&node.machine())?.id).await.ok().flatten().unwrap_or_default();
    let lines = console.lines().collect::<Vec<_>>();
    let end = lines.rchunks(CONSOLE_LINES).next().unwrap_or_default().join("\n");
    Err(if problem.evidence.is_some() { problem } else { problem.evidence(end) })
}

async fn secure_host_key(run: &Run<'_>, node: &Node) -> Result<(), AttemptError> {
    let host_key = run.state().nodes.get(&node.name).map(|record| record.host_key.clone());
    let offered = match host_key {
        Some(HostKey::SingleUse(pair)) => {
            let offered = run.nodes.offer_host_key(&run.target(&node.name)?).await?;
            let pending = HostKey::Pending { single_use: pair.public, offered: offered.clone() };
            run.state_writer.save_record(&node.name, |record| record.host_key = pending).await?;
            offered
        }
        Some(HostKey::Pending { offered, .. }) => offered,
        Some(HostKey::Own(_)) | None => return probe::inspect(run, &node.name).await.map(drop).map_err(Into::into),
    };
    let mut target = run.target(&node.name)?;
    run.nodes.switch_host_key(&target, &offered).await?;
    // The switch is confirmed only by a connection that accepts the new host key alone.
    target.login.host_keys = vec![offered.clone()];
    run.nodes.inspect(&target).await?;
    Ok(run.state_writer.save_record(&node.name, |record| record.host_key = HostKey::Own(offered)).await?)
}

pub(super) async fn prepare(run: &Run<'_>, node: &Node, progress: StepProgress<'_>) -> Result<(), Problem> {
    // The cause of a failure in an earlier run may be gone, so the preparation gets one more try.
    let mut may_resume = true;
    let result = retry_until(run.timeouts.prepare, progress, async || {
        let facts = probe::inspect(run, &node.name).await?;
        let files = files_to_prepare(run.blueprint, &run.inventory(), &facts)?.complete()?;
        if !files.is_empty() {
            run.nodes.push(&run.target(&node.name)?, &files, false).await?;
        }
        match (facts.preparation, std::mem::take(&mut may_resume)) {
            (Preparation::Done, _) => Ok(()),
            (Preparation::Running(stage), _) => Err(AttemptError::not_yet(stage)),
            (Preparation::Failed, true) => {
                run.nodes.resume_preparation(&run.target(&node.name)?).await?;
                Err(AttemptError::not_yet("trying again"))
            }
            (Preparation::Failed, false) => Err(Problem::new("the preparation has failed")
                .hint("fix the cause, then run `rke2w apply` again")
                .into()),
        }
    });
    probe::with_log(run, result.await, &node.name, Log::Preparation).await
}
