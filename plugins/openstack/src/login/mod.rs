//! Picks one login from the user's files and variables.

mod clouds;
mod method;
mod rc;
mod settings;
#[cfg(test)]
mod tests;
mod yaml;

use rke2w_sdk::driver::{Login, LoginError, LoginFile, LoginSources, Tls};
use rke2w_sdk::{Error, Result};

use self::clouds::Clouds;
use self::settings::{SECRETS, Settings};
use self::yaml::Mistake;
use crate::keystone::Account;

/// If one of these is set, the variables are a login of their own. A password alone only completes another login.
const NAMES_A_LOGIN: [&str; 6] =
    ["auth_url", "username", "user_id", "application_credential_id", "application_credential_name", "token"];

/// The settings that were picked, and where they are from.
struct Chosen {
    origin: String,
    settings: Settings,
}

pub fn select(sources: &LoginSources) -> Result<Login, LoginError> {
    let environment = Settings::from_variables(&sources.variables);
    let mut chosen = choose(sources, &environment).map_err(LoginError::Invalid)?;
    for key in SECRETS.into_iter().chain(["cacert", "region_name"]) {
        // A token in the environment would turn a login that lacks its password into a different login.
        if key != "token" || chosen.settings.get("auth_type").is_some() {
            chosen.settings.fill_gap(key, &environment);
        }
    }

    // Everything else is checked first, so that nobody types a password in vain.
    let region = (sources.region.as_deref()).or(chosen.settings.get("region_name"));
    let endpoint = endpoint(&chosen, sources, region).map_err(LoginError::Invalid)?;
    let interface = interface(&chosen).map_err(LoginError::Invalid)?;
    let tls = tls(&chosen).map_err(LoginError::Invalid)?;
    let (auth, secret) = method::auth(&chosen)?;

    let account = Account {
        origin: chosen.origin.clone(),
        endpoint: endpoint.clone(),
        auth,
        secret: secret.to_owned(),
        interface,
        region: region.map(str::to_owned),
        default_region: sources.default_region.clone(),
    };
    Ok(Login {
        data: crate::pack(&account).map_err(LoginError::Invalid)?,
        secrets: vec![account.secret],
        origin: account.origin,
        endpoint,
        tls,
    })
}

fn choose(sources: &LoginSources, environment: &Settings) -> Result<Chosen> {
    let flag = sources.cloud.as_deref();
    if let Some(file) = find_file(sources, "explicit") {
        if !is_yaml(file) {
            return from_rc_file(file, sources);
        }
        let clouds = Clouds::read(file, sources)?;
        // OS_CLOUD may be meant for the user's usual file.
        return clouds.choose(flag.or(environment.get("cloud").filter(|name| clouds.has(name))));
    }

    let name = flag.or(environment.get("cloud"));
    if name.is_none() && environment.has_any(&NAMES_A_LOGIN) {
        return Ok(Chosen {
            origin: "the OS_* variables".into(),
            settings: Settings::from_variables(&sources.variables),
        });
    }
    let Some(file) = find_file(sources, "clouds") else {
        return Err(Error::invalid(match name {
            Some(name) => format!("found no clouds.yaml to look up the cloud \"{name}\" in"),
            None => "found no OpenStack login".into(),
        })
        .with_hint(
            "put the cloud's clouds.yaml in this folder or in ~/.config/openstack, \
             pass it or an RC file with --credentials FILE, or set the OS_* variables",
        ));
    };
    Clouds::read(file, sources)?.choose(name)
}

