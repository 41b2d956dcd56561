//! A cloud that misbehaves.

mod signals;

use itertools::Itertools;
use rke2w_testkit::doubles::openstack::Fault;
use rke2w_testkit::json::Fields;
use serde_json::json;

use crate::harness::{IMAGE, Inventory, scene};

/// The small cluster, with no twin and no part missing.
#[track_caller]
fn assert_exactly_one_cluster(made: &Inventory) {
    let counts = made.counts().into_iter().filter(|(kind, _)| *kind != "security_group_rules").collect_vec();
    let expected = [
        ("application_credentials", 1),
        ("floatingips", 1),
        ("keypairs", 0),
        ("loadbalancers", 0),
        ("networks", 1),
        ("ports", 4),
        ("routers", 1),
        ("security_groups", 2),
        ("server_groups", 1),
        ("servers", 2),
        ("subnets", 1),
        ("volumes", 4),
    ];
    assert_eq!(counts, expected);
    assert!(made["servers"].iter().all(|server| server["status"] == "ACTIVE"));
}

/// One `apply` builds the cluster in spite of the faults.
#[track_caller]
fn rides_out(faults: impl IntoIterator<Item = Fault>) {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    faults.into_iter().for_each(|fault| cloud.inject(fault));

    user.apply().succeeds();
    cloud.heal();
    assert_exactly_one_cluster(&api.snapshot().since(&before));
    user.has_nothing_to_do();
}

const CREATES: [&str; 11] = [
    "/application_credentials",
    "/networks",
    "/subnets",
    "/routers",
    "/security-groups",
    "/security-group-rules",
    "/ports",
    "/floatingips",
    "/os-server-groups",
    "/volumes",
    "/servers",
];

#[test]
fn a_create_that_takes_effect_but_answers_an_error_makes_no_duplicate() {
    let statuses = [500, 503, 504].into_iter().cycle();
    let creates = CREATES.into_iter().zip(statuses).map(|(path, status)| Fault::lose_reply("POST", path, status));
    rides_out(creates.chain([Fault::lose_reply("PUT", "/add_router_interface", 504)]));
}

#[test]
fn a_create_that_had_no_effect_is_sent_again() {
    let statuses = [429, 502, 503].into_iter().cycle();
    rides_out(CREATES.into_iter().zip(statuses).map(|(path, status)| Fault::refuse("POST", path, status)));
}

#[test]
fn ports_that_are_made_together_get_no_duplicates_whatever_comes_of_the_request() {
    let (cloud, api, user) = scene();
    user.edit(|cluster| cluster["agents"][0]["count"] = 4.into());
    // With no groups to wait for, all ports are asked for at once.
    user.edit(|cluster| cluster["security_groups"] = false.into());
    cloud.inject(Fault::refuse("POST", "/ports", 429));
    cloud.inject(Fault::lose_reply("POST", "/ports", 504).on_turns(2..=usize::MAX));

    user.apply().succeeds();
    let requests = cloud.take_requests();
    assert!(requests.iter().any(|it| it.status == 504 && it.body.list("ports").len() > 1));
    assert_eq!(api.inventory()["ports"].len(), 5 + 2, "one for each node, the router and the VIP");
    user.has_nothing_to_do();
}

#[test]
fn a_poll_that_fails_is_repeated() {
    let fail = |path| {
        [(2, 408), (3, 502), (4, 504), (5, 500)]
            .map(|(turn, status)| Fault::refuse("GET", path, status).on_turns(turn..=turn))
    };
    rides_out(["/servers/detail", "/volumes/detail"].into_iter().flat_map(fail));
}

#[test]
fn an_expired_token_is_renewed_once_for_all_callers() {
    let (cloud, _, user) = scene();
    cloud.inject(Fault::expire_tokens("POST", "/ports"));

    user.apply().succeeds();
    cloud.heal();
    assert_eq!(cloud.take_requests().iter().filter(|request| request.is_login()).count(), 2);
}

#[test]
fn a_server_in_error_shows_its_fault_and_the_next_apply_replaces_it() {
    let fault = "No valid host was found. There are not enough hosts available.";
    let (cloud, api, user) = scene();
    cloud.operate(|world| world.doomed_servers.insert("demo-server-1".into(), fault.into()));
    let before = api.inventory();

    user.apply().fails().says("demo-server-1").says(fault).says("run `rke2w apply` again").never_says("gave up");
    let left = api.inventory();
    let broken = left.named("servers", "demo-server-1");
    assert_eq!(broken["status"], "ERROR");
    assert_eq!(left.named("servers", "demo-pool-1")["status"], "ACTIVE");

    user.apply().succeeds();
    let made = api.inventory().since(&before);
    assert_exactly_one_cluster(&made);
    assert_ne!(made.named("servers", "demo-server-1").id(), broken.id());
}

