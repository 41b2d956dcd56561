//! What `apply` plans for a new cluster, an edit and a lost machine.

use super::running_cluster::first_plan;
use super::*;
use crate::cloud::{Measure, Quota};
use crate::problem::ProblemKind;

fn plan_edit(before: &str, after: &str) -> Plan {
    RunningCluster::built_from(before).plan(after, &PlanOptions::default()).unwrap()
}

#[test]
fn one_server_bootstraps_and_the_others_join_one_at_a_time() {
    let plan = first_plan(&file(WEB)).unwrap();
    let joins = ["server-2", "server-3", "web-1", "web-2"].map(|node| format!("join demo-{node}"));
    assert_eq!(steps_with(&plan, &["bootstrap"]), ["bootstrap the cluster on demo-server-1"]);
    assert_eq!(steps_with(&plan, &["join"]), joins);

    let step = |text: &String| plan.steps.iter().find(|step| step.action.to_string() == *text).unwrap();
    let [second, third, agent, _] = joins.each_ref().map(step);
    assert!(third.after.contains(&second.id) && !agent.after.contains(&second.id));
}

#[test]
fn a_cluster_that_is_as_its_file_says_needs_no_step() {
    assert_eq!(steps(&plan_edit(&file(WEB), &file(WEB))), [""; 0]);
}

#[test]
fn a_change_of_a_file_names_the_setting_behind_it() {
    let plan = plan_edit(&file(WEB), &file("{ name: web, count: 2, flavor: small, rke2_config: { debug: true } }"));
    assert_eq!(impacts(&plan), [("demo-web-1", Impact::Restart), ("demo-web-2", Impact::Restart)]);
    assert!(plan.effects.nodes.iter().all(|effect| effect.cause == "rke2_config"));
}

#[test]
fn a_successor_comes_first_unless_the_quota_has_no_room_for_it() {
    let (mut cluster, edited) = (RunningCluster::built_from(&file(WEB)), file(&WEB.replace("small", "large")));
    let machines = |cluster: &RunningCluster| {
        let plan = cluster.plan(&edited, &PlanOptions::default());
        plan.map(|plan| {
            steps_with(&plan, &["create machine", "delete machine"]).join(", ").replace("machine demo-", "")
        })
    };
    assert_eq!(machines(&cluster).unwrap(), "create web-3, delete web-1, create web-4, delete web-2");

    cluster.account.quotas = vec![Quota { measure: Measure::Machines, label: "machines".into(), in_use: 5, limit: 5 }];
    assert_eq!(machines(&cluster).unwrap(), "delete web-1, create web-1, delete web-2, create web-2");
    let grown = cluster.plan(&file(&WEB.replace('2', "3")), &PlanOptions::default());
    assert!(grown.unwrap_err().has_error_of_kind(ProblemKind::OverQuota));
}

#[test]
fn a_pool_is_not_confused_with_another_whose_name_begins_the_same() {
    let pools = format!("{WEB}, {{ name: web-b, flavor: small }}");
    let options = PlanOptions { pool: Some("web-b".into()), ..PlanOptions::default() };
    let plan =
        RunningCluster::built_from(&file(&pools)).plan(&file(&pools.replace("small", "large")), &options).unwrap();
    assert_eq!(impacts(&plan), [("demo-web-b-1", Impact::Replace)]);
}

#[test]
fn a_lost_server_leaves_etcd_before_its_successor_joins_and_two_lost_servers_are_refused() {
    let mut cluster = RunningCluster::built_from(&file(WEB));
    cluster.lose("demo-server-2");
    let plan = cluster.plan(&file(WEB), &PlanOptions::default()).unwrap();
    assert_eq!(steps_with(&plan, &["remove", "join"]), ["remove demo-server-2 from etcd", "join demo-server-2"]);

    cluster.lose("demo-server-3");
    assert!(cluster.plan(&file(WEB), &PlanOptions::default()).unwrap_err().has_error_of_kind(ProblemKind::Unsafe));
}

#[test]
fn protect_refuses_to_replace_a_server() {
    let (cluster, edited) =
        (RunningCluster::built_from(&file(WEB)), file(WEB).replace("small", "large") + "protect: true");
    assert!(cluster.plan(&edited, &PlanOptions::default()).unwrap_err().has_error_of_kind(ProblemKind::Protected));
    let plan = cluster.plan(&edited, &PlanOptions { unprotects: true, ..PlanOptions::default() }).unwrap();
    assert!(plan.replaces(&"demo-server-1".into()));
}

#[test]
fn the_only_server_is_resized_for_a_flavor_and_gets_a_new_root_disk_for_an_image() {
    let one = file(WEB).replace("count: 3", "count: 1");
    let change =
        |settings: &str| steps_with(&plan_edit(&one, &one.replacen("flavor: small", settings, 1)), &["resize", "give"]);
    assert_eq!(change("flavor: large"), ["resize demo-server-1 in place"]);
    assert_eq!(
        change("flavor: small, image: Debian 13"),
        ["give demo-server-1 a new root disk, and keep its data and address"]
    );
}

#[test]
fn an_agent_pool_that_is_a_patch_ahead_takes_new_servers_to_that_patch() {
    let plan = first_plan(&file("{ name: web, flavor: small, rke2_version: v1.36.4+rke2r1 }")).unwrap();
    assert_eq!(plan.pins.rke2_version.to_string(), "v1.36.4+rke2r1");
}
