//! Where the credential for the cluster's add-ons comes from.

use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{User, scene};

fn log_in_with(user: &mut User, credential: &Value) {
    user.variables.retain(|name, _| !name.starts_with("OS_") || name == "OS_AUTH_URL");
    user.set("OS_AUTH_TYPE", "v3applicationcredential");
    user.set("OS_APPLICATION_CREDENTIAL_ID", credential.id());
    user.set("OS_APPLICATION_CREDENTIAL_SECRET", credential.text("secret"));
}

fn supply(user: &mut User, credential: &Value) {
    user.edit(|cluster| {
        cluster["cloud_credential"] = json!({ "id": credential["id"], "secret": { "env": "ADDON_SECRET" } })
    });
    user.set("ADDON_SECRET", credential.text("secret"));
}

#[test]
fn a_restricted_login_reaches_the_servers_only_if_the_file_says_so_and_is_never_revoked() {
    let (cloud, api, mut user) = scene();
    let credential = api.application_credential("laptop");
    let before = api.inventory();
    let password_login = user.variables.clone();
    log_in_with(&mut user, &credential);

    user.apply().fails().says("restricted application credential").says("cloud_credential: login");
    user.edit(|cluster| {
        cluster["cloud_credential"] = "login".into();
        cluster["etcd_snapshots"] = json!({ "object_store": false });
    });
    user.apply().succeeds().never_says("warning").never_says(credential.text("secret"));
    user.has_nothing_to_do();
    // A cluster that has the login already is only warned.
    user.edit(|cluster| _ = cluster.as_object_mut().unwrap().remove("cloud_credential"));
    user.apply().succeeds().says("the servers have your own login");
    // Not even by a login that could.
    user.variables = password_login;
    user.destroy().succeeds();

    assert!(cloud.take_writes().iter().all(|write| !write.contains("application_credentials")));
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_restricted_login_destroys_all_but_the_credential_and_fails() {
    let (_cloud, api, mut user) = scene();
    let credential = api.application_credential("laptop");
    let before = api.inventory();
    user.apply().succeeds();

    log_in_with(&mut user, &credential);
    user.edit(|cluster| cluster["manifests"] = json!(["long-gone"]));
    user.destroy().fails().says("cannot revoke the cluster's credential").never_says("is destroyed");
    let left = api.inventory().since(&before);
    assert_eq!((left["application_credentials"].len(), left["servers"].len(), left["networks"].len()), (1, 0, 0));
    user.run("destroy --machines-only --yes --keep-credentials").succeeds().says("stays valid").says("is destroyed");
}

#[test]
fn a_restricted_login_does_not_overlook_the_credential_of_a_lost_state() {
    let (_cloud, api, mut user) = scene();
    user.apply().succeeds();
    let destroy = format!("destroy --machines-only --yes --cluster-id {}", super::stateless::id_of(&user));
    std::fs::remove_dir_all(user.folder().join(".rke2w")).unwrap();

    log_in_with(&mut user, &api.application_credential("laptop"));
    user.run(&destroy).fails().says("cannot revoke the cluster's credential").never_says("is destroyed");
}

#[test]
fn an_unrestricted_login_makes_a_credential_of_its_own() {
    let (_cloud, api, mut user) = scene();
    let fields = json!({ "name": "laptop", "unrestricted": true });
    log_in_with(&mut user, &api.create("user/application_credentials", "application_credential", fields));
    let before = api.inventory();

    user.apply().succeeds().never_says("restricted");
    assert_eq!(api.inventory().since(&before)["application_credentials"].len(), 1);
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_login_that_may_not_make_one_is_refused_before_anything_is_created() {
    let (cloud, api, user) = scene();
    cloud.operate(|world| world.credentials_forbidden = true);
    let before = api.inventory();

    user.apply().fails().says("application credential").says("cloud_credential");
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_supplied_credential_is_neither_made_nor_revoked() {
    let (cloud, api, mut user) = scene();
    let credential = api.application_credential("for-the-cluster");
    supply(&mut user, &credential);
    let before = api.inventory();

    user.apply().succeeds().never_says(credential.text("secret"));
    user.has_nothing_to_do();
    user.destroy().succeeds();

    assert!(cloud.take_writes().iter().all(|write| !write.contains("application_credentials")));
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_supplied_secret_is_needed_only_online() {
    let (cloud, api, mut user) = scene();
    supply(&mut user, &api.application_credential("for-the-cluster"));
    user.unset("ADDON_SECRET");

    user.run("plan --offline").succeeds();
    user.apply().fails().says("ADDON_SECRET");
    assert_eq!(cloud.take_writes(), [""; 0]);
}
