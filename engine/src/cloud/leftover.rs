//! What a cluster's add-ons made in the cloud.

use std::fmt::{self, Display};

use super::{Id, Kind, VolumeSpec};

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
    /// The kind of rke2w's own resources that it is like.
    pub fn like(&self) -> Kind {
        match self.kind {
            LeftoverKind::LoadBalancer => Kind::LoadBalancer,
            LeftoverKind::Address => Kind::Address,
            LeftoverKind::Firewall => Kind::Firewall,
            LeftoverKind::Volume(_) => Kind::Volume,
        }
    }
}

impl Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.like(), self.name)
    }
}
