//! The labels that record a resource's owner, and the labels that hold the user's tags and metadata.

use std::collections::BTreeMap;

use rke2w_sdk::resources::{MachineSpec, Owner};
use rke2w_sdk::{Error, Result};

pub type Labels = BTreeMap<String, String>;

const OURS: &str = "rke2w-";
pub const CLUSTER: &str = "rke2w-cluster";
const NAME: &str = "rke2w-cluster-name";
const KEY: &str = "rke2w-key";
/// An instance has this label until it has all its parts and has been started.
pub const UNFINISHED: &str = "rke2w-unfinished";
/// Exoscale has only key-value labels, so a tag is stored as a label with this prefix.
const TAG: &str = "tag-";

pub fn marks(owner: &Owner, key: &str) -> Labels {
    let marks = [(CLUSTER, owner.cluster_id.as_str()), (NAME, &owner.cluster_name), (KEY, key)];
    marks.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// A resource's key, if its labels say that this cluster owns it.
pub fn key_in(labels: &Labels, owner: &Owner) -> Option<String> {
    labels.get(KEY).filter(|_| labels.get(CLUSTER) == Some(&owner.cluster_id)).cloned()
}

/// The ID of the cluster that owns a resource, if that cluster has this name.
pub fn cluster_in(labels: &Labels, name: &str) -> Option<String> {
    labels.get(CLUSTER).filter(|_| labels.get(NAME).is_some_and(|it| it == name)).cloned()
}

/// The description that records the owner of a group. Groups have no labels.
pub fn description(owner: &Owner, words: &str) -> String {
    format!("rke2w {} {words}", owner.cluster_id)
}

pub fn words_in<'a>(description: &'a str, owner: &Owner) -> Option<&'a str> {
    description.strip_prefix(&self::description(owner, ""))
}

pub fn check(metadata: &[(String, String)]) -> Result<()> {
    if let Some((name, _)) = metadata.iter().find(|(name, _)| is_reserved(name)) {
        let error = Error::invalid(format!("the metadata key `{name}` is of a form that rke2w uses"));
        return Err(error.with_hint(format!("choose one that starts with neither `{OURS}` nor `{TAG}`")));
    }
    Ok(())
}

pub fn of_machine(owner: &Owner, key: &str, spec: &MachineSpec) -> Result<Labels> {
    check(&spec.metadata)?;
    let tags = spec.tags.iter().map(|tag| (format!("{TAG}{tag}"), "true".to_owned()));
    Ok(tags.chain(spec.metadata.iter().cloned()).chain(marks(owner, key)).collect())
}

pub fn tags(labels: &Labels) -> Vec<String> {
    labels.keys().filter_map(|name| name.strip_prefix(TAG)).map(str::to_owned).collect()
}

pub fn metadata(labels: &Labels) -> Vec<(String, String)> {
    labels.clone().into_iter().filter(|(name, _)| !is_reserved(name)).collect()
}

fn is_reserved(name: &str) -> bool {
    name.starts_with(OURS) || name.starts_with(TAG)
}
