//! Random sequences of edits, losses and outages, through the real planner and executor. The simulator's `invariants`
//! module checks each change that they make.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use rke2w_core::plan::safety::{Refusal, SafetyRules};
use rke2w_core::problem::ProblemKind;

use super::*;

const SEQUENCES: u32 = 2000;

thread_local! {
    /// The safety rule that a test does without, to show that the simulation notices.
    static WAIVED: Cell<fn(&Refusal) -> bool> = const { Cell::new(|_| false) };
}

const VERSIONS: [&str; 3] = ["v1.35.7", "v1.36.4", "v1.37.1"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    servers: u32,
    agents: u32,
    version: &'static str,
    /// The agents are at the oldest version, whatever the servers run.
    holds_agents: bool,
    has_volumes: bool,
    bigger_servers: bool,
    other_image: [bool; 2],
    is_verbose: bool,
}

#[derive(Debug, Clone)]
enum Event {
    Servers(u32),
    Agents(u32),
    Version(&'static str),
    Flavor,
    /// A new image for the servers, or for the agents.
    Image(usize),
    Setting,
    Lose(Index),
    Stop(Index),
    /// The cloud says that the machine runs, and it does not.
    Hang(Index),
    /// The machine hangs in the middle of a run.
    HangLater(Index),
    /// The node works, and SSH does not reach it.
    Deafen(Index),
    Budget(Index),
    Apply,
    ApplyToAgents,
    Replace(Index),
    /// An `apply` that is killed at this moment.
    Kill(usize),
}

fn sequences() -> impl Strategy<Value = (Shape, Vec<Event>)> {
    let versions = select(vec![(VERSIONS[0], false), (VERSIONS[1], false), (VERSIONS[1], true)]);
    let shape = (select(vec![1, 3]), 1..=2u32, versions, any::<bool>()).prop_map(
        |(servers, agents, (version, holds_agents), has_volumes)| Shape {
            servers,
            agents,
            version,
            holds_agents,
            has_volumes,
            bigger_servers: false,
            other_image: [false; 2],
            is_verbose: false,
        },
    );
    let node = any::<Index>;
    let event = prop_oneof![
        3 => select(vec![1, 1, 3, 3, 5]).prop_map(Event::Servers),
        2 => (1..=3u32).prop_map(Event::Agents),
        3 => select(VERSIONS.to_vec()).prop_map(Event::Version),
        1 => Just(Event::Flavor),
        2 => (0..2usize).prop_map(Event::Image),
        2 => Just(Event::Setting),
        3 => node().prop_map(Event::Lose),
        1 => node().prop_map(Event::Stop),
        2 => node().prop_map(Event::Hang),
        2 => node().prop_map(Event::HangLater),
        1 => node().prop_map(Event::Deafen),
        1 => node().prop_map(Event::Budget),
        1 => Just(Event::Apply),
        1 => Just(Event::ApplyToAgents),
        1 => node().prop_map(Event::Replace),
        2 => (1..60usize).prop_map(Event::Kill),
    ];
    (shape, prop::collection::vec(event, 2..=4))
}

impl Shape {
    fn yaml(&self) -> String {
        let flavor = if self.bigger_servers { "a4-ram16-disk0" } else { "a2-ram4-disk0" };
        let [server_image, agent_image] = self.other_image.map(|is_so| if is_so { ", image: Debian 13" } else { "" });
        let (rke2, data) = match self.has_volumes {
            true => (", rke2_volume: { size: 8 }", ", data_volumes: [{ name: data, size: 5 }]"),
            false => ("", ""),
        };
        let held = if self.holds_agents { format!(", rke2_version: {}+rke2r1", VERSIONS[0]) } else { String::new() };
        let Self { servers, agents, version, is_verbose, .. } = self;
        format!(
            "name: demo
access: {{ ssh: [198.51.100.0/24] }}
rke2_version: {version}+rke2r1
rke2_config: {{ debug: {is_verbose} }}
agent_removal_timeout: 30s
timeouts: {{ ssh: 2m, prepare: 2m, ready: 3m }}
servers: [{{ name: server, count: {servers}, flavor: {flavor}, boot_volume: {{ size: 6 }}{rke2}{server_image} }}]
agents: [{{ name: pool, count: {agents}, flavor: a2-ram4-disk0, boot_volume: {{ size: 6 }}{data}{agent_image}{held} }}]
"
        )
    }
}

/// Each initial shape is built once, and copied for every sequence that starts with it.
type Beginnings = BTreeMap<Shape, Arc<Simulator>>;

struct Ending {
    story: String,
    shape: Shape,
    simulator: Arc<Simulator>,
    result: Result<(), Findings>,
}

/// Plays one sequence, with an `apply` at its end.
async fn play(seed: u32, beginnings: &mut Beginnings) -> Ending {
    let (mut shape, events) = seeded(seed, sequences());
    let mut story = format!("seed {seed}, from {shape:?}");
    if let Entry::Vacant(entry) = beginnings.entry(shape) {
        entry.insert(built(&shape.yaml()).await);
    }
    let simulator = beginnings[&shape].copy();
    for event in events {
        story += &format!(", {}", happen(&event, &mut shape, &simulator).await);
    }
    // This rule is a record in the state, which the planner reads too.
    if WAIVED.get()(&Refusal::AlreadyBootstrapped) {
        simulator.world().state.as_mut().unwrap().bootstrap = Bootstrap::NotStarted;
    }
    let result = attempt(&simulator, shape, PlanOptions::default()).await;
    Ending { story, shape, simulator, result }
}

impl Ending {
    /// Returns whether the cluster has converged. If not, the planner must refuse, with a reason and a next step.
    async fn check(self) -> bool {
        let Self { story, shape, simulator, mut result } = self;
        let has_given_up = |failure: &Findings| failure.has_error_of_kind(ProblemKind::TimedOut);
        // A machine can also hang when a run is done with it.
        if result.as_ref().map_or_else(has_given_up, |()| story.contains("HangLater")) {
            assert!(end_outages(&simulator) || result.is_ok(), "{story}: {result:?}");
            sleep(sim::BOOT + sim::JOIN).await;
            result = attempt(&simulator, shape, PlanOptions::default()).await;
        }
        assert_eq!(simulator.world().violations, [""; 0], "{story}");
        if let Err(failure) = result {
            let errors = &failure.errors;
            assert!(!has_given_up(&failure) && errors.iter().all(|it| it.hint.is_some()), "{story}: {errors:?}");
            let has_trouble = ["Lose", "Hang", "Deafen", "Version"].iter().any(|it| story.contains(it));
            let is_forbidden = ["no `rke2_volume`", "last agent"].iter().any(|it| errors[0].message.contains(it));
            assert!(has_trouble || is_forbidden, "{story}: {errors:?}");
            return false;
        }
        assert_eq!(steps(&simulator, &shape.yaml()).await, [""; 0], "{story}");
        let world = simulator.world();
        let working = world.machines.keys().filter(|name| world.is_active(name)).count();
        let sizes = [world.clusters.last().unwrap().members.len(), working, world.registered.len()];
        let all = shape.servers + shape.agents;
        assert_eq!(sizes, [shape.servers, all, all].map(|it| it as usize), "{story}");
        true
    }
}

/// Ends all outages, and returns whether there was any.
fn end_outages(simulator: &Simulator) -> bool {
    let mut world = simulator.world();
    world.about_to_hang = None;
    let mut was_any = !std::mem::take(&mut world.budgeted).is_empty();
    let running = world.resources(Kind::Machine).filter(|it| it.status == Status::Ready).map(|it| it.name.clone());
    for name in running.collect_vec() {
        let Some(machine) = world.machines.get_mut(&name) else { continue };
        was_any |= std::mem::take(&mut machine.is_deaf) || machine.powered_on.is_none();
        machine.powered_on.get_or_insert_with(Instant::now);
    }
    was_any
}

async fn attempt(simulator: &Arc<Simulator>, shape: Shape, options: PlanOptions) -> Result<(), Findings> {
    request(simulator, shape, options, Request::Apply).await
}

async fn request(
    simulator: &Arc<Simulator>,
    shape: Shape,
    options: PlanOptions,
    request: Request,
) -> Result<(), Findings> {
    simulator.world().wanted_data_volumes = if shape.has_volumes { shape.agents as usize } else { 0 };
    let options = PlanOptions { safety: SafetyRules::waiving(WAIVED.get()), deletes_data: true, ..options };
    let engine = Engine { options, ..simulator.engine(&shape.yaml(), Scope::Cluster) };
    fulfil(&engine, request).await.map(drop)
}

/// Returns the event in words.
async fn happen(event: &Event, shape: &mut Shape, simulator: &Arc<Simulator>) -> String {
    let machines = simulator.world().machines.keys().cloned().collect_vec();
    let node = match event {
        Event::Lose(it) | Event::Stop(it) | Event::Hang(it) | Event::Deafen(it) | Event::Budget(it) => Some(it),
        Event::HangLater(it) | Event::Replace(it) => Some(it),
        _ => None,
    };
    let node = match node {
        Some(_) if machines.is_empty() => return "nothing".to_owned(),
        node => node.map_or("", |index| index.get(&machines).as_str()),
    };
    match *event {
        Event::Servers(count) => shape.servers = count,
        Event::Agents(count) => shape.agents = count,
        Event::Version(version) => shape.version = version,
        Event::Flavor => shape.bigger_servers ^= true,
        Event::Image(pool) => shape.other_image[pool] ^= true,
        Event::Setting => shape.is_verbose ^= true,
        Event::Lose(_) => simulator.world().lose(node),
        Event::Stop(_) => simulator.world().power_off(node),
        Event::Hang(_) => simulator.world().machines.get_mut(node).unwrap().powered_on = None,
        Event::HangLater(_) => simulator.world().about_to_hang = Some(node.to_owned()),
        Event::Deafen(_) => simulator.world().machines.get_mut(node).unwrap().is_deaf = true,
        Event::Budget(_) => simulator.world().budgeted.push(node.to_owned()),
        Event::Apply => _ = attempt(simulator, *shape, PlanOptions::default()).await,
        Event::ApplyToAgents => {
            // As in a state of release 0.1.0, so that the file's version counts for the servers too.
            simulator.world().state.iter_mut().for_each(|state| state.applied = None);
            _ = attempt(simulator, *shape, PlanOptions { pool: Some("pool".into()), ..PlanOptions::default() }).await
        }
        Event::Replace(_) => {
            _ = request(simulator, *shape, PlanOptions::default(), Request::Replace(node.into())).await
        }
        Event::Kill(moment) => {
            simulator.world().moments_left = Some(moment);
            _ = simulator.unless_killed(attempt(simulator, *shape, PlanOptions::default())).await;
        }
    }
    let words = format!("{event:?}");
    words.split_once("(Index").map_or(words.clone(), |(verb, _)| format!("{verb} {node}"))
}

async fn play_quarter(quarter: u32) {
    let (mut beginnings, mut endings) = (Beginnings::new(), Vec::new());
    for seed in (quarter..full_or_sampled(SEQUENCES, 80)).step_by(4) {
        endings.push(play(seed, &mut beginnings).await.check().await);
    }
    let counts = endings.into_iter().counts();
    println!("{} converged, {} refused", counts[&true], counts.get(&false).unwrap_or(&0));
}

/// The sequences are split into quarters, which run in parallel.
macro_rules! every_sequence_is_safe {
    ($($name:ident: $quarter:literal),*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            play_quarter($quarter).await;
        }
    )*};
}

