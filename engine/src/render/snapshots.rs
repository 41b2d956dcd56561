//! Where RKE2 puts etcd's snapshots. The S3 settings are in a Secret, which RKE2 reads at each use,
//! so new keys, or more servers, restart nothing.

use serde_json::{Map, Value, json};
use url::{Position, Url};

use super::Renderer;
use super::blanks::Blanks;
use crate::blueprint::Blueprint;
use crate::cloud::{BucketAccess, S3Service, Trust};
use crate::problem::Problem;
use crate::spec::SnapshotStore;
use crate::state::State;

pub(super) const SECRET: &str = "rke2w-snapshots";

/// The keys for a server's configuration.
pub(super) fn config(renderer: &Renderer) -> Value {
    let snapshots = &renderer.blueprint.cluster.snapshots;
    let mut config =
        json!({ "etcd-snapshot-schedule-cron": snapshots.schedule, "etcd-snapshot-retention": snapshots.retention });
    if matches!(snapshots.store, SnapshotStore::Users(_)) || renderer.blueprint.uses_bucket(renderer.state) {
        config["etcd-s3"] = true.into();
        config["etcd-s3-config-secret"] = SECRET.into();
    }
    config
}

/// Each cluster has its own, or clusters would prune each other's snapshots.
pub fn folder(written: Option<&String>, name: &str, cluster_id: &str) -> String {
    written.cloned().unwrap_or_else(|| format!("{name}-{cluster_id}"))
}

pub(super) fn secret(renderer: &Renderer, blanks: &mut Blanks) -> Result<Option<Value>, Problem> {
    let Renderer { blueprint, state, inventory, .. } = *renderer;
    let snapshots = &blueprint.cluster.snapshots;
    let mut settings = match &snapshots.store {
        SnapshotStore::Users(bucket) => {
            let trust = Trust { ca_certificates: bucket.ca.clone(), insecure: false };
            let mut settings = service(&bucket.endpoint, &trust);
            settings.push(("bucket", bucket.name.clone()));
            settings.extend(bucket.region.clone().map(|region| ("region", region)));
            let lookup = bucket.path_style.map(|by_path| if by_path { "path" } else { "dns" });
            settings.extend(lookup.map(|lookup| ("bucket-lookup-type", lookup.to_owned())));
            settings
        }
        _ if !blueprint.uses_bucket(state) => return Ok(None),
        _ => match inventory.bucket().or(state.and_then(|state| state.object_store.bucket.as_ref())) {
            Some(bucket) => clouds_bucket(blueprint, bucket)?,
            None => vec![("endpoint", blanks.leave("S3 endpoint")), ("bucket", blanks.leave("bucket"))],
        },
    };

    let (id, secret) = key(blueprint, state).unzip();
    let cluster_id = blanks.fill(state.map(|state| &state.owner.cluster_id), "cluster ID");
    settings.extend([
        ("folder", folder(snapshots.folder.as_ref(), &blueprint.cluster.name, &cluster_id)),
        ("access-key", blanks.fill(id, "S3 access key")),
        ("secret-key", blanks.fill(secret, "S3 secret key")),
        // In S3, RKE2 counts the snapshots of all servers together.
        ("retention", blueprint.servers().map(|_| snapshots.retention).sum::<u32>().to_string()),
    ]);
    let entry = |(key, value): (&str, String)| (format!("etcd-s3-{key}"), value.into());
    Ok(Some(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "etcd.k3s.cattle.io/s3-config-secret",
        "metadata": { "name": SECRET, "namespace": "kube-system" },
        "stringData": with_defaults(settings).into_iter().map(entry).collect::<Map<_, _>>(),
    })))
}

/// A key that leaves `stringData` stays in the Secret, so each is always written.
fn with_defaults(mut settings: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
    for (key, default) in [("region", "us-east-1"), ("bucket-lookup-type", "auto"), ("endpoint-ca", "")] {
        if settings.iter().all(|(set, _)| *set != key) {
            settings.push((key, default.to_owned()));
        }
    }
    settings
}

fn key<'a>(blueprint: &'a Blueprint, state: Option<&'a State>) -> Option<(&'a str, &'a str)> {
    match blueprint.cluster.snapshots.supplied_key() {
        Some(key) => Some((blueprint.secret(&key.id)?.expose(), blueprint.secret(&key.secret)?.expose())),
        None => state?.object_store.key.as_ref().map(|it| (it.credential.id.as_str(), it.credential.secret.expose())),
    }
}

fn clouds_bucket(blueprint: &Blueprint, bucket: &BucketAccess) -> Result<Vec<(&'static str, String)>, Problem> {
    let (defaults, access) = (&blueprint.profile.defaults, blueprint.pins.cloud_access.as_ref());
    // A login at another URL is to another cloud, whose keys are not for the profile's S3.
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
    let mut settings = service(&endpoint, &access.map(|access| access.trust.clone()).unwrap_or_default());
    settings.extend([
        ("bucket", bucket.name.clone()),
        ("region", region.clone()),
        ("bucket-lookup-type", "path".into()),
    ]);
    Ok(settings)
}

fn service(endpoint: &Url, trust: &Trust) -> Vec<(&'static str, String)> {
    let mut settings = vec![
        ("endpoint", endpoint[Position::BeforeHost..Position::AfterPort].to_owned()),
        ("insecure", (endpoint.scheme() == "http").to_string()),
        ("skip-ssl-verify", trust.insecure.to_string()),
    ];
    settings.extend(trust.ca_certificates.clone().map(|ca| ("endpoint-ca", ca)));
    settings
}
