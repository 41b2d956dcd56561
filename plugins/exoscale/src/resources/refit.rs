//! In-place changes to an instance. Exoscale changes only a stopped instance.

use rke2w_sdk::resources::Refit;
use rke2w_sdk::{Error, ErrorKind, Result};
use serde_json::json;

use super::machine::{self, Instance};
use super::path;
use crate::api::Api;

pub fn refit(api: &Api, id: &str, refit: &Refit) -> Result<bool> {
    match refit {
        Refit::Resize(instance_type) => resize(api, &path(machine::PATH, id), instance_type),
        Refit::DiscardUserData => Ok(true),
        // The engine then makes a new machine on the same volumes.
        Refit::Rebuild(_) => Err(Error::invalid("rke2w cannot rebuild an instance on Exoscale")),
        Refit::GrowBootVolume(_) => Err(Error::unsupported("growing the root disk of a running instance")),
    }
}

fn resize(api: &Api, path: &str, instance_type: &str) -> Result<bool> {
    let instance: Instance = api.get(path)?;
    match (instance.state.as_str(), instance.instance_type.id == instance_type) {
        ("running", true) => return Ok(true),
        ("running", false) => _ = api.change("PUT", &format!("{path}:stop"), None)?,
        ("stopped", true) => machine::start(api, path)?,
        ("stopped", false) => {
            let scaled =
                api.change("PUT", &format!("{path}:scale"), Some(json!({ "instance-type": { "id": instance_type } })));
            // A refusal must leave the machine as it was.
            if let Err(Error { kind: ErrorKind::Invalid | ErrorKind::Forbidden | ErrorKind::OverQuota, .. }) = scaled {
                machine::start(api, path)?;
            }
            scaled?;
        }
        _ => {}
    }
    Ok(false)
}
