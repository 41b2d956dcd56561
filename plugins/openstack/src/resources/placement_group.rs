//! Nova's server groups.

use rke2w_sdk::Result;
use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Placement, Resource, Spec};
use serde::Deserialize;
use serde_json::json;

use super::{Cluster, Created, ready};
use crate::api::Service;

const PATH: &str = "/os-server-groups";

#[derive(Deserialize)]
struct Group {
    id: String,
    name: String,
    policy: String,
}

fn policy(placement: Placement) -> &'static str {
    match placement {
        Placement::PreferApart => "soft-anti-affinity",
        Placement::Apart => "anti-affinity",
        Placement::PreferTogether => "soft-affinity",
        Placement::Together => "affinity",
    }
}

fn placement(policy: &str) -> Placement {
    match policy {
        "anti-affinity" => Placement::Apart,
        "soft-affinity" => Placement::PreferTogether,
        "affinity" => Placement::Together,
        _ => Placement::PreferApart,
    }
}

pub fn list(Cluster { api, marks }: &Cluster) -> Result<Vec<Resource>> {
    let call = api.call(Service::Compute, "list server groups");
    let groups: Vec<Group> = call.list_by_offset(PATH, "server_groups")?;
    let own = |Group { id, name, policy }| {
        Some(ready(id, marks.key_in_name(&name)?, Spec::PlacementGroup(placement(&policy))))
    };
    Ok(groups.into_iter().filter_map(own).collect())
}

pub fn create(cluster: &Cluster, key: &str, placement: Placement) -> Result<Resource> {
    let body = json!({"server_group": {
        "name": cluster.marks.marked_name(key),
        "policy": policy(placement),
    }});
    let call = cluster.call(Service::Compute, "create the server group", key);
    let Created { id } = call.post(PATH, body)?.field("server_group")?;
    Ok(ready(id, key, Spec::PlacementGroup(placement)))
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let call = cluster.call(Service::Compute, "delete the server group", &current.key);
    call.delete(&format!("{PATH}/{}", current.id))?;
    Ok(Deletion::Done)
}
