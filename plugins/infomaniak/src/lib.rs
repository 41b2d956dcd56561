//! Infomaniak Public Cloud, as a profile for the `openstack` driver.

mod flavors;
#[cfg(test)]
mod tests;

use rke2w_sdk::profile::{
    Capabilities, Defaults, Description, Finding, Limits, Offer, PoolRequest, Prices, Request, Severity, Subject,
    VolumePrice,
};
use rke2w_sdk::{HOURS_PER_MONTH, Profile};

use crate::flavors::Shape;

struct Region {
    name: &'static str,
    endpoint: &'static str,
    /// The region's zones. Empty if they are not known.
    zones: &'static [&'static str],
}

const DEFAULT_REGION: Region = Region {
    name: "dc3-a",
    endpoint: "https://api.pub1.infomaniak.cloud/identity/v3",
    zones: &["dc3-a-04", "dc3-a-09", "dc3-a-10"],
};

const REGIONS: [Region; 2] =
    [DEFAULT_REGION, Region { name: "dc4-a", endpoint: "https://api.pub2.infomaniak.cloud/identity/v3", zones: &[] }];

/// The only volume type that a project has without asking support.
const OPEN_VOLUME_TYPE: &str = "CEPH_1_perf1";
const GATED_VOLUME_TYPES: [&str; 3] = ["CEPH_1_perf2", "CEPH_1_perf3", "CEPH_1_perf4"];

// Prices are in millionths of a franc an hour. Volume prices are for one GiB.
const PRICES_DATE: &str = "2026-09-28";
const ADDRESS_PRICE: u64 = 4_570;
const LOAD_BALANCER_PRICE: u64 = 13_700;
const VOLUME_PRICES: [(&str, u64); 3] = [("CEPH_1_perf1", 120), ("CEPH_1_perf2", 240), ("CEPH_1_perf3", 350)];

/// The provider.
pub struct Infomaniak;

rke2w_sdk::export_profile!(Infomaniak);

impl Profile for Infomaniak {
    fn describe(region: Option<String>) -> Description {
        let name = region.unwrap_or_else(|| DEFAULT_REGION.name.to_owned());
        let known = find_region(&name);
        let zones = known.map_or(&[][..], |region| region.zones);
        Description {
            title: "Infomaniak Public Cloud".into(),
            region: Some(name),
            zones: zones.iter().map(|&zone| zone.into()).collect(),
            capabilities: Capabilities::FULL,
            defaults: Defaults {
                // One login reaches every region.
                endpoint: Some(known.unwrap_or(&DEFAULT_REGION).endpoint.into()),
                image: Some("Ubuntu 24.04 LTS Noble Numbat".into()),
                external_network: Some("ext-floating1".into()),
                public_network: Some("ext-net1".into()),
                api_load_balancer: false,
                s3: None,
                volume_type: Some(OPEN_VOLUME_TYPE.into()),
                dns_servers: vec!["83.166.143.51".into(), "83.166.143.52".into()],
                mtu: None,
                private_device: None,
            },
            limits: Limits {
                user_data_bytes: 49_149,
                interfaces_per_network: 2,
                interfaces_per_router: 1,
                rules_per_firewall: 2,
            },
            rate_limits: Vec::new(),
            prices: Some(prices()),
            flavors: flavors::listed(),
            options: Vec::new(),
        }
    }

    fn find_offer(_region: Option<String>, flavor: String) -> Option<Offer> {
        Some(Shape::parse(&flavor)?.offer())
    }

    fn check(request: Request) -> Vec<Finding> {
        let name = request.region.as_deref().unwrap_or(DEFAULT_REGION.name);
        let region = find_region(name);
        let mut findings = Vec::new();
        if region.is_none() {
            findings.push(Finding::new(
                Severity::Unconfirmed,
                Subject::Region,
                format!("Infomaniak has no known region `{name}`"),
                format!("its regions are {}", REGIONS.map(|it| it.name).join(", ")),
            ));
        }
        for pool in &request.pools {
            findings.extend(check_flavor(pool));
            findings.extend(region.iter().flat_map(|region| check_zones(pool, region)));
            findings.extend(check_volumes(pool));
        }
        findings
    }
}

fn find_region(name: &str) -> Option<&'static Region> {
    REGIONS.iter().find(|region| region.name == name)
}

fn prices() -> Prices {
    Prices {
        currency: "CHF".into(),
        date: PRICES_DATE.into(),
        address: Some(ADDRESS_PRICE * HOURS_PER_MONTH),
        public_interface: Some(ADDRESS_PRICE * HOURS_PER_MONTH),
        // A router is free, but its gateway's address is not.
        router: Some(ADDRESS_PRICE * HOURS_PER_MONTH),
        load_balancer: Some(LOAD_BALANCER_PRICE * HOURS_PER_MONTH),
        volumes: Vec::from(
            VOLUME_PRICES
                .map(|(name, hourly)| VolumePrice { volume_type: name.into(), per_gib: hourly * HOURS_PER_MONTH }),
        ),
    }
}

fn check_flavor(pool: &PoolRequest) -> Option<Finding> {
    let shape = Shape::parse(&pool.flavor)?;
    (!shape.is_sold()).then(|| {
        Finding::new(
            Severity::Unconfirmed,
            Subject::Flavor(pool.name.clone()),
            format!("`{}` is not on Infomaniak's price list", pool.flavor),
            flavors::public_sizes(),
        )
    })
}

fn check_zones(pool: &PoolRequest, region: &Region) -> impl Iterator<Item = Finding> {
    let unknown = |zone: &&String| !region.zones.is_empty() && !region.zones.contains(&zone.as_str());
    pool.zones.iter().filter(unknown).map(|zone| {
        Finding::new(
            Severity::Unconfirmed,
            Subject::Zones(pool.name.clone()),
            format!("{} has no known zone `{zone}`", region.name),
            format!("its zones are {}", region.zones.join(", ")),
        )
    })
}

fn check_volumes(pool: &PoolRequest) -> impl Iterator<Item = Finding> {
    pool.volumes().filter_map(|(subject, volume)| {
        let (message, hint) = match volume.volume_type.as_deref()? {
            OPEN_VOLUME_TYPE => return None,
            name if GATED_VOLUME_TYPES.contains(&name) => (
                format!("a project cannot use the volume type `{name}` by default"),
                format!("ask Infomaniak's support to enable it, or use {OPEN_VOLUME_TYPE}"),
            ),
            name => (
                format!("Infomaniak has no known volume type `{name}`"),
                format!("every project has {OPEN_VOLUME_TYPE}"),
            ),
        };
        Some(Finding::new(Severity::Unconfirmed, subject, message, hint))
    })
}
