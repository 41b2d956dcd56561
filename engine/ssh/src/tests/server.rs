//! An SSH server on loopback. It runs nothing: it records each command and gives a set answer.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rke2w_core::node::{KeyPair, Login, Target};
use russh::keys::PrivateKey;
use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub fn key(seed: u8) -> KeyPair {
    KeyPair::from_seed(&[seed; 32]).unwrap()
}

pub fn client_key() -> KeyPair {
    key(0)
}

#[derive(Clone)]
pub enum Answer {
    Exit { status: u32, stdout: String, stderr: String },
    NoProgress,
}

pub struct Request {
    pub line: String,
    pub input: Vec<u8>,
}

pub struct State {
    pub host_key: KeyPair,
    pub answer: Answer,
    /// Refuses new connections, like a firewall that allows only established ones.
    pub refuses_connections: bool,
    /// How many of the next channels to refuse, as a stale connection would.
    pub channels_to_refuse: usize,
    pub login_attempts: usize,
    pub requests: Vec<Request>,
    user: String,
    relays: JoinSet<()>,
}

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    pub requested: Arc<Notify>,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub async fn start(user: &str, host_key: KeyPair) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = State {
            host_key,
            answer: Answer::Exit { status: 0, stdout: "output".into(), stderr: String::new() },
            refuses_connections: false,
            channels_to_refuse: 0,
            login_attempts: 0,
            requests: Vec::new(),
            user: user.into(),
            relays: JoinSet::new(),
        };
        let address = listener.local_addr().unwrap();
        let server = Self { address, requested: Arc::default(), state: Arc::new(Mutex::new(state)) };
        let accepting = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                accepting.serve(socket);
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn login(&self) -> Login {
        let state = self.state();
        Login { user: state.user.clone(), host_keys: vec![state.host_key.public.clone()] }
    }

    pub fn target(&self) -> Target {
        Target { name: "node".into(), address: self.address, login: self.login(), jump: None }
    }

    /// Closes every socket without an SSH disconnect message.
    pub async fn cut_connections(&self) {
        let mut relays = std::mem::take(&mut self.state().relays);
        relays.shutdown().await;
    }

    fn serve(&self, mut socket: TcpStream) {
        let mut state = self.state();
        if state.refuses_connections {
            return;
        }
        let config = server::Config {
            keys: vec![PrivateKey::from_openssh(state.host_key.private.expose()).unwrap()],
            auth_rejection_time: Duration::ZERO,
            ..server::Config::default()
        };
        let (mut outer, inner) = tokio::io::duplex(1 << 16);
        socket.set_nodelay(true).unwrap();
        state.relays.spawn(async move { drop(tokio::io::copy_bidirectional(&mut socket, &mut outer).await) });
        let handler = Handler { server: self.clone(), requests: HashMap::new() };
        tokio::spawn(server::run_stream(Arc::new(config), inner, handler));
    }
}

struct Handler {
    server: Server,
    requests: HashMap<ChannelId, Request>,
}

type Handled<T = ()> = Result<T, russh::Error>;

impl server::Handler for Handler {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Handled<Auth> {
        let mut state = self.server.state();
        state.login_attempts += 1;
        Ok(if user == state.user && client_key().public.matches(key.public_key) {
            Auth::Accept
        } else {
            Auth::reject()
        })
    }

    async fn channel_open_session(&mut self, _: Channel<Msg>, reply: ChannelOpenHandle, _: &mut Session) -> Handled {
        let left = self.server.state().channels_to_refuse.checked_sub(1);
        match left {
            Some(left) => self.server.state().channels_to_refuse = left,
            None => reply.accept().await,
        }
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Handled {
        assert_eq!(host, "127.0.0.1");
        match TcpStream::connect(format!("{host}:{port}")).await {
            Ok(mut socket) => {
                reply.accept().await;
                socket.set_nodelay(true)?;
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut socket, &mut channel.into_stream()).await },
                );
            }
            Err(_) => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }

    async fn exec_request(&mut self, channel: ChannelId, line: &[u8], session: &mut Session) -> Handled {
        self.requests.insert(channel, Request { line: String::from_utf8_lossy(line).into(), input: Vec::new() });
        session.channel_success(channel)
    }

    async fn data(&mut self, channel: ChannelId, data: &[u8], _: &mut Session) -> Handled {
        if let Some(request) = self.requests.get_mut(&channel) {
            request.input.extend_from_slice(data);
        }
        Ok(())
    }

    async fn channel_eof(&mut self, channel: ChannelId, session: &mut Session) -> Handled {
        let Some(request) = self.requests.remove(&channel) else { return Ok(()) };
        let mut state = self.server.state();
        state.requests.push(request);
        self.server.requested.notify_one();
        let Answer::Exit { status, stdout, stderr } = state.answer.clone() else { return Ok(()) };
        session.extended_data(channel, 1, stderr.into_bytes())?;
        session.data(channel, stdout.into_bytes())?;
        session.exit_status_request(channel, status)?;
        session.close(channel)
    }
}
