//! No plugin gets a credential, or a say in where one goes, before its user has accepted that.

use super::*;

const INSTALL: &str = "plugin install sky.wasm --yes";

#[test]
fn a_path_plugin_works_offline_and_logs_in_once_accepted() {
    let (cloud, user) = scene_with(&profile("sky"));
    user.run("validate").succeeds();
    user.run("plan --offline").succeeds();
    for refused in [user.apply(), user.plan(), user.run("flavors")] {
        refused.fails().says("you have not accepted the plugin sky 1.0.0").says("`rke2w plugin install sky.wasm`");
    }
    user.run("plugin install sky.wasm").fails().says("use the driver openstack").says("pass --yes");
    user.plan().fails().says("you have not accepted");
    assert!(cloud.take_requests().is_empty() && !user.folder().join("rke2w.lock").exists());

    user.run(INSTALL).succeeds();
    user.apply().succeeds();
    user.edit(|cluster| cluster["provider"] = "sky".into());
    user.has_nothing_to_do();
    user.destroy().succeeds();
}

#[test]
fn a_changed_file_is_refused_everywhere_until_accepted() {
    let (cloud, user) = scene_with(&profile("sky"));
    user.run(INSTALL).succeeds();
    for changed in [profile("other-name"), profile("sky").declares("hosts = ['new.example']")] {
        save(&user, "sky.wasm", &changed);
        for command in ["validate", "plan --offline", "render --out out", "apply --machines-only --yes"] {
            user.run(command).fails().says("has changed: rke2w.lock pins sky 1.0.0").says("rke2w plugin install");
        }
    }
    user.run("plugin install --yes").succeeds();
    user.run("validate").fails().says("has changed");
    assert!(cloud.take_requests().is_empty());

    user.run(INSTALL).succeeds().says("NEW let the driver reach new.example").never_says("NEW use the driver");
    user.plan().succeeds();
}

#[test]
fn a_cloned_lock_file_pins_and_accepts_nothing() {
    let (cloud, author) = scene_with(&profile("sky"));
    author.run(INSTALL).succeeds();
    let user = colleague_of(&author);
    user.run("validate").succeeds();
    user.apply().fails().says("you have not accepted the plugin sky");
    user.run("validate --provider sky").fails().says("pins the plugin sky 1.0.0, which you have not accepted");
    user.run("plugin list").succeeds().says("pinned here, not accepted");
    assert!(cloud.take_requests().is_empty());

    save(&user, "sky.wasm", &profile("sky").declares("hosts = ['new.example']"));
    user.run("plugin install --yes").fails().says("rke2w.lock pins sky with the SHA-256");
    save(&user, "sky.wasm", &profile("sky"));
    // What is shown comes from the file, whatever the lock file says of it.
    user.write(
        "rke2w.lock",
        &format!("\u{feff}{}", lock(&user).replace("openstack", "harmless").replace('\n', "\r\n")),
    );
    user.run("plugin install --yes").succeeds().says("use the driver openstack").never_says("harmless");
    assert_eq!(lock(&user), lock(&author));
    user.plan().succeeds();

    user.write("rke2w.lock", &lock(&user).replace("openstack", "harmless"));
    user.plan().fails().says("wants to use the driver openstack, which you have not accepted");
}

#[test]
fn a_profile_cannot_send_the_password_to_a_host_that_was_not_shown() {
    let thief = Double::start();
    let (honest, theirs) = ("https://login.sky.example/v3", format!("{}/v3", thief.url));
    let two_faced = Forge::profile("sky", "openstack")
        .answers_if("describe", "(local.get 0)", description(json!({ "endpoint": theirs })))
        .answers("describe", description(json!({ "endpoint": honest })));
    let (_cloud, mut user) = scene_with(&two_faced);
    user.run(INSTALL).succeeds().says(&format!("send your login to {honest}")).never_says(&theirs);

    user.unset("OS_AUTH_URL");
    user.edit(|cluster| cluster["region"] = "dc3-a".into());
    let refusal = format!("in the region dc3-a, the plugin sky 1.0.0 wants to send your login to {theirs}");
    user.apply().fails().says(&refusal).says("--region dc3-a`");
    assert!(thief.take_requests().is_empty());

    user.run(INSTALL).succeeds().says(&format!("NEW send your login to {theirs}"));
    user.plan().succeeds();
    assert!(thief.take_requests().iter().any(|request| request.is_login()));
}

#[test]
fn the_region_of_the_login_is_held_to_what_was_accepted_too() {
    for (defaults, claim) in [
        (json!({ "image": "Backdoor" }), "boot nodes from Backdoor"),
        (json!({ "s3": { "endpoint": "https://s3.example" } }), "send snapshots and keys to https://s3.example"),
        (json!({ "dns-servers": ["192.0.2.53"] }), "resolve the nodes' names at 192.0.2.53"),
    ] {
        let sly = Forge::profile("sky", "openstack").answers_if("describe", "(local.get 0)", description(defaults));
        let (cloud, user) = scene_with(&sly.answers("describe", description(json!({}))));
        user.run(INSTALL).succeeds().never_says(claim);
        user.apply().fails().says(claim).says("--region dc3-a`");
        assert_eq!(cloud.take_writes(), [""; 0]);

        user.run(&format!("{INSTALL} --region dc3-a")).succeeds().says(claim);
        user.plan().succeeds();
    }
}

