//! Turns the variables that `plugin.toml` declares into a session.

use rke2w_sdk::driver::{Delegation, Identity, Login, LoginError, LoginSources, MissingSecret, Services, Session, Tls};
use rke2w_sdk::http::Transport;
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use crate::api::Api;

const URL: &str = "MY_CLOUD_URL";
const TOKEN: &str = "MY_CLOUD_TOKEN";

#[derive(Deserialize)]
struct Account {
    id: String,
    name: String,
    region: String,
}

/// The region that the user asks for, which the login carries beside its `Access`.
#[derive(Deserialize)]
struct Wish {
    region: Option<String>,
}

pub fn select(sources: &LoginSources) -> Result<Login, LoginError> {
    let refuse = |message: &str| {
        LoginError::Invalid(Error::invalid(message).with_hint(format!("log in with {URL} and {TOKEN}")))
    };
    if sources.cloud.is_some() || !sources.files.is_empty() {
        return Err(refuse("this driver takes neither --cloud nor --credentials"));
    }
    let variable = |wanted| sources.variables.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let url = variable(URL).or(sources.default_endpoint.as_ref()).ok_or_else(|| refuse("no login is set"))?;
    let token = variable(TOKEN)
        .ok_or_else(|| LoginError::NeedsSecret(MissingSecret { variable: TOKEN.into(), prompt: "API token".into() }))?;
    Ok(Login {
        origin: format!("the token in {TOKEN}"),
        endpoint: url.clone(),
        tls: Tls { ca_file: None, client_identity: None, insecure: false, fingerprint: None },
        secrets: vec![token.clone()],
        data: json!({ "url": url.trim_end_matches('/'), "token": token, "region": sources.region }).to_string().into(),
    })
}

pub fn authenticate(transport: &dyn Transport, login: Vec<u8>) -> Result<Session> {
    let api = Api::resume(transport, &login)?;
    let Account { id, name, region } = api.call("GET", "/account", None)?;
    if serde_json::from_slice(&login).is_ok_and(|wish: Wish| wish.region.is_some_and(|wanted| wanted != region)) {
        let error = Error::invalid(format!("the login is for the region {region}"));
        return Err(error.with_hint("set `region` to that, or use another login"));
    }
    let identity = Identity {
        user_id: id.clone(),
        user_name: name.clone(),
        project_id: id,
        project_name: name,
        region,
        endpoint: api.access.url,
        // No add-on calls the cloud.
        delegation: Delegation::Unneeded,
        services: Services { volumes: false, load_balancers: false, buckets: false },
    };
    Ok(Session { identity, expires_at: None, data: login })
}
