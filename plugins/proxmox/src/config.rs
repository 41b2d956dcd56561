//! A VM's configuration.

use std::collections::BTreeMap;

use rke2w_sdk::Result;
use serde_json::Value;

use crate::api::Api;
use crate::datacenter::Guest;
use crate::volume;

const BUSES: [&str; 4] = ["scsi", "virtio", "sata", "ide"];

/// Proxmox writes numbers sometimes as numbers and sometimes as strings, so all values are kept as strings.
pub struct Config(BTreeMap<String, String>);

#[derive(Clone, Copy)]
pub struct Drive<'a> {
    /// Such as `scsi0`.
    pub slot: &'a str,
    properties: &'a str,
}

impl Config {
    /// Reads the configuration in effect, without the changes that wait for the next start.
    pub fn read(api: &Api, guest: &Guest) -> Result<Self> {
        let values: BTreeMap<String, Value> = api.get(&format!("{}/config?current=1", guest.path()))?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(Self(values.into_iter().map(|(key, value)| (key, text(value))).collect()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn notes(&self) -> &str {
        self.get("description").unwrap_or_default()
    }

    pub fn cores(&self) -> u32 {
        let count = |key| self.get(key).and_then(|count| count.parse::<u32>().ok()).unwrap_or(1);
        count("cores").saturating_mul(count("sockets"))
    }

    pub fn memory_mib(&self) -> u64 {
        self.get("memory").and_then(|memory| memory.trim_start_matches("current=").parse().ok()).unwrap_or(512)
    }

    pub fn drives(&self) -> impl Iterator<Item = Drive<'_>> {
        let drives = self.0.iter().filter(|(key, _)| BUSES.contains(&key.trim_end_matches(char::is_numeric)));
        drives.map(|(slot, properties)| Drive { slot, properties })
    }

    /// The disk that the VM boots from.
    pub fn root(&self) -> Option<Drive<'_>> {
        let order: Vec<_> =
            self.get("boot").and_then(|it| property(it, "order")).unwrap_or_default().split(';').collect();
        let disks = self.drives().filter(|drive| !drive.is_cdrom() && volume::name_in(drive.volid()).is_none());
        disks.min_by_key(|disk| order.iter().position(|slot| *slot == disk.slot).unwrap_or(usize::MAX))
    }
}

impl<'a> Drive<'a> {
    pub fn volid(self) -> &'a str {
        property(self.properties, "file").or(self.properties.split(',').next()).unwrap_or_default()
    }

    pub fn storage(self) -> &'a str {
        self.volid().split(':').next().unwrap_or_default()
    }

    pub fn is_cdrom(self) -> bool {
        property(self.properties, "media") == Some("cdrom")
    }

    /// Proxmox's own drive for cloud-init.
    pub fn is_cloud_init(self) -> bool {
        self.is_cdrom() && !self.volid().contains(":iso/") && self.volid().contains("-cloudinit")
    }

    pub fn bytes(self) -> u64 {
        let size = property(self.properties, "size").unwrap_or_default();
        let steps = size.chars().last().and_then(|unit| "KMGT".find(unit)).map_or(0, |place| place + 1);
        let number: f64 = size.trim_end_matches(char::is_alphabetic).parse().unwrap_or_default();
        (number * (1u64 << (10 * steps)) as f64) as u64
    }
}

/// One value of a text such as `a=1,b=2`.
pub fn property<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    properties.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_disk_is_the_first_to_boot_from() {
        let config = [
            ("boot", "order=ide2;virtio0;net0"),
            ("ide2", "fast:vm-9000-cloudinit,media=cdrom"),
            ("scsi0", "fast:base-9000-disk-1,size=1T"),
            ("scsihw", "virtio-scsi-single"),
            ("virtio0", "fast:base-9000-disk-0,discard=on,size=3584M"),
        ];
        let config = Config(config.map(|(key, value)| (key.into(), value.into())).into());
        let root = config.root().unwrap();
        assert_eq!((root.slot, root.storage(), root.bytes()), ("virtio0", "fast", 3584 << 20));
        assert_eq!(config.drives().map(Drive::is_cloud_init).collect::<Vec<_>>(), [true, false, false]);
    }
}
