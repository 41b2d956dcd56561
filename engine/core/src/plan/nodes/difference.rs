//! How a node that exists differs from the one that is wanted.

use std::collections::BTreeSet;

use crate::blueprint::{MachineSetting, Node, keys};
use crate::plan::PlanOptions;
use crate::state::{NodeRecord, Settings};

pub(crate) struct Change<'a> {
    pub setting: &'a str,
    pub from: &'a str,
    pub to: &'a str,
}

pub(crate) fn between<'a>(before: &'a Settings, now: &'a Settings) -> Vec<Change<'a>> {
    let value = |settings: &'a Settings, name| settings.get(name).map_or("nothing", String::as_str);
    let names = before.keys().chain(now.keys()).collect::<BTreeSet<_>>();
    let changes =
        names.into_iter().map(|name| Change { setting: name, from: value(before, name), to: value(now, name) });
    changes.filter(|change| change.from != change.to).collect()
}

/// The settings for which a node needs a new machine.
pub(crate) fn outdated(node: &Node, record: &NodeRecord, options: &PlanOptions) -> BTreeSet<MachineSetting> {
    let stored = |setting: MachineSetting| record.built_with.get(setting.key()).map_or("", String::as_str);
    let mut settings: BTreeSet<_> = MachineSetting::ALL
        .iter()
        .copied()
        .filter(|setting| setting.value(&node.template) != stored(*setting))
        .collect();
    let sizes = node.sizes();
    for (name, setting) in
        [(keys::BOOT_VOLUME, MachineSetting::BootVolume), (keys::RKE2_VOLUME, MachineSetting::Rke2Volume)]
    {
        let Some((now, before)) = sizes.get(name).zip(record.sizes.get(name)) else { continue };
        // The root file system cannot grow into the partitions that follow it on the disk.
        let has_partitions_behind = name == keys::BOOT_VOLUME && node.template.pool.host.partitions.is_some();
        let is_fixed = has_partitions_behind || node.template.has_fixed_disks;
        settings.extend((now < before || (is_fixed && now != before)).then_some(setting));
    }
    settings
        .extend((options.wants_new_images && record.image != node.template.image_id).then_some(MachineSetting::Image));
    settings
}

/// Why a node is to be replaced, if it is.
pub(crate) fn reason_to_replace(node: &Node, record: &NodeRecord, options: &PlanOptions) -> Option<String> {
    let changed = outdated(node, record, options).iter().map(|setting| format!("`{setting}`")).collect::<Vec<_>>();
    match changed.as_slice() {
        [] => (options.replace.as_ref() == Some(&node.name)).then(|| "you asked for it".to_owned()),
        settings => Some(format!("{} changed", settings.join(" and "))),
    }
}
