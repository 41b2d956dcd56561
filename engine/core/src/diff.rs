//! The fields in which two trees differ: two versions of `cluster.yaml`, or of a Kubernetes object.

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::secret::mask;

/// A longer value is cut, so that one field cannot fill the screen.
const LONGEST_VALUE: usize = 200;
/// A field whose last key ends in one of these words is taken to be secret, whatever its value.
const SECRET_WORDS: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "token", "secretkey", "apikey", "privatekey"];
/// The field of a HelmChart that holds YAML as text.
pub(crate) const CHART_VALUES: &str = "valuesContent";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldChange {
    /// Such as `spec.containers[web].image`. An item of a list goes by its `name`, or else by its position.
    pub path: String,
    /// None if the field is new.
    pub old: Option<Shown>,
    /// None if the field is removed.
    pub new: Option<Shown>,
}

/// A value as a plan shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shown {
    Text(String),
    Secret,
}

impl FieldChange {
    pub fn new(path: impl Into<String>, old: Option<impl ToString>, new: Option<impl ToString>) -> Self {
        let (old, new) = (old.map(|it| Shown::Text(it.to_string())), new.map(|it| Shown::Text(it.to_string())));
        Self { path: path.into(), old, new }
    }

    /// A change whose values are not shown.
    pub fn secret(path: impl Into<String>) -> Self {
        Self { path: path.into(), old: Some(Shown::Secret), new: Some(Shown::Secret) }
    }
}

impl std::fmt::Display for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Text(text) if text.is_empty() => "\"\"",
            Self::Text(text) => text,
            Self::Secret => "<secret>",
        })
    }
}

impl std::fmt::Display for FieldChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = &self.path;
        match (&self.old, &self.new) {
            (Some(Shown::Secret), Some(Shown::Secret)) | (None, None) => write!(f, "{path} changes"),
            (Some(old), Some(new)) => write!(f, "{path} {old} → {new}"),
            (None, Some(new)) => write!(f, "{path} (none) → {new}"),
            (Some(old), None) => write!(f, "{path} {old} → (none)"),
        }
    }
}

/// Compares two trees. `is_secret` is given the keys that lead to a field, joined by dots and without the items of
/// lists, and hides all that is in that field.
pub fn between(old: &Value, new: &Value, is_secret: &dyn Fn(&str) -> bool) -> Vec<FieldChange> {
    let mut comparison = Comparison { is_secret, changes: Vec::new() };
    comparison.field(&Position::default(), old, new);
    comparison.changes
}

struct Comparison<'a> {
    is_secret: &'a dyn Fn(&str) -> bool,
    changes: Vec<FieldChange>,
}

#[derive(Default)]
struct Position {
    path: String,
    keys: String,
    is_hidden: bool,
}

