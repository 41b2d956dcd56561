//! A disk that outlives its VM. Proxmox deletes a VM together with the disks that have its ID in their name, so these
//! disks are named after the ID of a VM that does not exist.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, Owner, Resource, Spec, Status, VolumeSpec};
use rke2w_sdk::{Error, Result};

use crate::api::{Api, Form};
use crate::config::Config;
use crate::datacenter::{Datacenter, Guest, Item, Storage, gibibytes};
use crate::marks::{self, Name, hex};
use crate::privileges;
use crate::task::{self, not_yet};

/// The highest ID that a VM can have.
pub const HOLDER: u32 = 999_999_999;

pub fn name_in(volid: &str) -> Option<Name<'_>> {
    let (_, rest) = volid.split_once(&format!("vm-{HOLDER}-rke2w-"))?;
    let (cluster, key) = rest.trim_end_matches(".raw").split_once('-')?;
    Some(Name { cluster, key })
}

/// The disk's serial number, with the 20 characters that virtio allows.
pub fn serial(name: Name) -> String {
    hex(&name.digest()[..10], "")
}

fn resource(id: String, name: Name, spec: VolumeSpec) -> Resource {
    let detail = Detail::DevicePaths(vec![format!("/dev/disk/by-id/virtio-{}", serial(name))]);
    Resource { detail, ..Resource::ready(id, name.key, Spec::Volume(spec)) }
}

fn disks<'a>(api: &Api, datacenter: &'a Datacenter) -> Result<Vec<(&'a Storage, Item)>> {
    datacenter.items(api, "images", &only_volumes())
}

fn only_volumes() -> String {
    format!("&vmid={HOLDER}")
}

/// Fails unless the storage lists a volume, or is sure not to have it.
pub fn require_visible(api: &Api, storage: &Storage, volid: &str) -> Result<()> {
    let is_listed = storage.items(api, "images", &only_volumes())?.iter().any(|disk| disk.volid == volid);
    if is_listed { Ok(()) } else { require_full_listing(api, storage) }
}

/// Proxmox silently leaves the disks that a login may not use out of a listing.
fn require_full_listing(api: &Api, storage: &Storage) -> Result<()> {
    privileges::shortfall(api, &[format!("/storage/{}", storage.name)], &["Datastore.Allocate"])?.map_or(Ok(()), Err)
}

/// The keys of the volumes that the cluster's VMs have, each with its VM.
fn attachments<'a>(datacenter: &'a Datacenter, owner: &'a Owner) -> impl Iterator<Item = (&'a str, &'a Guest)> {
    let is_ours = |guest: &&Guest| guest.tags().any(|tag| marks::key_in(tag, &owner.cluster_id, guest.vmid).is_some());
    let guests = datacenter.guests.iter().filter(is_ours);
    guests.flat_map(|guest| guest.tags().filter_map(marks::volume_in).map(move |key| (key, guest)))
}

pub fn list(api: &Api, owner: &Owner) -> Result<Vec<Resource>> {
    let (datacenter, mut volumes) = (Datacenter::read(api)?, Vec::new());
    for (storage, disk) in disks(api, &datacenter)? {
        if let Some(name) = name_in(&disk.volid).filter(|name| name.cluster == owner.cluster_id) {
            let (size_gib, volume_type) = (gibibytes(disk.size), Some(storage.name.clone()));
            volumes.push(resource(
                disk.volid.clone(),
                name,
                VolumeSpec { size_gib, volume_type, zone: storage.zone() },
            ));
        }
    }
    // A volume on a host that is down, or on a storage that this login cannot read, still exists.
    for (key, guest) in attachments(&datacenter, owner) {
        if volumes.iter().all(|volume| volume.key != key) {
            let name = Name { cluster: &owner.cluster_id, key };
            let unknown = resource(name.id(), name, VolumeSpec { size_gib: 0, volume_type: None, zone: None });
            let status = Status::Pending(format!("that no storage of {} shows it", guest.host));
            volumes.push(Resource { status, ..unknown });
        }
    }
    Ok(volumes)
}

/// The storage for a new volume.
pub fn storage<'a>(datacenter: &'a Datacenter, spec: &VolumeSpec) -> Result<&'a Storage> {
    let (host, name) = spec.zone.as_ref().zip(spec.volume_type.as_ref()).ok_or_else(|| {
        Error::invalid("no host has a storage for disks that this login can see")
            .with_hint("allow the content `images` on one, and grant Datastore.Audit on it")
    })?;
    datacenter.storage(host, name, "images")
}

pub fn create(api: &Api, owner: &Owner, key: &str, spec: &VolumeSpec) -> Result<Resource> {
    let datacenter = Datacenter::read(api)?;
    let storage = storage(&datacenter, spec)?;
    let file =
        format!("vm-{HOLDER}-rke2w-{}-{key}{}", owner.cluster_id, if storage.holds_files() { ".raw" } else { "" });
    let form = Form::new().with("vmid", HOLDER).with("filename", file).with("format", "raw");
    let volid = api.post(&format!("{}/content", storage.path()), form.with("size", format!("{}G", spec.size_gib)))?;
    Ok(resource(volid, Name { cluster: &owner.cluster_id, key }, VolumeSpec { zone: storage.zone(), ..spec.clone() }))
}

