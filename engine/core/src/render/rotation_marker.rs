//! Files on each server that record which rotations it has seen. Nothing on the server reads them. A plan compares
//! their digests with the state, to detect a state that is an outdated copy.

use super::placeholders::Placeholders;
use super::{ManagedFile, TakesEffect};
use crate::node::{Digest, PublicKey};
use crate::secret::Secret;
use crate::state::State;

pub const FOLDER: &str = "/var/lib/rke2w/rotations";

#[derive(Debug, Clone, Copy)]
pub enum RotationMarker {
    Token,
    Credentials,
    /// The SSH key that a rotation is introducing. After the rotation, an outdated state cannot log in at all.
    SshKey,
}

impl RotationMarker {
    pub const ALL: [Self; 3] = [Self::Token, Self::Credentials, Self::SshKey];

    /// The name of the rotation in `rke2w rotate`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Credentials => "credentials",
            Self::SshKey => "ssh-key",
        }
    }

    pub fn path(self) -> String {
        format!("{FOLDER}/{}", self.name())
    }

    /// Whether this state, or one that it comes from, would have written a file of this digest.
    pub fn is_known(self, digest: &Digest, state: &State) -> bool {
        let is_it = |text: String| Digest::of(text + "\n") == *digest;
        match self {
            Self::Token => state.tokens().map(of_token).any(is_it),
            Self::Credentials => (0..=state.login_generation).map(|number| number.to_string()).any(is_it),
            Self::SshKey => state.client_keys().map(Some).chain([None]).map(of_key).any(is_it),
        }
    }

    fn text(self, state: &State) -> String {
        match self {
            Self::Token => of_token(&state.server_token),
            Self::Credentials => state.login_generation.to_string(),
            Self::SshKey => of_key(state.next_client_key.as_ref().map(|pair| &pair.public)),
        }
    }
}

pub(super) fn files(state: Option<&State>, placeholders: &mut Placeholders) -> [ManagedFile; 3] {
    RotationMarker::ALL.map(|marker| {
        let text = placeholders.fill(state.map(|state| marker.text(state)), "the last rotation");
        ManagedFile::private("a rotation", marker.path(), text + "\n", TakesEffect::Live)
    })
}

fn of_token(token: &Secret) -> String {
    Digest::of(token.expose()).0
}

fn of_key(key: Option<&PublicKey>) -> String {
    key.map_or("none".to_owned(), ToString::to_string)
}
