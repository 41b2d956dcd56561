//! The lock of a state in a bucket, which is an object beside the state.
//!
//! If the bucket cannot create an object exclusively, a lock in the cloud decides who may write the object. If the
//! cloud has no lock either, the object is only an advisory lock.

use std::sync::Arc;
use std::time::Duration;

use rke2w_core::cloud::{Id, Locking};
use rke2w_core::problem::{Problem, ProblemKind};

use super::claim::Claim;
use super::{CloudLock, ConnectCloudLock};
use crate::backend::Backend;
use crate::{Bucket, SealedStore};

/// How long to wait for a competing run's write to an advisory lock, so that most races are detected.
const SETTLING: Duration = Duration::from_secs(1);
/// Taking the lock is retried, as its holder may release it between a failed create and the read that follows.
const TRIES: usize = 3;

#[derive(PartialEq, Eq)]
pub(crate) enum Strength {
    Exclusive,
    Advisory,
}

pub(crate) struct RemoteLock {
    bucket: Arc<Bucket>,
    name: String,
    claim: Claim,
    /// The parts of the lock that this run may have taken, and must release.
    held: Holding,
}

/// The parts of a lock that one run holds: the object in the bucket, and the lock in the cloud.
#[derive(Default)]
pub struct Holding {
    object: Option<Object>,
    cloud: Option<(Arc<dyn CloudLock>, Id, String)>,
}

struct Object {
    bucket: Arc<Bucket>,
    name: String,
    text: Vec<u8>,
}

impl RemoteLock {
    pub fn of(store: &SealedStore, claim: &Claim) -> Option<Self> {
        let (bucket, name) = (store.bucket.clone()?, store.names.lock.clone());
        Some(Self { bucket, name, claim: claim.clone(), held: Holding::default() })
    }

    pub async fn take(&mut self, cloud_lock: &impl ConnectCloudLock) -> Result<Strength, Problem> {
        let line = self.claim.to_line();
        if self.bucket.creates_exclusively()? {
            return self.create_object(&line).map(|()| Strength::Exclusive);
        }
        let strength = self.ask_cloud(cloud_lock().await?, &line).await?;
        // A colleague's login may be unable to take the cloud's lock, so the object is checked and written too.
        self.refuse_rival()?;
        self.held.object = Some(self.object(line.clone().into()));
        self.bucket.write(&self.name, line.as_bytes())?;
        if strength == Strength::Advisory {
            tokio::time::sleep(SETTLING).await;
            self.refuse_rival()?;
        }
        Ok(strength)
    }

    pub async fn release(self) -> Result<(), Problem> {
        self.held.release().await
    }

    pub async fn find_holder(&self, cloud_lock: &impl ConnectCloudLock) -> Result<Option<Holding>, Problem> {
        let mut holding = Holding { object: self.bucket.read(&self.name)?.map(|text| self.object(text)), cloud: None };
        if !self.bucket.creates_exclusively()? {
            let cloud_lock = cloud_lock().await?;
            holding.cloud = cloud_lock.read(&self.name_in_cloud()).await?.map(|(id, holder)| (cloud_lock, id, holder));
        }
        Ok(Some(holding).filter(|it| it.object.is_some() || it.cloud.is_some()))
    }

    fn create_object(&mut self, line: &str) -> Result<(), Problem> {
        self.held.object = Some(self.object(line.into()));
        for _ in 0..TRIES {
            // An existing object with this run's seat was left by a dead run, or by a create whose reply was lost.
            if self.bucket.create(&self.name, line.as_bytes())? {
                return Ok(());
            } else if self.refuse_rival()?.is_some() {
                return self.bucket.write(&self.name, line.as_bytes());
            }
        }
        Err(contended())
    }

    async fn ask_cloud(&mut self, cloud_lock: Arc<dyn CloudLock>, line: &str) -> Result<Strength, Problem> {
        for _ in 0..TRIES {
            match cloud_lock.take(&self.name_in_cloud(), line).await? {
                Locking::Taken(id) => {
                    self.held.cloud = Some((cloud_lock, id, line.to_owned()));
                    return Ok(Strength::Exclusive);
                }
                Locking::Unsupported => return Ok(Strength::Advisory),
                Locking::Held { id, holder } if self.claim.inherits(holder.as_bytes()) => {
                    cloud_lock.release(&id).await?
                }
                Locking::Held { holder, .. } => return Err(locked_by(holder.as_bytes())),
            }
        }
        Err(contended())
    }

    /// Fails if another run holds the lock object. Otherwise returns the text of an object that this run may replace.
    fn refuse_rival(&self) -> Result<Option<Vec<u8>>, Problem> {
        match self.bucket.read(&self.name)? {
            Some(text) if !self.claim.inherits(&text) => Err(locked_by(&text)),
            text => Ok(text),
        }
    }

    /// The name leaves out the S3 endpoint, as colleagues may use different host names for it.
    fn name_in_cloud(&self) -> String {
        self.bucket.locate(&self.name)
    }

    fn object(&self, text: Vec<u8>) -> Object {
        Object { bucket: self.bucket.clone(), name: self.name.clone(), text }
    }
}

impl Holding {
    pub fn holder(&self) -> String {
        let in_cloud = self.cloud.as_ref().map(|(.., holder)| holder.as_bytes());
        Claim::describe(in_cloud.or(self.object.as_ref().map(|object| &*object.text)).unwrap_or_default())
    }

    /// Releases the lock, unless somebody else has taken it in the meantime.
    pub async fn release(self) -> Result<(), Problem> {
        let object = self.object.map_or(Ok(()), |Object { bucket, name, text }| match bucket.read(&name)? {
            Some(found) if found == text => bucket.remove(&name),
            _ => Ok(()),
        });
        match self.cloud {
            Some((cloud_lock, id, _)) => object.and(cloud_lock.release(&id).await),
            None => object,
        }
    }
}

fn locked_by(text: &[u8]) -> Problem {
    Problem::new(format!("the cluster is locked by {}", Claim::describe(text)))
        .hint("wait for it to end; if that run is dead, `rke2w state unlock` clears its lock")
        .of_kind(ProblemKind::Locked)
}

fn contended() -> Problem {
    Problem::new("the lock keeps changing hands").hint("run the same command again")
}
