use rke2w_sdk::resources::{Rebuild, Refit};

use super::*;

const SERVER: &str = "GET /compute/servers/s";
const ACTION: &str = "POST /compute/servers/s/action";
const FLAVOR: &str = "GET /compute/flavors/f";
const FORGET: &str = "DELETE /compute/servers/s/metadata/rke2w.resize";
const VOLUME: &str = "GET /volume/volumes/v";
const EXTEND: &str = "POST /volume/volumes/v/action";
const NOTE: &str = "POST /volume/volumes/v/metadata";

fn server(status: &str, flavor: &str, metadata: Value) -> Value {
    let task = ["RESIZE", "REBUILD"].contains(&status).then_some("busy");
    json!({"server": {
        "id": "s", "status": status, "OS-EXT-STS:task_state": task, "metadata": metadata, "image": "",
        "flavor": {"original_name": flavor}, "fault": {"message": "No valid host"}, "tags": ["rke2w-aaaaaaaaaaaa"],
        "os-extended-volumes:volumes_attached": [
            {"id": "data", "delete_on_termination": false}, {"id": "v", "delete_on_termination": true},
        ],
    }})
}

fn large() -> Value {
    json!({"flavor": {"name": "large"}})
}

fn volume(status: &str, size: u32, asked: u32) -> Value {
    let metadata = json!({"rke2w.cluster": "aaaaaaaaaaaa", "rke2w.key": "data", "rke2w.resize": asked.to_string()});
    json!({"volume": {"id": "v", "status": status, "size": size, "bootable": "true", "metadata": metadata}})
}

fn step(script: &Script, refit: &Refit) -> Result<bool> {
    refit_machine(&script.api(), "s", refit, "mark")
}

fn rebuild() -> Refit {
    Refit::Rebuild(Rebuild { image: "image".into(), user_data: b"key".into() })
}

fn microversion(script: &Script, index: usize) -> String {
    script.request(index).headers.into_iter().find(|(name, _)| name == "openstack-api-version").unwrap().1
}

fn sized(size_gib: u32) -> Spec {
    Spec::Volume(VolumeSpec { size_gib, volume_type: None, zone: None })
}

fn listed_status(mut volume: Value) -> Status {
    let listing = "GET /volume/volumes/detail?metadata=%7B%22rke2w.cluster%22%3A%22aaaaaaaaaaaa%22%7D";
    let script = Script::new().on(listing, 200, json!({"volumes": [volume["volume"].take()]}));
    cluster(&script).list(Kind::Volume).unwrap().remove(0).status
}

#[test]
fn a_resize_is_over_once_it_is_confirmed() {
    let noted = || json!({"rke2w.resize": "f"});
    let script = Script::new()
        .on(SERVER, 200, server("ACTIVE", "small", json!({})))
        .on(FLAVOR, 200, large())
        .on(ACTION, 202, json!(""))
        .on("POST /compute/servers/s/metadata", 200, json!({}))
        .on(SERVER, 200, server("RESIZE", "large", noted()))
        .on(SERVER, 200, server("VERIFY_RESIZE", "large", noted()))
        .on(ACTION, 204, json!(""))
        .on(SERVER, 200, server("VERIFY_RESIZE", "large", noted()))
        .on(ACTION, 400, json!({"badRequest": {"message": "Instance has not been resized."}}))
        .on(SERVER, 200, server("ACTIVE", "large", noted()))
        .on(FLAVOR, 200, large())
        .on(FORGET, 204, json!(""));
    let answers = [(); 5].map(|()| step(&script, &Refit::Resize("f".into())).unwrap());
    assert_eq!(answers, [false, false, false, false, true]);
    assert_eq!(script.body(2), json!({"resize": {"flavorRef": "f"}}));
    assert_eq!(script.body(3), json!({"metadata": noted()}));
    assert_eq!(script.body(6), json!({"confirmResize": null}));
}

#[test]
fn a_resize_that_fell_back_fails_and_is_forgotten() {
    let script = Script::new()
        .on(SERVER, 200, server("ACTIVE", "small", json!({"rke2w.resize": "f"})))
        .on(FLAVOR, 200, large())
        .on(FORGET, 204, json!(""));
    let error = step(&script, &Refit::Resize("f".into())).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert_eq!(error.message, "cannot resize the server s: Nova gave up on large, and left it on its old flavor");
}

#[test]
fn a_refused_resize_leaves_no_note() {
    let script = Script::new().on(SERVER, 200, server("ACTIVE", "small", json!({}))).on(FLAVOR, 200, large()).on(
        ACTION,
        403,
        json!({"forbidden": {"message": "Quota exceeded for cores"}}),
    );
    assert_eq!(step(&script, &Refit::Resize("f".into())).unwrap_err().kind, ErrorKind::OverQuota);
}

#[test]
fn a_rebuild_keeps_the_metadata_and_is_begun_once() {
    let metadata = |mark| json!({"rke2w.key": "demo-server-1", "team": "a", "rke2w.rebuild": mark});
    let script = Script::new()
        .on(SERVER, 200, server("ACTIVE", "small", metadata("earlier")))
        .on(ACTION, 504, json!(""))
        .on(SERVER, 200, server("REBUILD", "small", metadata("mark")))
        .on(SERVER, 200, server("ACTIVE", "small", metadata("mark")));
    assert_eq!(step(&script, &rebuild()).unwrap_err().kind, ErrorKind::Transient);
    assert_eq!([step(&script, &rebuild()), step(&script, &rebuild())], [Ok(false), Ok(true)]);
    assert_eq!(
        script.body(1),
        json!({"rebuild": {"imageRef": "image", "user_data": "a2V5", "metadata": metadata("mark")}})
    );
}

