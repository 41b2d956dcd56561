//! A disk that outlives its VM. Proxmox deletes a VM together with the disks that have its ID in their name, so these
//! disks are named after the ID of a VM that does not exist.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, Owner, Resource, Spec, Status, VolumeSpec};
use rke2w_sdk::{Error, Result};

use crate::api::{Api, Form};
use crate::config::Config;
use crate::datacenter::{Datacenter, Guest, Item, Storage, gibibytes};
use crate::marks::{self, Name, hex};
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
    datacenter.items(api, "images", &format!("&vmid={HOLDER}"))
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

pub fn delete(api: &Api, owner: &Owner, key: &str) -> Result<Deletion> {
    let datacenter = Datacenter::read(api)?;
    // Proxmox would delete a disk's file even while a running VM uses it.
    if let Some((_, guest)) = attachments(&datacenter, owner).find(|(attached, _)| *attached == key) {
        return Err(not_yet(format!("the volume is still attached to the VM {}", guest.vmid)));
    }
    let mut deletion = Deletion::Done;
    for (storage, disk) in disks(api, &datacenter)? {
        let is_it = name_in(&disk.volid).is_some_and(|name| name.cluster == owner.cluster_id && name.key == key);
        if is_it && task::delete(api, &storage.item_path(&disk.volid))? == Deletion::Pending {
            deletion = Deletion::Pending;
        }
    }
    Ok(deletion)
}
