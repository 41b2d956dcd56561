//! A state as JSON, with the number of its format.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::State;
use crate::node::NodeId;
use crate::problem::Problem;

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    state: T,
}

impl State {
    /// The JSON holds every secret of the cluster, unencrypted.
    pub fn to_json(&self) -> Result<String, Problem> {
        serde_json::to_string(&Envelope { format: FORMAT, state: self }).map_err(Problem::new)
    }

    /// `whence` says where the bytes came from, for error messages.
    pub fn from_json(json: &[u8], whence: &str) -> Result<Self, Problem> {
        // serde's own message may quote the value that it could not read, which may be a secret.
        let unreadable =
            |error: serde_json::Error| damaged(whence, format!("unexpected content at byte {}", error.column()));
        let Envelope::<serde::de::IgnoredAny> { format, .. } = serde_json::from_slice(json).map_err(unreadable)?;
        if format != FORMAT {
            let message = format!("{whence} has format {format}, and this rke2w reads format {FORMAT}");
            return Err(Problem::new(message).hint("upgrade rke2w"));
        }
        let Envelope::<Self> { mut state, .. } = serde_json::from_slice(json).map_err(unreadable)?;
        for (name, record) in state.nodes.iter_mut().filter(|(_, record)| record.id == NodeId::default()) {
            record.id = NodeId::from_name(&state.owner.cluster_name, name).unwrap_or_default();
        }
        Ok(state)
    }
}

pub fn damaged(whence: &str, cause: impl Display) -> Problem {
    Problem::new(format!("{whence} is damaged: {cause}"))
        .hint("put a copy in its place, or run `rke2w recover --force`")
}
