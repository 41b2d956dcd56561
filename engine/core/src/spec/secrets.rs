//! Secret settings. Each may name a variable or a file, so that `cluster.yaml` can be committed.

use std::path::PathBuf;

use super::Cluster;
use super::environment::{Environment, Files, read_text};
use super::reading::reader::{Field, Read};
use super::reading::yaml::Value;
use crate::problem::{Findings, Problem};
use crate::secret::Secret;

const MAX_SECRET_BYTES: u64 = 64 << 10;

/// The values of a cluster's secrets. Only a command that sends them reads them, so offline this is empty.
#[derive(Debug, Clone, Default)]
pub struct Secrets(Vec<(SecretSource, Secret)>);

impl Secrets {
    pub fn read(cluster: &Cluster, environment: &dyn Environment) -> Result<Self, Findings> {
        let sources = cluster.cloud_credential.iter().map(|it| &it.secret).chain(cluster.registries.secrets());
        let sources = sources.chain(cluster.snapshots.secrets());
        let sources =
            sources.chain(cluster.egress.secrets()).chain(cluster.manifests.iter().flat_map(|it| it.secrets()));
        let mut findings = Findings::default();
        let read = |source: &SecretSource| {
            Some((source.clone(), source.read(environment).map_err(|it| findings.error(it)).ok()?))
        };
        let secrets = Self(sources.filter_map(read).collect());
        cluster.egress.check(&secrets).unwrap_or_else(|problem| findings.error(problem));
        findings.checkpoint().map(|()| secrets)
    }

    /// Adds those S3 keys of the snapshot bucket that can be read, including the key for restores.
    pub fn add_bucket_keys(&mut self, cluster: &Cluster, environment: &dyn Environment) {
        let keys = cluster.snapshots.restore_key.iter().chain(cluster.snapshots.supplied_key());
        let sources = keys.flat_map(|key| [&key.id, &key.secret]);
        self.0.extend(sources.filter_map(|source| Some((source.clone(), source.read(environment).ok()?))));
    }

    pub fn get(&self, wanted: &SecretSource) -> Option<&Secret> {
        self.0.iter().find(|(source, _)| source == wanted).map(|(_, secret)| secret)
    }
}

/// A secret, or where to find it once it is needed.
#[derive(Clone, PartialEq, Eq)]
pub enum SecretSource {
    Literal(Secret),
    Env(String),
    File(PathBuf),
}

/// This output goes into a plan's digest, which must not depend on the current folder. So a file shows only its name.
impl std::fmt::Debug for SecretSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Literal(secret) => secret.fmt(f),
            Self::Env(name) => write!(f, "${name}"),
            Self::File(path) => path.file_name().fmt(f),
        }
    }
}

impl SecretSource {
    pub fn read(&self, environment: &dyn Environment) -> Result<Secret, Problem> {
        let (text, lack, hint) = match self {
            Self::Literal(secret) => return Ok(secret.clone()),
            Self::Env(name) => (
                environment.variable(name).unwrap_or_default(),
                format!("the variable {name} is empty or not set"),
                "export it with the secret as its value",
            ),
            Self::File(path) => (
                read_text(environment, path, MAX_SECRET_BYTES)?,
                format!("{} is empty", path.display()),
                "put the secret in it, and nothing else",
            ),
        };
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(Problem::new(lack).hint(hint)),
            secret => Ok(Secret::of_user(secret)),
        }
    }

    pub(crate) fn from_field(field: &Field, files: &Files) -> Read<Self> {
        let Value::Map(entries) = &field.node.value else {
            return Ok(Self::Literal(Secret::of_user(field.private_text()?.trim_end_matches('\n'))));
        };
        let sources = field.table(|table| {
            let env = table.optional("env", variable_name).map(Self::Env);
            let file = table.optional("file", |field| files.resolve(field.text()?.as_ref())).map(Self::File);
            env.or(file)
        })?;
        sources.filter(|_| entries.len() == 1).ok_or_else(|| {
            Problem::new("expected one source for the secret").hint("write `{ env: NAME }` or `{ file: PATH }`")
        })
    }
}

/// A bad name is not quoted, as it may be the secret itself.
fn variable_name(field: &Field) -> Read<String> {
    let name = field.private_text()?;
    if name.starts_with(|c: char| c.is_ascii_digit()) || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err(Problem::new("this is not a variable's name").hint("write the name alone, with no `$`"));
    }
    Ok(name.to_owned())
}
