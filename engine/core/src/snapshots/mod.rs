//! The snapshots of etcd that a cluster has, on its servers and in its bucket.

pub mod catalog;
mod scanner;

use async_trait::async_trait;

pub use self::catalog::Snapshot;
pub use self::scanner::Scanner;
use crate::cloud::Credential;
use crate::node::{EtcdData, NodeName, SnapshotFile};
use crate::plan::SnapshotPurpose;
use crate::problem::{Problem, nearest};
use crate::render::snapshots::Bucket;

/// The word that stands for the newest snapshot.
pub const LATEST: &str = "latest";

/// The snapshots that could be found, and the places that could not be searched.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Newest first.
    pub snapshots: Vec<Snapshot>,
    pub has_bucket: bool,
    pub bucket_failure: Option<Problem>,
    /// The servers that did not list their snapshots.
    pub silent_servers: Vec<NodeName>,
}

impl Listing {
    /// Adds the snapshots of a bucket that only `cluster.yaml` names.
    pub fn add_edited_bucket(&mut self, snapshots: Vec<Snapshot>) {
        for snapshot in snapshots {
            match self.snapshots.iter_mut().find(|known| known.name == snapshot.name) {
                Some(known) if known.in_bucket => {}
                Some(known) => (known.in_bucket, known.in_edited_bucket) = (true, true),
                None => self.snapshots.push(Snapshot { in_edited_bucket: true, ..snapshot }),
            }
        }
        self.snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.taken));
    }

    /// The snapshot of this name, or for [`LATEST`] the newest one of the cluster. That is never one which a restore has
    /// saved to undo itself, as it holds the data that the user wanted to be rid of.
    pub fn find(&self, name: &str) -> Result<&Snapshot, Problem> {
        let is_undo = |it: &Snapshot| it.name.starts_with(SnapshotPurpose::BeforeRestore.name());
        let is_meant =
            |it: &&Snapshot| if name == LATEST { it.node.is_some() && !is_undo(it) } else { it.name == name };
        match (self.snapshots.iter().find(is_meant), &self.bucket_failure) {
            (Some(found), None) => Ok(found),
            (Some(found), Some(_)) if name != LATEST || found.in_edited_bucket => Ok(found),
            (Some(_), Some(failure)) => Err((failure.clone().during("the latest snapshot is unknown"))
                .hint("fix that, or name one of the snapshots that `rke2w snapshot list` finds on the servers")),
            (None, Some(failure)) => Err(failure.clone()),
            (None, None) => {
                let guess = nearest(name, self.snapshots.iter().map(|it| it.name.as_str()))
                    .map(|it| format!("did you mean `{it}`? "));
                let way = match self.silent_servers.as_slice() {
                    [] => "`rke2w snapshot list` shows them".to_owned(),
                    silent => {
                        format!("it may be on {}: `rke2w apply` regains access to those that run", silent.join(" or "))
                    }
                };
                let problem =
                    Problem::new(format!("neither the bucket nor a server that answers has a snapshot `{name}`"));
                Err(problem.hint(guess.unwrap_or_default() + &way))
            }
        }
    }
}

/// Reaches the snapshots' bucket straight from this computer. The bucket holds a recovery copy of the state too.
#[async_trait(?Send)]
pub trait Buckets: Send + Sync {
    /// All objects right inside a folder, or an error: never some of them.
    async fn list(&self, bucket: &Bucket, folder: &str, key: &Credential) -> Result<Vec<SnapshotFile>, Problem>;
    async fn get(&self, bucket: &Bucket, name: &str, key: &Credential) -> Result<Option<Vec<u8>>, Problem>;
    /// Downloads a snapshot, and keeps nothing of it but the hashes of its tokens.
    async fn inspect(&self, bucket: &Bucket, folder: &str, name: &str, key: &Credential) -> Result<EtcdData, Problem>;
    async fn put(&self, bucket: &Bucket, name: &str, contents: Vec<u8>, key: &Credential) -> Result<(), Problem>;
    async fn delete(&self, bucket: &Bucket, name: &str, key: &Credential) -> Result<(), Problem>;
}
