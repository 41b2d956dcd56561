//! Refusals of the OpenStack double that a correct driver never meets, so that no other test would
//! miss them.

use reqwest::blocking::Client;
use rke2w_testkit::doubles::openstack::Double;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{Api, IMAGE, Login};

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

fn flavor(api: &Api, name: &str) -> Value {
    api.named("nova/flavors/detail", "flavors", name)["id"].take()
}

/// The path of a running server with a boot volume, and the image on that.
fn server(api: &Api) -> (String, Value) {
    let image = api.named("glance/images", "images", IMAGE)["id"].take();
    let root = json!({ "boot_index": 0, "source_type": "image", "uuid": image, "destination_type": "volume", "volume_size": 6 });
    let server = json!({
        "name": "one", "networks": "none", "flavorRef": flavor(api, "a1-ram2-disk0"), "block_device_mapping_v2": [root],
    });
    let server = api.create("nova/servers", "server", server);
    api.inventory();
    (format!("nova/servers/{}", server.id()), image)
}

#[test]
fn a_resize_waits_for_its_confirmation_or_falls_back_without_a_word() {
    let cloud = Double::start();
    let api = Api::new(&Login::to(&cloud, "demo"));
    let (path, _) = server(&api);
    let act = |body| api.send("POST", &format!("{path}/action"), body).0;
    let resize = |name| act(json!({ "resize": { "flavorRef": flavor(&api, name) } }));
    let confirm = || act(json!({ "confirmResize": null }));
    let seen = || {
        let server = &api.inventory()["servers"][0];
        format!("{} {}", server.text("status"), server["flavor"].text("original_name"))
    };
    assert_eq!([resize("a1-ram2-disk0"), confirm()], [400, 409]);

    cloud.operate(|world| world.is_full = true);
    assert_eq!([resize("a2-ram4-disk0"), resize("a2-ram4-disk0")], [202, 409]);
    assert_eq!(seen(), "ACTIVE a1-ram2-disk0");

    cloud.operate(|world| world.is_full = false);
    assert_eq!(resize("a2-ram4-disk0"), 202);
    assert_eq!(seen(), "VERIFY_RESIZE a2-ram4-disk0");
    assert_eq!([confirm(), confirm()], [204, 400]);
    api.snapshot();
    assert_eq!(seen(), "ACTIVE a2-ram4-disk0");

    cloud.operate(|world| world.set_quota("demo", "cores", 3));
    assert_eq!(resize("a4-ram8-disk0"), 403);
}

#[test]
fn a_boot_volume_is_wiped_and_grown_only_by_recent_microversions() {
    let cloud = Double::start();
    let api = Api::new(&Login::to(&cloud, "demo"));
    let (path, image) = server(&api);
    let rebuild = |version| {
        let body = json!({ "rebuild": { "imageRef": image } });
        let (status, _) = api.send_as(Some(version), "POST", &format!("{path}/action"), body);
        api.inventory();
        (status, cloud.operate(|world| world.rows("servers")[0].number("_fresh_disks")))
    };
    assert_eq!([rebuild("compute 2.92"), rebuild("compute 2.93")], [(202, 0), (202, 1)]);

    let action = format!("cinder/volumes/{}/action", api.inventory()["volumes"][0].id());
    let extend =
        |version, size| api.send_as(Some(version), "POST", &action, json!({ "os-extend": { "new_size": size } })).0;
    assert_eq!([extend("volume 3.41", 9), extend("volume 3.42", 6), extend("volume 3.42", 9)], [400, 400, 202]);
    api.snapshot();
    let volume = &api.inventory()["volumes"][0];
    assert_eq!((volume.text("status"), volume.number("size")), ("in-use", 9));
}
