//! An older Proxmox.

use super::{Scene, from_template};

#[test]
fn what_a_version_lacks_is_named_before_anything_is_made() {
    let Scene { cloud, user, .. } = Scene::new(1);
    cloud.operate(|world| world.version = (8, 2));
    user.apply().fails().says("Proxmox VE 8.2 lacks storage for cloud images").says("make a template");
    user.edit(from_template);
    cloud.operate(|world| world.version = (7, 4));
    user.apply().fails().says("Proxmox VE 7.4 lacks");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn version_8_builds_from_a_template_and_its_refusals_keep_their_reason() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(1);
    user.edit(from_template);
    cloud.operate(|world| world.version = (8, 2));
    user.apply().succeeds();
    user.has_nothing_to_do();

    cloud.operate(|world| world.fail_storage("nas"));
    user.plan().fails().says("storage 'nas' is not online");
    cloud.operate(|world| world.repair_storages());
    scene.destroy_leaves_nothing();
}
