//! Fresh IDs, secrets and keys, from a source that the caller supplies.

use crate::cloud::Owner;
use crate::node::{IdempotencyKey, KeyPair};
use crate::problem::Problem;
use crate::secret::Secret;

/// A source of bytes that nobody can predict.
pub trait Random {
    fn bytes(&self) -> Result<[u8; 32], Problem>;

    fn secret(&self) -> Result<Secret, Problem> {
        self.bytes().map(|bytes| Secret::new(hex::encode(bytes)))
    }

    /// Reads `<purpose>-<eight hexadecimal digits>`.
    fn idempotency_key(&self, purpose: &str) -> Result<IdempotencyKey, Problem> {
        self.bytes().map(|bytes| format!("{purpose}-{}", hex::encode(&bytes[..4])))
    }

    fn key_pair(&self) -> Result<KeyPair, Problem> {
        KeyPair::from_seed(&self.bytes()?).map_err(|error| Problem::new(error).during("cannot make an SSH key"))
    }

    /// The ID and name that mark the cloud resources of a new cluster.
    fn owner(&self, cluster_name: &str) -> Result<Owner, Problem> {
        Ok(Owner { cluster_id: hex::encode(&self.bytes()?[..6]), cluster_name: cluster_name.to_owned() })
    }
}
