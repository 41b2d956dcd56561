//! What is on a storage.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::call::{Answer, Call, Refusal, die};
use super::world::{GIB, Item, STORAGES, World, owner, place};

pub fn answer(world: &mut World, method: &str, (host, name): (&str, &str), path: &[&str], call: &Call) -> Answer {
    let object = format!("/storage/{name}");
    if world.outages.contains_key(name) {
        return die(format!("storage '{name}' is not online"));
    }
    match (method, path) {
        ("GET", ["content"]) => {
            world.check(&object, "Datastore.Audit")?;
            let is_wanted = |volid: &str| {
                let content = volid.split([':', '/']).nth(1).filter(|_| owner(volid).is_none()).unwrap_or("images");
                let is_visible = owner(volid).is_none_or(|id| world.may(&format!("/vms/{id}"), "VM.Config.Disk"))
                    || world.may(&object, "Datastore.Allocate");
                volid.starts_with(&format!("{name}:"))
                    && call.get("content").is_none_or(|wanted| wanted == content)
                    && call.number("vmid").ok().is_none_or(|id| owner(volid) == Some(id))
                    && is_visible
            };
            let items = world.items.iter().filter(|(at, _)| **at == place(host, &at.1) && is_wanted(&at.1));
            Ok(items.map(|((_, volid), item)| entry(name, volid, item)).collect())
        }
        ("POST", ["content"]) => {
            let size = call.require("size")?.strip_suffix('G').and_then(|size| size.parse::<u64>().ok());
            let size = size.ok_or_else(|| Refusal::parameter("size", "unable to parse size"))? * GIB;
            Ok(world.allocate(host, name, call.number("vmid")?, call.require("filename")?, size)?.into())
        }
        ("POST", ["upload"]) => {
            world.check(&object, "Datastore.AllocateTemplate")?;
            supports(name, call.require("content")?)?;
            let file =
                call.require("filename")?.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
            if !file.ends_with(".iso") {
                return Err(Refusal::parameter("filename", "wrong file extension"));
            }
            let (at, contents) = (place(host, &format!("{name}:iso/{file}")), call.upload.clone());
            let is_whole = call.get("checksum").is_none_or(|sum| sum == hex::encode(Sha256::digest(&contents)));
            world.fork((host, "imgcopy", ""), None, move |world| {
                if !is_whole {
                    return die("checksum mismatch");
                }
                world.items.insert(at, Item { size: contents.len() as u64, ctime: world.now, contents, serial: None });
                Ok(())
            })
        }
        ("DELETE", ["content", volid]) => {
            world.check(&object, "Datastore.Allocate")?;
            let at = place(host, volid);
            world.fork((host, "imgdel", name), None, move |world| {
                world.items.remove(&at).map_or_else(|| die(format!("no such volume '{}'", at.1)), |_| Ok(()))
            })
        }
        _ => Err(Refusal::no_route()),
    }
}

/// Each type of storage writes its entries in its own way.
fn entry(storage: &str, volid: &str, item: &Item) -> Value {
    let format = ["iso", "qcow2"].into_iter().find(|it| volid.ends_with(it)).unwrap_or("raw");
    let mut entry = json!({ "volid": volid, "format": format, "size": item.size });
    if let Some(vmid) = owner(volid) {
        entry["vmid"] = vmid.into();
    }
    match STORAGES.iter().find(|(name, ..)| *name == storage).map(|(_, kind, ..)| *kind) {
        // The time is passed on as the text that `lvs` printed.
        Some("lvm" | "lvmthin") => entry["ctime"] = item.ctime.to_string().into(),
        Some("rbd") => {}
        _ => entry["ctime"] = item.ctime.into(),
    }
    entry
}

/// Checks that a storage supports `content`, and returns the storage's type.
pub fn supports(name: &str, content: &str) -> Result<&'static str, Refusal> {
    match STORAGES.iter().find(|(known, ..)| *known == name) {
        Some((_, kind, contents, _)) if contents.split(',').any(|it| it == content) => Ok(kind),
        Some(_) => die(format!("storage '{name}' does not support '{content}' content")),
        None => die(format!("storage '{name}' does not exist")),
    }
}

impl World {
    fn allocate(&mut self, host: &str, storage: &str, vmid: u32, name: &str, size: u64) -> Result<String, Refusal> {
        self.check(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
        let volid = match supports(storage, "images")? {
            "nfs" if name.ends_with(".raw") => format!("{storage}:{vmid}/{name}"),
            "nfs" => return die(format!("unable to parse volume filename '{name}'")),
            _ if name.starts_with(&format!("vm-{vmid}-")) => format!("{storage}:{name}"),
            _ => return die(format!("illegal name '{name}' - should be 'vm-{vmid}-*'")),
        };
        if self.items.contains_key(&place(host, &volid)) {
            return die(format!("disk image '{volid}' already exists"));
        }
        self.items.insert(place(host, &volid), Item { size, ctime: self.now, ..Item::default() });
        Ok(volid)
    }

    /// Creates a disk that is deleted with its VM.
    pub(super) fn own_disk(
        &mut self,
        host: &str,
        storage: &str,
        vmid: u32,
        name: &str,
        size: u64,
    ) -> Result<String, Refusal> {
        let format = if supports(storage, "images")? == "nfs" { ".raw" } else { "" };
        self.allocate(host, storage, vmid, &format!("vm-{vmid}-{name}{format}"), size)
    }
}
