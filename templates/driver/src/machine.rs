//! A virtual machine.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rke2w_sdk::http::escape;
use rke2w_sdk::resources::{MachineSpec, Owner, Resource, Spec, Status};
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use crate::api::Api;

pub const PATH: &str = "/machines";

#[derive(Deserialize)]
struct Machine {
    id: String,
    cluster: Option<String>,
    key: Option<String>,
    flavor: String,
    image: String,
    interfaces: Vec<String>,
    tags: Vec<String>,
    metadata: BTreeMap<String, String>,
    state: String,
    fault: Option<String>,
}

impl Machine {
    fn into_resource(self) -> Resource {
        let status = match self.state.as_str() {
            "running" => Status::Ready,
            "stopped" => Status::Stopped,
            "failed" => Status::Failed(self.fault.unwrap_or_default()),
            _ => Status::Pending(self.state),
        };
        let spec = MachineSpec {
            flavor: self.flavor,
            image: self.image,
            boot_volume: None,
            zone: None,
            interfaces: self.interfaces,
            volumes: Vec::new(),
            placement_group: None,
            key_pair: None,
            tags: self.tags,
            metadata: self.metadata.into_iter().collect(),
            user_data: Vec::new(),
            options: Vec::new(),
            attachments: Vec::new(),
            addressing: None,
            public_side: None,
        };
        Resource { status, ..Resource::ready(self.id, &self.key.unwrap_or_default(), Spec::Machine(spec)) }
    }
}

/// Only the cluster's random ID decides which machines it owns. Take care: the engine deletes what this lists.
pub fn list(api: &Api, owner: &Owner) -> Result<Vec<Resource>> {
    let own = api.list::<Machine>(PATH)?.into_iter().filter(|it| it.cluster.as_ref() == Some(&owner.cluster_id));
    Ok(own.map(Machine::into_resource).collect())
}

/// The create request also carries the cluster's ID and the key, so the machine can be found even if the reply is lost.
pub fn create(api: &Api, owner: &Owner, key: &str, spec: MachineSpec) -> Result<Resource> {
    if spec.boot_volume.is_some() {
        return Err(Error::unsupported("boot volumes"));
    }
    let body = json!({
        "cluster": owner.cluster_id,
        "key": key,
        "flavor": spec.flavor,
        "image": spec.image,
        "interfaces": spec.interfaces,
        "tags": spec.tags,
        "metadata": BTreeMap::from_iter(spec.metadata),
        "user_data": BASE64_STANDARD.encode(spec.user_data),
    });
    api.call("POST", PATH, Some(body)).map(Machine::into_resource)
}

pub fn update(api: &Api, current: &Resource, spec: MachineSpec) -> Result<Resource> {
    let body = json!({ "tags": spec.tags, "metadata": BTreeMap::from_iter(spec.metadata), "running": true });
    api.call("PATCH", &format!("{PATH}/{}", escape(&current.id)), Some(body)).map(Machine::into_resource)
}
