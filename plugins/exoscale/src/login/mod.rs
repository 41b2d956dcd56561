//! Picks one API key: from the file that the user names, else the variables, else the usual files.

mod files;
#[cfg(test)]
mod tests;

use rke2w_sdk::driver::{Login, LoginError, LoginFile, LoginSources, MissingSecret, Tls};
use rke2w_sdk::{Error, Result};

use self::files::Account;
use crate::api::Access;
use crate::profile;

const KEY: &str = "EXOSCALE_API_KEY";
const SECRET: &str = "EXOSCALE_API_SECRET";
const ENDPOINT: &str = "EXOSCALE_API_ENDPOINT";

pub fn select(sources: &LoginSources) -> Result<Login, LoginError> {
    let (origin, account) = choose(sources).map_err(LoginError::Invalid)?;
    let Account { name, key, secret, zone } = account;
    // The variable carries the answer to the prompt, but its secret must not be paired with a different key.
    let is_for_another = variable(sources, KEY).is_some_and(|other| other != key);
    let secret =
        secret.or(variable(sources, SECRET).filter(|_| !is_for_another).map(str::to_owned)).ok_or_else(|| {
            LoginError::NeedsSecret(MissingSecret { variable: SECRET.into(), prompt: format!("Secret of {origin}") })
        })?;
    let zone = sources.region.clone().or(zone).unwrap_or_else(|| profile::DEFAULT_ZONE.into());
    login(origin, sources, Access { origin: profile::origin(&zone), zone, key, secret, account: name })
        .map_err(LoginError::Invalid)
}

fn login(origin: String, sources: &LoginSources, mut access: Access) -> Result<Login> {
    // The zone becomes part of a host name, and the key part of a header.
    let is_plain = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_plain(&access.zone) {
        let hint = format!("set `region` to one of: {}", profile::ZONES.join(", "));
        return Err(Error::invalid(format!("`{}` is not the name of a zone", access.zone)).with_hint(hint));
    }
    if !is_plain(&access.key) {
        return Err(
            Error::invalid(format!("{origin} has no API key")).with_hint("a key is `EXO` and letters or digits")
        );
    }
    if let Some(endpoint) = variable(sources, ENDPOINT) {
        endpoint.trim_end_matches('/').trim_end_matches("/v2").clone_into(&mut access.origin);
    }
    Ok(Login {
        origin,
        endpoint: format!("{}/v2", access.origin),
        tls: Tls { ca_file: None, client_identity: None, insecure: false, fingerprint: None },
        secrets: vec![access.secret.clone()],
        data: serde_json::to_vec(&access).map_err(|_| Error::invalid("the login cannot be encoded"))?,
    })
}

fn variable<'a>(sources: &'a LoginSources, wanted: &str) -> Option<&'a str> {
    let (_, value) = sources.variables.iter().find(|(name, _)| name == wanted)?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

/// The account, and where it came from.
fn choose(sources: &LoginSources) -> Result<(String, Account)> {
    let file = |name: &str| sources.files.iter().find(|file| file.name == name);
    if let Some(file) = file("explicit") {
        return from_file(sources, file);
    }
    if let Some(key) = variable(sources, KEY).filter(|_| sources.cloud.is_none()) {
        return Ok((format!("the key in {KEY}"), Account { key: key.into(), ..Account::default() }));
    }
    // A file that a variable names, as with `sops exec-file`, wins over a file that is only found in a usual place.
    let is_ini_named =
        variable(sources, "CLOUDSTACK_CONFIG").is_some() && variable(sources, "EXOSCALE_CONFIG").is_none();
    let file = file("exoscale").filter(|_| !is_ini_named).or(file("cloudstack")).ok_or_else(|| {
        Error::invalid("there is no login for Exoscale").with_hint(format!(
            "set {KEY} and {SECRET}, run `exo config`, or name a cloudstack.ini in CLOUDSTACK_CONFIG"
        ))
    })?;
    from_file(sources, file)
}

fn from_file(sources: &LoginSources, file: &LoginFile) -> Result<(String, Account)> {
    let is_toml = file.contents.lines().any(|line| line.trim_start().starts_with("[[")) || file.name == "exoscale";
    let (accounts, default, chooser) = match is_toml {
        true => files::toml(file).map(|(accounts, default)| (accounts, default, "EXOSCALE_ACCOUNT"))?,
        false => (files::ini(file)?, Some("cloudstack".to_owned()), "CLOUDSTACK_REGION"),
    };
    let asked = sources.cloud.as_deref().or(variable(sources, chooser));
    let named = |name: &str| accounts.iter().find(|account| account.name.as_deref() == Some(name));
    let account = match (asked, accounts.as_slice()) {
        (Some(name), _) => named(name),
        (None, [only]) => Some(only),
        (None, _) => default.as_deref().and_then(named),
    };
    let account = account.cloned().ok_or_else(|| {
        let names = accounts.iter().filter_map(|account| account.name.as_deref()).collect::<Vec<_>>().join(", ");
        let which = asked.map_or("default account".to_owned(), |name| format!("account `{name}`"));
        let hint = if names.is_empty() {
            "add one, with its `key`".to_owned()
        } else {
            format!("pass --cloud with one of: {names}")
        };
        Error::invalid(format!("{} has no {which}", file.path)).with_hint(hint)
    })?;
    Ok((format!("account \"{}\" in {}", account.name.as_deref().unwrap_or_default(), file.path), account))
}
