//! My Cloud, as a profile for rke2w's `openstack` driver. Each name and price is an example.

use rke2w_sdk::profile::{Capabilities, Limits};
use rke2w_sdk::table::Price::{Hourly, Monthly, Unknown};
use rke2w_sdk::table::{Region, Size, Table, Tabled};

pub struct Provider;

rke2w_sdk::export_profile!(Provider);

impl Tabled for Provider {
    const TABLE: Table = Table {
        title: "My Cloud",
        // With Keystone's URL as `endpoint`, a login need not name it.
        regions: &[Region { name: "RegionOne", endpoint: None, zones: &[] }],
        // Turn off what the cloud lacks: `Capabilities { buckets: false, ..Capabilities::FULL }`.
        capabilities: Capabilities::FULL,
        limits: Limits::OPENSTACK,
        image: "Ubuntu 24.04",
        external_network: Some("public"),
        public_network: None,
        flavors: &[
            Size { name: "small", cores: 2, memory_gib: 4, disk_gib: 0, gpus: 0, price: Hourly(0.02) },
            Size { name: "large", cores: 4, memory_gib: 16, disk_gib: 0, gpus: 0, price: Hourly(0.06) },
        ],
        volume_types: &[("standard", Monthly(0.10))],
        currency: "EUR",
        prices_date: "2026-01-01",
        address_price: Monthly(3.0),
        router_price: Monthly(0.0),
        load_balancer_price: Unknown,
    };
}

#[cfg(test)]
mod tests {
    use rke2w_sdk::Profile;

    use super::Provider;

    #[test]
    fn each_flavor_has_a_price() {
        for name in Provider::describe(None).flavors {
            assert!(Provider::find_offer(None, name.clone()).unwrap().price.is_some(), "{name}");
        }
    }
}
