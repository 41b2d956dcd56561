//! One writer at a time: on this computer by the system's file lock, and among computers by a
//! lock beside the state in its bucket.

mod claim;
mod local;
mod remote;

use std::sync::Arc;

use async_trait::async_trait;

use self::local::LocalLock;
pub use self::remote::Holding;
use self::remote::RemoteLock;
use super::SealedStore;
use crate::cloud::{Id, Locking};
use crate::problem::Problem;

/// The cloud's own locks, for a bucket that has no conditional write.
#[async_trait(?Send)]
pub trait Arbiter {
    async fn take(&self, name: &str, holder: &str) -> Result<Locking, Problem>;
    async fn read(&self, name: &str) -> Result<Option<(Id, String)>, Problem>;
    async fn release(&self, id: &Id) -> Result<(), Problem>;
}

/// Logs in to the cloud, which only some buckets need.
pub trait FindArbiter: AsyncFn() -> Result<Arc<dyn Arbiter>, Problem> {}

impl<F: AsyncFn() -> Result<Arc<dyn Arbiter>, Problem>> FindArbiter for F {}

/// The right to write a state, until it is dropped.
pub struct Lock {
    local: LocalLock,
    remote: Vec<RemoteLock>,
    /// No claim of this folder's can be left in a bucket or a cloud.
    is_accounted_for: bool,
    warn: fn(Problem),
}

impl Lock {
    /// Locks this computer's folder, which is all that a state in it needs.
    pub fn local(store: &SealedStore, warn: fn(Problem)) -> Result<Self, Problem> {
        let local = LocalLock::take(&store.folder.0.join(&store.names.lock))?;
        Ok(Self { is_accounted_for: store.bucket.is_none(), local, remote: Vec::new(), warn })
    }

    /// Whether the last run in this folder was killed.
    pub fn was_abandoned(&self) -> bool {
        self.local.was_abandoned
    }

    /// Locks the store's bucket too, if it has one.
    pub async fn extend_to(&mut self, store: &SealedStore, arbiter: &impl FindArbiter) -> Result<(), Problem> {
        let Some(mut remote) = RemoteLock::of(store, &self.local.claim) else { return Ok(()) };
        self.is_accounted_for = false;
        let taken = remote.take(arbiter).await;
        // Half a lock is released like a whole one.
        self.remote.push(remote);
        if taken? == remote::Strength::Advisory {
            (self.warn)(
                Problem::new("the lock is only advisory, as neither the bucket nor the cloud has an exclusive create")
                    .hint("two runs that start together may both get it, so take turns"),
            );
        }
        self.is_accounted_for = true;
        Ok(())
    }

    /// Who has the lock in the store's bucket. This lock shows that it is no live run in this folder.
    pub async fn find_holder(
        &self,
        store: &SealedStore,
        arbiter: &impl FindArbiter,
    ) -> Result<Option<Holding>, Problem> {
        let Some(remote) = RemoteLock::of(store, &self.local.claim) else { return Ok(None) };
        remote.find_holder(arbiter).await
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        for remote in self.remote.drain(..) {
            if let Err(problem) = super::wait_for(remote.release()) {
                self.is_accounted_for = false;
                let hint = "the next run in this folder takes it over; anybody else needs `rke2w state unlock`";
                (self.warn)(problem.during("the lock may still be held").hint(hint));
            }
        }
        if self.is_accounted_for {
            self.local.vacate();
        } else {
            self.local.pass_on();
        }
    }
}
