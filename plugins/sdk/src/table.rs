//! A complete [`Profile`] from tables, for a cloud whose regions all offer the same things.
//!
//! Providers write these structs out in full, so a new field would break them. Anything that is added later comes as an
//! item of [`Tabled`] with a default.

use crate::profile::{
    Capabilities, Defaults, Description, Finding, Limits, Offer, Prices, Request, Severity, Subject, VolumePrice,
};
use crate::types::{Flavor, FlavorAccess};
use crate::{HOURS_PER_MONTH, Profile};

/// A provider that is described by a [`Table`], and so is a [`Profile`].
pub trait Tabled {
    /// The description of the provider's cloud.
    const TABLE: Table;
}

/// What a cloud offers.
pub struct Table {
    /// The cloud's name, as its owner writes it.
    pub title: &'static str,
    /// The cloud's regions, the default one first.
    pub regions: &'static [Region],
    /// What the cloud offers in every region.
    pub capabilities: Capabilities,
    /// Fixed limits and quota overheads.
    pub limits: Limits,
    /// The image to boot, where `cluster.yaml` names none.
    pub image: &'static str,
    /// The network that floating addresses come from.
    pub external_network: Option<&'static str>,
    /// The network that gives machines public addresses of their own.
    pub public_network: Option<&'static str>,
    /// The sizes of machine.
    pub flavors: &'static [Size],
    /// The types of volume, the default one first, each with the price of one GiB.
    pub volume_types: &'static [(&'static str, Price)],
    /// The ISO 4217 code of all prices.
    pub currency: &'static str,
    /// When the prices were read, as `YYYY-MM-DD`.
    pub prices_date: &'static str,
    /// One public address, floating or not.
    pub address_price: Price,
    /// One router, with its address.
    pub router_price: Price,
    /// One load balancer.
    pub load_balancer_price: Price,
}

/// A region.
pub struct Region {
    /// The region's name.
    pub name: &'static str,
    /// The URL to log in at, for a login that names none.
    pub endpoint: Option<&'static str>,
    /// The region's zones. Empty if they are not known.
    pub zones: &'static [&'static str],
}

/// A flavor that any project can use.
pub struct Size {
    /// The name that users write.
    pub name: &'static str,
    /// Virtual processors.
    pub cores: u32,
    /// Memory.
    pub memory_gib: u64,
    /// The size of the flavor's root disk. If 0, a machine must boot from a volume.
    pub disk_gib: u32,
    /// The number of GPUs.
    pub gpus: u32,
    /// The flavor's price.
    pub price: Price,
}

/// A list price, without tax, in the currency's unit.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Price {
    /// For an hour.
    Hourly(f64),
    /// For a month.
    Monthly(f64),
    /// The price is not known. A plan shows it as unknown, not as free.
    Unknown,
}

impl Price {
    /// The price in millionths for a month, as the WIT expects it. An invalid price, such as -1, counts as unknown.
    pub fn monthly(self) -> Option<u64> {
        let units = match self {
            Self::Hourly(price) => price * HOURS_PER_MONTH as f64,
            Self::Monthly(price) => price,
            Self::Unknown => return None,
        };
        (units >= 0.0).then(|| (units * 1e6).round() as u64)
    }
}

impl Table {
    fn region(&self, name: Option<&str>) -> Option<&Region> {
        self.regions.iter().find(|region| name.is_none_or(|name| name == region.name))
    }

    fn prices(&self) -> Prices {
        let volume =
            |&(name, price): &(&str, Price)| Some(VolumePrice { volume_type: name.into(), per_gib: price.monthly()? });
        Prices {
            currency: self.currency.into(),
            date: self.prices_date.into(),
            address: self.address_price.monthly(),
            public_interface: self.address_price.monthly(),
            router: self.router_price.monthly(),
            load_balancer: self.load_balancer_price.monthly(),
            volumes: self.volume_types.iter().filter_map(volume).collect(),
        }
    }

    /// Reports a name that is not in `known`. That is not an error, because the live catalog may know more than a
    /// table.
    fn unless_listed(&self, subject: Subject, noun: &str, name: &str, known: &[&str]) -> Option<Finding> {
        (!known.is_empty() && !known.contains(&name)).then(|| {
            let message = format!("{} has no known {noun} `{name}`", self.title);
            Finding::new(Severity::Unconfirmed, subject, message, format!("it has {}", known.join(", ")))
        })
    }
}

