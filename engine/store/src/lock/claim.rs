//! The record in a lock that identifies its holder.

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
    /// A random ID that each holder of one local lock passes to the next. A run that finds its own seat in a remote
    /// lock knows that the holder is dead, because that holder would otherwise still have the local lock.
    seat: String,
    /// The inode of the local lock's file. A copy of the folder has another inode, so it does not inherit the seat.
    inode: u64,
    /// The run ended normally, and left this record only to pass its seat on.
    #[serde(default)]
    pub has_ended: bool,
}

impl Claim {
    /// `predecessor` is the record that the last holder left in the local lock.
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

    /// Whether a lock's text is this run's record, or that of a dead run that had the same local lock.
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
