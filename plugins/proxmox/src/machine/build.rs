//! The steps from a seed (a cloud-init image) to a running VM. Each step is chosen from what exists, so any step can be
//! interrupted.

use rke2w_sdk::resources::{MachineSpec, Owner};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde_json::Value;

use super::survey::{Machine, Vm};
use super::{host_of, labels, notes, start};
use crate::api::{Api, Form};
use crate::config::Config;
use crate::datacenter::{Datacenter, GIB};
use crate::image::{self, Source};
use crate::marks::Name;
use crate::options::Options;
use crate::seed::{self, Seed};
use crate::{flavor, volume};

/// The last slot of the SCSI bus. On q35 an `ide` slot is AHCI, which the kernel of Debian's cloud image lacks.
pub const SEED_SLOT: &str = "scsi30";
const CONTROLLER: &str = "virtio-scsi-single";
const VIRTIO_SLOTS: u32 = 16;

pub struct Build<'a> {
    api: &'a Api<'a>,
    datacenter: &'a Datacenter,
    owner: &'a Owner,
    name: Name<'a>,
    seed: &'a Seed,
    vm: Option<&'a Vm>,
    spec: &'a MachineSpec,
    options: Options,
    root_storage: &'a str,
    root_gib: u32,
}

impl<'a> Build<'a> {
    pub fn new(
        api: &'a Api,
        datacenter: &'a Datacenter,
        owner: &'a Owner,
        machine: &'a Machine,
        spec: &'a MachineSpec,
    ) -> Result<Self> {
        let root = spec.boot_volume.as_ref().and_then(|root| Some((root.volume_type.as_deref()?, root.size_gib)));
        let (root_storage, root_gib) = root.ok_or_else(|| Error::unsupported("machines with no `boot_volume`"))?;
        Ok(Self {
            api,
            datacenter,
            owner,
            name: Name { cluster: &owner.cluster_id, key: &machine.key },
            seed: machine.seed.as_ref().ok_or_else(|| Error::invalid("the machine has no cloud-init image"))?,
            vm: machine.vm.as_ref(),
            spec,
            options: Options::read(&spec.options)?,
            root_storage,
            root_gib,
        })
    }