#[test]
fn only_a_boot_volume_needs_a_recent_nova() {
    let mut on_disk = server("ACTIVE", "small", json!({}));
    on_disk["server"]["image"] = json!({"id": "old"});
    let script = Script::new()
        .on(SERVER, 200, on_disk)
        .on(ACTION, 202, json!({}))
        .on(SERVER, 200, server("ACTIVE", "small", json!({})))
        .on(ACTION, 406, json!({"computeFault": {"message": "Version 2.93 is not supported by the API."}}));
    assert_eq!(step(&script, &rebuild()), Ok(false));
    let error = step(&script, &rebuild()).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert_eq!(error.hint.unwrap(), "this needs a newer OpenStack than the cloud runs");
    assert_eq!([microversion(&script, 1), microversion(&script, 3)], ["compute 2.67", "compute 2.93"]);
}

#[test]
fn a_refit_that_ends_in_error_tells_the_fault() {
    for refit in [rebuild(), Refit::Resize("f".into())] {
        let script = Script::new().on(SERVER, 200, server("ERROR", "large", json!({"rke2w.rebuild": "mark"})));
        assert!(step(&script, &refit).unwrap_err().message.ends_with("it is in ERROR: No valid host"));
    }
}

#[test]
fn an_update_neither_shows_nor_drops_the_notes() {
    let notes = json!({"rke2w.rebuild": "mark", "rke2w.resize": "f"});
    let script = Script::new().on(SERVER, 200, server("ACTIVE", "small", notes)).on(
        "PUT /compute/servers/s/metadata",
        200,
        json!({}),
    );
    let current = ready("s".into(), "demo-server-1", Spec::Machine(machine_spec()));
    let updated = cluster(&script).update(current, Spec::Machine(machine_spec())).unwrap();
    let sent = &script.body(1)["metadata"];
    assert_eq!([&sent["rke2w.rebuild"], &sent["rke2w.resize"]], ["mark", "f"]);
    assert!(matches!(updated.spec, Spec::Machine(spec) if spec.metadata.is_empty()));
}

#[test]
fn a_boot_volume_grows_while_attached() {
    let active = || server("ACTIVE", "small", json!({}));
    let script = Script::new()
        .on(SERVER, 200, active())
        .on(VOLUME, 200, volume("in-use", 6, 6))
        .on(EXTEND, 202, json!(""))
        .on(NOTE, 200, json!({}))
        .on(SERVER, 200, active())
        .on(VOLUME, 200, volume("extending", 6, 9))
        .on(SERVER, 200, active())
        .on(VOLUME, 200, volume("in-use", 9, 9));
    assert_eq!([(); 3].map(|()| step(&script, &Refit::GrowBootVolume(9)).unwrap()), [false, false, true]);
    assert_eq!(script.body(2), json!({"os-extend": {"new_size": 9}}));
    assert_eq!(microversion(&script, 2), "volume 3.42");
    assert_eq!(script.body(3), json!({"metadata": {"rke2w.resize": "9"}}));
}

#[test]
fn a_volume_is_not_ready_until_it_has_grown_and_never_failed_for_that() {
    let script =
        Script::new().on(VOLUME, 200, volume("in-use", 8, 8)).on(EXTEND, 202, json!("")).on(NOTE, 200, json!({}));
    let growing = cluster(&script).update(ready("v".into(), "data", sized(8)), sized(9)).unwrap();
    assert_eq!(growing.status, Status::Pending("extending".into()));
    assert_eq!(listed_status(volume("extending", 8, 9)), growing.status);
    assert_eq!(listed_status(volume("in-use", 9, 9)), Status::Ready);
    assert_eq!(listed_status(volume("in-use", 8, 9)), Status::Incomplete);
    assert_eq!(listed_status(volume("error_extending", 8, 9)), Status::Incomplete);
    assert_eq!(listed_status(volume("error_extending", 8, 8)), Status::Ready);
}

#[test]
fn a_volume_that_did_not_grow_says_so_and_is_not_asked_again() {
    for (status, words) in [("in-use", "Cinder left it at 8 GiB"), ("error_extending", "in error_extending")] {
        let script = Script::new().on(VOLUME, 200, volume(status, 8, 9)).on(NOTE, 200, json!({}));
        let error = cluster(&script).update(ready("v".into(), "data", sized(8)), sized(9)).unwrap_err();
        assert!(error.kind == ErrorKind::Invalid && error.message.ends_with(words), "{error:?}");
        assert_eq!(script.body(1), json!({"metadata": {"rke2w.resize": "8"}}));
    }
}

#[test]
fn a_volume_does_not_shrink() {
    let script = Script::new().on(VOLUME, 200, volume("in-use", 8, 8));
    let error = cluster(&script).update(ready("v".into(), "data", sized(8)), sized(7)).unwrap_err();
    assert_eq!(error.message, "cannot shrink the volume demo-data, which has 8 GiB");
}
