//! The ways to log in.

use std::fs;

use rke2w_testkit::doubles::exoscale::{KEY, SECRET, ZONE};
use rke2w_testkit::doubles::openstack::Fault;
use rke2w_testkit::json::Fields;
use serde_json::json;

use super::scene;
use crate::input::leaks::Search;

#[test]
fn each_file_logs_in_as_windows_saves_it() {
    let (_cloud, mut user) = scene(1);
    user.unset("EXOSCALE_API_KEY");
    user.unset("EXOSCALE_API_SECRET");
    user.plan().fails().says("there is no login for Exoscale");

    let toml = format!(
        "\u{feff}[[accounts]]\r\nname = 'acme'\r\nkey = '{KEY}'\r\nsecret = '{SECRET}'\r\ndefaultZone = '{ZONE}'\r\n"
    );
    fs::create_dir_all(user.home().join(".config/exoscale")).unwrap();
    fs::write(user.home().join(".config/exoscale/exoscale.toml"), toml).unwrap();
    user.plan().succeeds().says("acme").never_says(SECRET);

    user.write("decrypted", &format!("\u{feff}[cloudstack]\r\nkey = {KEY}\r\nsecret = {SECRET}\r\n"));
    user.set("CLOUDSTACK_CONFIG", user.folder().join("decrypted").display());
    user.plan().succeeds().never_says("acme").never_says(SECRET);
}

#[test]
fn the_variables_of_exo_log_in_and_its_zone_is_not_passed_over() {
    let (cloud, mut user) = scene(1);
    user.unset("EXOSCALE_API_KEY");
    user.unset("EXOSCALE_API_SECRET");
    user.set("EXOSCALE_KEY", KEY);
    user.set("EXOSCALE_SECRET_KEY", SECRET);
    user.set("EXOSCALE_ZONE", "de-fra-1");
    user.apply().fails().says("EXOSCALE_ZONE points to de-fra-1").never_says(SECRET);
    assert_eq!(cloud.take_writes(), [""; 0]);

    user.set("EXOSCALE_ZONE", ZONE);
    user.apply().succeeds();
    user.set("EXOSCALE_ZONE", "de-fra-1");
    user.has_nothing_to_do();
}

#[test]
fn a_wrong_secret_fails_at_once() {
    let (_cloud, mut user) = scene(1);
    user.set("EXOSCALE_API_SECRET", "not-the-secret-of-this-key");
    user.plan().fails().says("request signature").says("this computer's clock").never_says("not-the-secret");
}

#[test]
fn a_key_with_no_right_to_iam_needs_a_cloud_credential() {
    let (cloud, mut user) = scene(1);
    cloud.operate(|world| {
        let role = world.named("iam-role", "Owner");
        world.edit("iam-role", role.id(), |role| role["policy"]["services"] = json!({ "iam": { "type": "deny" } }));
    });
    let before = cloud.operate(|world| world.inventory());
    user.apply().fails().says("Forbidden by role policy for iam").says("cloud_credential");
    assert_eq!(cloud.operate(|world| world.inventory()), before);

    user.set("CSI_SECRET", "the-secret-of-another-key");
    user.edit(|cluster| cluster["cloud_credential"] = json!({ "id": "EXOcsi", "secret": { "env": "CSI_SECRET" } }));
    user.apply().succeeds();
    user.has_nothing_to_do();
}

#[test]
fn no_secret_leaks() {
    let (cloud, user) = scene(1);
    let mut search = Search::plant(user, SECRET);
    cloud.inject(Fault::refuse("POST", "/instance", 400));
    search.build();
    for collection in ["instance", "block-storage", "private-network", "security-group", "elastic-ip", "iam-role"] {
        search.look_in("the cloud", cloud.operate(|world| json!(world.all(collection)).to_string()));
    }
    search.destroy();
    search.meet_an_echo("EXOSCALE_API_ENDPOINT", &[]);
    search.finds_nothing();
}
