//! Finds the identity behind an API key.

use rke2w_sdk::Result;
use rke2w_sdk::driver::{Delegation, Identity, Services};

use crate::api::Api;
use crate::resources::firewall;

pub fn identify(api: &Api) -> Result<Identity> {
    let access = &api.access;
    // Each organization has a group named `default`. Its ID identifies the organization, and reading it needs no
    // permission beyond `compute`.
    let default_group = firewall::all(api)?.into_iter().find(|group| group.name == "default");
    Ok(Identity {
        user_id: access.key.clone(),
        user_name: access.key.clone(),
        project_id: default_group.map(|group| group.id).unwrap_or_default(),
        project_name: access.account.clone().unwrap_or_else(|| "Exoscale organization".to_owned()),
        region: access.zone.clone(),
        endpoint: format!("{}/v2", access.origin),
        delegation: Delegation::Create,
        services: Services { volumes: true, load_balancers: false, buckets: false },
    })
}
