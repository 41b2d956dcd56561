//! The user's own bastion.

use std::path::PathBuf;

use rke2w_core::node::UsersBastion;
use russh::keys::PrivateKey;
use russh::keys::agent::client::AgentClient;
use russh::keys::agent::server;
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::*;

struct Scene {
    bastion: Server,
    target: Target,
    home: TempDir,
    _node: Server,
}

async fn scene(is_pinned: bool) -> Scene {
    let (bastion, node) = (Server::start("me", key(1)).await, Server::start("ubuntu", key(2)).await);
    let host_keys = Vec::from_iter(is_pinned.then(|| key(1).public));
    let way = UsersBastion { host: "127.0.0.1".into(), port: bastion.address.port(), user: "me".into(), host_keys };
    let target = Target { jump: Some(Jump::Users(way)), ..node.target() };
    Scene { bastion, target, home: tempfile::tempdir().unwrap(), _node: node }
}

impl Scene {
    fn file(&self, name: &str, text: &str) -> Option<PathBuf> {
        let path = self.home.path().join(name);
        std::fs::write(&path, text).unwrap();
        Some(path)
    }

    fn identity(&self, pair: &KeyPair) -> UserKeys {
        UserKeys { identity: self.file("id", pair.private.expose()), ..UserKeys::default() }
    }

    async fn ping(&self, keys: UserKeys) -> Result<String, NodeError> {
        ping(&Ssh::new(&client_key(), keys).unwrap(), &self.target).await
    }

    async fn refusal(&self, keys: UserKeys) -> String {
        let Err(NodeError::Bastion { cause, .. }) = self.ping(keys).await else { panic!("not refused") };
        cause
    }
}

#[tokio::test]
async fn takes_the_users_key_and_never_the_engines() {
    let scene = scene(true).await;
    // This bastion would accept the engine's key.
    assert!(scene.refusal(UserKeys::default()).await.contains("no key for the bastion"));
    assert!(scene.refusal(scene.identity(&key(9))).await.contains("accepts none of your keys"));
    assert_eq!(scene.ping(scene.identity(&client_key())).await.unwrap(), "output");
}

#[tokio::test]
async fn tries_each_key_of_the_agent() {
    let scene = scene(true).await;
    let socket = scene.home.path().join("agent");
    let connections = futures::stream::unfold(UnixListener::bind(&socket).unwrap(), async |listener| {
        Some((listener.accept().await.map(|(stream, _)| stream), listener))
    });
    tokio::spawn(server::serve(Box::pin(connections), ()));
    let mut agent = AgentClient::connect_uds(&socket).await.unwrap();
    for pair in [key(8), client_key(), key(9)] {
        agent.add_identity(&PrivateKey::from_openssh(pair.private.expose()).unwrap(), &[]).await.unwrap();
    }
    assert_eq!(scene.ping(UserKeys { agent: Some(socket), ..UserKeys::default() }).await.unwrap(), "output");
}

#[tokio::test]
async fn must_show_a_host_key_that_is_known() {
    let scene = scene(false).await;
    let knowing = |pair: KeyPair| UserKeys {
        known_hosts: scene.file("known", &format!("[127.0.0.1]:{} {}\n", scene.bastion.address.port(), pair.public)),
        ..scene.identity(&client_key())
    };
    assert!(scene.refusal(scene.identity(&client_key())).await.contains("is unknown"));
    assert!(scene.refusal(knowing(key(5))).await.contains("showed the unknown host key SHA256:"));
    assert_eq!(scene.bastion.state().login_attempts, 0);
    assert_eq!(scene.ping(knowing(key(1))).await.unwrap(), "output");
}
