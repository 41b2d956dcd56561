//! Runs a provider's code: each call in a fresh instance, with bounded memory and time.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use wasmtime::component::{Component, HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine, Store, StoreLimits, StoreLimitsBuilder, Trap, UpdateDeadline};

use super::bindings::wit;
use super::convert::Malformed;
use super::gate::Gate;
use super::manifest::Manifest;
use super::session::unix_time;
use crate::problem::Problem;
use crate::secret::mask;

const MEMORY_BYTES: usize = 256 << 20;
const TICK: Duration = Duration::from_millis(100);
/// Twenty seconds.
const OFFLINE_TICKS: u64 = 200;
const ONLINE_DEADLINE: Duration = Duration::from_secs(300);
const REQUESTS_PER_CALL: u32 = 1000;
const LOG_LINES_PER_CALL: u32 = 200;
const LOG_LINE_BYTES: usize = 2000;

static ENGINE: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(|| {
    let engine = Engine::new(Config::new().epoch_interruption(true).cache(disk_cache()))?;
    let ticking = engine.clone();
    std::thread::Builder::new().name("provider deadlines".into()).spawn(move || {
        loop {
            std::thread::sleep(TICK);
            ticking.increment_epoch();
        }
    })?;
    Ok(engine)
});

/// Without a cache every run compiles again, which is slow but not wrong.
fn disk_cache() -> Option<Cache> {
    let mut config = CacheConfig::new();
    config.with_directory(dirs::cache_dir()?.join("rke2w").join("providers"));
    Cache::new(config).inspect_err(|error| tracing::debug!("compiled providers are not kept: {error:#}")).ok()
}

/// Why a call gave no answer that the engine can use.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it did not finish in time")]
    Deadline,
    #[error("{0}")]
    Trap(String),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        match error.downcast_ref() {
            Some(Trap::Interrupt) => Self::Deadline,
            _ => Self::Trap(error.root_cause().to_string()),
        }
    }
}

/// A component, compiled and linked.
#[derive(Clone)]
pub struct Compiled {
    title: String,
    linked: InstancePre<Host>,
}

impl Compiled {
    pub fn new(component: &[u8], manifest: &Manifest) -> Result<Self, Problem> {
        let title = format!("{} {}", manifest.name, manifest.version);
        tracing::debug!("loading the provider {}", mask(&format!("{title}: {}", manifest.description)));
        let engine = ENGINE.as_ref().map_err(|error| Problem::new(format!("cannot run WebAssembly: {error:#}")))?;
        let link = || {
            let mut linker = Linker::<Host>::new(engine);
            // A profile is offered nothing, so one that imports a function does not load.
            if manifest.driver.is_none() {
                wit::link_host::<_, HasSelf<_>>(&mut linker, |host| host)?;
            }
            linker.instantiate_pre(&Component::from_binary(engine, component)?)
        };
        let linked = link().map_err(|error| misfit(&title, &error))?;
        Ok(Self { title, linked })
    }

    pub fn profile(self) -> Result<Part<wit::Profile>, Problem> {
        let indices = wit::ProfileIndices::new(&self.linked).map_err(|error| misfit(&self.title, &error))?;
        Ok(Part { compiled: self, exports: Arc::new(move |store, instance| indices.load(store, instance)) })
    }

    pub fn driver(self) -> Result<Part<wit::Driver>, Problem> {
        let indices = wit::DriverIndices::new(&self.linked).map_err(|error| misfit(&self.title, &error))?;
        Ok(Part { compiled: self, exports: Arc::new(move |store, instance| indices.load(store, instance)) })
    }
}

fn misfit(title: &str, error: &wasmtime::Error) -> Problem {
    Problem::new(format!("{title} does not fit this rke2w: {error:#}"))
        .hint("build it against the wit/ folder of this version of rke2w, with no WASI imports")
}

type Exports<Guest> = dyn Fn(&mut Store<Host>, &Instance) -> wasmtime::Result<Guest> + Send + Sync;

/// A provider's profile or driver, ready to be called.
#[derive(Clone)]
pub struct Part<Guest> {
    compiled: Compiled,
    exports: Arc<Exports<Guest>>,
}

