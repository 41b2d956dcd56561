//! One login's settings under their usual names, whichever source they came from.

use std::collections::BTreeMap;

use super::yaml::Node;

/// The secret settings, which can come from another source than the rest of a login.
pub const SECRETS: [&str; 3] = ["password", "application_credential_secret", "token"];

/// The other settings that the driver reads, beside those of domains.
const PLAIN: [&str; 15] = [
    "application_credential_id",
    "application_credential_name",
    "auth_type",
    "auth_url",
    "cacert",
    "cert",
    "insecure",
    "interface",
    "key",
    "project_id",
    "project_name",
    "region_name",
    "user_id",
    "username",
    "verify",
];

#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn from_variables(variables: &[(String, String)]) -> Self {
        let mut settings = Self::default();
        for (variable, value) in variables {
            settings.set_variable(variable, value);
        }
        settings
    }

    /// Takes an entry of `clouds.yaml`, in which `auth` wins over the top level.
    pub fn from_entry(entry: &Node) -> Self {
        let mut settings = Self::default();
        for level in [entry, entry.get("auth")] {
            for (key, value) in level.as_map().into_iter().flatten() {
                settings.set(key, value.as_text().unwrap_or_default());
            }
        }
        settings
    }

    pub fn set_variable(&mut self, variable: &str, value: &str) {
        if let Some(key) = variable.strip_prefix("OS_") {
            self.set(key, value);
        }
    }

    /// An empty value counts as unset, and a value under an old name never overrides one under the current name.
    pub fn set(&mut self, key: &str, value: &str) {
        let key = key.to_ascii_lowercase().replace('-', "_");
        let name = current_name(&key);
        if !value.is_empty() && (name == key || self.get(name).is_none()) {
            self.0.insert(name.to_owned(), value.to_owned());
        }
    }

    pub fn fill_gap(&mut self, key: &str, other: &Self) {
        if let (None, Some(value)) = (self.get(key), other.get(key)) {
            self.set(key, value);
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }
}

/// Whether leaving this variable out would change the login. Secrets do not count, because the user can be asked for
/// them.
pub fn is_essential(variable: &str) -> bool {
    variable.strip_prefix("OS_").is_some_and(|key| {
        let key = key.to_ascii_lowercase();
        PLAIN.contains(&current_name(&key)) || key.contains("domain")
    })
}

fn current_name(key: &str) -> &str {
    match key {
        "tenant_id" => "project_id",
        "tenant_name" => "project_name",
        "user_name" => "username",
        "endpoint_type" => "interface",
        "auth_plugin" => "auth_type",
        "auth_token" => "token",
        other => other,
    }
}
