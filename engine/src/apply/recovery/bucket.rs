//! The copy of the state beside the snapshots. It is encrypted as the state itself is.

use super::namesakes::Outline;
use crate::apply::Operator;
use crate::apply::progress::Note;
use crate::apply::reach::Live;
use crate::apply::resources::Resources;
use crate::apply::snapshots::Objects;
use crate::cloud::{BucketKeySpec, Credential, Kind, Owner, Spec};
use crate::problem::Problem;
use crate::state::{COPY_PREFIX, Keyring, State, generate_secret};

/// What it takes to keep a copy in a bucket.
pub struct Vault<'a> {
    pub keyring: &'a Keyring,
    pub objects: &'a dyn Objects,
}

/// Outside the snapshots' folder, where RKE2 takes any object for a snapshot.
fn object_name(owner: &Owner) -> String {
    format!("{COPY_PREFIX}{}.age", owner.cluster_id)
}

impl Operator {
    pub(super) async fn deposit_in_bucket(&self, live: &Live, vault: &Vault<'_>) -> Result<(), Problem> {
        let (state, settings) = (&live.state, &self.cluster.snapshots);
        let Some(bucket) = self.bucket(state, &live.inventory)?.filter(|_| settings.copies_state) else {
            return Ok(());
        };
        let key = self.bucket_key(state, None)?;
        let (name, sealed) = (object_name(&state.owner), vault.keyring.seal(state)?);
        let put = vault.objects.put(&bucket, &name, sealed, &key).await;
        put.map_err(|problem| problem.during(format!("cannot write to the bucket {}", bucket.name)))
    }

    pub(super) async fn fetch_from_bucket(
        &self,
        outline: &Outline,
        vault: &Vault<'_>,
    ) -> Result<Option<State>, Problem> {
        let Outline { state, inventory, .. } = outline;
        let Some(bucket) = self.bucket(state, inventory)?.filter(|_| self.cluster.snapshots.copies_state) else {
            return Ok(None);
        };
        let name = object_name(&state.owner);
        let get = async |key: &Credential| vault.objects.get(&bucket, &name, key).await;
        let sealed = match self.bucket_key(state, self.cluster.snapshots.restore_key.as_ref()) {
            Err(_) if self.cluster.snapshots.supplied_key().is_none() => self.with_passing_key(outline, get).await,
            key => get(&key?).await,
        };
        let whence = format!("s3://{}/{name}", bucket.name);
        sealed?.map(|sealed| vault.keyring.open(&sealed, &whence)).transpose()
    }

    /// The cluster's own S3 key is in the very state that is lost.
    async fn with_passing_key<T>(
        &self,
        outline: &Outline,
        work: impl AsyncFnOnce(&Credential) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let resources = Resources::new(&*self.cloud, outline.state.owner.clone(), self.cluster.timeouts.cloud);
        let (key, secret) = (Kind::BucketKey.key("recovery"), generate_secret()?);
        if let Some(interrupted) = outline.inventory.get(&key) {
            resources.delete(interrupted, Note::SILENT).await?;
        }
        let spec = Spec::BucketKey(BucketKeySpec { secret: secret.clone() });
        let made = resources.create(&key, &spec, Note::SILENT).await;
        let made = made.map_err(|problem| problem.hint("use a login that may make S3 keys, such as a password"))?;
        let result = work(&Credential { id: made.id.0.clone(), secret }).await;
        resources.delete(&made, Note::SILENT).await.and(result)
    }
}
