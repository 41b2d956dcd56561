//! A stateful stand-in for one zone of Exoscale, on loopback.
//!
//! Its requests and replies are validated against Exoscale's own description of the API. Its behaviour follows
//! Exoscale's documents and clients, and has never been compared with the real cloud. Its error messages are invented,
//! except those that a client looks for.

mod catalog;
mod description;
mod groups;
mod iam;
mod instances;
mod networks;
mod refusal;
mod scene;
mod signature;
mod volumes;
mod world;

use std::sync::{Arc, Mutex, MutexGuard};

pub use self::catalog::{KEY, SECRET, ZONE, world as seeded};
use self::description::Description;
use self::refusal::{Answer, Refusal};
pub use self::world::World;
use super::openstack::{Effect, Fault, Listener, Reply, Request};

/// Fails the test when dropped, if it was asked for a route that it does not know, or if a request
/// or a reply differed from the description.
pub struct Double {
    pub url: String,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

struct State {
    world: World,
    description: Option<Description>,
    faults: Vec<Fault>,
    requests: Vec<Request>,
    violations: Vec<String>,
}

impl Double {
    pub fn start() -> Self {
        let (world, description) = (seeded(), Description::load());
        let state = State { world, description, faults: Vec::new(), requests: Vec::new(), violations: Vec::new() };
        let (state, mut listener) = (Arc::new(Mutex::new(state)), Listener::plain());
        let shared = Arc::clone(&state);
        listener.serve(move |request| shared.lock().unwrap().answer(request));
        Self { url: format!("{}/v2", listener.url), state, _listener: listener }
    }

    /// Looks at the cloud, or changes it behind rke2w's back.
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

    /// The requests since the last call that could change something, as `METHOD path`.
    pub fn take_writes(&self) -> Vec<String> {
        let requests = std::mem::take(&mut self.state().requests);
        requests.iter().filter(|request| request.is_write()).map(Request::line).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the double panicked")
    }
}

impl Drop for Double {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let violations = std::mem::take(&mut self.state().violations);
            assert!(violations.is_empty(), "{violations:#?}");
        }
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Reply {
        let reply = match self.faults.iter_mut().fold(None, |effect, fault| fault.meet(&request).or(effect)) {
            None => self.route(&request),
            Some(Effect::Refuse(status)) => Reply::from_proxy(status),
            Some(Effect::LoseReply(status)) => {
                self.route(&request);
                Reply::from_proxy(status)
            }
            Some(Effect::ExpireTokens) => unreachable!("Exoscale has no tokens"),
        };
        self.requests.push(request);
        reply
    }

    fn route(&mut self, request: &Request) -> Reply {
        let answer = self.world.answer(request);
        let violations = self.description.iter_mut().flat_map(|it| it.violations(request, answer.as_ref().ok()));
        self.violations.extend(violations.map(|violation| format!("{}: {violation}", request.line())));
        reply(request, answer, &mut self.violations)
    }
}

pub fn reply(request: &Request, answer: Answer, unknown_routes: &mut Vec<String>) -> Reply {
    let is_unknown = answer == Err(Refusal::NoRoute);
    unknown_routes.extend(is_unknown.then(|| format!("{}: the double has no such route", request.line())));
    answer.map_or_else(Refusal::into_reply, |body| Reply::json(200, &body))
}

impl World {
    /// Answers a request directly, with no socket and no injected fault.
    pub fn answer(&mut self, request: &Request) -> Answer {
        self.tick();
        signature::verify(self, request).and_then(|key| dispatch(self, request, &key))
    }
}

fn dispatch(world: &mut World, request: &Request, key: &str) -> Answer {
    let path = request.path().strip_prefix("/v2/").ok_or(Refusal::NoRoute)?;
    let (path, verb) = path.split_once(':').unwrap_or((path, ""));
    let segments: Vec<_> = path.split('/').collect();
    let (&collection, rest) = segments.split_first().ok_or(Refusal::NoRoute)?;
    iam::authorize(world, key, collection)?;
    let call = world::Call { method: &request.method, path: rest, verb, body: &request.body };
    match collection {
        "instance" => instances::answer(world, call),
        "private-network" => networks::private_network(world, call),
        "elastic-ip" => networks::elastic_ip(world, call),
        "security-group" => groups::security_group(world, call),
        "anti-affinity-group" => groups::anti_affinity_group(world, call),
        "block-storage" => volumes::answer(world, call),
        "iam-role" => iam::role(world, call),
        "api-key" => iam::key(world, call),
        _ if request.method == "GET" => catalog::answer(world, request, &segments),
        _ => Err(Refusal::NoRoute),
    }
}
