//! `rke2w import`, on the roots beside this file.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Outcome, User, files_under, repository};

fn roots() -> PathBuf {
    repository().join("engine/tests/e2e/import/roots")
}

/// With a copy of that root in the folder `old`.
fn user_of(root: &str) -> User {
    let user = User::new();
    for (name, contents) in files_under(&roots().join(root)) {
        let path = user.folder().join("old").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    user
}

fn edit(user: &User, file: &str, change: impl FnOnce(String) -> String) {
    user.write(file, &change(fs::read_to_string(user.folder().join(file)).unwrap()));
}

#[track_caller]
fn import(user: &User) -> Outcome {
    let outcome = user.run("import old").succeeds().never_says("never-printed");
    user.write("cluster.yaml", &outcome.stdout);
    outcome
}

#[test]
fn a_file_with_no_placeholder_is_valid_and_plans() {
    for root in ["zifeo-v5", "zifeo-v6", "remche"] {
        let user = user_of(root);
        let outcome = import(&user).never_says("fill in");
        insta::assert_snapshot!(root, outcome.stdout);
        // The comment has all that stderr has, but its last word on what to do next.
        let (report, _) = outcome.stderr.rsplit_once("\n\n").unwrap();
        assert!(report.contains("does not adopt") && report.lines().all(|line| outcome.stdout.contains(line)));
        user.run("validate").succeeds();
        user.run("plan --offline").succeeds();
    }
}

#[test]
fn validate_points_to_each_placeholder_until_it_is_filled_in() {
    let snapshots = ("etcd_snapshots.object_store", "false");
    for (root, blanks) in [
        ("proxmox", vec![("access.ssh[0]", "198.51.100.7"), ("network.vip", "192.0.2.20"), snapshots]),
        ("kubespray", vec![snapshots]),
    ] {
        let user = user_of(root);
        let mut file = import(&user).says(&format!("{} placeholder", blanks.len())).stdout;
        insta::assert_snapshot!(root, file);
        for (key, value) in blanks {
            let (index, line) = file.lines().enumerate().find(|(_, line)| line.contains("\"<fill in:")).unwrap();
            user.run("validate")
                .fails()
                .says(&format!("{key}: this is still to fill in"))
                .says(&format!("cluster.yaml:{}:", index + 1));
            file = file.replace(&line[line.find('"').unwrap()..], value);
            user.write("cluster.yaml", &file);
        }
        user.run("plan --offline").succeeds();
    }
}

#[test]
fn what_validate_would_refuse_becomes_a_placeholder() {
    for (from, to, key) in [
        ("10.20.0.0/24", "10.20.0.7/24", "network.subnet"),
        ("nodes_count              = 3", "nodes_count = 2", "servers[0].count"),
    ] {
        let user = user_of("remche");
        edit(&user, "old/main.tf", |root| root.replace(from, to));
        let result = user.run("import old --json").succeeds().json();
        assert_eq!(result["blanks"][0]["key"], key, "{result:#}");
        user.write("cluster.yaml", result["yaml"].as_str().unwrap());
        user.run("validate").fails().says(&format!("{key}: this is still to fill in"));
    }
}

#[test]
fn an_image_that_boots_with_cgroup_v1_becomes_a_placeholder_and_validate_warns_of_it() {
    let user = user_of("remche");
    edit(&user, "old/main.tf", |root| root.replace("ubuntu-24.04", "ubuntu-20.04-amd64"));
    import(&user).says("3 placeholders to fill in");
    user.run("validate").fails().says("image: this is still to fill in: `ubuntu-20.04-amd64` boots with cgroup v1");

    let user = User::with(&crate::harness::cluster(1));
    user.edit(|cluster| cluster["image"] = "Ubuntu 20.04 LTS".into());
    user.run("validate").succeeds().says("`Ubuntu 20.04 LTS` boots with cgroup v1");
}

#[test]
fn so_does_what_is_wrong_with_a_list_or_a_table() {
    let tainted = r#"node_taints = [{ key = "a", effect = "NoSchedule" }]"#;
    for (from, to, cause) in [
        (
            r#"node_labels      = { sandbox = "true" }"#,
            tainted,
            "agents[2]: this is still to fill in: there is no untainted",
        ),
        (r#"name           = "fast""#, "", "storage_classes[0]: this is still to fill in: `name` is missing"),
    ] {
        let user = user_of("zifeo-v6");
        edit(&user, "old/main.tf", |root| root.replace(from, to));
        import(&user).says("1 placeholder to fill in");
        user.run("validate").fails().says(cause).never_says("unknown key");
    }
}

#[test]
fn a_root_that_windows_saved_gives_the_same_file() {
    for (root, file) in [("zifeo-v6", "old/main.tf"), ("kubespray", "old/cluster.tfvars")] {
        let user = user_of(root);
        let clean = import(&user).stdout;
        edit(&user, file, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(import(&user).stdout, clean);
    }
}

#[test]
fn the_flag_names_the_provider() {
    let user = user_of("zifeo-v5");
    user.run("import old/main.tf --provider openstack").succeeds().says("provider: openstack");
    user.run("import nowhere").fails().says("cannot read nowhere");
}
