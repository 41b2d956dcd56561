//! The types of `wit/resources.wit`.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use super::{Lift, Lower, Malformed, cloud, text, wit};

convert! { lower:
    Owner = Owner { cluster_id, cluster_name }
    Kind = Kind [
        Credential, BucketKey, Bucket, Network, Router, Firewall, RuleSet, PlacementGroup, Interface, LoadBalancer,
        Address, Volume, Machine,
    ]
    NetworkReference = NetworkReference { network, subnet }
    Reference = Reference [Network(network), PublicNetwork(name), Address(ip), Firewall(name)]
    NetworkSpec = NetworkSpec { cidr, first_dynamic_address, dns_servers, mtu }
    Rebuild = Rebuild { image, user_data }
    Refit = InPlaceChange [Resize(flavor), Rebuild(rebuild), GrowBootVolume(size), DiscardUserData]
}

convert! { lift:
    InterfaceSpec = InterfaceSpec { network, address, filtered, firewalls, shared_addresses }
}

convert! { both:
    BucketKeySpec = BucketKeySpec { secret }
    BucketAccess = BucketAccess { endpoint, region, name, holds_objects }
    Placement = Placement [PreferApart, Apart, PreferTogether, Together]
    HealthCheck = HealthCheck { interval_seconds, timeout_seconds, retries }
    Listener = Listener {
        port, member_port, members, allowed, proxy_protocol, idle_seconds, connect_seconds, connection_limit,
        health_check,
    }
    LoadBalancerSpec = LoadBalancerSpec { network, address, listeners }
    RouterSpec = RouterSpec { network, external_network }
    PortRange = PortRange { first, last }
    Traffic = Traffic [Tcp(ports), Udp(ports), Icmp, Other(text)]
    Source = Source [Cidr(cidr), Firewall(id), Probes]
    Rule = Rule { traffic, source }
    RuleSetSpec = RuleSetSpec { firewall, rules }
    Probe = Probe { port, check }
    AddressSpec = AddressSpec { external_network, target, probe }
    PublicSide = PublicSide { firewalls, addresses }
    BootVolume = Disk { size_gib, volume_type }
    MachineSpec = MachineSpec {
        flavor, image, boot_volume, zone, interfaces, volumes, placement_group, key_pair, tags, metadata, user_data,
        options, attachments, addressing, public_side,
    }
    Addressing = Addressing { prefix_length, gateway, dns_servers, search_domains }
    Spec = Spec [
        Credential, BucketKey(spec), Bucket, Network(spec), Router(spec), Firewall, RuleSet(spec),
        PlacementGroup(placement), Interface(spec), LoadBalancer(spec), Address(spec), Volume(spec), Machine(spec),
    ]
    Status = Status [Ready, Pending(word), Incomplete, Stopped, Failed(fault)]
    Detail = Detail [
        None, PublicIp(address), DevicePaths(paths), ProviderId(id), Secret(secret), Bucket(access), Interface(id),
        Gateway(address), HoldsUserData, AttachedTo(id),
    ]
    LeftoverKind = AddonResourceKind [LoadBalancer, Address, Firewall, Volume(spec)]
    Leftover = AddonResource { id, name, kind }
}

/// A network that lacks its subnet, or was given an IPv6 resolver by hand, must still be listed:
/// otherwise it could be neither finished nor deleted.
impl Lift<wit::NetworkSpec> for cloud::NetworkSpec {
    fn lift(network: wit::NetworkSpec) -> Result<Self, Malformed> {
        let wit::NetworkSpec { cidr, first_dynamic_address: first, dns_servers, mtu } = network;
        Ok(Self {
            cidr: if cidr.is_empty() { Ipv4Net::default() } else { Lift::lift(cidr)? },
            first_dynamic_address: if first.is_empty() { Ipv4Addr::UNSPECIFIED } else { Lift::lift(first)? },
            dns_servers: dns_servers.iter().filter_map(|server| server.parse().ok()).collect(),
            mtu,
        })
    }
}

impl Lower<cloud::InterfaceSpec> for wit::InterfaceSpec {
    fn lower(interface: &cloud::InterfaceSpec) -> Self {
        let cloud::InterfaceSpec { network, address, filtered, firewalls, shared_addresses } = interface;
        let shortest =
            |net: &IpNet| if *net == IpNet::from(net.addr()) { net.addr().to_string() } else { net.to_string() };
        Self {
            network: Lower::lower(network),
            address: Lower::lower(address),
            filtered: *filtered,
            firewalls: Lower::lower(firewalls),
            shared_addresses: shared_addresses.iter().map(shortest).collect(),
        }
    }
}

impl Lift<wit::VolumeSpec> for cloud::VolumeSpec {
    fn lift(wit::VolumeSpec { size_gib, volume_type, zone }: wit::VolumeSpec) -> Result<Self, Malformed> {
        Ok(Self { disk: cloud::Disk { size_gib, volume_type: Lift::lift(volume_type)? }, zone: Lift::lift(zone)? })
    }
}

impl Lower<cloud::VolumeSpec> for wit::VolumeSpec {
    fn lower(cloud::VolumeSpec { disk, zone }: &cloud::VolumeSpec) -> Self {
        Self { size_gib: disk.size_gib, volume_type: disk.volume_type.clone(), zone: zone.clone() }
    }
}

impl Lift<wit::Resource> for cloud::Resource {
    fn lift(wit::Resource { id, key, spec, status, detail }: wit::Resource) -> Result<Self, Malformed> {
        Ok(Self {
            id: Lift::lift(id)?,
            name: Lift::lift(key)?,
            spec: Lift::lift(spec)?,
            status: Lift::lift(status)?,
            detail: text::detail(Lift::lift(detail)?)?,
        })
    }
}

impl Lower<cloud::Resource> for wit::Resource {
    fn lower(cloud::Resource { id, name, spec, status, detail }: &cloud::Resource) -> Self {
        Self {
            id: Lower::lower(id),
            key: name.clone(),
            spec: Lower::lower(spec),
            status: Lower::lower(status),
            detail: Lower::lower(detail),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_with_no_subnet_is_listed() {
        let bare = wit::NetworkSpec {
            cidr: String::new(),
            first_dynamic_address: String::new(),
            dns_servers: Vec::new(),
            mtu: None,
        };
        assert_eq!(cloud::NetworkSpec::lift(bare.clone()).unwrap().cidr.to_string(), "0.0.0.0/0");
        let garbled = cloud::NetworkSpec::lift(wit::NetworkSpec { cidr: "ten".into(), ..bare });
        assert_eq!(garbled.unwrap_err().to_string(), "its answer holds the invalid address \"ten\"");
    }

    #[test]
    fn a_shared_address_is_the_same_with_or_without_its_length() {
        let listed = wit::InterfaceSpec {
            network: "n".into(),
            address: None,
            filtered: true,
            firewalls: Vec::new(),
            shared_addresses: ["10.0.0.5", "10.0.0.5/32", "10.42.0.0/24"].map(String::from).into(),
        };
        let lowered = wit::InterfaceSpec::lower(&cloud::InterfaceSpec::lift(listed).unwrap());
        assert_eq!(lowered.shared_addresses, ["10.0.0.5", "10.42.0.0/24"]);
    }
}
