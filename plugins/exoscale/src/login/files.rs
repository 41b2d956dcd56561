//! `exoscale.toml` and `cloudstack.ini`. No message quotes a line, as any may hold a secret.

use rke2w_sdk::driver::LoginFile;
use rke2w_sdk::{Error, Result};
use serde_json::Value;

#[derive(Clone, Default)]
pub struct Account {
    pub name: Option<String>,
    pub key: String,
    /// Absent for an account with a `secretCommand`, because a driver cannot run programs.
    pub secret: Option<String>,
    pub zone: Option<String>,
    pub endpoint: Option<String>,
}

/// The accounts, and the name of the default one.
pub fn toml(file: &LoginFile) -> Result<(Vec<Account>, Option<String>)> {
    let config: Value = basic_toml::from_str(&file.contents).map_err(|error| {
        let line = error.line_col().map(|(line, _)| format!(":{}", line + 1)).unwrap_or_default();
        Error::invalid(format!("{}{line}: this is not TOML", file.path)).with_hint("fix it, or run `exo config`")
    })?;
    let text = |table: &Value, name| field(table, name)?.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
    let accounts = field(&config, "accounts").and_then(Value::as_array).into_iter().flatten().map(|it| Account {
        name: text(it, "name"),
        key: text(it, "key").unwrap_or_default(),
        secret: text(it, "secret"),
        zone: text(it, "defaultZone"),
        endpoint: text(it, "endpoint"),
    });
    Ok((accounts.collect(), text(&config, "defaultAccount")))
}

/// `exo` reads keys in any case, and writes some in lower case.
fn field<'a>(table: &'a Value, name: &str) -> Option<&'a Value> {
    table.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Each section is an account. Its `endpoint` is ignored, because it names an API that Exoscale has shut down.
pub fn ini(file: &LoginFile) -> Result<Vec<Account>> {
    let mut accounts = Vec::<Account>::new();
    for (number, line) in (1..).zip(file.contents.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            accounts.push(Account { name: Some(name.trim().into()), ..Account::default() });
            continue;
        }
        let (account, (name, value)) = accounts.last_mut().zip(line.split_once(['=', ':'])).ok_or_else(|| {
            Error::invalid(format!("{}:{number}: this is not a setting of a section", file.path))
                .with_hint("write `[cloudstack]`, then `key = …` and `secret = …`")
        })?;
        // No key or secret holds a space or a quote, so what follows one is a comment.
        let value = value.split_whitespace().next().map(|word| word.trim_matches(['"', '\'']).to_owned());
        match name.trim().to_lowercase().as_str() {
            "key" => account.key = value.unwrap_or_default(),
            "secret" => account.secret = value,
            _ => {}
        }
    }
    Ok(accounts)
}
