//! A security group. It filters only its members' public side.

use rke2w_sdk::Result;
use rke2w_sdk::resources::{Resource, Spec};
use serde::Deserialize;
use serde_json::json;

use super::rule_set::GroupRule;
use super::{Cluster, labels};
use crate::api::Api;

pub const PATH: &str = "/security-group";

#[derive(Deserialize)]
pub struct Group {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    pub rules: Vec<GroupRule>,
}

pub fn all(api: &Api) -> Result<Vec<Group>> {
    api.list(PATH, "security-groups")
}

/// The cluster's security groups, each with its key.
pub fn owned(cluster: &Cluster) -> Result<Vec<(String, Group)>> {
    let own = |group: Group| Some((labels::words_in(&group.description, &cluster.owner)?.to_owned(), group));
    Ok(all(&cluster.api)?.into_iter().filter_map(own).collect())
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    Ok(owned(cluster)?.into_iter().map(|(key, group)| Resource::ready(group.id, &key, Spec::Firewall)).collect())
}

pub fn find(api: &Api, name: &str) -> Result<Vec<Resource>> {
    let matches = all(api)?.into_iter().filter(|group| group.id == name || group.name == name);
    Ok(matches.map(|group| Resource::ready(group.id, &group.name, Spec::Firewall)).collect())
}

pub fn create(cluster: &Cluster, key: &str) -> Result<Resource> {
    let body = json!({ "name": cluster.name(key), "description": labels::description(&cluster.owner, key) });
    Ok(Resource::ready(cluster.api.create(PATH, body)?, key, Spec::Firewall))
}
