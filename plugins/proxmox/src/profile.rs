//! What is known about any Proxmox without logging in.

use std::collections::BTreeMap;
use std::slice;

use rke2w_sdk::profile::{
    Capabilities, Defaults, Description, Finding, Limits, Offer, PoolRequest, RateLimit, Request, Severity, Subject,
};
use rke2w_sdk::types::FlavorAccess;
use rke2w_sdk::{Error, Profile};

use crate::options::{self, Options};
use crate::{Proxmox, flavor, marks, task};

impl Profile for Proxmox {
    fn describe(region: Option<String>) -> Description {
        Description {
            title: "Proxmox VE".into(),
            region,
            zones: Vec::new(),
            // A zone is a host, and most disks are on one.
            capabilities: Capabilities { volumes: true, zonal_volumes: true, ..Capabilities::NONE },
            defaults: Defaults::NONE,
            limits: Limits {
                // A cloud-init image could hold more, but a driver's request is limited in size.
                user_data_bytes: 1 << 20,
                interfaces_per_network: 0,
                interfaces_per_router: 0,
                rules_per_firewall: 0,
            },
            rate_limits: vec![RateLimit { service: task::SERVICE.into(), requests: 8, period_seconds: 1 }],
            prices: None,
            flavors: flavor::COMMON.map(Into::into).into(),
            options: options::declarations(),
        }
    }

    fn find_offer(_region: Option<String>, flavor: String) -> Option<Offer> {
        Some(Offer { flavor: flavor::parse(&flavor).ok()?, access: FlavorAccess::Open, price: None })
    }

    fn check(request: Request) -> Vec<Finding> {
        let no_storage = Finding::new(
            Severity::Warning,
            Subject::Cluster,
            "rke2w installs no storage driver on Proxmox VE, so PersistentVolumeClaims stay pending",
            "list one under `manifests`, such as Longhorn on the pools' `data_volumes`",
        );
        request.pools.iter().flat_map(flaws).chain(too_few_ids(&request.pools)).chain([no_storage]).collect()
    }
}

fn flaws(pool: &PoolRequest) -> Vec<Finding> {
    let name = || pool.name.clone();
    let mut flaws = Vec::from_iter(flavor::parse(&pool.flavor).err().map(|error| (Subject::Flavor(name()), error)));
    for option in &pool.options {
        let subject = Subject::ProviderOption((name(), option.name.clone()));
        flaws.extend(Options::read(slice::from_ref(option)).err().map(|error| (subject, error)));
    }
    for tag in pool.tags.iter().filter(|tag| !is_tag(tag)) {
        let hint = format!("use a-z, 0-9 and _, then also + . and -, and do not start with `{}`", marks::PREFIX);
        flaws.push((Subject::Tags(name()), Error::invalid(format!("`{tag}` cannot be a VM's tag")).with_hint(hint)));
    }
    let finding =
        |(subject, Error { message, hint, .. })| Finding { severity: Severity::Error, subject, message, hint };
    flaws.into_iter().map(finding).collect()
}

/// Only a warning, as VMs that exist keep their IDs when the range changes.
fn too_few_ids(pools: &[PoolRequest]) -> impl Iterator<Item = Finding> {
    let mut demand = BTreeMap::new();
    for pool in pools {
        if let Ok(options) = Options::read(&pool.options) {
            demand.entry(options.vm_ids.into_inner()).or_insert((&pool.name, 0)).1 += pool.count;
        }
    }
    demand.into_iter().filter(|((first, last), (_, needed))| *needed > last - first + 1).map(
        |((first, last), (pool, needed))| {
            let subject = Subject::ProviderOption((pool.clone(), "vm_ids".into()));
            let message = format!("the IDs from {first} to {last} are too few for {needed} new VMs");
            Finding::new(Severity::Warning, subject, message, "widen `provider_options.vm_ids`")
        },
    )
}

/// Capitals are refused, because by default Proxmox turns them to lower case, and the tag would never be listed as
/// written.
fn is_tag(tag: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    tag.starts_with(is_plain)
        && tag.chars().all(|c| is_plain(c) || "+.-".contains(c))
        && !tag.starts_with(marks::PREFIX)
}