#[test]
fn a_wait_ends_at_its_deadline_and_the_next_apply_goes_on() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| world.builds_hang = true);
    user.edit(|cluster| cluster["timeouts"]["cloud"] = "10s".into());
    let before = api.inventory();

    user.apply().fails().says("BUILD").says("10s");
    let waited_for = api.snapshot();

    cloud.operate(|world| world.builds_hang = false);
    user.edit(|cluster| cluster["timeouts"]["cloud"] = "2m".into());
    user.apply().succeeds();
    let after = api.snapshot();
    assert_exactly_one_cluster(&after.since(&before));
    assert!(waited_for.since(&after)["servers"].is_empty(), "a slow server was replaced");
}

#[test]
fn runs_that_keep_failing_hold_one_of_everything() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    cloud.inject(Fault::refuse("PUT", "/add_router_interface", 403).always());

    for _ in 0..3 {
        user.apply().fails().says("router");
    }
    cloud.heal();
    user.apply().succeeds();
    assert_exactly_one_cluster(&api.inventory().since(&before));
}

#[test]
fn a_floating_ip_that_cannot_be_attached_stays_the_only_one_and_is_released() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    let address = api.inventory()["floatingips"][0].id().to_owned();
    api.must("PUT", &format!("neutron/floatingips/{address}"), json!({ "floatingip": { "port_id": null } }));
    cloud.inject(Fault::refuse("PUT", "/floatingips/", 400).always());

    for _ in 0..3 {
        user.apply().fails().says("cannot move the floating IP");
    }
    assert_eq!(api.inventory()["floatingips"].iter().map(Fields::id).collect_vec(), [&address]);
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_delete_that_is_refused_after_a_lost_reply_gets_another_try() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    cloud.inject(Fault::lose_reply("DELETE", "/networks/", 504));
    cloud.inject(Fault::refuse("DELETE", "/networks/", 403).on_turns(2..=2));

    user.destroy().succeeds();
    cloud.heal();
    api.inventory().assert_same_as(&before);
}

#[test]
fn an_image_that_is_withdrawn_concerns_only_new_nodes() {
    let (cloud, api, user) = scene();
    let image = api.named("glance/images", "images", IMAGE);
    user.apply().succeeds();

    for change in [json!({ "name": "Withdrawn" }), json!({ "status": "deactivated" })] {
        cloud.operate(|world| world.update("images", image.id(), change));
        user.has_nothing_to_do();
    }
    user.edit(|cluster| cluster["agents"][0]["count"] = 2.into());
    user.plan().fails().says("the project has no image").says("hint:");
    cloud.operate(|world| world.add_image(IMAGE, "2026-09-17T08:00:00Z"));
    user.plan().succeeds().says("new nodes boot the current one");
}

#[test]
fn ports_get_their_address_pairs_from_a_neutron_that_drops_them_in_bulk() {
    for loses_the_reply in [false, true] {
        let (cloud, _, user) = scene();
        user.edit(|cluster| cluster["servers"][0]["count"] = 3.into());
        cloud.operate(|world| world.bulk_drops_pairs = true);
        if loses_the_reply {
            cloud.inject(Fault::lose_reply("POST", "/ports", 504).always());
        }
        user.apply().succeeds();
        let has_pairs = |port: &serde_json::Value| !port.list("allowed_address_pairs").is_empty();
        assert!(cloud.take_requests().iter().any(|it| it.body.list("ports").iter().any(has_pairs)));
        user.has_nothing_to_do();
    }
}

#[test]
fn a_machine_that_the_listing_leaves_out_is_not_taken_for_lost() {
    let (cloud, api, user) = scene();
    user.apply().succeeds();
    let built = api.inventory();

    cloud.operate(|world| world.unlisted_server = Some("demo-pool-1"));
    for outcome in [user.plan(), user.apply(), user.destroy()] {
        outcome.fails().says("which the cloud does not list").says("a part of the cloud may be down");
    }
    cloud.operate(|world| world.unlisted_server = None);
    api.inventory().assert_same_as(&built);
    user.has_nothing_to_do();
}

#[test]
fn a_deleted_port_that_is_still_listed_in_its_machine_does_not_fail_destroy() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    user.apply().succeeds();
    let id = api.inventory().port_of("demo-pool-1").id().to_owned();
    cloud.operate(|world| {
        world.late_port = world.rows("ports").iter().find(|port| port.id() == id).map(|port| (port.clone(), None));
    });

    user.destroy().succeeds();
    assert!(cloud.operate(|world| world.late_port.take()).is_some_and(|(_, end)| end.is_some()));
    api.inventory().assert_same_as(&before);
}
