//! Checks for what OVHcloud refuses, or accepts and fails at later.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use rke2w_sdk::profile::{Finding, PoolRequest, Request, Severity, Subject};

use crate::flavors;
use crate::regions::{self, Kind};

/// OVHcloud routes floating IPs through this range.
const RESERVED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(172, 31, 0, 0), 17);
/// Each type's name may also end in `-luks`.
const VOLUME_TYPES: [&str; 3] = ["classic", "high-speed", "high-speed-gen2"];

pub fn findings(request: &Request) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(region) = &request.region {
        findings.extend(check_region(region));
        for pool in &request.pools {
            findings.extend(check_gpu(pool, region));
            findings.extend(check_zones(pool, region));
        }
    }
    findings.extend(request.subnet.as_deref().and_then(check_subnet));
    findings.extend(request.pools.iter().flat_map(check_volumes));
    findings
}

fn check_region(region: &str) -> Option<Finding> {
    let numbered = regions::numbered(region);
    if !numbered.is_empty() {
        return Some(Finding::new(
            Severity::Error,
            Subject::Region,
            format!("`{region}` has only object storage: machines need a numbered region"),
            format!("use one of {}", numbered.join(", ")),
        ));
    }
    (!regions::is_known(region)).then(|| {
        let known = [&regions::SINGLE_ZONE[..], &regions::THREE_ZONES].concat();
        Finding::new(
            Severity::Unconfirmed,
            Subject::Region,
            format!("OVHcloud has no known region `{region}`"),
            format!("the known ones are {}", known.join(", ")),
        )
    })
}

fn check_gpu(pool: &PoolRequest, region: &str) -> Option<Finding> {
    let (card, offered_in) = flavors::gpu(&pool.flavor)?;
    let subject = Subject::Flavor(pool.name.clone());
    if Kind::of(region) == Kind::LocalZone {
        let message = format!("{region} is a Local Zone, which has no GPUs");
        return Some(Finding::new(Severity::Error, subject, message, "use a full region, such as GRA11"));
    }
    (!offered_in.is_empty() && !offered_in.contains(&region)).then(|| {
        Finding::new(
            Severity::Unconfirmed,
            subject,
            format!("{region} is not known to have {card} GPUs"),
            format!("they are in {}", offered_in.join(", ")),
        )
    })
}

fn check_zones(pool: &PoolRequest, region: &str) -> Vec<Finding> {
    let finding = |severity, message, hint| Finding::new(severity, Subject::Zones(pool.name.clone()), message, hint);
    if regions::SINGLE_ZONE.contains(&region) && pool.zones.len() > 1 {
        let hint = format!("leave out `zones`, or use {}", regions::THREE_ZONES.join(" or "));
        return vec![finding(Severity::Unconfirmed, format!("{region} has a single zone"), hint)];
    }
    let known = regions::zones(region);
    let has_volumes = pool.rke2_volume.is_some() || !pool.data_volumes.is_empty();
    // Nova and Cinder would each choose a zone, and a volume attaches only within its own.
    if Kind::of(region) == Kind::ThreeZones && pool.zones.is_empty() && has_volumes {
        return vec![finding(
            Severity::Error,
            format!("in {region}, a pool with an RKE2 volume or data volumes must name its zones"),
            match known {
                [] => "set `zones` to those of `openstack availability zone list`".into(),
                _ => format!("set `zones: [{}]`", known.join(", ")),
            },
        )];
    }
    (pool.zones.iter())
        .filter(|zone| !known.is_empty() && !known.contains(&zone.as_str()))
        .map(|zone| {
            let message = format!("{region} has no known zone `{zone}`");
            finding(Severity::Unconfirmed, message, format!("its zones are {}", known.join(", ")))
        })
        .collect()
}

fn check_subnet(subnet: &str) -> Option<Finding> {
    let subnet: Ipv4Net = subnet.parse().ok()?;
    (RESERVED.contains(&subnet) || subnet.contains(&RESERVED)).then(|| {
        Finding::new(
            Severity::Error,
            Subject::Subnet,
            format!("{subnet} overlaps {RESERVED}, which OVHcloud keeps for floating IPs"),
            "choose another range: the cloud would accept this one, and then lose its traffic",
        )
    })
}

fn check_volumes(pool: &PoolRequest) -> impl Iterator<Item = Finding> {
    pool.volumes().filter_map(|(subject, volume)| {
        let name = volume.volume_type.as_deref()?;
        let (severity, message) = if name.contains("multiattach") {
            (Severity::Warning, format!("OVHcloud does not support ext4 or XFS on `{name}` volumes"))
        } else if VOLUME_TYPES.contains(&name.strip_suffix("-luks").unwrap_or(name)) {
            return None;
        } else {
            (Severity::Unconfirmed, format!("OVHcloud has no known volume type `{name}`"))
        };
        let hint = format!("use one of {}", VOLUME_TYPES.join(", "));
        Some(Finding::new(severity, subject, message, hint))
    })
}
