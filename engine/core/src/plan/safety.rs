//! The safety rules, which keep a cluster alive. If a rule's answer can change during a run, the executor asks again
//! just before it acts.

use std::collections::BTreeMap;

use crate::blueprint::{Blueprint, Node};
use crate::cloud::{Id, Inventory, Kind, Role};
use crate::node::NodeName;
use crate::problem::{Problem, ProblemKind};
use crate::spec::{KUBELET_SKEW, Rke2Version};
use crate::state::{Bootstrap, State};

/// For each member of etcd, whether it is known to be healthy.
pub type EtcdHealth<'a> = BTreeMap<&'a NodeName, bool>;

pub(crate) const GROW_FIRST: &str = "set the servers' `count` to 3 with this change, and shrink again afterwards";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster is bootstrapped already, and a second bootstrap would split it")]
    AlreadyBootstrapped,
    #[error("{first_server} may have bootstrapped the cluster already, and a second bootstrap would split it")]
    BootstrapInProgress { first_server: String },
    #[error("restarting {server} would leave {healthy} of {members} etcd members healthy, and quorum takes {quorum}")]
    QuorumAtRisk { server: String, healthy: usize, members: usize, quorum: usize },
    #[error("removing {server} would leave {healthy} of {members} etcd members healthy, and quorum takes {quorum}")]
    RemovalCostsQuorum { server: String, healthy: usize, members: usize, quorum: usize },
    #[error("{lost} of {members} servers are lost, so etcd cannot have quorum, and rke2w bootstraps no second cluster")]
    QuorumLost { lost: usize, members: usize },
    #[error("it has no `rke2_volume`, so etcd's data would be lost with its root disk")]
    OnlyCopy,
    #[error("{agent} is the last agent that takes workloads, so DNS would stop with it")]
    LastAgent { agent: String },
    #[error("{node} would go from {from} to {to}, and Kubernetes upgrades one minor at a time")]
    SkippedMinor { node: String, from: Rke2Version, to: Rke2Version },
    #[error("the servers would go from {from} to {to}, and the etcd of {from} is too old for that upgrade")]
    EtcdTooOld { from: Rke2Version, to: Rke2Version },
    #[error("{node} would go from {from} to {to}, and Kubernetes cannot go back a minor")]
    Downgrade { node: String, from: Rke2Version, to: Rke2Version },
    #[error("{agent} at {version} cannot work with a server at {server}")]
    Skew { agent: String, version: Rke2Version, server: Rke2Version },
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let hint = match refusal {
            Refusal::AlreadyBootstrapped | Refusal::BootstrapInProgress { .. } => {
                "run `rke2w apply` again, which plans from the cluster as it is now"
            }
            Refusal::QuorumAtRisk { .. } | Refusal::RemovalCostsQuorum { .. } => {
                "bring the other servers back first: apply without the change, or `rke2w replace` the one that is down"
            }
            Refusal::QuorumLost { lost, members } if lost < members => {
                "`rke2w restore --quorum` goes on from a server that is left, and `rke2w restore SNAPSHOT` from a \
                 snapshot; either loses the writes that its source lacks"
            }
            Refusal::QuorumLost { .. } => "`rke2w snapshot list` shows what `rke2w restore SNAPSHOT` can bring back",
            Refusal::OnlyCopy => GROW_FIRST,
            Refusal::LastAgent { .. } => "add another untainted agent first; for that, the quota must have room",
            Refusal::SkippedMinor { .. } => {
                "set `rke2_version` to a release of the next minor, apply, and go on from there"
            }
            Refusal::EtcdTooOld { .. } => {
                "set `rke2_version` to v1.36.2+rke2r1 or a later release of 1.36, apply, and go on from there"
            }
            Refusal::Downgrade { .. } => {
                "set `rke2_version` back; restoring the snapshot from before the upgrade reinstalls the old version, \
                 and loses all that Kubernetes has stored since"
            }
            Refusal::Skew { .. } => "agents may be up to three minors older than every server, and never newer",
        };
        Problem::new(refusal).hint(hint).of_kind(ProblemKind::Unsafe)
    }
}

/// The safety rules, one method each. Every run enforces all of them. The simulation waives one at a time, to show that
/// the harm which it prevents then happens.
#[derive(Debug, Clone, Copy, Default)]
pub struct SafetyRules {
    waived: Option<fn(&Refusal) -> bool>,
}

impl SafetyRules {
    pub fn waiving(is_waived: fn(&Refusal) -> bool) -> Self {
        Self { waived: Some(is_waived) }
    }

