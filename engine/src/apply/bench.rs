//! Single resources, outside any plan or state, with the waiting and retrying of a real run. This is
//! what a driver is tried on.

use std::time::Duration;

use super::progress::Note;
use super::resources::Resources;
use crate::cloud::{Cloud, Key, Owner, Resource, Spec};
use crate::problem::Problem;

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
