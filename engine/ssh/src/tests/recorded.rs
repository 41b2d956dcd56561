//! Every parser of a node's output, on what RKE2, etcdctl and kubectl really printed.
//!
//! The lab's contract tests write the files in `recorded/`: see docs/development/lab-standin.md. Their cluster has the servers
//! `contract-1` and `contract-2` and the agent `contract-agent`. Nothing here depends on an ID or a time in them.

use std::fs;
use std::process::Command;

use itertools::Itertools;
use rke2w_core::node::{Addon, Member, Preparation, TaskState, Unit};

use crate::report;

const INSPECT: &str = include_str!("../scripts/inspect.sh");
const INSPECT_CLUSTER: &str = include_str!("../scripts/inspect-cluster.sh");
const PRELUDE: &str = include_str!("../scripts/tasks/prelude.sh");
const ETCD: &str = include_str!("../scripts/tasks/etcd.sh");
const SAVE_SNAPSHOT: &str = include_str!("../scripts/tasks/save-snapshot.sh");
const ROTATE_ENCRYPTION_KEY: &str = include_str!("../scripts/tasks/rotate-encryption-key.sh");

fn recorded(name: &str) -> String {
    let path = format!("{}/src/tests/recorded/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Runs shell code with a recording in `$recorded`. A failure gives its standard error.
fn bash(code: &str, recording: &str) -> Result<String, String> {
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", code])
        .env("LC_ALL", "C")
        .env("recorded", recorded(recording).trim_end())
        .output()
        .unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// The lines of a script from the first that has `first`, up to and including the next that has `last`.
fn excerpt(script: &str, first: &str, last: &str) -> String {
    let mut lines = script.lines().skip_while(|line| !line.contains(first));
    let excerpt = lines.by_ref().take_while_inclusive(|line| !line.contains(last)).join("\n");
    assert!(excerpt.contains(last), "the script has no `{first}` before `{last}`");
    excerpt
}

/// The tasks' libraries, followed by `code`. They make no folder on this machine.
fn task_code(code: &str) -> String {
    format!("mkdir() {{ :; }}\n{PRELUDE}\n{ETCD}\n{code}")
}

#[test]
fn a_node_is_read_in_each_state() {
    let node = |name| report::node(&recorded(name)).unwrap();
    let prepared = node("inspect-prepared");
    assert_eq!((prepared.preparation, prepared.unit, prepared.ca), (Preparation::Done, Unit::Stopped, None));
    assert!(recorded("rke2-version").starts_with(&format!("rke2 version {} ", prepared.rke2_version.unwrap())));

    let (server, agent) = (node("inspect-server"), node("inspect-agent"));
    assert_eq!((&server.unit, &agent.unit), (&Unit::Active, &Unit::Active));
    assert!(server.ca.is_some() && server.ca == agent.ca);
    assert_eq!([server.has_database, server.etcd_healthy, server.has_expired()], [true, true, false]);
    assert_eq!([agent.has_database, agent.etcd_healthy, agent.has_expired()], [false, false, false]);

    let without_quorum = node("inspect-no-quorum");
    assert!(without_quorum.has_database && !without_quorum.etcd_healthy);
    assert!(node("inspect-expired").has_expired());
    assert!(matches!(node("inspect-restarting").unit, Unit::Starting { restarts: 1.., rejection: None }));
    for (name, reason) in [("inspect-agent-wrong-token", "not authorized"), ("inspect-agent-other-ca", "CA hash")] {
        assert!(matches!(node(name).unit, Unit::Starting { rejection: Some(line), .. } if line.contains(reason)));
    }
}

#[test]
fn a_cluster_is_read_with_an_uninitialized_agent_and_with_a_dead_server() {
    let cluster = |name| report::cluster(&recorded(name)).unwrap().unwrap();
    let healthy = cluster("inspect-cluster");
    let states = healthy.nodes.values().map(|node| [node.ready, node.voter, node.initialized, node.cordoned]);
    assert_eq!(
        states.collect_vec(),
        [[true, true, true, false], [true, true, true, false], [true, false, false, false]]
    );
    let agent = &healthy.nodes["contract-agent"];
    assert_eq!((agent.labels["tier"].as_str(), agent.provider_id.as_deref()), ("web", Some("lab:///1")));
    assert!(agent.taints.contains("gpu=yes:NoSchedule"));
    assert_eq!(Some(&agent.version), report::node(&recorded("inspect-agent")).unwrap().rke2_version.as_ref());
    assert!(healthy.manifests.contains_key("cilium-values") && healthy.endpoint_ca.is_some());

    let dead = &cluster("inspect-cluster-dead-server").nodes["contract-2"];
    assert!(!dead.ready && !dead.voter);
    assert!(dead.taints.contains("node.kubernetes.io/unreachable:NoSchedule"));
}

#[test]
fn a_survey_is_read_with_a_learner_and_with_a_full_etcd() {
    let survey = |name| report::survey(&recorded(name)).unwrap();
    let members = |name| survey(name).members.unwrap().into_iter().sorted_by_key(|it| it.node.clone()).collect_vec();
    let healthy = survey("survey");
    assert!(healthy.holds_vip && !healthy.is_etcd_full);
    // An agent on each of three nodes, and one operator.
    let cilium = Addon { name: "rke2-cilium".into(), is_installed: true, wanted_pods: 4, available_pods: 4 };
    assert_eq!(healthy.addons, [cilium]);
    assert_eq!(members("survey").iter().map(|it| &it.node).collect_vec(), ["contract-1", "contract-2"]);

    let member = |node: &str, is_learner, is_leader| Member { node: node.into(), is_learner, is_leader };
    assert_eq!(members("survey-learner"), [member("", true, false), member("contract-1", false, true)]);
    assert!(survey("survey-full").is_etcd_full);
}

#[test]
fn a_held_drain_names_the_pod_and_its_budget_and_no_daemon() {
    let expected = "pods to leave: kube-system/guarded (PodDisruptionBudget guarded)";
    assert_eq!(report::task(&recorded("drain-held")), Some(TaskState::Waiting(expected.into())));
}

#[test]
fn a_task_says_what_it_waits_for_without_quorum() {
    for (name, start) in [("waiting-for-api", "the Kubernetes API"), ("waiting-for-etcd", "etcd")] {
        let state = report::task(&recorded(name));
        assert!(matches!(&state, Some(TaskState::Waiting(what)) if what.starts_with(start)), "{state:?}");
    }
}

#[test]
fn the_snapshots_on_disk_are_those_that_rke2_lists() {
    let [file] = &report::snapshots(&recorded("list-snapshots")).unwrap()[..] else { panic!("not one snapshot") };
    let listing = recorded("snapshot-ls");
    let row = listing.lines().find(|line| line.contains(" file://")).unwrap().split_whitespace().collect_vec();
    assert_eq!([row[0], row[2]], [&file.name, &file.size.to_string()]);
}

#[test]
fn a_snapshot_is_found_by_its_mark_node_and_place() {
    let is_saved = |recording, idempotency_key: &str, node: &str, place: &str| {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("private")).unwrap();
        let definition = excerpt(SAVE_SNAPSHOT, "is_saved() {", "[[ $listing =~");
        let variables = format!("mark={idempotency_key} node={node} folder='{}'", folder.path().display());
        let listing = r#"etcd_snapshot() { echo "$recorded"; }"#;
        bash(&format!("{variables}\n{listing}\n{definition}\n}}\nis_saved {place} && echo yes || echo no"), recording)
    };
    for (recording, idempotency_key, node, place, expected) in [
        ("snapshot-ls", "old", "contract-1", "s3", "yes"),
        ("snapshot-ls", "old", "contract-1", "file", "yes"),
        ("snapshot-ls", "ld", "contract-1", "file", "no"),
        ("snapshot-ls", "old", "contract", "file", "no"),
        ("snapshot-ls-local", "local", "contract-1", "file", "yes"),
        ("snapshot-ls-local", "local", "contract-1", "s3", "no"),
    ] {
        assert_eq!(
            is_saved(recording, idempotency_key, node, place).as_deref(),
            Ok(expected),
            "{idempotency_key} {node} {place}"
        );
    }
}

#[test]
fn etcds_members_and_leader_are_read() {
    let members = |name| bash(&task_code(r#"members_in "$recorded""#), name).unwrap();
    let without_ids = |name| members(name).lines().map(|it| it.split_once(',').unwrap().1.to_owned()).sorted();
    let first = "https://192.168.77.11:2379,false,contract-1";
    assert_eq!(without_ids("member-list").collect_vec(), [first, "https://192.168.77.12:2379,false,contract-2"]);
    assert_eq!(without_ids("member-list-learner").collect_vec(), [",true,", first]);
    assert_eq!(members("etcdctl-refused"), "");

    let leader = |name| bash(&task_code(r#"leader_in "$recorded""#), name).unwrap();
    let id = |hex: &str| u64::from_str_radix(hex, 16).unwrap();
    let ids = members("member-list").lines().map(|line| id(line.split_once(',').unwrap().0)).collect_vec();
    assert!(ids.contains(&id(&leader("endpoint-status"))));
    assert_eq!(leader("etcdctl-refused"), "");
}

#[test]
fn a_task_quotes_etcdctls_reason_and_not_crictls_last_line() {
    let code = task_code(r#"etcdctl() { echo "$recorded" >&2; return 1; }; ask_etcd member remove 1234"#);
    assert_eq!(bash(&code, "etcdctl-refused").unwrap(), "waiting etcd: Error: etcdserver: member not found");
}

#[test]
fn etcds_health_is_read() {
    let code = format!("health=$recorded\n{}", excerpt(INSPECT, "[[ ! $health =~", "etcd-healthy"));
    assert_eq!(bash(&code, "etcd-health").unwrap(), "etcd-healthy");
    assert_eq!(bash(&code, "etcd-health-no-quorum").unwrap(), "");
}

#[test]
fn the_end_of_a_rotation_of_the_encryption_key_is_read() {
    let condition = excerpt(ROTATE_ENCRYPTION_KEY, "until status=", "; do");
    let stand_ins = r#"rke2=rke2; timeout() { echo "$recorded"; }; has_begun() { :; }"#;
    let code = format!("{stand_ins}\n{condition} echo waits; exit; done; echo over");
    assert_eq!(bash(&code, "encryption-status-start").unwrap(), "waits");
    assert_eq!(bash(&code, "encryption-status-finished").unwrap(), "over");
}

#[test]
fn each_rejection_is_found_in_the_journal_and_an_address_that_is_down_is_none() {
    let patterns = excerpt(INSPECT, "rejections=", "401 Unauthorized");
    let search = excerpt(INSPECT, "rejection=$(journalctl", "|| true");
    let code = format!(
        "{patterns}\nunit=unit since=(); journalctl() {{ echo \"$recorded\"; }}\n{search}\necho \"$rejection\""
    );
    for (journal, reason) in [
        ("journal-server-wrong-token", "not authorized"),
        ("journal-server-other-ca", "token CA hash does not match"),
        ("journal-server-other-range", "critical configuration value mismatch"),
        ("journal-server-taken-name", "duplicate node name found"),
        ("journal-server-old-token", "encrypted with different token"),
        ("journal-malformed-token", "failed to normalize server token"),
        ("journal-agent-wrong-token", "not authorized"),
        ("journal-agent-other-ca", "token CA hash does not match"),
        ("journal-agent-other-password", "Node password rejected"),
    ] {
        let found = bash(&code, journal).unwrap();
        assert!(found.lines().last().is_some_and(|line| line.contains(reason)), "{journal}: {found}");
    }
    assert!(recorded("journal-address-down").contains("level=fatal"));
    assert_eq!(bash(&code, "journal-address-down").unwrap(), "");
}

#[test]
fn a_task_fails_only_for_what_no_waiting_cures() {
    let code = task_code(r#"kubectl() { echo "$recorded" >&2; return 1; }; ask get nodes"#);
    for name in ["kubectl-invalid-label", "kubectl-invalid-label-key", "kubectl-invalid-taint"] {
        assert_eq!(bash(&code, name), Err(recorded(name).trim_end().to_owned()));
    }
    for name in ["kubectl-refused", "kubectl-expired"] {
        let last_line = recorded(name).lines().last().unwrap().to_owned();
        assert_eq!(bash(&code, name), Ok(format!("waiting the Kubernetes API: {last_line}")));
    }
}

#[test]
fn a_refused_login_fails_the_clusters_inspection_unless_the_certificate_has_expired() {
    let judgement = excerpt(INSPECT_CLUSTER, "incurable=", "exit 1");
    let fails = |name, is_expired: bool| {
        let result = bash(&format!("answer=$recorded; is_admin_expired() {{ {is_expired}; }}\n{judgement}"), name);
        result.inspect_err(|complaint| assert_eq!(complaint, recorded(name).trim_end())).is_err()
    };
    assert!(fails("kubectl-expired", false));
    assert!(!fails("kubectl-expired", true));
    assert!(!fails("kubectl-refused", false));
}
