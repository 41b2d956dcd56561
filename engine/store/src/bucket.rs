//! The backend for a folder in an S3 bucket.

use std::time::Duration;

use rke2w_core::cloud::{Credential, Trust};
use rke2w_core::problem::Problem;
use rke2w_core::random::Random;
use rke2w_core::spec::{Environment, SecretSource, StateBucket};
use rke2w_system::SystemRandom;

use crate::backend::Backend;
use crate::s3::{Access, Client, Creation, Path};
use crate::wait_for;

const SECTION: &str = "state.s3";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Bucket {
    client: Client,
    endpoint: String,
    name: String,
    folder: Path,
}

impl Bucket {
    pub fn open(settings: &StateBucket, environment: &dyn Environment) -> Result<Self, Problem> {
        let StateBucket { bucket, folder } = settings;
        let read = |source: &SecretSource| source.read(environment).map_err(|it| it.during(format!("`{SECTION}`")));
        let client = Client::open(&Access {
            endpoint: &bucket.endpoint,
            bucket: &bucket.name,
            region: bucket.region.as_deref(),
            path_style: bucket.path_style,
            trust: &Trust { ca_certificates: bucket.ca.clone(), insecure: false },
            key: &Credential { id: read(&bucket.key.id)?.expose().to_owned(), secret: read(&bucket.key.secret)? },
            section: SECTION,
            timeout: TIMEOUT,
        })?;
        Ok(Self {
            folder: client.folder(folder.as_deref().unwrap_or_default())?,
            client,
            endpoint: bucket.endpoint.origin().ascii_serialization(),
            name: bucket.name.clone(),
        })
    }

    /// Writes an object unless it exists, and returns whether it wrote. See [`Self::creates_exclusively`].
    pub(crate) fn create(&self, name: &str, contents: &[u8]) -> Result<bool, Problem> {
        match self.try_create(name, contents)? {
            Creation::Unsupported => {
                let problem = Problem::new("it has stopped taking conditional writes");
                Err(self.cannot("create", name, problem.hint("run the same command again")))
            }
            creation => Ok(creation == Creation::Made),
        }
    }

    /// Tests whether the second of two conditional creates fails. An S3 service may reject the condition, or ignore it.
    pub(crate) fn creates_exclusively(&self) -> Result<bool, Problem> {
        let probe = SystemRandom.idempotency_key(".probe")?;
        if self.try_create(&probe, b"1")? == Creation::Unsupported {
            return Ok(false);
        }
        let second = self.try_create(&probe, b"2")?;
        self.remove(&probe).map(|()| second == Creation::Taken)
    }

    fn try_create(&self, name: &str, contents: &[u8]) -> Result<Creation, Problem> {
        wait_for(self.client.create(&self.path(name), contents.to_vec())).map_err(|it| self.cannot("create", name, it))
    }

    fn path(&self, name: &str) -> Path {
        self.folder.parts().chain(Path::from(name).parts()).collect()
    }

    fn cannot(&self, verb: &str, name: &str, problem: Problem) -> Problem {
        problem.during(format!("cannot {verb} {} at {}", self.locate(name), self.endpoint))
    }
}

impl Backend for Bucket {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        wait_for(self.client.get(&self.path(name))).map_err(|it| self.cannot("read", name, it))
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem> {
        wait_for(self.client.put(&self.path(name), contents.to_vec())).map_err(|it| self.cannot("save", name, it))
    }

    fn remove(&self, name: &str) -> Result<(), Problem> {
        wait_for(self.client.delete(&self.path(name))).map_err(|it| self.cannot("remove", name, it))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Problem> {
        let objects = wait_for(self.client.list(&self.path(folder))).map_err(|it| self.cannot("list", folder, it))?;
        Ok(objects.into_iter().map(|object| object.name).collect())
    }

    fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.name, self.path(name))
    }

    fn address(&self) -> String {
        format!("{} at {}", self.locate(""), self.endpoint)
    }
}
