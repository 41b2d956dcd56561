//! A block storage volume.

use rke2w_sdk::Result;
use rke2w_sdk::resources::{Detail, Resource, Spec, Status, VolumeSpec};
use serde::Deserialize;
use serde_json::json;

use super::Cluster;
use super::labels::{self, Labels};
use crate::api::{Api, Ref};

pub const PATH: &str = "/block-storage";

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    pub instance: Option<Ref>,
    #[serde(default)]
    size: u32,
    #[serde(default)]
    state: String,
    #[serde(default)]
    labels: Labels,
}

impl Volume {
    fn into_resource(self, key: &str) -> Resource {
        let status = match self.state.as_str() {
            "attached" | "detached" | "snapshotting" => Status::Ready,
            "error" => Status::Failed("the volume is in the state `error`".into()),
            _ => Status::Pending(self.state),
        };
        // Virtio cuts a serial number at 20 characters.
        let detail = Detail::DevicePaths(vec![format!("/dev/disk/by-id/virtio-{:.20}", self.id)]);
        let spec = Spec::Volume(VolumeSpec { size_gib: self.size, volume_type: None, zone: None });
        Resource { id: self.id, key: key.into(), spec, status, detail }
    }
}

pub fn all(api: &Api) -> Result<Vec<Volume>> {
    Ok(api.list::<Volume>(PATH, "block-storage-volumes")?.into_iter().filter(|it| it.state != "deleted").collect())
}

pub fn list(cluster: &Cluster) -> Result<Vec<Resource>> {
    let own = |it: Volume| labels::key_in(&it.labels, &cluster.owner).map(|key| it.into_resource(&key));
    Ok(all(&cluster.api)?.into_iter().filter_map(own).collect())
}

pub fn create(cluster: &Cluster, key: &str, spec: &VolumeSpec) -> Result<Resource> {
    let body = json!({ "name": key, "size": spec.size_gib, "labels": labels::marks(&cluster.owner, key) });
    Ok(cluster.make::<Volume>(PATH, body)?.into_resource(key))
}
