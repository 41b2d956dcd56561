//! Logs in, and makes a session of the token.

mod endpoints;

use rke2w_sdk::driver::{self, Credential, Delegation, Identity, Services};
use rke2w_sdk::http::{Repeat, Transport};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::endpoints::Catalog;
pub use self::endpoints::Choice;
use crate::api::{Api, Service, Session};
use crate::roles::Role;

/// The login data that `select-login` passes to `authenticate`.
#[derive(Deserialize, Serialize)]
pub struct Account {
    pub origin: String,
    pub endpoint: String,
    /// The `auth` of the token request.
    pub auth: Value,
    /// The secret in `auth`.
    pub secret: String,
    /// The interfaces to look for in the catalog, the preferred one first.
    pub interfaces: Vec<String>,
    pub choices: Vec<(Service, Choice)>,
    pub region: Option<String>,
    pub default_region: Option<String>,
    pub expected_projects: Vec<ExpectedProject>,
}

/// A project that the user has named, but that the token request does not ask for.
#[derive(Deserialize, Serialize)]
pub struct ExpectedProject {
    pub id_or_name: String,
    /// Where it is named.
    pub place: String,
}

#[derive(Deserialize)]
struct Token {
    user: Named,
    project: Option<Named>,
    #[serde(default)]
    catalog: Catalog,
    #[serde(default)]
    roles: Vec<Role>,
    application_credential: Option<UsedCredential>,
    issued_at: Option<String>,
    expires_at: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct UsedCredential {
    id: String,
    restricted: bool,
}

pub fn authenticate(transport: &dyn Transport, account: &Account, now: u64) -> Result<driver::Session> {
    let (id, token) = request_token(transport, account)?;
    let Some(project) = &token.project else {
        return Err(Error::invalid(format!("{}: there is no project", account.origin))
            .with_hint("set project_name or project_id (OS_PROJECT_NAME, OS_PROJECT_ID)"));
    };
    account.expected_projects.iter().try_for_each(|expected| expected.check(project, &account.origin))?;
    let region = token.catalog.pick_region(account)?;
    let url = |service| token.catalog.url(service, account, region, &project.id, &token.user.id);
    let mut used_by_addons = vec![Service::Compute, Service::Network, Service::Volume, Service::LoadBalancer];
    used_by_addons.retain(|&service| url(service).is_some());
    let session = Session {
        token: id,
        user_id: token.user.id.clone(),
        project_id: project.id.clone(),
        region: region.to_owned(),
        roles: token.roles.clone(),
        credential_id: token.application_credential.as_ref().map(|used| used.id.clone()),
        identity: url(Service::Identity).unwrap_or_else(|| account.endpoint.clone()),
        compute: url(Service::Compute),
        network: url(Service::Network),
        image: url(Service::Image),
        volume: url(Service::Volume),
        load_balancer: url(Service::LoadBalancer),
        object_store: url(Service::ObjectStore),
        addons: token.catalog.addons_view(account, region, &used_by_addons),
    };
    Ok(driver::Session {
        identity: Identity {
            user_id: token.user.id.clone(),
            user_name: token.user.name.clone(),
            project_id: project.id.clone(),
            project_name: project.name.clone(),
            region: region.to_owned(),
            endpoint: account.endpoint.clone(),
            delegation: token.delegation(account),
            services: Services {
                volumes: session.volume.is_some(),
                load_balancers: session.load_balancer.is_some(),
                buckets: session.object_store.is_some(),
            },
        },
        expires_at: token.expiry(now),
        data: crate::pack(&session)?,
    })
}

fn request_token(transport: &dyn Transport, account: &Account) -> Result<(String, Token)> {
    let session = Session { identity: account.endpoint.clone(), ..Session::default() };
    let api = Api::new(transport, session);
    let call = api
        .call(Service::Identity, format!("log in with {}", account.origin))
        .repeat(Repeat::Harmless)
        .hiding(&account.secret);
    let reply = call.post("/auth/tokens", json!({"auth": account.auth})).map_err(|error| match error.kind {
        ErrorKind::Unauthorized => error.with_hint("check the secret, the user and the project, and their domains"),
        ErrorKind::NotFound => Error {
            kind: ErrorKind::Invalid,
            ..error.with_hint("check the auth URL, an application credential's ID, and that a token has not expired")
        },
        _ => error,
    })?;
    let id = reply.header("x-subject-token");
    let id = id.ok_or_else(|| reply.unexpected("it has no token"))?;
    Ok((id.to_owned(), reply.field("token")?))
}

impl ExpectedProject {
    fn check(&self, project: &Named, origin: &str) -> Result<()> {
        let Self { id_or_name, place } = self;
        // Keystone's databases compare names without regard to case.
        if *id_or_name == project.id || id_or_name.to_lowercase() == project.name.to_lowercase() {
            return Ok(());
        }
        let actual = &project.name;
        Err(Error::invalid(format!(
            "{place}: this names the project \"{id_or_name}\", but {origin} leads to \"{actual}\""
        ))
        .with_hint("use a login for the project that you mean, or remove that setting"))
    }
}

impl Token {
    fn delegation(&self, account: &Account) -> Delegation {
        // A token made from a restricted application credential is restricted too, but the credential's secret is not
        // available then.
        let has_secret = !account.auth["identity"]["application_credential"].is_null();
        match &self.application_credential {
            Some(used) if used.restricted && has_secret => {
                Delegation::Reuse(Credential { id: used.id.clone(), secret: account.secret.clone() })
            }
            _ => Delegation::Create,
        }
    }

    /// When the token expires by this computer's clock, which need not agree with the cloud's.
    fn expiry(&self, now: u64) -> Option<u64> {
        let parse = |time: &Option<String>| humantime::parse_rfc3339(time.as_ref()?).ok();
        let lifetime = parse(&self.expires_at)?.duration_since(parse(&self.issued_at)?);
        Some(now + lifetime.ok()?.as_secs())
    }
}

#[cfg(test)]
mod tests;
