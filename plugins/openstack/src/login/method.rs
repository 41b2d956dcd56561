//! Turns a login's settings into the `auth` of Keystone's token request.

use rke2w_sdk::driver::{LoginError, MissingSecret};
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};

use super::Chosen;
use super::settings::Settings;

const CREDENTIAL_KEYS: [&str; 2] = ["application_credential_id", "application_credential_name"];

/// The `auth` object, and the secret in it.
pub fn auth(chosen: &Chosen) -> Result<(Value, &str), LoginError> {
    let Chosen { origin, settings } = chosen;
    match settings.get("auth_type") {
        Some("password" | "v3password") => password(chosen),
        Some("token" | "v3token") => token(chosen),
        Some("v3applicationcredential" | "applicationcredential") => credential(chosen),
        Some(other) => Err(LoginError::Invalid(
            Error::invalid(format!("{origin}: the auth type \"{other}\" is not supported")).with_hint(
                "use password, token or v3applicationcredential: \
                     `openstack application credential create rke2w` makes a credential",
            ),
        )),
        None if settings.has_any(&CREDENTIAL_KEYS) => credential(chosen),
        None if settings.has_any(&["token"]) && !settings.has_any(&["password"]) => token(chosen),
        None => password(chosen),
    }
}

fn password(chosen: &Chosen) -> Result<(Value, &str), LoginError> {
    let mut user = user(chosen)?;
    let name = |keys: [&str; 2]| keys.into_iter().find_map(|key| chosen.settings.get(key));
    let mut prompt = format!("Password of {}", name(["username", "user_id"]).unwrap_or(""));
    if let Some(project) = name(["project_name", "project_id"]) {
        prompt += &format!(" in project {project}");
    }
    let password = secret(chosen, "password", prompt)?;
    user["password"] = password.into();
    let identity = json!({"methods": ["password"], "password": {"user": user}});
    Ok((scoped(identity, &chosen.settings), password))
}

fn token(chosen: &Chosen) -> Result<(Value, &str), LoginError> {
    let token = secret(chosen, "token", format!("Token for {}", chosen.origin))?;
    let identity = json!({"methods": ["token"], "token": {"id": token}});
    Ok((scoped(identity, &chosen.settings), token))
}

/// An application credential belongs to its project, and Keystone refuses it with any scope.
fn credential(chosen: &Chosen) -> Result<(Value, &str), LoginError> {
    let (mut credential, label) = match CREDENTIAL_KEYS.map(|key| chosen.settings.get(key)) {
        [Some(id), _] => (json!({"id": id}), id),
        [None, Some(name)] => (json!({"name": name, "user": user(chosen)?}), name),
        [None, None] => return Err(missing(chosen, "application_credential_id")),
    };
    let prompt = format!("Secret of the application credential {label}");
    let secret = secret(chosen, "application_credential_secret", prompt)?;
    credential["secret"] = secret.into();
    let identity = json!({"methods": ["application_credential"], "application_credential": credential});
    Ok((json!({"identity": identity}), secret))
}

fn user(chosen: &Chosen) -> Result<Value, LoginError> {
    let settings = &chosen.settings;
    match (settings.get("user_id"), settings.get("username")) {
        (Some(id), _) => Ok(json!({"id": id})),
        (None, Some(name)) => Ok(json!({"name": name, "domain": domain(settings, "user_")})),
        (None, None) => Err(missing(chosen, "username")),
    }
}

/// Adds the project scope. If no project is named, Keystone uses the user's default project.
fn scoped(identity: Value, settings: &Settings) -> Value {
    let project = match (settings.get("project_id"), settings.get("project_name")) {
        (Some(id), _) => json!({"id": id}),
        (None, Some(name)) => json!({"name": name, "domain": domain(settings, "project_")}),
        (None, None) => return json!({"identity": identity}),
    };
    json!({"identity": identity, "scope": {"project": project}})
}

/// The domain of the user or the project. It is the first that is set of: its own domain, the common domain, and the
/// domain of the other of the two.
fn domain(settings: &Settings, whose: &str) -> Value {
    for prefix in [whose, "", "default_", "user_", "project_"] {
        for field in ["id", "name"] {
            if let Some(value) = settings.get(&format!("{prefix}domain_{field}")) {
                return json!({field: value});
            }
        }
    }
    json!({"id": settings.get("default_domain").unwrap_or("default")})
}

fn secret<'a>(chosen: &'a Chosen, key: &str, prompt: String) -> Result<&'a str, LoginError> {
    chosen.settings.get(key).ok_or_else(|| {
        let variable = variable(key);
        LoginError::NeedsSecret(MissingSecret { variable, prompt })
    })
}

fn missing(Chosen { origin, .. }: &Chosen, key: &str) -> LoginError {
    let hint = format!("set {key} under `auth:`, or {} beside OS_AUTH_URL", variable(key));
    LoginError::Invalid(Error::invalid(format!("{origin}: there is no {key}")).with_hint(hint))
}

fn variable(key: &str) -> String {
    format!("OS_{}", key.to_ascii_uppercase())
}
