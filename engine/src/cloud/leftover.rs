//! What a cluster's add-ons made in the cloud.

use super::{Id, Key, Kind, VolumeSpec};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leftover {
    pub id: Id,
    pub name: String,
    pub kind: LeftoverKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeftoverKind {
    LoadBalancer,
    Address,
    Firewall,
    Volume(VolumeSpec),
}

impl Leftover {
    /// What it is called in a plan. Two may share that.
    pub fn key(&self) -> Key {
        let kind = match self.kind {
            LeftoverKind::LoadBalancer => Kind::LoadBalancer,
            LeftoverKind::Address => Kind::Address,
            LeftoverKind::Firewall => Kind::Firewall,
            LeftoverKind::Volume(_) => Kind::Volume,
        };
        kind.key(&self.name)
    }

    /// Why `destroy` deletes it.
    pub fn reason(&self) -> String {
        match &self.kind {
            LeftoverKind::Volume(volume) => format!("a claim's, {}, with all data on it", volume.disk),
            _ => "made for a Service".to_owned(),
        }
    }
}
