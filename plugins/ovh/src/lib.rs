//! OVHcloud Public Cloud, as a profile for the `openstack` driver.

mod check;
mod flavors;
mod regions;
#[cfg(test)]
mod tests;

use rke2w_sdk::Profile;
use rke2w_sdk::profile::{
    Capabilities, Defaults, Description, Finding, Limits, Offer, Prices, RateLimit, Request, S3Service, VolumePrice,
};

use crate::regions::Kind;

/// Machines attach to this network, and gateways and floating IPs come from it.
const PUBLIC_NETWORK: &str = "Ext-Net";

// Prices are in millionths of a euro a month. Volume prices are for one GB.
const PRICES_DATE: &str = "2026-11-21";
/// The smallest gateway, with its address.
const ROUTER_PRICE: u64 = 2_000_000;
const VOLUME_PRICES: [(&str, u64); 2] = [("classic", 42_000), ("high-speed", 86_000)];

/// Each is a service, a number of requests, and a period in seconds.
const RATE_LIMITS: [(&str, u32, u32); 5] =
    [("identity", 60, 60), ("compute", 20, 1), ("network", 20, 1), ("image", 20, 1), ("volume", 20, 1)];

/// The provider.
pub struct Ovh;

rke2w_sdk::export_profile!(Ovh);

impl Profile for Ovh {
    fn describe(region: Option<String>) -> Description {
        let name = region.as_deref().unwrap_or_default();
        let kind = Kind::of(name);
        let is_full_region = kind != Kind::LocalZone;
        // With three zones the cloud's own default is multi-attach, which ext4 does not suit.
        let volume_type = match kind {
            Kind::ThreeZones => "high-speed",
            Kind::SingleZone | Kind::LocalZone => "classic",
        };
        let s3 = regions::swift_site(name)
            .map(|site| S3Service { endpoint: format!("https://s3.{site}.cloud.ovh.net"), region: site });
        Description {
            title: "OVHcloud Public Cloud".into(),
            zones: regions::zones(name).iter().map(|&zone| zone.into()).collect(),
            capabilities: Capabilities {
                routers: is_full_region,
                floating_addresses: is_full_region,
                load_balancers: is_full_region,
                buckets: s3.is_some(),
                zonal_volumes: kind == Kind::ThreeZones,
                ..Capabilities::FULL
            },
            defaults: Defaults {
                endpoint: Some(regions::endpoint(name).into()),
                image: Some("Ubuntu 24.04".into()),
                external_network: is_full_region.then(|| PUBLIC_NETWORK.into()),
                public_network: Some(PUBLIC_NETWORK.into()),
                // It is not confirmed that a floating IP follows a virtual address behind the gateway.
                api_load_balancer: is_full_region,
                s3,
                volume_type: Some(volume_type.into()),
                dns_servers: vec!["213.186.33.99".into()],
                // A private network gets an MTU of 9000 by default, which is too large for its gateway.
                mtu: Some(1500),
                private_device: None,
            },
            limits: Limits {
                user_data_bytes: 49_149,
                interfaces_per_network: 2,
                interfaces_per_router: 2,
                rules_per_firewall: 2,
            },
            rate_limits: Vec::from(RATE_LIMITS.map(|(service, requests, period_seconds)| RateLimit {
                service: service.into(),
                requests,
                period_seconds,
            })),
            prices: is_priced(name).then(prices),
            flavors: flavors::names(),
            options: Vec::new(),
            region,
        }
    }

    fn find_offer(region: Option<String>, flavor: String) -> Option<Offer> {
        let offer = flavors::find(&flavor)?;
        let is_priced = is_priced(region.as_deref().unwrap_or_default());
        Some(Offer { price: offer.price.filter(|_| is_priced), ..offer })
    }

    fn check(request: Request) -> Vec<Finding> {
        check::findings(&request)
    }
}

/// Local Zones and the United States have price lists of their own.
fn is_priced(region: &str) -> bool {
    Kind::of(region) != Kind::LocalZone && !region.starts_with("US-")
}

fn prices() -> Prices {
    Prices {
        currency: "EUR".into(),
        date: PRICES_DATE.into(),
        address: None,
        public_interface: None,
        router: Some(ROUTER_PRICE),
        load_balancer: None,
        volumes: Vec::from(VOLUME_PRICES.map(|(name, per_gib)| VolumePrice { volume_type: name.into(), per_gib })),
    }
}
