//! `etcd_snapshots`: when they are taken, and where they go.

use url::Url;

use super::registries::certificates;
use super::schedule::schedule;
use crate::problem::Problem;
use crate::spec::environment::Files;
use crate::spec::reading::reader::{Field, Read, Table};
use crate::spec::reading::values::{flag, not_a, number, text};
use crate::spec::{SecretSource, Secrets};

const SCHEDULE: &str = "0 */12 * * *";
const RETENTION: u32 = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshots {
    pub schedule: String,
    /// How many snapshots of each server are kept.
    pub retention: u32,
    pub store: SnapshotStore,
    /// The folder in the bucket. If unset, it is named after the cluster and its ID.
    pub folder: Option<String>,
    /// An S3 key that is given only to the one server that restores a snapshot.
    pub restore_key: Option<S3Key>,
    /// The bucket gets an encrypted copy of the state.
    pub copies_state: bool,
    /// `apply` writes and reads an object before it relies on a bucket.
    pub checks_bucket: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SnapshotStore {
    Servers,
    /// A bucket that rke2w makes.
    Cloud {
        /// Whether the user asked for the bucket explicitly, so that not even a running cluster may do without.
        is_required: bool,
        key: Option<S3Key>,
    },
    Users(Box<UsersBucket>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UsersBucket {
    pub endpoint: Url,
    pub name: String,
    pub region: Option<String>,
    /// The CA certificates to trust, in PEM.
    pub ca: Option<String>,
    /// If unset, RKE2 decides by the endpoint.
    pub path_style: Option<bool>,
    pub key: S3Key,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct S3Key {
    pub id: SecretSource,
    pub secret: SecretSource,
}

impl Default for Snapshots {
    fn default() -> Self {
        let store = SnapshotStore::Cloud { is_required: false, key: None };
        Self {
            schedule: SCHEDULE.into(),
            retention: RETENTION,
            store,
            folder: None,
            restore_key: None,
            copies_state: true,
            checks_bucket: true,
        }
    }
}

impl Snapshots {
    pub fn supplied_key(&self) -> Option<&S3Key> {
        match &self.store {
            SnapshotStore::Servers => None,
            SnapshotStore::Cloud { key, .. } => key.as_ref(),
            SnapshotStore::Users(bucket) => Some(&bucket.key),
        }
    }

    /// Whether both settings keep their snapshots in the same place.
    pub fn has_bucket_of(&self, other: &Self) -> bool {
        let is_same_store = match (&self.store, &other.store) {
            (SnapshotStore::Users(own), SnapshotStore::Users(its)) => {
                (&own.endpoint, &own.name) == (&its.endpoint, &its.name)
            }
            (own, its) => std::mem::discriminant(own) == std::mem::discriminant(its),
        };
        is_same_store && self.folder == other.folder
    }

    /// All that a request to the bucket depends on, apart from the bucket's place.
    pub(crate) fn access<'a>(&'a self, secrets: &'a Secrets) -> impl PartialEq + 'a {
        let connection = match &self.store {
            SnapshotStore::Users(bucket) => Some((&bucket.region, &bucket.ca, bucket.path_style)),
            SnapshotStore::Servers | SnapshotStore::Cloud { .. } => None,
        };
        (connection, self.supplied_key().map(|key| [&key.id, &key.secret].map(|source| secrets.get(source))))
    }

    /// The secrets that every run needs. The key for restores is not among them, as only a restore needs it.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.supplied_key().into_iter().flat_map(|key| [&key.id, &key.secret])
    }
}

pub fn read(field: &Field, files: &Files) -> Read<Snapshots> {
    let settings = field.table(|table| {
        let s3 = table.optional("s3", |field| s3(field, files));
        let state_copy = table.optional("state_copy", flag);
        let check = table.optional("check_bucket", flag);
        let switches =
            [("s3", s3.is_some()), ("state_copy", state_copy == Some(true)), ("check_bucket", check == Some(true))];
        let for_bucket = switches.into_iter().find_map(|(key, is_on)| is_on.then_some(key));
        let snapshots = Snapshots {
            schedule: table.optional("schedule", schedule).unwrap_or(SCHEDULE.into()),
            retention: table.optional("retention", number(1..=10_000)).unwrap_or(RETENTION),
            copies_state: state_copy.unwrap_or(true),
            checks_bucket: check.unwrap_or(true),
            ..s3.unwrap_or_default()
        };
        (snapshots, table.optional("object_store", flag), for_bucket)
    });
    let (snapshots, object_store, for_bucket) = settings.map_err(|problem| {
        problem.hint(
            "snapshots are always on: leave this out, or write `{ object_store: false }` to keep them on the servers",
        )
    })?;
    let store = match (object_store, snapshots.store) {
        (Some(false), _) if let Some(key) = for_bucket => {
            return Err(
                Problem::new(format!("`{key}` has no effect with `object_store: false`")).hint("remove one of them")
            );
        }
        (Some(false), _) => SnapshotStore::Servers,
        (Some(true), SnapshotStore::Cloud { key, .. }) => SnapshotStore::Cloud { is_required: true, key },
        (_, store) => store,
    };
    Ok(Snapshots { store, ..snapshots })
}

fn s3(field: &Field, files: &Files) -> Read<Snapshots> {
    let has = |key: &&str| field.node.entries().and_then(|it| it.get(*key)).is_some_and(|it| !it.node.is_blank());
    let is_users = ["endpoint", "bucket", "region", "ca_file", "path_style"].iter().any(has);
    field.table(|table| {
        table.elsewhere_called(&[
            ("secret_key", "access_secret"),
            ("secret_access_key", "access_secret"),
            ("restore_secret_key", "restore_access_secret"),
        ]);
        let mut key = |names: [&'static str; 2], is_required: bool| {
            let secret = |field: &Field| SecretSource::from_field(field, files);
            let is_required = is_required || names.iter().any(has);
            let [id, secret] = names.map(|name| needed(table, name, is_required.then_some("{ env: NAME }"), secret));
            Some(S3Key { id: id?, secret: secret? })
        };
        let (key, restore_key) = (
            key(["access_key", "access_secret"], is_users),
            key(["restore_access_key", "restore_access_secret"], false),
        );
        let endpoint = needed(table, "endpoint", is_users.then_some("https://s3.example.com"), endpoint);
        let name = needed(table, "bucket", is_users.then_some("NAME"), bucket);
        let region = table.optional("region", text);
        let ca = table.or_default("ca_file", files.follow(|field, files| certificates(field, files).map(Some)));
        let path_style = table.optional("path_style", flag);
        let store = match (endpoint, name, key) {
            (Some(endpoint), Some(name), Some(key)) => {
                SnapshotStore::Users(UsersBucket { endpoint, name, region, ca, path_style, key }.into())
            }
            (.., key) => SnapshotStore::Cloud { is_required: key.is_some(), key },
        };
        Snapshots { store, folder: table.optional("folder", folder), restore_key, ..Snapshots::default() }
    })
}

/// Reads a key that is required if `example` is given, and optional otherwise.
fn needed<T>(
    table: &mut Table,
    key: &'static str,
    example: Option<&'static str>,
    reader: impl Fn(&Field) -> Read<T>,
) -> Option<T> {
    match example {
        Some(example) => table.required(key, example, reader),
        None => table.optional(key, reader),
    }
}

/// Reads the URL of an S3 service. A bad one is not quoted, as it may hold a password.
pub(crate) fn s3_service(field: &Field) -> Read<Url> {
    let text = field.private_text()?.trim();
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") }).ok();
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    url.filter(|url| url.scheme().starts_with("http") && is_origin(url)).ok_or_else(|| {
        Problem::new("this is not the address of an S3 service")
            .hint("write it as `https://s3.example.com`, with no login, bucket or path")
    })
}

fn endpoint(field: &Field) -> Read<Url> {
    let url = s3_service(field)?;
    if url.scheme() == "http" {
        field.warn(Problem::new("snapshots hold every Secret, and would travel unencrypted").hint("use `https://`"));
    }
    Ok(url)
}

pub(crate) fn bucket(field: &Field) -> Read<String> {
    let text = field.text()?;
    match (3..=63).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
        true => Ok(text.to_owned()),
        false => Err(not_a("a bucket's name", text).hint("write the name alone; a path in it goes under `folder`")),
    }
}

pub(crate) fn folder(field: &Field) -> Read<String> {
    let text = field.text()?;
    let folder = text.trim_matches('/');
    match folder.split('/').any(|part| matches!(part, "" | "." | "..")) {
        true => Err(not_a("a folder in a bucket", text).hint("write it as `clusters/prod`")),
        false => Ok(folder.to_owned()),
    }
}
