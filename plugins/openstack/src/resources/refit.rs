//! In-place changes to a server, which keep its ID. Each call reads the server, and takes one step.

use rke2w_sdk::http::{Repeat, escape};
use rke2w_sdk::resources::{Rebuild, Refit};
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};

use super::machine::{Server, encode_user_data};
use super::marks::{REBUILD, RESIZE};
use super::volume::Volume;
use crate::api::{Api, Call, Named, Service};

/// The oldest microversion that writes an image to a boot volume. Zed, of 2022, has it. Given the image that the volume
/// was made from, an older microversion reports a rebuild and leaves the disk unchanged.
const REIMAGE_MICROVERSION: &str = "compute 2.93";

struct Refitting<'a> {
    api: &'a Api<'a>,
    purpose: String,
    path: String,
}

/// Takes the next step of an in-place change, and returns whether the change has finished.
pub fn advance(api: &Api, id: &str, refit: &Refit, mark: &str) -> Result<bool> {
    let action = match refit {
        Refit::Resize(_) => "resize",
        Refit::Rebuild(_) => "rebuild",
        Refit::GrowBootVolume(_) => "grow the boot volume of",
        Refit::DiscardUserData => "discard the user-data of",
    };
    let it = Refitting { api, purpose: format!("{action} the server {id}"), path: format!("/servers/{id}") };
    let server: Server = it.call().get(&it.path)?.field("server")?;
    match refit {
        Refit::GrowBootVolume(size) => it.boot_volume(&server)?.grow(api, *size),
        Refit::DiscardUserData => Err(Error::unsupported("discarding user-data")),
        _ if server.task.is_some() => Ok(false),
        _ if server.status == "VERIFY_RESIZE" => it.confirm_resize().map(|()| false),
        Refit::Resize(flavor) => it.resize(&server, flavor),
        Refit::Rebuild(rebuild) => it.rebuild(&server, rebuild, mark),
    }
}

impl Refitting<'_> {
    fn call(&self) -> Call<'_> {
        self.api.call(Service::Compute, &self.purpose).repeat(Repeat::Harmless)
    }

    fn act(&self, call: &Call, action: Value) -> Result<()> {
        call.post(&format!("{}/action", self.path), action).map(drop)
    }

    fn failure(&self, cause: &str) -> Error {
        Error::invalid(format!("cannot {}: {cause}", self.purpose))
    }

    fn refuse_fault(&self, server: &Server) -> Result<()> {
        match server.status.as_str() {
            "ERROR" => Err(self.failure(&format!("it is in ERROR: {}", server.fault()))),
            _ => Ok(()),
        }
    }

    fn confirm_resize(&self) -> Result<()> {
        match self.act(&self.call(), json!({"confirmResize": null})) {
            // The server stays in VERIFY_RESIZE, with no task, while Nova carries out a confirmation.
            Err(error) if error.message.contains("has not been resized") => Ok(()),
            other => other,
        }
    }

    fn resize(&self, server: &Server, flavor: &str) -> Result<bool> {
        self.refuse_fault(server)?;
        let call = self.call();
        // A server reports its flavor only by name.
        let Named { name } = call.get(&format!("/flavors/{}", escape(flavor)))?.field("flavor")?;
        let note = server.labels.metadata[RESIZE].as_str();
        if note.is_some() {
            call.delete(&format!("{}/metadata/{RESIZE}", self.path))?;
        }
        if server.flavor["original_name"] == name {
            return Ok(true);
        }
        // Nova accepts a resize before it looks for a host. If it finds none, the server just keeps running.
        if note == Some(flavor) {
            return Err(self.failure(&format!("Nova gave up on {name}, and left it on its old flavor")).with_hint(
                "no host may have room, and `openstack server event list` says more; the next run tries again",
            ));
        }
        self.act(&call, json!({"resize": {"flavorRef": flavor}}))?;
        call.post(&format!("{}/metadata", self.path), json!({"metadata": {RESIZE: flavor}}))?;
        Ok(false)
    }

    /// Nova stores `mark`, the idempotency key, in the same write that starts the rebuild. It also recreates the config
    /// drive.
    fn rebuild(&self, server: &Server, rebuild: &Rebuild, mark: &str) -> Result<bool> {
        if server.labels.metadata[REBUILD] == mark {
            return self.refuse_fault(server).map(|()| true);
        }
        let user_data = encode_user_data(&format!("cannot {}", self.purpose), &rebuild.user_data)?;
        let call = self.call().hiding(&user_data);
        let call = if server.boots_from_volume() { call.needing(REIMAGE_MICROVERSION) } else { call };
        // A rebuild replaces all of the metadata, so the metadata that records the server's owner must be sent again.
        let mut metadata = server.labels.metadata.as_object().cloned().unwrap_or_default();
        metadata.insert(REBUILD.into(), mark.into());
        self.act(&call, json!({"rebuild": {"imageRef": rebuild.image, "user_data": user_data, "metadata": metadata}}))?;
        Ok(false)
    }

    fn boot_volume(&self, server: &Server) -> Result<Volume> {
        let call = self.api.call(Service::Volume, &self.purpose);
        let ids = server.own_volumes().filter(|_| server.boots_from_volume());
        let mut volumes = ids.map(|id| Volume::read(&call, id)).collect::<Result<Vec<_>>>()?;
        volumes.retain(Volume::is_bootable);
        match (volumes.pop(), volumes.is_empty()) {
            (Some(volume), true) => Ok(volume),
            (Some(_), false) => Err(self.failure("it has more than one volume that it could boot from")),
            (None, _) => Err(self.failure("it has no boot volume")),
        }
    }
}
