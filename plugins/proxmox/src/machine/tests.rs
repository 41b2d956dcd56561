use rke2w_sdk::driver::Deletion;
use rke2w_sdk::resources::{Detail, Refit};
use serde_json::{Value, json};

use super::*;
use crate::testing::{api, inventory, owner, script};

const TASKS: &str = "GET /nodes/h/tasks?source=all&limit=200";
const SEED: &str = "isos:iso/rke2w.abc.demo-1.iso";

fn listed(status: Status, detail: Detail) -> Resource {
    Resource { detail, ..Machine { key: "demo-1".into(), seed: None, vm: None, status }.resource("abc") }
}

/// The survey of a stopped VM with one drive, while the storages `isos` and `disks` are unavailable.
fn during_an_outage(drive: &str) -> [(&'static str, Value); 5] {
    let guest = json!({ "type": "qemu", "node": "h", "vmid": 100, "tags": "rke2w.abc.demo-1.100" });
    let all = inventory(&[("isos", "iso", false), ("disks", "images", false)], &[guest]);
    [
        all.clone(),
        (TASKS, json!([])),
        all,
        ("GET /nodes/h/qemu/100/config?current=1", json!({ "scsi0": drive })),
        ("GET /nodes/h/qemu/100/status/current", json!({ "status": "stopped" })),
    ]
}

#[test]
fn a_vm_stays_while_a_storage_of_its_own_is_unavailable() {
    for drive in ["disks:vm-100-disk-0", "disks:vm-999999999-rke2w-abc-demo-1-rke2", SEED] {
        let script = script(during_an_outage(drive));
        let error = delete(&api(&script), &owner(), &listed(Status::Ready, Detail::None)).unwrap_err();
        assert!(error.message.contains("s` of h is not available"), "{drive}: {error:?}");
    }
}

#[test]
fn other_storages_do_not_hold_a_vm_back_but_a_disk_that_stays_is_reported() {
    let destroy = |outcome: &str| {
        let script = script(during_an_outage("isos:iso/installer.iso,media=cdrom").into_iter().chain([
            ("DELETE /nodes/h/qemu/100?purge=1", json!("UPID:h")),
            ("GET /nodes/h/tasks/UPID%3Ah/status", json!({ "type": "qmdestroy", "exitstatus": outcome })),
        ]));
        delete(&api(&script), &owner(), &listed(Status::Ready, Detail::None))
    };
    assert_eq!(destroy("OK"), Ok(Deletion::Done));
    assert!(destroy("WARNINGS: 1").unwrap_err().message.contains("may have left a disk"));
}

#[test]
fn a_seed_on_an_unavailable_storage_is_not_gone() {
    let machine = list(&api(&script(during_an_outage(SEED))), &owner()).unwrap().remove(0);
    assert!(matches!(machine.status, Status::Pending(_)) && machine.detail == Detail::HoldsUserData, "{machine:?}");
    assert!(refit(&api(&script(during_an_outage(SEED))), &machine.id, &Refit::DiscardUserData).is_err());

    let no_vm = inventory(&[("isos", "iso", false)], &[]);
    let script = script([no_vm.clone(), (TASKS, json!([])), no_vm]);
    let error = delete(&api(&script), &owner(), &listed(Status::Incomplete, Detail::HoldsUserData)).unwrap_err();
    assert!(error.message.contains("`isos` of h is not available"), "{error:?}");
}

#[test]
fn a_running_clone_of_a_token_is_waited_for() {
    let status = |user: &str| {
        let all = inventory(&[("isos", "iso", true)], &[]);
        let script = script([
            all.clone(),
            (TASKS, json!([{ "type": "qmclone", "id": 9000, "user": user, "starttime": 5, "status": "RUNNING" }])),
            ("GET /nodes/h/storage/isos/content?content=iso", json!([{ "volid": SEED, "ctime": 1 }])),
            all,
        ]);
        list(&api(&script), &owner()).unwrap().remove(0).status
    };
    assert_eq!(status("a@pve!cli"), Status::Pending("a task qmclone".into()));
    assert_eq!(status("a@pve2!cli"), Status::Incomplete);
}
