//! The Proxmox cluster's inventory: its hosts, storages and guests.

use rke2w_sdk::http::escape;
use rke2w_sdk::{Error, Result};
use serde::Deserialize;

use crate::api::{Api, flag};

pub const GIB: u64 = 1 << 30;

#[derive(Default)]
pub struct Datacenter {
    pub hosts: Vec<Host>,
    /// Each storage appears once for every host that has it.
    pub storages: Vec<Storage>,
    pub guests: Vec<Guest>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Entry {
    Node(Host),
    Storage(Storage),
    Qemu(Guest),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Host {
    #[serde(rename = "node")]
    pub name: String,
    status: String,
    pub maxcpu: Option<u32>,
    pub maxmem: Option<u64>,
    pub mem: Option<u64>,
}

#[derive(Deserialize)]
pub struct Storage {
    #[serde(rename = "storage")]
    pub name: String,
    #[serde(rename = "node")]
    pub host: String,
    status: String,
    #[serde(default)]
    content: String,
    #[serde(default)]
    plugintype: String,
    #[serde(default, deserialize_with = "flag")]
    pub shared: bool,
    #[serde(default)]
    maxdisk: u64,
    #[serde(default)]
    disk: u64,
}

/// A VM in the inventory. Its host and its tags are current. The other fields are some seconds old, and are missing for
/// a new VM and on a host that is down.
#[derive(Clone, Deserialize)]
pub struct Guest {
    pub vmid: u32,
    #[serde(rename = "node")]
    pub host: String,
    #[serde(default)]
    tags: String,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub template: bool,
    #[serde(default)]
    pub maxdisk: u64,
}

/// A file or a disk on a storage.
#[derive(Deserialize)]
pub struct Item {
    pub volid: String,
    #[serde(default)]
    pub size: u64,
    #[serde(default)]
    pub ctime: u64,
}

impl Datacenter {
    pub fn read(api: &Api) -> Result<Self> {
        let mut datacenter = Self::default();
        for entry in api.get::<Vec<Entry>>("/cluster/resources")? {
            match entry {
                Entry::Node(host) => datacenter.hosts.push(host),
                Entry::Storage(storage) => datacenter.storages.push(storage),
                Entry::Qemu(guest) => datacenter.guests.push(guest),
                Entry::Other => {}
            }
        }
        datacenter.hosts.sort_by(|a, b| a.name.cmp(&b.name));
        datacenter.guests.sort_by_key(|guest| guest.vmid);
        Ok(datacenter)
    }

    pub fn online_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.status == "online")
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.online_hosts().any(|it| it.name == host)
    }

    pub fn is_shared(&self, storage: &str) -> bool {
        self.storages.iter().any(|it| it.name == storage && it.shared)
    }

    /// The storages that are available and can hold `content`.
    pub fn storages_for(&self, content: &str) -> impl Iterator<Item = &Storage> {
        self.storages.iter().filter(move |it| {
            it.status == "available" && self.is_online(&it.host) && it.content.split(',').any(|kind| kind == content)
        })
    }

    pub fn storage(&self, host: &str, name: &str, content: &str) -> Result<&Storage> {
        let candidates = || self.storages_for(content).filter(|storage| storage.host == host);
        candidates().find(|storage| storage.name == name).ok_or_else(|| {
            let others: Vec<_> = candidates().map(|storage| storage.name.as_str()).collect();
            let hint = match others.as_slice() {
                [] => format!("allow the content `{content}` on one, and grant Datastore.Audit on it"),
                others => format!("allow that content on it, or choose from: {}", others.join(", ")),
            };
            Error::invalid(format!("the host {host} has no active storage `{name}` for `{content}`")).with_hint(hint)
        })
    }

    /// All items with one kind of content. A shared storage is read only once.
    pub fn items(&self, api: &Api, content: &str, filter: &str) -> Result<Vec<(&Storage, Item)>> {
        let (mut items, mut read) = (Vec::new(), Vec::new());
        for storage in self.storages_for(content) {
            if !storage.shared || !read.contains(&&storage.name) {
                read.push(&storage.name);
                items.extend(storage.items(api, content, filter)?.into_iter().map(|item| (storage, item)));
            }
        }
        Ok(items)
    }
}

impl Storage {
    pub fn path(&self) -> String {
        format!("/nodes/{}/storage/{}", self.host, self.name)
    }

    pub fn item_path(&self, volid: &str) -> String {
        format!("{}/content/{}", self.path(), escape(volid))
    }

    pub fn items(&self, api: &Api, content: &str, filter: &str) -> Result<Vec<Item>> {
        api.get(&format!("{}/content?content={content}{filter}", self.path()))
    }

    /// The host that the storage's contents are tied to. `None` for a shared storage.
    pub fn zone(&self) -> Option<String> {
        (!self.shared).then(|| self.host.clone())
    }

    pub fn free_bytes(&self) -> u64 {
        self.maxdisk.saturating_sub(self.disk)
    }

    /// Whether the storage keeps disks as files. The name of such a disk ends in its format.
    pub fn holds_files(&self) -> bool {
        ["dir", "nfs", "cifs", "cephfs", "glusterfs", "btrfs"].contains(&self.plugintype.as_str())
    }
}

impl Guest {
    pub fn path(&self) -> String {
        format!("/nodes/{}/qemu/{}", self.host, self.vmid)
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.split([';', ',', ' ']).filter(|tag| !tag.is_empty())
    }
}

/// Converts bytes to GiB, rounding up.
pub fn gibibytes(bytes: u64) -> u32 {
    u32::try_from(bytes.div_ceil(GIB)).unwrap_or(u32::MAX)
}
