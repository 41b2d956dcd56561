//! Finds the clusters with a given name, for a user whose state is lost.

use std::collections::BTreeSet;

use rke2w_sdk::Result;

use super::{Object, address, firewall, interface, marks, network};
use crate::api::{Api, Service};

/// Servers need not be listed: every machine has a port, and is deleted before that port.
pub fn list(api: &Api, name: &str) -> Result<Vec<String>> {
    let mut ids = BTreeSet::new();
    for collection in [&network::NETWORKS, &interface::PORTS, &firewall::GROUPS, &address::FLOATING_IPS] {
        let objects: Vec<Object> = collection.having(api, &[("project_id", &api.session.project_id)])?;
        let descriptions = objects.iter().filter_map(|object| object.description.as_deref());
        ids.extend(descriptions.filter_map(|it| marks::cluster_in_description(it, name)).map(str::to_owned));
    }
    // An object store that is down or closed to this login must not prevent creating a cluster.
    let buckets = api.call(Service::ObjectStore, "list containers").list_names().unwrap_or_default();
    ids.extend(buckets.iter().filter_map(|bucket| marks::cluster_in_bucket_name(bucket, name)));
    Ok(ids.into_iter().collect())
}
