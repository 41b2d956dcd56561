//! Records what a run would leave behind if it were killed, at each point where it could be.
//!
//! A killed run executes no more code, so it leaves the world as it is at that moment. One uninterrupted run thus shows
//! every such world, and no run has to be replayed from its start.

use std::fs;
use std::sync::Arc;

use rke2w_core::node::Preparation;
use rke2w_system::private_file::write_private;
use tokio::time::Instant;

use super::{Machine, Simulator, World};

/// The ways in which a run acts.
#[derive(Clone, Copy)]
pub(super) enum Channel {
    Cloud,
    Ssh,
    State,
}

/// The number of actions of each kind in a run. The run can be stopped before and after each action.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub requests: usize,
    pub node_calls: usize,
    pub state_writes: usize,
}

impl Tally {
    pub fn points(self) -> usize {
        2 * (self.requests + self.node_calls + self.state_writes)
    }
}

/// The world at a point where a run could stop. It also stands for later points that differ only in time.
#[derive(Clone)]
pub struct Stop {
    /// The first of those points.
    pub place: String,
    world: World,
    kubeconfig: Option<Vec<u8>>,
    phases: Vec<Phase>,
    time: Instant,
}

/// The facts about a machine that change with time alone: whether it is up, prepared, and running RKE2.
type Phase = (bool, Preparation, bool);

#[derive(Default)]
pub(super) struct Recording {
    tally: Tally,
    stops: Vec<Stop>,
}

impl World {
    fn phases(&self) -> Vec<Phase> {
        let phase = |machine: &Machine| (machine.is_up(), machine.preparation(), machine.is_running());
        self.machines.values().map(phase).collect()
    }
}

impl Stop {
    pub fn world(&self) -> &World {
        &self.world
    }

    /// A new simulator in this world, in which no time has passed since the stop.
    pub fn resume(&self) -> Arc<Simulator> {
        let (simulator, mut world) = (Simulator::new(), self.world.clone());
        for instant in world.machines.values_mut().flat_map(Machine::instants).chain(&mut world.born) {
            *instant = Instant::now() - (self.time - *instant);
        }
        *simulator.world() = world;
        self.kubeconfig.iter().for_each(|bytes| write_private(&simulator.kubeconfig(), bytes).unwrap());
        simulator
    }

    /// Whether the two stops look the same to a command that connects to no node.
    pub fn differs_only_on_nodes(&self, other: &Self) -> bool {
        self.has_same_cloud_and_files(&other.world, other.kubeconfig.as_ref())
    }

    fn has_same_cloud_and_files(&self, world: &World, kubeconfig: Option<&Vec<u8>>) -> bool {
        let own = &self.world;
        (own.revision(), &own.state, &own.retired, self.kubeconfig.as_ref())
            == (world.revision(), &world.state, &world.retired, kubeconfig)
    }

    fn has_same_nodes(&self, world: &World) -> bool {
        let own = &self.world;
        (&own.machines, &own.clusters, &own.registered, &own.snapshots, &own.kubernetes, &self.phases)
            == (
                &world.machines,
                &world.clusters,
                &world.registered,
                &world.snapshots,
                &world.kubernetes,
                &world.phases(),
            )
    }
}

impl Simulator {
    /// The world as it is now.
    pub fn stop(&self, place: String) -> Stop {
        let world = self.world().clone();
        Stop {
            place,
            phases: world.phases(),
            world,
            kubeconfig: fs::read(self.kubeconfig()).ok(),
            time: Instant::now(),
        }
    }

    /// Runs `work` on a double, and returns each distinct world that a kill could have left.
    pub async fn record<T>(&self, work: impl Future<Output = T>) -> (T, Tally, Vec<Stop>) {
        *self.recording.lock().unwrap() = Some(Recording::default());
        let result = work.await;
        let Recording { tally, stops } = self.recording.lock().unwrap().take().unwrap();
        (result, tally, stops)
    }

    pub(super) fn between_stops<T>(&self, channel: Channel, what: &str, act: impl FnOnce() -> T) -> T {
        let mut recording = self.recording.lock().unwrap();
        let Some(Recording { tally, stops }) = &mut *recording else {
            drop(recording);
            return act();
        };
        match channel {
            Channel::Cloud => tally.requests += 1,
            Channel::Ssh => tally.node_calls += 1,
            Channel::State => tally.state_writes += 1,
        }
        let mut pass = |side: &str| {
            if !stops.last().is_some_and(|last| self.is_as_at(last)) {
                stops.push(self.stop(format!("{side} {what}")));
            }
        };
        pass("before");
        let result = act();
        pass("after");
        result
    }

    fn is_as_at(&self, stop: &Stop) -> bool {
        let (world, kubeconfig) = (self.world(), fs::read(self.kubeconfig()).ok());
        stop.has_same_cloud_and_files(&world, kubeconfig.as_ref()) && stop.has_same_nodes(&world)
    }
}
