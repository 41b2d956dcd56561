//! Fresh IDs, secrets and keys.

use crate::cloud::Owner;
use crate::node::KeyPair;
use crate::problem::Problem;
use crate::secret::Secret;

impl Owner {
    pub fn generate(cluster_name: &str) -> Result<Self, Problem> {
        Ok(Self { cluster_id: hex::encode(random::<6>()?), cluster_name: cluster_name.to_owned() })
    }
}

pub fn generate_secret() -> Result<Secret, Problem> {
    random::<32>().map(|bytes| Secret::new(hex::encode(bytes)))
}

pub fn generate_mark(purpose: &str) -> Result<String, Problem> {
    random::<4>().map(|bytes| format!("{purpose}-{}", hex::encode(bytes)))
}

pub fn generate_key_pair() -> Result<KeyPair, Problem> {
    KeyPair::from_seed(&random()?).map_err(|error| Problem::new(error).during("cannot make an SSH key"))
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], Problem> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Problem::new(error).during("the system gives no random numbers"))?;
    Ok(bytes)
}
