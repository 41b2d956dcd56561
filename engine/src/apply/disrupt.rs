//! The steps that take a working node down. Each asks its safety rule again just before it acts.

use std::time::Duration;

use super::progress::Note;
use super::run::Run;
use super::wait::{Setback, until};
use crate::blueprint::Node;
use crate::cloud::{Credential, Detail, Role};
use crate::node::{Mark, NodeFacts, SnapshotSource, Task};
use crate::plan::safety::{self, Refusal};
use crate::problem::Problem;
use crate::render::KUBE_VIP_POD;
use crate::state::{Front, Operation, SnapshotChoice, Stage};

/// A member that has just been restarted, or a Node that has just been uncordoned, gets this long to show it.
const SETTLING: Duration = Duration::from_secs(45);
/// With `--accept-downtime`, budgets still get this long.
const COURTESY: Duration = Duration::from_secs(20);

impl Run<'_> {
    pub async fn upgrade(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        self.check_skew(node)?;
        self.configure(node, note).await?;
        self.run_on(&node.name, &Task::Install(node.template.rke2_version), note).await?;
        self.start(node, note).await.map(drop)
    }

    pub async fn reboot(&self, node: &Node, mark: &Mark, note: Note<'_>) -> Result<(), Problem> {
        self.interrupt(node, self.run_on(&node.name, &Task::Reboot(mark.clone()), note), note).await.map(drop)
    }

    pub async fn renew(&self, node: &Node, mark: &Mark, note: Note<'_>) -> Result<(), Problem> {
        let renew = async {
            self.run_on(&node.name, &Task::RenewCertificates(mark.clone()), note).await?;
            until(self.timeouts.ssh, note, async || {
                Ok(self.nodes.start(&self.target(&node.name)?, node.role()).await?)
            })
            .await
        };
        self.interrupt(node, renew, note).await.map(drop)
    }

    /// Does `work`, which stops RKE2 on a node and starts it again, and waits until that is back.
    pub async fn interrupt(
        &self,
        node: &Node,
        work: impl Future<Output = Result<(), Problem>>,
        note: Note<'_>,
    ) -> Result<NodeFacts, Problem> {
        // One that is down already costs nothing, and may need the others to come up with it.
        let counts = node.role() == Role::Server && self.look_at(&node.name, note).await?.upholds_quorum();
        let _turn = if counts { Some(self.restart_turn.lock().await) } else { None };
        if counts {
            let members = self.state().members().map(str::to_owned).collect::<Vec<_>>();
            let is_for_token = self.state().stage() == Some(&Stage::SpreadToken);
            let rule = if is_for_token { safety::may_restart_for_token } else { safety::may_restart };
            self.insist(note, async || Ok(rule(&node.name, &self.etcd_health(&members).await))).await?;
            self.yield_vip(&node.name, note).await?;
        }
        work.await?;
        let facts = self.await_running(node, note).await?;
        self.stand_for_vip(node, &facts, note).await.map(|()| facts)
    }

    /// A stopped unit leaves kube-vip running, and the VIP with it.
    async fn yield_vip(&self, server: &str, note: Note<'_>) -> Result<(), Problem> {
        if self.blueprint.topology.front != Front::Vip || self.state().members().all(|member| member == server) {
            return Ok(());
        }
        let std::net::IpAddr::V4(vip) = self.supervisor()?.ip() else { return Ok(()) };
        self.run_on(server, &Task::YieldVip(vip), note).await?;
        // The jump host may be another server now.
        self.nodes.disconnect().await;
        self.await_endpoint(note).await
    }

    async fn stand_for_vip(&self, node: &Node, facts: &NodeFacts, note: Note<'_>) -> Result<(), Problem> {
        if node.role() == Role::Agent || facts.files.contains_key(KUBE_VIP_POD) {
            return Ok(());
        }
        let files = self.render(|renderer| renderer.files(node))?.with_blanks().into_iter().map(|managed| managed.file);
        let pod = files.filter(|file| file.path == KUBE_VIP_POD).collect::<Vec<_>>();
        if pod.is_empty() {
            return Ok(());
        }
        until(self.timeouts.ssh, note, async || Ok(self.nodes.push(&self.target(&node.name)?, &pod, false).await?))
            .await
    }

    pub async fn drain(&self, node: &str, note: Note<'_>) -> Result<(), Problem> {
        self.insist(note, async || {
            let cluster = self.inspect_cluster().await?;
            let is_agent = |name: &str| self.state().nodes.get(name).is_some_and(|record| record.role == Role::Agent);
            let serving = cluster.nodes.iter().filter(|(name, it)| is_agent(name) && it.takes_workloads());
            Ok(safety::may_drain(node, &serving.map(|(name, _)| name.as_str()).collect::<Vec<_>>()))
        })
        .await?;
        self.keeper.save_record(node, |record| record.cordoned = true).await?;

        let evict = async |patience, overrides_budgets| {
            self.ask_within(patience, &Task::Drain { node: node.to_owned(), overrides_budgets }, note).await
        };
        let result = match self.operator.intent.accepts_downtime {
            true if evict(COURTESY.min(self.timeouts.drain), false).await.is_ok() => Ok(()),
            overrides_budgets => evict(self.timeouts.drain, overrides_budgets).await,
        };
        let Err(problem) = result else { return Ok(()) };
        self.ask(&Task::Uncordon(node.to_owned()), note).await?;
        Err(problem.hint("it is uncordoned again; make room for those pods, raise `agent_removal_timeout`, or pass --accept-downtime"))
    }

    pub async fn retire(&self, node: &str, note: Note<'_>) -> Result<(), Problem> {
        let is_server =
            |record: &crate::state::NodeRecord| record.role == Role::Server && record.enrolled_with.is_some();
        let members: Vec<_> =
            self.state().nodes.iter().filter(|(_, it)| is_server(it)).map(|(name, _)| name.clone()).collect();
        if members.iter().any(|member| member == node) {
            self.insist(note, async || Ok(safety::may_remove(node, &self.etcd_health(&members).await))).await?;
            if self.inspect(node).await.is_ok() {
                self.yield_vip(node, note).await?;
            }
        }
        self.keeper.save(|state| {
            state.nodes.get_mut(node).into_iter().for_each(|record| record.retired = true);
            let heir = state.members().next().map(str::to_owned).filter(|_| state.is_founder(node));
            heir.iter().for_each(|heir| state.found_on(heir));
        })
    }

    pub async fn reset(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let Some(Operation { mark, stage: Stage::Reset { from, .. }, .. }) = self.state().operation.clone() else {
            return Err(Problem::new("no restore is under way").hint("run the same command again"));
        };
        // With nothing to go on from, RKE2 would found a second cluster.
        if from.is_none() && !self.look_at(&node.name, note).await?.has_database {
            let problem = Problem::new("it has no data of etcd");
            return Err(problem.hint("name another server with --on, or restore a snapshot"));
        }
        self.configure(node, note).await?;
        let from = from.map(|SnapshotChoice { name, in_bucket }| match in_bucket {
            true => SnapshotSource::Bucket { name, key: self.restore_key() },
            false => SnapshotSource::Local(name),
        });
        let token = self.state().server_token.clone();
        self.run_on(&node.name, &Task::Reset { mark, token, from }, note).await?;
        self.start(node, note).await?;
        self.register_anew(node, note).await
    }

    fn restore_key(&self) -> Option<Credential> {
        let key = self.blueprint.cluster.snapshots.restore_key.as_ref()?;
        let (id, secret) = self.blueprint.secret(&key.id).zip(self.blueprint.secret(&key.secret))?;
        Some(Credential { id: id.expose().to_owned(), secret: secret.clone() })
    }

    /// The cloud controller deletes a Node whose machine is gone, and etcd's only member with it.
    pub async fn register_anew(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let Detail::ProviderId(id) = self.existing(&node.machine())?.detail else { return Ok(()) };
        let cluster = until(self.timeouts.ready, note, async || self.inspect_cluster().await).await?;
        if cluster.nodes.get(&node.name).and_then(|it| it.provider_id.as_ref()).is_some_and(|old| *old != id) {
            self.run_on(&node.name, &Task::Reregister(node.name.clone()), note).await?;
            self.start(node, note).await?;
        }
        Ok(())
    }

    pub fn check_skew(&self, node: &Node) -> Result<(), Problem> {
        let state = self.state();
        let servers = state.members().filter_map(|name| state.nodes.get(name)).map(|record| record.rke2_version);
        Ok(safety::may_run(&node.name, node.template.rke2_version, servers.filter(|_| node.role() == Role::Agent))?)
    }

    /// Asks a safety rule until it agrees, for a short while.
    async fn insist(
        &self,
        note: Note<'_>,
        rule: impl AsyncFn() -> Result<Result<(), Refusal>, Setback>,
    ) -> Result<(), Problem> {
        let ask = async || rule().await?.map_err(|refusal| Setback::Passing { problem: refusal.into(), pause: None });
        until(SETTLING.min(self.timeouts.ready), note, ask).await
    }
}
