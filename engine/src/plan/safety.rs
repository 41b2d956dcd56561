//! The rules that keep a cluster alive. The planner asks them, and the executor asks again just
//! before it acts.

use std::collections::BTreeMap;

use crate::blueprint::{Blueprint, Node};
use crate::cloud::{Id, Inventory, Kind};
use crate::problem::Problem;
use crate::state::{Foundation, State};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster is founded already, and a second founding would split it")]
    AlreadyFounded,
    #[error("{founder} may have founded the cluster already, and a second founding would split it")]
    FounderRemains { founder: String },
    #[error("restarting {server} would leave {healthy} of {members} etcd members healthy, and quorum takes {quorum}")]
    QuorumAtRisk { server: String, healthy: usize, members: usize, quorum: usize },
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let hint = match refusal {
            Refusal::AlreadyFounded | Refusal::FounderRemains { .. } => "run `rke2w apply` again, which looks afresh",
            Refusal::QuorumAtRisk { .. } => {
                "bring the other servers back first: apply without the change, then with it"
            }
        };
        Problem::new(refusal).hint(hint)
    }
}

/// The server that founds the cluster: the one that has begun to, while its machine exists.
pub fn founder<'a>(blueprint: &'a Blueprint, state: Option<&State>, inventory: &Inventory) -> Option<&'a Node> {
    let begun = state.and_then(|state| remaining_founder(&state.foundation, inventory));
    begun.and_then(|(node, _)| blueprint.node(node)).or(blueprint.servers().next())
}

/// Whether a machine may start RKE2 with no `server:`.
pub fn may_found(foundation: &Foundation, machine: &Id, inventory: &Inventory) -> Result<(), Refusal> {
    match (foundation, remaining_founder(foundation, inventory)) {
        (Foundation::Founded { .. }, _) => Err(Refusal::AlreadyFounded),
        (_, Some((founder, id))) if id != machine => Err(Refusal::FounderRemains { founder: founder.to_owned() }),
        _ => Ok(()),
    }
}

fn remaining_founder<'a>(foundation: &'a Foundation, inventory: &Inventory) -> Option<(&'a str, &'a Id)> {
    match foundation {
        Foundation::Founding { node, machine } if inventory.id(&Kind::Machine.key(node)) == Some(machine) => {
            Some((node, machine))
        }
        _ => None,
    }
}

/// Whether a server may be restarted, given which members are known to be healthy.
pub fn may_restart(server: &str, health: &BTreeMap<&str, bool>) -> Result<(), Refusal> {
    let (members, quorum) = (health.len(), health.len() / 2 + 1);
    let healthy = health.iter().filter(|(name, healthy)| **healthy && **name != server).count();
    // A lone server has no quorum to keep, and one that is down already costs none.
    if members == 1 || healthy >= quorum || health.get(server) == Some(&false) {
        return Ok(());
    }
    Err(Refusal::QuorumAtRisk { server: server.to_owned(), healthy, members, quorum })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::{Detail, Resource, Spec, Status};
    use crate::node::Digest;

    fn restart_first(health: &[bool]) -> Result<(), Refusal> {
        may_restart("a", &["a", "b", "c", "d", "e"].into_iter().zip(health.iter().copied()).collect())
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
    fn another_founder_needs_the_first_one_gone() {
        let (first, second) = (Id("1".into()), Id("2".into()));
        let founding = Foundation::Founding { node: "a".into(), machine: first.clone() };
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
        };
        let first_exists = Inventory::from_iter([Resource {
            id: first.clone(),
            name: "a".into(),
            spec: Spec::Machine(machine),
            status: Status::Stopped,
            detail: Detail::None,
        }]);

        assert_eq!(may_found(&founding, &first, &first_exists), Ok(()));
        assert_eq!(may_found(&founding, &second, &first_exists), Err(Refusal::FounderRemains { founder: "a".into() }));
        assert_eq!(may_found(&founding, &second, &Inventory::default()), Ok(()));
        let founded = Foundation::Founded { ca: Digest::of("ca"), founder: "a".into() };
        assert_eq!(may_found(&founded, &first, &Inventory::default()), Err(Refusal::AlreadyFounded));
    }
}
