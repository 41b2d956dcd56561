//! Changes single resources outside any plan or state, with the waiting and retrying of a real run. The conformance
//! checks test a driver through it.

use std::time::Duration;

use rke2w_core::cloud::{Cloud, Key, Owner, Resource, Spec};
use rke2w_core::problem::Problem;

use super::Resources;
use crate::progress::StepProgress;

pub struct ResourceHarness<'a>(Resources<'a>);

impl<'a> ResourceHarness<'a> {
    pub fn new(cloud: &'a dyn Cloud, owner: Owner, timeout: Duration) -> Self {
        Self(Resources::new(cloud, owner, timeout))
    }

    pub async fn create(&self, key: &Key, spec: &Spec) -> Result<Resource, Problem> {
        self.0.create(key, spec, StepProgress::SILENT).await
    }

    pub async fn update(&self, current: &Resource, target: impl Fn(&Resource) -> Spec) -> Result<Resource, Problem> {
        self.0.update(current, target, StepProgress::SILENT).await
    }

    pub async fn settle(&self, resource: Resource, target: impl Fn(&Resource) -> Spec) -> Result<Resource, Problem> {
        self.0.settle(resource, target, StepProgress::SILENT).await
    }

    pub async fn delete(&self, resource: &Resource) -> Result<(), Problem> {
        self.0.delete(resource, StepProgress::SILENT).await
    }
}
