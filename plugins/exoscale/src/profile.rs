//! What is known about Exoscale without asking it. Its zones are rke2w's regions.

use rke2w_sdk::Profile;
use rke2w_sdk::profile::{
    Capabilities, Defaults, Description, Finding, Limits, Offer, PoolRequest, RateLimit, Request, Severity, Subject,
};
use rke2w_sdk::types::{Flavor, FlavorAccess};

use crate::{Exoscale, api};

pub const DEFAULT_ZONE: &str = "ch-gva-2";
pub const ZONES: [&str; 8] =
    [DEFAULT_ZONE, "ch-dk-2", "de-fra-1", "de-muc-1", "at-vie-1", "at-vie-2", "bg-sof-1", "hr-zag-1"];
/// An instance type comes with no disk. This is the size that `exo` uses by default.
pub const DEFAULT_DISK_GIB: u32 = 50;
const SMALLEST_DISK_GIB: u32 = 10;
const LARGEST_VOLUME_GIB: u32 = 10_000;
const VOLUMES_PER_INSTANCE: usize = 5;
/// The most that stays below 32,768 characters of base64.
const USER_DATA_BYTES: u32 = 24_573;

struct Size {
    name: &'static str,
    cores: u32,
    memory_mib: u64,
    gpus: u32,
    largest_disk_gib: u32,
    is_gated: bool,
}

const fn standard(name: &'static str, cores: u32, memory_mib: u64, largest_disk_gib: u32) -> Size {
    Size { name, cores, memory_mib, gpus: 0, largest_disk_gib, is_gated: false }
}

/// The common instance types. The live catalog has them all.
const SIZES: [Size; 8] = [
    standard("standard.small", 2, 2 << 10, 400),
    standard("standard.medium", 2, 4 << 10, 400),
    standard("standard.large", 4, 8 << 10, 400),
    standard("standard.extra-large", 4, 16 << 10, 800),
    standard("standard.huge", 8, 32 << 10, 800),
    Size { is_gated: true, ..standard("standard.mega", 12, 64 << 10, 800) },
    Size { is_gated: true, ..standard("standard.titan", 16, 128 << 10, 1600) },
    Size { is_gated: true, gpus: 1, ..standard("gpu2.small", 12, 56 << 10, 800) },
];

pub fn origin(zone: &str) -> String {
    format!("https://api-{zone}.exoscale.com")
}

/// The zone that a URL of the public API belongs to.
pub fn zone_of(url: &str) -> Option<&str> {
    url.strip_prefix("https://api-")?.split('/').next()?.strip_suffix(".exoscale.com")
}

impl Profile for Exoscale {
    fn describe(region: Option<String>) -> Description {
        Description {
            title: "Exoscale".into(),
            region: Some(region.unwrap_or_else(|| DEFAULT_ZONE.into())),
            zones: Vec::new(),
            capabilities: Capabilities {
                networks: true,
                firewalls: true,
                volumes: true,
                placement_groups: true,
                credentials: true,
                public_machines: true,
                shared_addresses: true,
                fixed_disks: true,
                ..Capabilities::NONE
            },
            defaults: Defaults {
                image: Some("Linux Ubuntu 24.04 LTS 64-bit".into()),
                private_device: Some("eth1".into()),
                ..Defaults::NONE
            },
            limits: Limits {
                user_data_bytes: USER_DATA_BYTES,
                interfaces_per_network: 0,
                interfaces_per_router: 0,
                rules_per_firewall: 0,
            },
            rate_limits: vec![RateLimit { service: api::OPERATIONS.into(), requests: 5, period_seconds: 1 }],
            prices: None,
            flavors: SIZES.iter().map(|size| size.name.into()).collect(),
            options: Vec::new(),
        }
    }

    fn find_offer(_region: Option<String>, flavor: String) -> Option<Offer> {
        let Size { cores, memory_mib, gpus, is_gated, .. } = *SIZES.iter().find(|size| size.name == flavor)?;
        let access = match is_gated {
            true => FlavorAccess::OnRequest("ask for it in Exoscale's portal, and check that the zone has it".into()),
            false => FlavorAccess::Open,
        };
        let flavor = Flavor { name: flavor, cores, memory_mib, disk_gib: DEFAULT_DISK_GIB, gpus: Some(gpus) };
        Some(Offer { flavor, access, price: None })
    }

    fn check(request: Request) -> Vec<Finding> {
        let unknown = request.region.filter(|zone| !ZONES.contains(&zone.as_str())).map(|zone| {
            let hint = format!("choose from: {}", ZONES.join(", "));
            Finding::new(
                Severity::Unconfirmed,
                Subject::Region,
                format!("`{zone}` is not a known zone of Exoscale"),
                hint,
            )
        });
        unknown.into_iter().chain(request.pools.iter().flat_map(check_pool)).collect()
    }
}

fn check_pool(pool: &PoolRequest) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut refuse =
        |subject, message: String, hint: &str| findings.push(Finding::new(Severity::Error, subject, message, hint));
    if !pool.zones.is_empty() {
        let hint = "remove `zones`, and name the zone as `region`";
        refuse(Subject::Zones(pool.name.clone()), "a cluster's private network stays in one zone".into(), hint);
    }
    let largest_disk = SIZES.iter().find(|size| size.name == pool.flavor).map_or(51_200, |size| size.largest_disk_gib);
    for (subject, volume) in pool.volumes() {
        let (least, most) = match subject {
            Subject::BootVolume(_) => (SMALLEST_DISK_GIB, largest_disk),
            _ => (1, LARGEST_VOLUME_GIB),
        };
        if !(least..=most).contains(&volume.size_gib) {
            refuse(subject.clone(), format!("this disk can have from {least} to {most} GiB"), "change its `size`");
        }
        if volume.volume_type.is_some() {
            refuse(subject, "Exoscale's disks have no types".into(), "remove `type`");
        }
    }
    let volumes = pool.data_volumes.len() + usize::from(pool.rke2_volume.is_some());
    if volumes > VOLUMES_PER_INSTANCE {
        let message =
            format!("an instance takes {VOLUMES_PER_INSTANCE} volumes by default, and this pool has {volumes}");
        let hint = "use `partitions` of a larger boot disk, unless Exoscale has raised that limit for you";
        findings.push(Finding::new(Severity::Warning, Subject::DataVolumes(pool.name.clone()), message, hint));
    }
    findings
}
