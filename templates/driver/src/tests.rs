//! Tests the driver against scripted answers. `rke2w plugin test --live` tests it against the real cloud.

use rke2w_sdk::ErrorKind;
use rke2w_sdk::driver::{Deletion, LoginError, LoginSources};
use rke2w_sdk::resources::{InterfaceSpec, Owner, Status};
use rke2w_sdk::testing::Script;
use serde_json::{Value, json};

use crate::api::Api;
use crate::{interface, login, machine};

const URL: &str = "https://cloud.test";

fn sources() -> LoginSources {
    LoginSources {
        files: Vec::new(),
        variables: vec![("MY_CLOUD_URL".into(), URL.into()), ("MY_CLOUD_TOKEN".into(), "a-token".into())],
        cloud: None,
        region: None,
        default_region: None,
        default_endpoint: None,
    }
}

fn api(cloud: &Script) -> Api<'_> {
    Api::resume(cloud, &login::select(&sources()).unwrap().data).unwrap()
}

fn owner() -> Owner {
    Owner { cluster_id: "ours".into(), cluster_name: "demo".into() }
}

fn listed_machine(cluster: Option<&str>, state: &str) -> Value {
    json!({
        "id": "m1", "cluster": cluster, "key": "demo-server-1", "flavor": "small", "image": "i1",
        "interfaces": [], "tags": [], "metadata": {}, "state": state,
    })
}

#[test]
fn a_missing_token_is_asked_for() {
    let mut sources = sources();
    sources.variables.pop();
    assert!(matches!(login::select(&sources), Err(LoginError::NeedsSecret(_))));
}

#[test]
fn a_login_holds_only_in_its_own_region() {
    let log_in = |region: &str| {
        let cloud = Script::at(URL).on("GET /account", 200, json!({ "id": "a1", "name": "demo", "region": "north" }));
        let login = login::select(&LoginSources { region: Some(region.into()), ..sources() }).unwrap();
        login::authenticate(&cloud, login.data)
    };
    assert_eq!(log_in("north").unwrap().identity.project_id, "a1");
    assert_eq!(log_in("south").unwrap_err().kind, ErrorKind::Invalid);
}

#[test]
fn a_listing_has_every_page_and_only_the_clusters_own() {
    let foreign = [listed_machine(Some("theirs"), "running"), listed_machine(None, "running")];
    let cloud = Script::at(URL).on("GET /machines", 200, json!({ "items": foreign, "next": "2" })).on(
        "GET /machines?page=2",
        200,
        json!({ "items": [listed_machine(Some("ours"), "starting")] }),
    );
    let listed = machine::list(&api(&cloud), &owner()).unwrap();
    assert_eq!(listed.into_iter().map(|it| it.status).collect::<Vec<_>>(), [Status::Pending("starting".into())]);
}

#[test]
fn a_create_that_may_have_worked_says_so() {
    let spec = InterfaceSpec {
        network: "n1".into(),
        address: None,
        filtered: false,
        firewalls: Vec::new(),
        shared_addresses: Vec::new(),
    };
    for (status, kind) in [(504, ErrorKind::OutcomeUnknown), (402, ErrorKind::OverQuota), (429, ErrorKind::Throttled)] {
        let cloud = Script::at(URL).on("POST /interfaces", status, "");
        assert_eq!(interface::create(&api(&cloud), &owner(), "key", &spec).unwrap_err().kind, kind);
    }
}

#[test]
fn a_deletion_can_run_twice() {
    let cloud = Script::at(URL).on("DELETE /machines/m1", 202, "").on("DELETE /machines/m1", 404, "");
    assert_eq!(api(&cloud).delete(machine::PATH, "m1"), Ok(Deletion::Pending));
    assert_eq!(api(&cloud).delete(machine::PATH, "m1"), Ok(Deletion::Done));
}
