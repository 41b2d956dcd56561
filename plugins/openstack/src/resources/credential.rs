//! Keystone's application credentials.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, Resource, Spec};
use rke2w_sdk::{ErrorKind, Result};
use serde::Deserialize;
use serde_json::json;

use super::{Cluster, ready};
use crate::api::Service;

#[derive(Deserialize)]
struct Listed {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct Issued {
    id: String,
    secret: String,
}

fn path(cluster: &Cluster) -> String {
    format!("/users/{}/application_credentials", cluster.api.session.user_id)
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let Cluster { api, marks } = cluster;
    let call = api.call(Service::Identity, "list application credentials");
    let listed: Vec<Listed> = match call.list(&path(cluster), "application_credentials") {
        // An application credential that may not list credentials cannot have created one.
        Err(error) if error.kind == ErrorKind::Forbidden && api.session.is_application_credential => Vec::new(),
        other => other?,
    };
    let own = |Listed { id, name }| Some(ready(id, marks.key_in_name(&name)?, Spec::Credential));
    Ok(listed.into_iter().filter_map(own).collect())
}

pub fn create(cluster: &Cluster, key: &str) -> Result<Resource> {
    // With no `roles`, the credential inherits all of the user's roles. By default it cannot create another credential.
    let body = json!({"application_credential": {
        "name": cluster.marks.marked_name(key),
        "description": cluster.marks.description(key),
    }});
    let call = cluster.call(Service::Identity, "create the application credential", key);
    let Issued { id, secret } = call.post(&path(cluster), body)?.field("application_credential")?;
    Ok(Resource { detail: Detail::Secret(secret), ..ready(id, key, Spec::Credential) })
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let call = cluster.call(Service::Identity, "revoke the application credential", &current.key);
    call.delete(&format!("{}/{}", path(cluster), current.id))?;
    Ok(Deletion::Done)
}
