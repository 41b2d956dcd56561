//! A plan's digest, which `apply --expect` compares. It is the same in any folder and on any computer, and stable only
//! within one version of rke2w.

use itertools::Itertools;

use super::{Action, Plan};
use crate::node::Digest;

const DIGITS: usize = 16;
/// scrypt with 16 MiB of memory, which takes some 50 ms.
const SCRYPT_LOG_N: u8 = 14;

impl Plan {
    /// A hash of the effects, the steps, the settings and the secrets' values. None offline.
    ///
    /// A digest is shown in pull requests, so it must not let anybody test a guess at a secret. A secret of the state
    /// goes into it for that. A new cluster has none, so its digest has the project's ID and is slow to compute.
    pub fn digest(&self) -> Option<String> {
        let (cluster, account) = (&self.blueprint.cluster, self.blueprint.account.as_ref()?);
        // Whether this folder has a kubeconfig is no change of the cluster.
        let actions =
            self.steps.iter().map(|step| &step.action).filter(|it| **it != Action::WriteKubeconfig).collect_vec();
        let sources = cluster.secrets_of_nodes().filter_map(|source| account.secrets.get(source));
        let secrets = sources.map(|secret| secret.expose()).collect_vec();
        let (settings, files) = (cluster.inputs.settings(), cluster.inputs.named_files().collect_vec());
        let key = self.digest_key.as_ref().map_or(account.identity.project_id.as_str(), |key| key.expose());
        let Digest(mut digest) =
            Digest::of(format!("{key} {:?} {actions:?} {settings} {files:?} {secrets:?}", self.effects));

        let has_secrets = !secrets.is_empty() || cluster.manifests.iter().any(|it| it.secrets().next().is_some());
        if self.digest_key.is_none() && has_secrets {
            let (mut slow, cost) = ([0; 32], scrypt::Params::new(SCRYPT_LOG_N, 8, 1).ok()?);
            scrypt::scrypt(digest.as_bytes(), key.as_bytes(), &cost, &mut slow).ok()?;
            digest = hex::encode(slow);
        }
        digest.truncate(DIGITS);
        Some(digest)
    }
}