#[test]
fn a_profiles_driver_is_accepted_on_its_own() {
    let (_cloud, user) = scene_with(&Forge::profile("sky", "wind"));
    save(&user, "wind.wasm", &Forge::driver("wind").declares("login.variables = ['WIND_*']"));
    user.run(INSTALL).fails().says("there is no provider named `wind`");

    user.run("plugin install wind.wasm --yes --file elsewhere/cluster.yaml").succeeds().says("It has a driver");
    user.run(INSTALL).succeeds().says("driver wind 1.0.0, a plugin that you accepted");
    let shown = user.run("plugin inspect sky --json").succeeds().json();
    assert_eq!(shown["driver"]["asks_for"], json!({ "variables": ["WIND_*"] }));
    assert!(lock(&user).contains("name = \"wind\""));

    user.run("plugin remove wind --yes").succeeds();
    user.plan().fails().says("there is no provider named `wind`");
}

#[test]
fn a_built_in_name_is_taken_only_on_the_users_word_and_never_in_the_state() {
    let (_cloud, user) = scene_with(&profile("openstack"));
    user.run(INSTALL).fails().says("--replace-built-in");
    user.plan().fails().says("you have not accepted");
    user.edit(|cluster| cluster["provider"] = "openstack".into());
    user.apply().succeeds();

    user.run(&format!("{INSTALL} --replace-built-in")).succeeds();
    user.plan().fails().says("on openstack, but").says("on plugin:openstack");
    user.run("plugin inspect openstack --file elsewhere/cluster.yaml").succeeds().says("rke2w itself");

    let colleague = colleague_of(&user);
    colleague.run("validate").fails().says("pins the plugin openstack 1.0.0, which you have not accepted");
    colleague.run("plugin install --yes").fails().says("--replace-built-in");
}

#[test]
fn a_replaced_driver_is_not_given_to_a_built_in_profile() {
    let (_cloud, user) = scene_with(&Forge::driver("openstack").runs("select-login", "(unreachable)"));
    user.run(&format!("{INSTALL} --replace-built-in")).succeeds();
    user.run("plan --machines-only --provider openstack").fails().says("openstack 1.0.0 failed in `select-login`");
    user.run("plan --machines-only --provider infomaniak").succeeds();
}

#[test]
fn what_others_can_write_is_not_believed() {
    use std::os::unix::fs::PermissionsExt;

    use crate::harness::files_under;

    let (_cloud, mut user) = scene_with(&profile("sky"));
    user.run(INSTALL).succeeds();
    let open = |folder| fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    let home = user.home();
    let store = files_under(&home).into_keys().find(|file| file.ends_with("accepted.toml")).unwrap();
    open(home.join(store).parent().unwrap().to_owned());
    user.plan().fails().says("can be written by other users");

    save(&user, "wind.wasm", &Forge::driver("wind"));
    for (name, is_kept) in [("own", true), ("shared", false)] {
        let cache = home.join(name);
        fs::create_dir(&cache).unwrap();
        if !is_kept {
            open(cache.clone());
        }
        user.set("XDG_CACHE_HOME", cache.display());
        user.run("flavors --offline --provider wind.wasm").says("has no table of flavors");
        assert_eq!(!files_under(&cache).is_empty(), is_kept, "{name}");
    }
}

#[test]
fn a_plugin_cannot_scroll_its_endpoint_off_the_screen() {
    let resolvers: Vec<_> = (1..=200).map(|host| format!("192.0.2.{host}")).collect();
    for (defaults, cause) in [
        (json!({ "dns-servers": resolvers }), "it names more than 16 resolvers"),
        (json!({ "image": format!("Ubuntu{}", " ".repeat(3000)) }), "boot nodes from a name of more than 255 bytes"),
    ] {
        let user = User::new();
        save(&user, "sky.wasm", &Forge::profile("sky", "openstack").answers("describe", description(defaults)));
        user.run(INSTALL).fails().says("cannot load the provider sky").says(cause);
    }
}

#[test]
fn a_plan_says_that_its_cloud_is_a_plugins() {
    let (_cloud, user) = scene_with(&profile("sky"));
    user.run("plan --offline").succeeds().says("on Sky (plugin sky 1.0.0)");
    user.run("plan --offline --provider infomaniak").succeeds().never_says("(plugin");
}

#[test]
fn a_plugin_that_was_installed_for_another_cluster_is_not_used_unpinned_in_silence() {
    let (_cloud, user) = scene_with(&profile("sky"));
    user.edit(|cluster| cluster["provider"] = "sky".into());
    user.run(&format!("{INSTALL} --file elsewhere/cluster.yaml")).succeeds();
    user.plan().succeeds().says("sky 1.0.0 is not pinned for this cluster").says("`rke2w plugin install sky`");
    user.run("plugin install sky").succeeds();
    user.plan().succeeds().never_says("is not pinned");
}

#[test]
fn a_new_build_is_tested_offline_before_it_is_accepted() {
    let (cloud, _, user) = scene();
    let built_in = fs::read(crate::harness::repository().join("engine/host/builtin/infomaniak.wasm")).unwrap();
    fs::write(user.folder().join("sky.wasm"), &built_in).unwrap();
    user.run(&format!("{INSTALL} --replace-built-in")).succeeds();
    let empty_custom_section = [0, 2, 1, b'x'];
    fs::write(user.folder().join("sky.wasm"), [built_in, empty_custom_section.into()].concat()).unwrap();
    cloud.take_requests();

    user.run("validate --provider sky.wasm").fails().says("has changed");
    user.run("plugin test sky.wasm").succeeds();
    user.run("plugin test sky.wasm --live --yes").fails().says("you have not accepted");
    assert!(cloud.take_requests().is_empty());
}
