//! A user whose state is lost. A name alone builds and deletes nothing.

use serde_json::Value;

use crate::harness::{User, scene};

pub fn id_of(user: &User) -> String {
    user.run("output --json").succeeds().json()["cluster_id"].as_str().unwrap().to_owned()
}

/// Builds the user's cluster and `<name>-2`, loses the first one's state, and destroys each without
/// the other. `machines` counts those in the cloud.
pub fn only_the_id_destroys(user: &User, neighbour: &User, machines: impl Fn() -> usize) {
    let at_first = machines();
    neighbour.edit(|cluster| cluster["name"] = Value::from(format!("{}-2", cluster["name"].as_str().unwrap())));
    neighbour.apply().succeeds();
    let with_neighbour = machines();
    user.apply().succeeds();
    let (id, neighbours, with_both) = (id_of(user), id_of(neighbour), machines());
    std::fs::remove_dir_all(user.folder().join(".rke2w")).unwrap();

    let listed = format!("{id}: 2 machines");
    user.apply().fails().says(&listed).says("rke2w recover").says("--new-cluster").never_says(&neighbours);
    user.run("recover").fails().says(&listed).says("--cluster-id");
    user.destroy().fails().says(&listed).says("--cluster-id");
    let destroy = |id: &str| user.run(&format!("destroy --machines-only --yes --cluster-id {id}"));
    destroy(&neighbours).fails().says("has the ID").says(&listed);
    assert_eq!(machines(), with_both);

    destroy(&id).succeeds();
    assert_eq!(machines(), with_neighbour);
    user.destroy().succeeds().says("Nothing to destroy");
    neighbour.has_nothing_to_do();
    neighbour.destroy().succeeds();
    assert_eq!(machines(), at_first);
}

/// Another computer, with the same file and login.
pub fn colleague_of(user: &User) -> User {
    let mut colleague = User::new();
    for (name, value) in &user.variables {
        colleague.variables.entry(name.clone()).or_insert_with(|| value.clone());
    }
    colleague.write("cluster.yaml", &std::fs::read_to_string(user.folder().join("cluster.yaml")).unwrap());
    colleague
}

#[test]
fn on_openstack_only_the_id_destroys() {
    let (_cloud, api, user) = scene();
    let before = api.inventory();
    only_the_id_destroys(&user, &colleague_of(&user), || api.inventory()["servers"].len());
    api.inventory().assert_same_as(&before);
}

#[test]
fn a_new_name_is_no_new_cluster_unless_the_user_says_so() {
    let (cloud, api, user) = scene();
    user.apply().succeeds();
    user.edit(|cluster| cluster["name"] = "renamed".into());
    cloud.take_requests();
    user.apply().fails().says("cannot be renamed").says("--new-cluster");
    assert_eq!(cloud.take_writes(), [""; 0]);
    user.run("apply --machines-only --yes --new-cluster").succeeds();
    assert_eq!(api.inventory()["servers"].len(), 4);
}

#[test]
fn allow_from_leaves_no_rule_and_needs_security_groups() {
    let (cloud, api, user) = scene();
    for command in ["apply --yes", "plan"] {
        user.run(&format!("{command} --machines-only --allow-from 203.0.113.9")).succeeds();
        assert!(cloud.take_requests().iter().any(|request| request.body.to_string().contains("203.0.113.9/32")));
        assert!(!api.inventory().text().contains("203.0.113.9"));
    }
    user.has_nothing_to_do();
    user.destroy().succeeds();

    user.edit(|cluster| cluster["security_groups"] = false.into());
    user.run("apply --machines-only --yes --allow-from 203.0.113.9").fails().says("no security groups");
}
