//! The state during a run. No step sees a change before it is saved.
//!
//! A save writes the whole state, and holds up every step meanwhile. So the changes that many
//! nodes make at the same moment share one.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::problem::Problem;
use crate::state::{NodeRecord, State, Store};

const GATHERING: Duration = Duration::from_millis(10);

pub(super) struct Keeper<'a> {
    store: &'a dyn Store,
    saved: RefCell<State>,
    draft: RefCell<Option<Draft>>,
    /// Shared saves leave the steps at least as much time as they take.
    rests_until: Cell<Instant>,
}

/// The state with the changes that wait for a save.
struct Draft {
    state: State,
    receipt: Receipt,
}

/// How that save ended, once it has.
type Receipt = Rc<OnceCell<Result<(), Problem>>>;

impl<'a> Keeper<'a> {
    pub fn begin(store: &'a dyn Store, state: State) -> Result<Self, Problem> {
        store.save(&state)?;
        Ok(Self { store, saved: state.into(), draft: RefCell::default(), rests_until: Instant::now().into() })
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.saved.borrow()
    }

    /// No other step runs between the change and its save.
    pub fn save(&self, change: impl FnOnce(&mut State)) -> Result<(), Problem> {
        self.redeem(&self.stage(change))
    }

    /// For a change that each node makes.
    pub async fn save_with_others(&self, change: impl FnOnce(&mut State)) -> Result<(), Problem> {
        self.redeem_with_others(self.stage(change)).await
    }

    /// The same, and at no cost where the record is so already.
    pub async fn save_record(&self, node: &str, change: impl FnOnce(&mut NodeRecord)) -> Result<(), Problem> {
        let mut is_news = false;
        let receipt = self.stage(|state| {
            _ = state.nodes.get_mut(node).map(change);
            is_news = state.nodes.get(node) != self.state().nodes.get(node);
        });
        if is_news { self.redeem_with_others(receipt).await } else { Ok(()) }
    }

    fn stage(&self, change: impl FnOnce(&mut State)) -> Receipt {
        let mut draft = self.draft.borrow_mut();
        let draft = draft.get_or_insert_with(|| Draft { state: self.state().clone(), receipt: Receipt::default() });
        change(&mut draft.state);
        draft.receipt.clone()
    }

    async fn redeem_with_others(&self, receipt: Receipt) -> Result<(), Problem> {
        sleep_until(self.rests_until.get().max(Instant::now() + GATHERING)).await;
        self.redeem(&receipt)
    }

    /// A receipt that is still open is that of the current draft.
    fn redeem(&self, receipt: &Receipt) -> Result<(), Problem> {
        receipt.get_or_init(|| self.write()).clone()
    }

    fn write(&self) -> Result<(), Problem> {
        if let Some(Draft { state, .. }) = self.draft.take().filter(|draft| draft.state != *self.state()) {
            let begun = Instant::now();
            self.store.save(&state)?;
            self.rests_until.set(Instant::now() + begun.elapsed());
            self.saved.replace(state);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::model::Model;
    use crate::state::sample;

    fn count_up(state: &mut State) {
        state.login_generation += 1;
    }

    #[tokio::test(start_paused = true)]
    async fn changes_of_one_moment_share_a_save_and_show_only_after_it() {
        let model = Model::new();
        let keeper = Keeper::begin(&*model, sample()).unwrap();
        let saves = join_all((0..50).map(|_| keeper.save_with_others(count_up)));
        let (results, meanwhile) = tokio::join!(saves, async { keeper.state().login_generation });

        assert_eq!((results, meanwhile), (vec![Ok(()); 50], 0));
        assert_eq!(model.load().unwrap().unwrap().login_generation, 50);
        assert_eq!(model.world().changes, ["save state"; 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_save_that_fails_does_so_for_all_in_it_and_leaves_no_trace() {
        let model = Model::new();
        let keeper = Keeper::begin(&*model, sample()).unwrap();
        model.world().moments_left = Some(1);
        let (waiting, at_once) = tokio::join!(keeper.save_with_others(count_up), async { keeper.save(count_up) });
        assert!(waiting.is_err() && at_once.is_err());

        model.world().moments_left = None;
        keeper.save(count_up).unwrap();
        assert_eq!(keeper.state().login_generation, 1);
    }
}
