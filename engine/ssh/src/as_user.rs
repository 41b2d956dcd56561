//! SSH with the user's own key, to a machine whose host key is not on record.

use std::net::SocketAddr;

use async_trait::async_trait;
use rke2w_core::node::{Jump, NodeError, PublicKey, Target, UserSsh};
use rke2w_core::secret::Secret;

use crate::UserKeys;
use crate::command::Command;
use crate::connection::Dialer;
use crate::pool::Pool;

pub struct SshAsUser(Pool);

impl SshAsUser {
    pub fn new(keys: UserKeys) -> Self {
        Self(Pool::new(Dialer::as_user(keys)))
    }
}

#[async_trait]
impl UserSsh for SshAsUser {
    async fn host_key(&self, address: SocketAddr, jump: Option<&Jump>) -> Result<PublicKey, NodeError> {
        self.0.host_key(address, jump).await
    }

    async fn read(&self, node: &Target, path: &str) -> Result<Option<Secret>, NodeError> {
        let command = Command::new("read a file", r#"[[ ! -e $1 ]] || cat "$1""#).argument(path);
        let contents = self.0.run(node, &command).await?;
        Ok((!contents.is_empty()).then(|| Secret::new(contents)))
    }
}
