//! Finds the region's services in a token's catalog.

use rke2w_sdk::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Account;
use crate::api::{AddonsView, Service};

/// What a login says about where one service is.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Choice {
    pub is_off: bool,
    /// A URL to use in place of the catalog's.
    pub url: Option<String>,
    /// The interfaces to use in place of the login's, the preferred one first.
    pub interfaces: Option<Vec<String>>,
    pub service_type: Option<String>,
    pub service_name: Option<String>,
    pub region: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Catalog(Vec<Entry>);

/// Keystone lets a service have no type, no name or no endpoint. Such a one must not spoil the catalog.
#[derive(Deserialize)]
struct Entry {
    r#type: Option<String>,
    name: Option<String>,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        let region = self.region_id.as_ref().or(self.region.as_ref());
        region.map_or("", String::as_str)
    }
}

impl Account {
    fn choice(&self, service: Service) -> Choice {
        self.choices.iter().find(|(its, _)| *its == service).map(|(_, choice)| choice.clone()).unwrap_or_default()
    }
}

impl Catalog {
    /// A service's endpoints in all regions, the preferred ones first.
    fn endpoints(&self, service: Service, choice: &Choice, interfaces: &[String]) -> Vec<&Endpoint> {
        let types = choice.service_type.as_deref().map_or_else(|| types(service).to_vec(), |own| vec![own]);
        let mut found = Vec::new();
        for service_type in types {
            let is_meant = |entry: &&Entry| {
                entry.r#type.as_deref() == Some(service_type)
                    && (choice.service_name.is_none() || entry.name == choice.service_name)
            };
            for interface in choice.interfaces.as_deref().unwrap_or(interfaces) {
                let endpoints = self.0.iter().filter(is_meant).flat_map(|entry| &entry.endpoints);
                found.extend(endpoints.filter(|endpoint| endpoint.interface == *interface));
            }
        }
        found
    }

    pub fn pick_region(&self, account: &Account) -> Result<&str> {
        let choice = account.choice(Service::Compute);
        let mut regions = Vec::new();
        for endpoint in self.endpoints(Service::Compute, &choice, &account.interfaces) {
            if !regions.contains(&endpoint.region()) {
                regions.push(endpoint.region());
            }
        }
        let wanted = account.region.as_ref().or(account.default_region.as_ref());
        let found = (regions.iter()).find(|&&region| wanted.is_some_and(|it| it == region));
        let names = regions.join(", ");
        let message = match (found, &account.region, &*regions) {
            (Some(region), ..) | (None, None, [region]) => return Ok(region),
            (None, _, []) => {
                let interfaces = choice.interfaces.as_ref().unwrap_or(&account.interfaces).join(" or ");
                return Err(Error::invalid(format!("the project's catalog has no {interfaces} endpoint for compute"))
                    .with_hint("check the login's `interface` and `compute_*`, and that the project has a region"));
            }
            (None, Some(wanted), _) => {
                format!("the region \"{wanted}\" has no compute service; the catalog has: {names}")
            }
            (None, None, _) => format!("the project has several regions: {names}"),
        };
        Err(Error::invalid(message).with_hint("set `region` in the cluster's file to one of them"))
    }

    /// The service's URL with its API's version, if the login has that service in the region.
    pub fn url(&self, service: Service, account: &Account, region: &str, project: &str, user: &str) -> Option<String> {
        let choice = account.choice(service);
        let url = match &choice.url {
            // rke2w cannot do without Keystone.
            _ if choice.is_off && service != Service::Identity => return None,
            Some(url) => {
                let url = url.replace("%(project_id)s", project).replace("%(user_id)s", user);
                // Before its version 3.67, Cinder needs the project in the path.
                if service == Service::Volume && url.ends_with("/v3") { format!("{url}/{project}") } else { url }
            }
            None => {
                let endpoints = self.endpoints(service, &choice, &account.interfaces);
                let within = |region: &str| endpoints.iter().find(|endpoint| endpoint.region() == region);
                let region = choice.region.as_deref().unwrap_or(region);
                // At OVHcloud the regions `GRA7` and `GRA11` share the Swift of `GRA`.
                let site = region.trim_end_matches(|it: char| it.is_ascii_digit() && service == Service::ObjectStore);
                within(region).or_else(|| within(site))?.url.trim_end_matches('/').to_owned()
            }
        };
        Some(match service {
            Service::Identity => versioned(&url, "v3"),
            Service::Compute => versioned(&url, "v2.1"),
            Service::Network => versioned(&url, "v2.0"),
            Service::Image | Service::LoadBalancer => versioned(&url, "v2"),
            Service::Volume => versioned(&url, &format!("v3/{project}")),
            Service::ObjectStore => url,
        })
    }

    /// The add-ons take one interface for all services, and no other choice. So they get the first on which the catalog
    /// has all of `used`.
    pub fn addons_view(&self, account: &Account, region: &str, used: &[Service]) -> AddonsView {
        let has = |service, interface: &String| {
            let endpoints = self.endpoints(service, &Choice::default(), std::slice::from_ref(interface));
            endpoints.iter().any(|endpoint| endpoint.region() == region)
        };
        let candidates = [&account.interfaces[..], &["public".to_owned(), "internal".to_owned()]].concat();
        let with_all = |services: &[Service]| candidates.iter().find(|it| services.iter().all(|&one| has(one, it)));
        let interface = with_all(used).or(with_all(&[Service::Compute])).unwrap_or(&candidates[0]);
        AddonsView { interface: interface.clone(), has_load_balancers: has(Service::LoadBalancer, interface) }
    }
}

/// The types that a service may have in a catalog, the preferred one first.
fn types(service: Service) -> &'static [&'static str] {
    match service {
        // The auth URL serves, as it is known to be reachable.
        Service::Identity => &[],
        Service::Compute => &["compute"],
        Service::Network => &["network"],
        Service::Volume => &["volumev3", "block-storage", "block-store", "volume"],
        Service::Image => &["image"],
        Service::LoadBalancer => &["load-balancer"],
        Service::ObjectStore => &["object-store"],
    }
}

/// Adds the API's version to a URL that has none.
fn versioned(url: &str, version: &str) -> String {
    let is_version = |segment: &str| {
        (segment.strip_prefix('v'))
            .is_some_and(|number| !number.is_empty() && number.bytes().all(|it| it.is_ascii_digit() || it == b'.'))
    };
    // Split at `/`, a URL starts with the scheme, an empty part, and the host.
    if url.split('/').skip(3).any(is_version) { url.to_owned() } else { format!("{url}/{version}") }
}
