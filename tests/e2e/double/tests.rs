//! Refusals that a correct driver never meets, so that no other test would miss them.

use reqwest::blocking::Client;
use serde_json::json;

use super::Double;
use crate::harness::{Api, Login};
use crate::json::Fields;

#[test]
fn a_container_stays_while_it_holds_an_object() {
    let cloud = Double::start();
    let api = Api::new(&Login::to(&cloud, "demo"));
    let client = Client::builder().no_proxy().build().unwrap();
    let status = |method: &str, path: &str| {
        let url = format!("{}/object/v1/AUTH_{}/{path}", cloud.url, api.project_id);
        client.request(method.parse().unwrap(), url).header("x-auth-token", &api.token).send().unwrap().status()
    };
    assert_eq!(status("PUT", "box"), 201);
    cloud.operate(|world| world.put_object("box", "a b/c+d"));
    assert_eq!(status("DELETE", "box"), 409);
    assert_eq!(cloud.operate(|world| world.count_objects("box")), Some(1));
    assert_eq!([status("DELETE", "box/a%20b/c+d"), status("DELETE", "box")], [204, 204]);
    assert!(cloud.operate(|world| world.containers().is_empty()));
}

#[test]
fn an_access_key_id_is_taken_for_all_users() {
    let cloud = Double::start();
    let create = |account: &str| {
        let api = Api::new(&Login::to(&cloud, account));
        let user = cloud.operate(|world| world.find("users", "name", account)).unwrap();
        let blob = json!({ "access": "key", "secret": account }).to_string();
        let credential = json!({ "type": "ec2", "user_id": user.id(), "project_id": api.project_id, "blob": blob });
        api.send("POST", "keystone/credentials", json!({ "credential": credential })).0
    };
    assert_eq!([create("demo"), create("tight")], [201, 409]);
    assert_eq!(cloud.operate(|world| world.s3_keys()), [("key".into(), "demo".into())]);
}
