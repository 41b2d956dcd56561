//! Cinder's volumes.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::http::{Repeat, escape};
use rke2w_sdk::resources::{Detail, Resource, Spec, Status, VolumeSpec};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::marks::RESIZE;
use super::{Cluster, deletion};
use crate::api::{Api, Call, Service, unless};

/// The oldest microversion that extends an attached volume. Pike, of 2017, has it.
const EXTEND_MICROVERSION: &str = "volume 3.42";

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    pub name: Option<String>,
    pub status: String,
    size: u32,
    volume_type: Option<String>,
    availability_zone: Option<String>,
    pub metadata: Value,
    #[serde(default)]
    bootable: Value,
}

impl Volume {
    pub fn read(call: &Call, id: &str) -> Result<Self> {
        call.get(&format!("/volumes/{id}"))?.field("volume")
    }

    pub fn is_bootable(&self) -> bool {
        self.bootable == "true"
    }

    pub fn spec(&self) -> VolumeSpec {
        VolumeSpec { size_gib: self.size, volume_type: self.volume_type.clone(), zone: self.availability_zone.clone() }
    }

    /// The size that Cinder was asked for, if the volume has not reached it.
    fn owed_size(&self) -> Option<u32> {
        self.metadata[RESIZE].as_str()?.parse().ok().filter(|asked| *asked > self.size)
    }

    fn to_resource(&self, key: &str) -> Resource {
        Resource {
            id: self.id.clone(),
            key: key.to_owned(),
            spec: Spec::Volume(self.spec()),
            status: match self.status.as_str() {
                // A volume that did not grow still has its data, so it must not count as failed. `update` reports the
                // cause.
                "available" | "in-use" | "error_extending" if self.owed_size().is_some() => Status::Incomplete,
                "available" | "in-use" | "error_extending" | "backing-up" => Status::Ready,
                word if word.starts_with("error") => {
                    Status::Failed(format!("Cinder reports the volume {} in {word}", self.id))
                }
                word => Status::Pending(word.to_owned()),
            },
            detail: Detail::DevicePaths(device_paths(&self.id)),
        }
    }

    /// Takes the next step towards `size`, and returns whether the volume has reached it.
    pub fn grow(&mut self, api: &Api, size: u32) -> Result<bool> {
        let purpose = format!("grow the volume {} to {size} GiB", self.id);
        let call = api.call(Service::Volume, &purpose).repeat(Repeat::Harmless).needing(EXTEND_MICROVERSION);
        let path = format!("/volumes/{}", self.id);
        // Cinder's routes would read the end of the key, after its dot, as a format. So this metadata is overwritten,
        // never deleted.
        let note = |size: u32| call.post(&format!("{path}/metadata"), json!({"metadata": {RESIZE: size.to_string()}}));
        let is_extending = self.status == "extending";
        let fell_short = self.owed_size().filter(|_| !is_extending);
        if fell_short.is_some() {
            note(self.size)?;
            self.metadata[RESIZE].take();
        }
        if self.size >= size {
            return Ok(true);
        }
        if self.status == "error_extending" {
            return Err(Error::invalid(format!("cannot {purpose}: Cinder reports it in error_extending"))
                .with_hint("its data is intact: ask the cloud's support to reset its state"));
        }
        // Cinder's scheduler restores a volume's old size when its backend has no room.
        if fell_short == Some(size) {
            return Err(Error::invalid(format!("cannot {purpose}: Cinder left it at {} GiB", self.size))
                .with_hint("`openstack volume message list` says why; the next run tries again"));
        }
        if !is_extending {
            call.post(&format!("{path}/action"), json!({"os-extend": {"new_size": size}}))?;
            self.status = "extending".into();
        }
        if self.owed_size().is_none() {
            note(size)?;
        }
        Ok(false)
    }
}

/// Nova's own device names are guesses. A disk's serial number is its volume's ID, which some buses truncate.
fn device_paths(id: &str) -> Vec<String> {
    let short = id.get(..20).unwrap_or(id);
    let mut names = Vec::new();
    for bus in ["scsi-0QEMU_QEMU_HARDDISK_", "virtio-"] {
        names.extend([id, short].map(|serial| format!("{bus}{serial}")));
    }
    names.push(format!("wwn-0x{}", id.replace('-', "")));
    names.iter().map(|name| format!("/dev/disk/by-id/{name}")).collect()
}

/// Cinder may ignore the filter, so the caller checks the metadata too.
pub fn having(api: &Api, metadata_filter: &str) -> Result<Vec<Volume>> {
    if !api.has(Service::Volume) {
        return Ok(Vec::new());
    }
    let path = format!("/volumes/detail?metadata={}", escape(metadata_filter));
    api.call(Service::Volume, "list volumes").list(&path, "volumes")
}

pub fn list(Cluster { api, marks }: &Cluster) -> Result<Vec<Resource>> {
    let own = |volume: &Volume| Some(volume.to_resource(marks.key_in_metadata(&volume.metadata)?));
    Ok(having(api, &marks.metadata_filter())?.iter().filter_map(own).collect())
}

pub fn create(cluster: &Cluster, key: &str, spec: &VolumeSpec) -> Result<Resource> {
    let body = json!({"volume": {
        "name": cluster.marks.name(key),
        "metadata": cluster.marks.metadata(key),
        "size": spec.size_gib,
        "volume_type": spec.volume_type,
        "availability_zone": spec.zone,
    }});
    let call = cluster.call(Service::Volume, "create the volume", key);
    let volume: Volume = call.post("/volumes", body)?.field("volume")?;
    Ok(volume.to_resource(key))
}

/// Grows the volume.
pub fn update(cluster: &Cluster, current: &Resource, spec: &VolumeSpec) -> Result<Resource> {
    let mut volume = Volume::read(&cluster.call(Service::Volume, "read the volume", &current.key), &current.id)?;
    let name = cluster.marks.name(&current.key);
    let differs = |wanted: &Option<String>, actual: &Option<String>| wanted.is_some() && wanted != actual;
    if differs(&spec.volume_type, &volume.volume_type) || differs(&spec.zone, &volume.availability_zone) {
        return Err(Error::invalid(format!("cannot change the type or zone of the volume {name} in place")));
    }
    if spec.size_gib < volume.size {
        return Err(Error::invalid(format!("cannot shrink the volume {name}, which has {} GiB", volume.size)));
    }
    volume.grow(&cluster.api, spec.size_gib)?;
    Ok(volume.to_resource(&current.key))
}

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    remove(&cluster.call(Service::Volume, "delete the volume", &current.key), &current.id)
}

pub fn remove(call: &Call, id: &str) -> Result<Deletion> {
    let refusal = match call.delete(&format!("/volumes/{id}")) {
        Err(error) if error.kind == ErrorKind::InUse => error,
        other => return other.map(deletion),
    };
    // Cinder gives the same error for a volume that it is deleting, one that is attached, and one with snapshots.
    let volume = unless(&[ErrorKind::NotFound], Volume::read(call, id))?;
    match volume.as_ref().map(|volume| volume.status.as_str()) {
        None => Ok(Deletion::Done),
        Some("deleting") => Ok(Deletion::Pending),
        Some("available") => Err(refusal.with_hint("rke2w does not delete a volume's snapshots: delete them first")),
        Some(_) => Err(refusal),
    }
}
