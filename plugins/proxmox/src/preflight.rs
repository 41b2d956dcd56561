//! Finds what would stop a plan half-way. Proxmox has no quotas, and refuses a request only when it is sent.

use std::collections::{BTreeMap, BTreeSet};

use rke2w_sdk::driver::Change;
use rke2w_sdk::resources::{MachineSpec, Resource, Spec, VolumeSpec};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;

use crate::api::Api;
use crate::config::{Config, property};
use crate::datacenter::{Datacenter, GIB, Storage};
use crate::image::{self, Source};
use crate::options::Options;
use crate::{catalog, flavor, machine, privileges, volume};

const ON_VMS: [&str; 10] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];

#[derive(Deserialize)]
struct Mapping {
    id: String,
    #[serde(default)]
    map: Vec<String>,
}

#[derive(Deserialize)]
struct Vnet {
    vnet: String,
    zone: Option<String>,
}

#[derive(Deserialize)]
struct Pool {
    poolid: String,
}

/// Memory or disk space, in bytes. What a plan deletes earlier offsets what it uses later.
#[derive(Default)]
struct Room {
    free: u64,
    taken: i128,
    most_taken: i128,
}

struct Preflight<'a> {
    api: &'a Api<'a>,
    datacenter: &'a Datacenter,
    /// The privileges that are needed, by a list of paths. Holding a privilege on any one of the paths is enough.
    privileges: BTreeMap<Vec<String>, BTreeSet<&'static str>>,
    /// The capacity, by its description, such as `memory on pve1`.
    rooms: BTreeMap<String, Room>,
    /// The machines that were checked already. Many are alike, and need only one check.
    seen: Vec<MachineSpec>,
    obstacles: Vec<Error>,
}

pub fn check(api: &Api, changes: &[Change]) -> Result<Vec<Error>> {
    if let Err(too_old) = api.access.version.require_machines() {
        return Ok(vec![too_old]);
    }
    let datacenter = &Datacenter::read(api)?;
    let (privileges, rooms, seen, obstacles) = Default::default();
    let mut it = Preflight { api, datacenter, privileges, rooms, seen, obstacles };
    let (mut may_overcommit, mut new_volumes) = (false, BTreeMap::new());
    // The number of new VM IDs, by the first and last ID of their range.
    let mut new_ids = BTreeMap::<(u32, u32), usize>::new();
    for change in changes {
        match change {
            Change::Create(Resource { spec: Spec::Machine(spec), .. }) => {
                let options = Options::read(&spec.options)?;
                may_overcommit |= options.overcommit;
                *new_ids.entry(options.vm_ids.clone().into_inner()).or_default() += 1;
                it.new_machine(spec, &options)?;
                it.count_machine(spec, 1);
                if options.ha {
                    let volumes =
                        spec.volumes.iter().map(|id| new_volumes.get(id).copied().unwrap_or(id.split(':').next()));
                    let root = spec.boot_volume.as_ref().and_then(|root| root.volume_type.as_deref());
                    it.check_ha(volumes.chain([root]).flatten());
                }
            }
            Change::Create(Resource { spec: Spec::Volume(spec), id, .. }) => {
                // Proxmox lists a disk that belongs to no VM only to a login with `Datastore.Allocate`.
                it.on_storage(volume::storage(datacenter, spec), &["Datastore.AllocateSpace", "Datastore.Allocate"]);
                it.count_disk(spec, 1);
                new_volumes.insert(id, spec.volume_type.as_deref());
            }
            Change::Delete(Resource { spec: Spec::Machine(spec), .. }) => it.count_machine(spec, -1),
            Change::Delete(Resource { spec: Spec::Volume(spec), .. }) => it.count_disk(spec, -1),
            _ => {}
        }
    }
    let freed =
        changes.iter().filter(|it| matches!(it, Change::Delete(Resource { spec: Spec::Machine(_), .. }))).count();
    new_ids.into_iter().for_each(|(range, needed)| it.check_ids(range, needed.saturating_sub(freed)));
    for (paths, needed) in &it.privileges {
        it.obstacles.extend(privileges::shortfall(api, paths, &Vec::from_iter(needed.iter().copied()))?);
    }
    for (what, room) in it.rooms.iter().filter(|(_, room)| !may_overcommit && room.most_taken > room.free.into()) {
        let [needed, free] = [room.most_taken, room.free.into()].map(|bytes| bytes as f64 / GIB as f64);
        let message = format!("too little {what}: {needed:.1} GiB needed, {free:.1} free");
        let hint = "free some, make the cluster smaller, or accept this with `provider_options.overcommit: true`";
        it.obstacles.push(Error::new(ErrorKind::OverQuota, message).with_hint(hint));
    }
    Ok(it.obstacles)
}

