//! Limits how many changes go to the cloud at once. Each kind of resource has its own queue, so that hundreds of
//! volumes hold up neither a port nor a listing.

use std::collections::HashMap;

use rke2w_core::cloud::Kind;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::bulk::Bulk;

const CHANGES_AT_ONCE: usize = 16;
/// Three full bulk requests.
const CREATES_IN_BULK_AT_ONCE: usize = 30;

/// A permit for the first attempt of a change. It is taken before the step's timeout starts, so waiting in the queue
/// uses none of that. Retries need no permit, so a cloud that is down fails all steps together.
pub(crate) type Turn<'a> = Option<SemaphorePermit<'a>>;

pub(crate) struct RequestSlots {
    by_kind: HashMap<Kind, Semaphore>,
    in_bulk: Semaphore,
}

impl RequestSlots {
    pub fn new() -> Self {
        let by_kind = Kind::ALL.map(|kind| (kind, Semaphore::new(CHANGES_AT_ONCE))).into();
        Self { by_kind, in_bulk: Semaphore::new(CREATES_IN_BULK_AT_ONCE) }
    }

    pub async fn to_create(&self, kind: Kind) -> Turn<'_> {
        if Bulk::takes(kind) { self.in_bulk.acquire().await.ok() } else { self.to_change(kind).await }
    }

    pub async fn to_change(&self, kind: Kind) -> Turn<'_> {
        self.by_kind.get(&kind)?.acquire().await.ok()
    }
}
