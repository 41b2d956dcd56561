//! The checks that need no account.

use itertools::Itertools;
use rke2w_core::cloud::{
    CheckRequest, Description, Disk, Flavor, FlavorAccess, Offer, Options, PoolRequest, Profile, Role, Severity,
};
use rke2w_core::plan::{self, Plan};
use rke2w_core::problem::{Findings, Problem};
use serde_json::json;
use url::Url;

use super::Check;
use super::sample::{DISK_GIB, Sample, has_private_network, has_public_address, smallest};

/// For a profile that leaves names to the live catalog.
const ANY_IMAGE: &str = "Ubuntu";
const ANY_FLAVOR: &str = "any";

/// A profile in one region, and what it first answered.
struct Subject<'a> {
    provider: &'a dyn Profile,
    asked_region: Option<&'a str>,
    profile: Description,
    /// One offer for each listed flavor.
    offers: Vec<Option<Offer>>,
    /// The flavor that the sample clusters are planned with.
    flavor: Flavor,
}

/// Fails only if the provider cannot describe its cloud at all.
pub fn offline(provider: &dyn Profile, region: Option<&str>) -> Result<Vec<Check>, Problem> {
    let profile = provider.describe(region)?;
    let offers = offers(provider, &profile)?;
    let open = offers.iter().flatten().filter(|offer| offer.access == FlavorAccess::Open).map(|offer| &offer.flavor);
    let unlisted = Flavor { name: ANY_FLAVOR.into(), cores: 2, memory_mib: 4096, disk_gib: 0, gpus: None };
    let flavor = smallest(open, profile.capabilities).cloned().unwrap_or(unlisted);
    let subject = Subject { provider, asked_region: region, profile, offers, flavor };

    let or_fault = |problems: Result<Vec<Problem>, Problem>| problems.unwrap_or_else(|fault| vec![fault]);
    let mut checks = vec![
        Check::new("the same question gets the same answer", or_fault(subject.changed_answers())),
        Check::new("its capabilities and defaults agree", subject.contradictions()),
        Check::new("its flavors, prices and URLs are well formed", subject.flaws()),
        Check::new("its defaults pass its own checks", or_fault(subject.objections())),
    ];
    checks.extend(subject.shapes().map(|(shape, sample)| {
        let name = format!("it plans {shape}");
        match sample {
            Some(sample) => Check::new(name, subject.plan(&sample).err().into_iter().flat_map(|it| it.errors)),
            None => Check::skipped(name, "the cloud lacks what that takes"),
        }
    }));
    Ok(checks)
}

fn offers(provider: &dyn Profile, profile: &Description) -> Result<Vec<Option<Offer>>, Problem> {
    profile.flavors.iter().map(|name| provider.find_offer(profile.region.as_deref(), name)).collect()
}

/// A problem for each message whose condition is true.
fn problems<'a>(faults: impl IntoIterator<Item = (bool, &'a str)>) -> Vec<Problem> {
    faults.into_iter().filter(|(is_so, _)| *is_so).map(|(_, message)| Problem::new(message)).collect()
}