/// `key` under `parent`, which is empty at the root.
pub(crate) fn path_to(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

impl Comparison<'_> {
    /// A field that is absent is null.
    fn field(&mut self, at: &Position, old: &Value, new: &Value) {
        if old == new {
            return;
        }
        let found = self.changes.len();
        let (no_entries, no_items) = (Map::new(), Vec::new());
        let entries = [old, new].map(|it| it.as_object().or(it.is_null().then_some(&no_entries)));
        let items = [old, new].map(|it| it.as_array().or(it.is_null().then_some(&no_items)));
        match (entries, items) {
            ([Some(old), Some(new)], _) => self.entries(at, old, new),
            (_, [Some(old), Some(new)]) if old.iter().chain(new).any(is_container) => self.items(at, old, new),
            _ if at.keys.ends_with(CHART_VALUES) => {
                if let [Some(old), Some(new)] = [old, new].map(chart_values) {
                    return self.field(at, &old, &new);
                }
            }
            _ => {}
        }
        if self.changes.len() == found && !entries.iter().all(|it| it.is_some_and(|it| !it.is_empty())) {
            self.changes.push(leaf(at, old, new));
        }
    }

    fn entries(&mut self, at: &Position, old: &Map<String, Value>, new: &Map<String, Value>) {
        for key in new.keys().chain(old.keys()).unique() {
            let keys = path_to(&at.keys, key);
            let is_hidden = at.is_hidden || (self.is_secret)(&keys);
            let [old, new] = [old, new].map(|entries| entries.get(key).unwrap_or(&Value::Null));
            self.field(&Position { path: path_to(&at.path, key), keys, is_hidden }, old, new);
        }
    }

    fn items(&mut self, at: &Position, old: &[Value], new: &[Value]) {
        let by_position = |items: &[Value]| (0..items.len()).map(|it| it.to_string()).collect_vec();
        let labels = names(old).zip(names(new)).unwrap_or_else(|| (by_position(old), by_position(new)));
        let found = self.changes.len();
        let [before, after] = [(&labels.0, old), (&labels.1, new)]
            .map(|(labels, items)| labels.iter().zip(items).collect::<std::collections::HashMap<_, _>>());
        for label in labels.1.iter().chain(&labels.0).unique() {
            let [old, new] = [&before, &after].map(|items| items.get(label).copied().unwrap_or(&Value::Null));
            // An environment variable has its telling word in its name.
            let is_hidden = at.is_hidden || has_secret_word(label);
            self.field(&Position { path: format!("{}[{label}]", at.path), keys: at.keys.clone(), is_hidden }, old, new);
        }
        if self.changes.len() == found && labels.0 != labels.1 {
            let [old, new] = [labels.0, labels.1].map(|labels| Some(labels.join(", ")));
            self.changes.push(FieldChange::new(format!("{} (order)", at.path), old, new));
        }
    }
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// Whether a value has fields of its own, any of which may be secret.
fn has_keys(value: &Value) -> bool {
    value.as_object().is_some_and(|it| !it.is_empty()) || value.as_array().is_some_and(|it| it.iter().any(has_keys))
}

/// The `name` of each item, if all have one and no two are the same.
fn names(items: &[Value]) -> Option<Vec<String>> {
    let names: Vec<_> = items.iter().map(|it| Some(it.get("name")?.as_str()?.to_owned())).collect::<Option<_>>()?;
    names.iter().all_unique().then_some(names)
}

fn chart_values(text: &Value) -> Option<Value> {
    let values: Value = text.as_str().map_or(Some(Value::Null), |text| serde_saphyr::from_str(text).ok())?;
    (values.is_object() || values.is_null()).then_some(values)
}

fn has_secret_word(key: &str) -> bool {
    let letters = key.to_lowercase().replace(['_', '-'], "");
    SECRET_WORDS.iter().any(|word| letters.ends_with(word))
}

fn leaf(at: &Position, old: &Value, new: &Value) -> FieldChange {
    let [before, after] = [old, new].map(text);
    // The old value of a field that now holds a secret is most likely the old secret.
    let is_hidden = at.is_hidden
        || has_secret_word(&at.keys)
        || [old, new].into_iter().any(has_keys)
        || [&before, &after].iter().any(|text| mask(text).contains("<secret>"));
    let show = |value: &Value, own: &str, other: &str| match value {
        Value::Null => None,
        _ if is_hidden => Some(Shown::Secret),
        _ => Some(Shown::Text(shortened(&own_lines(own, other)))),
    };
    FieldChange { path: at.path.clone(), old: show(old, &before, &after), new: show(new, &after, &before) }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(text).join(", ")),
        other => other.to_string(),
    }
}

/// Of a text with several lines, the part between the first and the last line that differ from `other`.
fn own_lines(text: &str, other: &str) -> String {
    let (own, others) = (text.lines().collect_vec(), other.lines().collect_vec());
    if own.len().max(others.len()) < 2 {
        return text.replace('\n', "\\n");
    }
    let start = own.iter().zip(&others).take_while(|(a, b)| a == b).count();
    let end = own[start..].iter().rev().zip(others[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    format!("line {}: \"{}\"", start + 1, own[start..own.len() - end].join("\\n"))
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::secret::Secret;

    fn lines(old: Value, new: Value) -> Vec<String> {
        between(&old, &new, &|keys| keys == "data").iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_item_goes_by_its_name_wherever_it_stands() {
        let old = json!({ "pools": [{ "name": "a", "count": 1 }, { "name": "b", "count": 2 }] });
        let new = json!({ "pools": [{ "name": "b", "count": 3, "zones": ["x", "y"] }] });
        let expected = [
            "pools[b].count 2 → 3",
            "pools[b].zones (none) → [x, y]",
            "pools[a].name a → (none)",
            "pools[a].count 1 → (none)",
        ];
        assert_eq!(lines(old, new), expected);
        let [a, b] = ["a", "b"].map(|name| json!({ "name": name }));
        assert_eq!(lines(json!({ "env": [a, b] }), json!({ "env": [b, a] })), ["env (order) a, b → b, a"]);
    }

    #[test]
    fn a_text_shows_the_lines_that_differ_and_a_chart_its_values() {
        let of = |file, values| json!({ "file": file, "valuesContent": values });
        let changes = lines(of("a\nb\nc\n", "# old\nreplicas: 2\nx: 1"), of("a\nB\nB\nc\n", "x: 1\nreplicas: 3"));
        assert_eq!(changes, [r#"file line 2: "b" → line 2: "B\nB""#, "valuesContent.replicas 2 → 3"]);
    }

    #[test]
    fn neither_the_old_nor_the_new_value_of_a_secret_shows() {
        Secret::of_user("known-to-the-run");
        let of = |it: &str, url: &str| json!({ "data": { "a": it }, "db_password": it, "env": [{ "name": "API_TOKEN", "value": it }], "url": url });
        let changes = lines(of("before", "x://forgotten@db"), of("after", "x://known-to-the-run@db"));
        assert_eq!(changes, ["data.a changes", "db_password changes", "env[API_TOKEN].value changes", "url changes"]);
        assert_eq!(lines(json!({ "a": { "password": "x" } }), json!({ "a": "y" })), ["a changes"]);
    }
}