impl<T: Tabled> Profile for T {
    fn describe(region: Option<String>) -> Description {
        let table = T::TABLE;
        let known = table.region(region.as_deref());
        Description {
            title: table.title.into(),
            region: region.or(known.map(|region| region.name.into())),
            zones: known.iter().flat_map(|region| region.zones).map(|&zone| zone.into()).collect(),
            capabilities: table.capabilities,
            defaults: Defaults {
                endpoint: known.and_then(|region| region.endpoint).map(Into::into),
                image: Some(table.image.into()),
                external_network: table.external_network.map(Into::into),
                public_network: table.public_network.map(Into::into),
                volume_type: table.volume_types.first().map(|&(name, _)| name.into()),
                ..Defaults::NONE
            },
            limits: table.limits,
            rate_limits: Vec::new(),
            prices: Some(table.prices()),
            flavors: table.flavors.iter().map(|size| size.name.into()).collect(),
            options: Vec::new(),
        }
    }

    fn find_offer(_region: Option<String>, flavor: String) -> Option<Offer> {
        let &Size { cores, memory_gib, disk_gib, gpus, price, .. } =
            T::TABLE.flavors.iter().find(|size| size.name == flavor)?;
        Some(Offer {
            flavor: Flavor { name: flavor, cores, memory_mib: memory_gib * 1024, disk_gib, gpus: Some(gpus) },
            access: FlavorAccess::Open,
            price: price.monthly(),
        })
    }

    fn check(request: Request) -> Vec<Finding> {
        let table = T::TABLE;
        let regions: Vec<_> = table.regions.iter().map(|region| region.name).collect();
        let zones = table.region(request.region.as_deref()).map_or(&[][..], |region| region.zones);
        let types: Vec<_> = table.volume_types.iter().map(|&(name, _)| name).collect();

        let unknown_region = |name| table.unless_listed(Subject::Region, "region", name, &regions);
        let mut findings = Vec::from_iter(request.region.as_deref().and_then(unknown_region));
        for pool in &request.pools {
            for zone in &pool.zones {
                findings.extend(table.unless_listed(Subject::Zones(pool.name.clone()), "zone", zone, zones));
            }
            for (subject, volume) in pool.volumes() {
                let unknown_type = |name| table.unless_listed(subject, "volume type", name, &types);
                findings.extend(volume.volume_type.as_deref().and_then(unknown_type));
            }
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{PoolRequest, VolumeRequest};
    use crate::types::Role;

    struct Sky;

    impl Tabled for Sky {
        const TABLE: Table = Table {
            title: "Sky",
            regions: &[
                Region { name: "north", endpoint: Some("https://north.sky.example"), zones: &["n1"] },
                Region { name: "south", endpoint: None, zones: &[] },
            ],
            capabilities: Capabilities::FULL,
            limits: Limits::OPENSTACK,
            image: "Debian 13",
            external_network: None,
            public_network: None,
            flavors: &[Size { name: "s", cores: 2, memory_gib: 4, disk_gib: 0, gpus: 0, price: Price::Hourly(0.0171) }],
            volume_types: &[("ssd", Price::Monthly(0.07)), ("tape", Price::Unknown)],
            currency: "EUR",
            prices_date: "2026-01-01",
            address_price: Price::Monthly(0.0),
            router_price: Price::Unknown,
            load_balancer_price: Price::Monthly(-1.0),
        };
    }

    #[test]
    fn prices_are_exact_and_an_unknown_one_is_not_free() {
        assert_eq!(Sky::find_offer(None, "s".into()).unwrap().price, Some(12_483_000));
        let prices = Sky::describe(None).prices.unwrap();
        assert_eq!((prices.address, prices.router, prices.load_balancer), (Some(0), None, None));
        assert_eq!(prices.volumes, [VolumePrice { volume_type: "ssd".into(), per_gib: 70_000 }]);
    }

    #[test]
    fn a_region_that_is_not_listed_gets_no_other_regions_endpoint() {
        assert_eq!(Sky::describe(None), Sky::describe(Some("north".into())));
        let west = Sky::describe(Some("west".into()));
        assert_eq!((west.region.as_deref(), west.defaults.endpoint), (Some("west"), None));
    }

    #[test]
    fn names_are_held_against_the_tables() {
        let check = |region: &str, zone: &str, volume_type: &str| {
            let pool = PoolRequest {
                name: "pool".into(),
                role: Role::Agent,
                count: 1,
                flavor: "s".into(),
                zones: vec![zone.into()],
                boot_volume: Some(VolumeRequest { size_gib: 20, volume_type: Some(volume_type.into()) }),
                rke2_volume: None,
                data_volumes: Vec::new(),
                options: Vec::new(),
                tags: Vec::new(),
            };
            let request = Request { region: Some(region.into()), subnet: None, firewalls: true, pools: vec![pool] };
            Sky::check(request).into_iter().map(|finding| finding.message).collect::<Vec<_>>()
        };
        assert_eq!(check("south", "any", "tape"), [""; 0]);
        assert_eq!(check("west", "n1", "ssd"), ["Sky has no known region `west`"]);
        assert_eq!(check("north", "n2", "hdd"), ["Sky has no known zone `n2`", "Sky has no known volume type `hdd`"]);
    }
}
