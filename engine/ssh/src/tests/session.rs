//! The user's own command on a node. Tests with a terminal need a real sshd, and run in the lab.

use rke2w_core::node::{NodeError, Target};
use tokio::sync::mpsc;

use super::server::{Answer, key};
use super::{jump_and_node, ssh};
use crate::session::{Input, Program};

async fn run(node: &Target, stdin: &[u8]) -> Result<(u8, Vec<u8>, Vec<u8>), NodeError> {
    let (sender, input) = mpsc::channel(2);
    for input in [Input::Bytes(stdin.to_vec()), Input::End] {
        assert!(sender.try_send(input).is_ok());
    }
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let program = Program { command: Some("wc -c | cat".into()), terminal: None };
    let status = ssh().open_session(node).await?.run(program, input, &mut stdout, &mut stderr).await?;
    Ok((status, stdout, stderr))
}

#[tokio::test]
async fn passes_on_the_command_its_streams_and_its_status() {
    let (_jump, node, target) = jump_and_node().await;
    node.state().answer = Answer::Exit { status: 42, stdout: "\x1b[1mout\r\n".into(), stderr: "err".into() };
    // Larger than a channel's window, and no text.
    let stdin = [0, 0xff, b'\r', b'\n'].repeat(700_000);

    assert_eq!(run(&target, &stdin).await, Ok((42, b"\x1b[1mout\r\n".to_vec(), b"err".to_vec())));
    let request = node.state().requests.pop().unwrap();
    assert!(request.line == "wc -c | cat" && request.input == stdin);
}

#[tokio::test]
async fn a_cut_connection_is_no_success() {
    let (_jump, node, target) = jump_and_node().await;
    node.state().answer = Answer::NoProgress;
    let (outcome, ()) = tokio::join!(run(&target, b"x"), async {
        node.requested.notified().await;
        node.cut_connections().await;
    });
    assert_eq!(outcome, Err(NodeError::Unreachable(format!("the connection to {} broke off", node.address))));
}

#[tokio::test]
async fn needs_the_nodes_own_host_key() {
    let (_jump, node, target) = jump_and_node().await;
    node.state().host_key = key(1);
    assert!(matches!(run(&target, b"x").await, Err(NodeError::WrongHostKey { .. })));
}
