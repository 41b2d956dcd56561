//! Deletes a machine, and reports that only once all of it is proven gone.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, Owner, Resource, Spec, Status};
use rke2w_sdk::{Error, Result};

use super::shut_down;
use super::survey::{Machine, Survey, Vm};
use crate::api::{Api, Form};
use crate::datacenter::Datacenter;
use crate::marks::Name;
use crate::task::{self, not_yet};
use crate::{seed, volume};

/// Deletes only what carries the machine's mark now, on whichever host it is. A VM is never deleted by its ID, which
/// may have been reused.
pub fn delete(api: &Api, owner: &Owner, current: &Resource) -> Result<Deletion> {
    let Survey { datacenter, machines } =
        Survey::of_machine(api, Name { cluster: &owner.cluster_id, key: &current.key })?;
    // A machine that has no tagged VM yet drops out of the survey when its host or its seed's storage goes down.
    if let (Spec::Machine(spec), Detail::HoldsUserData) = (&current.spec, &current.detail)
        && machines.iter().all(|machine| machine.vm.is_none())
    {
        let host = spec.zone.as_deref();
        if let Some(host) = host.filter(|host| !datacenter.is_online(host)) {
            return Err(not_yet(format!("the host {host} is down")));
        }
        if machines.is_empty() {
            datacenter.require_all(host, "iso")?;
        }
    }
    let mut deletion = Deletion::Done;
    for machine in &machines {
        if delete_one(api, &datacenter, machine)? == Deletion::Pending {
            deletion = Deletion::Pending;
        }
    }
    Ok(deletion)
}

fn delete_one(api: &Api, datacenter: &Datacenter, machine: &Machine) -> Result<Deletion> {
    machine.vm.iter().try_for_each(|vm| require_storages(api, datacenter, vm))?;
    if let Status::Pending(what) = &machine.status {
        return Err(not_yet(format!("Proxmox reports {what}")));
    }
    if let Some(vm) = &machine.vm {
        let is_protected = vm.config()?.get("protection") == Some("1");
        if is_protected && !vm.is_set_up && machine.seed.is_some() {
            // The VM inherited this protection from its template.
            api.put::<()>(&format!("{}/config", vm.guest.path()), Form::new().with("protection", 0))?;
        } else if is_protected {
            let error = Error::invalid(format!("the VM {} is protected", vm.guest.vmid));
            return Err(error.with_hint("to delete it, turn off Protection under the VM's options"));
        }
        if vm.is_running() {
            if !vm.is_busy {
                shut_down(api, vm)?;
            }
            return Err(not_yet(format!("the VM {} is shutting down", vm.guest.vmid)));
        }
    }
    // The seed is deleted first, because a seed without a VM would look like a machine that is still to be created.
    if let Some(seed) = &machine.seed
        && task::delete(api, &seed.path)? == Deletion::Pending
    {
        return Err(not_yet("its cloud-init image is being deleted"));
    }
    // `purge` removes the VM from HA and from backup jobs.
    machine.vm.as_ref().map_or(Ok(Deletion::Done), |vm| task::delete(api, &format!("{}?purge=1", vm.guest.path())))
}

/// Proxmox deletes a VM even if it cannot delete the VM's disks. The VM is also the only record of its volumes and its
/// seed while their storage is unavailable. So it stays until all of those can be reached.
fn require_storages(api: &Api, datacenter: &Datacenter, vm: &Vm) -> Result<()> {
    let (host, vmid) = (Some(vm.guest.host.as_str()), vm.guest.vmid);
    for drive in vm.config().into_iter().flat_map(|config| config.drives()) {
        let storage = |content| datacenter.require(host, drive.storage(), content);
        if volume::name_in(drive.volid()).is_some() {
            volume::require_visible(api, storage("images")?, drive.volid())?;
        } else if drive.volid().contains(&format!("vm-{vmid}-")) {
            // The inventory shows a storage as available for five minutes after it has failed.
            storage("images")?.items(api, "images", &format!("&vmid={vmid}"))?;
        } else if seed::name_in(drive.volid()).is_some() {
            storage("iso")?;
        }
    }
    Ok(())
}
