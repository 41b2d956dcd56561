//! One login's settings under their usual names, whichever source they came from.

use std::collections::BTreeMap;

use rke2w_sdk::{Error, Result};

use super::services;
use super::yaml::Node;

/// The secret settings, which can come from another source than the rest of a login.
pub const SECRETS: [&str; 3] = ["password", "application_credential_secret", "token"];

/// The settings that say who logs in, and to which project.
pub const IDENTITY: [&str; 18] = [
    "application_credential_id",
    "application_credential_name",
    "auth_type",
    "default_domain",
    "default_domain_id",
    "default_domain_name",
    "domain_id",
    "domain_name",
    "project_domain_id",
    "project_domain_name",
    "project_id",
    "project_name",
    "system_scope",
    "trust_id",
    "user_domain_id",
    "user_domain_name",
    "user_id",
    "username",
];

/// The other settings that the driver reads, beside those of single services.
const OTHERS: [&str; 11] = [
    "auth_url",
    "cacert",
    "cert",
    "cloud",
    "endpoint_type",
    "insecure",
    "interface",
    "key",
    "profile",
    "region_name",
    "verify",
];

/// Each setting that has an older name, with that name.
const OLD_NAMES: [(&str, &str); 5] = [
    ("project_id", "tenant_id"),
    ("project_name", "tenant_name"),
    ("username", "user_name"),
    ("auth_type", "auth_plugin"),
    ("token", "auth_token"),
];

#[derive(Clone)]
pub struct Setting {
    pub value: String,
    /// A file with its line, or a variable.
    pub place: String,
}

impl Setting {
    pub fn refuse(&self, cause: &str, hint: &str) -> Error {
        Error::invalid(format!("{}: {cause}", self.place)).with_hint(hint)
    }
}

#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, Setting>,
    /// The place of a key under `auth:` that may have been meant to name the project: an unknown key, or a project's
    /// with no value.
    pub stray: Option<String>,
}

impl Settings {
    pub fn from_variables(variables: &[(String, String)]) -> Self {
        let mut settings = Self::default();
        for (variable, value) in variables {
            settings.set_variable(variable, value, variable.clone());
        }
        settings
    }

    /// Takes an entry of `clouds.yaml`, in which `auth` wins over the top level.
    pub fn from_entry(entry: &Node) -> Result<Self> {
        let mut settings = Self::default();
        for (level, is_auth) in [(entry, false), (entry.get("auth"), true)] {
            for (key, field) in level.as_map().into_iter().flatten() {
                let key = normalized(key);
                let setting = |value| Setting { value, place: field.place() };
                let value = match &field.node {
                    Node::Text(text) => text.clone(),
                    Node::List(items) if key.ends_with("interface") || key.ends_with("endpoint_type") => {
                        items.iter().filter_map(Node::as_text).collect::<Vec<_>>().join(",")
                    }
                    Node::List(_) | Node::Map(_) if is_read(&key) && key != "region_name" => {
                        let hint = "write one value; if it starts with `{` or `[`, put it in quotes";
                        return Err(setting(String::new()).refuse(&format!("`{key}` is a list or a map"), hint));
                    }
                    _ => String::new(),
                };
                let is_project = current_name(&key).starts_with("project_");
                if is_auth && (!is_read(&key) || (is_project && value.is_empty())) {
                    settings.stray.get_or_insert(field.place());
                }
                // The releases of openstacksdk disagree on which of the two counts.
                if let Some(first) = settings.values.get(&key).filter(|it| !value.is_empty() && it.value != value)
                    && (is_project || key.contains("domain"))
                {
                    let cause = format!("`{key}` has another value at {}", first.place);
                    return Err(setting(value).refuse(&cause, "keep only the one under `auth:`"));
                }
                settings.set(&key, setting(value));
            }
        }
        Ok(settings)
    }

    pub fn set_variable(&mut self, variable: &str, value: &str, place: String) {
        if let Some(key) = variable.strip_prefix("OS_") {
            self.set(&normalized(key), Setting { value: value.to_owned(), place });
        }
    }

    /// An empty value counts as unset.
    pub fn set(&mut self, key: &str, setting: Setting) {
        if !setting.value.is_empty() {
            self.values.insert(key.to_owned(), setting);
        }
    }

    pub fn fill_gap(&mut self, key: &str, other: &Self) {
        if let (None, Some(setting)) = (self.get(key), other.find(key)) {
            self.set(key, setting.clone());
        }
    }

    /// As in openstacksdk, `endpoint_type` wins over `interface`, and every other old name loses.
    pub fn find(&self, key: &str) -> Option<&Setting> {
        let endpoint_type = key.strip_suffix("interface").map(|service| format!("{service}endpoint_type"));
        let old_name = OLD_NAMES.iter().find(|(name, _)| *name == key).map(|(_, old)| *old);
        [endpoint_type.as_deref(), Some(key), old_name].into_iter().flatten().find_map(|key| self.values.get(key))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.find(key).map(|setting| setting.value.as_str())
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let Some(setting) = self.find(key) else { return Ok(None) };
        let hint = match key {
            "verify" => "a file of certificate authorities goes in `cacert`",
            _ => "write one of the two, or remove it",
        };
        match setting.value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(Some(true)),
            "false" | "no" | "off" | "0" => Ok(Some(false)),
            _ => Err(setting.refuse(&format!("`{key}` must be true or false"), hint)),
        }
    }
}

/// Whether leaving this variable out would change the login. Secrets do not count, because the user can be asked for
/// them.
pub fn is_essential(variable: &str) -> bool {
    let key = variable.strip_prefix("OS_").map(normalized);
    key.is_some_and(|key| is_read(&key) && !SECRETS.contains(&current_name(&key)))
}

fn is_read(key: &str) -> bool {
    let key = current_name(key);
    IDENTITY.contains(&key) || SECRETS.contains(&key) || OTHERS.contains(&key) || services::is_setting(key)
}

fn normalized(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

fn current_name(key: &str) -> &str {
    OLD_NAMES.iter().find(|(_, old)| *old == key).map_or(key, |(name, _)| name)
}
