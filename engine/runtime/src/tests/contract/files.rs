//! The user's `cluster.yaml` and manifests, and the edits that a sequence makes to them.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use rke2w_core::spec::Manifest;
use serde_json::{Value, json};

use crate::tests::support::manifest;

const FLAVORS: [&str; 2] = ["a2-ram4-disk0", "a4-ram16-disk0"];

/// The API version, kind, namespace and name of each object that the manifests may have.
pub const OBJECTS: [[&str; 4]; 7] = [
    ["v1", "Namespace", "", "shop"],
    ["v1", "PersistentVolumeClaim", "shop", "db"],
    ["v1", "ConfigMap", "default", "banner"],
    ["apps/v1", "Deployment", "default", "web"],
    ["helm.cattle.io/v1", "HelmChart", "kube-system", "cache"],
    ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.example.test"],
    ["example.test/v1", "Widget", "", "first"],
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Files {
    pub servers: u32,
    pub version: &'static str,
    pub is_verbose: bool,
    admits_office: bool,
    pub pools: [Pool; 2],
    /// For each of [`OBJECTS`], its manifest's number and its revision, if a manifest has it.
    objects: [Option<(u8, u8)>; OBJECTS.len()],
    /// How often the manifests were renamed, which also reverses their order.
    renames: u8,
    has_copy: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pool {
    pub name: &'static str,
    pub count: u32,
    pub flavor: &'static str,
    has_volume: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Edit {
    Servers,
    Version(&'static str),
    Setting,
    Firewall,
    Count(usize, u32),
    Flavor(usize),
    DataVolume(usize),
    RenamePool(usize),
    /// Removes an object, with those that need it, or adds it again.
    Toggle(usize),
    Change(usize),
    Move(usize),
    RenameManifests,
    /// Copies a manifest, or deletes that copy.
    Copy,
}

pub fn edits() -> impl Strategy<Value = Edit> {
    let (pool, object) = (|| 0..2usize, || 0..OBJECTS.len());
    prop_oneof![
        1 => Just(Edit::Servers),
        2 => select(vec!["v1.36.4", "v1.37.1"]).prop_map(Edit::Version),
        2 => Just(Edit::Setting),
        1 => Just(Edit::Firewall),
        2 => (pool(), 0..=2u32).prop_map(|(pool, count)| Edit::Count(pool, count)),
        2 => pool().prop_map(Edit::Flavor),
        2 => pool().prop_map(Edit::DataVolume),
        2 => pool().prop_map(Edit::RenamePool),
        4 => object().prop_map(Edit::Toggle),
        2 => object().prop_map(Edit::Change),
        3 => object().prop_map(Edit::Move),
        2 => Just(Edit::RenameManifests),
        1 => Just(Edit::Copy),
    ]
}

impl Files {
    pub fn new(servers: u32) -> Self {
        let pool = |name, has_volume| Pool { name, count: 1, flavor: FLAVORS[0], has_volume };
        Self {
            servers,
            version: "v1.36.3",
            is_verbose: false,
            admits_office: false,
            pools: [pool("web", false), pool("db", true)],
            objects: [0, 0, 0, 1, 1, 2, 2].map(|file| Some((file, 0))),
            renames: 0,
            has_copy: false,
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        let other = |now: &str, both: [&'static str; 2]| both[usize::from(now == both[0])];
        match edit {
            Edit::Servers => self.servers = 4 - self.servers,
            Edit::Version(version) => self.version = version,
            Edit::Setting => self.is_verbose ^= true,
            Edit::Firewall => self.admits_office ^= true,
            Edit::Count(pool, count) => self.pools[pool].count = count.max(u32::from(pool == 0)),
            Edit::Flavor(pool) => self.pools[pool].flavor = other(self.pools[pool].flavor, FLAVORS),
            Edit::DataVolume(pool) => self.pools[pool].has_volume ^= true,
            Edit::RenamePool(pool) => {
                self.pools[pool].name = other(self.pools[pool].name, [["web", "front"], ["db", "store"]][pool]);
            }
            Edit::Toggle(object) => {
                self.objects[object] = self.objects[object].xor(Some((0, 0)));
                for (needed, dependent) in [(0, 1), (5, 6)] {
                    self.objects[dependent] = self.objects[needed].and(self.objects[dependent]);
                }
            }
            Edit::Change(object) => self.objects[object].iter_mut().for_each(|(_, revision)| *revision += 1),
            Edit::Move(object) => self.objects[object].iter_mut().for_each(|(file, _)| *file = (*file + 1) % 3),
            Edit::RenameManifests => self.renames += 1,
            Edit::Copy => self.has_copy ^= true,
        }
    }

    pub fn yaml(&self) -> String {
        let pool = |Pool { name, count, flavor, has_volume }: &Pool| {
            let data = if *has_volume { ", data_volumes: [{ name: data, size: 5 }]" } else { "" };
            format!("{{ name: {name}, count: {count}, flavor: {flavor}, boot_volume: {{ size: 6 }}{data} }}")
        };
        let Self { servers, version, is_verbose, .. } = self;
        let (agents, office) =
            (self.pools.iter().map(pool).join(", "), if self.admits_office { ", 192.0.2.0/24" } else { "" });
        format!(
            "name: demo
access: {{ ssh: [198.51.100.0/24{office}] }}
rke2_version: {version}+rke2r1
rke2_config: {{ debug: {is_verbose} }}
agent_removal_timeout: 30s
timeouts: {{ ssh: 2m, prepare: 2m, ready: 3m }}
servers: [{{ name: server, count: {servers}, flavor: a2-ram4-disk0, boot_volume: {{ size: 6 }}, rke2_volume: {{ size: 8 }} }}]
agents: [{agents}]
"
        )
    }

    /// The objects of the manifests, each with its manifest's number.
    pub fn objects(&self) -> impl Iterator<Item = (u8, Value)> {
        OBJECTS.into_iter().zip(self.objects).filter_map(|([api_version, kind, namespace, name], entry)| {
            let (file, revision) = entry?;
            let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": { "revision": revision } });
            if !namespace.is_empty() {
                object["metadata"]["namespace"] = namespace.into();
            }
            Some((file, object))
        })
    }

    pub fn manifests(&self) -> Vec<Manifest> {
        let by_file = self.objects().into_group_map().into_iter().sorted_by_key(|(file, _)| *file);
        let named = |(file, objects): (u8, Vec<Value>)| {
            manifest(&format!("{file}-{}.yaml", self.renames), &objects.iter().join("\n---\n"))
        };
        let mut all = by_file.map(named).collect_vec();
        if self.renames % 2 == 1 {
            all.reverse();
        }
        all.extend(all.first().filter(|_| self.has_copy).map(|first| manifest("copy.yaml", &first.contents)));
        all
    }
}
