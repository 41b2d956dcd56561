//! Listing, saving and pruning etcd's snapshots. The listing needs no cluster that runs.

mod catalog;
mod s3;

use futures::future::join_all;
use itertools::Itertools;

pub use self::catalog::Snapshot;
pub use self::s3::{Buckets, Objects, S3};
use super::Operator;
use super::reach::Live;
use super::visit::Visit;
use crate::cloud::{Credential, Inventory, Role};
use crate::node::{SnapshotFile, Task};
use crate::problem::Problem;
use crate::render::snapshots::{self, Bucket};
use crate::spec::{Rke2Value, S3Key, SnapshotStore};
use crate::state::State;
use crate::state::generate_mark;

/// What RKE2 calls those of its schedule, unless `etcd-snapshot-name` says otherwise.
const SCHEDULED: &str = "etcd-snapshot";

/// All that could be found.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Newest first.
    pub snapshots: Vec<Snapshot>,
    pub has_bucket: bool,
    pub bucket_failure: Option<Problem>,
    /// The servers that did not say what they have.
    pub silent_servers: Vec<String>,
}

impl Operator {
    /// Newest first. It fails if the bucket does, and passes over servers that do not answer.
    pub async fn list_snapshots(&self, live: &Live) -> Result<Vec<Snapshot>, Problem> {
        let Listing { snapshots, bucket_failure, .. } = self.look_for_snapshots(live).await?;
        bucket_failure.map_or(Ok(snapshots), Err)
    }

    /// For where the servers' own snapshots are of use even if the bucket fails.
    pub async fn look_for_snapshots(&self, live: &Live) -> Result<Listing, Problem> {
        self.gather_snapshots(&self.visit_servers(live).await?).await
    }

    /// With a bucket, one server saves into it. With none, each saves its own, and the first is returned.
    pub async fn save_snapshot(&self, live: &Live) -> Result<Snapshot, Problem> {
        let (visit, in_bucket) =
            (self.visit_servers(live).await?, self.bucket(&live.state, &live.inventory)?.is_some());
        let mut servers = visit.working_servers().map(|(name, _)| name).collect_vec();
        let first = *servers.first().ok_or_else(|| no_working_server("saved"))?;
        if in_bucket {
            servers.truncate(1);
        }
        let mark = generate_mark("manual")?;
        let task = Task::SaveSnapshot { mark: mark.clone(), in_bucket };
        for server in servers {
            visit.finish(server, &task, self.cluster.timeouts.ready).await?;
        }

        let files = visit.snapshot_files(first).await?;
        let saved = catalog::merge(&self.cluster.name, Vec::new(), vec![(first.to_owned(), files)]);
        let saved = saved.into_iter().find(|snapshot| snapshot.series() == mark);
        let lost = || Problem::new(format!("{first} saved {mark}, but not in RKE2's usual folder of snapshots"));
        Ok(Snapshot { in_bucket, ..saved.ok_or_else(lost)? })
    }

    /// The on-demand snapshots that are older than the newest `rounds`.
    pub fn surplus_snapshots(&self, snapshots: &[Snapshot], rounds: usize) -> Vec<Snapshot> {
        let renamed = self.cluster.pools.iter().filter_map(|pool| match pool.rke2_config.get("etcd-snapshot-name") {
            Some(Rke2Value::Text(name)) => Some(name.as_str()),
            _ => None,
        });
        catalog::surplus(snapshots, &renamed.chain([SCHEDULED]).collect_vec(), rounds)
    }

    /// RKE2 deletes them, so that it forgets them too. A second listing shows that they are gone.
    pub async fn delete_snapshots(&self, live: &Live, doomed: &[Snapshot]) -> Result<(), Problem> {
        let visit = self.visit_servers(live).await?;
        let servers = visit.working_servers().map(|(name, _)| name).collect_vec();
        let first = *servers.first().ok_or_else(|| no_working_server("deleted"))?;
        for server in servers {
            // Any server reaches the bucket, but only its own disk.
            let is_its =
                |it: &&Snapshot| (it.in_bucket && server == first) || it.on_servers.iter().any(|on| on == server);
            let names = doomed.iter().filter(is_its).map(|snapshot| snapshot.name.clone()).collect_vec();
            if !names.is_empty() {
                visit.finish(server, &Task::DeleteSnapshots(names), self.cluster.timeouts.ready).await?;
            }
        }
        let left = self.list_snapshots(live).await?;
        match left.iter().map(|it| &it.name).filter(|name| doomed.iter().any(|it| it.name == **name)).join(", ") {
            left if left.is_empty() => Ok(()),
            left => Err(Problem::new(format!("these snapshots are still there: {left}"))
                .hint("check that RKE2 runs on each server (`rke2w status`), and that its S3 key may delete")),
        }
    }

