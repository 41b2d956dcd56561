//! Cinder's volumes, other than those that Nova makes to boot from.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::http::escape;
use rke2w_sdk::resources::{Detail, Resource, Spec, Status, VolumeSpec};
use rke2w_sdk::{ErrorKind, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, deletion};
use crate::api::{Service, unless};

#[derive(Deserialize)]
struct Volume {
    id: String,
    status: String,
    size: u32,
    volume_type: Option<String>,
    availability_zone: Option<String>,
    metadata: Value,
}

impl Volume {
    fn to_resource(&self, key: &str) -> Resource {
        Resource {
            id: self.id.clone(),
            key: key.to_owned(),
            spec: Spec::Volume(VolumeSpec {
                size_gib: self.size,
                volume_type: self.volume_type.clone(),
                zone: self.availability_zone.clone(),
            }),
            status: match self.status.as_str() {
                "available" | "in-use" | "backing-up" => Status::Ready,
                word if word.starts_with("error") => {
                    Status::Failed(format!("Cinder reports the volume {} in {word}", self.id))
                }
                word => Status::Pending(word.to_owned()),
            },
            detail: Detail::DevicePaths(device_paths(&self.id)),
        }
    }
}

/// Nova's own device names are guesses. A disk's serial is its volume's ID, on some buses cut short.
fn device_paths(id: &str) -> Vec<String> {
    let short = id.get(..20).unwrap_or(id);
    let mut names = Vec::new();
    for bus in ["scsi-0QEMU_QEMU_HARDDISK_", "virtio-"] {
        names.extend([id, short].map(|serial| format!("{bus}{serial}")));
    }
    names.push(format!("wwn-0x{}", id.replace('-', "")));
    names.iter().map(|name| format!("/dev/disk/by-id/{name}")).collect()
}

pub fn list(Cluster { api, marks }: &Cluster) -> Result<Vec<Resource>> {
    if !api.has(Service::Volume) {
        return Ok(Vec::new());
    }
    let path = format!("/volumes/detail?metadata={}", escape(&marks.metadata_filter()));
    let volumes: Vec<Volume> = api.call(Service::Volume, "list volumes").list(&path, "volumes")?;
    let own = |volume: &Volume| Some(volume.to_resource(marks.key_in_metadata(&volume.metadata)?));
    Ok(volumes.iter().filter_map(own).collect())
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

pub fn delete(cluster: &Cluster, current: &Resource) -> Result<Deletion> {
    let call = cluster.call(Service::Volume, "delete the volume", &current.key);
    let path = format!("/volumes/{}", current.id);
    let refusal = match call.delete(&path) {
        Err(error) if error.kind == ErrorKind::InUse => error,
        other => return other.map(deletion),
    };
    // Cinder refuses a volume that it is already deleting in the same words as an attached one.
    match unless(&[ErrorKind::NotFound], call.get(&path))? {
        None => Ok(Deletion::Done),
        Some(reply) if reply.field::<Volume>("volume")?.status == "deleting" => Ok(Deletion::Pending),
        Some(_) => Err(refusal),
    }
}
