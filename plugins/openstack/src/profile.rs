//! What holds for any OpenStack cloud. All else comes from the login and the live catalog.

use rke2w_sdk::Profile;
use rke2w_sdk::profile::{Capabilities, Defaults, Description, Finding, Limits, Offer, Request};

use crate::OpenStack;

/// Nova takes 65,535 characters of base64.
pub const USER_DATA_BYTES: u32 = 49_149;

impl Profile for OpenStack {
    fn describe(region: Option<String>) -> Description {
        Description {
            title: "OpenStack".into(),
            region,
            zones: Vec::new(),
            capabilities: Capabilities::FULL,
            defaults: Defaults {
                endpoint: None,
                image: None,
                external_network: None,
                public_network: None,
                api_load_balancer: false,
                s3: None,
                volume_type: None,
                dns_servers: Vec::new(),
                mtu: None,
            },
            // The least that a cloud takes, so that no plan which fits is refused.
            limits: Limits {
                user_data_bytes: USER_DATA_BYTES,
                interfaces_per_network: 1,
                interfaces_per_router: 1,
                rules_per_firewall: 2,
            },
            rate_limits: Vec::new(),
            prices: None,
            flavors: Vec::new(),
            options: Vec::new(),
        }
    }

    fn find_offer(_region: Option<String>, _flavor: String) -> Option<Offer> {
        None
    }

    fn check(_request: Request) -> Vec<Finding> {
        Vec::new()
    }
}
