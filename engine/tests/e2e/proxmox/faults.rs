//! Tasks that fail, replies that are lost, and hosts that are down.

use rke2w_testkit::doubles::openstack::Fault;

use super::{Scene, from_template};

impl Scene {
    /// Of one server and one agent: two VMs, their disks and images, and a volume.
    #[track_caller]
    fn comes_out_whole(&self) {
        self.user.apply().succeeds();
        assert_eq!(self.made().len(), 7, "{:#?}", self.made());
        assert!(self.vm("demo-server-1").is_running && self.vm("demo-pool-1").is_running);
        self.user.has_nothing_to_do();
        self.destroy_leaves_nothing();
    }
}

#[test]
fn lost_replies_make_no_duplicate() {
    let scene = Scene::new(1);
    scene.user.edit(from_template);
    let lost = [("POST", "/content"), ("POST", "/upload"), ("POST", "/clone"), ("PUT", "/config"), ("POST", "/start")];
    for (method, path) in lost.into_iter().chain([("DELETE", "/qemu/"), ("DELETE", "/content/")]) {
        scene.cloud.inject(Fault::lose_reply(method, path, 596));
    }
    scene.cloud.inject(Fault::refuse("GET", "/tasks?", 595).on_turns(4..=6));
    scene.comes_out_whole();
    scene.cloud.heal();
}

#[test]
fn an_id_that_is_taken_at_the_last_moment_is_given_up() {
    let mut scene = Scene::new(1);
    scene.user.edit(|cluster| cluster["provider_options"]["vm_ids"] = "100-104".into());
    scene.cloud.operate(|world| {
        world.rivals = 2;
        world.revoked.push(("/vms/100", "VM.Audit"));
    });
    scene.user.apply().succeeds();
    let rivals: Vec<_> = scene.cloud.operate(|world| {
        world.vms.iter().filter(|(_, vm)| vm.get("name") == "rival").map(|(id, _)| format!("VM {id}")).collect()
    });
    assert_eq!(rivals.len(), 2);
    scene.before.extend(rivals);

    scene.user.edit(|cluster| cluster["agents"][0]["count"] = 2.into());
    scene.user.apply().fails().says("no VM ID from 100 to 104 is free");
    scene.user.edit(|cluster| cluster["agents"][0]["count"] = 1.into());
    scene.comes_out_whole();
}

fn a_task_fails(kind: &'static str, prepare: fn(&mut serde_json::Value)) {
    let scene = Scene::new(1);
    scene.user.edit(prepare);
    scene.cloud.operate(|world| world.doomed_tasks.push((kind, "No space left on device")));
    scene.user.apply().fails().says(&format!("the task {kind}")).says("No space left on device");
    scene.comes_out_whole();
}

#[test]
fn a_failed_upload_is_reported_and_repaired() {
    a_task_fails("imgcopy", |_| {});
}

#[test]
fn a_failed_clone_is_reported_and_repaired() {
    a_task_fails("qmclone", from_template);
}

#[test]
fn a_failed_import_is_reported_and_repaired() {
    a_task_fails("qmconfig", |_| {});
}

#[test]
fn a_failed_start_is_reported_and_repaired() {
    a_task_fails("qmstart", |_| {});
}

#[test]
fn a_task_that_met_a_lock_is_tried_again() {
    let scene = Scene::new(1);
    let words = "can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout";
    scene
        .cloud
        .operate(|world| world.doomed_tasks = ["qmcreate", "qmconfig", "qmdestroy"].map(|it| (it, words)).into());
    scene.comes_out_whole();
    assert!(scene.cloud.operate(|world| world.doomed_tasks.is_empty()));
}

#[test]
fn destroy_finds_what_any_step_left() {
    for (method, path) in [("POST", "/clone"), ("PUT", "/config"), ("POST", "/start")] {
        let scene = Scene::new(1);
        scene.user.edit(from_template);
        scene.cloud.inject(Fault::refuse(method, path, 403).always());
        scene.user.apply().fails();
        scene.cloud.heal();
        assert!(scene.made().len() >= 3);
        scene.destroy_leaves_nothing();
    }
}

#[test]
fn what_is_on_a_host_that_is_down_is_not_gone() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(1);
    user.apply().succeeds();
    let set_online = |is_online| cloud.operate(|world| world.hosts.get_mut("pve1").unwrap().is_online = is_online);
    set_online(false);
    let steps = user.steps();
    assert!(steps.len() == 3 && steps.iter().all(|step| step["action"] == "await"), "{steps:#?}");
    user.edit(|cluster| cluster["timeouts"]["cloud"] = "1s".into());
    user.destroy().fails().says("its host pve1 is down");

    set_online(true);
    user.edit(|cluster| cluster["timeouts"]["cloud"] = "3m".into());
    cloud.operate(|world| world.node("demo-pool-1").1.config.insert("protection".into(), "1".into()));
    user.destroy().fails().says("is protected");
    assert!(scene.vm("demo-pool-1").is_running);
    cloud.operate(|world| world.node("demo-pool-1").1.config.remove("protection"));
    scene.destroy_leaves_nothing();
}
