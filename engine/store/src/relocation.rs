//! Moving a state, and the signposts that keep a run from working where it is not.
//!
//! A place with a signpost is closed. A move closes both ends before it copies, and opens the new
//! one last, so however it ends, there are never two places in use, nor one that is open and empty.

use rke2w_core::problem::Problem;
use serde::{Deserialize, Serialize};

use crate::SealedStore;
use crate::backend::Backend;

/// Each has a shelf's address.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Signpost {
    MovedTo(String),
    ArrivingFrom(String),
}

impl SealedStore {
    /// Brings the state here, with its previous copy and those of destroyed clusters. It can run
    /// twice, and says whether there was anything to do.
    pub fn move_from(&self, source: &Self) -> Result<bool, Problem> {
        let (from, to, names) = (source.backend(), self.backend(), &self.names);
        let (arriving, moved) = (Signpost::ArrivingFrom(from.address()), Signpost::MovedTo(to.address()));
        let same_place = || {
            Problem::new(format!("the cluster's file keeps the state in {}, where it is", to.address()))
                .hint("change `state` in the file first; if it named a bucket before, pass the old file as --from")
        };
        if from.address() == to.address() {
            return Err(same_place());
        }
        if let Some(elsewhere) = self.signpost(from)?.filter(|it| *it != moved) {
            return Err(self.closed(from, &elsewhere));
        }

        // The live one comes last, so where it is, all the others are.
        let all = names.all_retired(from)?.into_iter().chain([&names.previous, &names.state].map(String::clone));
        let mut cargo = Vec::new();
        for name in all {
            let Some(sealed) = from.read(&name)? else { continue };
            if name != names.previous {
                self.keyring.open(&sealed, &from.locate(&name))?;
                if to.read(&name)?.is_some_and(|there| there != sealed) {
                    return Err(two_states(&from.locate(&name), &to.locate(&name)));
                }
            }
            cargo.push((name, sealed));
        }
        // Without its state, a previous copy would only replace a good one.
        cargo.pop_if(|(name, _)| *name == names.previous);
        if cargo.is_empty() && self.signpost(to)?.as_ref() != Some(&arriving) {
            return match to.read(&names.state)? {
                Some(_) => Ok(false),
                None => Err(Problem::new(format!("there is no {} to move", source.location()))
                    .hint("pass --from with a cluster's file whose `state` names where it is")),
            };
        }

        self.put_up(to, &arriving)?;
        self.put_up(from, &moved)?;
        // One bucket may have two addresses, and the state would be deleted at its new place too.
        if self.signpost(to)?.as_ref() == Some(&moved) {
            return to.remove(&names.signpost).and(Err(same_place()));
        }
        for (name, sealed) in &cargo {
            to.write(name, sealed)?;
            if to.read(name)?.as_ref() != Some(sealed) {
                return Err(Problem::new(format!("{} does not read as it was written", to.locate(name)))
                    .hint("nothing was deleted: run the same command again"));
            }
        }
        cargo.iter().try_for_each(|(name, _)| from.remove(name))?;
        to.remove(&names.signpost)?;
        self.remember_bucket().map(|()| true)
    }

    /// Where the state is not, the cluster looks absent, and `apply` would build a second one.
    pub(crate) fn refuse_wrong_place(&self, has_state: bool) -> Result<(), Problem> {
        if let Some(signpost) = self.signpost(self.backend())? {
            return Err(self.closed(self.backend(), &signpost));
        }
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let local = self.folder.locate(&self.names.state);
        match (self.folder.read(&self.names.state)?, self.signpost(&self.folder)?) {
            (Some(_), _) if has_state => Err(two_states(&local, &self.location())),
            (Some(_), _) => Err(Problem::new(format!("the file names {}, but the state is {local}", bucket.address()))
                .hint("run `rke2w state move`")),
            (None, Some(signpost)) if !has_state && signpost != Signpost::MovedTo(bucket.address()) => {
                Err(self.closed(&self.folder, &signpost))
            }
            (None, _) => Ok(()),
        }
    }

    /// Notes in the folder which bucket has the state, for the day that the file names another, or none.
    pub(crate) fn remember_bucket(&self) -> Result<(), Problem> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let signpost = Signpost::MovedTo(bucket.address());
        match self.signpost(&self.folder)? {
            Some(standing) if standing == signpost => Ok(()),
            _ => self.put_up(&self.folder, &signpost),
        }
    }

    pub(crate) fn forget_bucket(&self) -> Result<(), Problem> {
        self.folder.remove(&self.names.signpost)
    }

    fn signpost(&self, backend: &dyn Backend) -> Result<Option<Signpost>, Problem> {
        let signpost = backend.read(&self.names.signpost)?.map(|text| serde_json::from_slice(&text)).transpose();
        signpost.map_err(|_| {
            Problem::new(format!("{} is damaged", backend.locate(&self.names.signpost)))
                .hint("it says that the state has moved; delete it once the file's `state` names the right place")
        })
    }

    fn put_up(&self, backend: &dyn Backend, signpost: &Signpost) -> Result<(), Problem> {
        backend.write(&self.names.signpost, &serde_json::to_vec(signpost).map_err(Problem::new)?)
    }

    fn closed(&self, backend: &dyn Backend, signpost: &Signpost) -> Problem {
        let note = backend.locate(&self.names.signpost);
        match signpost {
            Signpost::MovedTo(there) => Problem::new(format!("the state is kept in {there}")).hint(format!(
                "name that place under `state`, or pass a file that does to `rke2w state move --from`; \
                 if that cluster is destroyed, delete {note}"
            )),
            Signpost::ArrivingFrom(there) => Problem::new(format!("the state's move from {there} is not finished"))
                .hint("run the same `rke2w state move` again"),
        }
    }
}

fn two_states(old: &str, new: &str) -> Problem {
    Problem::new(format!("there are two states, {old} and {new}"))
        .hint("rke2w overwrites neither: put away the one that is out of date")
}
