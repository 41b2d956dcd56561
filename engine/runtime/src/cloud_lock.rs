//! The cloud's locks, with the engine's retries.

use std::sync::Arc;

use async_trait::async_trait;
use rke2w_core::cloud::{Cloud, Id, Locking};
use rke2w_core::problem::Problem;
use rke2w_core::state::CloudLock;

use crate::retry::retry;

pub struct RetryingCloudLock(pub Arc<dyn Cloud>);

#[async_trait(?Send)]
impl CloudLock for RetryingCloudLock {
    async fn take(&self, name: &str, holder: &str) -> Result<Locking, Problem> {
        retry(async || self.0.take_lock(name, holder).await).await.map_err(cannot("take"))
    }

    async fn read(&self, name: &str) -> Result<Option<(Id, String)>, Problem> {
        retry(async || self.0.read_lock(name).await).await.map_err(cannot("read"))
    }

    async fn release(&self, id: &Id) -> Result<(), Problem> {
        retry(async || self.0.release_lock(id).await).await.map_err(cannot("release"))
    }
}

fn cannot(verb: &str) -> impl FnOnce(Problem) -> Problem {
    move |problem| problem.during(format!("cannot {verb} the lock in the cloud"))
}
