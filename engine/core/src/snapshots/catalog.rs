//! Merges the snapshot files on the servers and in the bucket into one list.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use crate::node::{NodeId, NodeName, SnapshotFile};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// RKE2 names one `<series>-<node>-<time>`, with `.zip` if it is compressed.
    pub name: String,
    /// The server that took it, if its name says.
    pub node: Option<NodeName>,
    /// When it was taken, by that server's clock. If its name has no time, when its file was written.
    pub taken: Timestamp,
    /// In bytes.
    pub size: u64,
    pub in_bucket: bool,
    /// Its bucket is one that `cluster.yaml` names, and the servers do not have.
    pub in_edited_bucket: bool,
    pub on_servers: Vec<NodeName>,
}

impl Snapshot {
    fn new(cluster: &str, SnapshotFile { name, size, written }: SnapshotFile) -> Self {
        let parts = name.trim_end_matches(".zip").rsplit_once('-').and_then(|(front, time)| {
            // Anything shorter than ten digits is the end of some other name.
            let time = Timestamp::from_second(time.parse().ok().filter(|_| time.len() >= 10)?).ok()?;
            Some((node_in(front, cluster).map(NodeName::from), time))
        });
        let (node, taken) = parts.unwrap_or((None, written));
        Self { name, node, taken, size, in_bucket: false, in_edited_bucket: false, on_servers: Vec::new() }
    }

    /// The name that it was saved under: `etcd-snapshot` for a scheduled snapshot, or else a task's idempotency key.
    pub fn series(&self) -> &str {
        let split = self.node.as_ref().and_then(|node| self.name.rsplit_once(&format!("-{node}-")));
        split.map_or(&self.name, |(series, _)| series)
    }
}

/// A node is called `<cluster>-<pool>-<number>`, and a series may have the cluster's name in it too.
fn node_in<'a>(front: &'a str, cluster: &str) -> Option<&'a str> {
    let mut endings = front.rmatch_indices('-').filter_map(|(at, _)| front.get(at + 1..));
    endings.find(|node| NodeId::from_name(cluster, node).is_some())
}

/// Lists each snapshot once, newest first.
pub fn merge(
    cluster: &str,
    in_bucket: Vec<SnapshotFile>,
    on_servers: Vec<(NodeName, Vec<SnapshotFile>)>,
) -> Vec<Snapshot> {
    let local = on_servers
        .into_iter()
        .flat_map(|(server, files)| files.into_iter().map(move |file| (Some(server.clone()), file)));
    let mut all = BTreeMap::new();
    for (server, file) in in_bucket.into_iter().map(|file| (None, file)).chain(local) {
        let snapshot = all.entry(file.name.clone()).or_insert_with(|| Snapshot::new(cluster, file));
        snapshot.in_bucket |= server.is_none();
        snapshot.on_servers.extend(server);
    }
    all.into_values().sorted_by_key(|snapshot| Reverse(snapshot.taken)).collect()
}

/// The snapshots to prune: all but the newest `kept` rounds. A round is one snapshot of a series from each server that
/// took part. RKE2 itself prunes the `scheduled` series, and a file whose name has no server of the cluster is the
/// user's own.
pub fn surplus(newest_first: &[Snapshot], scheduled: &[&str], kept: usize) -> Vec<Snapshot> {
    let mut rounds: Vec<Vec<&Snapshot>> = Vec::new();
    for snapshot in newest_first.iter().filter(|it| it.node.is_some() && !scheduled.contains(&it.series())) {
        let latest = rounds.iter_mut().rfind(|round| round.iter().all(|other| other.series() == snapshot.series()));
        match latest.filter(|round| round.iter().all(|other| other.node != snapshot.node)) {
            Some(round) => round.push(snapshot),
            None => rounds.push(vec![snapshot]),
        }
    }
    rounds.into_iter().skip(kept).flatten().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(names: &[&str]) -> Vec<SnapshotFile> {
        names
            .iter()
            .map(|name| SnapshotFile { name: name.to_string(), size: 1, written: Timestamp::UNIX_EPOCH })
            .collect()
    }

    #[test]
    fn a_snapshot_in_two_places_is_listed_once() {
        let (old, new) = ("etcd-snapshot-demo-server-1-1700000000", "pre-demo-x-demo-server-2-1800000000.zip");
        let all = merge("demo", files(&["copy-2", old]), vec![("demo-server-1".into(), files(&[old, new]))]);
        let seen = all
            .iter()
            .map(|it| (it.series(), it.node.as_deref(), it.taken.as_second(), it.in_bucket, it.on_servers.len()));
        let expected = [
            ("pre-demo-x", Some("demo-server-2"), 1_800_000_000, false, 1),
            ("etcd-snapshot", Some("demo-server-1"), 1_700_000_000, true, 1),
            ("copy-2", None, 0, true, 0),
        ];
        assert_eq!(seen.collect_vec(), expected);
    }

    #[test]
    fn a_cluster_may_be_named_like_a_series_or_a_pool() {
        assert_eq!(node_in("etcd-snapshot-etcd-server-1", "etcd"), Some("etcd-server-1"));
        assert_eq!(node_in("on-demand-server-server-1", "server"), Some("server-server-1"));
        assert_eq!(node_in("on-demand-other-server-1", "demo"), None);
    }

    #[test]
    fn pruning_counts_rounds_and_keeps_scheduled_snapshots_and_the_users_files() {
        let names = [
            "manual-b-demo-s-2-1700000009",
            "manual-b-demo-s-1-1700000008",
            "on-demand-demo-s-1-1700000007",
            "on-demand-demo-s-1-1700000006",
            "manual-a-demo-s-1-1700000005",
            "etcd-snapshot-demo-s-1-1700000004",
            "on-demand-other-s-1-1700000003",
            "notes.txt",
        ];
        let all = merge("demo", files(&names), Vec::new());
        let to_delete = |kept| surplus(&all, &["etcd-snapshot"], kept).into_iter().map(|it| it.name).collect_vec();
        assert_eq!(to_delete(0), names[..5]);
        assert_eq!(to_delete(1), names[2..5]);
        assert_eq!(to_delete(2), names[3..5]);
        assert_eq!(to_delete(4), [""; 0]);
    }
}
