//! The transport, against servers on loopback. The scripts need a real machine, and run in the lab.

mod bastion;
mod recorded;
#[cfg(target_os = "linux")]
mod scripts;
mod server;
mod session;
mod tasks;

use std::io::Read as _;

use futures::future::join_all;
use rke2w_core::node::{Jump, Login};
use tokio::net::TcpListener;

use self::server::{Answer, Server, client_key, key};
use super::*;

fn ssh() -> Ssh {
    Ssh::new(&client_key(), UserKeys::default()).unwrap()
}

async fn ping(ssh: &Ssh, node: &Target) -> Result<String, NodeError> {
    ssh.read_log(node, Log::Preparation).await
}

/// A jump host, a node behind it, and the node's target. The jump host's logins begin with that of another server.
async fn jump_and_node() -> (Server, Server, Target) {
    let (jump, node) = (Server::start("debian", key(1)).await, Server::start("ubuntu", key(2)).await);
    let other = Login { user: "other".into(), host_keys: vec![key(3).public] };
    let way = Jump::Ours { address: jump.address, logins: vec![other, jump.login()] };
    let target = Target { jump: Some(way), ..node.target() };
    (jump, node, target)
}

fn logins(jump: &Server, node: &Server) -> (usize, usize) {
    (jump.state().login_attempts, node.state().login_attempts)
}

