//! Those who can open a state.
#![expect(deprecated, reason = "age refuses to mix a post-quantum recipient with a team's SSH or X25519 keys")]

use std::collections::HashSet;
use std::fmt::{self, Display};

use age::secrecy::ExposeSecret;
use age::ssh::ParseRecipientKeyError;
use age::{EncryptError, scrypt, ssh, x25519};
use age_core::format::{FileKey, Stanza};
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::secret::Secret;

/// Marks a [`Recipient::locked_key`] in a file's header. Other readers of `age` pass over it.
pub(super) const LOCKED_KEY: &str = "rke2w-passphrase";
/// Whoever can read the state can guess at its passphrase for as long as they like.
const SHORTEST_PASSPHRASE: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipient {
    /// An `age` or SSH public key, with no comment.
    pub key: String,
    pub name: String,
    /// For a passphrase, the private key, encrypted with it. `age` lets no recipient stand beside a
    /// passphrase, and would spend a second on it at each save.
    locked_key: Option<Vec<u8>>,
}

impl Recipient {
    /// Reads a public key, whose comment becomes its name. A bad one is not quoted, as it may be private.
    pub fn parse(line: &str) -> Result<Self, Problem> {
        let mut words = line.split_whitespace();
        let first = words.next().unwrap_or_default();
        let key = match first.parse::<x25519::Recipient>() {
            Ok(key) => key.to_string(),
            Err(_) => ssh_key(&format!("{first} {}", words.next().unwrap_or_default()))?.to_string(),
        };
        Ok(Self { key, name: itertools::join(words, " "), locked_key: None })
    }

    pub(super) fn of_key(key: &x25519::Identity, name: String) -> Self {
        Self { key: key.to_public().to_string(), name, locked_key: None }
    }

    /// A recipient with a new key, which the passphrase unlocks.
    pub(super) fn of_passphrase(passphrase: &Secret) -> Result<(Self, x25519::Identity), Problem> {
        if passphrase.expose().chars().count() < SHORTEST_PASSPHRASE {
            return Err(Problem::new(format!("the passphrase has fewer than {SHORTEST_PASSPHRASE} characters"))
                .hint("take a long, random one: it guards every secret of the cluster"));
        }
        let key = x25519::Identity::generate();
        let lock = scrypt::Recipient::new(passphrase.expose().into());
        let locked_key = age::encrypt(&lock, key.to_string().expose_secret().as_bytes()).map_err(Problem::new)?;
        Ok((Self { locked_key: Some(locked_key), ..Self::of_key(&key, "passphrase".into()) }, key))
    }

    pub fn is_passphrase(&self) -> bool {
        self.locked_key.is_some()
    }
}

impl Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.key, self.name).trim_end())
    }
}

impl age::Recipient for Recipient {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, labels) = match self.key.parse::<x25519::Recipient>() {
            Ok(key) => key.wrap_file_key(file_key),
            Err(_) => ssh_key(&self.key).map_err(std::io::Error::other)?.wrap_file_key(file_key),
        }?;
        stanzas.extend(self.locked_key.clone().map(|body| Stanza { tag: LOCKED_KEY.into(), args: Vec::new(), body }));
        Ok((stanzas, labels))
    }
}

fn ssh_key(text: &str) -> Result<ssh::Recipient, Problem> {
    text.parse().map_err(|error| {
        Problem::new(match error {
            ParseRecipientKeyError::Unsupported(kind) => format!("age cannot encrypt to a key of the type {kind}"),
            ParseRecipientKeyError::RsaModulusTooSmall => "this RSA key has fewer than 2048 bits".into(),
            ParseRecipientKeyError::RsaModulusTooLarge => "this RSA key is larger than age allows".into(),
            _ => "this is not a public key that a state can be encrypted to".into(),
        })
        .hint("give a public key that starts with `age1`, `ssh-ed25519` or `ssh-rsa`; never a private one")
    })
}
