//! Neutron's security groups, without their rules.

use rke2w_sdk::Result;
use rke2w_sdk::resources::{Resource, Spec};
use serde::Deserialize;
use serde_json::json;

use super::rule_set::GroupRule;
use super::{Cluster, Collection, Created, Described, ready};
use crate::api::{Api, Service};

pub const GROUPS: Collection =
    Collection { path: "/security-groups", member: "security_groups", noun: "security group" };

#[derive(Deserialize)]
pub struct Group {
    pub id: String,
    #[serde(default)]
    name: String,
    description: Option<String>,
    pub security_group_rules: Vec<GroupRule>,
}

impl Described for Group {
    fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let groups = cluster.list_in_neutron::<Group>(&GROUPS)?.into_iter();
    Ok(groups.map(|(key, group)| ready(group.id, &key, Spec::Firewall)).collect())
}

pub fn find(api: &Api, name: &str) -> Result<Vec<Resource>> {
    let groups: Vec<Group> = GROUPS.called(api, &[("project_id", &api.session.project_id)], name)?;
    Ok(groups.into_iter().map(|group| ready(group.id, &group.name, Spec::Firewall)).collect())
}

pub fn create(cluster: &Cluster, key: &str) -> Result<Resource> {
    let body = json!({"security_group": {
        "name": cluster.marks.name(key),
        "description": cluster.marks.description(key),
    }});
    let call = cluster.call(Service::Network, "create the security group", key);
    let Created { id } = call.post(GROUPS.path, body)?.field("security_group")?;
    Ok(ready(id, key, Spec::Firewall))
}
