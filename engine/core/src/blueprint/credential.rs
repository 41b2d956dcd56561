//! Which credential the cloud's add-ons get. It is stored on the servers and in a Secret, so it is never the user's own
//! unless `cluster.yaml` says so, and never an administrator's.

use super::Sources;
use crate::cloud::{Credential, Delegation, Identity};
use crate::problem::Findings;
use crate::secret::Secret;
use crate::spec::{CloudCredential, Cluster};
use crate::state::{State, StoredCredential};

const KEY: &str = "cloud_credential";

/// Where the add-ons' credential comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CredentialSource {
    /// rke2w makes one, and keeps it in the state.
    Issued,
    /// The user's `cloud_credential`.
    Supplied(Credential),
    /// The login that created the cluster.
    Login(Credential),
    Unneeded,
}

/// The ID of the cluster's credential, unless rke2w has chosen its rights. Release 0.1.0 did not.
pub fn credential_to_inspect<'a>(
    cluster: &'a Cluster,
    state: Option<&'a State>,
    login: &'a Identity,
) -> Option<&'a str> {
    let is_limited = state.is_some_and(|state| state.pins.region_setup.is_some());
    match (&cluster.cloud_credential, state.and_then(|state| state.credential.as_ref()), &login.delegation) {
        (CloudCredential::Supplied(supplied), ..) => Some(&supplied.id),
        (_, Some(StoredCredential { issued_to: Some(_), .. }), _) if is_limited => None,
        (_, Some(StoredCredential { credential, .. }), _) | (_, None, Delegation::Reuse(credential)) => {
            Some(&credential.id)
        }
        (_, None, Delegation::Create | Delegation::Unneeded) => None,
    }
}

pub(super) fn settle(sources: &Sources, findings: &mut Findings) -> CredentialSource {
    let source = choose(sources, findings);
    if let Some(rights) = sources.account.and_then(|account| account.credential_rights.as_ref()) {
        let message = format!("the add-ons' credential has {rights}, and so has anybody who can read their Secret");
        let hint = match source {
            CredentialSource::Issued => "`rke2w rotate credentials` replaces it with one that has only what they need",
            _ => "make a credential with only a member's roles, and supply it as `cloud_credential`",
        };
        sources.object(sources.problem(KEY, message).hint(hint), findings);
    }
    source
}

fn choose(sources: &Sources, findings: &mut Findings) -> CredentialSource {
    let written = &sources.cluster.cloud_credential;
    if !sources.profile.capabilities.credentials {
        if *written != CloudCredential::Issued {
            let message = format!("no add-on logs in to {}, so this can have no effect", sources.profile.title);
            findings.error(sources.problem(KEY, message).hint("remove `cloud_credential`"));
        }
        return CredentialSource::Unneeded;
    }
    if let CloudCredential::Supplied(supplied) = written {
        let secret = sources.account.and_then(|account| account.secrets.get(&supplied.secret).cloned());
        let secret = secret.unwrap_or_else(|| Secret::placeholder("cloud credential"));
        return CredentialSource::Supplied(Credential { id: supplied.id.clone(), secret });
    }
    // The state comes first, so that a run under a colleague's login plans no change.
    let stored = sources.state.and_then(|state| state.credential.as_ref());
    match (stored, sources.account.map(|account| &account.identity.delegation)) {
        (Some(StoredCredential { credential, issued_to: None }), _) | (None, Some(Delegation::Reuse(credential))) => {
            if *written != CloudCredential::Login {
                object_to_sharing(sources, credential, findings);
            }
            CredentialSource::Login(credential.clone())
        }
        (None, Some(Delegation::Unneeded)) => CredentialSource::Unneeded,
        (None, None) if *written == CloudCredential::Login => CredentialSource::Login(Credential {
            id: "<login>".into(),
            secret: Secret::placeholder("cloud credential"),
        }),
        _ => {
            if *written == CloudCredential::Login {
                let cause = match stored {
                    Some(_) => "the cluster has a credential of its own",
                    None => "this login can make a credential for the cluster",
                };
                let problem = sources.problem(KEY, format!("{cause}, so the login is not given to the servers"));
                findings.error(problem.hint("remove `cloud_credential`"));
            }
            CredentialSource::Issued
        }
    }
}

/// A cluster whose servers have a login already keeps it, also through a rotation.
fn object_to_sharing(sources: &Sources, login: &Credential, findings: &mut Findings) {
    let replaced = sources.state.and_then(State::rules).and_then(|rules| rules.replaced_logins);
    let mut held = sources.state.iter().flat_map(|state| &state.credential).chain(replaced.into_iter().flatten());
    let ways = "supply another as `cloud_credential: { id: ID, secret: { env: NAME } }`, or accept this with \
                `cloud_credential: login`";
    if held.any(|stored| stored.issued_to.is_none()) {
        let message = format!("the servers have your own login, the application credential {}", login.id);
        findings.warn(sources.problem(KEY, message).hint(ways));
    } else {
        let message = format!(
            "the login is a restricted application credential ({}), which cannot make another, so the servers would get \
             it as it is",
            login.id
        );
        findings.error(sources.problem(KEY, message).hint(format!("log in with a password, {ways}")));
    }
}