/// Takes only what the file sets, so that a project left in the environment cannot win over it.
fn from_rc_file(file: &LoginFile, sources: &LoginSources) -> Result<Chosen> {
    let path = &file.path;
    if let Some(name) = &sources.cloud {
        return Err(Error::invalid(format!("{path} is an RC file, so it has no cloud \"{name}\""))
            .with_hint("leave out --cloud"));
    }
    let variables = rc::parse(&file.contents, &sources.variables).map_err(|it| malformed(file, &it))?;
    let mut settings = Settings::default();
    for (variable, value) in &variables {
        match value {
            rc::Value::Text(text) => settings.set_variable(variable, text),
            rc::Value::Computed { line } if settings::is_essential(variable) => {
                return Err(Error::invalid(format!(
                    "{path}:{line}: only running the file would give {variable} its value"
                ))
                .with_hint("write the value out, or source the file and leave out --credentials"));
            }
            rc::Value::Computed { .. } => {}
        }
    }
    if !settings.has_any(&NAMES_A_LOGIN) {
        return Err(Error::invalid(format!("{path} holds no OpenStack login"))
            .with_hint("--credentials takes a clouds.yaml, or an RC file that sets OS_AUTH_URL and OS_USERNAME"));
    }
    let origin = path.clone();
    Ok(Chosen { origin, settings })
}

fn find_file<'a>(sources: &'a LoginSources, name: &str) -> Option<&'a LoginFile> {
    sources.files.iter().find(|file| file.name == name)
}

/// Looks at the contents too, because an RC file may have any name, and so may the file that `sops exec-file` passes.
fn is_yaml(file: &LoginFile) -> bool {
    let starts_clouds = |line: &str| line.replace(['"', '\'', ' ', '\t', '{'], "").starts_with("clouds:");
    [".yaml", ".yml", ".json"].iter().any(|end| file.path.ends_with(end))
        || file.contents.trim_start().starts_with('{')
        || file.contents.lines().any(starts_clouds)
}

fn malformed(file: &LoginFile, Mistake { line, cause }: &Mistake) -> Error {
    Error::invalid(format!("{}:{line}: {cause}", file.path))
        .with_hint("correct that line; a password with punctuation needs single quotes around it")
}

/// The URL of Keystone v3. People write it with or without `/v3` and a trailing slash.
fn endpoint(chosen: &Chosen, sources: &LoginSources, region: Option<&str>) -> Result<String> {
    let Chosen { origin, settings } = chosen;
    let refuse = |fault: &str| {
        Err(Error::invalid(format!("{origin}: {fault}"))
            .with_hint("set auth_url (OS_AUTH_URL) to Keystone v3's URL, such as https://cloud.example.com/v3"))
    };
    let Some(url) = (settings.get("auth_url")).or(sources.default_endpoint.as_deref()) else {
        return refuse("there is no auth URL");
    };
    let region = region.or(sources.default_region.as_deref());
    let url = match region {
        Some(region) => url.replace("{region_name}", region),
        None if url.contains("{region_name}") => return refuse("the auth URL needs a region"),
        None => url.to_owned(),
    };
    let url = url.trim().trim_end_matches('/');
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return refuse("the auth URL does not start with https:// or http://");
    }
    if url.ends_with("/v2.0") {
        return refuse("the auth URL is Keystone v2's, which is not supported");
    }
    Ok(format!("{}/v3", url.strip_suffix("/v3").unwrap_or(url)))
}

fn interface(Chosen { origin, settings }: &Chosen) -> Result<String> {
    let written = settings.get("interface").unwrap_or("public");
    match written.trim_end_matches("URL") {
        known @ ("public" | "internal" | "admin") => Ok(known.to_owned()),
        _ => Err(Error::invalid(format!("{origin}: \"{written}\" is not an interface"))
            .with_hint("use public, internal or admin")),
    }
}

fn tls(Chosen { origin, settings }: &Chosen) -> Result<Tls> {
    let flag = |key| match settings.get(key).map(str::to_ascii_lowercase).as_deref() {
        None => Ok(None),
        Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
        Some("false" | "no" | "off" | "0") => Ok(Some(false)),
        Some(_) => Err(Error::invalid(format!("{origin}: `{key}` must be true or false"))
            .with_hint("a file of certificate authorities goes in `cacert`")),
    };
    // If no key file is named, the certificate's file holds the key too.
    let client_identity = settings.get("cert").map(|certificate| {
        let key = settings.get("key").unwrap_or(certificate);
        (certificate.to_owned(), key.to_owned())
    });
    Ok(Tls {
        ca_file: settings.get("cacert").map(str::to_owned),
        client_identity,
        insecure: flag("insecure")? == Some(true) || flag("verify")? == Some(false),
        fingerprint: None,
    })
}
