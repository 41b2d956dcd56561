//! SSH keys: the engine's own, the users', and the nodes' host keys.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssh_key::LineEnding;
use ssh_key::private::Ed25519Keypair;

use crate::secret::Secret;

/// A public key, which reads and prints as a line of `authorized_keys`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(ssh_key::PublicKey);

impl PublicKey {
    /// Its fingerprint and comment, as `ssh-keygen -l` shows them.
    pub fn label(&self) -> String {
        format!("{} {}", self.fingerprint(), self.0.comment()).trim_end().to_owned()
    }

    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(ssh_key::HashAlg::Sha256).to_string()
    }

    pub fn algorithm(&self) -> ssh_key::Algorithm {
        self.0.algorithm()
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }

    /// Whether this is the same key, whatever the comment.
    pub fn matches(&self, other: &ssh_key::PublicKey) -> bool {
        self.0.key_data() == other.key_data()
    }
}

impl From<ssh_key::PublicKey> for PublicKey {
    fn from(key: ssh_key::PublicKey) -> Self {
        Self(key)
    }
}

impl FromStr for PublicKey {
    type Err = ssh_key::Error;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        ssh_key::PublicKey::from_openssh(line.trim()).map(Self)
    }
}

impl Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_openssh().map_err(|_| fmt::Error)?)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = ssh_key::Error;

    fn try_from(line: String) -> Result<Self, Self::Error> {
        line.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

/// An Ed25519 key pair.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPair {
    /// In OpenSSH's format.
    pub private: Secret,
    pub public: PublicKey,
}

impl KeyPair {
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, ssh_key::Error> {
        let key = ssh_key::PrivateKey::from(Ed25519Keypair::from_seed(seed));
        Ok(Self {
            private: Secret::new(key.to_openssh(LineEnding::LF)?.as_str()),
            public: PublicKey(key.public_key().clone()),
        })
    }
}
