//! Seeing a node's tasks through, and what the state must hold before and after each.

use std::time::Duration;

use super::operation;
use super::progress::Note;
use super::run::Run;
use super::wait::{Setback, until};
use crate::node::{NodeFacts, Task, TaskState};
use crate::plan::{BEFORE_RESTORE, BEFORE_UPGRADE};
use crate::problem::Problem;
use crate::spec::SnapshotStore;
use crate::state::{Stage, generate_mark};

impl Run<'_> {
    /// Does a task on one node.
    pub async fn run_on(&self, node: &str, task: &Task, note: Note<'_>) -> Result<(), Problem> {
        if matches!(task, Task::RotateToken(_) | Task::RotateEncryptionKey(_) | Task::Halt(_)) {
            self.commit().await?;
        }
        until(self.patience_for(task), note, async || self.attempt(node, task).await).await?;
        match task {
            Task::Install(version) => self.keeper.save_record(node, |record| record.rke2_version = *version).await,
            Task::GrowFileSystems(sizes) => {
                self.keeper.save_record(node, |record| record.sizes.extend(sizes.clone())).await
            }
            _ => Ok(()),
        }
    }

    /// From here on, only finishing the operation puts the cluster right.
    async fn commit(&self) -> Result<(), Problem> {
        let wants_quorum = matches!(self.state().stage(), Some(Stage::Reset { from: None, .. }));
        // The servers may have been out of reach when the plan was made, and in good health.
        if wants_quorum && self.state().has_tentative_restore() {
            let members = self.members();
            if self.etcd_health(&members).await.into_values().any(|is_healthy| is_healthy) {
                return Err(operation::has_quorum());
            }
        }
        self.keeper.save(|state| {
            state.pins.rke2_version = self.blueprint.pins.rke2_version;
            state.pins.addon_versions.clone_from(&self.blueprint.pins.addon_versions);
            state.operation.iter_mut().for_each(|operation| operation.is_committed = true);
        })
    }

    /// Does a task through the API.
    pub async fn ask(&self, task: &Task, note: Note<'_>) -> Result<(), Problem> {
        let result = self.ask_within(self.patience_for(task), task, note).await;
        match task {
            Task::RemoveMember(_) => result.map_err(|problem| {
                problem.hint("run the same command again; if etcd has lost quorum, `rke2w restore --quorum` first")
            }),
            Task::Uncordon(node) if result.is_ok() => {
                self.keeper.save_record(node, |record| record.cordoned = false).await
            }
            Task::Relabel(relabelling) if result.is_ok() => {
                let node = self.node(&relabelling.node)?;
                self.keeper.save_record(&node.name, |record| self.note_labels(node, record)).await
            }
            Task::Forget(node) if result.is_ok() => {
                self.keeper.save_with_others(|it| it.nodes.retain(|name, it| name != node || !it.retired)).await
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

        if purpose == BEFORE_UPGRADE {
            let (now, version) = (self.look_at(&server, note).await?.now, self.blueprint.pins.rke2_version);
            self.keeper.save(|state| state.history.note(now, &state.server_token, version))?;
        }
        Ok(())
    }

    /// Saves the way back from a restore of the wrong snapshot. What keeps it from being saved may be the
    /// very reason for the restore, so the user can choose to go on without it.
    pub async fn snapshot_before_restore(&self, note: Note<'_>) -> Result<(), Problem> {
        let Err(problem) = self.save_current_data(note).await else { return Ok(()) };
        if self.operator.intent.accepts_no_undo {
            self.warnings.borrow_mut().push(problem.during("no snapshot was saved before the restore"));
            return Ok(());
        }
        Err(problem
            .during("today's data could not be saved, so the restore could not be undone")
            .hint("mend the cause and run the same command again, or add --accept-no-undo to restore all the same"))
    }

    /// The snapshot stays on its server, so that a bucket that fails holds up no restore.
    async fn save_current_data(&self, note: Note<'_>) -> Result<(), Problem> {
        let restore = self.state().operation.as_ref().map(|operation| operation.mark.clone()).unwrap_or_default();
        let find_server = async || match self.healthy_server().await {
            Ok((server, facts)) => Ok(facts.serves_data_from_before(&restore).then_some(server)),
            Err(setback) if self.had_quorum => Err(setback),
            // The plan has warned that a cluster without quorum gives no snapshot.
            Err(_) => Ok(None),
        };
        let Some(server) = until(self.timeouts.ssh, note, find_server).await? else { return Ok(()) };
        self.run_on(&server, &Task::SaveSnapshot { mark: generate_mark(BEFORE_RESTORE)?, in_bucket: false }, note).await
    }

    pub async fn advance(&self, note: Note<'_>) -> Result<(), Problem> {
        let clock =
            async || self.ask_a_member(async |target| self.nodes.inspect(target).await.map(|it| Some(it.now))).await;
        let now = until(self.timeouts.ssh, note, clock).await?;
        self.keeper.save(|state| operation::advance(state, now, |name| self.blueprint.node(name).is_some()))
    }
}
