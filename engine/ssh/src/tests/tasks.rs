//! What each task sends.

use rke2w_core::cloud::Credential;
use rke2w_core::node::{Relabelling, SnapshotSource};
use rke2w_core::ops::{defragment, rotate_certificates, rotate_encryption_key};

use super::server::{Answer, Server, key};
use super::*;

/// The arguments and the input of a task's script.
async fn sent(task: Task) -> (Vec<String>, String) {
    let node = Server::start("ubuntu", key(1)).await;
    node.state().answer = Answer::Exit { status: 0, stdout: "done\n".into(), stderr: String::new() };
    let target = Target { name: "demo-server-1".into(), ..node.target() };
    assert_eq!(ssh().perform(&target, &task).await, Ok(TaskState::Done));

    let request = node.state().requests.pop().unwrap();
    let (script, input) = std::str::from_utf8(&request.input).unwrap().split_once('\0').unwrap();
    assert!(script.contains("\nfinish() ") && !script.contains("\n. "), "{task:?} sources what no node has");
    let words = shlex::split(&request.line).unwrap();
    (words.into_iter().skip_while(|word| word != "rke2w").skip(1).collect(), input.to_owned())
}

#[tokio::test]
async fn each_task_gets_its_arguments() {
    let (version, vip, word) = ("v1.36.3+rke2r1".parse().unwrap(), [10, 0, 0, 9].into(), || "a".to_owned());
    let cases = [
        (Task::Download(version), "stage v1.36.3+rke2r1"),
        (Task::Install(version), "install v1.36.3+rke2r1"),
        (Task::GrowFileSystems([("boot".into(), 40), ("rke2".into(), 80)].into()), "boot=40 rke2=80"),
        (Task::Reboot(word()), "a"),
        (Task::MarkNeedsRestart(word()), "a"),
        (Task::YieldVip(vip), "10.0.0.9"),
        (Task::Halt(Some(vip)), "10.0.0.9"),
        (Task::Halt(None), ""),
        (Task::SetDataAside(word()), "a"),
        (Task::Reregister(word().into()), "a"),
        (Task::Once(&rotate_certificates::SCRIPT, word()), "a"),
        (Task::Once(&rotate_encryption_key::SCRIPT, word()), "a"),
        (Task::SaveSnapshot { idempotency_key: word(), in_bucket: true }, "a demo-server-1 s3"),
        (Task::SaveSnapshot { idempotency_key: word(), in_bucket: false }, "a demo-server-1 file"),
        (Task::DeleteSnapshots(vec![word(), "b".into()]), "a b"),
        (Task::Once(&defragment::SCRIPT, word()), "a"),
        (Task::Drain { node: word().into(), overrides_budgets: false }, "a"),
        (Task::Drain { node: word().into(), overrides_budgets: true }, "a --disable-eviction"),
        (Task::Uncordon(word().into()), "a"),
        (Task::AwaitKubelet { node: word().into(), since: jiff::Timestamp::constant(7, 0) }, "a 7"),
        (Task::RemoveMember(word().into()), "a"),
        (Task::Forget(word().into()), "a"),
        (Task::AwaitCharts(vec![word(), "b".into()]), "a b"),
    ];
    for (task, expected) in cases {
        assert_eq!(sent(task.clone()).await.0.join(" "), expected, "{task:?}");
    }
}

#[tokio::test]
async fn secrets_travel_on_standard_input() {
    let token = Secret::new("the-token");
    assert_eq!(sent(Task::RotateToken(token.clone())).await, (vec![], "the-token\n".to_owned()));

    let key = Some(Credential { id: "id".into(), secret: Secret::new("$ # \" ' \\ `") });
    let from = Some(SnapshotSource::Bucket { name: "a b".into(), key, location: Default::default() });
    let (arguments, input) = sent(Task::Reset { idempotency_key: "m".into(), token, from }).await;
    assert_eq!(arguments, ["m", "bucket", "a b"]);
    let expected =
        serde_json::json!({ "token": "the-token", "etcd-s3-access-key": "id", "etcd-s3-secret-key": "$ # \" ' \\ `" });
    assert_eq!(serde_yaml::from_str::<serde_json::Value>(&input).unwrap(), expected);
}

#[tokio::test]
async fn what_gets_a_new_value_is_not_removed_first() {
    let change = Relabelling {
        node: "n".into(),
        set_labels: [("tier".into(), "new".into())].into(),
        remove_labels: vec!["tier".into(), "old".into()],
        set_taints: vec!["gpu=new:NoSchedule".into()],
        remove_taints: vec!["gpu=old:NoSchedule".into(), "gpu=old:NoExecute".into(), "bare:NoSchedule".into()],
    };
    let expected = "n gpu:NoExecute- bare:NoSchedule- gpu=new:NoSchedule -- old- tier=new";
    assert_eq!(sent(Task::Relabel(change)).await.0.join(" "), expected);
}
