//! The keys about a pool's machines in the cloud: placement, floating IPs, security groups, key pair, tags and
//! metadata.

use std::collections::{BTreeMap, BTreeSet};

use crate::cloud::{Placement, Role};
use crate::spec::reading::reader::{Table, list_of};
use crate::spec::reading::values::{choice, flag, text};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MachineSettings {
    /// If unset, the machines are in no placement group.
    pub placement: Option<Placement>,
    /// Each machine has a floating IP of its own.
    pub floating_ips: bool,
    /// The names or IDs of the user's own security groups.
    pub security_groups: Vec<String>,
    pub marks: Marks,
}

/// The machine settings that can also be set at the top level, for all pools.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marks {
    pub key_pair: Option<String>,
    pub tags: BTreeSet<String>,
    pub metadata: BTreeMap<String, String>,
}

impl MachineSettings {
    pub fn default_placement(role: Role) -> Option<Placement> {
        (role == Role::Server).then_some(Placement::PreferApart)
    }
}

pub fn marks(table: &mut Table) -> Marks {
    Marks {
        key_pair: table.optional("key_pair", text),
        tags: table.or_default("tags", list_of(text)).into_iter().collect(),
        metadata: table.or_default("metadata", |field| field.map(|_, field| text(field).map(Some))),
    }
}

pub fn read(table: &mut Table, role: Role, shared: &Marks) -> MachineSettings {
    let placements = [
        ("prefer-apart", Some(Placement::PreferApart)),
        ("apart", Some(Placement::Apart)),
        ("prefer-together", Some(Placement::PreferTogether)),
        ("together", Some(Placement::Together)),
        ("any", None),
    ];
    let own = marks(table);
    MachineSettings {
        placement: (table.optional("placement", |field| choice(field, &placements)))
            .unwrap_or(MachineSettings::default_placement(role)),
        floating_ips: table.or_default("floating_ips", flag),
        security_groups: table.or_default("security_groups", list_of(text)),
        marks: Marks {
            key_pair: own.key_pair.or_else(|| shared.key_pair.clone()),
            tags: &shared.tags | &own.tags,
            metadata: shared.metadata.clone().into_iter().chain(own.metadata).collect(),
        },
    }
}
