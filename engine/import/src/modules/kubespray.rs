//! The variables of Kubespray's Terraform scripts for Exoscale.

use serde_json::{Value as Json, json};

use super::{ask_where_snapshots_go, name, pools, ssh_keys};
use crate::calls::Calls;
use crate::input::{Input, Table};
use crate::terraform::{Gap, Value};

pub fn translate(Calls { main, .. }: Calls) -> Json {
    main.table(|variables| {
        variables.take("inventory_file").skip("`rke2w output --format ansible` prints an inventory");
        variables
            .whole
            .context
            .note("group_vars", "Kubespray's own settings are not read: the cluster is RKE2 with Cilium");
        let mut cluster = json!({
            "name": name(variables.take("prefix").or("default")),
            "provider": "exoscale",
            "region": variables.take("zone").required().json(),
            "access": {
                "ssh": variables.take("ssh_whitelist").required().json(),
                "api": variables.take("api_server_whitelist").required().json(),
                "nodeports": variables.take("nodeport_whitelist").json(),
            },
            "ssh": ssh_keys(variables.take("ssh_public_keys").or_else(variables.take("ssh_pub_key"))),
            "network": { "subnet": variables.take("private_network_cidr").json() },
            "load_balancers": { "ingress": true },
        });
        let (machines, mut masters, mut workers) = (variables.take("machines"), Vec::new(), Vec::new());
        machines.clone().entries(|key, entry| {
            let is_master = entry.value.get(&"node_type".into()) == Ok(Value::from("master"));
            let group = if is_master { &mut masters } else { &mut workers };
            group.extend(Some(entry.table(|entry| machine(key, entry))).filter(|pool| !pool.is_null()));
            Json::Null
        });
        cluster["servers"] = pools::gather(masters, &machines, "master").into();
        cluster["agents"] = pools::gather(workers, &machines, "worker").into();
        pools::ensure_agent(&mut cluster, &machines);
        ask_where_snapshots_go(&mut cluster);
        cluster
    })
}

fn machine(key: &str, machine: &mut Table) -> Json {
    let role = machine.take("node_type").required();
    if !role.value.text().is_ok_and(|role| matches!(&*role, "master" | "worker")) {
        role.skip("the scripts make only a `master` or a `worker`, so this machine never was");
        machine.skip_rest("the machine has no role");
        return Json::Null;
    }
    // Older scripts name a size alone, such as `Extra-large`.
    let flavor =
        |size: &str| format!("{}{}", if size.contains('.') { "" } else { "standard." }, size.to_lowercase()).into();
    let mut pool = json!({
        "name": name(machine.whole.with(key)),
        "count": null,
        "flavor": machine.take("size").required().text(flavor),
    });
    let unknown = machine.take("boot_disk").table(|disk| {
        pool["image"] = disk.take("image_name").json();
        let sizes = ["root", "node_local", "ceph"].map(|part| disk.take(&format!("{part}_partition_size")));
        super::add(&mut pool, partitions(sizes).unwrap_or_else(|gap| json!({ "boot_volume": disk.whole.blank(gap) })));
        Json::Null
    });
    super::add(&mut pool, json!({ "boot_volume": unknown }));
    pool
}

fn partitions(sizes: [Input; 3]) -> Result<Json, Gap> {
    let [root, local, ceph] = sizes.map(|size| size.or(0).value.index());
    let (root, local, ceph) = (root?, local?, ceph?);
    // The last takes the rest, as the partition table needs a little of the disk.
    let mount = "/mnt/disks/node-local-storage";
    let local_part =
        (local > 0).then(|| json!({ "name": "local", "size": (ceph > 0).then_some(local), "mount": mount }));
    let ceph_part = (ceph > 0).then(|| json!({ "name": "ceph" }));
    Ok(json!({
        "boot_volume": { "size": root.saturating_add(local).saturating_add(ceph) },
        "partitions": (local > 0 || ceph > 0).then(|| json!({ "root": root, "extra": [local_part, ceph_part] })),
    }))
}
