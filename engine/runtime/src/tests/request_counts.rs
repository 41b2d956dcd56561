//! What a run costs in requests, commands and virtual time, none of which depends on the machine.
//! The planner, the executor, the gate and the OpenStack driver are the real ones.

use std::collections::BTreeMap;

use rke2w_host::Provider;
use rke2w_testkit::sim::drivers::timed::{Log, Timed, VOLUME};
use rke2w_testkit::sim::{BOOT, INSTALL, JOIN, ROUND_TRIP};
use serde_json::json;

use super::*;

const SERVERS: u32 = 3;
const OVH_LIMIT: usize = 20;
/// The time for the plan, the credential, the network and the router, which `last_request` leaves out.
const GROUNDWORK: Duration = Duration::from_secs(3);

struct Simulation {
    simulator: Arc<Simulator>,
    log: Log,
    yaml: String,
}

impl Simulation {
    fn new(provider: &str, limit: Option<usize>, nodes: u32) -> Self {
        // OVHcloud's profile knows no object store in the double's region.
        let snapshots = if provider == "ovh" { "etcd_snapshots: { object_store: false }\n" } else { "" };
        let (provider, log) = (Provider::load(provider).unwrap().into(), Log::default());
        let simulator = Simulator::on_double(Box::new(Timed::new(provider, limit, log.clone())));
        let yaml = file(SERVERS, nodes - SERVERS) + snapshots + simulator.world().double().dialect().settings;
        Self { simulator, log, yaml }
    }

    /// Runs `apply`, starting with the login.
    async fn apply(&self, scope: Scope) {
        let engine = Engine { options: scope.into(), ..self.simulator.log_in(&self.yaml).await };
        fulfil(&engine, Request::Apply).await.unwrap();
        assert_eq!(self.simulator.world().violations, [""; 0]);
    }

    async fn destroy(&self) {
        let engine = Engine { options: Scope::MachinesOnly.into(), ..self.simulator.log_in(&self.yaml).await };
        self.simulator.world().is_being_destroyed = true;
        let destroy_plan = plan_destroy(&engine, Retention::Keep).await.unwrap();
        crate::destroy::execute(&engine, destroy_plan.unwrap(), &Unattended).await.unwrap();
    }

    fn take_requests(&self) -> Vec<String> {
        self.log.lock().unwrap().drain(..).map(|request| request.line).collect()
    }

    fn refusals(&self) -> usize {
        self.log.lock().unwrap().iter().filter(|request| request.status == 429).count()
    }

    /// The commands that changed a node, with how often each came.
    fn take_commands(&self, node: &str) -> BTreeMap<String, usize> {
        let changes = std::mem::take(&mut self.simulator.world().changes);
        changes.iter().filter_map(|it| Some(it.strip_suffix(node)?.trim().to_owned())).counts().into_iter().collect()
    }
}

/// The least time that any tool needs to ask for the last machine: a login, the volumes before its own, and that one.
/// Like `critical_path`, it is worked out from the latencies alone.
fn last_request(nodes: u32, limit: Option<usize>) -> Duration {
    let queue = limit.map_or(0, |limit| (nodes as usize - 1) / limit);
    3 * ROUND_TRIP + Duration::from_secs(queue as u64) + VOLUME
}

fn critical_path(nodes: u32, limit: Option<usize>) -> Duration {
    // A node joins with its files and the start of RKE2.
    let (prepared, joined) = (last_request(1, None) + BOOT + INSTALL, 2 * ROUND_TRIP + JOIN);
    let last_agent = (last_request(nodes, limit) + BOOT + INSTALL).max(prepared + joined) + joined;
    last_agent.max(prepared + SERVERS * joined)
}

