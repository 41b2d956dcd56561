//! The clusters that a provider is tried with.

use std::path::Path;

use rke2w_core::cloud::{Capabilities, Description, Flavor};
use rke2w_core::problem::Findings;
use rke2w_core::spec::{self, Cluster, Depth, InMemory};
use serde_json::{Value, json};

pub const CLUSTER_NAME: &str = "conformance";
pub const DISK_GIB: u32 = 10;
const ANY_NETWORK: &str = "any";

/// A `cluster.yaml`. It starts as the least that the cloud allows: one server and one agent.
#[derive(Clone)]
pub struct Sample(Value);

impl Sample {
    /// `root_gib` is the least that the image needs.
    pub fn new(profile: &Description, flavor: &Flavor, image: &str, root_gib: u32) -> Self {
        let pools = |name| json!([{ "name": name, "count": 1, "flavor": flavor.name }]);
        let mut sample = Self(json!({
            "name": CLUSTER_NAME,
            "image": image,
            // A range for documentation, which admits nobody.
            "access": { "ssh": ["192.0.2.0/24"] },
            "servers": pools("server"),
            "agents": pools("agent"),
        }));
        if let Some(region) = &profile.region {
            sample = sample.with("region", json!(region));
        }
        if flavor.disk_gib < root_gib.max(1) && profile.capabilities.volumes {
            sample = sample.with_pools("boot_volume", json!({ "size": root_gib.max(DISK_GIB) }));
        }
        match (has_private_network(profile.capabilities), has_public_address(profile.capabilities)) {
            (true, true) => sample,
            (true, false) => sample.with("network", json!({ "floating_ip": false })),
            (false, _) if profile.capabilities.needs_static_addresses() => sample.on_network(ANY_NETWORK),
            (false, _) => sample.with("network", json!({ "public": true })),
        }
    }

    /// With addresses from a range for documentation, so that its machines reach nobody.
    pub fn on_network(self, name: &str) -> Self {
        let network = json!({
            "existing": { "network": name, "subnet": "203.0.113.0/24" },
            "addresses": ["203.0.113.10-203.0.113.29"],
            "gateway": "203.0.113.1",
            "dns_servers": ["203.0.113.1"],
        });
        self.with("network", network)
    }

    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.0[key] = value;
        self
    }

    pub fn with_pools(mut self, key: &str, value: Value) -> Self {
        for role in ["servers", "agents"] {
            self.0[role][0][key] = value.clone();
        }
        self
    }

    /// The machine of a pool, for a bastion.
    pub fn machine(&self) -> Value {
        let pool = self.0["agents"][0].as_object().into_iter().flatten();
        pool.filter(|(key, _)| ["flavor", "boot_volume"].contains(&key.as_str())).map(|(k, v)| (k, v.clone())).collect()
    }

    pub fn read(&self) -> Result<Cluster, Findings> {
        let mut findings = Findings::default();
        let cluster = spec::load(
            Path::new("sample.json"),
            Depth::FileOnly,
            &InMemory(&[("sample.json", &format!("{:#}", self.0))]),
            &mut findings,
        );
        cluster.filter(|_| findings.errors.is_empty()).ok_or(findings)
    }
}

pub fn has_private_network(has: Capabilities) -> bool {
    has.networks && (has.routers || has.public_machines)
}

/// Whether the cloud can give the API a public address.
pub fn has_public_address(has: Capabilities) -> bool {
    if has.public_machines { has.shared_addresses } else { has.floating_addresses }
}

/// The smallest flavor that has no GPU and can boot on this cloud, or else the smallest of all.
pub fn smallest<'a>(flavors: impl Iterator<Item = &'a Flavor>, has: Capabilities) -> Option<&'a Flavor> {
    flavors
        .min_by_key(|it| (it.gpus.unwrap_or(0), it.disk_gib == 0 && !has.volumes, it.cores, it.memory_mib, it.disk_gib))
}