    pub(super) async fn gather_snapshots(&self, visit: &Visit<'_>) -> Result<Listing, Problem> {
        let bucket = self.bucket(&visit.live.state, &visit.live.inventory)?;
        let in_bucket = async {
            let Some(bucket) = &bucket else { return Ok(Vec::new()) };
            let (settings, owner) = (&self.cluster.snapshots, &visit.live.state.owner);
            let folder = snapshots::folder(settings.folder.as_ref(), &owner.cluster_name, &owner.cluster_id);
            // The servers' own key may be one that only writes.
            let key = self.bucket_key(&visit.live.state, settings.restore_key.as_ref());
            let listing = async { self.buckets.list(bucket, &folder, &key?).await };
            listing.await.map_err(|problem| problem.during(format!("cannot list the bucket {}", bucket.name)))
        };
        let ask = async |(name, _): (&str, _)| Some((name.to_owned(), visit.snapshot_files(name).await.ok()?));
        let (in_bucket, on_servers) = futures::join!(in_bucket, join_all(visit.servers().map(ask)));

        let on_servers = on_servers.into_iter().flatten().collect_vec();
        let servers = visit.live.hosts.iter().filter(|host| host.role == Role::Server).map(|host| host.name.clone());
        Ok(Listing {
            has_bucket: bucket.is_some(),
            bucket_failure: in_bucket.as_ref().err().cloned(),
            silent_servers: servers.filter(|name| on_servers.iter().all(|(other, _)| other != name)).collect(),
            snapshots: catalog::merge(&self.cluster.name, in_bucket.unwrap_or_default(), on_servers),
        })
    }

    pub(super) fn bucket(&self, state: &State, inventory: &Inventory) -> Result<Option<Bucket>, Problem> {
        match (&self.cluster.snapshots.store, inventory.bucket().or(state.object_store.bucket.as_ref())) {
            (SnapshotStore::Users(bucket), _) => Ok(Some(snapshots::users_bucket(bucket))),
            (SnapshotStore::Cloud { .. }, Some(bucket)) => {
                let defaults = self.knowledge.describe(Some(&state.site.region))?.defaults;
                snapshots::clouds_bucket(&defaults, state.pins.cloud_access.as_ref(), bucket).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// `preferred` if it is at hand, or else the servers' own.
    pub(super) fn bucket_key(&self, state: &State, preferred: Option<&S3Key>) -> Result<Credential, Problem> {
        let settings = &self.cluster.snapshots;
        let at_hand = |key: &S3Key| {
            let (id, secret) = self.secrets.get(&key.id).zip(self.secrets.get(&key.secret))?;
            Some(Credential { id: id.expose().to_owned(), secret: secret.clone() })
        };
        let issued = state.object_store.key.as_ref().map(|key| key.credential.clone());
        let key = preferred.into_iter().chain(settings.supplied_key()).find_map(at_hand);
        key.or(issued.filter(|_| settings.supplied_key().is_none())).ok_or_else(|| {
            Problem::new("there is no key for it").hint("set the variables or files that `etcd_snapshots.s3` names")
        })
    }
}

impl Visit<'_> {
    async fn snapshot_files(&self, server: &str) -> Result<Vec<SnapshotFile>, Problem> {
        let list = async { self.nodes.list_snapshots(&self.target(server)?).await };
        list.await.map_err(|error| Problem::from(error).during(server))
    }
}

fn no_working_server(done: &str) -> Problem {
    Problem::new(format!("no server with a healthy etcd answers, so no snapshot was {done}")).hint("see `rke2w status`")
}
