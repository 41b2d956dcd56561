//! Single resources, outside any plan or state, with the waiting and retrying of a real run. This is
//! what a driver is tried on.

use std::time::Duration;

use super::progress::Note;
use super::resources::Resources;
use super::wait::until;
use crate::cloud::{Cloud, CloudError, Key, Owner, Resource, Spec};
use crate::problem::Problem;

const READ_PATIENCE: Duration = Duration::from_secs(30);

pub struct Bench<'a>(Resources<'a>);

impl<'a> Bench<'a> {
    pub fn new(cloud: &'a dyn Cloud, owner: Owner, patience: Duration) -> Self {
        Self(Resources::new(cloud, owner, patience))
    }

    pub async fn create(&self, key: &Key, spec: &Spec) -> Result<Resource, Problem> {
        self.0.create(key, spec, Note::SILENT).await
    }

    pub async fn update(&self, current: &Resource, target: impl Fn(&Resource) -> Spec) -> Result<Resource, Problem> {
        self.0.update(current, target, Note::SILENT).await
    }

    pub async fn settle(&self, resource: Resource, target: impl Fn(&Resource) -> Spec) -> Result<Resource, Problem> {
        self.0.settle(resource, target, Note::SILENT).await
    }

    pub async fn delete(&self, resource: &Resource) -> Result<(), Problem> {
        self.0.delete(resource, Note::SILENT).await
    }
}

/// Repeats a request that changes nothing, while its failure may pass.
pub async fn read<T>(request: impl AsyncFn() -> Result<T, CloudError>) -> Result<T, Problem> {
    until(READ_PATIENCE, Note::SILENT, async || Ok(request().await?)).await
}