fn last_words(server: &Server) -> Vec<String> {
    server.state().requests.iter().map(|request| request.line.rsplit(' ').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn operations_share_one_connection_to_each_machine() {
    let ((jump, node, target), ssh) = (jump_and_node().await, ssh());
    let second = Server::start("ubuntu", key(4)).await;
    let second = Target { jump: target.jump.clone(), ..second.target() };

    for answer in join_all([&target, &second, &target, &second].map(|node| ping(&ssh, node))).await {
        assert_eq!(answer.unwrap(), "output");
    }
    assert_eq!(logins(&jump, &node), (1, 1));
    assert_eq!((jump.state().requests.len(), node.state().requests.len()), (0, 2));

    ssh.disconnect().await;
    ping(&ssh, &target).await.unwrap();
    assert_eq!(logins(&jump, &node), (2, 2));
}

#[tokio::test]
async fn a_wrong_host_key_gets_no_login() {
    let (jump, node, target) = jump_and_node().await;
    // This host key is accepted for the public address, but not for this node.
    node.state().host_key = key(1);
    let error = ping(&ssh(), &target).await.unwrap_err();
    assert!(matches!(error, NodeError::WrongHostKey { address, .. } if address == node.address), "{error}");

    jump.state().host_key = key(9);
    let error = ping(&ssh(), &target).await.unwrap_err();
    assert!(matches!(error, NodeError::WrongHostKey { address, .. } if address == jump.address), "{error}");
    assert_eq!(logins(&jump, &node), (1, 0));
}

#[tokio::test]
async fn a_connection_is_not_reused_once_its_key_is_given_up() {
    let (node, ssh) = (Server::start("ubuntu", key(1)).await, ssh());
    let mut target = node.target();
    ping(&ssh, &target).await.unwrap();

    target.login.host_keys = vec![key(2).public];
    assert!(matches!(ping(&ssh, &target).await, Err(NodeError::WrongHostKey { .. })));
    node.state().host_key = key(2);
    ping(&ssh, &target).await.unwrap();
}

#[tokio::test]
async fn the_jump_host_may_switch_keys_under_an_older_target() {
    let ((jump, _node, target), ssh) = (jump_and_node().await, ssh());
    ssh.switch_host_key(&jump.target(), &key(9).public).await.unwrap();
    jump.state().host_key = key(9);
    ping(&ssh, &target).await.unwrap();
}

#[tokio::test]
async fn a_refused_key_is_denied() {
    let node = Server::start("ubuntu", key(1)).await;
    let error = ping(&Ssh::new(&key(9), UserKeys::default()).unwrap(), &node.target()).await.unwrap_err();
    assert_eq!(error, NodeError::Denied { address: node.address, user: "ubuntu".into() });
}

#[tokio::test]
async fn a_failure_quotes_only_the_complaint() {
    let node = Server::start("ubuntu", key(1)).await;
    node.state().answer =
        Answer::Exit { status: 1, stdout: "client-key-data".into(), stderr: "sudo: Permission denied\n".into() };
    let error = ssh().read_kubeconfig(&node.target()).await.unwrap_err();
    assert_eq!(error, NodeError::Failed { action: "read the kubeconfig", output: "sudo: Permission denied".into() });
}

#[tokio::test]
async fn a_full_disk_is_named_with_the_next_step() {
    let node = Server::start("ubuntu", key(1)).await;
    let complaint = "install: error writing '/etc/rancher/rke2/.config.yaml.partial': No space left on device";
    node.state().answer = Answer::Exit { status: 1, stdout: String::new(), stderr: complaint.into() };
    let problem = Problem::from(ssh().push(&node.target(), &[], false).await.unwrap_err());
    assert_eq!((&*problem.message, problem.evidence.as_deref()), ("could not write files", Some(complaint)));
    assert!(problem.hint.unwrap().starts_with("a disk is full"));
}

#[tokio::test]
async fn output_has_a_limit() {
    let node = Server::start("ubuntu", key(1)).await;
    let stdout = "x".repeat(command::LARGEST_OUTPUT + 1);
    node.state().answer = Answer::Exit { status: 0, stdout, stderr: String::new() };
    let error = ping(&ssh(), &node.target()).await.unwrap_err();
    assert!(matches!(&error, NodeError::Failed { output, .. } if output.contains("more than 4 MiB")), "{error:?}");
}

#[tokio::test]
async fn files_travel_on_standard_input() {
    let (_jump, node, target) = jump_and_node().await;
    // Larger than a channel's window.
    let contents = "$ # ; \" ' \\ ` hunter2\n".repeat(120_000);
    let file = NodeFile { path: "/etc/a b".into(), contents: contents.clone(), mode: 0o640, owner: None };
    ssh().push(&target, &[file], true).await.unwrap();

    let request = node.state().requests.pop().unwrap();
    assert!(request.line.starts_with("sudo -n bash ") && request.line.ends_with(" rke2w --needs-restart"));
    assert!(!request.line.contains("hunter2"));
    let archive = request.input.strip_prefix(concat!(include_str!("../scripts/push.sh"), "\0").as_bytes()).unwrap();
    let mut members = Vec::new();
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let (mut entry, mut text) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        members.push((entry.path().unwrap().display().to_string(), text));
    }
    assert!(members == [("0".into(), contents), ("index".into(), "0 640 root /etc/a b\n".into())]);
}

#[tokio::test]
async fn any_number_of_files_takes_one_command() {
    let (jump, node, target) = jump_and_node().await;
    let file = |number| NodeFile { path: format!("/etc/{number}"), contents: "text".into(), mode: 0o600, owner: None };
    ssh().push(&target, &(0..1000).map(file).collect::<Vec<_>>(), false).await.unwrap();
    assert_eq!((logins(&jump, &node), last_words(&node).len()), ((1, 1), 1));
}

#[tokio::test]
async fn a_node_gets_no_more_sessions_than_sshd_allows_and_its_queue_holds_up_no_other() {
    let (busy, idle, ssh) = (Server::start("ubuntu", key(1)).await, Server::start("ubuntu", key(2)).await, ssh());
    busy.state().answer = Answer::NoProgress;
    let target = busy.target();
    let fill_up = async {
        while last_words(&busy).len() < pool::MOST_COMMANDS_ON_A_NODE {
            busy.requested.notified().await;
        }
        ping(&ssh, &idle.target()).await.unwrap();
    };
    tokio::select! {
        _ = join_all((0..30).map(|_| ping(&ssh, &target))) => panic!("a silent node has answered"),
        () = fill_up => assert_eq!(last_words(&busy).len(), 8),
    }
}

#[tokio::test]
async fn a_cut_connection_is_replaced() {
    let ((jump, node, target), ssh) = (jump_and_node().await, ssh());
    ping(&ssh, &target).await.unwrap();
    node.cut_connections().await;
    ping(&ssh, &target).await.unwrap();
    assert_eq!(logins(&jump, &node), (1, 2));
    jump.cut_connections().await;
    ping(&ssh, &target).await.unwrap();
    assert_eq!(logins(&jump, &node), (2, 3));
}

#[tokio::test]
async fn a_stale_connection_gets_one_fresh_try() {
    let (node, ssh) = (Server::start("ubuntu", key(1)).await, ssh());
    ping(&ssh, &node.target()).await.unwrap();
    node.state().channels_to_refuse = 1;
    ping(&ssh, &node.target()).await.unwrap();
    node.state().channels_to_refuse = 5;
    assert!(matches!(ping(&ssh, &node.target()).await, Err(NodeError::Unreachable(_))));
    assert_eq!(node.state().login_attempts, 3);
}

#[tokio::test]
async fn a_silent_node_times_out_and_holds_up_no_other() {
    let ((_jump, _node, target), ssh) = (jump_and_node().await, ssh());
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dead = Target { address: silent.local_addr().unwrap(), ..target.clone() };

    let (errors, _socket) = tokio::join!(join_all((0..20).map(|_| ping(&ssh, &dead))), async {
        let socket = silent.accept().await.unwrap();
        ping(&ssh, &target).await.unwrap();
        tokio::time::pause();
        socket
    });
    let expected = NodeError::Unreachable(format!("cannot reach {}: no answer within 10 s", dead.address));
    assert_eq!(errors, vec![Err(expected); 20]);
    let second_connection = tokio::time::timeout(Duration::from_secs(1), silent.accept()).await;
    assert!(second_connection.is_err());
}

#[tokio::test]
async fn a_command_that_never_ends_times_out() {
    let (node, ssh) = (Server::start("ubuntu", key(1)).await, ssh());
    node.state().answer = Answer::NoProgress;
    let (target, command) = (node.target(), Command::new("wait", "").timeout(Duration::from_secs(9)));
    let (outcome, ()) = tokio::join!(ssh.tell(&target, command), async {
        node.requested.notified().await;
        tokio::time::pause();
    });
    let expected = format!("could not wait: {} did not finish within 9 s", node.address);
    assert_eq!(outcome, Err(NodeError::Unreachable(expected)));
}

#[tokio::test]
async fn firewall_rules_are_confirmed_over_wholly_new_connections() {
    let ((jump, node, target), ssh) = (jump_and_node().await, ssh());
    ssh.load_firewall(&target, Guard::Revert).await.unwrap();
    assert_eq!(logins(&jump, &node), (2, 2));
    assert_eq!(last_words(&node), ["try", "confirm"]);

    jump.state().refuses_connections = true;
    assert_eq!(ssh.load_firewall(&target, Guard::Revert).await, Err(NodeError::LockedOut));
    assert_eq!(last_words(&node)[2..], ["try", "revert"]);
}
