//! How a node that exists differs from the one that is wanted.

use std::collections::BTreeSet;

use super::Intent;
use crate::blueprint::{Node, keys};
use crate::state::{NodeRecord, Settings};

pub(super) struct Change<'a> {
    pub setting: &'a str,
    pub from: &'a str,
    pub to: &'a str,
}

pub(super) fn between<'a>(before: &'a Settings, now: &'a Settings) -> Vec<Change<'a>> {
    let value = |settings: &'a Settings, name| settings.get(name).map_or("nothing", String::as_str);
    let names = before.keys().chain(now.keys()).collect::<BTreeSet<_>>();
    let changes =
        names.into_iter().map(|name| Change { setting: name, from: value(before, name), to: value(now, name) });
    changes.filter(|change| change.from != change.to).collect()
}

/// The settings for which a node needs a new machine.
pub(super) fn outdated(node: &Node, record: &NodeRecord, intent: &Intent) -> BTreeSet<String> {
    let build = node.build();
    let mut settings: BTreeSet<_> =
        between(&record.built_with, &build).iter().map(|it| it.setting.to_owned()).collect();
    let sizes = node.sizes();
    for name in [keys::BOOT_VOLUME, keys::RKE2_VOLUME] {
        let Some((now, before)) = sizes.get(name).zip(record.sizes.get(name)) else { continue };
        // Root cannot grow into the partitions behind it.
        let is_hemmed_in = name == keys::BOOT_VOLUME && node.template.pool.host.partitions.is_some();
        let is_fixed = is_hemmed_in || node.template.has_fixed_disks;
        settings.extend((now < before || (is_fixed && now != before)).then(|| format!("{name}_volume")));
    }
    settings.extend((intent.wants_new_images && record.image != node.template.image_id).then(|| "image".to_owned()));
    settings
}

/// Why a node is to be replaced, if it is.
pub(super) fn reason_to_replace(node: &Node, record: &NodeRecord, intent: &Intent) -> Option<String> {
    let changed = outdated(node, record, intent).iter().map(|setting| format!("`{setting}`")).collect::<Vec<_>>();
    match changed.as_slice() {
        [] => (intent.replace.as_ref() == Some(&node.name)).then(|| "you asked for it".to_owned()),
        settings => Some(format!("{} changed", settings.join(" and "))),
    }
}
