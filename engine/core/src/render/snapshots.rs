//! When RKE2 takes etcd's snapshots, and where it puts them.
//!
//! RKE2 could read the S3 settings from a Secret, with no restart. But it cannot restore with those,
//! and not every release takes the retention from there.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::{Position, Url};

use super::placeholders::Placeholders;
use super::{ManagedFile, Renderer, TakesEffect, rke2_config};
use crate::blueprint::Blueprint;
use crate::cloud::{BucketAccess, Defaults, S3Service, Trust};
use crate::problem::Problem;
use crate::spec::{SnapshotStore, Tree, UsersBucket, merged};
use crate::state::{CloudAccess, State};

const CA_FILE: &str = "/etc/rke2w/s3-ca.pem";

pub struct Bucket {
    /// `None` until the bucket has been created.
    pub endpoint: Option<Url>,
    pub name: String,
    pub region: Option<String>,
    pub path_style: Option<bool>,
    pub trust: Trust,
}

/// The folder in the bucket. Each cluster has its own, or clusters would prune each other's snapshots.
pub fn folder(written: Option<&String>, name: &str, cluster_id: &str) -> String {
    written.cloned().unwrap_or_else(|| format!("{name}-{cluster_id}"))
}

pub(super) fn files(renderer: &Renderer, placeholders: &mut Placeholders) -> Result<Vec<ManagedFile>, Problem> {
    let snapshots = &renderer.blueprint.cluster.snapshots;
    let mut config =
        json!({ "etcd-snapshot-schedule-cron": snapshots.schedule, "etcd-snapshot-retention": snapshots.retention });
    let mut files = Vec::new();
    if let Some(bucket) = bucket(renderer, placeholders)? {
        files.extend(
            bucket
                .trust
                .ca_certificates
                .iter()
                .map(|pem| ManagedFile::public("etcd_snapshots", CA_FILE, pem, TakesEffect::Restart)),
        );
        let keys = s3(renderer, &bucket, placeholders).into_iter().filter(|(_, value)| !value.is_null());
        config = merged(config, &keys.map(|(key, value)| (format!("etcd-s3{key}"), value)).collect());
    }
    files.push(rke2_config::drop_in("etcd_snapshots", "40-snapshots", &config, TakesEffect::Restart)?);
    Ok(files)
}

fn s3(renderer: &Renderer, bucket: &Bucket, placeholders: &mut Placeholders) -> [(&'static str, Value); 12] {
    let Renderer { blueprint, state, .. } = *renderer;
    let (cluster, endpoint) = (&blueprint.cluster, bucket.endpoint.as_ref());
    let (id, secret) = key(blueprint, state).unzip();
    let cluster_id = placeholders.fill(state.map(|state| &state.owner.cluster_id), "cluster ID");
    [
        ("", true.into()),
        (
            "-endpoint",
            placeholders.fill(endpoint.map(|url| &url[Position::BeforeHost..Position::AfterPort]), "S3 host").into(),
        ),
        ("-insecure", endpoint.is_some_and(|url| url.scheme() == "http").then_some(true).into()),
        ("-skip-ssl-verify", bucket.trust.insecure.then_some(true).into()),
        ("-endpoint-ca", bucket.trust.ca_certificates.as_ref().map(|_| CA_FILE).into()),
        ("-region", bucket.region.clone().into()),
        ("-bucket", bucket.name.clone().into()),
        ("-bucket-lookup-type", bucket.path_style.map(lookup_type).into()),
        ("-folder", folder(cluster.snapshots.folder.as_ref(), &cluster.name, &cluster_id).into()),
        ("-access-key", placeholders.fill(id, "S3 access key").into()),
        ("-secret-key", placeholders.fill(secret, "S3 secret key").into()),
        // In S3, RKE2 counts the snapshots of all servers together.
        ("-retention", (cluster.server_count() * cluster.snapshots.retention).into()),
    ]
}

fn key<'a>(blueprint: &'a Blueprint, state: Option<&'a State>) -> Option<(&'a str, &'a str)> {
    match blueprint.cluster.snapshots.supplied_key() {
        Some(key) => Some((blueprint.secret(&key.id)?.expose(), blueprint.secret(&key.secret)?.expose())),
        None => state?.object_store.key.as_ref().map(|it| (it.credential.id.as_str(), it.credential.secret.expose())),
    }
}

