//! Requests and operations that go wrong.

use rke2w_testkit::doubles::openstack::Fault;
use rke2w_testkit::json::merged;
use serde_json::json;

use super::{cluster, scene};

#[test]
fn lost_replies_and_passing_failures_make_no_duplicate() {
    let (cloud, user) = scene(1);
    let before = cloud.operate(|world| world.inventory());
    for path in ["/iam-role", "/api-key", "/private-network", "/rules", "/elastic-ip", "/block-storage", "/instance"] {
        cloud.inject(Fault::lose_reply("POST", path, 504));
    }
    cloud.inject(Fault::lose_reply("PUT", ":attach", 502));
    cloud.inject(Fault::lose_reply("PUT", ":start", 502));
    cloud.inject(Fault::refuse("GET", "/operation/", 500).on_turns(14..=14));
    cloud.operate(|world| world.failures.insert("attach-elastic-ip", "busy"));
    user.apply().succeeds();
    cloud.heal();
    user.has_nothing_to_do();
    cloud.operate(|world| {
        let counts = ["iam-role", "api-key", "private-network", "elastic-ip", "block-storage", "instance"];
        assert_eq!(counts.map(|collection| world.all(collection).len()), [2, 2, 1, 1, 1, 2]);
        assert!(world.failures.is_empty());
    });
    user.destroy().succeeds();
    assert_eq!(cloud.operate(|world| world.inventory()), before);
}

#[test]
fn a_failed_operation_is_reported_and_the_next_run_finishes() {
    let (cloud, user) = scene(1);
    cloud.operate(|world| world.failures.insert("attach-private-network", "incorrect"));
    user.apply().fails().says("incorrect: The double gave up");
    assert_eq!(cloud.operate(|world| world.first_boots.len()), 1, "an instance booted without its network");
    user.apply().succeeds();
    user.has_nothing_to_do();
    cloud.operate(|world| {
        assert_eq!(world.count("create-instance"), 2);
        assert!(world.first_boots.values().all(|(networks, _)| *networks == 1));
    });
}

#[test]
fn what_the_organization_lacks_is_told_before_anything_is_made() {
    let (cloud, user) = scene(3);
    cloud.operate(|world| world.quotas.extend([("instance", 3), ("elastic-ip", 0)]));
    user.apply().fails().says("over quota for instance: 4 needed").says("over quota for elastic-ip: 1 needed");
    for (flavor, words) in [("standard.mega", "is not enabled"), ("gpu3.small", "has no flavor `gpu3.small`")] {
        user.edit(|cluster| cluster["agents"][0]["flavor"] = json!(flavor));
        user.apply().fails().says(words);
    }
    cloud.operate(|world| world.quotas.clear());
    user.describe(&cluster(3));
    user.edit(|cluster| cluster["agents"][0]["count"] = 9.into());
    user.edit(|cluster| cluster["agents"][0]["placement"] = "apart".into());
    user.apply().fails().says("anti-affinity group: 9 needed").says("split the pool");
    user.describe(&merged(
        cluster(1),
        &json!({
            "load_balancers": { "ingress": { "health_check": { "interval": "2s" } } },
        }),
    ));
    user.apply().fails().says("an interval of 5 to 300 s");
    assert_eq!(cloud.take_writes(), [""; 0]);
}