every_sequence_is_safe!(first_quarter: 0, second_quarter: 1, third_quarter: 2, fourth_quarter: 3);

/// With one safety rule waived, one of the same sequences does the harm that the rule prevents. To save time, only the
/// sequences whose description has the given words are played.
macro_rules! each_rule_is_missed {
    ($($name:ident: $rule:pat, $words:expr => $harm:literal,)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            WAIVED.set(|refusal| matches!(refusal, $rule));
            let mut beginnings = Beginnings::new();
            let has_words = |text: String| $words.iter().all(|word| text.contains(word));
            for seed in (0..SEQUENCES).filter(|seed| has_words(format!("{:?}", seeded(*seed, sequences())))) {
                let Ending { story, simulator, .. } = play(seed, &mut beginnings).await;
                if let Some(violation) = simulator.world().violations.iter().find(|it| it.starts_with($harm)) {
                    return println!("{violation} ({story})");
                }
            }
            panic!("no sequence did any harm");
        }
    )*};
}

each_rule_is_missed! {
    without_the_rule_of_one_bootstrap: Refusal::AlreadyBootstrapped, ["Lose"] => "a second cluster",
    without_the_rule_for_restarts: Refusal::QuorumAtRisk { .. }, ["servers: 3", "HangLater", "Setting"] => "lost quorum",
    without_the_rule_for_removals: Refusal::RemovalCostsQuorum { .. }, ["servers: 3", "HangLater", "Flavor"] => "lost quorum",
    without_the_rule_of_the_last_agent: Refusal::LastAgent { .. }, ["agents: 1", "Image(1)"] => "no agent for DNS",
    // The rule for etcd would also stop a jump from 1.35 to 1.37.
    without_the_rule_of_one_minor: Refusal::SkippedMinor { .. } | Refusal::EtcdTooOld { .. }, ["Version"] => "a forbidden skew",
    without_the_rule_against_downgrades: Refusal::Downgrade { .. }, ["holds_agents: true", "Version"] => "a forbidden skew",
    without_the_rule_for_agents_versions: Refusal::Skew { .. }, ["Version", "ApplyToAgents"] => "a forbidden skew",
    without_the_rule_for_the_only_copy: Refusal::OnlyCopy, ["servers: 1", "Image(0)"] => "lost data",
}
