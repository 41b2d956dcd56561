//! How an object says whose it is. Only the whole cluster ID decides, never a name.

use rke2w_sdk::resources::Owner;
use serde_json::{Value, json};

const CLUSTER: &str = "rke2w.cluster";
const KEY: &str = "rke2w.key";
const NAME: &str = "rke2w.name";

pub struct Marks(pub Owner);

/// A name that no other cluster has, for the add-ons to mark their own objects with.
pub fn unique_name(owner: &Owner) -> String {
    format!("{}-{}", owner.cluster_name, owner.cluster_id)
}

impl Marks {
    /// The name that people see in the cloud's console.
    pub fn name(&self, key: &str) -> String {
        let prefix = format!("{}-", self.0.cluster_name);
        format!("{prefix}{}", key.strip_prefix(&prefix).unwrap_or(key))
    }

    /// For Neutron.
    pub fn description(&self, key: &str) -> String {
        format!("{}{key} name={}", self.description_start(), self.0.cluster_name)
    }

    pub fn key_in_description(&self, description: &str) -> Option<String> {
        let rest = description.strip_prefix(&self.description_start())?;
        rest.split(' ').next().map(str::to_owned)
    }

    fn description_start(&self) -> String {
        format!("rke2w cluster={} key=", self.0.cluster_id)
    }

    /// For servers and volumes.
    pub fn metadata(&self, key: &str) -> Value {
        json!({CLUSTER: self.0.cluster_id, KEY: key, NAME: self.0.cluster_name})
    }

    pub fn key_in_metadata<'a>(&self, metadata: &'a Value) -> Option<&'a str> {
        let is_ours = metadata[CLUSTER] == self.0.cluster_id;
        metadata[KEY].as_str().filter(|_| is_ours)
    }

    /// What Cinder narrows a listing by.
    pub fn metadata_filter(&self) -> String {
        json!({CLUSTER: self.0.cluster_id}).to_string()
    }

    /// What Nova narrows a listing by.
    pub fn tag(&self) -> String {
        format!("rke2w-{}", self.0.cluster_id)
    }

    /// For what has nothing but a name. No key holds an underscore.
    pub fn marked_name(&self, key: &str) -> String {
        format!("{}_{key}_{}", self.0.cluster_name, self.tag())
    }

    pub fn key_in_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let mut parts = name.rsplit('_');
        parts.next().filter(|&tag| tag == self.tag())?;
        parts.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(name: &str, id: &str) -> Marks {
        Marks(Owner { cluster_id: id.into(), cluster_name: name.into() })
    }

    #[test]
    fn only_the_cluster_id_decides() {
        let ours = marks("demo", "aaaaaaaaaaaa");
        for (writer, key) in [
            (marks("demo", "aaaaaaaaaaaa"), Some("vip")),
            (marks("renamed", "aaaaaaaaaaaa"), Some("vip")),
            (marks("demo", "bbbbbbbbbbbb"), None),
            (marks("demo", "aaaaaaaaaaaa2"), None),
        ] {
            assert_eq!(ours.key_in_description(&writer.description("vip")).as_deref(), key);
            assert_eq!(ours.key_in_metadata(&writer.metadata("vip")), key);
            assert_eq!(ours.key_in_name(&writer.marked_name("vip")), key);
        }
    }

    #[test]
    fn a_name_starts_with_the_clusters_once() {
        let marks = marks("demo", "aaaaaaaaaaaa");
        assert_eq!(marks.name("nodes"), "demo-nodes");
        assert_eq!(marks.name("demo-server-1"), "demo-server-1");
        assert_eq!(marks.name("demon"), "demo-demon");
    }
}
