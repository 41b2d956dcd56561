//! The user's own bastion, where rke2w logs in with the user's key.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rke2w_core::node::{Login, NodeError, PublicKey, UsersBastion};
use rke2w_system::text_file;
use russh::client::{Handle, Handler};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{PrivateKeyWithHashAlg, decode_secret_key, known_hosts};

/// Where the user's own keys are.
#[derive(Debug, Clone, Default)]
pub struct UserKeys {
    /// A private key file, which is used instead of ssh-agent.
    pub identity: Option<PathBuf>,
    /// The socket of ssh-agent.
    pub agent: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
}

impl UserKeys {
    /// The bastion's addresses, and the login with the host keys that authenticate it.
    pub(super) async fn locate(&self, bastion: &UsersBastion) -> Result<(Vec<SocketAddr>, Login), NodeError> {
        let UsersBastion { host, port, user, host_keys } = bastion;
        let known = || {
            let lines = known_hosts::known_host_keys_path(host, *port, self.known_hosts.as_ref()?).ok()?;
            Some(lines.into_iter().map(|(_, key)| PublicKey::from(key)).collect())
        };
        let host_keys = if host_keys.is_empty() { known().unwrap_or_default() } else { host_keys.clone() };
        if host_keys.is_empty() {
            return Err(NodeError::Bastion {
                cause: format!("the host key of the bastion {host} is unknown"),
                hint: "set `bastion.host_key`, or log in there once with ssh, which adds it to ~/.ssh/known_hosts",
            });
        }
        let addresses = tokio::net::lookup_host((host.as_str(), *port)).await.map_err(|error| NodeError::Bastion {
            cause: format!("cannot find the bastion {host}: {error}"),
            hint: "check `bastion.host`; rke2w does not read ~/.ssh/config",
        })?;
        Ok((addresses.collect(), Login { user: user.clone(), host_keys }))
    }

    pub(super) async fn log_in<H: Handler>(
        &self,
        handle: &mut Handle<H>,
        user: &str,
        host: &str,
    ) -> Result<(), NodeError> {
        const SUPPLY: &str = "add your key to ssh-agent with `ssh-add`, or pass one with no passphrase as --identity";
        let unusable = |cause: String| NodeError::Bastion { cause, hint: SUPPLY };
        let broken = |error: &dyn std::fmt::Display| NodeError::Unreachable(format!("cannot reach {host}: {error}"));
        let hash = handle.best_supported_rsa_hash().await.map_err(|error| broken(&error))?.flatten();

        if let Some(path) = &self.identity {
            let key = (text_file::read(path, text_file::LARGEST_KEY).map_err(Into::into))
                .and_then(|text| decode_secret_key(&text, None))
                .map_err(|error| unusable(format!("cannot use {} for {host}: {error}", path.display())))?;
            let result = handle.authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash)).await;
            if result.map_err(|error| broken(&error))?.success() {
                return Ok(());
            }
        } else {
            let socket = self.agent.as_ref().ok_or_else(|| unusable(format!("there is no key for {host}")))?;
            let silent = |error: &dyn std::fmt::Display| unusable(format!("ssh-agent gives no key: {error}"));
            let mut agent = AgentClient::connect_uds(socket).await.map_err(|error| silent(&error))?;
            for identity in agent.request_identities().await.map_err(|error| silent(&error))? {
                let result = match identity {
                    AgentIdentity::PublicKey { key, .. } => {
                        let hash = hash.filter(|_| key.algorithm().is_rsa());
                        handle.authenticate_publickey_with(user, key, hash, &mut agent).await
                    }
                    AgentIdentity::Certificate { certificate, .. } => {
                        let hash = hash.filter(|_| certificate.algorithm().is_rsa());
                        handle.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                    }
                };
                if result.map_err(|error| silent(&error))?.success() {
                    return Ok(());
                }
            }
        }
        Err(NodeError::Bastion {
            cause: format!("{host} accepts none of your keys for the user {user}"),
            hint: "check that user (`bastion.user`, or `system_user` for a node), and that ssh-agent or --identity has a key that it knows",
        })
    }
}
