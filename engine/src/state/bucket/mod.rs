//! A folder in an S3 bucket.

mod transport;

use std::error::Error;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use url::Url;

use self::transport::{Refusal, Transport};
use super::shelf::Shelf;
use super::{generate_mark, wait_for};
use crate::problem::Problem;
use crate::spec::{Outside, StateBucket};

/// What an S3 service with no regions expects.
const DEFAULT_REGION: &str = "us-east-1";
const RETRIES: usize = 6;
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Bucket {
    store: AmazonS3,
    endpoint: String,
    name: String,
    folder: Path,
}

impl Bucket {
    pub fn open(settings: &StateBucket, outside: &dyn Outside) -> Result<Self, Problem> {
        let StateBucket { bucket, folder } = settings;
        let read = |source: &crate::spec::SecretSource| source.read(outside).map_err(|it| it.during("`state.s3`"));
        let (id, secret) = (read(&bucket.key.id)?, read(&bucket.key.secret)?);
        let region = bucket.region.as_deref().unwrap_or(DEFAULT_REGION);
        // Both go into a header, and `object_store` panics at one that it cannot send.
        for (key, text) in [("access_key", id.expose()), ("region", region)] {
            if !text.chars().all(|c| c.is_ascii_graphic()) {
                return Err(Problem::new(format!("`state.s3.{key}` has a space or an unusual character in it"))
                    .hint("copy it anew"));
            }
        }
        let is_in_host = bucket.path_style == Some(false);
        let url =
            if is_in_host { with_bucket_in_host(&bucket.endpoint, &bucket.name)? } else { bucket.endpoint.clone() };
        let retry = RetryConfig { backoff: BackoffConfig::default(), max_retries: RETRIES, retry_timeout: PATIENCE };
        // With a key given, it asks neither the environment nor a metadata service for one.
        let store = AmazonS3Builder::new()
            .with_access_key_id(id.expose())
            .with_secret_access_key(secret.expose())
            .with_endpoint(url.origin().ascii_serialization())
            .with_virtual_hosted_style_request(is_in_host)
            .with_bucket_name(&bucket.name)
            .with_region(region)
            .with_disable_bulk_delete(true)
            .with_retry(retry)
            .with_http_connector(Transport::trusting(bucket.ca.as_deref())?)
            .build();
        let invalid =
            |error: &dyn Error| Problem::new(error).during("`state.s3`").hint("mend it in the cluster's file");
        Ok(Self {
            store: store.map_err(|error| invalid(&error))?,
            endpoint: bucket.endpoint.origin().ascii_serialization(),
            name: bucket.name.clone(),
            folder: Path::parse(folder.as_deref().unwrap_or_default()).map_err(|error| invalid(&error))?,
        })
    }

    /// Writes an object unless it exists, and says whether it did. See [`Self::creates_exclusively`].
    pub(super) fn create(&self, name: &str, contents: &[u8]) -> Result<bool, Problem> {
        self.try_create(name, contents).map_err(|error| self.cannot("create", name, &error))
    }

    /// Whether the second of two creates fails. A store may refuse the condition, or ignore it.
    pub(super) fn creates_exclusively(&self) -> Result<bool, Problem> {
        let probe = generate_mark(".probe")?;
        let twice = self.try_create(&probe, b"1").and_then(|_| self.try_create(&probe, b"2"));
        match twice {
            Ok(was_overwritten) => self.remove(&probe).map(|()| !was_overwritten),
            Err(error) if refusal(&error).is_some_and(Refusal::is_not_implemented) => Ok(false),
            Err(error) => Err(self.cannot("create", &probe, &error)),
        }
    }

    fn try_create(&self, name: &str, contents: &[u8]) -> object_store::Result<bool> {
        match wait_for(self.store.put_opts(&self.path(name), contents.to_vec().into(), PutMode::Create.into())) {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            result => result.map(|_| true),
        }
    }

    fn path(&self, name: &str) -> Path {
        self.folder.parts().chain(Path::from(name).parts()).collect()
    }

    fn cannot(&self, verb: &str, name: &str, error: &object_store::Error) -> Problem {
        let (cause, hint) = match refusal(error) {
            Some(refusal) => (refusal.to_string(), refusal.hint()),
            None => (
                causes(error).last().map(ToString::to_string).unwrap_or_default(),
                "check that this computer reaches it and trusts its CA, and run the same command again",
            ),
        };
        Problem::new(format!("cannot {verb} {} at {}: {cause}", self.locate(name), self.endpoint)).hint(hint)
    }
}

impl Shelf for Bucket {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        match wait_for(async { self.store.get(&self.path(name)).await?.bytes().await }) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.cannot("read", name, &error)),
        }
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        let written = wait_for(self.store.put(&self.path(name), contents.to_vec().into()));
        written.map(drop).map_err(|error| self.cannot("save", name, &error))
    }

    fn remove(&self, name: &str) -> Result<(), Problem> {
        match wait_for(self.store.delete(&self.path(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.cannot("remove", name, &error)),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Problem> {
        let listing = wait_for(self.store.list_with_delimiter(Some(&self.path(folder))));
        let objects = listing.map_err(|error| self.cannot("list", folder, &error))?.objects;
        Ok(objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.name, self.path(name))
    }

    fn address(&self) -> String {
        format!("{} at {}", self.locate(""), self.endpoint)
    }
}

fn with_bucket_in_host(endpoint: &Url, bucket: &str) -> Result<Url, Problem> {
    let mut url = endpoint.clone();
    match endpoint.domain().map(|domain| url.set_host(Some(&format!("{bucket}.{domain}")))) {
        Some(Ok(())) => Ok(url),
        _ => Err(Problem::new(format!("the bucket {bucket} cannot be named in the host of {endpoint}"))
            .hint("remove `state.s3.path_style`")),
    }
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |&error| error.source())
}

fn refusal(error: &object_store::Error) -> Option<&Refusal> {
    causes(error).find_map(|cause| cause.downcast_ref())
}
