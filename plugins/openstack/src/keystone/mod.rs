//! Logs in, and finds the region's services in the token's catalog.

use rke2w_sdk::driver::{self, Credential, Delegation, Identity, Services};
use rke2w_sdk::http::{Repeat, Transport};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Api, Service, Session};

/// The login data that `select-login` passes to `authenticate`.
#[derive(Deserialize, Serialize)]
pub struct Account {
    pub origin: String,
    pub endpoint: String,
    /// The `auth` of the token request.
    pub auth: Value,
    /// The secret in `auth`.
    pub secret: String,
    pub interface: String,
    pub region: Option<String>,
    pub default_region: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    user: Named,
    project: Option<Named>,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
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

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

pub fn authenticate(transport: &dyn Transport, account: &Account, now: u64) -> Result<driver::Session> {
    let (id, token) = request_token(transport, account)?;
    let Some(project) = &token.project else {
        return Err(Error::invalid(format!("{}: there is no project", account.origin))
            .with_hint("set project_name or project_id (OS_PROJECT_NAME, OS_PROJECT_ID)"));
    };
    let region = token.pick_region(account)?;
    let url_in = |region: &str, types: &[&str]| {
        let mut endpoints = (types.iter()).flat_map(|name| token.endpoints(name, account));
        let endpoint = endpoints.find(|endpoint| endpoint.region() == region)?;
        Some(endpoint.url.trim_end_matches('/'))
    };
    let url = |types: &[&str]| url_in(region, types);
    // At OVHcloud the regions `GRA7` and `GRA11` share the Swift of `GRA`.
    let site = region.trim_end_matches(|it: char| it.is_ascii_digit());
    let volume_version = format!("v3/{}", project.id);
    let session = Session {
        token: id,
        user_id: token.user.id.clone(),
        project_id: project.id.clone(),
        region: region.to_owned(),
        is_application_credential: token.application_credential.is_some(),
        identity: account.endpoint.clone(),
        compute: url(&["compute"]).map(|url| versioned(url, "v2.1")),
        network: url(&["network"]).map(|url| versioned(url, "v2.0")),
        image: url(&["image"]).map(|url| versioned(url, "v2")),
        volume: url(&["volumev3", "block-storage", "block-store", "volume"]).map(|url| versioned(url, &volume_version)),
        load_balancer: url(&["load-balancer"]).map(|url| versioned(url, "v2")),
        object_store: url(&["object-store"]).or_else(|| url_in(site, &["object-store"])).map(str::to_owned),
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

impl Endpoint {
    fn region(&self) -> &str {
        let region = self.region_id.as_ref().or(self.region.as_ref());
        region.map_or("", String::as_str)
    }
}

impl Token {
    fn endpoints(&self, service_type: &str, account: &Account) -> Vec<&Endpoint> {
        (self.catalog.iter())
            .filter(|entry| entry.r#type == service_type)
            .flat_map(|entry| &entry.endpoints)
            .filter(|endpoint| endpoint.interface == account.interface)
            .collect()
    }

    fn pick_region(&self, account: &Account) -> Result<&str> {
        let mut regions = Vec::new();
        for endpoint in self.endpoints("compute", account) {
            if !regions.contains(&endpoint.region()) {
                regions.push(endpoint.region());
            }
        }
        let wanted = account.region.as_ref().or(account.default_region.as_ref());
        let found = (regions.iter()).find(|&&region| wanted.is_some_and(|it| it == region));
        let names = regions.join(", ");
        let message = match (found, &account.region, &*regions) {
            (Some(region), ..) | (None, None, [region]) => return Ok(region),
            (None, _, []) => {
                return Err(Error::invalid(format!(
                    "the project's catalog has no {} endpoint for compute",
                    account.interface
                ))
                .with_hint("check the login's `interface`, and that the project has a region"));
            }
            (None, Some(wanted), _) => {
                format!("the region \"{wanted}\" has no compute service; the catalog has: {names}")
            }
            (None, None, _) => format!("the project has several regions: {names}"),
        };
        Err(Error::invalid(message).with_hint("set `region` in the cluster's file to one of them"))
    }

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

/// Adds the API's version to a catalog's URL that has none.
fn versioned(url: &str, version: &str) -> String {
    let is_version = |segment: &str| {
        (segment.strip_prefix('v'))
            .is_some_and(|number| !number.is_empty() && number.bytes().all(|it| it.is_ascii_digit() || it == b'.'))
    };
    // Split at `/`, a URL starts with the scheme, an empty part, and the host.
    if url.split('/').skip(3).any(is_version) { url.to_owned() } else { format!("{url}/{version}") }
}

#[cfg(test)]
mod tests;
