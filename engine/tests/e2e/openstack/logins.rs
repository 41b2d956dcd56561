//! Each shape of credential file that users have, from the driver's own fixtures.

use rke2w_testkit::doubles::openstack::Double;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{Api, Login, Outcome, User, cluster, repository, scene};

const FIXTURES: &str = "plugins/openstack/fixtures";

fn fixture(cloud: &Double, name: &str) -> String {
    let text = std::fs::read_to_string(repository().join(FIXTURES).join(name)).expect(name);
    text.replace("http://127.0.0.1:25000", &cloud.url)
}

/// A user who has a fixture as `clouds.yaml`, or as `openrc.sh`, and no variable.
fn user_with(name: &str) -> (Double, User) {
    let (cloud, user) = (Double::start(), User::with(&cluster(1)));
    user.write(if name.ends_with(".sh") { "openrc.sh" } else { "clouds.yaml" }, &fixture(&cloud, name));
    (cloud, user)
}

fn plan_with(user: &User, flags: &str) -> Outcome {
    user.run(&format!("plan --machines-only {flags}"))
}

/// The `auth` of the one login since the last call, which must have had this answer.
#[track_caller]
fn only_login(cloud: &Double, status: u16) -> Value {
    let logins: Vec<_> = cloud.take_requests().into_iter().filter(|request| request.is_login()).collect();
    assert_eq!(logins.iter().map(|login| login.status).collect::<Vec<_>>(), [status]);
    logins[0].body["auth"].clone()
}

#[test]
fn horizons_yaml_takes_its_password_from_the_environment() {
    let (cloud, mut user) = user_with("horizon-clouds.yaml");
    user.plan().fails().says("OS_PASSWORD");
    assert!(cloud.take_requests().is_empty());

    user.set("OS_PASSWORD", "demo-password");
    user.plan().succeeds();
    only_login(&cloud, 201);
}

#[test]
fn horizons_rc_file_is_read_and_never_run() {
    let (cloud, mut user) = user_with("horizon-openrc.sh");
    user.write("openrc.sh", &format!("{}: > executed\n", fixture(&cloud, "horizon-openrc.sh")));
    plan_with(&user, "--credentials openrc.sh").fails().says("OS_PASSWORD");

    user.set("OS_PASSWORD", "demo-password");
    user.set("OS_TENANT_ID", "stale");
    user.set("OS_TENANT_NAME", "stale");
    plan_with(&user, "--credentials openrc.sh").succeeds();
    assert_eq!(only_login(&cloud, 201)["scope"]["project"]["name"], "demo");
    assert!(!user.folder().join("executed").exists());
}

#[test]
fn rc_files_log_in_once_sourced() {
    for name in ["horizon-openrc.sh", "ovh-openrc.sh"] {
        let (cloud, mut user) = user_with(name);
        let mut shell = std::process::Command::new("bash");
        shell.env_clear().current_dir(user.folder()).args(["-c", ". ./openrc.sh <<<demo-password >&2; env"]);
        let exported = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        for (variable, value) in exported.lines().filter(|it| it.starts_with("OS_")).filter_map(|it| it.split_once('='))
        {
            user.set(variable, value);
        }

        user.plan().succeeds();
        only_login(&cloud, 201);
    }
}

#[test]
fn ovhs_rc_file_has_defaults_that_the_environment_overrides() {
    let (cloud, mut user) = user_with("ovh-openrc.sh");
    user.set("OS_PASSWORD", "demo-password");
    plan_with(&user, "--credentials openrc.sh").succeeds();
    assert_eq!(only_login(&cloud, 201)["scope"]["project"], json!({ "name": "demo", "domain": { "name": "Default" } }));

    user.set("OS_USER_DOMAIN_NAME", "Elsewhere");
    plan_with(&user, "--credentials openrc.sh").fails();
    assert_eq!(only_login(&cloud, 401)["identity"]["password"]["user"]["domain"]["name"], "Elsewhere");
}

