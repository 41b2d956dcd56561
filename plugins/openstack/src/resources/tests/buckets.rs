use rke2w_sdk::resources::{BucketAccess, BucketKeySpec};

use super::*;

const ACCOUNT: &str = "/swift/v1/AUTH_project";
const NAME: &str = "demo-snapshots-aaaaaaaaaaaa";
const ACCESS: &str = "rke2w-aaaaaaaaaaaa-snapshots-user";

fn named(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}

fn with_container(script: Script, objects: &[&str]) -> Script {
    script
        .on(&format!("GET {ACCOUNT}/{NAME}?format=json&limit=2"), 200, named(objects))
        .header("x-container-object-count", "0")
        .header("x-container-meta-rke2w-cluster", "aaaaaaaaaaaa")
        .header("x-container-meta-rke2w-key", "snapshots")
}

fn bucket(holds_objects: bool) -> Resource {
    let (endpoint, region, name) = ("https://cloud.test".into(), "us-east-1".into(), NAME.into());
    let detail = Detail::Bucket(BucketAccess { endpoint, region, name, holds_objects });
    Resource { detail, ..ready(NAME.into(), "snapshots", Spec::Bucket) }
}

#[test]
fn a_container_is_ours_by_its_metadata_and_full_by_its_listing() {
    let full_page = [&["a-aaaaaaaaaaaa"][..], &["b c"; 999]].concat();
    let script = Script::new()
        .on(&format!("GET {ACCOUNT}?format=json&limit=1000"), 200, named(&full_page))
        .on(&format!("GET {ACCOUNT}?format=json&limit=1000&marker=b%20c"), 200, named(&[NAME]))
        .on(&format!("GET {ACCOUNT}/a-aaaaaaaaaaaa?format=json&limit=2"), 200, named(&[]));
    let script = with_container(script, &["snapshot"]);
    assert_eq!(cluster(&script).list(Kind::Bucket).unwrap(), [bucket(true)]);
}

#[test]
fn the_copy_of_the_state_is_no_snapshot() {
    for (objects, is_full) in [(&["rke2w-state-a.age"][..], false), (&["rke2w-state-a.age", "z/snapshot"], true)] {
        let script = Script::new().on(&format!("GET {ACCOUNT}?format=json&limit=1000"), 200, named(&[NAME]));
        assert_eq!(cluster(&with_container(script, objects)).list(Kind::Bucket).unwrap(), [bucket(is_full)]);
    }
}

#[test]
fn a_container_is_made_with_its_mark_and_an_empty_body() {
    let script = with_container(Script::new().on(&format!("PUT {ACCOUNT}/{NAME}"), 201, json!("")), &[]);
    assert_eq!(cluster(&script).create("snapshots", Spec::Bucket).unwrap(), bucket(false));
    assert!(script.request(0).headers.contains(&("x-container-meta-rke2w-cluster".into(), "aaaaaaaaaaaa".into())));
    assert_eq!(script.request(0).body, Some(Vec::new()));
}

#[test]
fn a_401_is_a_refusal_while_keystone_accepts_the_token() {
    use ErrorKind::{Forbidden, Unauthorized};
    for (keystones, kind) in [(200, Forbidden), (403, Forbidden), (401, Unauthorized), (503, Unauthorized)] {
        let refusing = |script: Script, request: String| {
            script.on(&request, 401, json!("AccessDenied")).on(
                "GET /identity/auth/tokens?nocatalog",
                keystones,
                json!({}),
            )
        };
        let script = refusing(Script::new(), format!("GET {ACCOUNT}?format=json&limit=1000"));
        let script = refusing(script, format!("PUT {ACCOUNT}/{NAME}"));
        assert_eq!(cluster(&script).list(Kind::Bucket).unwrap_err().kind, kind);
        assert_eq!(cluster(&script).create("snapshots", Spec::Bucket).unwrap_err().kind, kind);
        assert!(script.request(1).headers.contains(&("x-subject-token".into(), "session-token".into())));
    }
}

#[test]
fn a_container_goes_with_its_objects_and_their_parts() {
    let script = Script::new()
        .on(&format!("GET {ACCOUNT}/{NAME}?format=json&limit=100"), 200, named(&["a b/c?"]))
        .on(&format!("DELETE {ACCOUNT}/{NAME}/a%20b/c%3F"), 404, json!(""))
        .on(&format!("GET {ACCOUNT}/{NAME}%2Bsegments?format=json&limit=100"), 200, named(&["part"]))
        .on(&format!("DELETE {ACCOUNT}/{NAME}%2Bsegments/part"), 204, json!(""))
        .on(&format!("DELETE {ACCOUNT}/{NAME}%2Bsegments"), 204, json!(""))
        .on(&format!("DELETE {ACCOUNT}/{NAME}"), 204, json!(""));
    assert_eq!(cluster(&script).delete(&bucket(true)), Ok(Deletion::Done));
}

#[test]
fn one_call_deletes_only_so_many_objects_and_none_outside() {
    let listing = |names| Script::new().on(&format!("GET {ACCOUNT}/{NAME}?format=json&limit=100"), 200, named(names));
    let delete = |script: Script, _| script.on(&format!("DELETE {ACCOUNT}/{NAME}/x"), 204, json!(""));
    let script = (0..100).fold(listing(&["x"; 100]), delete);
    assert_eq!(cluster(&script).delete(&bucket(true)).unwrap_err().kind, ErrorKind::InUse);
    assert_eq!(cluster(&listing(&["../other/x"])).delete(&bucket(true)).unwrap_err().kind, ErrorKind::Invalid);
}

#[test]
fn a_key_is_marked_by_its_id_and_its_secret_stays_out() {
    let blob = |access| json!({"access": access, "secret": "s3cret"}).to_string();
    let listed = json!({"credentials": [{"id": "1", "blob": blob("theirs")}, {"id": "2", "blob": blob(ACCESS)}]});
    let script = Script::new()
        .on("POST /identity/credentials", 403, json!({"error": {"message": "Not allowed: s3cret"}}))
        .on("POST /identity/credentials", 201, json!({}))
        .on("GET /identity/credentials?user_id=user&type=ec2", 200, listed.clone())
        .on("GET /identity/credentials?user_id=user&type=ec2", 200, listed)
        .on("DELETE /identity/credentials/2", 204, json!(""));
    let cluster = cluster(&script);
    let spec = |secret: &str| Spec::BucketKey(BucketKeySpec { secret: secret.into() });

    let error = cluster.create("snapshots", spec("s3cret")).unwrap_err();
    assert!(error.kind == ErrorKind::Forbidden && !error.message.contains("s3cret"), "{error:?}");
    let key = cluster.create("snapshots", spec("s3cret")).unwrap();
    assert_eq!(key, ready(ACCESS.into(), "snapshots", spec("")));
    let sent = json!({"type": "ec2", "user_id": "user", "project_id": "project", "blob": blob(ACCESS)});
    assert_eq!(script.body(1)["credential"], sent);
    assert_eq!(cluster.list(Kind::BucketKey).unwrap(), std::slice::from_ref(&key));
    assert_eq!(cluster.delete(&key), Ok(Deletion::Done));
}
