//! The state during a run. No step sees a change before it is saved.
//!
//! A save writes the whole state, and blocks every step meanwhile. So the changes that many nodes make at the same
//! moment share one save.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rke2w_core::problem::Problem;
use rke2w_core::state::{NodeRecord, State, Store};
use tokio::time::{Instant, sleep_until};

const GATHERING: Duration = Duration::from_millis(10);

pub(crate) struct StateWriter<'a> {
    /// With no store, changes stay in memory.
    store: Option<&'a dyn Store>,
    saved: RefCell<State>,
    batch: RefCell<Option<Batch>>,
    /// The earliest time of the next shared save. After a save, the steps get at least as much time as it took.
    next_shared_save: Cell<Instant>,
}

/// The state with the changes that wait for a save.
struct Batch {
    state: State,
    outcome: Outcome,
}

/// The result of a batch's save, once it has run.
type Outcome = Rc<OnceCell<Result<(), Problem>>>;

impl<'a> StateWriter<'a> {
    pub fn begin(store: &'a dyn Store, state: State) -> Result<Self, Problem> {
        store.save(&state)?;
        Ok(Self { store: Some(store), ..Self::in_memory(state) })
    }

    /// For a run that must leave the stored state as it is until its end.
    pub fn in_memory(state: State) -> Self {
        Self { store: None, saved: state.into(), batch: RefCell::default(), next_shared_save: Instant::now().into() }
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.saved.borrow()
    }

    /// Changes the state and saves it at once. No other step runs between the change and its save.
    pub fn save(&self, change: impl FnOnce(&mut State)) -> Result<(), Problem> {
        self.flush(&self.add_to_batch(change))
    }

    /// Changes the state, and shares the save with other steps. It is meant for a change that every node makes.
    pub async fn save_with_others(&self, change: impl FnOnce(&mut State)) -> Result<(), Problem> {
        self.flush_with_others(self.add_to_batch(change)).await
    }

    /// Changes one node's record, and shares the save with other steps. Nothing is saved if the record stays the same.
    pub async fn save_record(&self, node: &str, change: impl FnOnce(&mut NodeRecord)) -> Result<(), Problem> {
        let mut has_changed = false;
        let outcome = self.add_to_batch(|state| {
            _ = state.nodes.get_mut(node).map(change);
            has_changed = state.nodes.get(node) != self.state().nodes.get(node);
        });
        if has_changed { self.flush_with_others(outcome).await } else { Ok(()) }
    }

    fn add_to_batch(&self, change: impl FnOnce(&mut State)) -> Outcome {
        let mut batch = self.batch.borrow_mut();
        let batch = batch.get_or_insert_with(|| Batch { state: self.state().clone(), outcome: Outcome::default() });
        change(&mut batch.state);
        batch.outcome.clone()
    }

    async fn flush_with_others(&self, outcome: Outcome) -> Result<(), Problem> {
        sleep_until(self.next_shared_save.get().max(Instant::now() + GATHERING)).await;
        self.flush(&outcome)
    }

    /// Saves the batch that `outcome` belongs to, unless it is saved already. An outcome that is still empty belongs to
    /// the current batch.
    fn flush(&self, outcome: &Outcome) -> Result<(), Problem> {
        outcome.get_or_init(|| self.write()).clone()
    }

    fn write(&self) -> Result<(), Problem> {
        if let Some(Batch { state, .. }) = self.batch.take().filter(|batch| batch.state != *self.state()) {
            let begun = Instant::now();
            self.store.iter().try_for_each(|store| store.save(&state))?;
            self.next_shared_save.set(Instant::now() + begun.elapsed());
            self.saved.replace(state);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use rke2w_testkit::sample_state;
    use rke2w_testkit::sim::Simulator;

    use super::*;

    fn count_up(state: &mut State) {
        state.login_generation += 1;
    }

    #[tokio::test(start_paused = true)]
    async fn concurrent_changes_share_a_save_and_are_visible_only_after_it() {
        let simulator = Simulator::new();
        let state_writer = StateWriter::begin(&*simulator, sample_state()).unwrap();
        let saves = join_all((0..50).map(|_| state_writer.save_with_others(count_up)));
        let (results, meanwhile) = tokio::join!(saves, async { state_writer.state().login_generation });

        assert_eq!((results, meanwhile), (vec![Ok(()); 50], 0));
        assert_eq!(simulator.load().unwrap().unwrap().login_generation, 50);
        assert_eq!(simulator.world().changes, ["save state"; 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_save_fails_every_change_in_its_batch_and_keeps_none() {
        let simulator = Simulator::new();
        let state_writer = StateWriter::begin(&*simulator, sample_state()).unwrap();
        simulator.world().moments_left = Some(1);
        let (waiting, at_once) =
            tokio::join!(state_writer.save_with_others(count_up), async { state_writer.save(count_up) });
        assert!(waiting.is_err() && at_once.is_err());

        simulator.world().moments_left = None;
        state_writer.save(count_up).unwrap();
        assert_eq!(state_writer.state().login_generation, 1);
    }
}
