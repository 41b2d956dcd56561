//! Swift's containers, which its `s3api` serves as buckets of the same names.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::http::escape;
use rke2w_sdk::resources::{BucketAccess, Detail, Resource, Spec};
use rke2w_sdk::{Error, ErrorKind, Result};

use super::{Cluster, ready};
use crate::api::{Api, Call, Named, Service, unless};

/// The default of `s3api`, whatever the cloud calls its region.
const SIGNING_REGION: &str = "us-east-1";
/// The prefix of the state's recovery copy. A bucket has at most one such object.
const STATE_COPY: &str = "rke2w-state-";
/// Keeps a call far below the engine's limits on requests and time.
const DELETIONS_PER_CALL: usize = 100;

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    if !cluster.api.has(Service::ObjectStore) {
        return Ok(Vec::new());
    }
    let mut names = cluster.api.call(Service::ObjectStore, "list containers").list_names()?;
    // A listing has no metadata. The name selects the candidates, and each one's metadata decides its owner.
    names.retain(|name| cluster.marks.may_own_bucket(name));
    names.iter().filter_map(|name| read(cluster, name).transpose()).collect()
}

fn read(Cluster { api, marks }: &Cluster, name: &str) -> Result<Option<Resource>> {
    let call = api.call(Service::ObjectStore, format!("read the container {name}"));
    let Some(reply) = unless(&[ErrorKind::NotFound], call.get(&first_objects(name, 2)))? else {
        return Ok(None);
    };
    let Some(key) = marks.key_in_headers(|name| reply.header(name)) else {
        return Ok(None);
    };
    let access = BucketAccess {
        endpoint: origin(api),
        region: SIGNING_REGION.into(),
        name: name.into(),
        holds_objects: reply.items::<Named>()?.iter().any(|object| !object.name.starts_with(STATE_COPY)),
    };
    Ok(Some(Resource { detail: Detail::Bucket(access), ..ready(name.into(), key, Spec::Bucket) }))
}

/// Whether the container can be reached over S3 is not asked here, because the engine tries that.
pub fn create(cluster: &Cluster, key: &str) -> Result<Resource> {
    let name = cluster.marks.bucket_name(key)?;
    let attempt = format!("create the container {name}");
    let call = cluster.api.call(Service::ObjectStore, &attempt);
    call.put_headers(&format!("/{name}"), &cluster.marks.headers(key))?;
    // The container may have existed before this request, and may hold objects.
    let unseen = || Error::new(ErrorKind::Transient, format!("cannot {attempt}: Swift does not show it yet"));
    read(cluster, &name)?.ok_or_else(unseen)
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let name = &current.id;
    let call = cluster.api.call(Service::ObjectStore, format!("delete the container {name}"));
    // `s3api` keeps the parts of large objects in a second container. They are deleted after the objects, so that no
    // snapshot is left without its parts, and before the container that records the owner.
    let segments = format!("{name}+segments");
    empty(&call, name)?;
    empty(&call, &segments)?;
    call.delete(&format!("/{}", escape(&segments)))?;
    call.delete(&format!("/{}", escape(name)))?;
    Ok(Deletion::Done)
}

/// Deletes a batch of objects. Fails with `InUse` while there may be more to delete.
fn empty(call: &Call, container: &str) -> Result<()> {
    let Some(reply) = unless(&[ErrorKind::NotFound], call.get(&first_objects(container, DELETIONS_PER_CALL)))? else {
        return Ok(());
    };
    let objects: Vec<Named> = reply.items()?;
    for Named { name } in &objects {
        // A URL with `.` or `..` as a path segment would lead to another object.
        if name.split('/').any(|step| matches!(step, "." | "..")) {
            return Err(Error::invalid(format!("cannot delete the object {name:?} in the container {container}"))
                .with_hint("delete it yourself, and run the same command again"));
        }
        let steps: Vec<String> = name.split('/').map(escape).collect();
        call.delete(&format!("/{}/{}", escape(container), steps.join("/")))?;
    }
    if objects.len() < DELETIONS_PER_CALL {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InUse, format!("the container {container} still holds objects")))
}

fn first_objects(container: &str, limit: usize) -> String {
    format!("/{}?format=json&limit={limit}", escape(container))
}

/// `s3api` answers at the root of Swift's host.
fn origin(api: &Api) -> String {
    let url = api.session.object_store.as_deref().unwrap_or_default();
    // Split at `/`, a URL starts with the scheme, an empty part, and the host.
    url.split('/').take(3).collect::<Vec<_>>().join("/")
}
