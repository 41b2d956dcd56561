//! What the login may do.

use std::collections::BTreeMap;

use rke2w_sdk::http::escape;
use rke2w_sdk::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::api::Api;

/// The privileges that are held, by path.
type Permissions = BTreeMap<String, BTreeMap<String, Value>>;

/// Requires the audit privileges. Proxmox leaves out of a listing what the login may not see, so without them the whole
/// cluster would look deleted.
pub fn require_sight(api: &Api) -> Result<()> {
    let permissions: Permissions = api.get("/access/permissions")?;
    let mut needed = ["Sys.Audit", "VM.Audit", "Datastore.Audit"].to_vec();
    needed.retain(|privilege| permissions.values().all(|held| !held.contains_key(*privilege)));
    if needed.is_empty() { Ok(()) } else { Err(lacking(api, &needed, "any path")) }
}

/// An error unless each of `needed` is held on one of the paths.
pub fn shortfall(api: &Api, paths: &[String], needed: &[&str]) -> Result<Option<Error>> {
    let mut needed = needed.to_vec();
    for path in paths {
        let permissions: Permissions = api.get(&format!("/access/permissions?path={}", escape(path)))?;
        needed.retain(|privilege| permissions.values().all(|held| !held.contains_key(*privilege)));
    }
    Ok((!needed.is_empty()).then(|| lacking(api, &needed, &paths.join(" or "))))
}

fn lacking(api: &Api, privileges: &[&str], place: &str) -> Error {
    let message = format!("the login of {} lacks {} on {place}", api.access.user, privileges.join(", "));
    Error::new(ErrorKind::Forbidden, message)
        .with_hint("grant that with `pveum acl modify`: a token with separate privileges needs it as well as its user")
}
