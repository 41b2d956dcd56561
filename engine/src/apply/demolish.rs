//! `destroy`: all that the cluster owns goes, but for its claims' volumes, its snapshots and what opens them.

use std::path::PathBuf;

use itertools::Itertools;
use tokio::time::{Instant, sleep_until};

use super::resources::{LISTING_LAG, Resources};
use super::sweep::{self, KeptVolume, Sweep, VolumeFate};
use super::{Operator, Progress, observe, schedule};
use crate::blueprint::{borrowed, keys};
use crate::cloud::{Delegation, Inventory, Kind, Leftover, Resource};
use crate::plan::{Action, Steps, teardown};
use crate::problem::{Findings, Problem};
use crate::state::{State, StoredCredential};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotFate {
    Keep,
    Delete,
}

/// The plan of `destroy`.
pub struct Demolition {
    pub steps: Steps,
    pub warnings: Vec<Problem>,
    /// The buckets whose snapshots stay, and with them the tokens that open them.
    pub kept_buckets: Vec<String>,
    pub kept_volumes: Vec<KeptVolume>,
    fate: SnapshotFate,
    volume_fate: VolumeFate,
    state: State,
    /// The state is only an outline, with no real secret to keep.
    is_stateless: bool,
}

/// What stays of a cluster that is destroyed.
#[derive(Debug)]
pub struct Keepsake {
    pub cluster_id: String,
    pub buckets: Vec<String>,
    /// None for a cluster whose state was lost.
    pub tokens: Option<PathBuf>,
}

/// What one look at the cloud shows.
struct Remains {
    deletable: Inventory,
    kept_buckets: Vec<String>,
    warnings: Vec<Problem>,
}

impl Operator {
    /// Lists what the cluster owns. With no state, there is nothing that rke2w knows to be its own.
    pub async fn propose_demolition(
        &self,
        fate: SnapshotFate,
        volume_fate: VolumeFate,
    ) -> Result<Option<Demolition>, Problem> {
        let Some(state) = self.load_state()? else { return Ok(None) };
        self.demolition(state, fate, volume_fate).await.map(Some)
    }

    /// Lists what the cluster of this ID owns, whether its state is here or not.
    pub async fn propose_demolition_of(
        &self,
        cluster_id: &str,
        fate: SnapshotFate,
        volume_fate: VolumeFate,
    ) -> Result<Demolition, Problem> {
        // A state that does not open is as good as lost, and is left where it is.
        let mut known = self.load_state().ok().flatten().into_iter().chain(self.retired()?);
        if let Some(state) = known.find(|state| state.owner.cluster_id == cluster_id) {
            return self.demolition(state, fate, volume_fate).await;
        }
        let demolition = self.demolition(self.outline_of(cluster_id).await?.state, fate, volume_fate).await?;
        Ok(Demolition { is_stateless: true, ..demolition })
    }

    /// Lists what a destroyed cluster left behind. Only its ID can ask for that: a command that is
    /// run again must not go on to the backups of an earlier cluster of the name.
    pub async fn propose_purge(&self, cluster_id: &str, volume_fate: VolumeFate) -> Result<Demolition, Problem> {
        let is_meant = |state: &State| state.owner.cluster_id == cluster_id;
        if self.store.load()?.as_ref().is_some_and(is_meant) {
            return Err(Problem::new(format!("the cluster {cluster_id} has not been destroyed"))
                .hint("to destroy it with its snapshots, pass `--delete-snapshots` with no ID"));
        }
        let retired = self.retired()?;
        let Some(state) = retired.iter().find(|state| is_meant(state)) else {
            let hint = match retired.iter().map(|state| &state.owner.cluster_id).join(", ").as_str() {
                "" => "there are none in this folder and project".to_owned(),
                kept => format!("choose from: {kept}"),
            };
            let message =
                format!("no snapshots are kept of a destroyed {} with the ID `{cluster_id}`", self.cluster.name);
            return Err(Problem::new(message).hint(hint));
        };
        self.demolition(state.clone(), SnapshotFate::Delete, volume_fate).await
    }

    async fn demolition(
        &self,
        state: State,
        fate: SnapshotFate,
        volume_fate: VolumeFate,
    ) -> Result<Demolition, Problem> {
        let (Remains { deletable, kept_buckets, warnings }, Sweep { doomed, kept_volumes, warnings: more }) =
            futures::try_join!(self.remains(&state, fate), self.survey_leftovers(&state.owner, volume_fate))?;
        self.refuse_stale_demolition(&state, &deletable).await?;
        let (steps, warnings) = (sweep::weave(&teardown::destroy(&deletable), &doomed), [warnings, more].concat());
        Ok(Demolition { steps, warnings, kept_buckets, kept_volumes, fate, volume_fate, state, is_stateless: false })
    }

