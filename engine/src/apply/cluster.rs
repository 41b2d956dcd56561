//! The steps that concern the cluster as a whole.

use std::time::Duration;

use itertools::Itertools;

use super::progress::Note;
use super::run::Run;
use super::wait::{Setback, until};
use crate::blueprint::WayIn;
use crate::cloud::{Key, Kind, Role};
use crate::node::{ClusterFacts, Log, NodeError, Target};
use crate::plan::address_spec;
use crate::private_file::{cannot_write, write_private};
use crate::problem::Problem;
use crate::render::{addon_name, kubeconfig};

/// How long the public address gets on each server: enough for the move, or for a boot.
const TURN: Duration = Duration::from_secs(60);
const NAMED_LAGGARDS: usize = 3;
const ADDON_HINT: &str = "a node needs Cilium and the cloud controller: `rke2w status` names an add-on that does not \
    run, and `kubectl -n kube-system logs job/helm-install-NAME` on a server says why; if they are only slow, run the \
    same command again";

impl Run<'_> {
    /// Tries a moving address where it is, then on each member's own port.
    pub async fn find_way_in(&self, note: Note<'_>) -> Result<(), Problem> {
        let answer = async |patience| {
            let ask = async || self.ask_a_member(async |target| self.nodes.inspect(target).await.map(Some)).await;
            until(patience, note, ask).await
        };
        let turn = TURN.min(self.timeouts.ssh);
        let WayIn::Moving(address) = &self.blueprint.topology.way_in else {
            // A bastion may have to boot first.
            let result = answer((3 * TURN).min(self.timeouts.ssh)).await;
            return result.map(drop).map_err(|problem| problem.during("no server answers"));
        };
        let point_at =
            async |interface: Key| self.update(address, &address_spec(self.blueprint, interface), note).await;
        let origin = self.inventory().destination(address);

        let Err(mut problem) = answer(turn).await else { return Ok(()) };
        let others = self.members().into_iter().map(|name| Kind::Interface.key(name));
        for interface in others.filter(|interface| Some(interface) != origin.as_ref()) {
            point_at(interface).await?;
            let Err(latest) = answer(turn).await else { return Ok(()) };
            problem = latest;
        }
        // The cluster may be in perfect health, and closed to this computer alone.
        if let Some(origin) = origin {
            point_at(origin).await?;
        }
        if let (Some(hint), [only]) = (&mut problem.hint, self.members().as_slice()) {
            *hint += &format!("; if it is dead, run `rke2w replace {only}`");
        }
        Err(problem.during("no server answers, so the floating IP is back where it was"))
    }

    pub async fn await_endpoint(&self, note: Note<'_>) -> Result<(), Problem> {
        let endpoint = self.supervisor()?.ip();
        let result = until(self.timeouts.ready, note, async || match self.inspect_cluster().await?.endpoint_ca {
            None => Err(Setback::not_yet(format!("no server answers at {endpoint}"))),
            Some(ca) if Some(&ca) == self.state().ca() => Ok(()),
            Some(_) => Err(Problem::new(format!("another cluster answers at {endpoint}"))
                .hint("find the machine that holds that address, and stop it")
                .into()),
        });
        let first = self.members().into_iter().next().unwrap_or_default();
        self.explain(result.await, &first, Log::Rke2(Role::Server)).await
    }

    pub async fn await_ready(&self, names: &[String], note: Note<'_>) -> Result<(), Problem> {
        let nodes: Vec<_> = names.iter().map(|name| self.node(name)).try_collect()?;
        let members = self.members().into_iter().filter(|member| names.contains(member)).collect_vec();
        let mut laggard = None;
        let result = until(self.timeouts.ready, note, async || {
            let cluster = self.inspect_cluster().await?;
            let health = self.etcd_health(&members).await;
            let version = |name: &str| self.state().nodes.get(name).map(|record| record.rke2_version.to_string());
            let lacks = |name: &str, role| match cluster.nodes.get(name) {
                _ if health.get(name) == Some(&false) => Some("has no healthy etcd member"),
                Some(node) if version(name).is_some_and(|it| it != node.version) => Some("still runs another version"),
                Some(node) => node.lacks(role),
                None => Some("has not registered"),
            };
            let waiting = nodes.iter().filter_map(|node| Some((*node, lacks(&node.name, node.role())?))).collect_vec();
            laggard = waiting.first().map(|(node, _)| *node);
            let mut reasons =
                waiting.iter().take(NAMED_LAGGARDS).map(|(node, lack)| format!("{} {lack}", node.name)).collect_vec();
            reasons.extend(
                waiting
                    .len()
                    .checked_sub(NAMED_LAGGARDS)
                    .filter(|more| *more > 0)
                    .map(|more| format!("and {more} more")),
            );
            let Some((first, _)) = waiting.first() else { return Ok(()) };
            let mut problem = Problem::new(reasons.join(", "));
            // RKE2's log, which becomes the evidence, says nothing of a Helm job that fails.
            if cluster.nodes.get(&first.name).is_some_and(|node| !node.ready || !node.initialized) {
                problem = problem.hint(ADDON_HINT);
            }
            Err(Setback::Passing { problem, pause: None })
        })
        .await;
        match laggard {
            Some(node) => self.explain(result, &node.name, Log::Rke2(node.role())).await,
            None => result,
        }
    }

    pub async fn await_manifests(&self, note: Note<'_>) -> Result<(), Problem> {
        until(self.timeouts.ready, note, async || {
            let cluster = self.inspect_cluster().await?;
            let waiting = self.render(|renderer| renderer.unapplied(&cluster))?;
            let Some(first) = waiting.first() else { return Ok(()) };
            let problem = Problem::new(format!("RKE2 has not applied {}", waiting.join(", ")))
                .hint(format!("`kubectl -n kube-system describe addon {}` says why", addon_name(first)));
            Err(Setback::Passing { problem, pause: None })
        })
        .await
    }

    pub async fn write_kubeconfig(&self, note: Note<'_>) -> Result<(), Problem> {
        let read = async |target: &Target| self.nodes.read_kubeconfig(target).await.map(Some);
        let admin = until(self.timeouts.ssh, note, async || self.ask_a_member(&read).await).await?;
        let address = self.api().ok_or_else(|| Problem::new("the API has no address"))?;
        let path = &self.operator.kubeconfig;
        write_private(path, kubeconfig::for_user(&admin, &self.blueprint.cluster.name, address)?.expose().as_bytes())
            .map_err(|error| cannot_write(path, &error))
    }

    pub async fn inspect_cluster(&self) -> Result<ClusterFacts, Setback> {
        let supervisor = self.supervisor()?;
        self.ask_a_member(async |target| self.nodes.inspect_cluster(target, supervisor).await).await
    }

    /// Without those that are lost.
    pub fn members(&self) -> Vec<String> {
        let has_parts = |name: &&str| {
            [Kind::Machine, Kind::Interface].iter().all(|it| self.inventory().get(&it.key(*name)).is_some())
        };
        self.state().members().filter(has_parts).map(str::to_owned).collect()
    }

    /// The first answer of any member, each asked at its own address under its own key.
    pub async fn ask_a_member<T>(
        &self,
        ask: impl AsyncFn(&Target) -> Result<Option<T>, NodeError>,
    ) -> Result<T, Setback> {
        let members = self.members();
        let mut setback = Setback::not_yet("the Kubernetes API does not answer");
        for member in members {
            match ask(&self.target(&member)?).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {}
                Err(error @ NodeError::Unreachable(_)) => setback = error.into(),
                Err(error) => return Err(Problem::from(error).during(member).into()),
            }
        }
        Err(setback)
    }
}
