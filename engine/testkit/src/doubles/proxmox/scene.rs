//! The VMs, for the lab to boot.

use super::call::property;
use super::world::{GIB, World, place};
use crate::doubles::lab::{FirstBoot, Machine, Nic, Scene};

impl World {
    pub fn scene(&self) -> Scene {
        let mut scene = Scene::default();
        for (id, vm) in &self.vms {
            let Some(disc) = &vm.booted_from else { continue };
            let volume = |(_, volid, setting): (&str, &str, &str)| {
                Some((property(setting, "serial")?.to_owned(), self.items.get(&place(&vm.host, volid))?.size / GIB))
            };
            let of_nic = |name| property(vm.get("net0"), name).unwrap().to_owned();
            scene.machines.push(Machine {
                id: format!("{id}-{}", vm.born),
                name: vm.get("name").into(),
                powered: vm.is_running,
                first_boot: FirstBoot::Iso(disc.clone()),
                has_gpu: !vm.get("hostpci0").is_empty(),
                volumes: vm.drives().filter_map(volume).collect(),
                nics: vec![Nic { network: of_nic("bridge"), mac: of_nic("virtio"), address: None, rules: None }],
            });
        }
        scene.volumes = self.items.values().filter_map(|item| item.serial.clone()).collect();
        scene
    }
}
