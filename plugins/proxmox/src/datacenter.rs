//! The Proxmox cluster's inventory: its hosts, storages and guests.

use rke2w_sdk::http::escape;
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::Api;
use crate::perl;

pub const GIB: u64 = 1 << 30;

#[derive(Default)]
pub struct Datacenter {
    pub hosts: Vec<Host>,
    /// Each storage appears once for every host that has it.
    pub storages: Vec<Storage>,
    pub guests: Vec<Guest>,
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
    #[serde(default)]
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
    #[serde(default)]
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
        for entry in api.get::<Vec<Value>>("/cluster/resources")? {
            match entry["type"].as_str() {
                Some("node") => datacenter.hosts.push(decode(&entry)?),
                Some("storage") => datacenter.storages.push(decode(&entry)?),
                Some("qemu") => datacenter.guests.push(decode(&entry)?),
                _ => {}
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
        self.storages.iter().filter(move |it| it.status == "available" && self.is_online(&it.host) && it.holds(content))
    }

    /// A storage that something of the cluster's is on, as `host` or any host reaches it. While it is unavailable, what
    /// is on it is unknown, so this fails.
    pub fn require(&self, host: Option<&str>, name: &str, content: &str) -> Result<&Storage> {
        let found = self.storages_for(content).find(|it| it.name == name && host.is_none_or(|host| it.host == host));
        found.ok_or_else(|| {
            let place = host.map(|host| format!(" of {host}")).unwrap_or_default();
            Error::invalid(format!("the storage `{name}`{place} is not available, so what is on it cannot be deleted"))
                .with_hint(format!(
                    "bring it back with the content `{content}`, and run the command again; if it is gone for good, \
                     first delete the VMs that use it in Proxmox"
                ))
        })
    }

    /// Like [`Self::require`], for something that may be on any storage for `content`.
    pub fn require_all(&self, host: Option<&str>, content: &str) -> Result<()> {
        let candidates = self.storages.iter().filter(|it| it.holds(content) && host.is_none_or(|host| it.host == host));
        candidates.map(|it| self.require(it.zone().as_deref(), &it.name, content)).try_for_each(|it| it.map(drop))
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

    /// All items with one kind of content, on the storages that are available. A shared storage is read only once.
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

fn decode<T: DeserializeOwned>(entry: &Value) -> Result<T> {
    perl::decode(entry)
        .map_err(|error| Error::invalid(format!("cannot read {} in the inventory: {error}", entry["id"])))
}

impl Storage {
    /// An ESXi server counts as a storage for `import`, but has only whole VMs, and is often unreachable.
    fn holds(&self, content: &str) -> bool {
        self.plugintype != "esxi" && self.content.split(',').any(|kind| kind == content)
    }

    pub fn path(&self) -> String {
        format!("/nodes/{}/storage/{}", self.host, self.name)
    }

    pub fn item_path(&self, volid: &str) -> String {
        format!("{}/content/{}", self.path(), escape(volid))
    }

    pub fn items(&self, api: &Api, content: &str, filter: &str) -> Result<Vec<Item>> {
        api.get(&format!("{}/content?content={content}{filter}", self.path())).map_err(|error| Error {
            hint: error.hint.or_else(|| Some(format!("check the storage with `pvesm status` on {}", self.host))),
            ..error
        })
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{api, script};

    #[test]
    fn the_inventory_is_read_as_perl_writes_it() {
        let storage = |name, kind| {
            json!({
                "type": "storage", "node": 1, "storage": name, "status": "available", "content": "import",
                "plugintype": kind, "shared": "", "maxdisk": 1.2e15, "disk": null,
            })
        };
        let entries = json!([
            { "type": "node", "node": 1, "status": "online", "maxcpu": 16.0, "mem": null },
            { "type": "qemu", "node": "1", "vmid": "100", "name": 123, "tags": 2026, "template": "1" },
            { "type": "lxc", "vmid": "not read" },
            storage("local", "dir"),
            storage("vmware", "esxi"),
        ]);
        let datacenter = Datacenter::read(&api(&script([("GET /cluster/resources", entries)]))).unwrap();
        let guest = &datacenter.guests[0];
        assert_eq!((guest.vmid, guest.name.as_deref(), &*guest.tags, guest.template), (100, Some("123"), "2026", true));
        let usable: Vec<_> = datacenter.storages_for("import").map(|it| (it.zone(), it.free_bytes())).collect();
        assert_eq!(usable, [(Some("1".to_owned()), 1_200_000_000_000_000)]);
    }
}
