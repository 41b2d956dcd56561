//! A state in a bucket, and its way there and back.

use rke2w_testkit::doubles::openstack::Listener;
use serde_json::{Value, json};

use super::s3::Condition;
use super::*;

const IN_BUCKET: [&str; 2] = ["team/demo.age", "team/demo.age.previous"];

fn keep_in(user: &User, state: Value) {
    user.edit(|cluster| cluster["state"] = state);
}

#[test]
fn two_people_share_a_cluster_over_tls() {
    let (cloud, s3, (key, _)) = (Double::start(), S3::on(Listener::with_tls(), Condition::Honoured), age_key());
    let [first, second] = [(); 2].map(|()| {
        let user = teammate(&cloud, &s3, &key);
        user.write("ca.pem", s3.listener.authority.as_ref().unwrap());
        user.edit(|cluster| cluster["state"]["s3"]["ca_file"] = "ca.pem".into());
        user
    });
    s3.bucket().loses_reply = Some("PUT team/demo.age");
    first.run("apply --machines-only --yes -v").succeeds().never_says(s3::SECRET).never_says(&key);
    assert_eq!(s3.keys(), IN_BUCKET);
    assert!(s3.bucket().objects.values().all(|object| object.starts_with(b"age-encryption.org/v1")));
    assert_eq!(local_files(&first), ["demo.lock", "demo.moved"]);
    assert!(files_under(&first.home()).is_empty(), "a key in the environment needs no file");

    second.has_nothing_to_do();
    second.destroy().succeeds();
    assert_eq!((s3.keys(), servers(&cloud), local_files(&second)), (vec![], 0, vec!["demo.lock".into()]));
}

#[test]
fn a_bucket_that_cannot_be_read_is_never_taken_for_an_empty_one() {
    let (cloud, s3) = (Double::start(), S3::start(Condition::Honoured));
    let mistakes = [
        ("bucket", json!("stats"), "404 Not Found (NoSuchBucket)"),
        ("region", json!("dc3-a"), "403 Forbidden (SignatureDoesNotMatch)"),
        ("access_key", json!("clé\nkey"), "unusual character"),
        ("access_secret", json!({ "env": "UNSET" }), "the variable UNSET is empty"),
        ("access_secret", json!(null), "access_secret"),
        ("path_style", json!(false), "cannot be named in the host"),
    ];
    for (key, value, words) in mistakes {
        let user = teammate(&cloud, &s3, &age_key().0);
        user.edit(|cluster| cluster["state"]["s3"][key] = value);
        user.plan().fails().says(words);
    }
}

#[test]
fn a_file_that_names_the_wrong_place_builds_no_second_cluster() {
    let (cloud, s3, (key, _)) = (Double::start(), S3::start(Condition::Honoured), age_key());
    let (user, colleague) = (teammate(&cloud, &s3, &key), teammate(&cloud, &s3, &key));
    keep_in(&user, Value::Null);
    user.apply().succeeds();
    let state = std::fs::read(user.folder().join(STATE)).unwrap();
    user.run("state move").fails().says("change `state` in cluster.yaml first");

    keep_in(&user, s3.setting());
    user.apply().fails().says("rke2w state move");
    user.run("state move").succeeds().says("s3://states/team/demo.age now");
    assert_eq!(s3.keys(), IN_BUCKET);
    assert_eq!(local_files(&user), ["demo.lock", "demo.moved"]);

    // A copy from before the move.
    std::fs::write(user.folder().join(STATE), &state).unwrap();
    user.apply().fails().says("there are two states");
    std::fs::remove_file(user.folder().join(STATE)).unwrap();

    std::fs::copy(user.folder().join("cluster.yaml"), user.folder().join("old.yaml")).unwrap();
    user.edit(|cluster| cluster["state"]["s3"]["folder"] = "other".into());
    user.apply().fails().says("the state is kept in s3://states/team");
    keep_in(&user, Value::Null);
    user.apply().fails().says("the state is kept in s3://states/team");

    user.run("state move --from old.yaml").succeeds();
    assert_eq!(s3.keys(), ["team/demo.moved"]);
    assert_eq!(std::fs::read(user.folder().join(STATE)).unwrap(), state);
    colleague.apply().fails().says("the state is kept in");
    user.has_nothing_to_do();
    assert_eq!(servers(&cloud), 2);
}

#[test]
fn a_move_that_is_cut_off_at_any_write_leaves_one_place_in_use_at_most() {
    let (cloud, s3, (key, _)) = (Double::start(), S3::start(Condition::Honoured), age_key());
    let at_old_place = teammate(&cloud, &s3, &key);
    at_old_place.apply().succeeds();
    let mut before = s3.bucket().objects.clone();
    before.insert("team/demo.destroyed/0123456789ab.age".into(), before["team/demo.age.previous"].clone());
    let moved = before.iter().map(|(key, object)| (key.replace("team/", "new/"), object.clone()));
    let moved: std::collections::BTreeMap<_, _> = moved.collect();

    for changes in 0.. {
        let mover = teammate(&cloud, &s3, &key);
        std::fs::copy(mover.folder().join("cluster.yaml"), mover.folder().join("old.yaml")).unwrap();
        mover.edit(|cluster| cluster["state"]["s3"]["folder"] = "new".into());
        s3.bucket().objects = before.clone();
        s3.bucket().changes_left = Some(changes);
        let first = mover.run("state move --from old.yaml");
        s3.bucket().changes_left = None;

        let is_in_use = |folder: &str| {
            let has = |name: &str| s3.keys().contains(&format!("{folder}/demo.{name}"));
            has("age") && !has("moved")
        };
        assert!(!(is_in_use("team") && is_in_use("new")), "after {changes}: {:?}", s3.keys());
        mover.run("state move --from old.yaml").succeeds();
        let mut after = s3.bucket().objects.clone();
        after.retain(|key, _| !key.contains(".probe-"));
        assert!(after.remove("team/demo.moved").is_some() && after == moved, "after {changes}: {:?}", after.keys());
        if first.code == Some(0) && !first.stderr.contains("may still be held") {
            println!("cut off at {changes} writes");
            break;
        }
    }
    at_old_place.apply().fails().says("the state is kept in s3://states/new");
}

#[test]
fn a_move_between_two_names_of_one_bucket_deletes_nothing() {
    let (cloud, s3) = (Double::start(), S3::start(Condition::Honoured));
    let (user, alias) = (teammate(&cloud, &s3, &age_key().0), s3.under_another_name());
    user.apply().succeeds();
    std::fs::copy(user.folder().join("cluster.yaml"), user.folder().join("old.yaml")).unwrap();
    keep_in(&user, alias.setting());
    user.run("state move --from old.yaml").fails().says("the state is already in");
    assert_eq!(s3.keys(), IN_BUCKET);
    user.has_nothing_to_do();
}
