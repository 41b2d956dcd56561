//! etcd's snapshots.

use console::Alignment::{Left, Right};
use indicatif::HumanBytes;
use itertools::Itertools;
use rke2w_core::node::NodeName;
use rke2w_core::secret::mask;
use rke2w_core::snapshots::Snapshot;
use serde_json::{Value, json};

use super::counted;
use super::page::{Body, Page, Section};

pub fn text(title: &str, snapshots: &[Snapshot]) -> String {
    if snapshots.is_empty() {
        return "No snapshot was found.\n".to_owned();
    }
    let rows = snapshots.iter().map(|it| [it.name.clone(), taken(it), HumanBytes(it.size).to_string(), places(it)]);
    let table = Body::table([("", Left), ("", Left), ("", Right), ("", Left)], rows);
    let sections = vec![Section::new(title, table)];
    Page { title: counted(snapshots.len(), "snapshot"), lead: Vec::new(), sections, summary: None }.text()
}

pub fn saved(snapshot: &Snapshot, bucket: Option<&str>) -> String {
    let place = match bucket.filter(|_| snapshot.in_bucket) {
        Some(url) => format!("in {url}"),
        None => "on the servers alone, as the cluster has no bucket".to_owned(),
    };
    mask(&format!("Saved {} ({}) {place}.\n", snapshot.name, HumanBytes(snapshot.size)))
}

pub fn pruned(count: usize) -> String {
    match count {
        0 => "Nothing to prune.\n".to_owned(),
        _ => format!("\nDeleted {}.\n", counted(count, "snapshot")),
    }
}

pub(super) fn taken(snapshot: &Snapshot) -> String {
    snapshot.taken.strftime("%F %R UTC").to_string()
}

pub(super) fn places(snapshot: &Snapshot) -> String {
    snapshot
        .in_bucket
        .then_some("bucket")
        .into_iter()
        .chain(snapshot.on_servers.iter().map(NodeName::as_str))
        .join(", ")
}

pub fn list(snapshots: &[Snapshot]) -> Value {
    snapshots.iter().map(json).collect()
}

pub fn json(snapshot: &Snapshot) -> Value {
    json!({
        "name": mask(&snapshot.name),
        "node": snapshot.node.as_deref().map(mask),
        "taken": snapshot.taken.to_string(),
        "size_bytes": snapshot.size,
        "in_bucket": snapshot.in_bucket,
        "on_servers": snapshot.on_servers,
    })
}
