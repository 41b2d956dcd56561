//! What a lock says of its holder.

use std::fmt::{self, Display};

use rke2w_core::problem::Problem;
use rke2w_core::random::Random;
use rke2w_system::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::user_at_host;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    who: String,
    process: u32,
    since: String,
    /// Shared by the runs that had one local lock in turn, so a run that finds its own seat on
    /// another claim knows that holder to be dead.
    seat: String,
    /// Of the local lock's file. A copy of the folder has another, and so gets no share in the seat.
    inode: u64,
    /// The run came to its end, and left this only to pass on the seat.
    #[serde(default)]
    pub has_ended: bool,
}

impl Claim {
    /// `predecessor` is what the local lock's last holder left in it.
    pub fn new(inode: u64, predecessor: Option<Self>) -> Result<Self, Problem> {
        let who = user_at_host();
        let seat = match predecessor.filter(|it| (&it.who, it.inode) == (&who, inode)) {
            Some(predecessor) => predecessor.seat,
            None => hex::encode(&SystemRandom.bytes()?[..12]),
        };
        let since = jiff::Timestamp::now().strftime("%F %T UTC").to_string();
        Ok(Self { who, process: std::process::id(), since, seat, inode, has_ended: false })
    }

    pub fn read(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok()
    }

    pub fn to_line(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Whether a lock's text is this claim, or that of a dead run before it.
    pub fn inherits(&self, text: &[u8]) -> bool {
        Self::read(text).is_some_and(|other| other.seat == self.seat)
    }

    pub fn describe(text: &[u8]) -> String {
        Self::read(text).map_or("somebody unknown".to_owned(), |claim| claim.to_string())
    }
}

impl Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {}) since {}", self.who, self.process, self.since)
    }
}
