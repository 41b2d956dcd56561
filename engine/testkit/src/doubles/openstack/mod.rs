//! A stateful stand-in for OpenStack on loopback, seeded like the lab and answering as the lab does. The `lifecycle`
//! test runs against both, which keeps the double faithful.
//!
//! One listener serves everything: Keystone and S3 at the root, the other services under path prefixes.

mod cinder;
mod ec2;
mod glance;
mod http;
mod keystone;
mod neutron;
mod nova;
mod octavia;
mod s3;
mod seed;
mod swift;
mod world;

use std::sync::{Arc, Mutex, MutexGuard};

use self::http::{Refusal, Service};
pub use self::http::{Reply, Request};
pub use self::seed::world as seeded;
pub use self::world::World;
pub use super::fault::{Effect, Fault};
pub use super::listener::{Listener, cryptography};

/// Requests with this user agent are the test's own: they are not recorded and trigger no fault.
pub const TEST_AGENT: &str = "end-to-end test";

/// Fails the test when dropped, if it was asked for a route that it does not know.
pub struct Double {
    pub url: String,
    /// The certificate authority as PEM, when the double serves TLS.
    pub authority: Option<String>,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

struct State {
    world: World,
    faults: Vec<Fault>,
    requests: Vec<Request>,
    unknown_routes: Vec<String>,
}

impl Double {
    pub fn start() -> Self {
        Self::on(Listener::plain())
    }

    /// Serves TLS with a certificate from an authority that nobody trusts yet.
    pub fn start_with_tls() -> Self {
        Self::on(Listener::with_tls())
    }

    fn on(mut listener: Listener) -> Self {
        let world = seeded(&listener.url);
        let state = State { world, faults: Vec::new(), requests: Vec::new(), unknown_routes: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        listener.serve(move |request| shared.lock().unwrap().answer(request));
        Self { url: listener.url.clone(), authority: listener.authority.clone(), state, _listener: listener }
    }

    /// Does what only the cloud's operator can.
    pub fn operate<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        change(&mut self.state().world)
    }

    pub fn inject(&self, fault: Fault) {
        self.state().faults.push(fault);
    }

    /// Removes all injected faults, and asserts that each was triggered.
    #[track_caller]
    pub fn heal(&self) {
        let faults = std::mem::take(&mut self.state().faults);
        assert!(faults.iter().all(Fault::has_struck), "a fault never struck: {faults:?}");
    }

    /// What rke2w has sent since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    /// Like `take_requests`, but only the requests that could change something, as `METHOD path`.
    pub fn take_writes(&self) -> Vec<String> {
        self.take_requests().iter().filter(|request| request.is_write()).map(Request::line).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the double panicked")
    }
}

impl Drop for Double {
    fn drop(&mut self) {
        // A failing test shows the unknown route in rke2w's own error.
        if !std::thread::panicking() {
            let unknown = std::mem::take(&mut self.state().unknown_routes);
            assert!(unknown.is_empty(), "the double has no route for {unknown:#?}");
        }
    }
}

impl State {
    fn answer(&mut self, mut request: Request) -> Reply {
        if request.header("user-agent") == Some(TEST_AGENT) {
            return self.route(&request);
        }
        let mut striking = None;
        for fault in &mut self.faults {
            striking = fault.meet(&request).or(striking);
        }
        let reply = match striking {
            None => self.route(&request),
            Some(Effect::Refuse(status)) => Reply::from_proxy(status),
            Some(Effect::LoseReply(status)) => {
                self.route(&request);
                Reply::from_proxy(status)
            }
            Some(Effect::ExpireTokens) => {
                self.world.clear("tokens");
                self.route(&request)
            }
        };
        request.status = reply.status;
        self.requests.push(request);
        reply
    }

    fn route(&mut self, request: &Request) -> Reply {
        self.world.answer(request, &mut self.unknown_routes)
    }
}

impl World {
    /// Answers a request directly, with no socket and no injected fault.
    pub fn answer(&mut self, request: &Request, unknown_routes: &mut Vec<String>) -> Reply {
        let (world, (service, path)) = (self, request.route());
        let answer = match service {
            Service::Keystone => match s3::signed_for(request) {
                Some(signed_for) => s3::answer(world, request, &signed_for),
                None => keystone::answer(world, request, &path),
            },
            Service::Nova => nova::answer(world, request, &path),
            Service::Neutron => neutron::answer(world, request, &path),
            Service::Cinder => cinder::answer(world, request, &path),
            Service::Octavia => octavia::answer(world, request, &path),
            Service::Swift => swift::answer(world, request, &path),
            Service::Glance => glance::answer(world, request, &path),
        };
        answer.unwrap_or_else(|refusal| {
            if refusal == Refusal::unknown_route() {
                unknown_routes.push(request.line());
            }
            refusal.in_words_of(service)
        })
    }
}