#[test]
fn a_project_id_wins_over_the_name_beside_it() {
    for (name, old, new) in [
        ("horizon-clouds.yaml", "project_domain_id: default", "project_id: <id>"),
        ("horizon-openrc.sh", "export OS_USERNAME", "export OS_PROJECT_ID=<id>\nexport OS_USERNAME"),
        (
            "ovh-openrc.sh",
            "NAME=\"demo\"\n\nexport OS_USER",
            "NAME=1234567890123456\nexport OS_TENANT_ID=<id>\nexport OS_USER",
        ),
    ] {
        let (cloud, mut user) = (Double::start(), User::with(&cluster(1)));
        let id = Api::new(&Login::to(&cloud, "demo")).project_id;
        user.write(name, &fixture(&cloud, name).replace(old, &new.replace("<id>", &id)));
        user.set("OS_PASSWORD", "demo-password");

        plan_with(&user, &format!("--credentials {name}")).succeeds();
        assert_eq!(only_login(&cloud, 201)["scope"]["project"], json!({ "id": id }), "{name}");
    }
}

#[test]
fn infomaniaks_yaml_has_an_entry_for_each_region() {
    let (cloud, mut user) = user_with("infomaniak-clouds.yaml");
    plan_with(&user, "--provider infomaniak").succeeds();

    // The provider's default region does not choose between two projects.
    let file = fixture(&cloud, "infomaniak-clouds.yaml");
    let (first, second) = file.split_once("demo-dc4-a").unwrap();
    user.write(
        "clouds.yaml",
        &format!("{first}demo-dc4-a{}", second.replace("project_name: demo", "project_name: shop")),
    );
    plan_with(&user, "--provider infomaniak").fails().says("demo-dc3-a").says("demo-dc4-a");
    plan_with(&user, "--provider infomaniak --cloud demo-dc3-a").succeeds();

    user.set("OS_CLOUD", "demo-dc3-a");
    plan_with(&user, "--provider infomaniak").succeeds();

    user.unset("OS_CLOUD");
    user.edit(|cluster| cluster["region"] = "dc3-a".into());
    plan_with(&user, "--provider infomaniak").succeeds();
}

#[test]
fn a_region_that_the_catalog_lacks_gets_those_that_it_has() {
    let (cloud, user) = user_with("infomaniak-clouds.yaml");
    plan_with(&user, "--cloud demo-dc4-a").fails().says("dc4-a").says("dc3-a");
    only_login(&cloud, 201);
}

#[test]
fn secure_yaml_is_merged_and_a_wrong_password_is_tried_once() {
    let (cloud, user) = user_with("split/clouds.yaml");
    user.plan().fails().never_says("see-secure-yaml");
    only_login(&cloud, 401);

    user.write("secure.yaml", &fixture(&cloud, "split/secure.yaml"));
    user.plan().succeeds();
    only_login(&cloud, 201);
}

/// They override the interface `internal`.
#[test]
fn the_first_region_brings_its_values() {
    let (cloud, user) = user_with("regions-clouds.yaml");
    user.plan().succeeds();
    assert!(cloud.take_requests().iter().all(|request| !request.path().starts_with("/internal")));

    user.edit(|cluster| cluster["region"] = "dc9-z".into());
    user.plan().fails().says("dc9-z").says("dc3-a").says("dc4-a");
    assert!(cloud.take_requests().is_empty());
}

#[test]
fn merge_keys_are_resolved() {
    let (cloud, user) = user_with("anchors-clouds.yaml");
    user.plan().succeeds();
    assert_eq!(only_login(&cloud, 201)["scope"]["project"], json!({ "name": "demo", "domain": { "name": "Default" } }));
}

#[test]
fn an_application_credential_sends_no_scope() {
    let (cloud, mut user) = (Double::start(), User::with(&cluster(1)));
    let credential = Api::new(&Login::to(&cloud, "demo")).application_credential("laptop");
    let file = fixture(&cloud, "appcred-clouds.yaml");
    user.write(
        "clouds.yaml",
        &file.replace("APP_ID", credential.id()).replace("APP_SECRET", credential.text("secret")),
    );
    user.set("OS_PROJECT_NAME", "demo");

    user.run("flavors").succeeds();
    assert_eq!(only_login(&cloud, 201).get("scope"), None);
}

