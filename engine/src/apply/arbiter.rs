//! The cloud's locks, with the engine's retries.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::progress::Note;
use super::wait::until;
use crate::cloud::{Cloud, CloudError, Id, Locking};
use crate::problem::Problem;
use crate::state::Arbiter;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct CloudArbiter(pub Arc<dyn Cloud>);

#[async_trait(?Send)]
impl Arbiter for CloudArbiter {
    async fn take(&self, name: &str, holder: &str) -> Result<Locking, Problem> {
        insist("take", async || self.0.take_lock(name, holder).await).await
    }

    async fn read(&self, name: &str) -> Result<Option<(Id, String)>, Problem> {
        insist("read", async || self.0.read_lock(name).await).await
    }

    async fn release(&self, id: &Id) -> Result<(), Problem> {
        insist("release", async || self.0.release_lock(id).await).await
    }
}

async fn insist<T>(verb: &str, request: impl AsyncFn() -> Result<T, CloudError>) -> Result<T, Problem> {
    let result = until(PATIENCE, Note::SILENT, async || Ok(request().await?)).await;
    result.map_err(|problem| problem.during(format!("cannot {verb} the lock in the cloud")))
}
