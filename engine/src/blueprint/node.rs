//! One node that is wanted, and the keys of its parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{Template, keys, settings};
use crate::cloud::{Disk, Key, Kind, Role};
use crate::spec::{MachineSettings, Zones};
use crate::state::Settings;

const NO_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug, Clone)]
pub struct Node {
    pub name: String,
    pub zone: Option<String>,
    pub template: Arc<Template>,
}

impl Node {
    pub fn role(&self) -> Role {
        self.template.pool.role
    }

    pub fn machine(&self) -> Key {
        Kind::Machine.key(&self.name)
    }

    pub fn interface(&self) -> Key {
        Kind::Interface.key(&self.name)
    }

    /// Its own floating IP.
    pub fn address(&self) -> Option<Key> {
        self.template.pool.machine.floating_ips.then(|| Kind::Address.key(&self.name))
    }

    pub fn volumes(&self) -> impl Iterator<Item = (Key, &Disk)> {
        self.template.volumes.iter().map(|(name, disk)| (keys::volume(&self.name, name), disk))
    }

    /// In GiB, by volume.
    pub fn sizes(&self) -> BTreeMap<String, u32> {
        let boot = self.template.boot_volume.iter().map(|disk| (keys::BOOT_VOLUME.to_owned(), disk.size_gib));
        self.template.volumes.iter().map(|(name, disk)| (name.clone(), disk.size_gib)).chain(boot).collect()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let ours = (self.role() == Role::Server).then(|| (NO_BALANCERS.to_owned(), "true".to_owned()));
        self.template.pool.labels.clone().into_iter().chain(ours).collect()
    }

    /// What only a new machine can change. An image counts by the name that the user wrote, so
    /// that a new build under that name replaces nothing.
    pub fn build(&self) -> Settings {
        let Template { pool, build_options, addressing, .. } = &*self.template;
        let text =
            |disk: Option<&Disk>| disk.map(|it| it.volume_type.clone().unwrap_or("*".into())).unwrap_or_default();
        let placement = match pool.machine.placement {
            usual if usual == MachineSettings::default_placement(pool.role) => String::new(),
            chosen => chosen.map_or("any".to_owned(), |placement| placement.to_string()),
        };
        let zones = match &pool.zones {
            Zones::Any => String::new(),
            Zones::All => "all".to_owned(),
            Zones::Named(zones) => zones.join(", "),
        };
        let gpu = pool.gpu.iter().flat_map(|gpu| gpu.driver.iter().chain([&gpu.toolkit]));
        let mut settings = settings([
            ("role", pool.role.to_string()),
            ("flavor", pool.flavor.clone()),
            ("image", self.template.image_name.clone()),
            ("system_user", pool.system_user.clone().unwrap_or_default()),
            ("zones", zones),
            ("boot_volume", text(self.template.boot_volume.as_ref())),
            ("rke2_volume", text(self.template.volumes.get(keys::RKE2_VOLUME))),
            ("placement", placement),
            ("network.gateway", addressing.iter().map(|it| it.gateway).join("")),
            ("network.dns_servers", addressing.iter().flat_map(|it| &it.dns_servers).join(", ")),
            ("network.search_domains", addressing.iter().flat_map(|it| &it.search_domains).join(", ")),
            ("gpu", gpu.map(|package| [&package.name].into_iter().chain(&package.version).join("=")).join(", ")),
            ("provider_options", build_options.iter().map(|(key, value)| format!("{key}={value}")).join(", ")),
        ]);
        settings.extend(pool.host.build().into_iter().map(|(name, value)| (name.to_owned(), value)));
        settings
    }
}
