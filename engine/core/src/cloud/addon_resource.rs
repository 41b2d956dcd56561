//! What a cluster's add-ons made in the cloud.

use super::{Id, Key, Kind, VolumeSpec};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonResource {
    pub id: Id,
    pub name: String,
    pub kind: AddonResourceKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AddonResourceKind {
    LoadBalancer,
    Address,
    Firewall,
    Volume(VolumeSpec),
}

impl AddonResource {
    /// The key under which a plan shows the resource. Two resources may have the same key.
    pub fn key(&self) -> Key {
        let kind = match self.kind {
            AddonResourceKind::LoadBalancer => Kind::LoadBalancer,
            AddonResourceKind::Address => Kind::Address,
            AddonResourceKind::Firewall => Kind::Firewall,
            AddonResourceKind::Volume(_) => Kind::Volume,
        };
        kind.key(&self.name)
    }

    /// Why `destroy` deletes the resource.
    pub fn reason(&self) -> String {
        match &self.kind {
            AddonResourceKind::Volume(volume) => format!("a PersistentVolume, {}, with all data on it", volume.disk),
            _ => "made for a Service".to_owned(),
        }
    }
}
