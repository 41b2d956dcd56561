//! `etcd_snapshots`: when they are taken, and where they go.

use url::Url;

use super::SecretSource;
use super::outside::Files;
use super::reader::{Field, Read, Table};
use super::registries::certificates;
use super::values::{flag, not_a, number, text};
use crate::problem::Problem;

const SCHEDULE: &str = "0 */12 * * *";
const RETENTION: u32 = 10;
const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const DAYS: &str = "sun mon tue wed thu fri sat";
/// The fields of a schedule: the least and most of each, and the names of its values.
const CRON_FIELDS: [(u32, u32, &str); 5] = [(0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, MONTHS), (0, 6, DAYS)];
const CRON_WORDS: [&str; 7] = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshots {
    pub schedule: String,
    /// In rounds: each server takes one snapshot a round.
    pub retention: u32,
    pub store: SnapshotStore,
    /// With none, one named after the cluster and its ID.
    pub folder: Option<String>,
    /// For the one server that restores, and for no other.
    pub restore_key: Option<S3Key>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SnapshotStore {
    Servers,
    /// A bucket that rke2w makes.
    Cloud {
        /// The user asked for it, so the servers are no fallback.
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
    /// PEM.
    pub ca: Option<String>,
    /// With none, RKE2 decides by the endpoint.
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
        Self { schedule: SCHEDULE.into(), retention: RETENTION, store, folder: None, restore_key: None }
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

    /// Without the key for restores, which need not be at hand on an ordinary day.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.supplied_key().into_iter().flat_map(|key| [&key.id, &key.secret])
    }
}

pub fn read(field: &Field, files: &Files) -> Read<Snapshots> {
    let (snapshots, object_store, has_s3) = field.table(|table| {
        let s3 = table.optional("s3", |field| s3(field, files));
        let has_s3 = s3.is_some();
        let snapshots = Snapshots {
            schedule: table.optional("schedule", schedule).unwrap_or(SCHEDULE.into()),
            retention: table.optional("retention", number(1..=10_000)).unwrap_or(RETENTION),
            ..s3.unwrap_or_default()
        };
        (snapshots, table.optional("object_store", flag), has_s3)
    })?;
    let store = match (object_store, snapshots.store) {
        (Some(false), _) if has_s3 => {
            return Err(Problem::new("`s3` has no effect with `object_store: false`").hint("remove one of them"));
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

/// A key that is required if there is an example of it.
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

/// A bad one is not quoted, as a URL may hold a password.
fn endpoint(field: &Field) -> Read<Url> {
    let text = field.private_text()?.trim();
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") }).ok();
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    let url = url.filter(|url| url.scheme().starts_with("http") && is_origin(url)).ok_or_else(|| {
        Problem::new("this is not the address of an S3 service")
            .hint("write it as `https://s3.example.com`, with no login, bucket or path")
    })?;
    if url.scheme() == "http" {
        field.warn(Problem::new("snapshots hold every Secret, and would travel unencrypted").hint("use `https://`"));
    }
    Ok(url)
}

fn bucket(field: &Field) -> Read<String> {
    let text = field.text()?;
    match (3..=63).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
        true => Ok(text.to_owned()),
        false => Err(not_a("a bucket's name", text).hint("write the name alone; a path in it goes under `folder`")),
    }
}

fn folder(field: &Field) -> Read<String> {
    let text = field.text()?;
    let folder = text.trim_matches('/');
    match folder.split('/').any(|part| matches!(part, "" | "." | "..")) {
        true => Err(not_a("a folder in a bucket", text).hint("write it as `clusters/prod`")),
        false => Ok(folder.to_owned()),
    }
}

/// RKE2 takes no snapshot at all, and says nothing, when it cannot read the schedule.
fn schedule(field: &Field) -> Read<String> {
    let text = field.text()?;
    let is_valid = match text.split_whitespace().collect::<Vec<_>>().as_slice() {
        [word] => CRON_WORDS.contains(word),
        ["@every", time] => super::rke2_config::go_duration(time).is_ok(),
        parts => {
            parts.len() == CRON_FIELDS.len() && parts.iter().zip(CRON_FIELDS).all(|(it, of)| is_cron_field(it, of))
        }
    };
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        not_a("a cron schedule", text).hint("write minute, hour, day, month and weekday, such as `0 */6 * * *`")
    })
}

fn is_cron_field(text: &str, (least, most, names): (u32, u32, &str)) -> bool {
    let value = |word: &str| {
        let named = (least..).zip(names.split_whitespace()).find(|(_, name)| name.eq_ignore_ascii_case(word));
        named.map(|(value, _)| value).or(word.parse().ok()).filter(|value| (least..=most).contains(value))
    };
    text.split(',').all(|part| {
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let is_range = matches!(range, "*" | "?") || value(first).zip(value(last)).is_some_and(|(a, b)| a <= b);
        is_range && step.parse::<u32>().is_ok_and(|step| step > 0)
    })
}