impl<'a> Preflight<'a> {
    fn refuse(&mut self, message: String, hint: &str) {
        self.note::<()>(Err(Error::invalid(message).with_hint(hint)));
    }

    fn check_ids(&mut self, (first, last): (u32, u32), needed: usize) {
        let taken = self.datacenter.guests.iter().filter(|guest| (first..=last).contains(&guest.vmid)).count();
        let free = ((last - first + 1) as usize).saturating_sub(taken);
        if needed > free {
            let message = format!("too few VM IDs from {first} to {last}: {needed} needed, {free} free");
            self.refuse(message, "widen `provider_options.vm_ids`");
        }
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| (!self.obstacles.contains(&error)).then(|| self.obstacles.push(error))).ok()
    }

    fn need(&mut self, paths: impl IntoIterator<Item = String>, privileges: &[&'static str]) {
        self.privileges.entry(paths.into_iter().collect()).or_default().extend(privileges);
    }

    fn on_storage(&mut self, storage: Result<&'a Storage>, privileges: &[&'static str]) -> Option<&'a Storage> {
        self.note(storage).inspect(|storage| self.need([format!("/storage/{}", storage.name)], privileges))
    }

    fn new_machine(&mut self, spec: &MachineSpec, options: &Options) -> Result<()> {
        let bridge = spec.attachments.first().map(|attachment| attachment.network.clone()).unwrap_or_default();
        let kind = MachineSpec { interfaces: Vec::new(), attachments: Vec::new(), volumes: Vec::new(), ..spec.clone() };
        if self.seen.contains(&kind) {
            return Ok(());
        }
        self.seen.push(kind);
        let (datacenter, name) = (self.datacenter, machine::host_of(spec)?);
        let Some(host) = datacenter.online_hosts().find(|host| host.name == name) else {
            self.refuse(format!("the host {name} is down"), "bring it back, or name the others under `zones`");
            return Ok(());
        };
        let cores = flavor::parse(&spec.flavor)?.cores;
        if let Some(has) = host.maxcpu.filter(|has| *has < cores) {
            self.refuse(
                format!("a VM cannot have {cores} cores on {name}, which has {has}"),
                "choose a smaller flavor",
            );
        }
        let seeds = datacenter.storage(name, &options.iso_datastore, "iso");
        self.on_storage(seeds, &["Datastore.AllocateTemplate", "Datastore.Allocate"]);
        let root = self.on_storage(volume::storage(datacenter, &root_of(spec)), &["Datastore.AllocateSpace"]);

        let pool = options.resource_pool.as_ref();
        let new_vms = Vec::from_iter(pool.map(|pool| format!("/pool/{pool}")).into_iter().chain(["/vms".to_owned()]));
        self.need(new_vms.clone(), &ON_VMS);
        if let Some(pool) = pool
            && self.api.get::<Vec<Pool>>("/pools")?.iter().all(|it| it.poolid != *pool)
        {
            self.refuse(format!("there is no resource pool `{pool}`"), "make it, and grant Pool.Audit on it");
        }
        self.check_image(&spec.image, name, root, new_vms)?;
        self.check_bridge(&bridge, name, options.vlan)?;
        self.check_mappings(&options.pci_mappings, name)
    }

    fn check_ha<'s>(&mut self, storages: impl Iterator<Item = &'s str>) {
        self.need(["/".to_owned()], &["Sys.Console"]);
        let datacenter = self.datacenter;
        for local in storages.filter(|name| !datacenter.is_shared(name)) {
            let message = format!("HA cannot move a VM with a disk on `{local}`, which is not shared");
            self.refuse(message, "name a shared storage as each volume's `type`, or remove `ha`");
        }
    }

    fn check_image(&mut self, image: &str, host: &str, root: Option<&Storage>, new_vms: Vec<String>) -> Result<()> {
        let datacenter = self.datacenter;
        match self.note(image::source(datacenter, image, host)) {
            Some(Source::File(volid)) => {
                let storage =
                    self.note(datacenter.storage(host, volid.split(':').next().unwrap_or_default(), "import"));
                let files = storage.map(|storage| storage.items(self.api, "import", "")).transpose()?;
                if files.is_some_and(|files| files.iter().all(|file| file.volid != volid)) {
                    self.refuse(
                        format!("the host {host} lacks {volid}"),
                        "download it there too, or to a shared storage",
                    );
                }
            }
            Some(Source::Template(template)) => {
                self.need([format!("/vms/{}", template.vmid)], &["VM.Clone"]);
                let config = Config::read(self.api, template)?;
                if config.drives().any(|drive| drive.is_cloud_init()) {
                    self.need(new_vms, &["VM.Config.Cloudinit"]);
                }
                let disks = config.drives().filter(|drive| !drive.is_cdrom() || drive.is_cloud_init());
                let mut storages = disks.map(|disk| disk.storage()).chain(root.map(|root| root.name.as_str()));
                if let Some(local) = storages.find(|name| template.host != host && !datacenter.is_shared(name)) {
                    let from = &template.host;
                    self.refuse(
                        format!(
                            "the template `{image}` on {from} cannot be cloned to {host}, as `{local}` is not shared"
                        ),
                        "make one of that name on each host, use a shared storage, or name its host under `zones`",
                    );
                }
            }
            None => {}
        }
        Ok(())
    }

    fn check_bridge(&mut self, name: &str, host: &str, vlan: Option<i64>) -> Result<()> {
        let zone = match catalog::bridge(self.api, host, name)? {
            Some(bridge) if bridge.kind == "vnet" => {
                let vnets: Vec<Vnet> = self.api.get("/cluster/sdn/vnets")?;
                vnets.into_iter().find(|it| it.vnet == name).and_then(|it| it.zone)
            }
            Some(_) => Some("localnetwork".to_owned()),
            None => {
                self.refuse(
                    format!("the host {host} has no bridge `{name}`"),
                    "make it there, and grant SDN.Use on it",
                );
                None
            }
        };
        if let Some(path) = zone.map(|zone| format!("/sdn/zones/{zone}/{name}")) {
            self.need([vlan.map(|tag| format!("{path}/{tag}")).unwrap_or(path)], &["SDN.Use"]);
        }
        Ok(())
    }

    fn check_mappings(&mut self, names: &[String], host: &str) -> Result<()> {
        for name in names {
            self.need([format!("/mapping/pci/{name}")], &["Mapping.Use"]);
            let mappings: Vec<Mapping> = self.api.get("/cluster/mapping/pci")?;
            let mut devices = mappings.iter().filter(|mapping| mapping.id == *name).flat_map(|mapping| &mapping.map);
            if !devices.any(|device| property(device, "node") == Some(host)) {
                let message = format!("no PCI mapping `{name}` has a device on {host}");
                self.refuse(message, "add one under Resource Mappings, or name the hosts that have one under `zones`");
            }
        }
        Ok(())
    }

    fn count_machine(&mut self, spec: &MachineSpec, sign: i128) {
        let host = self.datacenter.online_hosts().find(|host| Some(&host.name) == spec.zone.as_ref());
        if let (Some(host), Ok(flavor)) = (host, flavor::parse(&spec.flavor)) {
            self.need([format!("/nodes/{}", host.name)], &["Sys.Audit"]);
            if let Some((all, used)) = host.maxmem.zip(host.mem) {
                let bytes = sign * i128::from(flavor.memory_mib << 20);
                self.take(format!("memory on {}", host.name), all.saturating_sub(used), bytes);
            }
        }
        self.count_disk(&root_of(spec), sign);
    }

    fn count_disk(&mut self, spec: &VolumeSpec, sign: i128) {
        let is_it =
            |it: &&Storage| Some(&it.name) == spec.volume_type.as_ref() && (it.shared || it.zone() == spec.zone);
        if let Some(storage) = self.datacenter.storages_for("images").find(is_it) {
            let place = storage.zone().map(|host| format!(" of {host}")).unwrap_or_default();
            let bytes = sign * i128::from(u64::from(spec.size_gib) * GIB);
            self.take(format!("room on `{}`{place}", storage.name), storage.free_bytes(), bytes);
        }
    }

    fn take(&mut self, what: String, free: u64, bytes: i128) {
        let room = self.rooms.entry(what).or_insert(Room { free, ..Room::default() });
        room.taken += bytes;
        room.most_taken = room.most_taken.max(room.taken);
    }
}

fn root_of(spec: &MachineSpec) -> VolumeSpec {
    let root = spec.boot_volume.as_ref();
    VolumeSpec {
        size_gib: root.map_or(0, |root| root.size_gib),
        volume_type: root.and_then(|root| root.volume_type.clone()),
        zone: spec.zone.clone(),
    }
}
