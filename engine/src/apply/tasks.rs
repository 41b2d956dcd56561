//! Seeing a node's tasks through, and what the state must hold before and after each.

use std::time::Duration;

use super::operation;
use super::progress::Note;
use super::run::Run;
use super::wait::{Setback, until};
use crate::node::{NodeFacts, Task, TaskState};
use crate::problem::Problem;
use crate::spec::SnapshotStore;
use crate::state::generate_mark;

impl Run<'_> {
    /// Does a task on one node.
    pub async fn run_on(&self, node: &str, task: &Task, note: Note<'_>) -> Result<(), Problem> {
        if matches!(task, Task::RotateToken(_) | Task::RotateEncryptionKey(_)) {
            self.save(|state| state.operation.iter_mut().for_each(|operation| operation.is_committed = true))?;
        }
        until(self.patience_for(task), note, async || self.attempt(node, task).await).await?;
        match task {
            Task::Install(version) => self.save_record(node, |record| record.rke2_version = *version),
            Task::GrowFileSystems(sizes) => self.save_record(node, |record| record.sizes.extend(sizes.clone())),
            _ => Ok(()),
        }
    }

    /// Does a task through the API.
    pub async fn ask(&self, task: &Task, note: Note<'_>) -> Result<(), Problem> {
        let result = self.ask_within(self.patience_for(task), task, note).await;
        match task {
            Task::RemoveMember(_) => result.map_err(|problem| {
                problem.hint("run the same command again; if etcd has lost quorum, `rke2w restore --quorum` first")
            }),
            Task::Uncordon(node) => result.and_then(|()| self.save_record(node, |record| record.cordoned = false)),
            Task::Relabel(relabelling) => {
                let node = self.node(&relabelling.node)?;
                result.and_then(|()| self.save_record(&node.name, |record| self.note_labels(node, record)))
            }
            Task::Forget(node) => {
                result.and_then(|()| self.save(|it| it.nodes.retain(|name, it| name != node || !it.retired)))
            }
            _ => result,
        }
    }

    pub async fn ask_within(&self, patience: Duration, task: &Task, note: Note<'_>) -> Result<(), Problem> {
        until(patience, note, async || self.attempt(&self.healthy_server().await?.0, task).await).await
    }

    async fn attempt(&self, node: &str, task: &Task) -> Result<(), Setback> {
        match self.nodes.perform(&self.target(node)?, task).await? {
            TaskState::Done => Ok(()),
            TaskState::Waiting(reason) => Err(Setback::not_yet(reason)),
        }
    }

    fn patience_for(&self, task: &Task) -> Duration {
        match task {
            Task::Stage(_) => self.timeouts.prepare,
            Task::Reboot(_) | Task::GrowFileSystems(_) | Task::FallBehind(_) | Task::YieldVip(_) => self.timeouts.ssh,
            _ => self.timeouts.ready,
        }
    }

    /// One that stays, and whose etcd member is healthy.
    async fn healthy_server(&self) -> Result<(String, NodeFacts), Setback> {
        for server in self.members() {
            if let Some(facts) = self.inspect(&server).await.ok().filter(|facts| facts.etcd_healthy) {
                return Ok((server, facts));
            }
        }
        Err(Setback::not_yet("no server has a healthy etcd member"))
    }

    pub async fn snapshot(&self, purpose: &str, note: Note<'_>) -> Result<(), Problem> {
        let (server, facts) = until(self.timeouts.ssh, note, async || self.healthy_server().await).await?;
        // A server that is about to get new settings may not have working ones for the bucket yet.
        let is_current = match self.blueprint.node(&server) {
            Some(node) => {
                !facts.needs_restart && !self.render(|it| it.changes(node, &facts))?.with_blanks().need_restart()
            }
            None => false,
        };
        let has_bucket = matches!(self.blueprint.cluster.snapshots.store, SnapshotStore::Users(_))
            || self.blueprint.uses_bucket(Some(&self.state()));
        let task = Task::SaveSnapshot { mark: generate_mark(purpose)?, in_bucket: has_bucket && is_current };
        self.run_on(&server, &task, note).await?;

        if purpose == crate::plan::BEFORE_UPGRADE {
            let (now, version) = (self.look_at(&server, note).await?.now, self.blueprint.pins.rke2_version);
            self.save(|state| state.history.note(now, &state.server_token, version))?;
        }
        Ok(())
    }

    pub async fn advance(&self, note: Note<'_>) -> Result<(), Problem> {
        let clock =
            async || self.ask_a_member(async |target| self.nodes.inspect(target).await.map(|it| Some(it.now))).await;
        let now = until(self.timeouts.ssh, note, clock).await?;
        self.save(|state| operation::advance(state, now, |name| self.blueprint.node(name).is_some()))
    }
}
