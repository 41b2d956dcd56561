//! Keystone's EC2 credentials. `/credentials` takes an access key ID, where `OS-EC2` would pick one.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{BucketKeySpec, Resource, Spec};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, ready};
use crate::api::{Api, Service, Session};
use crate::roles;

const PATH: &str = "/credentials";

#[derive(Deserialize)]
struct Credential {
    id: String,
    /// A string of JSON that holds the secret. It accepts any type, so that no parser error can quote it.
    #[serde(default)]
    blob: Value,
}

/// The user's own keys: each one's ID in Keystone, and its access key ID.
fn all(api: &Api) -> Result<Vec<(String, String)>> {
    let path = format!("{PATH}?user_id={}&type=ec2", api.session.user_id);
    let listed: Vec<Credential> = api.call(Service::Identity, "list S3 keys").list(&path, "credentials")?;
    let with_access = |Credential { id, blob }| {
        let blob: Value = serde_json::from_slice(blob.as_str()?.as_bytes()).ok()?;
        Some((id, blob["access"].as_str()?.to_owned()))
    };
    Ok(listed.into_iter().filter_map(with_access).collect())
}

fn resource(access: &str, key: &str) -> Resource {
    ready(access.to_owned(), key, Spec::BucketKey(BucketKeySpec { secret: String::new() }))
}

pub fn list(Cluster { api, marks }: &Cluster) -> Result<Vec<Resource>> {
    if !api.has(Service::ObjectStore) {
        return Ok(Vec::new());
    }
    let own = |(_, access): &(String, String)| Some(resource(access, marks.key_in_access_key(access)?));
    Ok(all(api)?.iter().filter_map(own).collect())
}

/// Keystone trades an S3 key for a token with all of its user's roles. Tying the key to an application credential does
/// not prevent that: an older Keystone trades such a token for one that is not tied.
pub fn check_roles(session: &Session) -> Result<()> {
    let Some(roles) = roles::administrative(&session.roles, session) else { return Ok(()) };
    let message = format!("cannot create an S3 key: this login has {roles}, which the key would bring to the servers");
    Err(Error::new(ErrorKind::Forbidden, message).with_hint("log in as a user who is only a member of the project"))
}

pub fn create(cluster: &Cluster, key: &str, spec: &BucketKeySpec) -> Result<Resource> {
    let session = &cluster.api.session;
    check_roles(session)?;
    let access = cluster.marks.access_key(key, &session.user_id);
    let body = json!({"credential": {
        "type": "ec2",
        "user_id": session.user_id,
        "project_id": session.project_id,
        "blob": json!({"access": access, "secret": spec.secret}).to_string(),
    }});
    cluster.call(Service::Identity, "create the S3 key", key).hiding(&spec.secret).post(PATH, body)?;
    Ok(resource(&access, key))
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let call = cluster.call(Service::Identity, "revoke the S3 key", &current.key);
    for (id, _) in all(&cluster.api)?.iter().filter(|(_, access)| *access == current.id) {
        call.delete(&format!("{PATH}/{id}"))?;
    }
    Ok(Deletion::Done)
}
