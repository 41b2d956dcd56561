//! What is refused before anything is made.

use serde_json::{Value, json};

use super::{Scene, cluster};
use crate::harness::User;

/// Sets the key at a path such as `/servers/0/flavor`, or with null removes it.
fn with(changes: &[(&str, Value)]) -> Value {
    let mut cluster = cluster(3);
    for (path, value) in changes {
        let (parent, key) = path.rsplit_once('/').unwrap();
        let parent = cluster.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        if value.is_null() {
            parent.remove(key)
        } else {
            parent.insert(key.into(), value.clone())
        };
    }
    cluster
}

#[test]
fn validate_refuses_what_proxmox_lacks() {
    let cases = [
        ("/network", Value::Null, "rke2w must be given some"),
        ("/network", json!({ "public": true }), "rke2w must be given some"),
        ("/network/floating_ip", json!(true), "has no floating IPs"),
        ("/network/external", json!("internet"), "has no external networks"),
        ("/servers/0/floating_ips", json!(true), "has no floating IPs"),
        ("/bastion", json!({ "flavor": "2cpu-4gb", "boot_volume": { "size": 10 } }), "has no floating IPs"),
        ("/load_balancers", json!({ "api": true }), "has no load balancers"),
        ("/security_groups", json!(true), "has no security groups"),
        ("/servers/0/placement", json!("apart"), "has no placement groups"),
        ("/key_pair", json!("mine"), "has no key pairs"),
        ("/cloud_credential", json!({ "id": "a", "secret": { "env": "B" } }), "no add-on logs in"),
        ("/etcd_snapshots", json!({ "object_store": true }), "no object store"),
        ("/storage_classes", json!([{ "name": "fast" }]), "storage classes"),
        ("/agent_daemonset_tolerations", json!([]), "supplies no add-on"),
        ("/tags", json!(["Team=A"]), "cannot be a VM's tag"),
        ("/servers/0/flavor", json!("large"), "is not a size of machine"),
        ("/servers/0/boot_volume", Value::Null, "must boot from a volume"),
        ("/provider_options/vlan", json!(5000), "from 1 to 4094"),
        ("/provider_options/vm_ids", json!("99-200"), "cannot use this value for `vm_ids`"),
        ("/provider_options/cpu_type", json!("host,hidden=1"), "cannot use this value for `cpu_type`"),
        ("/provider", json!("infomaniak"), "hands out the addresses itself"),
    ];
    refused_offline(&cases);
}

#[test]
fn static_addresses_must_add_up() {
    refused_offline(&[
        ("/network/gateway", Value::Null, "need their subnet, a `gateway` and `dns_servers`"),
        ("/network/existing", json!("vmbr0"), "need their subnet"),
        ("/network/addresses", Value::Null, "needs `network.addresses`"),
        ("/network/addresses", json!(["192.0.2.220-192.0.2.210"]), "a rising range"),
        ("/network/addresses", json!(["192.0.2.250-192.0.2.255"]), "192.0.2.255 is not a host address"),
        ("/network/addresses", json!(["192.0.2.129-192.0.2.140"]), "is the gateway's address"),
        ("/network/addresses", json!(["192.0.2.200-192.0.2.203", "192.0.2.203"]), "5 needed, 0 in use, limit 4"),
        ("/network/addresses", json!(["192.0.2.210"]), "add 3 to `network.addresses`"),
        ("/network/vip", json!("192.0.2.5"), "192.0.2.5 is not a host address"),
        ("/network/pod_cidr", json!("192.0.0.0/16"), "overlaps network.pod_cidr"),
        ("/network/search_domains", json!(["a.example b.example"]), "is not a domain"),
    ]);
}

#[test]
fn too_few_vm_ids_are_warned_of_with_no_login() {
    let said = |range: &str| {
        User::with(&with(&[("/provider_options/vm_ids", json!(range))])).run("plan --offline").succeeds().text()
    };
    assert!(said("8000-8002").contains("too few for 4 new VMs"));
    assert!(!said("8000-8003").contains("too few"));
}

#[track_caller]
fn refused_offline(cases: &[(&str, Value, &str)]) {
    let user = User::with(&cluster(3));
    user.run("validate").succeeds();
    for (path, value, words) in cases {
        user.describe(&with(&[(*path, value.clone())]));
        user.run("validate").fails().says(words);
    }
}

