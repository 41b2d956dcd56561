//! Storages and hosts that are unavailable while a cluster is destroyed.

use super::{Scene, from_template};

#[test]
fn destroy_fails_and_keeps_the_state_while_a_storage_of_the_clusters_is_down() {
    // These hold the server's volume, the boot disks and the cloud-init images.
    for storage in ["nas", "ceph", "local"] {
        let scene @ Scene { cloud, user, .. } = &Scene::new(1);
        user.edit(from_template);
        user.apply().succeeds();

        // At first only a request to the storage shows the failure, and later the inventory does.
        cloud.operate(|world| world.fail_storage(storage));
        user.destroy().fails().says(&format!("storage '{storage}' is not online"));
        cloud.operate(|_| ());
        user.destroy().fails().says(&format!("the storage `{storage}` of pve1 is not available"));
        assert!(scene.vm("demo-server-1").is_running);

        cloud.operate(|world| world.repair_storages());
        scene.destroy_leaves_nothing();
    }
}

#[test]
fn a_host_or_storage_that_the_cluster_does_not_use_blocks_nothing() {
    let scene @ Scene { cloud, user, .. } = &Scene::new(1);
    user.apply().succeeds();
    cloud.operate(|world| {
        world.hosts.get_mut("pve3").unwrap().is_online = false;
        world.fail_storage("nas");
    });
    // The storage's statistics expire.
    cloud.operate(|_| ());
    user.has_nothing_to_do();
    scene.destroy_leaves_nothing();
}