    /// Takes the next step, and returns its description.
    pub fn advance(&self) -> Result<&'static str> {
        let Some(vm) = self.vm else { return self.make_vm() };
        let (config, path) = (vm.config()?, format!("{}/config", vm.guest.path()));
        if !vm.is_set_up {
            // A clone inherits its template's protection, which prevents any change to a drive.
            let form = match config.get("protection") {
                Some("1") => Form::new().with("protection", 0),
                _ => self.settings(vm, config)?,
            };
            return self.api.put::<()>(&path, form).map(|()| "being set up");
        }
        match config.root() {
            None => self.api.post::<Option<String>>(&path, self.import()?).map(|_| "importing its disk"),
            Some(root) if root.bytes() < u64::from(self.root_gib) * GIB => {
                volume::resize(self.api, &vm.guest, root.slot, self.root_gib).map(|_| "growing its disk")
            }
            Some(_) => {
                if self.options.ha && !vm.has_ha() {
                    let resource = Form::new().with("sid", format!("vm:{}", vm.guest.vmid));
                    self.api.post::<()>("/cluster/ha/resources", resource)?;
                }
                start(self.api, vm).map(|()| "starting")
            }
        }
    }

    fn make_vm(&self) -> Result<&'static str> {
        let host = self.seed.host.as_deref().map_or_else(|| host_of(self.spec), Ok)?;
        let (source, vmid) = (image::source(self.datacenter, &self.spec.image, host)?, self.free_id()?);
        let form = Form::new()
            .with("name", self.name.key)
            .with("description", notes::first(&self.owner.cluster_name, &self.name.mark(vmid)))
            .with_any("pool", self.options.resource_pool.as_ref());
        let (path, form) = match source {
            Source::Template(template) => {
                let form = form.with("newid", vmid).with("full", 1).with("storage", self.root_storage);
                (format!("{}/clone", template.path()), form.with_any("target", (template.host != host).then_some(host)))
            }
            Source::File(_) => {
                let form = form.with("vmid", vmid).with("ostype", "l26").with("machine", "q35");
                // Cloud images have their console on the serial port.
                (format!("/nodes/{host}/qemu"), form.with("scsihw", CONTROLLER).with("serial0", "socket"))
            }
        };
        self.api.post::<String>(&path, form).map(|_| "being made")
    }

    /// Proxmox cannot reserve an ID. Each machine starts its search at a different ID, so that machines created in
    /// parallel seldom clash. The machine that loses a clash searches again.
    fn free_id(&self) -> Result<u32> {
        let (first, last) = (*self.options.vm_ids.start(), *self.options.vm_ids.end());
        let [a, b, c, d, ..] = self.name.digest();
        let from = first + u32::from_be_bytes([a, b, c, d]) % (last - first + 1);
        let is_listed = |id: &u32| self.datacenter.guests.iter().any(|guest| guest.vmid == *id);
        // The inventory lacks what this login may not see.
        for id in (from..=last).chain(first..from).filter(|id| !is_listed(id)) {
            match self.api.get::<Value>(&format!("/cluster/nextid?vmid={id}")) {
                Err(Error { kind: ErrorKind::InUse, .. }) => {}
                answer => return answer.map(|_| id),
            }
        }
        Err(Error::new(ErrorKind::OverQuota, format!("no VM ID from {first} to {last} is free"))
            .with_hint("widen `provider_options.vm_ids`"))
    }

    fn settings(&self, vm: &Vm, config: &Config) -> Result<Form> {
        let (spec, options, flavor) = (self.spec, &self.options, flavor::parse(&self.spec.flavor)?);
        let bridge = &spec.attachments.first().ok_or_else(|| Error::unsupported("machines on no network"))?.network;
        let vlan = options.vlan.map(|tag| format!(",tag={tag}")).unwrap_or_default();
        let volumes: Vec<_> = spec.volumes.iter().filter_map(|volid| Some((volid, volume::name_in(volid)?))).collect();
        // Proxmox's own cloud-init drive is removed, because it has the same label as the seed.
        let rivals = config.drives().filter(|drive| drive.is_cloud_init() && drive.slot != SEED_SLOT);
        let unwanted: Vec<_> = rivals.map(|drive| drive.slot).chain(config.get("vcpus").map(|_| "vcpus")).collect();

        let mut form = labels(self.name, vm, spec, volumes.iter().map(|(_, name)| name.key))?
            .with("cpu", &options.cpu_type)
            .with("sockets", 1)
            .with("cores", flavor.cores)
            .with("memory", flavor.memory_mib)
            // No ballooning: the kubelet relies on the amount of memory that it saw at its start.
            .with("balloon", 0)
            .with("onboot", 1)
            .with("net0", format!("virtio={},bridge={bridge}{vlan}", seed::mac_address(self.name)))
            .with(SEED_SLOT, format!("{},media=cdrom", self.seed.volid))
            // The default controller is LSI's, for which a cloud kernel has no driver.
            .with_any("scsihw", config.get("scsihw").is_none_or(|it| it.starts_with("lsi")).then_some(CONTROLLER))
            .with_any("boot", config.root().map(|root| format!("order={}", root.slot)))
            .with_any("delete", (!unwanted.is_empty()).then(|| unwanted.join(",")));
        let mut slots = (0..VIRTIO_SLOTS).map(|number| format!("virtio{number}")).filter(|it| config.get(it).is_none());
        for (volid, name) in volumes.into_iter().filter(|(volid, _)| config.drives().all(|it| it.volid() != *volid)) {
            let slot = slots.next().ok_or_else(|| Error::unsupported("more than 16 volumes on a machine"))?;
            form = form.with(&slot, format!("{volid},discard=on,serial={}", volume::serial(name)));
        }
        let express = if config.get("machine").is_some_and(|machine| machine.contains("q35")) { ",pcie=1" } else { "" };
        for (number, mapping) in options.pci_mappings.iter().enumerate() {
            form = form.with(&format!("hostpci{number}"), format!("mapping={mapping}{express}"));
        }
        Ok(form)
    }

    fn import(&self) -> Result<Form> {
        let image = &self.spec.image;
        if !image.contains(':') {
            return Err(
                Error::invalid(format!("the template `{image}` has no disk")).with_hint("choose another `image`")
            );
        }
        let disk = format!("{}:0,import-from={image},discard=on,iothread=1", self.root_storage);
        Ok(Form::new().with("scsi0", disk).with("boot", "order=scsi0"))
    }
}