#[test]
fn a_token_logs_in() {
    let cloud = Double::start();
    let (api, mut user) = (Api::new(&Login::to(&cloud, "demo")), User::with(&cluster(1)));
    user.set("OS_AUTH_TYPE", "token");
    user.set("OS_AUTH_URL", &cloud.url);
    user.set("OS_TOKEN", &api.token);
    user.set("OS_PROJECT_ID", &api.project_id);

    user.plan().succeeds();
    assert_eq!(only_login(&cloud, 201)["identity"]["methods"], json!(["token"]));
}

#[test]
fn a_file_saved_on_windows_is_found_in_the_home_folder() {
    let (cloud, user) = (Double::start(), User::with(&cluster(1)));
    let folder = user.home().join(".config/openstack");
    std::fs::create_dir_all(&folder).unwrap();
    let text = format!("\u{feff}{}", fixture(&cloud, "anchors-clouds.yaml").replace('\n', "\r\n"));
    std::fs::write(folder.join("clouds.yaml"), text).unwrap();

    user.plan().succeeds();
    only_login(&cloud, 201);
}

#[test]
fn an_rc_file_whose_project_depends_on_a_condition_is_refused_at_that_line() {
    let (cloud, mut user) = user_with("ovh-openrc.sh");
    let file = fixture(&cloud, "ovh-openrc.sh");
    user.write("openrc.sh", &format!("{file}case $STAGE in test) export OS_TENANT_NAME=tight ;; esac\n"));
    user.set("OS_PASSWORD", "demo-password");

    let place = format!("openrc.sh:{}: only running the file", file.lines().count() + 1);
    plan_with(&user, "--credentials openrc.sh").fails().says(&place);
    assert!(cloud.take_requests().is_empty());
}

#[test]
fn one_service_may_be_elsewhere_than_the_others() {
    let (cloud, _, mut user) = scene();
    user.set("OS_COMPUTE_ENDPOINT_OVERRIDE", format!("{}/internal/compute", cloud.url));
    user.set("OS_IMAGE_INTERFACE", "internal");
    user.plan().succeeds();

    let requests = cloud.take_requests();
    let asked = |start: &str| requests.iter().any(|request| request.path().starts_with(start));
    assert!(asked("/internal/compute/v2.1/") && asked("/internal/image/") && asked("/network/"));
    assert!(!asked("/compute") && !asked("/image") && !asked("/internal/network"));
}

#[test]
fn a_second_factor_is_named_with_the_way_on() {
    let (cloud, _, user) = scene();
    cloud.operate(|world| world.needs_second_factor = true);
    user.plan().fails().says("needs a second factor (totp)").says("application credential").never_says("receipt");
    only_login(&cloud, 401);
}

#[test]
fn a_project_in_the_environment_is_not_passed_over_for_a_file_that_lies_around() {
    let (_cloud, mut user) = user_with("anchors-clouds.yaml");
    user.set("OS_PROJECT_NAME", "tight");
    user.plan().fails().says("OS_PROJECT_NAME").says("\"tight\"");
    plan_with(&user, "--cloud demo").succeeds();
}

#[test]
fn an_administrators_rights_reach_no_server() {
    let (cloud, api, user) = scene();
    let give = |roles: &[&str]| cloud.operate(|world| world.set_roles("demo", roles));
    give(&["admin", "manager", "member", "reader", "load-balancer_member", "SwiftOperator"]);
    user.apply().fails().says("S3 key").says("the roles admin, manager");
    user.edit(|cluster| cluster["etcd_snapshots"] = json!({ "object_store": false }));
    give(&["admin"]);
    user.apply().fails().says("only the role admin").says("`member`");
    assert_eq!(cloud.take_writes(), [""; 0]);

    give(&["admin", "manager", "member", "reader", "load-balancer_member", "SwiftOperator"]);
    user.apply().succeeds();
    let made = api.inventory();
    let mut roles: Vec<_> = made["application_credentials"][0].list("roles").iter().map(|it| it.text("name")).collect();
    roles.sort_unstable();
    assert_eq!(roles, ["load-balancer_member", "member", "reader"]);
}