impl Subject<'_> {
    fn changed_answers(&self) -> Result<Vec<Problem>, Problem> {
        let Self { provider, profile, .. } = self;
        let request = self.request();
        let charts = || self.plan(&self.smallest_cluster()).ok().map(|plan| plan.charts);
        Ok(problems([
            (provider.describe(self.asked_region)? != *profile, "`describe` answers differently the second time"),
            (
                provider.describe(profile.region.as_deref())? != *profile,
                "`describe` answers differently when it is given the region that it named",
            ),
            (
                self.asked_region.is_some_and(|asked| profile.region.as_deref() != Some(asked)),
                "`describe` names another region",
            ),
            (offers(*provider, profile)? != self.offers, "`find-offer` answers differently the second time"),
            (provider.check(&request)? != provider.check(&request)?, "`check` answers differently the second time"),
            (charts() != charts(), "`supply-addons` answers differently the second time"),
        ]))
    }

    fn contradictions(&self) -> Vec<Problem> {
        let (has, defaults) = (self.profile.capabilities, &self.profile.defaults);
        problems([
            (has.routers && !has.networks, "it has `routers` and no `networks`"),
            (
                has.shared_addresses && !has.public_machines,
                "it has `shared-addresses` and no `public-machines` to share them",
            ),
            (
                has.public_machines && defaults.private_device.is_none(),
                "it has `public-machines` and no `private-device`",
            ),
            (has.floating_addresses && !has.interfaces, "it has `floating-addresses` and no `interfaces` to lead to"),
            (has.load_balancers && !has.interfaces, "it has `load-balancers` and no `interfaces` to lead to"),
            (has.zonal_volumes && !has.volumes, "it has `zonal-volumes` and no `volumes`"),
            (defaults.volume_type.is_some() && !has.volumes, "it has a default `volume-type` and no `volumes`"),
            (defaults.api_load_balancer && !has.load_balancers, "it has `api-load-balancer` and no `load-balancers`"),
            (defaults.s3.is_some() && !has.buckets, "it has a default `s3` and no `buckets`"),
        ])
    }

    fn flaws(&self) -> Vec<Problem> {
        let Description { flavors, prices, defaults, options, .. } = &self.profile;
        let names = flavors.iter().duplicates().chain(options.iter().map(|option| &option.name).duplicates());
        let mut flaws = names.map(|name| format!("`{name}` is listed twice")).collect_vec();
        for (name, offer) in flavors.iter().zip(&self.offers) {
            let flaw = match offer {
                None => "is listed, and `find-offer` does not know it",
                Some(Offer { flavor, .. }) if flavor.name != *name => "has another name in its offer",
                Some(Offer { flavor, .. }) if flavor.cores == 0 || flavor.memory_mib == 0 => {
                    "has no cores or no memory"
                }
                Some(Offer { price: Some(_), .. }) if prices.is_none() => {
                    "has a price, and no `prices` give its currency"
                }
                Some(_) => continue,
            };
            flaws.push(format!("the flavor `{name}` {flaw}"));
        }
        if let Some(prices) = prices {
            if prices.currency.len() != 3 || !prices.currency.chars().all(|c| c.is_ascii_uppercase()) {
                flaws.push(format!("the currency `{}` is not a code such as EUR", prices.currency));
            }
            if !prices.date.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == prices.date) {
                flaws.push(format!("the prices' date `{}` is not YYYY-MM-DD", prices.date));
            }
        }
        for url in defaults.endpoint.iter().chain(defaults.s3.iter().map(|s3| &s3.endpoint)) {
            if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "https" | "http")) {
                flaws.push(format!("`{url}` is not an HTTP or HTTPS URL"));
            }
        }
        flaws.into_iter().map(Problem::new).collect()
    }

    /// The errors that the profile finds in its own defaults. Warnings do not count, as a profile may warn of any
    /// cluster.
    fn objections(&self) -> Result<Vec<Problem>, Problem> {
        let findings = self.provider.check(&self.request())?.into_iter().filter(|it| it.severity != Severity::Warning);
        Ok(findings.map(|finding| Problem { hint: finding.hint, ..Problem::new(finding.message) }).collect())
    }

    /// A request that uses only the flavor, zones and defaults that the profile itself gave.
    fn request(&self) -> CheckRequest {
        let Description { region, zones, capabilities, defaults, .. } = &self.profile;
        let disk = Disk { size_gib: DISK_GIB, volume_type: defaults.volume_type.clone() };
        let pool = |role: Role| PoolRequest {
            name: role.to_string(),
            role,
            count: 3,
            flavor: self.flavor.name.clone(),
            zones: zones.clone(),
            boot_volume: capabilities.volumes.then(|| disk.clone()),
            rke2_volume: None,
            data_volumes: Vec::new(),
            options: Options::new(),
            tags: Default::default(),
        };
        let pools = Role::ALL.map(pool).into();
        CheckRequest { region: region.clone(), subnet: None, firewalls: capabilities.firewalls, pools }
    }

    fn smallest_cluster(&self) -> Sample {
        Sample::new(&self.profile, &self.flavor, self.profile.defaults.image.as_deref().unwrap_or(ANY_IMAGE), 0)
    }

    /// Each standard shape, with a cluster of it if the cloud claims to have its parts.
    fn shapes(&self) -> impl Iterator<Item = (&'static str, Option<Sample>)> {
        let Description { capabilities: has, zones, defaults, .. } = &self.profile;
        let is_routed = has_private_network(*has) && has_public_address(*has);
        let three = || self.smallest_cluster().with_pools("count", 3.into());
        let spread = || if zones.is_empty() { three() } else { three().with_pools("zones", json!(zones)) };
        let can_place_volumes = has.volumes && !(has.zonal_volumes && zones.is_empty());
        [
            ("one server and one agent", Some(self.smallest_cluster())),
            ("three servers and three agents", Some(spread())),
            (
                "volumes for RKE2",
                can_place_volumes.then(|| spread().with_pools("rke2_volume", json!({ "size": DISK_GIB }))),
            ),
            (
                "a cluster with no security groups",
                (!has.public_machines).then(|| three().with("security_groups", false.into())),
            ),
            (
                "a public network",
                defaults.public_network.as_ref().map(|_| three().with("network", json!({ "public": true }))),
            ),
            ("a bastion", is_routed.then(|| three().with("bastion", three().machine()))),
            (
                "load balancers",
                (is_routed && (has.load_balancers || has.shared_addresses)).then(|| {
                    three()
                        .with("load_balancers", json!({ "api": has.load_balancers, "ingress": { "pools": ["agent"] } }))
                }),
            ),
        ]
        .into_iter()
    }

    fn plan(&self, sample: &Sample) -> Result<Plan, Findings> {
        plan::first_plan(&sample.read()?, self.provider, None, &Findings::default())
    }
}