    /// Whether a machine may start RKE2 with no `server:`.
    pub fn may_bootstrap(self, bootstrap: &Bootstrap, machine: &Id, inventory: &Inventory) -> Result<(), Refusal> {
        match (bootstrap, bootstrapping_server(bootstrap, inventory)) {
            (Bootstrap::Done { .. }, _) => self.refuse(Refusal::AlreadyBootstrapped),
            (_, Some((first_server, id))) if id != machine => {
                self.refuse(Refusal::BootstrapInProgress { first_server: first_server.into() })
            }
            _ => Ok(()),
        }
    }

    /// Whether a server may be restarted, given which members are known to be healthy.
    pub fn may_restart(self, server: &str, health: &EtcdHealth) -> Result<(), Refusal> {
        let (members, quorum) = (health.len(), quorum(health.len()));
        let healthy = health.iter().filter(|(name, healthy)| **healthy && **name != server).count();
        // A single server has no quorum to keep, and restarting a server that is down already cannot lose quorum.
        if members == 1 || healthy >= quorum || health.get(server) == Some(&false) {
            return Ok(());
        }
        self.refuse(Refusal::QuorumAtRisk { server: server.to_owned(), healthy, members, quorum })
    }

    /// Whether a server may restart to load a new token. Two healthy etcd members may, though they cannot spare one: no
    /// third can join until they have restarted, and RKE2 leaves etcd running through such a restart.
    pub fn may_restart_for_token(self, server: &str, health: &EtcdHealth) -> Result<(), Refusal> {
        if health.len() == 2 && health.values().all(|healthy| *healthy) {
            Ok(())
        } else {
            self.may_restart(server, health)
        }
    }

    /// Whether a server may leave etcd. A server that looks down may only be unreachable, so the rule holds for it too.
    pub fn may_remove(self, server: &str, health: &EtcdHealth) -> Result<(), Refusal> {
        let others = || health.iter().filter(|(name, _)| **name != server);
        let (members, healthy) = (others().count(), others().filter(|(_, healthy)| **healthy).count());
        if healthy >= quorum(members) {
            return Ok(());
        }
        self.refuse(Refusal::RemovalCostsQuorum {
            server: server.to_owned(),
            healthy,
            members,
            quorum: quorum(members),
        })
    }

    /// Whether the only server may get a new root disk.
    pub fn may_wipe_root(self, has_rke2_volume: bool) -> Result<(), Refusal> {
        if has_rke2_volume { Ok(()) } else { self.refuse(Refusal::OnlyCopy) }
    }

    /// Whether an agent may be drained. `serving` are the agents that are Ready and take any workload.
    pub fn may_drain(self, agent: &str, serving: &[&str]) -> Result<(), Refusal> {
        if serving == [agent] { self.refuse(Refusal::LastAgent { agent: agent.to_owned() }) } else { Ok(()) }
    }

    /// Whether a node may change its version. A server moves one minor at a time.
    pub fn may_upgrade(self, node: &str, role: Role, from: Rke2Version, to: Rke2Version) -> Result<(), Refusal> {
        let node = node.to_owned();
        match to.minor().checked_sub(from.minor()) {
            None => self.refuse(Refusal::Downgrade { node, from, to }),
            Some(2..) if role == Role::Server => self.refuse(Refusal::SkippedMinor { node, from, to }),
            Some(_) => Ok(()),
        }
    }

    /// Whether servers at the `current` versions may be upgraded, one at a time, to the etcd that comes with `to`.
    pub fn may_upgrade_etcd(self, current: &[Rke2Version], to: Rke2Version) -> Result<(), Refusal> {
        // An upgrade that has reached one server cannot go back, so it may be finished.
        let begins_etcd_3_7 = to.has_etcd_3_7() && !current.iter().any(|version| version.has_etcd_3_7());
        match current.iter().find(|version| !version.is_ready_for_etcd_3_7()) {
            Some(&from) if begins_etcd_3_7 => self.refuse(Refusal::EtcdTooOld { from, to }),
            _ => Ok(()),
        }
    }

    /// Whether an agent may run beside these servers.
    pub fn may_run(
        self,
        agent: &str,
        version: Rke2Version,
        servers: impl IntoIterator<Item = Rke2Version>,
    ) -> Result<(), Refusal> {
        let is_at_odds =
            |server: &Rke2Version| !matches!(server.minor().checked_sub(version.minor()), Some(..=KUBELET_SKEW));
        servers
            .into_iter()
            .find(is_at_odds)
            .map_or(Ok(()), |server| self.refuse(Refusal::Skew { agent: agent.to_owned(), version, server }))
    }

