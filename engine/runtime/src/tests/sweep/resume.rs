//! Resumes from each state of the simulated world that a killed run could have left.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use itertools::Itertools;
use rke2w_core::ops::destroy::Retention;
use rke2w_testkit::full_or_sampled;
use rke2w_testkit::sim::drivers::SEEDED;
use rke2w_testkit::sim::{Simulator, Stop, Tally, World};
use tokio::sync::OnceCell;

use super::USUAL;
use super::command::Command;
use super::ending::Ending;
use crate::Engine;
use crate::tests::support::Rotation;

/// Every how many stops one is tried. `1` tries every stop.
const STRIDE_VARIABLE: &str = "RKE2W_STOP_STRIDE";

#[derive(Clone, Copy)]
pub enum Origin {
    Nothing,
    /// Of the usual shape.
    Cluster,
}

impl Origin {
    async fn on(self, cloud: usize) -> Arc<Simulator> {
        static BUILT: [OnceCell<Stop>; SEEDED.len()] = [const { OnceCell::const_new() }; _];
        let empty = || Simulator::on_double(SEEDED[cloud]());
        let build = async || {
            let simulator = empty();
            Command::Apply(USUAL).run(&simulator).await;
            simulator.stop("built".into())
        };
        match self {
            Self::Nothing => empty(),
            Self::Cluster => BUILT[cloud].get_or_init(build).await.resume(),
        }
    }
}

/// On each cloud, stops `command` at every point. Then the same command must reach the end that it would have reached,
/// and `destroy` must leave the cloud as it was before any cluster.
pub async fn sweep(origin: Origin, prepare: impl AsyncFn(&Arc<Simulator>), command: Command) {
    let mut failures = Vec::new();
    for cloud in 0..SEEDED.len() {
        let simulator = origin.on(cloud).await;
        prepare(&simulator).await;
        if command != Command::Rotate(Rotation::Credentials) || !simulator.world().double().issued_secrets().is_empty()
        {
            let untouched = Ending::of_cloud(&mut Origin::Nothing.on(cloud).await.world(), None);
            failures.extend(Sweep::record(&simulator, command, untouched).await.go_on().await);
        }
    }
    assert!(failures.is_empty(), "these did not end as they should:\n{}", failures.join("\n"));
}

struct Sweep {
    title: String,
    command: Command,
    start: World,
    tally: Tally,
    stops: Vec<Stop>,
    /// The ending of the run that was not stopped.
    ending: Ending,
    untouched: Ending,
}

impl Sweep {
    async fn record(simulator: &Arc<Simulator>, command: Command, untouched: Ending) -> Self {
        let title = format!("{}, {command:?}", simulator.world().double().provider().name());
        let start = simulator.world().clone();
        let (engine, tally, stops) = simulator.record(command.run(simulator)).await;
        assert!(tally.requests > 0 && tally.state_writes > 0, "{title} did nothing");
        let ending = ending(command, simulator, &engine, &start).await;
        if command == Command::Destroy(Retention::Delete) {
            ending.assert_is(&untouched);
        }
        Self { title, command, start, tally, stops, ending, untouched }
    }

    /// Resumes from the stops, and returns those from which that failed. The panics printed above them say how.
    async fn go_on(&self) -> Vec<String> {
        let all = self.stops.iter().collect_vec();
        let for_destroy = match self.command {
            Command::Destroy(_) => Vec::new(),
            // All that `destroy` reads from the nodes is which rotations they have seen.
            Command::Rotate(_) | Command::RestoreSnapshot => all.clone(),
            _ => self.stops.iter().dedup_by(|one, next| one.differs_only_on_nodes(next)).collect(),
        };
        let (again, destroyed) = (self.sample(&all), self.sample(&for_destroy));
        let mut failures = Vec::new();
        for stop in &again {
            failures.extend(self.failure(stop, "the same again", self.run_again(stop)).await);
        }
        for stop in &destroyed {
            failures.extend(self.failure(stop, "destroy", self.destroy(stop)).await);
        }
        let Tally { requests, node_calls, state_writes } = self.tally;
        println!(
            "{}: {requests} requests, {node_calls} calls to nodes, {state_writes} state writes, {} points; \
             run again from {} of {} worlds, destroyed from {} of {}; {} failed",
            self.title,
            self.tally.points(),
            again.len(),
            all.len(),
            destroyed.len(),
            for_destroy.len(),
            failures.len(),
        );
        failures
    }

    async fn run_again(&self, stop: &Stop) {
        let simulator = stop.resume();
        let engine = self.command.run(&simulator).await;
        ending(self.command, &simulator, &engine, &self.start).await.assert_is(&self.ending);
        if let (Some(earlier), Some(state)) = (&stop.world().state, &simulator.world().state) {
            assert_eq!((&earlier.owner, &earlier.node_secret), (&state.owner, &state.node_secret));
        }
    }

    async fn destroy(&self, stop: &Stop) {
        let simulator = stop.resume();
        Command::Destroy(Retention::Keep).run(&simulator).await;
        Ending::of_destruction(&simulator, stop.world()).assert_is(&self.untouched);
    }

    async fn failure(&self, stop: &Stop, next: &str, attempt: impl Future<Output = ()>) -> Option<String> {
        AssertUnwindSafe(attempt).catch_unwind().await.err()?;
        let failure = format!("{}, stopped {}, then {next}", self.title, stop.place);
        println!("That was {failure}");
        Some(failure)
    }

    /// One in every so many stops. The title seeds the offset, so that similar runs try different stops.
    fn sample<'a>(&self, stops: &[&'a Stop]) -> Vec<&'a Stop> {
        let usual_stride = full_or_sampled(4, 64);
        let stride = std::env::var(STRIDE_VARIABLE).map_or(usual_stride, |text| text.parse().expect(STRIDE_VARIABLE));
        let mut seed = DefaultHasher::new();
        self.title.hash(&mut seed);
        let first = seed.finish() as usize % stride.min(stops.len()).max(1);
        stops.iter().copied().skip(first).step_by(stride).collect()
    }
}

async fn ending(command: Command, simulator: &Simulator, engine: &Engine, start: &World) -> Ending {
    match command {
        Command::Destroy(_) => Ending::of_destruction(simulator, start),
        _ => Ending::of_cluster(simulator, engine, start).await,
    }
}
