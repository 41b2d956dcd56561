//! What a cluster is made of, and how that changes.

use std::io::Read;

use flate2::read::GzDecoder;
use itertools::Itertools;
use rke2w_testkit::doubles::proxmox::{Vm, iso};
use serde_json::{Value, json};

use super::{Scene, from_template};

impl Scene {
    pub(super) fn vm(&self, name: &str) -> Vm {
        self.cloud.operate(|world| world.node(name).1.clone())
    }

    fn seed_file(&self, node: &str, name: &str) -> Vec<u8> {
        let (label, files) = iso::read(&self.vm(node).booted_from.unwrap());
        assert_eq!(label, "cidata");
        files[name].clone()
    }

    fn nic(&self, node: &str) -> Value {
        serde_yaml::from_slice::<Value>(&self.seed_file(node, "network-config")).unwrap()["ethernets"]["lan"].clone()
    }

    #[track_caller]
    fn is_settled(&self) {
        self.cloud.take_writes();
        self.user.has_nothing_to_do();
        self.user.apply().succeeds();
        assert_eq!(self.cloud.take_writes(), [""; 0]);
    }
}

#[test]
fn from_a_cloud_image() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(3);
    user.edit(|cluster| cluster["network"]["search_domains"] = json!(["example.com"]));
    assert!(user.steps().iter().any(|step| step["action"] == "create"));
    assert_eq!(cloud.take_writes(), [""; 0]);
    user.apply().succeeds();

    let servers = [1, 2, 3].map(|number| format!("demo-server-{number}"));
    assert_eq!(servers.each_ref().map(|name| scene.vm(name).host), ["pve1", "pve2", "pve3"]);
    for name in &servers {
        let (id, vm) = (cloud.operate(|world| world.node(name).0), scene.vm(name));
        assert!(vm.is_running && !vm.has_ha && (8000..=8099).contains(&id));
        assert_eq!(["cores", "memory", "cpu", "onboot"].map(|key| vm.get(key)), ["2", "4096", "x86-64-v2-AES", "1"]);
        assert!(vm.get("scsi0").ends_with("size=10G") && vm.get("virtio0").ends_with("size=20G"), "{:?}", vm.config);

        let nic = scene.nic(name);
        assert_eq!(vm.get("net0"), format!("virtio={},bridge=vmbr0", nic["match"]["macaddress"].as_str().unwrap()));
        assert_eq!(nic["routes"], json!([{ "to": "0.0.0.0/0", "via": "192.0.2.129" }]));
        assert_eq!(nic["nameservers"], json!({ "addresses": ["192.0.2.129"], "search": ["example.com"] }));
        let mut user_data = String::new();
        GzDecoder::new(&scene.seed_file(name, "user-data")[..]).read_to_string(&mut user_data).unwrap();
        let serial = vm.get("virtio0").split(',').find_map(|pair| pair.strip_prefix("serial=")).unwrap();
        assert!(user_data.contains(&format!("/dev/disk/by-id/virtio-{serial}")) && user_data.contains(name));
    }
    let address = |node: &str| scene.nic(node)["addresses"][0].as_str().unwrap().to_owned();
    let nodes = servers.iter().map(String::as_str).chain(["demo-pool-1"]);
    assert_eq!(nodes.map(address).sorted().collect_vec(), [210, 211, 212, 213].map(|it| format!("192.0.2.{it}/25")));
    scene.is_settled();

    // An address comes back when its node goes.
    let small = scene.made();
    for (count, added) in [(2, Some("192.0.2.214/25")), (1, None), (2, Some("192.0.2.214/25"))] {
        user.edit(|cluster| cluster["agents"][0]["count"] = count.into());
        user.apply().succeeds();
        match added {
            Some(added) => assert_eq!(address("demo-pool-2"), added),
            None => assert_eq!(scene.made(), small),
        }
    }

    scene.destroy_leaves_nothing();
    cloud.take_writes();
    user.destroy().succeeds();
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn from_a_template_with_all_options() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(1);
    user.edit(|cluster| {
        from_template(cluster);
        cluster["tags"] = json!(["k8s"]);
        cluster["metadata"] = json!({ "owner": "a & b" });
        cluster["provider_options"] = json!({ "vlan": 42, "resource_pool": "kubernetes", "iso_datastore": "nas" });
        cluster["servers"][0]["provider_options"] = json!({ "ha": true });
        cluster["agents"][0]["zones"] = json!(["pve3"]);
        cluster["agents"][0]["flavor"] = "3cpu-3584mb".into();
        cluster["agents"][0]["gpu"] = json!({ "enabled": true });
        cluster["agents"][0]["provider_options"] = json!({ "pci_mappings": ["a100"], "cpu_type": "host" });
    });
    user.apply().succeeds();
    let (server, agent) = (scene.vm("demo-server-1"), scene.vm("demo-pool-1"));
    assert_eq!(
        (server.has_ha, agent.has_ha, &*agent.host, agent.pool.as_deref()),
        (true, false, "pve3", Some("kubernetes"))
    );
    let settings = ["sockets", "cores", "memory", "cpu", "hostpci0", "ide0"].map(|key| agent.get(key));
    assert_eq!(settings, ["1", "3", "3584", "host", "mapping=a100", ""]);
    assert!(agent.get("net0").ends_with(",tag=42") && agent.get("virtio0").ends_with("size=40G"));
    assert!(agent.get("tags").starts_with("k8s;") && agent.get("description").contains(r#"{"owner":"a & b"}"#));
    assert!(server.get("virtio1").starts_with("nas:999999999/") && server.get("scsi30").starts_with("nas:iso/"));
    assert_eq!(server.get("scsihw"), "virtio-scsi-single");
    scene.is_settled();

    // Others' tags stay, and an option for new machines replaces none.
    cloud.operate(|world| world.node("demo-pool-1").1.config.get_mut("tags").unwrap().push_str(";theirs"));
    user.edit(|cluster| {
        cluster["tags"] = json!(["live"]);
        cluster["provider_options"]["vm_ids"] = "500-599".into();
    });
    user.apply().succeeds();
    let relabelled = scene.vm("demo-pool-1");
    assert_eq!(
        relabelled.get("tags").split(';').filter(|tag| !tag.starts_with("rke2w.")).collect_vec(),
        ["live", "theirs"]
    );
    assert_eq!(relabelled.born, agent.born);
    scene.is_settled();
    scene.destroy_leaves_nothing();
}

#[test]
fn a_vm_is_followed_when_it_moves_or_stops() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(1);
    user.edit(|cluster| {
        from_template(cluster);
        cluster["provider_options"]["iso_datastore"] = "nas".into();
    });
    user.apply().succeeds();
    cloud.operate(|world| world.node("demo-server-1").1.host = "pve2".into());
    cloud.operate(|world| world.node("demo-pool-1").1.config.insert("lock".into(), "backup".into()));
    scene.is_settled();

    cloud.operate(|world| world.node("demo-pool-1").1.config.remove("lock"));
    cloud.operate(|world| world.node("demo-server-1").1.is_running = false);
    user.apply().succeeds();
    assert!(scene.vm("demo-server-1").is_running);
    scene.destroy_leaves_nothing();
}

#[test]
fn neither_a_reused_id_nor_a_copy_is_deleted() {
    let mut scene = Scene::new(1);
    scene.user.apply().succeeds();
    let spared = scene.cloud.operate(|world| {
        let (id, agent) = world.node("demo-pool-1");
        let (host, copy) = (agent.host.clone(), agent.clone());
        *agent = Vm::new(&host, [("name", "demo-pool-1")]);
        world.vms.insert(700, copy);
        [format!("VM {id}"), "VM 700".into(), format!("local-lvm:vm-{id}-disk-0 on {host}")]
    });
    scene.before.extend(spared);
    scene.destroy_leaves_nothing();
}

#[test]
fn two_clusters_of_one_name_keep_apart() {
    let mut scene = Scene::new(1);
    let mut other = crate::harness::User::with(&super::cluster(1));
    other.variables.extend(scene.cloud.variables());
    other.apply().succeeds();
    scene.before = scene.cloud.operate(|world| world.inventory());
    scene.user.run("apply --machines-only --yes --new-cluster").succeeds();
    assert_eq!(scene.made().iter().filter(|it| it.starts_with("VM")).count(), 2);
    scene.destroy_leaves_nothing();
    other.has_nothing_to_do();
}
