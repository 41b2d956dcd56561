//! `plugin install`, `list`, `inspect` and `remove`.

use sha2::{Digest, Sha256};

use super::*;
use crate::harness::files_under;

fn driver() -> Forge {
    let login = "login = { variables = ['SKY_*'], files = [{ name = 'keys', paths = ['~/.sky/keys'] }] }";
    let defaults = json!({ "endpoint": "https://api.sky.example", "image": "Sky Linux" });
    Forge::driver("sky")
        .declares("hosts = ['*.sky.example']")
        .declares(login)
        .answers("describe", description(defaults))
}

fn checksum(plugin: &Forge) -> String {
    hex::encode(Sha256::digest(plugin.build()))
}

#[test]
fn a_plugin_is_shown_pinned_listed_and_removed() {
    let (user, sha256) = (User::new(), checksum(&driver()));
    save(&user, "sky.wasm", &driver());
    let shown = user.run("plugin inspect sky.wasm --json").succeeds().json();
    let asks_for = json!({
        "variables": ["SKY_*"], "files": ["~/.sky/keys"], "hosts": ["*.sky.example"],
        "endpoints": ["https://api.sky.example/"], "images": ["Sky Linux"],
    });
    assert_eq!((&shown["asks_for"], &shown["accepted"]), (&asks_for, &json!(false)));
    assert!(files_under(&user.home()).is_empty());

    user.run(&format!("plugin install sky.wasm --yes --sha256 {}", "0".repeat(64))).fails().says(&sha256);
    let installed = user.run(&format!("plugin install sky.wasm --yes --json --sha256 sha256:{sha256}")).succeeds();
    assert_eq!(installed.says("read the file ~/.sky/keys").json()["plugins"][0]["accepted"], true);
    let pinned: Value = toml::from_str(&lock(&user)).unwrap();
    let pin =
        json!({ "name": "sky", "version": "1.0.0", "sha256": sha256, "source": "sky.wasm", "accepted": asks_for });
    assert_eq!(pinned, json!({ "format": 1, "plugin": [pin] }));

    fs::remove_file(user.folder().join("sky.wasm")).unwrap();
    user.run("plugin inspect sky").succeeds().says("accepted by you yes");
    let listed = user.run("plugin list --json").succeeds().json();
    let sky = listed["providers"].as_array().unwrap().last().unwrap();
    assert_eq!([&sky["name"], &sky["built_in"], &sky["pinned"]], [&json!("sky"), &json!(false), &json!(true)]);

    user.run("plugin remove openstack --yes").fails().says("cannot be removed");
    user.run("plugin remove sky").fails().says("pass --yes");
    assert_eq!(user.run("plugin remove sky --yes --json").succeeds().json()["removed"][0]["sha256"], sha256);
    user.run("plugin inspect sky").fails().says("there is no provider named `sky`");
    assert!(files_under(&user.folder()).is_empty());
    assert!(!files_under(&user.home()).keys().any(|file| file.ends_with(".wasm")));
}

#[test]
fn each_cluster_keeps_the_version_that_it_pins() {
    let user = User::new();
    let version_in = |folder: &str| {
        user.run(&format!("plugin inspect sky --json --file {folder}/cluster.yaml")).succeeds().json()["version"]
            .clone()
    };
    for (folder, version) in [("old", "1.0.0"), ("new", "2.0.0")] {
        save(&user, "sky.wasm", &driver().with_manifest("1.0.0", version));
        user.run(&format!("plugin install sky.wasm --yes --file {folder}/cluster.yaml")).succeeds();
    }
    assert_eq!(["old", "new", "unpinned"].map(version_in), ["1.0.0", "2.0.0", "2.0.0"]);
}

#[test]
fn an_installed_copy_that_changed_is_refused() {
    let (_cloud, user) = scene_with(&profile("sky"));
    user.run("plugin install sky.wasm --yes").succeeds();
    let copy = files_under(&user.home()).into_keys().find(|file| file.ends_with(".wasm")).unwrap();
    fs::write(user.home().join(copy), driver().build()).unwrap();
    user.run("validate --provider sky").fails().says("is missing or has changed");
    user.run("plugin install").succeeds();
    user.run("validate --provider sky").succeeds();
}

#[test]
fn a_damaged_lock_file_is_named_and_kept() {
    let (_cloud, user) = scene_with(&profile("sky"));
    user.run("plugin install sky.wasm --yes").succeeds();
    let sound = lock(&user);
    for (damaged, cause) in [
        (format!("<<<<<<< HEAD\n{sound}"), "line 1"),
        (sound.replace(&checksum(&profile("sky")), "../../a"), "64 hexadecimal digits"),
        (sound.replace("1.0.0", "\\u001b[2J"), "is not one plain line"),
    ] {
        user.write("rke2w.lock", &damaged);
        user.run("validate").fails().says("cannot read rke2w.lock").says(cause);
        user.run("plugin install sky.wasm --yes").fails();
        assert_eq!(lock(&user), damaged);
    }
    user.write("rke2w.lock", &sound.replace("format = 1", "format = 2\nnew = true"));
    user.run("validate").fails().says("has format 2").says("upgrade rke2w").never_says("delete it");
}

