//! The open connections: one to the jump host, and one to each node.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rke2w_core::node::{Jump, Login, NodeError, PublicKey, Target};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::command::Command;
use crate::connection::{Connection, Dialer};

/// Each tunnel takes one of the 1,024 file descriptors that the jump host's sshd usually has.
const MOST_CONNECTIONS: usize = 512;
/// How many commands that need a new connection may run at once, on top of `MOST_CONNECTIONS`. A command that has a
/// connection skips this limit, so it never waits for machines that are still booting.
const MOST_NEWCOMERS: usize = 384;
/// sshd takes 10 sessions on a connection (`MaxSessions`), and may still count one that has just ended.
pub const MOST_COMMANDS_ON_A_NODE: usize = 8;

pub struct Pool {
    dialer: Dialer,
    /// Each slot has its own lock, so a machine gets one handshake at a time and does not delay other machines.
    slots: Mutex<HashMap<Route, Arc<tokio::sync::Mutex<Slot>>>>,
    newcomers: Semaphore,
    commands_by_node: Mutex<HashMap<Route, Arc<Semaphore>>>,
    /// Host keys that nodes were told to replace, each with its replacement.
    successors: Mutex<Vec<(PublicKey, PublicKey)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Direct(SocketAddr),
    ThroughJump(SocketAddr),
    UsersBastion,
}

impl Route {
    fn to(node: &Target) -> Self {
        if node.jump.is_some() { Self::ThroughJump(node.address) } else { Self::Direct(node.address) }
    }
}

#[derive(Default)]
struct Slot {
    connection: Option<Arc<Connection>>,
    /// When a handshake last went unanswered, and its error. Callers that were queued behind it get the same error.
    silence: Option<(Instant, NodeError)>,
}

/// A connection, and whether it may have died unnoticed before it was handed out.
pub struct Lease {
    connection: Arc<Connection>,
    reused: bool,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Self {
        let (newcomers, commands_by_node) = (Semaphore::new(MOST_NEWCOMERS), Mutex::default());
        Self { dialer, slots: Mutex::default(), newcomers, commands_by_node, successors: Mutex::default() }
    }

    pub async fn run(&self, node: &Target, command: &Command) -> Result<String, NodeError> {
        let _turn = if self.is_connected(node) { None } else { self.newcomers.acquire().await.ok() };
        let mut lease = self.connect(node).await?;
        // Queue after connecting, so that all commands for an unreachable node fail together.
        let queue = self.queue_of(node);
        let _turn_on_node = queue.acquire().await;
        let mut channel = lease.connection.open_session().await;
        if channel.is_err() && lease.reused {
            self.forget(node);
            lease = self.connect(node).await?;
            channel = lease.connection.open_session().await;
        }
        let outcome = async { command.run(channel?, node.address).await }.await;
        // An abandoned command leaves its channel open, and only closing the connection ends that channel.
        outcome.inspect_err(|_| self.forget(node))
    }

    /// Runs a command on the first machine of the cluster on the route to a node.
    pub async fn run_at_entry(&self, node: &Target, command: &Command) -> Result<String, NodeError> {
        let Some(jump @ Jump::Ours { address, .. }) = &node.jump else { return self.run(node, command).await };
        command.run(self.connect_to_jump(jump).await?.connection.open_session().await?, *address).await
    }

    pub async fn connect(&self, node: &Target) -> Result<Lease, NodeError> {
        let logins = slice::from_ref(&node.login);
        let dial = async {
            let Some(jump) = &node.jump else { return self.dialer.dial(node.address, logins, None).await };
            let Lease { connection, reused } = self.connect_to_jump(jump).await?;
            match self.dialer.dial(node.address, logins, Some(Arc::clone(&connection))).await {
                Err(_) if reused && !connection.is_open() => {
                    let fresh = self.connect_to_jump(jump).await?.connection;
                    self.dialer.dial(node.address, logins, Some(fresh)).await
                }
                outcome => outcome,
            }
        };
        self.reuse_or(Route::to(node), Some(logins), dial).await
    }

    /// Opens a connection outside the pool, with its own connection to the jump host.
    pub async fn connect_apart(&self, node: &Target) -> Result<Connection, NodeError> {
        let jump = match &node.jump {
            Some(jump) => Some(Arc::new(self.dial_jump(jump).await?)),
            None => None,
        };
        self.dialer.dial(node.address, slice::from_ref(&node.login), jump).await
    }

