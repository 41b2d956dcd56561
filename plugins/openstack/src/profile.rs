//! What is true of any OpenStack cloud. Everything else comes from the login and the live catalog.

use rke2w_sdk::Profile;
use rke2w_sdk::profile::{Capabilities, Defaults, Description, Finding, Limits, Offer, Request};

use crate::OpenStack;

pub const USER_DATA_BYTES: u32 = Limits::OPENSTACK.user_data_bytes;

impl Profile for OpenStack {
    fn describe(region: Option<String>) -> Description {
        Description {
            title: "OpenStack".into(),
            region,
            zones: Vec::new(),
            capabilities: Capabilities::FULL,
            defaults: Defaults::NONE,
            limits: Limits::OPENSTACK,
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
