//! The server tokens and RKE2 versions that a cluster has had, which its snapshots need.

use serde::{Deserialize, Serialize};

use crate::secret::Secret;
use crate::spec::Rke2Version;

/// The tokens and versions that the cluster has had, oldest first. A snapshot opens only with the
/// token of its time, so none is ever forgotten.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<TokenEpoch>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenEpoch {
    /// The start of the epoch, in Unix seconds by a server's clock, as in the names of snapshots. A snapshot of this
    /// very second belongs to the epoch before.
    since: i64,
    pub token: Secret,
    pub version: Rke2Version,
}

impl History {
    pub fn note(&mut self, now: jiff::Timestamp, token: &Secret, version: Rke2Version) {
        if self.current().is_none_or(|epoch| (&epoch.token, epoch.version) != (token, version)) {
            self.0.push(TokenEpoch { since: now.as_second(), token: token.clone(), version });
        }
    }

    /// The epochs of the current token.
    pub fn since_last_rotation(&self) -> Self {
        Self(self.0.chunk_by(|a, b| a.token == b.token).next_back().unwrap_or_default().to_vec())
    }

    /// Prepends the epochs that `fuller` has before this history's first. If there is a gap between the two, it
    /// prepends none, as a snapshot from the gap would be given the wrong token.
    pub fn extend_back(&mut self, fuller: &Self) {
        let start = fuller.0.iter().position(|epoch| Some(epoch) == self.0.first()).unwrap_or(0);
        self.0.splice(..0, fuller.0.iter().take(start).cloned());
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter().map(|epoch| &epoch.token)
    }

    pub fn oldest(&self) -> Option<&TokenEpoch> {
        self.0.first()
    }

    pub fn current(&self) -> Option<&TokenEpoch> {
        self.0.last()
    }

    pub fn at(&self, time: jiff::Timestamp) -> Option<&TokenEpoch> {
        self.0.iter().rfind(|epoch| epoch.since < time.as_second())
    }
}