#[test]
fn a_merge_that_kept_two_pins_of_one_name_is_refused() {
    let (_cloud, user) = scene_with(&profile("sky"));
    user.run("plugin install sky.wasm --yes").succeeds();
    user.write(
        "rke2w.lock",
        &(lock(&user).replace(&checksum(&profile("sky")), &"0".repeat(64)) + &lock(&user).replace("format = 1", "")),
    );
    user.run("plugin install --yes").fails().says("rke2w.lock pins sky more than once");
}

#[test]
fn a_colleague_is_told_which_file_to_get() {
    let (_cloud, author) = scene_with(&profile("sky"));
    author.run("plugin install sky.wasm --yes").succeeds();
    let user = colleague_of(&author);
    fs::remove_file(user.folder().join("sky.wasm")).unwrap();
    let command = format!("`rke2w plugin install FILE --sha256 {}`", checksum(&profile("sky")));
    user.run("plugin install --yes").fails().says("rke2w.lock pins sky from").says(&command);
}

#[test]
fn init_names_a_plugin_beside_the_file_as_a_clone_finds_it() {
    let user = User::new();
    fs::create_dir(user.folder().join("prod")).unwrap();
    let built_in = crate::harness::repository().join("engine/host/builtin/infomaniak.wasm");
    fs::copy(built_in, user.folder().join("prod/sky.wasm")).unwrap();
    user.run("init --access 198.51.100.7 --provider prod/sky.wasm --file prod/cluster.yaml").succeeds();
    fs::rename(user.folder().join("prod"), user.folder().join("clone")).unwrap();
    user.run("validate --file clone/cluster.yaml").succeeds();
}

#[test]
fn a_file_that_is_no_provider_is_told_apart() {
    let user = User::new();
    for (bytes, words) in [
        (b"<!DOCTYPE html>".to_vec(), "not a web page"),
        (b"\0asm\x01\0\0\0".to_vec(), "`rke2w plugin build`"),
        (profile("sky").with_manifest("driver = 'openstack'", "").build(), "its plugin.toml names none"),
        (Forge::driver("sky").declares("driver = 'openstack'").build(), "names `openstack` too"),
    ] {
        fs::write(user.folder().join("sky.wasm"), bytes).unwrap();
        user.run("plugin inspect sky.wasm").fails().says(words);
    }
}

/// Elsewhere the system's authorities cannot be replaced through a variable.
#[cfg(target_os = "linux")]
#[test]
fn a_plugin_comes_over_https_or_not_at_all() {
    use axum::response::Redirect;
    use axum::routing::get;
    use rke2w_testkit::doubles::openstack::Listener;

    let (mut site, mut plain, bytes) = (Listener::with_tls(), Listener::plain(), driver().build());
    let files = axum::Router::new().route("/sky.wasm", get(async || bytes));
    let downgrade = Redirect::temporary(&format!("{}/sky.wasm", plain.url));
    plain.serve_routes(files.clone());
    site.serve_routes(
        files
            .route("/latest", get(async || Redirect::temporary("/sky.wasm")))
            .route("/plain", get(async || downgrade))
            .route("/page", get(async || "<html>"))
            .route("/large", get(async || vec![0_u8; (32 << 20) + 1])),
    );
    let (mut user, url) = (User::new(), &site.url);
    user.write("authority.pem", site.authority.as_ref().unwrap());
    user.run(&format!("plugin install {url}/latest --yes")).fails().says("cannot load the provider");
    user.set("SSL_CERT_FILE", "authority.pem");
    for (refused, cause) in [
        (format!("{}/sky.wasm", plain.url), "is not an HTTPS URL"),
        (format!("{url}/plain"), "scheme is not allowed"),
        (format!("{url}/gone"), "404"),
        (format!("{url}/page"), "not a WebAssembly component"),
        (format!("{url}/large"), "larger than 32 MiB"),
        (url.replace("//", "//me:hunter2@"), "holds a login"),
    ] {
        user.run(&format!("plugin install {refused} --yes")).fails().says(cause).never_says("hunter2");
    }
    user.run(&format!("plugin install {url}/latest --yes")).succeeds();
    save(&user, "copy.wasm", &driver());
    user.run("plugin install copy.wasm").succeeds();
    assert!(lock(&user).contains(&format!("source = \"{url}/latest\"")));

    user.set("HOME", user.home().join("colleague").display());
    user.run("plugin install").fails().says("pass --yes");
    user.run("plugin install --yes").succeeds().says(&checksum(&driver()));
}
