//! `plugin new` and `plugin build`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::shell;
use super::small_cloud::{SmallCloud, TOKEN};
use crate::harness::{User, files_under, repository};

#[test]
fn a_new_project_has_its_own_name_and_all_that_it_needs() {
    for flags in ["", "--driver openstack"] {
        let user = User::new();
        user.run(&format!("plugin new deep/blue-sky {flags}")).succeeds().says("rke2w plugin test blue-sky.wasm");
        let files = files_under(&user.folder().join("deep/blue-sky"));
        let text = |path: &str| str::from_utf8(&files[path]).unwrap();
        assert!(
            text("plugin.toml").starts_with("name = \"blue-sky\"\nversion = \"0.1.0\"\ndescription = \"Blue Sky\"")
        );
        assert_eq!(text("plugin.toml").contains("BLUE_SKY_TOKEN"), flags.is_empty());
        assert_eq!(files["sdk/wit/world.wit"], fs::read(repository().join("wit/world.wit")).unwrap());
        for (path, trace) in itertools::iproduct!(files.keys(), ["my-cloud", "MY_CLOUD", "workspace = true", "../"]) {
            assert!(!text(path).contains(trace), "{path} holds {trace}");
        }
    }
}

#[test]
fn a_profile_for_openstack_is_under_100_lines() {
    let user = User::new();
    user.run("plugin new sky --driver openstack").succeeds();
    let own = files_under(&user.folder().join("sky")).into_iter().filter(|(path, _)| !path.starts_with("sdk/"));
    let code = own.filter(|(path, _)| path.ends_with(".rs") || path.ends_with(".toml"));
    let lines: usize = code.map(|(_, bytes)| String::from_utf8(bytes).unwrap().lines().count()).sum();
    assert!((30..100).contains(&lines), "{lines} lines");
}

#[test]
fn new_overwrites_nothing_and_takes_no_unfit_name() {
    let user = User::new();
    user.run("plugin new Sky_1").fails().says("cannot be a provider's name").says("--name");
    user.run("plugin new ovh").fails().says("is a built-in provider");
    user.run("plugin new sky --driver ovh").fails().says("openstack");
    user.write("notes", "mine");
    user.run("plugin new . --name sky").fails().says("is not empty");
    assert_eq!(Vec::from_iter(files_under(&user.folder()).into_keys()), ["notes"]);
}

#[test]
fn a_new_project_asks_for_no_variable_that_it_cannot_have() {
    let user = User::new();
    assert_eq!(user.run("plugin new rke2w-provider-sky --json").succeeds().json()["name"], "sky");
    user.run("plugin new sea --name rke2w-sea").fails().says("RKE2W_SEA_URL").says("another name");
    assert!(!user.folder().join("sea").exists());
}

#[test]
fn a_new_project_keeps_its_authors_login_out_of_git() {
    let user = User::new();
    user.run("plugin new sky --driver openstack").succeeds();
    let ignored = fs::read_to_string(user.folder().join("sky/.gitignore")).unwrap();
    for pattern in ["/target", "*clouds.y*ml", "secure.yaml", "*openrc*"] {
        assert!(ignored.lines().any(|line| line == pattern), "{ignored}");
    }
}

#[test]
fn build_says_what_is_missing() {
    let mut user = User::new();
    user.set("PATH", user.home().display());
    user.run("plugin build").fails().says("plugin.toml").says("rke2w plugin new");
    user.run("plugin new sky").succeeds();
    user.run("plugin build sky").fails().says("cannot run cargo").says("install Rust");
    user.run("plugin build sky --module sky/README.md").fails().says("cannot make a provider of sky/README.md");

    // As rustc does, it names the folder whether the target is there or not.
    let rustc = user.home().join("rustc");
    fs::write(&rustc, "#!/bin/sh\necho \"$HOME/lib/rustlib/$4/lib\"\n").unwrap();
    fs::set_permissions(rustc, fs::Permissions::from_mode(0o755)).unwrap();
    user.run("plugin build sky").fails().says("rustup target add wasm32-unknown-unknown");

    user.write("sky/plugin.toml", "name = 'sky'");
    user.run("plugin build sky").fails().says("plugin.toml is invalid: missing field `version`");
}

#[test]
#[ignore = "builds a provider"]
fn a_whole_provider_works_as_it_stands() {
    let (cloud, mut user) = (SmallCloud::start(), User::new());
    user.run("plugin new sea").succeeds();
    shell(&user, "sea", "cargo test").succeeds().says("5 passed");
    let built = shell(&user, "", "rke2w plugin build sea").succeeds().stdout;
    assert_eq!(fs::canonicalize(built.trim_end()).unwrap(), user.folder().join("sea/sea.wasm").canonicalize().unwrap());
    user.run("plugin test sea/sea.wasm").succeeds();

    user.set("SEA_URL", &cloud.url);
    user.set("SEA_TOKEN", "not-the-token");
    user.run("plugin install sea/sea.wasm --yes").succeeds();
    user.run("plugin test sea --live --yes").fails().says("answered 401").never_says("not-the-token");
    user.set("SEA_TOKEN", TOKEN);
    user.run("plugin test sea --live --yes").succeeds().says("round 2: the machine conformance-agent-1 is changed");
    assert_eq!(cloud.objects(), 0);

    let on_its_cluster = |command: &str| user.run(&format!("{command} --machines-only -f sea/cluster.yaml"));
    on_its_cluster("apply --yes").succeeds();
    assert_eq!(cloud.objects(), 4);
    on_its_cluster("plan --detailed-exitcode").succeeds();
    on_its_cluster("destroy --yes").succeeds();
    assert_eq!(cloud.objects(), 0);

    user.write("sea/src/lib.rs", "no Rust");
    shell(&user, "sea", "rke2w plugin build").fails().says("src/lib.rs:1").says("cargo could not build");
    user.write("sea/plugin.toml", "name = 'sea'");
    shell(&user, "sea", "rke2w plugin build").fails().says("its plugin.toml is invalid");
}

#[test]
#[ignore = "builds a provider"]
fn a_profile_in_c_passes_and_plans() {
    let mut user = User::new();
    user.set("EXAMPLE", repository().join("examples/providers/c-profile").display());
    user.set("WIT", repository().join("wit").display());
    shell(&user, "", r#"cp "$EXAMPLE"/Makefile "$EXAMPLE"/*.c "$EXAMPLE"/*ml . && make"#).succeeds();
    user.run("plugin test cirrus.wasm").succeeds();
    user.run("plugin test cirrus.wasm --region west").fails().says("Cirrus has no such region");
    let cost = user.run("plan --offline --json").succeeds().json()["cost"].take();
    assert_eq!((cost["monthly"].as_f64(), cost["currency"].as_str()), (Some(3.0 * 12.0 + 38.5 + 2.0), Some("EUR")));
}

#[test]
#[ignore = "builds a provider"]
fn the_projects_that_each_release_started_build_with_todays_sdk() {
    for kit in crate::released::released("plugins/kit.tar") {
        let user = User::new();
        user.run("plugin new today").succeeds();
        tar::Archive::new(fs::File::open(kit).unwrap()).unpack(user.folder()).unwrap();
        for project in ["driver", "profile"] {
            shell(&user, project, "cp -R ../today/sdk . && cargo test && rke2w plugin build").succeeds();
        }
    }
}
