//! The result of an import: a cluster's settings, with placeholders where the user must decide, and notes on the rest.

use rke2w_core::problem::Problem;
use rke2w_core::spec::blank;
use serde_json::Value as Json;

use crate::terraform::{Gap, Secrecy};

/// The settings that `prune` leaves as they are, since a null or an empty list in them has a meaning.
const VERBATIM: [&str; 4] = ["cilium_values", "kubelet_config", "api", "mirrors"];
/// The prefix of the numbered keys that hold a placeholder about a whole map.
pub const BLANK_KEY: &str = "fill_in";

/// Why an input is missing from `cluster.yaml`, or was changed on the way.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Note {
    pub input: String,
    pub reason: String,
}

pub struct Draft {
    pub cluster: Json,
    pub notes: Vec<Note>,
}

impl Draft {
    /// Prunes the settings and masks secrets. Everything that import prints passes through here.
    pub(super) fn new(mut cluster: Json, notes: Vec<Note>, secrecy: &Secrecy) -> Self {
        prune(&mut cluster);
        censor(&mut cluster, secrecy);
        let clean = |text: &str| secrecy.mask(text).replace(char::is_control, " ");
        let notes = notes.iter().map(|note| Note { input: clean(&note.input), reason: clean(&note.reason) }).collect();
        Self { cluster, notes }
    }

    /// The path of each placeholder in `cluster.yaml`, with its reason.
    pub fn blanks(&self) -> Vec<(String, &str)> {
        let values = places(String::new(), &self.cluster).into_iter();
        values.filter_map(|(path, value)| Some((path, blank::reason(value.as_str()?)?))).collect()
    }

    /// Puts a placeholder at the setting that `validate` refuses, so that a file with no placeholder is valid.
    pub fn object(&mut self, Problem { message, hint, .. }: &Problem) {
        let (path, cause) = message.split_once(": ").unwrap_or_default();
        let (setting, rest) = descend(&mut self.cluster, path);
        let cause = if rest.is_empty() && !path.is_empty() { cause } else { message };
        let advice = hint.as_ref().map_or_else(|| cause.to_owned(), |hint| format!("{cause}; {hint}"));
        match setting {
            Json::Array(items) => items.push(blank::mark(&advice).into()),
            Json::Object(map) => {
                let key = (1..).map(|number| format!("{BLANK_KEY}_{number}")).find(|key| !map.contains_key(key));
                map.extend(key.map(|key| (key, blank::mark(&advice).into())));
            }
            Json::String(text) if blank::reason(text).is_some() => {}
            Json::String(text) => *text = blank::mark(&format!("it was `{text}`, but {advice}")),
            other => *other = blank::mark(&format!("it was {other}, but {advice}")).into(),
        }
    }
}

/// The innermost setting on a path such as `agents[0].flavor`, and what is left of the path.
fn descend<'j, 'p>(json: &'j mut Json, path: &'p str) -> (&'j mut Json, &'p str) {
    let leads_to = |key: &str| {
        let rest = path.strip_prefix(key)?;
        rest.strip_prefix('.').or((rest.is_empty() || rest.starts_with('[')).then_some(rest))
    };
    let step = match &*json {
        Json::Object(map) => map.keys().enumerate().find_map(|(index, key)| Some((index, leads_to(key)?))),
        Json::Array(items) => (0..items.len()).find_map(|index| Some((index, leads_to(&format!("[{index}]"))?))),
        _ => None,
    };
    let Some((index, rest)) = step else { return (json, path) };
    let key = json.as_object().and_then(|map| map.keys().nth(index)).cloned();
    match key {
        Some(key) => descend(&mut json[key], rest),
        None => descend(&mut json[index], rest),
    }
}

fn places(path: String, json: &Json) -> Vec<(String, &Json)> {
    let dot = if path.is_empty() { "" } else { "." };
    match json {
        Json::Object(map) => map.iter().flat_map(|(key, value)| places(format!("{path}{dot}{key}"), value)).collect(),
        Json::Array(items) => {
            items.iter().zip(0..).flat_map(|(item, at)| places(format!("{path}[{at}]"), item)).collect()
        }
        _ => vec![(path, json)],
    }
}

/// Removes the values that are not set. Returns whether anything is left.
pub fn prune(json: &mut Json) -> bool {
    match json {
        Json::Null => false,
        Json::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Json::Object(map) => {
            map.retain(|key, value| match VERBATIM.contains(&key.as_str()) {
                true => !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty()),
                false => prune(value),
            });
            !map.is_empty()
        }
        _ => true,
    }
}

fn censor(json: &mut Json, secrecy: &Secrecy) {
    let censored = || blank::mark(&Gap::secret().to_string()).into();
    match json {
        Json::String(text) if blank::reason(text).is_some() => *text = secrecy.mask(text),
        Json::String(text) if secrecy.is_exposed_by(text) => *json = censored(),
        Json::Array(items) => items.iter_mut().for_each(|item| censor(item, secrecy)),
        Json::Object(map) => {
            // A secret may equal one of rke2w's own keys, such as `password`. Hiding that key would give the secret
            // away.
            let is_word = |key: &str| key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
            if map.keys().any(|key| !is_word(key) && secrecy.is_exposed_by(key)) {
                *json = censored();
            } else {
                map.values_mut().for_each(|value| censor(value, secrecy));
            }
        }
        _ => {}
    }
}
