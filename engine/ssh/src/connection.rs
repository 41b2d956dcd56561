//! One SSH connection, direct or through a jump host, to a machine whose host key has been verified.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rke2w_core::node::{KeyPair, Login, NodeError, PublicKey, UsersBastion};
use rke2w_core::problem::Problem;
use russh::client::{self, AuthResult, Handle, Msg};
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate, ssh_key};
use russh::{Channel, ChannelOpenFailure, ChannelStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::UserKeys;

/// The timeout for each of these steps: connecting to the port, logging in, and opening a channel.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection is closed after three unanswered keepalives in a row.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// Closes an abandoned handshake, as keepalives begin only after the login.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(30);

/// ssh-agent may wait for the user to touch a security key or to confirm.
const AGENT_TIMEOUT: Duration = Duration::from_secs(25);

/// Makes connections.
pub struct Dialer {
    /// rke2w's own key. If it is `None`, every login uses the user's keys.
    key: Option<Arc<PrivateKey>>,
    user_keys: UserKeys,
}

/// A connection, which closes when its last reference is dropped.
pub struct Connection {
    handle: Handle<HostKeyCheck>,
    address: SocketAddr,
    user: String,
    host_key: ssh_key::PublicKey,
    /// The connection to the jump host, kept open for as long as this connection runs through it.
    jump: Option<Arc<Connection>>,
}

impl Dialer {
    pub fn new(key: &KeyPair, user_keys: UserKeys) -> Result<Self, Problem> {
        let key = PrivateKey::from_openssh(key.private.expose()).map_err(|error| {
            Problem::new(format!("rke2w's SSH key in the state is damaged: {error}"))
                .hint("restore the state from a backup")
        })?;
        Ok(Self { key: Some(Arc::new(key)), user_keys })
    }

    pub fn as_user(user_keys: UserKeys) -> Self {
        Self { key: None, user_keys }
    }

    /// Returns the host key that a machine presents, without logging in.
    pub async fn host_key(address: SocketAddr, jump: Option<&Arc<Connection>>) -> Result<PublicKey, NodeError> {
        let (key, _) = match jump {
            Some(jump) => in_time(address, shake_hands(jump.tunnel(address).await?, address, &[])).await??,
            None => in_time(address, shake_hands(connect(address).await?, address, &[])).await??,
        };
        Ok(key.into())
    }

    /// Logs in with whichever of `logins` has the host key that the machine shows.
    pub async fn dial(
        &self,
        address: SocketAddr,
        logins: &[Login],
        jump: Option<Arc<Connection>>,
    ) -> Result<Connection, NodeError> {
        if let Some(through) = &jump {
            let stream = through.tunnel(address).await?;
            return in_time(address, self.log_in(stream, address, logins, jump)).await?;
        }
        in_time(address, self.log_in(connect(address).await?, address, logins, None)).await?
    }

    pub async fn dial_bastion(&self, bastion: &UsersBastion) -> Result<Connection, NodeError> {
        let (addresses, login) = self.user_keys.locate(bastion).await?;
        let mut stream = Err(NodeError::Unreachable(format!("the bastion {} has no address", bastion.host)));
        for address in addresses {
            if stream.is_err() {
                stream = connect(address).await.map(|stream| (stream, address));
            }
        }
        let (stream, address) = stream?;
        let greeting = in_time(address, greet(stream, address, std::slice::from_ref(&login))).await?;
        let mut connection = greeting.map_err(|error| match error {
            NodeError::WrongHostKey { fingerprint, .. } => NodeError::Bastion {
                cause: format!("the bastion {} showed the unknown host key {fingerprint}", bastion.host),
                hint: "if it has a new key, put that in `bastion.host_key` or ~/.ssh/known_hosts",
            },
            error => error,
        })?;
        let login = self.user_keys.log_in(&mut connection.handle, &login.user, "the bastion");
        let silence = |_| unreachable(address, "the login did not end; ssh-agent may be waiting for you");
        tokio::time::timeout(AGENT_TIMEOUT, login).await.map_err(silence)?.map(|()| connection)
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: SocketAddr,
        logins: &[Login],
        jump: Option<Arc<Connection>>,
    ) -> Result<Connection, NodeError> {
        let Connection { mut handle, user, host_key, .. } = greet(stream, address, logins).await?;
        let Some(key) = &self.key else {
            self.user_keys.log_in(&mut handle, &user, &address.to_string()).await?;
            return Ok(Connection { handle, address, user, host_key, jump });
        };
        let key = PrivateKeyWithHashAlg::new(Arc::clone(key), None);
        match handle.authenticate_publickey(&user, key).await.map_err(|error| unreachable(address, error))? {
            AuthResult::Success => Ok(Connection { handle, address, user, host_key, jump }),
            // This is how russh reports a closed connection, which is sshd's answer while the machine boots.
            AuthResult::Failure { remaining_methods, .. } if remaining_methods.is_empty() => {
                Err(unreachable(address, "the connection closed during the login"))
            }
            AuthResult::Failure { .. } => Err(NodeError::Denied { address, user }),
        }
    }
}

async fn connect(address: SocketAddr) -> Result<TcpStream, NodeError> {
    let stream = in_time(address, TcpStream::connect(address)).await?;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(|error| unreachable(address, error))
}

/// Completes a handshake with a machine that has the host key of one of `logins`. It does not log in.
async fn greet(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    address: SocketAddr,
    logins: &[Login],
) -> Result<Connection, NodeError> {
    let (host_key, handshake) = shake_hands(stream, address, logins).await?;
    let Some(user) = user_for(logins, &host_key).map(str::to_owned) else {
        let fingerprint = host_key.fingerprint(HashAlg::Sha256).to_string();
        return Err(NodeError::WrongHostKey { address, fingerprint });
    };
    let handle = handshake.map_err(|error| unreachable(address, error))?;
    Ok(Connection { handle, address, user, host_key, jump: None })
}

/// Returns the host key that the machine presents, and the handshake's result. The handshake fails unless the key
/// belongs to one of `logins`.
async fn shake_hands(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    address: SocketAddr,
    logins: &[Login],
) -> Result<(ssh_key::PublicKey, Result<Handle<HostKeyCheck>, russh::Error>), NodeError> {
    let mut config = client::Config {
        keepalive_interval: Some(KEEPALIVE_INTERVAL),
        inactivity_timeout: Some(INACTIVITY_TIMEOUT),
        ..client::Config::default()
    };
    // Prefer the known keys' algorithms, so that a machine with several host keys presents one that can be verified.
    let known = || logins.iter().flat_map(|login| &login.host_keys).map(|key| key.algorithm());
    let is_known = |it: &ssh_key::Algorithm| known().any(|key| key == *it || (key.is_rsa() && it.clone().is_rsa()));
    config.preferred.key.to_mut().sort_by_key(|algorithm| !is_known(algorithm));

    let shown = Arc::new(OnceLock::new());
    let check = HostKeyCheck { logins: logins.to_vec(), shown: Arc::clone(&shown) };
    let handshake = client::connect_stream(Arc::new(config), stream, check).await;
    match shown.get() {
        Some(host_key) => Ok((host_key.clone(), handshake)),
        None => Err(unreachable(address, handshake.err().unwrap_or(russh::Error::UnknownKey))),
    }
}

impl Connection {
    pub fn is_open(&self) -> bool {
        !self.handle.is_closed() && self.jump.as_ref().is_none_or(|jump| jump.is_open())
    }

    /// Whether a new connection with these logins would accept this machine, as this user.
    pub fn satisfies(&self, logins: &[Login]) -> bool {
        user_for(logins, &self.host_key) == Some(&self.user)
    }

    pub async fn open_session(&self) -> Result<Channel<Msg>, NodeError> {
        let channel = in_time(self.address, self.handle.channel_open_session()).await?;
        channel.map_err(|error| unreachable(self.address, error))
    }

    async fn tunnel(self: &Arc<Self>, to: SocketAddr) -> Result<ChannelStream<Msg>, NodeError> {
        // Open the tunnel in a task, so that one which opens after the timeout is still closed. Left open, it would
        // count against the node's limit on unfinished handshakes.
        let this = Arc::clone(self);
        let opening = tokio::spawn(async move {
            let channel = this.handle.channel_open_direct_tcpip(to.ip().to_string(), to.port().into(), "127.0.0.1", 0);
            channel.await.map(Channel::into_stream)
        });
        let opened = in_time(to, opening).await?.map_err(|error| unreachable(to, error))?;
        opened.map_err(|error| match error {
            russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited) => NodeError::Failed {
                action: "pass through the jump host",
                output: format!("sshd at {} forbids forwarding: set AllowTcpForwarding there", self.address),
            },
            russh::Error::ChannelOpenFailure(_) => unreachable(to, format!("{} cannot connect to it", self.address)),
            error => unreachable(self.address, error),
        })
    }
}

struct HostKeyCheck {
    logins: Vec<Login>,
    shown: Arc<OnceLock<ssh_key::PublicKey>>,
}

impl client::Handler for HostKeyCheck {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        Ok(self.shown.get_or_init(|| key.clone()) == key && user_for(&self.logins, key).is_some())
    }
}

fn user_for<'a>(logins: &'a [Login], shown: &ssh_key::PublicKey) -> Option<&'a str> {
    let login = logins.iter().find(|login| login.host_keys.iter().any(|key| key.matches(shown)))?;
    Some(&login.user)
}

async fn in_time<T>(address: SocketAddr, step: impl Future<Output = T>) -> Result<T, NodeError> {
    let silence = |_| unreachable(address, format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()));
    tokio::time::timeout(CONNECT_TIMEOUT, step).await.map_err(silence)
}

fn unreachable(address: SocketAddr, cause: impl Display) -> NodeError {
    NodeError::Unreachable(format!("cannot reach {address}: {cause}"))
}
