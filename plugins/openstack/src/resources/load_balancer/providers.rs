//! Octavia's providers. Which one is the cloud's default cannot be read.

use rke2w_sdk::Result;

use crate::api::{Api, Named, Service};

pub const OVN: &str = "ovn";
/// The names that the amphora provider may have. The first is the cloud controller's default.
const AMPHORA: [&str; 3] = ["amphora", "amphorav2", "octavia"];

pub struct Providers(Vec<String>);

impl Providers {
    pub fn read(api: &Api) -> Result<Self> {
        let call = api.call(Service::LoadBalancer, "list the providers of load balancers");
        let listed: Vec<Named> = call.list("/lbaas/providers", "providers")?;
        Ok(Self(listed.into_iter().map(|provider| provider.name).collect()))
    }

    pub fn has_ovn(&self) -> bool {
        self.0.iter().any(|name| name == OVN)
    }

    pub fn has_only_ovn(&self) -> bool {
        self.best() == Some(OVN)
    }

    /// The provider to name for rke2w's own load balancers, where the cloud's default could be OVN.
    pub fn for_own(&self) -> Option<&str> {
        self.best().filter(|name| self.has_ovn() && *name != OVN)
    }

    /// The provider to name for the cloud controller, where its default does not exist.
    pub fn for_controller(&self) -> Option<&str> {
        self.best().filter(|name| *name != AMPHORA[0])
    }

    /// Amphora, or else a vendor's, or else OVN, which can do least.
    fn best(&self) -> Option<&str> {
        let rank = |name: &&str| (*name == OVN, AMPHORA.iter().position(|it| it == name).unwrap_or(AMPHORA.len()));
        self.0.iter().map(String::as_str).min_by_key(rank)
    }
}
