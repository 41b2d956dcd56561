//! Refuses an old copy of the state, which would give the servers their old secrets back and revoke the new ones.

use crate::blueprint::keys;
use crate::plan::{Inspections, Observation};
use crate::problem::{Problem, ProblemKind};
use crate::render::rotation_marker::{FOLDER, RotationMarker};
use crate::state::State;

pub const STALE_STATE_HINT: &str =
    "use the newest copy of the state, or fetch that with `rke2w recover --force --from servers`";

/// Refuses a state that has missed a rotation. `state` must be as it was loaded: if this run had already begun a
/// rotation in it, that one would be mistaken for the missed one.
pub fn check(state: &State, seen: &Observation) -> Result<(), Problem> {
    check_servers(state, &seen.nodes)?;
    match seen.inventory.logins().map(|login| login.key()).find(|key| keys::generation_of(key) > state.login_generation)
    {
        Some(newer) => {
            Err(out_of_date(&format!("the cloud has the {newer}, from a later rotation")).hint(STALE_STATE_HINT))
        }
        None => Ok(()),
    }
}

/// Compares the state with the rotation markers on the servers. The markers also show a colleague's rotation, whose
/// credential this login cannot list.
pub fn check_servers(state: &State, nodes: &Inspections) -> Result<(), Problem> {
    for (node, facts) in nodes.iter().filter_map(|(node, facts)| Some((node, facts.as_ref().ok()?))) {
        let is_unknown =
            |it: &RotationMarker| facts.files.get(&it.path()).is_some_and(|digest| !it.is_known(digest, state));
        if let Some(marker) = RotationMarker::ALL.into_iter().find(is_unknown) {
            let cause = format!("{node} has seen a later `rke2w rotate {}`", marker.name());
            return Err(out_of_date(&cause)
                .hint(format!("{STALE_STATE_HINT}; if none is newer, delete {FOLDER} on each server")));
        }
    }
    Ok(())
}

pub fn out_of_date(cause: &str) -> Problem {
    Problem::new(format!("the state is out of date: {cause}")).of_kind(ProblemKind::StaleState)
}
