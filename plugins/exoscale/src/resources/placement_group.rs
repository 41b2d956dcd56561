//! An anti-affinity group. It is always strict, so `prefer-apart` is only noted in its description.

use rke2w_sdk::resources::{Placement, Resource, Spec};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::{Cluster, labels};

pub const PATH: &str = "/anti-affinity-group";
const PLACEMENTS: [(Placement, &str); 2] = [(Placement::Apart, "apart"), (Placement::PreferApart, "prefer-apart")];

#[derive(Deserialize)]
struct Group {
    id: String,
    #[serde(default)]
    description: String,
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let own = |Group { id, description }| {
        let (key, word) = labels::words_in(&description, &cluster.owner)?.split_once(' ')?;
        let (placement, _) = PLACEMENTS.into_iter().find(|(_, known)| *known == word)?;
        Some(Resource::ready(id, key, Spec::PlacementGroup(placement)))
    };
    Ok(cluster.api.list(PATH, "anti-affinity-groups")?.into_iter().filter_map(own).collect())
}

pub fn create(cluster: &Cluster, key: &str, placement: Placement) -> Result<Resource> {
    let known = PLACEMENTS.into_iter().find(|(known, _)| *known == placement);
    let (_, word) = known.ok_or_else(|| Error::unsupported("keeping machines on one host"))?;
    let body = json!({ "name": cluster.name(key), "description": labels::description(&cluster.owner, &format!("{key} {word}")) });
    Ok(Resource::ready(cluster.api.create(PATH, body)?, key, Spec::PlacementGroup(placement)))
}
