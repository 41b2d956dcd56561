//! What a driver must show of each kind of resource, and what it must be able to change.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use rke2w_core::cloud::{
    Detail, Listener, MachineSpec, NetworkReference, PortRange, Reference, Resource, Rule, Source, Spec, Traffic,
};
use rke2w_core::problem::Problem;

/// An address in a range reserved for documentation, where nothing answers.
const NOWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 53);
const MARK: &str = "changed";

/// What is wrong with a listed resource, beyond what a plan would take for drift.
pub fn flaw(listed: &Resource, asked: &Spec) -> Option<&'static str> {
    let (is_so, flaw) = match (&listed.spec, asked, &listed.detail) {
        (Spec::BucketKey(key), ..) => (!key.secret.expose().is_empty(), "it shows its secret"),
        (Spec::Bucket, _, detail) => (!matches!(detail, Detail::Bucket(_)), "it lacks the detail `bucket`"),
        (Spec::Network(is), Spec::Network(asked), _) => (is.cidr != asked.cidr, "it has another subnet"),
        (Spec::PlacementGroup(_), ..) => (listed.spec != *asked, "it has another placement"),
        (Spec::Interface(interface), ..) => (interface.address.is_none(), "it has no address"),
        (Spec::LoadBalancer(balancer), _, Detail::Interface(_)) => (balancer.address.is_none(), "it has no address"),
        (Spec::LoadBalancer(_), ..) => (true, "it lacks the detail `interface`"),
        (Spec::Address(_), _, detail) => (!matches!(detail, Detail::PublicIp(_)), "it lacks the detail `public-ip`"),
        (Spec::Volume(is), Spec::Volume(asked), Detail::DevicePaths(paths)) if !paths.is_empty() => {
            (is.disk.size_gib != asked.disk.size_gib, "it has another size")
        }
        (Spec::Volume(_), ..) => (true, "it lacks the detail `device-paths`"),
        (Spec::Machine(MachineSpec { public_side: Some(_), .. }), _, Detail::None) => {
            (true, "it lacks the detail `public-ip`")
        }
        (Spec::Machine(machine), ..) => (!machine.user_data.0.is_empty(), "it shows its user-data"),
        _ => return None,
    };
    is_so.then_some(flaw)
}

/// How a user would refer to a resource, if it is of a kind that a cluster can use as an external resource.
pub fn reference(resource: &Resource) -> Option<Reference> {
    let id = resource.id.0.clone();
    match (&resource.spec, &resource.detail) {
        (Spec::Network(_), _) => Some(Reference::Network(NetworkReference { network: id, subnet: None })),
        (Spec::Firewall, _) => Some(Reference::Firewall(id)),
        (Spec::Address(_), Detail::PublicIp(ip)) => Some(Reference::Address(*ip)),
        _ => None,
    }
}

/// The spec with one change that `update` must support, if its kind has any.
pub fn changed(mut spec: Spec) -> Option<Spec> {
    let nowhere = IpNet::from(Ipv4Net::from(NOWHERE));
    match &mut spec {
        Spec::Network(network) => network.dns_servers = vec![NOWHERE],
        Spec::RuleSet(set) => {
            set.rules.pop_first();
            let traffic = Traffic::Tcp(PortRange { first: 8000, last: 8001 });
            set.rules.insert(Rule { traffic, source: Source::Cidr(nowhere) });
        }
        Spec::Interface(interface) if interface.filtered => _ = interface.shared_addresses.insert(nowhere),
        Spec::LoadBalancer(balancer) => {
            let first = balancer.listeners.pop_first()?;
            balancer.listeners.insert(Listener { idle_seconds: first.idle_seconds + 1, ..first });
        }
        Spec::Address(address) => {
            address.target = None;
            address.probe.iter_mut().for_each(|probe| probe.check.retries += 1);
        }
        Spec::Machine(machine) => {
            machine.public_side.iter_mut().for_each(|side| side.addresses.clear());
            machine.tags.insert(MARK.into());
            machine.metadata.insert(MARK.into(), "yes".into());
        }
        _ => return None,
    }
    Some(spec)
}

pub fn require(is_so: bool, otherwise: &str) -> Result<(), Problem> {
    if is_so { Ok(()) } else { Err(Problem::new(otherwise)) }
}
