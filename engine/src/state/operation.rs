//! What takes more than one plan, and how far it has come; and what opens the cluster's snapshots.

use serde::{Deserialize, Serialize};

use super::StoredCredential;
use crate::secret::Secret;
use crate::spec::Rke2Version;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Nodes do each of its tasks once, by this.
    pub mark: String,
    pub stage: Stage,
    /// Something was done that only finishing puts right. Until then any other command drops it.
    pub is_committed: bool,
    /// The version of a restored snapshot, which holds instead of the file's until the end.
    pub version: Option<Rke2Version>,
    /// For a restore, what follows that word in its command.
    pub restores: Option<String>,
}

/// Each is one plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Reboot {
        nodes: Vec<String>,
    },
    /// On one server for as long as that is healthy, so that no two rotate at once.
    RotateToken {
        on: String,
        token: Secret,
    },
    SpreadToken,
    RotateCredentials {
        old: Vec<StoredCredential>,
    },
    RenewCertificates,
    FetchKubeconfig,
    RotateEncryptionKey {
        on: String,
    },
    SpreadEncryptionKey {
        first: String,
    },
    AddSshKey,
    DropSshKey,
    /// `token` is the one to end with.
    Reset {
        on: String,
        from: Option<SnapshotChoice>,
        token: Secret,
    },
    Rejoin {
        on: String,
        token: Secret,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotChoice {
    pub name: String,
    pub in_bucket: bool,
}

impl Operation {
    pub fn new(stage: Stage, is_committed: bool) -> Self {
        Self { mark: String::new(), stage, is_committed, version: None, restores: None }
    }

    /// The command that began it.
    pub fn command(&self) -> String {
        self.restores.as_ref().map_or_else(|| self.stage.command().to_owned(), |source| format!("restore {source}"))
    }
}

impl Stage {
    fn command(&self) -> &'static str {
        match self {
            Self::Reboot { .. } => "reboot",
            Self::RotateToken { .. } | Self::SpreadToken => "rotate token",
            Self::RotateCredentials { .. } => "rotate credentials",
            Self::RenewCertificates | Self::FetchKubeconfig => "rotate certificates",
            Self::RotateEncryptionKey { .. } | Self::SpreadEncryptionKey { .. } => "rotate encryption-key",
            Self::AddSshKey | Self::DropSshKey => "rotate ssh-key",
            Self::Reset { .. } | Self::Rejoin { .. } => "restore",
        }
    }
}

/// The tokens and versions that the cluster has had, oldest first. A snapshot opens only with the
/// token of its time, so none is ever forgotten.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Era>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    /// In Unix seconds by a server's clock, as in the names of snapshots. It begins just after.
    since: i64,
    pub token: Secret,
    pub version: Rke2Version,
}

impl History {
    pub fn note(&mut self, now: jiff::Timestamp, token: &Secret, version: Rke2Version) {
        if self.current().is_none_or(|era| (&era.token, era.version) != (token, version)) {
            self.0.push(Era { since: now.as_second(), token: token.clone(), version });
        }
    }

    /// The eras of the current token.
    pub fn since_last_rotation(&self) -> Self {
        Self(self.0.chunk_by(|a, b| a.token == b.token).next_back().unwrap_or_default().to_vec())
    }

    /// Takes the eras that `fuller` has before this one's first. Across a gap it takes none, as
    /// a snapshot from the gap would be given the wrong token.
    pub fn extend_back(&mut self, fuller: &Self) {
        let start = fuller.0.iter().position(|era| Some(era) == self.0.first()).unwrap_or(0);
        self.0.splice(..0, fuller.0.iter().take(start).cloned());
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter().map(|era| &era.token)
    }

    pub fn current(&self) -> Option<&Era> {
        self.0.last()
    }

    pub fn at(&self, time: jiff::Timestamp) -> Option<&Era> {
        self.0.iter().rfind(|era| era.since < time.as_second())
    }
}