fn bucket(renderer: &Renderer, placeholders: &mut Placeholders) -> Result<Option<Bucket>, Problem> {
    let Renderer { blueprint, state, inventory, .. } = *renderer;
    Ok(Some(match &blueprint.cluster.snapshots.store {
        SnapshotStore::Users(bucket) => users_bucket(bucket),
        _ if !blueprint.uses_bucket(state) => return Ok(None),
        _ => match inventory.bucket().or(state.and_then(|state| state.object_store.bucket.as_ref())) {
            Some(bucket) => clouds_bucket(&blueprint.profile.defaults, blueprint.pins.cloud_access.as_ref(), bucket)?,
            None => {
                let name = placeholders.leave("bucket");
                Bucket { endpoint: None, name, region: None, path_style: Some(true), trust: Trust::default() }
            }
        },
    }))
}

pub fn users_bucket(bucket: &UsersBucket) -> Bucket {
    Bucket {
        endpoint: Some(bucket.endpoint.clone()),
        name: bucket.name.clone(),
        region: bucket.region.clone(),
        path_style: bucket.path_style,
        trust: Trust { ca_certificates: bucket.ca.clone(), insecure: false },
    }
}

pub fn clouds_bucket(
    defaults: &Defaults,
    access: Option<&CloudAccess>,
    bucket: &BucketAccess,
) -> Result<Bucket, Problem> {
    // A login at another URL than the profile's is for another cloud, whose keys must not go to the profile's S3.
    let origin = |url: Option<&String>| Some(Url::parse(url?).ok()?.origin());
    let is_profiles_cloud = origin(defaults.endpoint.as_ref()) == origin(access.map(|access| &access.endpoint));
    let (endpoint, region) = match &defaults.s3 {
        Some(S3Service { endpoint, region }) if is_profiles_cloud => (endpoint, region),
        _ => (&bucket.endpoint, &bucket.region),
    };
    let endpoint = Url::parse(endpoint).map_err(|error| {
        Problem::new(format!("the provider gives `{endpoint}` as the address of its S3: {error}"))
            .hint("name the service yourself, under `etcd_snapshots.s3`")
    })?;
    Ok(Bucket {
        endpoint: Some(endpoint),
        name: bucket.name.clone(),
        region: Some(region.clone()),
        path_style: Some(true),
        trust: access.map(|access| access.trust.clone()).unwrap_or_default(),
    })
}

/// RKE2's keys that make one restore read from another bucket than the server's own. Each key is set, so that none of
/// the server's own shows through.
pub fn location(bucket: &Bucket, folder: &str) -> Tree {
    let endpoint = bucket.endpoint.as_ref();
    let keys: [(&str, Value); 9] = [
        ("", true.into()),
        ("-endpoint", endpoint.map(|url| &url[Position::BeforeHost..Position::AfterPort]).into()),
        ("-insecure", endpoint.is_some_and(|url| url.scheme() == "http").into()),
        ("-skip-ssl-verify", bucket.trust.insecure.into()),
        // RKE2 takes the certificates in base64 too, in place of a path.
        ("-endpoint-ca", BASE64_STANDARD.encode(bucket.trust.ca_certificates.as_deref().unwrap_or_default()).into()),
        ("-region", bucket.region.as_deref().unwrap_or("us-east-1").into()),
        ("-bucket", bucket.name.clone().into()),
        ("-bucket-lookup-type", bucket.path_style.map_or("auto", lookup_type).into()),
        ("-folder", folder.into()),
    ];
    keys.into_iter().map(|(key, value)| (format!("etcd-s3{key}"), value)).collect()
}

fn lookup_type(is_path_style: bool) -> &'static str {
    if is_path_style { "path" } else { "dns" }
}
