//! The logins that rke2w makes for a cluster, and the bucket that one of them opens.

use super::progress::Note;
use super::run::Run;
use crate::blueprint::{keys, snapshots_stay_on_servers};
use crate::cloud::{BucketKeySpec, Credential, Detail, Key, Resource, Spec};
use crate::problem::Problem;
use crate::secret::{Secret, mask};
use crate::spec::SnapshotStore;
use crate::state::{Holder, Stage, StoredCredential, generate_secret};

impl Run<'_> {
    pub async fn issue_credential(&self, key: &Key, note: Note<'_>) -> Result<(), Problem> {
        const TRIES: usize = 3;
        let own_instead = "use a login that may make application credentials, or supply one as `cloud_credential`";
        for _ in 0..TRIES {
            let made = self.resources.create(key, &Spec::Credential, note).await.map_err(|it| it.hint(own_instead))?;
            // The secret is told only once, so a credential whose reply was lost is of no use.
            let Detail::Secret(secret) = &made.detail else {
                self.resources.delete(&made, note).await?;
                continue;
            };
            return self.keeper.save(|state| state.credential = Some(self.stored(&made, secret.clone())));
        }
        Err(Problem::new(format!("the cloud's reply was lost {TRIES} times")).hint("run `rke2w apply` again"))
    }

    pub async fn issue_bucket_key(&self, key: &Key, note: Note<'_>) -> Result<(), Problem> {
        let secret = generate_secret()?;
        let spec = Spec::BucketKey(BucketKeySpec { secret: secret.clone() });
        let Some(made) = self.create_unless_refused(key, &spec, note).await? else { return Ok(()) };
        self.keeper.save(|state| state.object_store.key = Some(self.stored(&made, secret)))?;
        self.remember(made);
        Ok(())
    }

    pub async fn make_bucket(&self, key: &Key, note: Note<'_>) -> Result<(), Problem> {
        if !self.blueprint.uses_bucket(Some(&self.state())) {
            return Ok(());
        }
        let Some(made) = self.create_unless_refused(key, &Spec::Bucket, note).await? else {
            // A key can be as strong as its owner, so none is left lying about.
            let idle = self.existing(&keys::bucket_key(Some(&self.state())));
            if let Ok(idle) = idle {
                self.resources.delete(&idle, note).await?;
            }
            return self.keeper.save(|state| state.object_store.key = None);
        };
        self.remember(made);
        self.keeper.save(|state| state.object_store.note_bucket(self.inventory().bucket()))
    }

    /// A cluster is of use without the object store, unless the user insists on it.
    async fn create_unless_refused(&self, key: &Key, spec: &Spec, note: Note<'_>) -> Result<Option<Resource>, Problem> {
        let ways = "supply keys under `etcd_snapshots.s3`, or set `etcd_snapshots.object_store` to false";
        let is_required =
            matches!(self.blueprint.cluster.snapshots.store, SnapshotStore::Cloud { is_required: true, .. });
        let refusal = match self.resources.try_create(key, spec, note).await.map_err(|problem| problem.hint(ways))? {
            Ok(made) => return Ok(Some(made)),
            Err(refusal) if matches!(self.state().stage(), Some(Stage::RotateCredentials { .. })) => {
                let problem = Problem::from(refusal).during("the old S3 key stays in use");
                self.warnings.borrow_mut().push(problem.hint("rotate again under a login that may make S3 keys"));
                return Ok(None);
            }
            Err(refusal) if is_required => return Err(Problem::from(refusal).hint(ways)),
            Err(refusal) => mask(&refusal.message),
        };
        self.warnings.borrow_mut().push(snapshots_stay_on_servers(&refusal));
        self.keeper.save(|state| state.object_store.refusal = Some(refusal)).map(|()| None)
    }

    fn stored(&self, made: &Resource, secret: Secret) -> StoredCredential {
        let user = self.operator.cloud.identity();
        let holder =
            Holder { user_id: user.user_id.clone(), user_name: user.user_name.clone(), resource: made.id.clone() };
        StoredCredential { credential: Credential { id: made.id.0.clone(), secret }, issued_to: Some(holder) }
    }
}
