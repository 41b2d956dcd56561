//! Where a cloud has no interfaces, the engine assigns the addresses and keeps the interfaces in the
//! state. To the planner they are resources like any other.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use itertools::Itertools;

use super::{Blueprint, Sources};
use crate::cloud::{Detail, Id, InterfaceSpec, Inventory, Kind, Measure, Quota, Resource, Spec, Status};
use crate::problem::{Findings, Problem};
use crate::spec::{AddressRange, Lan, first_dynamic_address};

/// The most addresses that are considered. No cluster needs more, and a vast range is not walked to its end.
const MAX_ADDRESSES: usize = 1 << 16;

/// An interface that is kept in the state, as the resource that a cloud's listing would show.
pub fn kept_interface(name: &str, spec: InterfaceSpec) -> Resource {
    let (id, name) = (Id(format!("kept:{name}")), name.to_owned());
    Resource { id, name, spec: Spec::Interface(spec), status: Status::Ready, detail: Detail::None }
}

impl Blueprint {
    pub fn keeps(&self, kind: Kind) -> bool {
        kind == Kind::Interface && !self.profile.capabilities.interfaces
    }

    /// Gives an interface the first free address, unless it names its own.
    pub fn assign_address(&self, mut spec: InterfaceSpec, inventory: &Inventory) -> Result<InterfaceSpec, Problem> {
        let taken = taken(inventory);
        let address = spec.address.or_else(|| self.assignable().find(|address| !taken.contains(address)));
        let exhausted = || Problem::new("no address is free").hint("add some to `network.addresses`");
        spec.address = Some(address.ok_or_else(exhausted)?);
        Ok(spec)
    }

    /// The static addresses, as a quota on interfaces. A VIP that `cluster.yaml` names counts as one more address.
    pub fn address_quota(&self, inventory: &Inventory) -> Option<Quota> {
        self.cluster.network.addresses.as_ref().filter(|_| self.keeps(Kind::Interface))?;
        let taken = taken(inventory);
        let all = self.assignable().chain(self.cluster.network.vip).collect_vec();
        Some(Quota {
            measure: Measure::Interfaces,
            label: "the addresses in `network.addresses` and the VIP".to_owned(),
            in_use: all.iter().filter(|address| taken.contains(address)).count() as u64,
            limit: all.len() as u64,
        })
    }

    fn assignable(&self) -> impl Iterator<Item = Ipv4Addr> {
        let network = &self.cluster.network;
        let own = network.own_subnet().and_then(|subnet| {
            Some(AddressRange { first: first_dynamic_address(subnet), last: subnet.hosts().next_back()? })
        });
        let ranges = network.addresses.iter().flat_map(|addresses| addresses.ranges.iter().copied()).chain(own);
        ranges.flat_map(AddressRange::iter).filter(|address| Some(*address) != network.vip).unique().take(MAX_ADDRESSES)
    }
}

fn taken(inventory: &Inventory) -> BTreeSet<Ipv4Addr> {
    inventory.of_kind(Kind::Interface).filter_map(|interface| inventory.ip(&interface.key())).collect()
}

/// Checks that either the cloud or `network.addresses` assigns the machines' addresses, and not both.
pub(super) fn check(sources: &Sources, findings: &mut Findings) {
    let (network, has, title) = (&sources.cluster.network, sources.profile.capabilities, &sources.profile.title);
    let (path, cause, hint) = match (&network.lan, has.interfaces, &network.addresses) {
        (_, true, Some(_)) => (
            "network.addresses",
            format!("{title} hands out the addresses itself"),
            "remove `addresses`, `gateway` and `dns_servers`",
        ),
        (Lan::Own { .. }, false, None) if has.networks => return,
        // On such a cloud, `public_machines::check` refuses any other kind of network.
        _ if has.public_machines => return,
        (_, false, None) => (
            "network",
            format!("{title} hands out no addresses on such a network, so rke2w must be given some"),
            "under `network`, set `existing: { network: NAME, subnet: CIDR }`, `addresses`, `gateway` and `dns_servers`",
        ),
        _ => return,
    };
    findings.error(sources.problem(path, cause).hint(hint));
}
