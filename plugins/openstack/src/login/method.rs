//! Turns a login's settings into the `auth` of Keystone's token request.

use rke2w_sdk::driver::{LoginError, MissingSecret};
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};

use super::Chosen;
use super::settings::Settings;

const CREDENTIAL_KEYS: [&str; 2] = ["application_credential_id", "application_credential_name"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Password,
    Token,
    Credential,
}

impl Method {
    pub fn of(settings: &Settings) -> Result<Self> {
        let Some(auth_type) = settings.find("auth_type") else {
            // A password is openstacksdk's default, whatever else is set.
            return Ok(match (settings.has_any(&["password"]), settings.has_any(&CREDENTIAL_KEYS)) {
                (true, _) if settings.has_any(&["username", "user_id"]) => Self::Password,
                (_, true) => Self::Credential,
                (false, false) if settings.has_any(&["token"]) => Self::Token,
                _ => Self::Password,
            });
        };
        match auth_type.value.as_str() {
            "password" | "v3password" => Ok(Self::Password),
            "token" | "v3token" => Ok(Self::Token),
            "v3applicationcredential" | "applicationcredential" => Ok(Self::Credential),
            other => Err(auth_type.refuse(
                &format!("the auth type \"{other}\" is not supported"),
                "use password, token or v3applicationcredential: \
                 `openstack application credential create --unrestricted rke2w` makes a credential",
            )),
        }
    }

    /// The `auth` object, and the secret in it.
    pub fn auth(self, chosen: &Chosen) -> Result<(Value, &str), LoginError> {
        if self != Self::Credential {
            check_scope(&chosen.settings).map_err(LoginError::Invalid)?;
        }
        match self {
            Self::Password => password(chosen),
            Self::Token => token(chosen),
            Self::Credential => credential(chosen),
        }
    }
}

/// Refuses a login that is meant for something else than the project that Keystone would give it.
fn check_scope(settings: &Settings) -> Result<()> {
    let hint = "name the cluster's project with project_name or project_id (OS_PROJECT_NAME, OS_PROJECT_ID)";
    let has_project = settings.has_any(&["project_id", "project_name"]);
    let domain = settings.find("domain_id").or(settings.find("domain_name")).filter(|_| !has_project);
    let others =
        [(settings.find("trust_id"), "a trust"), (settings.find("system_scope"), "the system"), (domain, "a domain")];
    if let Some((setting, scope)) = others.into_iter().find_map(|(setting, scope)| Some((setting?, scope))) {
        let cause = format!("this login is scoped to {scope}, which is not supported");
        return Err(setting.refuse(&cause, &format!("{hint} in its place")));
    }
    match &settings.stray {
        Some(place) if !has_project => {
            Err(Error::invalid(format!("{place}: this key is unknown or empty, and no other names a project"))
                .with_hint(hint))
        }
        _ => Ok(()),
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

/// The domain of the user or the project. As in openstacksdk, any ID that applies to it wins over any name. Where
/// openstacksdk would have no domain, it is that of the other of the two.
fn domain(settings: &Settings, whose: &str) -> Value {
    // Only the auth types with no version in their names know a default domain.
    let is_versioned = settings.get("auth_type").is_some_and(|name| name.starts_with("v3"));
    let applying: &[&str] = if is_versioned { &[whose, ""] } else { &[whose, "", "default_"] };
    for prefixes in [applying, &["default_"], &["user_"], &["project_"]] {
        for field in ["id", "name"] {
            if let Some(value) = prefixes.iter().find_map(|prefix| settings.get(&format!("{prefix}domain_{field}"))) {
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