/// Prints its figures for `tests/lab/bench`, unless the cluster is not complete.
async fn builds_close_to_the_critical_path(provider: &str, limit: Option<usize>, nodes: u32) {
    let (simulation, start) = (Simulation::new(provider, limit, nodes), Instant::now());
    simulation.apply(Scope::Cluster).await;
    let (taken, least) = (start.elapsed().as_secs_f64(), critical_path(nodes, limit).as_secs_f64());
    let (refusals, saves) = (simulation.refusals(), changes(&simulation.simulator, "save state").len());

    let (world, log) = (simulation.simulator.world(), simulation.log.lock().unwrap());
    assert_eq!(world.machines.keys().filter(|name| world.is_active(name)).count(), nodes as usize);
    assert_eq!((world.clusters.len(), world.clusters[0].members.len()), (1, SERVERS as usize));
    let last_machine = log.iter().rfind(|it| it.line.starts_with("POST") && it.line.ends_with("/servers")).unwrap();
    let (asked, least_asked) = (last_machine.time - start, last_request(nodes, limit));
    let figures = json!({
        "seconds": taken, "least": least, "requests": log.len(), "refusals": refusals, "saves": saves,
        "asked": asked.as_secs_f64(), "least_asked": least_asked.as_secs_f64(),
    });
    println!("simulated {figures}");
    assert!((least..1.1 * least).contains(&taken) && refusals == 0, "{figures}");
    // The servers' joins would hide a queue that is served too slowly.
    assert!(limit.is_none() || asked < GROUNDWORK + least_asked.mul_f64(1.1), "{figures}");
}

#[tokio::test(start_paused = true)]
async fn six_nodes() {
    builds_close_to_the_critical_path("openstack", None, 6).await;
}

#[tokio::test(start_paused = true)]
async fn six_nodes_on_ovh() {
    builds_close_to_the_critical_path("ovh", Some(OVH_LIMIT), 6).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "takes minutes without optimisation"]
async fn five_hundred_nodes() {
    builds_close_to_the_critical_path("openstack", None, 500).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "takes minutes without optimisation"]
async fn five_hundred_nodes_on_ovh() {
    builds_close_to_the_critical_path("ovh", Some(OVH_LIMIT), 500).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_profile_that_knows_the_limit_is_never_refused() {
    for (provider, is_refused) in [("ovh", false), ("openstack", true)] {
        let simulation = Simulation::new(provider, Some(OVH_LIMIT), 30);
        simulation.apply(Scope::MachinesOnly).await;
        assert_eq!(simulation.refusals() > 0, is_refused, "{provider}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_creates_and_deletes_grow_with_the_cluster() {
    // For each size: to create; of those, for ports and for rules; with nothing to do; to destroy.
    let mut counts = Vec::new();
    for nodes in [6, 33] {
        let simulation = Simulation::new("openstack", None, nodes);
        simulation.apply(Scope::MachinesOnly).await;
        let create = simulation.take_requests();
        simulation.apply(Scope::MachinesOnly).await;
        let nothing_to_do = simulation.take_requests();
        simulation.destroy().await;

        let posts = |path: &str| create.iter().filter(|it| it.starts_with("POST") && it.ends_with(path)).count();
        let bulk = [posts("/ports"), posts("/security-group-rules")];
        counts.push((create.len(), bulk, nothing_to_do.len(), simulation.take_requests().len()));
    }
    assert_eq!(counts, [(61, [1, 2], 20, 92), (118, [4, 2], 20, 173)]);
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_the_same_few_commands_for_any_number_of_files_and_none_when_it_has_them() {
    for count in [0, 100] {
        let simulation = Simulation::new("openstack", None, 4);
        let manifest = |number| manifest(&format!("{number}.yaml"), &config_map(&format!("m{number}"), "a"));
        let apply = async || {
            let mut engine = simulation.simulator.log_in(&simulation.yaml).await;
            engine.cluster.manifests = (0..count).map(manifest).collect();
            fulfil(&engine, Request::Apply).await.unwrap();
        };
        apply().await;
        let once = ["firewall", "offer", "push", "start", "switch"].map(|command| (command.to_owned(), 1));
        assert_eq!(simulation.take_commands("demo-server-2"), once.into());

        let ((), tally, _) = simulation.simulator.record(apply()).await;
        assert_eq!(simulation.simulator.world().changes, [""; 0]);
        let for_objects = if count == 0 { 0 } else { 2 };
        assert_eq!(
            tally.node_calls,
            4 + 1 + for_objects,
            "a look at each node, at the cluster, and at kinds and objects"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_come_or_go_together_share_their_saves() {
    let saves = async |agents| {
        let simulator = Simulator::new();
        apply_in(Scope::MachinesOnly, &simulator, &file(1, agents)).await.unwrap();
        apply_in(Scope::MachinesOnly, &simulator, &file(1, 1)).await.unwrap();
        changes(&simulator, "save state").len()
    };
    let (few, many) = (saves(2).await, saves(60).await);
    assert!(many < few + 10, "{few} saves for 2 agents, and {many} for 60");
}