    fn refuse(self, refusal: Refusal) -> Result<(), Refusal> {
        if self.waived.is_some_and(|is_waived| is_waived(&refusal)) { Ok(()) } else { Err(refusal) }
    }
}

/// The server that bootstraps the cluster. One that has begun to do so stays the first server while its machine exists.
pub fn first_server<'a>(blueprint: &'a Blueprint, state: Option<&State>, inventory: &Inventory) -> Option<&'a Node> {
    let begun = state.and_then(|state| bootstrapping_server(&state.bootstrap, inventory));
    begun.and_then(|(node, _)| blueprint.node(node)).or(blueprint.servers().next())
}

fn bootstrapping_server<'a>(bootstrap: &'a Bootstrap, inventory: &Inventory) -> Option<(&'a NodeName, &'a Id)> {
    match bootstrap {
        Bootstrap::InProgress { node, machine } if inventory.id(&Kind::Machine.key(node)) == Some(machine) => {
            Some((node, machine))
        }
        _ => None,
    }
}

pub fn quorum(members: usize) -> usize {
    members / 2 + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::{Detail, Resource, Spec, Status};
    use crate::node::Digest;

    fn restart_first(health: &[bool]) -> Result<(), Refusal> {
        let names = ["a", "b", "c", "d", "e"].map(NodeName::from);
        SafetyRules::default().may_restart("a", &names.iter().zip(health.iter().copied()).collect())
    }

    #[test]
    fn a_restart_keeps_quorum() {
        assert_eq!(restart_first(&[true]), Ok(()));
        assert_eq!(restart_first(&[true, true, true]), Ok(()));
        assert_eq!(restart_first(&[false, true, true]), Ok(()));
        assert_eq!(restart_first(&[true, true, true, true, false]), Ok(()));
        assert_eq!(
            restart_first(&[true, true, false]),
            Err(Refusal::QuorumAtRisk { server: "a".into(), healthy: 1, members: 3, quorum: 2 })
        );
        assert!(restart_first(&[true, true, true, false, false]).is_err());
    }

    #[test]
    fn etcd_3_7_needs_every_server_at_1_36_2() {
        let version = |minor_and_patch: &str| format!("v1.{minor_and_patch}+rke2r1").parse().unwrap();
        let is_allowed = |current: [&str; 2], to| {
            SafetyRules::default().may_upgrade_etcd(&current.map(version), version(to)).is_ok()
        };
        assert!(!is_allowed(["36.0", "36.0"], "37.1") && !is_allowed(["36.2", "36.1"], "37.0"));
        assert!(is_allowed(["36.2", "36.2"], "37.1") && is_allowed(["36.0", "36.1"], "36.3"));
        assert!(is_allowed(["37.1", "36.1"], "37.1"), "an upgrade that has begun can be finished");
    }

    #[test]
    fn another_server_may_bootstrap_only_once_the_first_machine_is_gone() {
        let (first, second) = (Id("1".into()), Id("2".into()));
        let in_progress = Bootstrap::InProgress { node: "a".into(), machine: first.clone() };
        let machine = crate::cloud::MachineSpec {
            flavor: String::new(),
            image: Id(String::new()),
            boot_volume: None,
            zone: None,
            interfaces: Vec::new(),
            volumes: Vec::new(),
            placement_group: None,
            key_pair: None,
            tags: Default::default(),
            metadata: Default::default(),
            user_data: Default::default(),
            options: Default::default(),
            attachments: Vec::new(),
            addressing: None,
            public_side: None,
        };
        let first_exists = Inventory::from_iter([Resource {
            id: first.clone(),
            name: "a".into(),
            spec: Spec::Machine(machine),
            status: Status::Stopped,
            detail: Detail::None,
        }]);

        assert_eq!(SafetyRules::default().may_bootstrap(&in_progress, &first, &first_exists), Ok(()));
        assert_eq!(
            SafetyRules::default().may_bootstrap(&in_progress, &second, &first_exists),
            Err(Refusal::BootstrapInProgress { first_server: "a".into() })
        );
        assert_eq!(SafetyRules::default().may_bootstrap(&in_progress, &second, &Inventory::default()), Ok(()));
        let bootstrapped = Bootstrap::Done { ca: Digest::of("ca"), first_server: "a".into() };
        assert_eq!(
            SafetyRules::default().may_bootstrap(&bootstrapped, &first, &Inventory::default()),
            Err(Refusal::AlreadyBootstrapped)
        );
    }
}
