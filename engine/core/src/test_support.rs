//! What this crate's tests share: a stand-in for a provider, and a source of numbers that only look random.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::cloud::*;
use crate::problem::Problem;
use crate::random::Random;

/// A cloud with routers, floating IPs and volumes, and one add-on. `rke2w-host` tests the real providers.
pub struct SampleProfile;

pub const IMAGE: &str = "Ubuntu 24.04";

/// Any name is a flavor. One with `disk0` in it has no disk.
pub fn flavor(name: &str) -> Flavor {
    let disk_gib = if name.contains("disk0") { 0 } else { 20 };
    Flavor { name: name.to_owned(), cores: 2, memory_mib: 4096, disk_gib, gpus: name.contains("nv").then_some(1) }
}

impl Profile for SampleProfile {
    fn describe(&self, _: Option<&str>) -> Result<Description, Problem> {
        Ok(Description {
            title: "Sample".into(),
            region: Some("here".into()),
            zones: ["a", "b", "c"].map(String::from).into(),
            capabilities: Capabilities {
                networks: true,
                routers: true,
                firewalls: true,
                floating_addresses: true,
                interfaces: true,
                volumes: true,
                zonal_volumes: false,
                placement_groups: true,
                load_balancers: true,
                buckets: true,
                credentials: true,
                public_machines: false,
                shared_addresses: false,
                affinity: true,
                fixed_disks: false,
                key_pairs: true,
            },
            defaults: Defaults {
                image: Some(IMAGE.into()),
                external_network: Some("public".into()),
                ..Defaults::default()
            },
            limits: Limits {
                user_data_bytes: 48_000,
                interfaces_per_network: 1,
                interfaces_per_router: 1,
                rules_per_firewall: 2,
            },
            rate_limits: Vec::new(),
            prices: None,
            flavors: Vec::new(),
            options: Vec::new(),
        })
    }

    fn find_offer(&self, _: Option<&str>, name: &str) -> Result<Option<Offer>, Problem> {
        Ok(Some(Offer { flavor: flavor(name), access: FlavorAccess::Open, price: None }))
    }

    fn check(&self, _: &CheckRequest) -> Result<Vec<Finding>, Problem> {
        Ok(Vec::new())
    }

    fn check_tags(&self, _: &BTreeSet<String>, _: &BTreeMap<String, String>) -> Result<Result<(), Problem>, Problem> {
        Ok(Ok(()))
    }

    fn supply_addons(&self, _: &AddonContext) -> Result<Addons, Problem> {
        let chart = |name: &str| Chart {
            release: name.to_owned(),
            repository: "https://charts.example".into(),
            name: name.to_owned(),
            version: "1.0.0".into(),
            bootstrap: false,
            values: serde_json::json!({}),
        };
        Ok(Addons {
            cloud_controller: true,
            charts: vec![chart("sample-controller"), chart("sample-csi")],
            ..Addons::default()
        })
    }
}

/// The hashes of 0, 1, 2 and so on.
#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Random for Counter {
    fn bytes(&self) -> Result<[u8; 32], Problem> {
        Ok(Sha256::digest(self.0.replace(self.0.get() + 1).to_le_bytes()).into())
    }
}
