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
    /// What it is called in a plan. Two may share that.
    pub fn key(&self) -> Key {
        let kind = match self.kind {
            AddonResourceKind::LoadBalancer => Kind::LoadBalancer,
            AddonResourceKind::Address => Kind::Address,
            AddonResourceKind::Firewall => Kind::Firewall,
            AddonResourceKind::Volume(_) => Kind::Volume,
        };
        kind.key(&self.name)
    }

    /// Why `destroy` deletes it.
    pub fn reason(&self) -> String {
        match &self.kind {
            AddonResourceKind::Volume(volume) => format!("a claim's, {}, with all data on it", volume.disk),
            _ => "made for a Service".to_owned(),
        }
    }
}