pub fn grow(api: &Api, owner: &Owner, current: Resource, spec: VolumeSpec) -> Result<Resource> {
    if matches!(&current.spec, Spec::Volume(actual) if actual.size_gib >= spec.size_gib) {
        return Ok(current);
    }
    let detached = || {
        Error::invalid(format!("Proxmox grows a disk only while a VM has it, and none has {}", current.id))
            .with_hint("apply with its old size first, and then with the new one")
    };
    let datacenter = Datacenter::read(api)?;
    let (_, guest) = attachments(&datacenter, owner).find(|(key, _)| *key == current.key).ok_or_else(detached)?;
    let config = Config::read(api, guest)?;
    let drive = config.drives().find(|drive| drive.volid() == current.id).ok_or_else(detached)?;
    match resize(api, guest, drive.slot, spec.size_gib)? {
        true => Ok(Resource { spec: Spec::Volume(spec), ..current }),
        false => Err(not_yet("the disk is still growing")),
    }
}

/// Grows a disk, and returns whether that has finished.
pub fn resize(api: &Api, guest: &Guest, slot: &str, size_gib: u32) -> Result<bool> {
    let form = Form::new().with("disk", slot).with("size", format!("{size_gib}G"));
    task::watch(api, &api.put::<String>(&format!("{}/resize", guest.path()), form)?)
}

/// A volume that is not found counts as deleted only if the storage in `spec` would have shown it.
pub fn delete(api: &Api, owner: &Owner, key: &str, spec: &VolumeSpec) -> Result<Deletion> {
    let datacenter = Datacenter::read(api)?;
    // Proxmox would delete a disk's file even while a running VM uses it.
    if let Some((_, guest)) = attachments(&datacenter, owner).find(|(attached, _)| *attached == key) {
        return Err(not_yet(format!("the volume is still attached to the VM {}", guest.vmid)));
    }
    let home = spec.volume_type.as_ref().map(|name| datacenter.require(spec.zone.as_deref(), name, "images"));
    let (home, mut found) = (home.transpose()?, disks(api, &datacenter)?);
    found.retain(|(_, disk)| name_in(&disk.volid).is_some_and(|it| it.cluster == owner.cluster_id && it.key == key));
    if found.is_empty() {
        home.map_or_else(|| datacenter.require_all(None, "images"), |storage| require_full_listing(api, storage))?;
    }
    let mut deletion = Deletion::Done;
    for (storage, disk) in found {
        if task::delete(api, &storage.item_path(&disk.volid))? == Deletion::Pending {
            deletion = Deletion::Pending;
        }
    }
    Ok(deletion)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{api, inventory, owner, script};

    const CONTENT: &str = "GET /nodes/h/storage/up/content?content=images&vmid=999999999";

    fn storages() -> (&'static str, Value) {
        inventory(&[("up", "images", true), ("down", "images", false)], &[])
    }

    #[test]
    fn a_volume_on_lvm_is_listed() {
        let disk = json!({ "volid": "up:vm-999999999-rke2w-abc-data", "size": 1u64 << 31, "ctime": "1767225600" });
        let volumes = list(&api(&script([storages(), (CONTENT, json!([disk]))])), &owner()).unwrap();
        let spec = VolumeSpec { size_gib: 2, volume_type: Some("up".into()), zone: Some("h".into()) };
        assert_eq!((&*volumes[0].key, &volumes[0].spec), ("data", &Spec::Volume(spec)));
    }

    #[test]
    fn a_volume_is_gone_only_if_its_storage_would_show_it() {
        let outcome = |storage: Option<&str>, exchanges: &[(&str, Value)]| {
            let spec = VolumeSpec { size_gib: 1, volume_type: storage.map(Into::into), zone: Some("h".into()) };
            let script = script([storages()].into_iter().chain(exchanges.to_vec()));
            delete(&api(&script), &owner(), "data", &spec).map_err(|error| error.message)
        };
        let empty = || (CONTENT, json!([]));
        let holds = |privileges| ("GET /access/permissions?path=%2Fstorage%2Fup", json!({ "/storage/up": privileges }));
        assert_eq!(outcome(Some("up"), &[empty(), holds(json!({ "Datastore.Allocate": 1 }))]), Ok(Deletion::Done));
        let blind = outcome(Some("up"), &[empty(), holds(json!({ "Datastore.Allocate": null }))]);
        assert!(blind.unwrap_err().contains("lacks Datastore.Allocate"));
        for unknown in [outcome(Some("down"), &[]), outcome(None, &[empty()])] {
            assert!(unknown.unwrap_err().contains("`down` of h is not available"));
        }
    }
}