#[test]
fn the_plan_checks_the_hosts_and_storages() {
    let Scene { cloud, user, .. } = Scene::new(3);
    cloud.operate(|world| world.hosts.get_mut("pve2").unwrap().bridges.push("vmbr1"));
    cloud.operate(|world| world.items.insert((Some("pve1".into()), "local:import/one.raw".into()), Default::default()));
    let cases = [
        ("/servers/0/flavor", json!("2cpu-63gb"), "too little memory on pve2: 63.0 GiB needed, 62.0 free"),
        ("/servers/0/flavor", json!("32cpu-4gb"), "cannot have 32 cores on pve1, which has 16"),
        ("/servers/0/rke2_volume", json!({ "size": 70, "type": "nas" }), "room on `nas`: 210.0 GiB needed, 200.0 free"),
        ("/servers/0/rke2_volume/type", json!("local"), "no volume type `local`"),
        ("/servers/0/zones", json!(["pve9"]), "no zone `pve9`"),
        ("/provider_options/iso_datastore", json!("local-lvm"), "no active storage `local-lvm` for `iso`"),
        ("/provider_options/resource_pool", json!("other"), "no resource pool `other`"),
        ("/provider_options/vm_ids", json!("8000-8001"), "too few VM IDs from 8000 to 8001"),
        ("/provider_options/ha", json!(true), "`local-lvm`, which is not shared"),
        ("/provider_options/pci_mappings", json!(["a100"]), "no PCI mapping `a100` has a device on pve1"),
        ("/network/existing/network", json!("vmbr1"), "the host pve1 has no bridge `vmbr1`"),
        ("/network/existing/network", json!("vmbr2"), "no network `vmbr2`"),
        ("/image", json!("debian-local"), "cannot be cloned to pve2, as `local-lvm` is not shared"),
        ("/image", json!("one.raw"), "the host pve2 lacks local:import/one.raw"),
        ("/image", json!("debian-12"), "did you mean `debian-13`"),
    ];
    for (path, value, words) in cases {
        user.describe(&with(&[(path, value)]));
        user.apply().fails().says(words);
    }
    user.describe(&with(&[("/servers/0/flavor", json!("2cpu-63gb")), ("/provider_options/overcommit", json!(true))]));
    user.plan().succeeds();
    user.edit(|cluster| {
        super::from_template(cluster);
        cluster["provider_options"]["ha"] = true.into();
        cluster["servers"][0]["rke2_volume"]["type"] = "local-lvm".into();
    });
    user.apply().fails().says("HA cannot move a VM with a disk on `local-lvm`");
    cloud.operate(|world| world.hosts.get_mut("pve3").unwrap().is_online = false);
    user.apply().fails().says("the host pve3 is down");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn the_plan_names_each_missing_privilege() {
    let Scene { cloud, user, .. } = Scene::new(1);
    user.edit(|cluster| {
        super::from_template(cluster);
        cluster["network"]["existing"]["network"] = "vnet7".into();
        cluster["provider_options"] = json!({ "ha": true, "vlan": 9 });
    });
    let revoked = [
        ("/", "Sys.Console"),
        ("/vms", "VM.Config.CDROM"),
        ("/vms/9000", "VM.Clone"),
        ("/storage/local", "Datastore.Allocate"),
        ("/storage/ceph", "Datastore.AllocateSpace"),
        ("/sdn/zones/office/vnet7/9", "SDN.Use"),
    ];
    cloud.operate(|world| world.revoked = revoked.into());
    let says_it =
        |outcome: crate::harness::Outcome, (path, privilege)| outcome.says(&format!("lacks {privilege} on {path} "));
    revoked.into_iter().fold(user.apply().fails(), says_it);
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn dropping_a_templates_cloud_init_drive_takes_its_own_privilege() {
    let Scene { cloud, user, .. } = Scene::new(1);
    user.edit(super::from_template);
    cloud.operate(|world| world.revoked = [("/vms", "VM.Config.Cloudinit")].into());
    user.apply().fails().says("lacks VM.Config.Cloudinit on /vms ");
    assert_eq!(cloud.take_writes(), [""; 0]);
}
