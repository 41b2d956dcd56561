//! The choices that hold for the whole cluster: its filtering, its credential and where its snapshots go.

use super::Sources;
use crate::cloud::{Credential, Delegation, Measure};
use crate::problem::{Findings, Problem};
use crate::secret::Secret;
use crate::spec::SnapshotStore;
use crate::state::{CloudAccess, StoredCredential};

/// How many security groups a cluster needs: one for the servers and one for the agents.
const SECURITY_GROUPS: u64 = 2;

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

pub(super) fn credential(sources: &Sources, findings: &mut Findings) -> CredentialSource {
    if !sources.profile.capabilities.credentials {
        if sources.cluster.cloud_credential.is_some() {
            let message = format!("no add-on logs in to {}, so this can have no effect", sources.profile.title);
            findings.error(sources.problem("cloud_credential", message).hint("remove `cloud_credential`"));
        }
        return CredentialSource::Unneeded;
    }
    if let Some(written) = &sources.cluster.cloud_credential {
        let secret = sources.account.and_then(|account| account.secrets.get(&written.secret).cloned());
        let secret = secret.unwrap_or_else(|| Secret::placeholder("cloud credential"));
        return CredentialSource::Supplied(Credential { id: written.id.clone(), secret });
    }
    // The state comes first, so that a run under a colleague's login plans no change.
    let stored = sources.state.and_then(|state| state.credential.as_ref());
    let login = match (stored, sources.account.map(|account| &account.identity.delegation)) {
        (Some(StoredCredential { credential, issued_to: None }), _) | (None, Some(Delegation::Reuse(credential))) => {
            credential
        }
        (None, Some(Delegation::Unneeded)) => return CredentialSource::Unneeded,
        _ => return CredentialSource::Issued,
    };
    findings.warn(
        Problem::new(format!(
            "the login is a restricted application credential ({}), which cannot make another, so the servers get it as it is",
            login.id
        ))
        .hint("rke2w never revokes it, and the cluster needs it to stay valid; set `cloud_credential` to use another"),
    );
    CredentialSource::Login(login.clone())
}

/// The cloud endpoint and CA that the add-ons use. They follow the login of the cluster's creator, as a cloud may move
/// or renew its CA. A colleague's login, or a run with the certificate check off, does not change them.
pub(super) fn cloud_access(sources: &Sources, findings: &mut Findings) -> Option<CloudAccess> {
    let login = &sources.account?.identity;
    let access = match sources.pins().and_then(|pins| pins.cloud_access.as_ref()) {
        Some(pinned) if pinned.user_id != login.user_id || login.trust.insecure => pinned.clone(),
        _ => {
            CloudAccess { user_id: login.user_id.clone(), endpoint: login.endpoint.clone(), trust: login.trust.clone() }
        }
    };
    if access.trust.insecure && sources.profile.capabilities.credentials {
        let problem = Problem::new("the cluster's add-ons do not check the cloud's certificate, as its login did not");
        findings.warn(problem.hint("give that login the cloud's CA file instead, and apply"));
    }
    Some(access)
}

pub(super) fn security_groups(sources: &Sources, findings: &mut Findings) -> bool {
    let problem = |message: String| sources.problem("security_groups", message);
    let written = sources.cluster.security_groups;
    let offered = sources.profile.capabilities.firewalls;
    // Only the quota's limit counts. A quota that is used up is reported as a shortfall, and never turns groups off.
    let quota_forbids = sources
        .account
        .into_iter()
        .flat_map(|account| &account.quotas)
        .any(|quota| quota.measure == Measure::Firewalls && quota.limit < SECURITY_GROUPS);

    let (used, reason) = match (written, sources.pins()) {
        (Some(wanted), Some(pins)) if wanted != pins.security_groups => {
            let message = format!("the cluster was created with `security_groups: {}`, which cannot change", !wanted);
            findings
                .error(problem(message).hint("set it back, or destroy the cluster with its data and create it anew"));
            return pins.security_groups;
        }
        (Some(true), _) if !offered => {
            let message = format!("{} has no security groups here", sources.profile.title);
            findings.error(problem(message).hint("leave `security_groups` out, and the host firewall does the work"));
            return false;
        }
        (Some(wanted), _) => (wanted, "`security_groups` is false"),
        (None, Some(pins)) => (pins.security_groups, "the cluster was created without them"),
        (None, None) if !offered => (false, "the provider has none"),
        (None, None) => (!quota_forbids, "the project's quota allows too few"),
    };
    if !used {
        findings.warn(problem(format!("no security groups, as {reason}: the host firewall alone filters")).hint(
            "keep `access.ssh` current: the nodes learn of a change only over SSH, from an address that they admit",
        ));
    }
    used
}

pub(super) fn check_snapshots(sources: &Sources, findings: &mut Findings) {
    let SnapshotStore::Cloud { is_required, .. } = sources.cluster.snapshots.store else { return };
    let refusal = sources.state.and_then(|state| state.object_store.refusal.as_ref());
    let problem = |message| sources.problem("etcd_snapshots", message);
    let own_store = "name an S3 of yours under `etcd_snapshots.s3`";
    match (sources.profile.capabilities.buckets, refusal) {
        (false, _) if is_required => {
            findings.error(problem("the cloud has no object store here that rke2w can use").hint(own_store));
        }
        // The provider may have an object store in some regions, and the login may name one of those regions.
        (false, _) if sources.profile.region.is_none() && sources.profile.capabilities.credentials => findings.warn(
            problem("whether etcd's snapshots get a bucket depends on the region")
                .hint("set `region`, or run `rke2w plan` with your login"),
        ),
        (false, _) => findings.warn(
            problem("etcd's snapshots stay on the servers, as the cloud has no object store here that rke2w can use")
                .hint(format!("{own_store}, or accept this with `object_store: false`")),
        ),
        (true, Some(refusal)) if !is_required => findings.warn(snapshots_stay_on_servers(refusal)),
        (true, _) => {}
    }
}

pub fn snapshots_stay_on_servers(refusal: &str) -> Problem {
    Problem::new(format!("etcd's snapshots stay on the servers, as the cloud refused: {refusal}")).hint(
        "supply keys as `etcd_snapshots.s3.access_key` and `access_secret`, or try another login with `etcd_snapshots.object_store: true`",
    )
}

pub(super) fn default_volume_type(sources: &Sources) -> Option<String> {
    if let Some(pins) = sources.pins() {
        return pins.default_volume_type.clone();
    }
    let default = sources.profile.defaults.volume_type.clone();
    match sources.catalog() {
        Some(catalog) => default.filter(|it| catalog.volume_types.contains(it)).or(catalog.default_volume_type.clone()),
        None => default,
    }
}
