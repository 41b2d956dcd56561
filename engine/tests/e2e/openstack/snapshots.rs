//! The bucket for etcd's snapshots.

use crate::harness::{files_under, scene};

#[test]
fn destroy_keeps_a_bucket_that_holds_snapshots_until_told_otherwise() {
    let (cloud, _, user) = scene();
    user.apply().succeeds();
    let (bucket, (_, secret)) = cloud.operate(|world| (world.containers().remove(0), world.s3_keys().remove(0)));
    user.run("output --verbose").succeeds().says(&format!("s3://{bucket}/demo-")).never_says(&secret);
    cloud.operate(|world| (0..5).for_each(|round| world.put_object(&bucket, &format!("demo/etcd snapshot é{round}"))));

    user.destroy().succeeds().says(&format!("stay in the bucket {bucket}")).says("demo.destroyed");
    assert_eq!(cloud.operate(|world| (world.count_objects(&bucket), world.s3_keys().len())), (Some(5), 0));
    let purge = format!("--delete-snapshots={}", bucket.rsplit('-').next().unwrap());
    user.destroy().succeeds().says(&purge);

    user.run(&format!("destroy --machines-only --yes {purge}")).succeeds().says("with all snapshots in it");
    assert_eq!(cloud.operate(|world| world.containers()), [""; 0]);
    assert!(files_under(&user.folder()).keys().all(|path| !path.ends_with(".age")));
}

#[test]
fn a_login_that_may_not_use_the_store_gets_no_machine_until_the_file_does_without() {
    for is_about_keys in [true, false] {
        let (cloud, api, user) = scene();
        cloud.operate(|world| (world.s3_keys_forbidden, world.swift_forbidden) = (is_about_keys, !is_about_keys));
        user.apply().fails().says("etcd_snapshots.object_store: false");
        assert!(api.inventory()["servers"].is_empty());
        user.edit(|cluster| cluster["etcd_snapshots"] = serde_json::json!({ "object_store": false }));
        user.apply().succeeds();
        user.has_nothing_to_do();
        user.destroy().succeeds();
        assert_eq!(cloud.operate(|world| (world.containers().len(), world.s3_keys().len())), (0, 0));
    }
}

#[test]
fn only_its_id_deletes_the_snapshots_of_an_earlier_cluster() {
    let (cloud, _, user) = scene();
    let buckets = || cloud.operate(|world| world.containers());
    let purge = |bucket: &str| {
        user.run(&format!("destroy --machines-only --yes --delete-snapshots={}", bucket.rsplit('-').next().unwrap()))
    };
    user.apply().succeeds();
    let earlier = buckets().remove(0);
    cloud.operate(|world| world.put_object(&earlier, "demo/snapshot"));
    purge(&earlier).fails().says("has not been destroyed");
    user.destroy().succeeds();

    user.apply().succeeds();
    for _ in 0..2 {
        user.run("destroy --machines-only --yes --delete-snapshots").succeeds();
        assert_eq!(buckets(), [&*earlier]);
    }

    user.apply().succeeds();
    purge("0123456789ab").fails().says("choose from");
    purge(&earlier).succeeds().says("destroyed earlier");
    assert!(!buckets().contains(&earlier));
    user.has_nothing_to_do();
}
