//! A network interface, which reserves a machine's address before the machine exists.

use rke2w_sdk::resources::{InterfaceSpec, Owner, Resource, Spec};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use crate::api::Api;

pub const PATH: &str = "/interfaces";

#[derive(Deserialize)]
struct Interface {
    id: String,
    cluster: Option<String>,
    key: Option<String>,
    network: String,
    address: String,
}

impl Interface {
    fn into_resource(self) -> Resource {
        let spec = InterfaceSpec {
            network: self.network,
            address: Some(self.address),
            filtered: false,
            firewalls: Vec::new(),
            shared_addresses: Vec::new(),
        };
        Resource::ready(self.id, &self.key.unwrap_or_default(), Spec::Interface(spec))
    }
}

pub fn list(api: &Api, owner: &Owner) -> Result<Vec<Resource>> {
    let own = api.list::<Interface>(PATH)?.into_iter().filter(|it| it.cluster.as_ref() == Some(&owner.cluster_id));
    Ok(own.map(Interface::into_resource).collect())
}

pub fn create(api: &Api, owner: &Owner, key: &str, spec: &InterfaceSpec) -> Result<Resource> {
    if spec.filtered || spec.address.is_some() {
        return Err(Error::unsupported("filtering and chosen addresses"));
    }
    let body = json!({ "cluster": owner.cluster_id, "key": key, "network": spec.network });
    api.call("POST", PATH, Some(body)).map(Interface::into_resource)
}