    pub async fn host_key(&self, address: SocketAddr, jump: Option<&Jump>) -> Result<PublicKey, NodeError> {
        match jump {
            Some(jump) => Dialer::host_key(address, Some(&self.connect_to_jump(jump).await?.connection)).await,
            None => Dialer::host_key(address, None).await,
        }
    }

    /// Records that a machine is about to switch host keys. The machine may be the jump host of operations that began
    /// before its new key was known.
    pub fn expect_key(&self, login: &Login, next: &PublicKey) {
        lock(&self.successors).extend(login.host_keys.iter().map(|old| (old.clone(), next.clone())));
    }

    /// Removes a node's connection from the pool. It stays open until the operations that are using it finish.
    pub fn forget(&self, node: &Target) {
        lock(&self.slots).remove(&Route::to(node));
    }

    pub fn clear(&self) {
        lock(&self.slots).clear();
    }

    async fn connect_to_jump(&self, jump: &Jump) -> Result<Lease, NodeError> {
        let (route, logins) = match jump {
            Jump::Ours { address, logins } => (Route::Direct(*address), Some(self.with_successors(logins))),
            Jump::Users(_) => (Route::UsersBastion, None),
        };
        self.reuse_or(route, logins.as_deref(), self.dial_jump(jump)).await
    }

    async fn dial_jump(&self, jump: &Jump) -> Result<Connection, NodeError> {
        match jump {
            Jump::Ours { address, logins } => self.dialer.dial(*address, &self.with_successors(logins), None).await,
            Jump::Users(bastion) => self.dialer.dial_bastion(bastion).await,
        }
    }

    fn with_successors(&self, logins: &[Login]) -> Vec<Login> {
        let mut logins = logins.to_vec();
        for (old, next) in lock(&self.successors).iter() {
            for login in logins.iter_mut().filter(|login| login.host_keys.contains(old)) {
                login.host_keys.push(next.clone());
            }
        }
        logins
    }

    /// Reuses the route's open connection, or dials. With `logins`, a connection is reused only if it matches one of
    /// them.
    async fn reuse_or(
        &self,
        route: Route,
        logins: Option<&[Login]>,
        dial: impl Future<Output = Result<Connection, NodeError>>,
    ) -> Result<Lease, NodeError> {
        let asked = Instant::now();
        let slot = self.slot(route);
        let mut slot = slot.lock().await;
        let serves = |old: &&Arc<Connection>| old.is_open() && logins.is_none_or(|logins| old.satisfies(logins));
        if let Some(connection) = slot.connection.as_ref().filter(serves) {
            return Ok(Lease { connection: Arc::clone(connection), reused: true });
        }
        if let Some((_, error)) = slot.silence.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(error.clone());
        }
        let connection = Box::pin(dial).await.map(Arc::new).inspect_err(|error| {
            if matches!(error, NodeError::Unreachable(_)) {
                slot.silence = Some((Instant::now(), error.clone()));
            }
        })?;
        slot.connection = Some(Arc::clone(&connection));
        Ok(Lease { connection, reused: false })
    }

    fn is_connected(&self, node: &Target) -> bool {
        let slot = lock(&self.slots).get(&Route::to(node)).cloned();
        slot.is_some_and(|slot| slot.try_lock().is_ok_and(|slot| slot.connection.is_some()))
    }

    fn queue_of(&self, node: &Target) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(MOST_COMMANDS_ON_A_NODE));
        Arc::clone(lock(&self.commands_by_node).entry(Route::to(node)).or_insert_with(new))
    }

    fn slot(&self, route: Route) -> Arc<tokio::sync::Mutex<Slot>> {
        let mut slots = lock(&self.slots);
        if slots.len() >= MOST_CONNECTIONS && !slots.contains_key(&route) {
            // The jump host's connection is in use for as long as another connection runs through it.
            let is_in_use = |slot: &Slot| slot.connection.as_ref().is_some_and(|it| Arc::strong_count(it) > 1);
            let is_idle = |slot: &Arc<tokio::sync::Mutex<Slot>>| {
                Arc::strong_count(slot) == 1 && slot.try_lock().is_ok_and(|slot| !is_in_use(&slot))
            };
            // Find all idle slots before removing any, or closing the last tunnel would make the jump host look idle
            // too.
            let idle = slots.iter().filter(|(_, slot)| is_idle(slot)).map(|(route, _)| *route).collect::<Vec<_>>();
            idle.iter().for_each(|route| _ = slots.remove(route));
        }
        Arc::clone(slots.entry(route).or_default())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
