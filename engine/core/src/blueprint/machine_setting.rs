//! The settings that only a new machine can change. A change to one of them replaces the pool's nodes.

use std::fmt::{self, Display};

use itertools::Itertools;

use super::{Template, keys};
use crate::cloud::Disk;
use crate::spec::{MachineSettings, Zones};

/// Defines [`MachineSetting`] with the key of each in `cluster.yaml`, so that no list of them can lack one.
macro_rules! machine_settings {
    ($($setting:ident = $key:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum MachineSetting {
            $($setting,)*
        }

        impl MachineSetting {
            pub const ALL: &[Self] = &[$(Self::$setting,)*];

            /// Its key in `cluster.yaml`, under which the state stores its value too.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$setting => $key,)*
                }
            }
        }
    };
}

machine_settings! {
    BootVolume = "boot_volume",
    CloudConfig = "cloud_config",
    DataVolumes = "data_volumes",
    Flavor = "flavor",
    Gpu = "gpu",
    Image = "image",
    ImagePrebuilt = "image_prebuilt",
    DnsServers = "network.dns_servers",
    Gateway = "network.gateway",
    SearchDomains = "network.search_domains",
    Partitions = "partitions",
    Placement = "placement",
    ProviderOptions = "provider_options",
    Rke2Volume = "rke2_volume",
    Role = "role",
    SystemUser = "system_user",
    Zones = "zones",
}

/// What a change of a setting takes on a cluster's only server, which must keep etcd's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SingleServerChange {
    Resize,
    NewRootDisk,
    /// A new machine on the same port and volumes.
    NewMachine,
    /// The change would discard the volume with etcd's data.
    Impossible,
}

impl MachineSetting {
    /// The value as the state stores it, or empty if it is not set. It is compared byte for byte with what an
    /// earlier release stored, so another spelling would replace nodes.
    pub fn value(self, template: &Template) -> String {
        let Template { pool, addressing, .. } = template;
        let volume_type = |disk: Option<&Disk>| disk.iter().map(|it| it.volume_type.as_deref().unwrap_or("*")).join("");
        match self {
            Self::BootVolume => volume_type(template.boot_volume.as_ref()),
            Self::CloudConfig => pool.host.cloud_config.fingerprint(),
            Self::DataVolumes => pool.host.data_volumes.iter().map(|volume| volume.build()).join(", "),
            Self::Flavor => pool.flavor.clone(),
            Self::Gpu => {
                let packages = pool.gpu.iter().flat_map(|gpu| gpu.driver.iter().chain([&gpu.toolkit]));
                packages.map(|package| [&package.name].into_iter().chain(&package.version).join("=")).join(", ")
            }
            // By the name that the user wrote, so that a new build under that name replaces nothing.
            Self::Image => template.image_name.clone(),
            Self::ImagePrebuilt => if pool.host.image_prebuilt { "true" } else { "" }.to_owned(),
            Self::DnsServers => addressing.iter().flat_map(|it| &it.dns_servers).join(", "),
            Self::Gateway => addressing.iter().map(|it| it.gateway).join(""),
            Self::SearchDomains => addressing.iter().flat_map(|it| &it.search_domains).join(", "),
            Self::Partitions => pool.host.partitions.iter().map(|partitions| partitions.build()).join(""),
            Self::Placement => match pool.machine.placement {
                usual if usual == MachineSettings::default_placement(pool.role) => String::new(),
                chosen => chosen.map_or("any".to_owned(), |placement| placement.to_string()),
            },
            Self::ProviderOptions => {
                template.build_options.iter().map(|(key, value)| format!("{key}={value}")).join(", ")
            }
            Self::Rke2Volume => volume_type(template.volumes.get(keys::RKE2_VOLUME)),
            Self::Role => pool.role.to_string(),
            Self::SystemUser => pool.system_user.clone().unwrap_or_default(),
            Self::Zones => match &pool.zones {
                Zones::Any => String::new(),
                Zones::All => "all".to_owned(),
                Zones::Named(zones) => zones.join(", "),
            },
        }
    }

    pub fn on_single_server(self) -> SingleServerChange {
        match self {
            Self::Flavor => SingleServerChange::Resize,
            Self::CloudConfig
            | Self::Gpu
            | Self::Image
            | Self::ImagePrebuilt
            | Self::DnsServers
            | Self::Gateway
            | Self::SearchDomains
            | Self::Partitions
            | Self::Role
            | Self::SystemUser => SingleServerChange::NewRootDisk,
            Self::BootVolume | Self::DataVolumes | Self::Placement | Self::ProviderOptions | Self::Zones => {
                SingleServerChange::NewMachine
            }
            Self::Rke2Volume => SingleServerChange::Impossible,
        }
    }
}

impl Display for MachineSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}
