//! What users of each release have on their disks, and read in their scripts. See `tests/released`.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use rke2w_testkit::json::Fields;
use serde_json::Value;

use crate::authors::small_cloud::{SmallCloud, TOKEN};
use crate::harness::{User, files_under, repository, scene};

/// This folder of each release that has it.
pub fn released(part: &str) -> Vec<PathBuf> {
    let releases = fs::read_dir(repository().join("tests/released")).unwrap();
    let folders = releases.map(|release| release.unwrap().path().join(part)).filter(|it| it.exists()).collect_vec();
    assert!(!folders.is_empty(), "no release has {part}");
    folders
}

fn users_of(part: &str) -> impl Iterator<Item = User> {
    released(part).into_iter().map(|folder| {
        let user = User::new();
        for (name, bytes) in files_under(&folder) {
            let path = user.folder().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        user
    })
}

/// The path and the type of each value, such as `.nodes[].name: string`.
fn fields(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(map) => map.iter().flat_map(|(key, it)| fields(it, &format!("{path}.{key}"))).collect(),
        Value::Array(items) => items.iter().flat_map(|it| fields(it, &format!("{path}[]"))).unique().collect(),
        Value::Null => Vec::new(),
        Value::Bool(_) => vec![format!("{path}: flag")],
        Value::Number(_) => vec![format!("{path}: number")],
        Value::String(_) => vec![format!("{path}: string")],
    }
}

#[test]
fn each_cluster_file_gives_the_same_nodes_in_the_same_json() {
    for user in users_of("clusters") {
        let files = files_under(&user.folder());
        let names = files.keys().filter(|it| !it.contains('/')).filter_map(|it| it.strip_suffix(".yaml")).collect_vec();
        assert!(!names.is_empty());
        for name in names {
            user.run(&format!("render --out {name} -f {name}.yaml")).succeeds();
            let now = user.run(&format!("plan --offline --json -f {name}.yaml")).succeeds().json();
            let then: Value = serde_json::from_slice(&files[&format!("{name}.plan.json")]).unwrap();

            let nodes = |plan: &Value| {
                let facts = |node: &Value| ["name", "role", "pool", "flavor", "zone"].map(|key| node[key].clone());
                plan.list("nodes").iter().map(facts).collect_vec()
            };
            assert_eq!(nodes(&now), nodes(&then));
            let today = fields(&now, "");
            // What is worth a warning may change.
            let lost = fields(&then, "").into_iter().filter(|it| !today.contains(it) && !it.starts_with(".warnings"));
            assert_eq!(lost.collect_vec(), [""; 0], "{name}");
        }
    }
}

#[test]
fn a_compiled_profile_in_c_loads_and_plans() {
    for user in users_of("plugins") {
        user.run("plugin test cirrus.wasm").succeeds();
        let plan = user.run("plan --offline --json -f cirrus.yaml").succeeds().json();
        assert_eq!(plan["cost"]["monthly"], 76.5);
    }
}

#[test]
fn a_compiled_driver_is_installed_from_its_lock_file_and_makes_machines() {
    for mut user in users_of("plugins") {
        let cloud = SmallCloud::start();
        user.set("SEA_URL", &cloud.url);
        user.set("SEA_TOKEN", TOKEN);
        user.run("plugin install --yes").succeeds();
        // The upgrade step for a new cluster on a cloud with no security groups and no object store.
        user.edit(|cluster| {
            cluster["security_groups"] = false.into();
            cluster["etcd_snapshots"]["object_store"] = false.into();
        });
        user.apply().succeeds();
        assert_eq!(cloud.objects(), 4);
        user.has_nothing_to_do();
        user.destroy().succeeds();
        assert_eq!(cloud.objects(), 0);
    }
}

#[test]
fn the_commands_on_a_cluster_print_each_field_that_they_did() {
    let (_cloud, _, user) = scene();
    let commands = ["apply --machines-only --yes", "output", "state recipients list", "destroy --machines-only --yes"];
    let printed = |command: &str| {
        let result = user.run(&format!("{command} --json")).succeeds().json();
        fields(&result, &format!("{} ", command.split(" --").next().unwrap()))
    };
    let today = commands.map(printed).concat();
    for list in released("fields.txt") {
        let list = fs::read_to_string(list).unwrap();
        let lost = list.lines().filter(|line| !today.iter().any(|it| it == line)).collect_vec();
        assert!(!list.is_empty() && lost.is_empty(), "{lost:?} are not among:\n{}", today.join("\n"));
    }
}
