//! Finds out what `cluster.yaml` may hold by running its readers, so that there is no second list of keys.
//!
//! It starts from an empty file. Whenever a reader asks for something new, the file is read again
//! with each of the answers that could lead further.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::form::Form;
use super::reader::{Field, path_of};
use super::report::Report;
use super::yaml;
use crate::spec::environment::{Files, InMemory};
use crate::spec::{Depth, schema};

/// Stands for any key of the user's choice.
pub const ANY_KEY: &str = "NAME";
/// Text that is not a flag, a number or a choice, so that a reader tries every form that it accepts.
const ANY_TEXT: &str = "unheard-of";

/// The forms of each value, by a path such as `agents[0].labels.NAME`.
pub struct Survey(BTreeMap<String, IndexSet<Form>>);

impl Survey {
    pub fn take() -> Self {
        let mut found = BTreeMap::<_, IndexSet<_>>::new();
        let mut files = VecDeque::from([json!({})]);
        while let Some(file) = files.pop_front() {
            for (path, form) in asked_of(&file) {
                let forms = found.entry(path.clone()).or_default();
                // A value of any shape can nest without end, so it is not explored further.
                if !forms.contains(&Form::Anything) && forms.insert(form.clone()) {
                    files.extend(answers(&path, &form).iter().map(|(path, value)| with(&file, path, value)));
                }
            }
        }
        Self(found)
    }

    pub fn forms(&self, path: &str) -> impl Iterator<Item = &Form> {
        self.0.get(path).into_iter().flatten()
    }

    /// The path of every key of a table.
    #[cfg(test)]
    pub fn keys(&self) -> std::collections::BTreeSet<String> {
        let keys = self.0.iter().flat_map(|(path, forms)| forms.iter().map(move |form| (path, form)));
        keys.flat_map(|(path, form)| match form {
            Form::Table { keys, .. } => keys.iter().map(|key| path_of(path, key)).collect(),
            _ => Vec::new(),
        })
        .collect()
    }
}

fn asked_of(file: &Value) -> Vec<(String, Form)> {
    let report = Report::surveying();
    let files = Files::beside(Path::new(""), Depth::Whole, &InMemory(&[]));
    for root in yaml::parse(&file.to_string(), yaml::MAX_IN_SETTINGS).iter().flat_map(|stream| &stream.documents) {
        Field::root(root, &report).read(|field| schema::cluster(field, &files));
    }
    report.into_forms()
}

/// Values to try, each with its path. A list needs none, as a lone value is read as its first item.
fn answers(path: &str, form: &Form) -> Vec<(String, Value)> {
    let under = |key: &&str| [json!(ANY_TEXT), json!({})].map(|value| (path_of(path, key), value));
    match form {
        Form::Table { keys, .. } => keys.iter().flat_map(under).collect(),
        Form::Map => under(&ANY_KEY).into(),
        Form::KnownKey(key, _) => under(key).into(),
        // A choice may decide which other keys are required.
        Form::Choice(words) => words.iter().map(|word| (path.to_owned(), json!(word))).collect(),
        Form::Anything | Form::Text | Form::Flag | Form::Number(_) | Form::List => Vec::new(),
    }
}

fn with(file: &Value, path: &str, value: &Value) -> Value {
    let mut file = file.clone();
    let slot = path.split('.').fold(&mut file, |map, key| {
        if !map.is_object() {
            *map = json!({});
        }
        &mut map[key.trim_end_matches("[0]")]
    });
    slot.clone_from(value);
    file
}