impl<Guest> Part<Guest> {
    /// Makes a call that has no network and no clock.
    pub fn ask<T, F>(&self, function: &str, call: impl FnOnce(Guest, Store<Host>) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut store = self.store(None);
        store.set_epoch_deadline(OFFLINE_TICKS);
        // With no network nothing can suspend the call, so it needs no executor.
        let answer = self.run(store, call).now_or_never();
        answer.unwrap_or(Err(Fault::Deadline)).map_err(|fault| self.blame(function, fault))
    }

    /// Makes a call whose requests go through `line`.
    pub async fn call<T, F>(&self, line: Arc<Line>, call: impl FnOnce(Guest, Store<Host>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut store = self.store(Some(line));
        // A busy guest yields at each tick, so the timeout ends it as surely as a waiting one.
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        tokio::time::timeout(ONLINE_DEADLINE, self.run(store, call)).await.unwrap_or(Err(Fault::Deadline))
    }

    pub fn blame(&self, function: &str, cause: impl Display) -> Problem {
        Problem::new(mask(&format!("the provider {} failed in `{function}`: {cause}", self.compiled.title)))
            .hint("if it happens again, report it to the provider's authors")
    }

    fn store(&self, line: Option<Arc<Line>>) -> Store<Host> {
        let limits = StoreLimitsBuilder::new()
            .memories(1)
            .memory_size(MEMORY_BYTES)
            .instances(16)
            .tables(16)
            .table_elements(100_000)
            .trap_on_grow_failure(true)
            .build();
        let mut store = Store::new(self.compiled.linked.engine(), Host { limits, line, requests: 0, log_lines: 0 });
        store.limiter(|host| &mut host.limits);
        store
    }

    async fn run<T, F>(&self, mut store: Store<Host>, call: impl FnOnce(Guest, Store<Host>) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let instance = self.compiled.linked.instantiate_async(&mut store).await?;
        call((self.exports)(&mut store, &instance)?, store).await
    }
}

/// One call's way to the cloud. It outlives the instance, to tell what a failed call had done.
pub struct Line {
    gate: Arc<Gate>,
    sent: AtomicBool,
    changed: AtomicBool,
}

impl Line {
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self { gate, sent: AtomicBool::new(false), changed: AtomicBool::new(false) })
    }

    /// Whether any request may have reached the cloud.
    pub fn sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }

    /// Whether a finished request may have changed something there.
    pub fn changed(&self) -> bool {
        self.changed.load(Ordering::Relaxed)
    }

    async fn send(&self, request: wit::HttpRequest) -> Result<wit::HttpResponse, wit::HttpError> {
        let reads = matches!(request.method.as_str(), "GET" | "HEAD");
        // Set first, because the deadline may drop this future halfway.
        let sent_before = self.sent.swap(true, Ordering::Relaxed);
        let outcome = self.gate.send(request).await;
        match &outcome {
            Err(wit::HttpError::Denied(_) | wit::HttpError::NotSent(_)) => {
                self.sent.store(sent_before, Ordering::Relaxed);
            }
            Ok(response) if (400..500).contains(&response.status) => {}
            Ok(_) | Err(wit::HttpError::NoReply(_)) => {
                self.changed.fetch_or(!reads, Ordering::Relaxed);
            }
        }
        outcome
    }
}

/// All that an instance can reach.
pub struct Host {
    limits: StoreLimits,
    line: Option<Arc<Line>>,
    requests: u32,
    log_lines: u32,
}

impl wit::Host for Host {
    async fn send(&mut self, request: wit::HttpRequest) -> Result<wit::HttpResponse, wit::HttpError> {
        let Some(line) = &self.line else {
            return Err(wit::HttpError::Denied("this call has no network".into()));
        };
        if self.requests == REQUESTS_PER_CALL {
            return Err(wit::HttpError::Denied(format!("one call may make at most {REQUESTS_PER_CALL} requests")));
        }
        self.requests += 1;
        line.send(request).await
    }

    /// Offline answers must be the same on every run, so there the clock stands still.
    fn now(&mut self) -> u64 {
        if self.line.is_some() { unix_time() } else { 0 }
    }

    fn log(&mut self, message: String) {
        if self.log_lines < LOG_LINES_PER_CALL && tracing::enabled!(tracing::Level::DEBUG) {
            self.log_lines += 1;
            // Cut after masking: half a secret would not be recognised.
            let mut line = mask(&message);
            line.truncate(line.floor_char_boundary(LOG_LINE_BYTES));
            tracing::debug!("provider: {line}");
        }
    }
}

#[cfg(test)]
mod tests;