    /// Deletes the cluster. The state goes last, once a listing has shown that nothing is left.
    pub async fn demolish(
        &self,
        demolition: Demolition,
        progress: &dyn Progress,
    ) -> Result<Option<Keepsake>, Findings> {
        let Demolition { steps, fate, volume_fate, mut state, is_stateless, .. } = demolition;
        // They go with the state.
        let kept = std::mem::take(&mut state.interfaces);
        let is_kept = |it: &Resource| it.spec.kind() == Kind::Interface && kept.contains_key(&it.name);
        let resources = Resources::new(&*self.cloud, state.owner.clone(), self.cluster.timeouts.cloud);
        schedule::run(&steps, progress, async |action, note| match action {
            Action::Delete { resource, .. } if resource.spec.kind() == Kind::Bucket && fate == SnapshotFate::Keep => {
                // A first snapshot may have arrived while the servers went.
                match resources.look_again(resource, note).await? {
                    Some(bucket) if !bucket.holds_objects() => resources.delete(&bucket, note).await,
                    _ => Ok(()),
                }
            }
            Action::Delete { resource, .. } if is_kept(resource) => Ok(()),
            Action::Delete { resource, .. } => resources.delete(resource, note).await,
            Action::Sweep(leftover) => self.sweep(&state.owner, leftover, note).await,
            Action::Detach(address) => resources.detach(address, note).await.map(drop),
            other => Err(Problem::new(format!("`{other}` is no part of destroying a cluster"))),
        })
        .await?;

        let kept_buckets = self.confirm_gone(&state, fate, volume_fate).await?;
        if observe::kubeconfig(self).is_some_and(|destination| Some(&destination.ca) == state.ca()) {
            std::fs::remove_file(&self.kubeconfig)
                .map_err(|error| Problem::new(error).during(format!("cannot remove {}", self.kubeconfig.display())))?;
        }
        if kept_buckets.is_empty() {
            if !is_stateless {
                self.store.clear(&state.owner)?;
            }
            return Ok(None);
        }
        let tokens = (!is_stateless).then(|| self.store.retire(&state)).transpose()?;
        Ok(Some(Keepsake { cluster_id: state.owner.cluster_id, buckets: kept_buckets, tokens }))
    }

    /// Returns the buckets that stay.
    async fn confirm_gone(
        &self,
        state: &State,
        fate: SnapshotFate,
        volumes: VolumeFate,
    ) -> Result<Vec<String>, Problem> {
        let current_from = Instant::now() + LISTING_LAG;
        loop {
            let may_lag = Instant::now() < current_from;
            let (Remains { deletable, kept_buckets, .. }, Sweep { doomed, .. }) =
                futures::try_join!(self.remains(state, fate), self.survey_leftovers(&state.owner, volumes))?;
            let left = deletable.iter().map(Resource::key).chain(doomed.iter().map(Leftover::key)).join(", ");
            match left.as_str() {
                "" => return Ok(kept_buckets),
                _ if may_lag => sleep_until(current_from).await,
                _ => {
                    return Err(
                        Problem::new(format!("the cloud still lists: {left}")).hint("run `rke2w destroy` again")
                    );
                }
            }
        }
    }

    /// The destroyed clusters of this name and project whose snapshots were kept.
    pub fn retired(&self) -> Result<Vec<State>, Problem> {
        Ok(self.store.retired()?.into_iter().filter(|state| state.site.is(&self.site())).collect())
    }

    async fn remains(&self, state: &State, fate: SnapshotFate) -> Result<Remains, Problem> {
        let found = observe::find(self, borrowed::past_loans(state).collect()).await?;
        let seen = observe::cloud(self, Some(state), &found).await?;
        observe::refuse_unlisted_machines(self, state, &seen.inventory, None).await?;
        let (mut deletable, mut kept_buckets) = (seen.inventory, Vec::new());
        // Only its own user can revoke a credential, and not with a restricted login.
        if self.cloud.identity().delegation != Delegation::Create {
            deletable
                .of_kind(Kind::Credential)
                .map(Resource::key)
                .collect_vec()
                .iter()
                .for_each(|key| deletable.remove(key));
        }
        let credential =
            self.out_of_reach("credential", state.credential.as_ref(), deletable.of_kind(Kind::Credential).next());
        let key =
            self.out_of_reach("S3 key", state.object_store.key.as_ref(), deletable.of_kind(Kind::BucketKey).next());
        let mut warnings = credential.into_iter().chain(key).collect_vec();

        match (seen.object_store_failure, &state.object_store.bucket, fate) {
            (Some(failure), Some(_), SnapshotFate::Delete) => return Err(failure),
            (Some(failure), Some(bucket), SnapshotFate::Keep) if deletable.bucket().is_none() => {
                warnings.push(failure.hint("the bucket is taken to hold snapshots"));
                kept_buckets.push(bucket.name.clone());
            }
            // With no refusal on record, a bucket may have been made that the state does not know.
            (Some(failure), None, _) if state.object_store.refusal.is_none() => warnings.push(failure),
            _ => {}
        }
        let users_buckets = state.pins.ever.buckets.iter().filter(|_| state.ca().is_some());
        match fate {
            SnapshotFate::Keep => {
                if let Some(bucket) = deletable.bucket().filter(|bucket| bucket.holds_objects) {
                    kept_buckets.push(bucket.name.clone());
                    deletable.remove(&keys::bucket());
                }
                kept_buckets.extend(users_buckets.cloned());
            }
            SnapshotFate::Delete => warnings.extend(users_buckets.map(|name| {
                Problem::new(format!(
                    "the snapshots in your bucket {name} stay, with any copy of the state, but the tokens here go"
                ))
                .hint("rke2w deletes nothing in a bucket that it did not make")
            })),
        }
        Ok(Remains { deletable, kept_buckets, warnings })
    }

    fn out_of_reach(
        &self,
        what: &str,
        stored: Option<&StoredCredential>,
        listed: Option<&Resource>,
    ) -> Option<Problem> {
        let (holder, login) = (stored?.issued_to.as_ref()?, self.cloud.identity());
        let would_see_it = holder.user_id == login.user_id && login.delegation == Delegation::Create;
        (listed.is_none() && !would_see_it).then(|| {
            Problem::new(format!(
                "this login cannot revoke the cluster's {what} {}, so it stays valid",
                holder.resource
            ))
            .hint(format!("log in as {} with a password, and destroy that way or delete it by hand", holder.user_name))
        })
    }
}
