//! A state's recipients: the keys and the passphrase that can decrypt it.
#![expect(deprecated, reason = "age refuses to mix a post-quantum recipient with a team's SSH or X25519 keys")]

use std::collections::HashSet;

use age::secrecy::ExposeSecret;
use age::ssh::{self, ParseRecipientKeyError};
use age::{EncryptError, scrypt, x25519};
use age_core::format::{FileKey, Stanza};
use itertools::Itertools;
use rke2w_core::problem::Problem;
use rke2w_core::secret::Secret;
use rke2w_core::state::{Recipient, Store};

use crate::SealedStore;

/// The tag of the stanza that holds a [`Recipient::locked_key`] in a file's header. Other `age` tools ignore it.
pub(crate) const LOCKED_KEY: &str = "rke2w-passphrase";
/// Anybody who can read the encrypted state can guess its passphrase offline, with no limit on tries.
const SHORTEST_PASSPHRASE: usize = 12;

/// Parses a public key, whose comment becomes its name. Errors do not quote the input, as it may be a private key.
pub fn parse(line: &str) -> Result<Recipient, Problem> {
    let mut words = line.split_whitespace();
    let first = words.next().unwrap_or_default();
    let key = match first.parse::<x25519::Recipient>() {
        Ok(key) => key.to_string(),
        Err(_) => ssh_key(&format!("{first} {}", words.next().unwrap_or_default()))?.to_string(),
    };
    Ok(Recipient { key, name: itertools::join(words, " "), locked_key: None })
}

pub(crate) fn of_key(key: &x25519::Identity, name: String) -> Recipient {
    Recipient { key: key.to_public().to_string(), name, locked_key: None }
}

/// A recipient with a new key, which the passphrase unlocks.
pub(crate) fn of_passphrase(passphrase: &Secret) -> Result<(Recipient, x25519::Identity), Problem> {
    if passphrase.expose().chars().count() < SHORTEST_PASSPHRASE {
        return Err(Problem::new(format!("the passphrase has fewer than {SHORTEST_PASSPHRASE} characters"))
            .hint("take a long, random one: it guards every secret of the cluster"));
    }
    let key = x25519::Identity::generate();
    let lock = scrypt::Recipient::new(passphrase.expose().into());
    let locked_key = age::encrypt(&lock, key.to_string().expose_secret().as_bytes()).map_err(Problem::new)?;
    Ok((Recipient { locked_key: Some(locked_key), ..of_key(&key, "passphrase".into()) }, key))
}

/// A recipient, as `age` encrypts to it.
pub(crate) struct AgeRecipient<'a>(pub &'a Recipient);

impl age::Recipient for AgeRecipient<'_> {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, labels) = match self.0.key.parse::<x25519::Recipient>() {
            Ok(key) => key.wrap_file_key(file_key),
            Err(_) => ssh_key(&self.0.key).map_err(std::io::Error::other)?.wrap_file_key(file_key),
        }?;
        stanzas.extend(self.0.locked_key.clone().map(|body| Stanza { tag: LOCKED_KEY.into(), args: Vec::new(), body }));
        Ok((stanzas, labels))
    }
}

/// The recipients of the live state, and of the states kept from destroyed clusters.
pub fn list(store: &SealedStore) -> Result<Vec<Recipient>, Problem> {
    let all = store.load()?.into_iter().chain(store.retired()?).flat_map(|state| state.recipients);
    Some(all.unique_by(|it| it.key.clone()).collect_vec()).filter(|all| !all.is_empty()).ok_or_else(|| {
        Problem::new(format!("there is no {}", store.location())).hint("the first `rke2w apply` makes the state")
    })
}

/// Adds recipients. An existing recipient only gets the new name, and a new passphrase replaces the old one.
pub fn add(store: &SealedStore, new: &[Recipient]) -> Result<(), Problem> {
    store.change_recipients(|recipients| {
        for new in new {
            match recipients.iter_mut().find(|old| old.key == new.key || (old.is_passphrase() && new.is_passphrase())) {
                Some(old) if new.is_passphrase() => old.clone_from(new),
                Some(old) if !new.name.is_empty() => old.name.clone_from(&new.name),
                Some(_) => {}
                None => recipients.push(new.clone()),
            }
        }
    })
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
