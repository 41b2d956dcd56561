//! The marks that record which cluster owns an object. Only the complete cluster ID decides ownership, never a name.

use rke2w_sdk::resources::Owner;
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};

const CLUSTER: &str = "rke2w.cluster";
const KEY: &str = "rke2w.key";
const NAME: &str = "rke2w.name";
/// The metadata key for the idempotency key of a server's last rebuild.
pub const REBUILD: &str = "rke2w.rebuild";
/// The metadata key for the flavor or size that was asked for. Without it, a resize that the cloud rolled back would
/// leave no trace.
pub const RESIZE: &str = "rke2w.resize";
const CLUSTER_HEADER: &str = "x-container-meta-rke2w-cluster";
const KEY_HEADER: &str = "x-container-meta-rke2w-key";
const NAME_HEADER: &str = "x-container-meta-rke2w-name";
const LONGEST_BUCKET_NAME: usize = 63;

pub struct Marks(pub Owner);

/// A name that no other cluster has, for the add-ons to mark their own objects with.
pub fn unique_name(owner: &Owner) -> String {
    format!("{}-{}", owner.cluster_name, owner.cluster_id)
}

/// The cluster ID in a description, if a cluster with this name wrote it.
pub fn cluster_in_description<'a>(description: &'a str, name: &str) -> Option<&'a str> {
    let (id, rest) = description.strip_prefix("rke2w cluster=")?.split_once(' ')?;
    rest.split(' ').any(|word| word.strip_prefix("name=") == Some(name)).then_some(id)
}

/// The cluster ID at the end of a bucket's name, if a cluster with this name would give its bucket that name.
pub fn cluster_in_bucket_name(bucket: &str, name: &str) -> Option<String> {
    let mut words = bucket.rsplit('-');
    let (id, key) = (words.next()?, words.next()?);
    let marks = Marks(Owner { cluster_id: id.to_owned(), cluster_name: name.to_owned() });
    (Marks::could_be_tag(&marks.tag()) && marks.bucket_name(key).ok()? == bucket).then_some(marks.0.cluster_id)
}

impl Marks {
    /// The name that people see in the cloud's console.
    pub fn name(&self, key: &str) -> String {
        let prefix = format!("{}-", self.0.cluster_name);
        format!("{prefix}{}", key.strip_prefix(&prefix).unwrap_or(key))
    }

    /// The mark for Neutron's and Octavia's objects.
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

    /// The mark for servers and volumes.
    pub fn metadata(&self, key: &str) -> Value {
        json!({CLUSTER: self.0.cluster_id, KEY: key, NAME: self.0.cluster_name})
    }

    pub fn key_in_metadata<'a>(&self, metadata: &'a Value) -> Option<&'a str> {
        let is_ours = metadata[CLUSTER] == self.0.cluster_id;
        metadata[KEY].as_str().filter(|_| is_ours)
    }

    pub fn is_metadata_key(name: &str) -> bool {
        name.starts_with("rke2w.")
    }

    /// The filter that narrows Cinder's listing to this cluster.
    pub fn metadata_filter(&self) -> String {
        json!({CLUSTER: self.0.cluster_id}).to_string()
    }

    /// The tag that narrows Nova's listing to this cluster.
    pub fn tag(&self) -> String {
        format!("rke2w-{}", self.0.cluster_id)
    }

    /// Whether `tag` has the form of some cluster's [`Self::tag`].
    pub fn could_be_tag(tag: &str) -> bool {
        tag.strip_prefix("rke2w-").is_some_and(|id| id.len() == 12 && id.bytes().all(|it| it.is_ascii_hexdigit()))
    }

    /// The mark for objects that have only a name. No key holds an underscore.
    pub fn marked_name(&self, key: &str) -> String {
        format!("{}_{key}_{}", self.0.cluster_name, self.tag())
    }

    pub fn key_in_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let mut parts = name.rsplit('_');
        parts.next().filter(|&tag| tag == self.tag())?;
        parts.next()
    }

    /// `<cluster>-<key>-<id>`, with as much of the cluster's name as S3 has room for.
    pub fn bucket_name(&self, key: &str) -> Result<String> {
        let Owner { cluster_id, cluster_name } = &self.0;
        let end = format!("{}-{cluster_id}", key.strip_prefix(&format!("{cluster_name}-")).unwrap_or(key));
        match LONGEST_BUCKET_NAME.saturating_sub(end.len() + 1) {
            0 => Err(Error::invalid(format!("`{key}` is too long for the name of a bucket"))),
            room => Ok(format!("{}-{end}", cluster_name.get(..room).unwrap_or(cluster_name).trim_end_matches('-'))),
        }
    }

    pub fn may_own_bucket(&self, name: &str) -> bool {
        name.ends_with(&self.0.cluster_id)
    }

    /// The mark for Swift's containers.
    pub fn headers<'a>(&'a self, key: &'a str) -> [(&'static str, &'a str); 3] {
        [(CLUSTER_HEADER, &self.0.cluster_id), (KEY_HEADER, key), (NAME_HEADER, &self.0.cluster_name)]
    }

    pub fn key_in_headers<'a>(&self, header: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
        header(KEY_HEADER).filter(|_| header(CLUSTER_HEADER) == Some(&self.0.cluster_id))
    }

    /// The mark for S3 keys. It includes the user, because Keystone requires each access key ID to be unique, and hides
    /// a key from other users.
    pub fn access_key(&self, key: &str, user_id: &str) -> String {
        let user: String = user_id.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        format!("{}-{key}-{user}", self.tag())
    }

    pub fn key_in_access_key<'a>(&self, access: &'a str) -> Option<&'a str> {
        let (key, _user) = access.strip_prefix(&self.tag())?.strip_prefix('-')?.rsplit_once('-')?;
        Some(key)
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
            assert_eq!(ours.key_in_access_key(&writer.access_key("vip", "a-user")), key);
            let headers = writer.headers("vip");
            assert_eq!(ours.key_in_headers(|name| Some(headers.iter().find(|it| it.0 == name)?.1)), key);
        }
    }

    #[test]
    fn only_the_whole_name_finds_a_cluster() {
        for (writer, found) in [("prod", Some("aaaaaaaaaaaa")), ("prod-2", None), ("pro", None)] {
            let writer = marks(writer, "aaaaaaaaaaaa");
            assert_eq!(cluster_in_description(&writer.description("vip"), "prod"), found);
            assert_eq!(cluster_in_bucket_name(&writer.bucket_name("snapshots").unwrap(), "prod").as_deref(), found);
        }
        assert_eq!(cluster_in_bucket_name("prod-snapshots-old", "prod"), None);
    }

    #[test]
    fn a_buckets_name_gives_up_the_end_of_the_clusters() {
        let name = |cluster: &str, key: &str| marks(cluster, "aaaaaaaaaaaa").bucket_name(key).ok();
        assert_eq!(name("demo", "snapshots").unwrap(), "demo-snapshots-aaaaaaaaaaaa");
        assert_eq!(name(&"x".repeat(50), "snapshots").unwrap(), format!("{}-snapshots-aaaaaaaaaaaa", "x".repeat(40)));
        assert_eq!(name("demo", &"k".repeat(48)).unwrap().len(), 63);
        assert_eq!(name("demo", &"k".repeat(49)), None);
    }

    #[test]
    fn a_name_starts_with_the_clusters_once() {
        let marks = marks("demo", "aaaaaaaaaaaa");
        assert_eq!(marks.name("nodes"), "demo-nodes");
        assert_eq!(marks.name("demo-server-1"), "demo-server-1");
        assert_eq!(marks.name("demon"), "demo-demon");
    }
}
