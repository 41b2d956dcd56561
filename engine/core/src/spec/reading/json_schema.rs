//! The JSON Schema of `cluster.yaml`, for editors. It may admit what `validate` refuses, but never
//! refuses what `validate` admits.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::form::Form;
use super::reader::{ANCHORS_PREFIX, path_of};
use super::survey::{ANY_KEY, Survey};
use super::values::FLAGS;

/// Some editors resolve a merge key before they check a map, and others leave it in.
const MERGE_KEY: &str = "<<";

pub fn json_schema() -> Value {
    let survey = Survey::take();
    let mut writer = Writer { survey: &survey, definitions: Map::new() };
    let mut schema = writer.object("");
    schema["patternProperties"][format!("^{ANCHORS_PREFIX}")] =
        json!({ "description": "Ignored: a place for anchors." });
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["definitions"] = writer.definitions.into();
    schema["definitions"]["empty"] = json!({ "type": ["null", "string"], "pattern": r"^\s*$" });
    schema
}

struct Writer<'a> {
    survey: &'a Survey,
    /// The schemas of objects, by path. A list's schema uses its item's twice, so objects are referenced and not
    /// inlined.
    definitions: Map<String, Value>,
}

impl Writer<'_> {
    fn value(&mut self, path: &str) -> Value {
        any_of(self.alternatives(path))
    }

    fn alternatives(&mut self, path: &str) -> Vec<Value> {
        let mut alternatives = Vec::new();
        for form in self.survey.forms(path) {
            alternatives.extend(match form {
                Form::Anything => vec![json!({})],
                // Text keeps its spelling, so what an editor takes for a number or a flag is text too.
                Form::Text => vec![json!({ "type": ["string", "number", "boolean"] })],
                Form::Flag => vec![json!({ "type": "boolean" }), in_any_case(&FLAGS.map(|(word, _)| word))],
                Form::Number(range) => vec![
                    json!({ "type": "integer", "minimum": range.start(), "maximum": range.end() }),
                    quoted("[-+]?[0-9]+"),
                ],
                Form::Choice(words) => vec![json!({ "type": "string", "enum": words }), in_any_case(words)],
                Form::List => {
                    let lone = self.alternatives(&format!("{path}[0]"));
                    [vec![json!({ "type": "array", "items": any_of(lone.clone()) })], lone].concat()
                }
                Form::Map | Form::KnownKey(..) | Form::Table { .. } => vec![self.define(path)],
            });
        }
        if alternatives.is_empty() { vec![json!({})] } else { alternatives.into_iter().unique().collect() }
    }

    fn define(&mut self, path: &str) -> Value {
        let name = name_of(path);
        if !self.definitions.contains_key(&name) {
            let object = self.object(path);
            self.definitions.insert(name.clone(), object);
        }
        json!({ "$ref": format!("#/definitions/{name}") })
    }

    /// The schema of a map or a table. A table may have variants with different keys: the schema allows the keys of any
    /// variant, and requires those that all variants require.
    fn object(&mut self, path: &str) -> Value {
        let mut described = IndexMap::new();
        let mut always_required: Option<Vec<&str>> = None;
        let mut others = json!(false);
        for form in self.survey.forms(path) {
            match form {
                Form::Map => others = self.value(&path_of(path, ANY_KEY)),
                Form::KnownKey(key, text) => described.extend([(*key, Some(text.as_str()))]),
                Form::Table { keys, required } => {
                    described.extend(keys.iter().map(|key| (*key, description(&path_of(path, key)).map(|it| it.1))));
                    always_required.get_or_insert_with(|| required.clone()).retain(|key| required.contains(key));
                }
                _ => {}
            }
        }
        let mut object = json!({
            "type": "object",
            "properties": {},
            "patternProperties": { format!("^{MERGE_KEY}$"): {} },
            "additionalProperties": others,
        });
        for (key, text) in described.sorted_by(|a, _, b, _| a.cmp(b)) {
            object["properties"][key] = self.value(&path_of(path, key));
            object["properties"][key]["description"] = json!(text.unwrap_or_default());
        }
        if let Some(required) = always_required.filter(|keys| !keys.is_empty()) {
            object["if"] = json!({ "required": [MERGE_KEY] });
            object["else"] = json!({ "required": required });
        }
        object
    }
}

/// Also allows an empty value, which counts as left out wherever it stands.
fn any_of(mut alternatives: Vec<Value>) -> Value {
    alternatives.push(json!({ "$ref": "#/definitions/empty" }));
    json!({ "anyOf": alternatives })
}

/// Matches `words` in upper or lower case. JSON Schema's patterns have no flag for that.
fn in_any_case(words: &[&str]) -> Value {
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        false => format!("[{c}]"),
    };
    quoted(&words.iter().map(|word| word.chars().map(either).join("")).join("|"))
}

fn quoted(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!(r"^\s*({pattern})\s*$") })
}

fn name_of(path: &str) -> String {
    path.replace("[0]", "")
}

/// Each pattern of `descriptions.txt`, with its text.
pub fn descriptions() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("descriptions.txt").lines().filter(|line| !line.starts_with('#'));
    let entries = lines.filter_map(|line| line.split_once(": "));
    entries.flat_map(|(patterns, text)| patterns.split(' ').map(move |pattern| (pattern, text)))
}

/// The first pattern of `descriptions.txt` that matches the key at `path`, with its text.
pub fn description(path: &str) -> Option<(&'static str, &'static str)> {
    let name = name_of(path);
    descriptions().find(|(pattern, _)| pattern.strip_prefix('*').map_or(name == *pattern, |end| name.ends_with(end)))
}
