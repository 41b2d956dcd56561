//! The steps that take one machine from its first boot to a member of the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::progress::Note;
use super::run::Run;
use super::wait::{Setback, until};
use crate::blueprint::Node;
use crate::cloud::Role;
use crate::node::{Guard, Log, NodeError, NodeFacts, Preparation, Task, Unit};
use crate::plan::safety;
use crate::problem::Problem;
use crate::render::files_to_prepare;
use crate::state::{Foundation, HostKey, NodeRecord, Stage};

/// sshd may answer before cloud-init has installed the keys. For longer than this, a refusal is real.
const FIRST_CONTACT_GRACE: Duration = Duration::from_secs(90);
/// A joiner may well exit a few times before its turn comes. This many times is a crash loop.
const CRASH_LOOP: u32 = 12;
const CONSOLE_LINES: usize = 20;

impl Run<'_> {
    /// Waits for SSH, then replaces the host key from the user-data before any secret is sent.
    pub async fn reach(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let mut first_refusal = None;
        let is_new = || self.state().nodes.get(&node.name).is_some_and(|it| !matches!(it.host_key, HostKey::Own(_)));
        let result = until(self.timeouts.ssh, note, async || match self.secure_host_key(node).await {
            Err(Setback::Final(problem))
                if is_new() && first_refusal.get_or_insert_with(Instant::now).elapsed() < FIRST_CONTACT_GRACE =>
            {
                Err(Setback::Passing { problem, pause: None })
            }
            result => result,
        });
        let Err(mut problem) = result.await else { return Ok(()) };
        if let Some(hint) = problem.hint.as_mut().filter(|_| self.state().is_enrolled(&node.name)) {
            *hint += &match self.state().stage() {
                // With its old data it could come back as a second cluster, so a restore cannot pass it over.
                Some(Stage::Reset { .. }) => {
                    "; if it is dead, delete its machine in the cloud, and run the same command again".to_owned()
                }
                _ => format!("; if it is dead, run `rke2w replace {}`", node.name),
            };
        }
        let console = self
            .operator
            .cloud
            .read_console(&self.existing(&node.machine())?.id)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let lines = console.lines().collect::<Vec<_>>();
        let end = lines.rchunks(CONSOLE_LINES).next().unwrap_or_default().join("\n");
        Err(if problem.evidence.is_some() { problem } else { problem.evidence(end) })
    }

    async fn secure_host_key(&self, node: &Node) -> Result<(), Setback> {
        let host_key = self.state().nodes.get(&node.name).map(|record| record.host_key.clone());
        let offered = match host_key {
            Some(HostKey::SingleUse(pair)) => {
                let offered = self.nodes.offer_host_key(&self.target(&node.name)?).await?;
                let pending = HostKey::Pending { single_use: pair.public, offered: offered.clone() };
                self.keeper.save_record(&node.name, |record| record.host_key = pending).await?;
                offered
            }
            Some(HostKey::Pending { offered, .. }) => offered,
            Some(HostKey::Own(_)) | None => return self.inspect(&node.name).await.map(drop).map_err(Into::into),
        };
        let mut target = self.target(&node.name)?;
        self.nodes.switch_host_key(&target, &offered).await?;
        // Only a connection that the new key alone vouches for confirms the switch.
        target.login.host_keys = vec![offered.clone()];
        self.nodes.inspect(&target).await?;
        Ok(self.keeper.save_record(&node.name, |record| record.host_key = HostKey::Own(offered)).await?)
    }

    pub async fn prepare(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        // A failure that an earlier run reported may have passed, so it gets one more try.
        let mut may_resume = true;
        let result = until(self.timeouts.prepare, note, async || {
            let facts = self.inspect(&node.name).await?;
            let files = files_to_prepare(self.blueprint, &self.inventory(), &facts)?.complete()?;
            if !files.is_empty() {
                self.nodes.push(&self.target(&node.name)?, &files, false).await?;
            }
            match (facts.preparation, std::mem::take(&mut may_resume)) {
                (Preparation::Done, _) => Ok(()),
                (Preparation::Running(stage), _) => Err(Setback::not_yet(stage)),
                (Preparation::Failed, true) => {
                    self.nodes.resume_preparation(&self.target(&node.name)?).await?;
                    Err(Setback::not_yet("trying again"))
                }
                (Preparation::Failed, false) => {
                    Err(Problem::new("it failed").hint("mend the cause, then run `rke2w apply` again").into())
                }
            }
        });
        self.explain(result.await, &node.name, Log::Preparation).await
    }

    /// Brings the node's files and firewall up to date, and sends nothing if they are.
    pub async fn configure(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        self.discard_user_data(node, note).await?;
        self.keeper
            .save_record(&node.name, |record| {
                if record.enrolled_with.replace(self.blueprint.enrolment(node)).is_none() {
                    self.note_labels(node, record);
                }
            })
            .await?;
        let guard = if self.blueprint.pins.security_groups { Guard::Unneeded } else { Guard::Revert };
        until(self.timeouts.ssh, note, async || {
            let target = self.target(&node.name)?;
            let facts = self.nodes.inspect(&target).await?;
            let changes = self.render(|renderer| renderer.changes(node, &facts)?.complete())?;
            let (needs_restart, firewall) = (changes.need_restart() && facts.unit != Unit::Stopped, changes.firewall);
            let files = changes.files.into_iter().map(|managed| managed.file).collect::<Vec<_>>();
            if !files.is_empty() {
                self.nodes.push(&target, &files, needs_restart).await?;
            }
            if firewall {
                self.nodes.load_firewall(&target, guard).await?;
            }
            Ok(())
        })
        .await?;
        self.keeper
            .save_record(&node.name, |record| record.authorized_keys.clone_from(&node.template.authorized_keys))
            .await
    }

    pub async fn withdraw(&self, server: &Node, note: Note<'_>) -> Result<(), Problem> {
        until(self.timeouts.ssh, note, async || {
            let facts = self.inspect(&server.name).await?;
            let changes = self.render(|renderer| renderer.changes(server, &facts)?.complete())?;
            let files = changes.withdrawals.into_iter().map(|managed| managed.file).collect::<Vec<_>>();
            Ok(self.nodes.push(&self.target(&server.name)?, &files, false).await?)
        })
        .await
    }

    pub async fn found(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let machine = self.existing(&node.machine())?.id;
        safety::may_found(&self.state().foundation, &machine, &self.inventory())?;
        self.keeper.save(|state| state.foundation = Foundation::Founding { node: node.name.clone(), machine })?;

        self.configure(node, note).await?;
        let begun = self.look_at(&node.name, note).await?.now;
        let ca = self
            .start(node, note)
            .await?
            .ca
            .ok_or_else(|| Problem::new("RKE2 is running, but has no certificate authority"))?;
        self.keeper.save(|state| {
            state.foundation = Foundation::Founded { ca, founder: node.name.clone() };
            state.history.note(begun, &state.server_token, node.template.rke2_version);
        })?;
        // Now it gets its `server:` line, so that with a blank disk it could never found again.
        self.configure(node, note).await
    }

    /// Configures a node and sees it running. For one that runs already, that may be a restart.
    pub async fn join(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        if self.state().ca().is_none() {
            return Err(Problem::new("there is no cluster to join yet").hint("run `rke2w apply` again"));
        }
        if !self.state().is_enrolled(&node.name) {
            self.check_skew(node)?;
            self.fill_data_volumes(node, note).await?;
        }
        self.configure(node, note).await?;
        self.start(node, note).await?;
        let is_only_server = self.state().members().eq([node.name.as_str()]);
        if is_only_server { self.register_anew(node, note).await } else { Ok(()) }
    }

    /// One from an earlier machine may have grown since its file system was made.
    async fn fill_data_volumes(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let mounted = node.template.pool.host.data_volumes.iter().filter(|volume| volume.mount.is_some());
        let sizes: BTreeMap<_, _> = mounted.map(|volume| (volume.name.clone(), volume.disk.size_gib)).collect();
        if sizes.is_empty() { Ok(()) } else { self.run_on(&node.name, &Task::GrowFileSystems(sizes), note).await }
    }

    pub fn note_labels(&self, node: &Node, record: &mut NodeRecord) {
        record.labels = node.labels().into_keys().collect();
        record.taints = self.blueprint.taints(node).into_iter().collect();
    }

    pub async fn start(&self, node: &Node, note: Note<'_>) -> Result<NodeFacts, Problem> {
        let before = self.look_at(&node.name, note).await?;
        let launch = async || {
            let start = async || Ok(self.nodes.start(&self.target(&node.name)?, node.role()).await?);
            until(self.timeouts.ssh, note, start).await
        };
        if before.needs_restart && before.unit == Unit::Active {
            let facts = self.interrupt(node, launch(), note).await?;
            return self.await_kubelet(node, &facts, note).await.map(|()| facts);
        }
        launch().await?;
        let facts = self.await_running(node, note).await?;
        // A restore halts the agents in turn, and must not go on to the next while this one can run no pods.
        if node.role() == Role::Agent && matches!(self.state().stage(), Some(Stage::Rejoin { .. })) {
            self.await_kubelet(node, &facts, note).await?;
        }
        Ok(facts)
    }

    /// RKE2 counts as started while its kubelet exits over and over, and the Node stays Ready for
    /// most of a minute. By then a bad setting would be on the next nodes too.
    async fn await_kubelet(&self, node: &Node, restarted: &NodeFacts, note: Note<'_>) -> Result<(), Problem> {
        let task = Task::AwaitKubelet { node: node.name.clone(), since: restarted.now };
        let hint = "/var/lib/rancher/rke2/agent/logs/kubelet.log there says why; set back what it refuses, and apply";
        let result = self.ask(&task, note).await.map_err(|problem| problem.hint(hint));
        self.explain(result, &node.name, Log::Rke2(node.role())).await
    }

    pub async fn await_running(&self, node: &Node, note: Note<'_>) -> Result<NodeFacts, Problem> {
        let (name, role) = (node.name.as_str(), node.role());
        let mut earlier_restarts = None;
        let result = until(self.timeouts.ready, note, async || {
            let facts = self.inspect(name).await?;
            let failed = |cause: String| {
                Setback::Final(Problem::new(cause).hint("mend the cause, then run `rke2w apply` again"))
            };
            match &facts.unit {
                Unit::Starting { rejection: Some(line), .. } => Err(failed(format!("the cluster rejects it: {line}"))),
                Unit::Starting { restarts, .. }
                    if restarts.saturating_sub(*earlier_restarts.get_or_insert(*restarts)) >= CRASH_LOOP =>
                {
                    Err(failed(format!("rke2-{role} keeps exiting")))
                }
                Unit::Starting { .. } | Unit::Stopped => Err(Setback::not_yet(format!("rke2-{role} is starting"))),
                Unit::Active if role == Role::Agent => Ok(facts),
                Unit::Active => self.check_membership(name, &facts).await.map(|()| facts),
            }
        });
        self.explain(result.await, name, Log::Rke2(role)).await
    }

    /// A server has joined when it votes, not when its unit starts.
    async fn check_membership(&self, server: &str, facts: &NodeFacts) -> Result<(), Setback> {
        if self.state().ca().is_some_and(|ca| Some(ca) != facts.ca.as_ref()) {
            let problem = Problem::new("it runs a cluster with another certificate authority than this one's");
            return Err(problem.hint("stop rke2-server there, and find out where its data came from").into());
        }
        if !facts.etcd_healthy {
            return Err(Setback::not_yet("its etcd member is not healthy yet"));
        }
        let cluster = self.nodes.inspect_cluster(&self.target(server)?, self.supervisor()?).await?;
        match cluster.is_some_and(|cluster| cluster.nodes.get(server).is_some_and(|node| node.voter)) {
            true => Ok(()),
            false => Err(Setback::not_yet("it does not vote in etcd yet")),
        }
    }

    /// A member that does not answer counts as unhealthy.
    pub async fn etcd_health<'m>(&self, members: &'m [String]) -> BTreeMap<&'m str, bool> {
        let probe =
            async |name: &'m String| (name.as_str(), self.inspect(name).await.is_ok_and(|facts| facts.etcd_healthy));
        join_all(members.iter().map(probe)).await.into_iter().collect()
    }

    pub async fn look_at(&self, node: &str, note: Note<'_>) -> Result<NodeFacts, Problem> {
        until(self.timeouts.ssh, note, async || Ok(self.inspect(node).await?)).await
    }

    pub async fn inspect(&self, node: &str) -> Result<NodeFacts, NodeError> {
        self.nodes.inspect(&self.target(node)?).await
    }

    /// Adds the end of a log to a failure, if the node still answers.
    pub async fn explain<T>(&self, result: Result<T, Problem>, node: &str, log: Log) -> Result<T, Problem> {
        let read = async || self.nodes.read_log(&self.target(node)?, log).await;
        match result {
            Err(problem) if problem.evidence.is_none() => Err(problem.evidence(read().await.unwrap_or_default())),
            result => result,
        }
    }
}
