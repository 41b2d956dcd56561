//! What is known about the cloud without logging in. Each name and price is an example.

use rke2w_sdk::profile::{Capabilities, Limits};
use rke2w_sdk::table::Price::{Hourly, Monthly, Unknown};
use rke2w_sdk::table::{Region, Size, Table, Tabled};

impl Tabled for crate::Provider {
    const TABLE: Table = Table {
        title: "My Cloud",
        // With the API's URL as `endpoint`, a login need not name it.
        regions: &[Region { name: "north", endpoint: None, zones: &[] }],
        // List only what the driver can create.
        capabilities: Capabilities { interfaces: true, ..Capabilities::NONE },
        limits: Limits {
            user_data_bytes: 32 * 1024,
            interfaces_per_network: 0,
            interfaces_per_router: 0,
            rules_per_firewall: 0,
        },
        image: "Ubuntu 24.04",
        external_network: None,
        public_network: Some("public"),
        flavors: &[
            Size { name: "small", cores: 2, memory_gib: 4, disk_gib: 40, gpus: 0, price: Hourly(0.02) },
            Size { name: "large", cores: 4, memory_gib: 16, disk_gib: 80, gpus: 0, price: Hourly(0.06) },
        ],
        volume_types: &[],
        currency: "EUR",
        prices_date: "2026-01-01",
        address_price: Monthly(3.0),
        router_price: Unknown,
        load_balancer_price: Unknown,
    };
}
