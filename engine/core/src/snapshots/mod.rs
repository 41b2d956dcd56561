//! The snapshots of etcd that a cluster has, on its servers and in its bucket.

pub mod catalog;

use async_trait::async_trait;

pub use self::catalog::Snapshot;
use crate::cloud::Credential;
use crate::node::{NodeName, SnapshotFile};
use crate::problem::Problem;
use crate::render::snapshots::Bucket;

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

/// Reaches the snapshots' bucket straight from this computer. The bucket holds a recovery copy of the state too.
#[async_trait(?Send)]
pub trait Buckets: Send + Sync {
    /// All objects right inside a folder, or an error: never some of them.
    async fn list(&self, bucket: &Bucket, folder: &str, key: &Credential) -> Result<Vec<SnapshotFile>, Problem>;
    async fn get(&self, bucket: &Bucket, name: &str, key: &Credential) -> Result<Option<Vec<u8>>, Problem>;
    async fn put(&self, bucket: &Bucket, name: &str, contents: Vec<u8>, key: &Credential) -> Result<(), Problem>;
}
