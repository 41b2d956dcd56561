//! The fields of another program's settings, such as the kubelet's, with their types.
//!
//! A table has a line for each field: its keys joined by dots, and its type. The key `*` stands for any key. The types
//! are `flag`, `number`, `fraction`, `text`, `duration`, `quantity`, `list`, `map`, `any`, and choices joined by `|`.

use std::collections::BTreeMap;

use serde_json::{Number, Value as Json};

use super::reader::path_of;
use super::tree::Tree;
use super::values::{is_go_duration, is_quantity, misspelling_of};
use crate::problem::Problem;

/// The search for a misspelling is slow, and a tree with more flaws than this is hardly meant for the program.
const MAX_FLAWS: usize = 20;

/// The type of each field, by the path of its parent and then by its key.
pub struct Fields(BTreeMap<&'static str, BTreeMap<&'static str, &'static str>>);

pub enum Flaw {
    WrongType(Problem),
    /// The key is a misspelling of this one.
    Misspelt(&'static str),
    Unknown,
}

impl Fields {
    pub fn parse(table: &'static str) -> Self {
        let mut fields = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (path, kind) in table.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.split_once(' ')) {
            let (parent, key) = path.rsplit_once('.').unwrap_or(("", path));
            fields.entry(parent).or_default().insert(key, kind);
        }
        Self(fields)
    }

    /// Gives each value its field's type, where only its quotes or brackets are off.
    pub fn conform(&self, tree: &mut Tree) {
        self.conform_under("", tree);
    }

    fn conform_under(&self, parent: &str, tree: &mut Tree) {
        for (key, value) in tree {
            match (self.kind(parent, key), value) {
                (None, _) => {}
                (Some(_), Json::Object(inner)) => self.conform_under(&path_of(parent, key), inner),
                (Some(kind), value) => *value = converted(kind, value).unwrap_or_else(|| value.take()),
            }
        }
    }

    /// The first flaws of a tree, each with its path. A map whose fields the table lacks may hold anything.
    pub fn flaws(&self, tree: &Tree) -> Vec<(String, Flaw)> {
        let mut flaws = Vec::new();
        self.add_flaws("", tree, &mut flaws);
        flaws
    }

    fn add_flaws(&self, parent: &str, tree: &Tree, flaws: &mut Vec<(String, Flaw)>) {
        let Some(known) = self.0.get(parent) else { return };
        for (key, value) in tree.iter().filter(|(_, value)| !value.is_null()) {
            if flaws.len() >= MAX_FLAWS {
                return;
            }
            let path = path_of(parent, key);
            match self.kind(parent, key).map(|kind| mismatch(kind, value)) {
                None => {
                    let meant = misspelling_of(key, known.keys().copied());
                    flaws.push((path, meant.map_or(Flaw::Unknown, Flaw::Misspelt)));
                }
                Some(Some(problem)) => flaws.push((path, Flaw::WrongType(problem))),
                Some(None) => value.as_object().into_iter().for_each(|inner| self.add_flaws(&path, inner, flaws)),
            }
        }
    }

    fn kind(&self, parent: &str, key: &str) -> Option<&'static str> {
        let known = self.0.get(parent)?;
        known.get(key).or(known.get("*")).copied()
    }
}

fn converted(kind: &str, value: &Json) -> Option<Json> {
    match (kind, value) {
        ("flag", Json::String(text)) => text.parse::<bool>().ok().map(Json::from),
        ("number" | "fraction", Json::String(text)) => text.parse::<Number>().ok().map(Json::Number),
        ("text" | "duration" | "quantity", Json::Number(_) | Json::Bool(_)) => Some(value.to_string().into()),
        ("list", Json::String(_) | Json::Number(_)) => Some(vec![value.clone()].into()),
        _ => None,
    }
}

/// The value is not quoted, as it may be a secret.
fn mismatch(kind: &str, value: &Json) -> Option<Problem> {
    let expect =
        |fits: bool, what: &str, hint: &str| (!fits).then(|| Problem::new(format!("expected {what}")).hint(hint));
    let is_text_that = |fits: &dyn Fn(&str) -> bool| value.as_str().is_some_and(fits);
    match kind {
        "any" => None,
        "flag" => expect(value.is_boolean(), "true or false", "write `true` or `false`"),
        "number" => expect(value.is_i64(), "a whole number", "write digits only"),
        "fraction" => expect(value.is_number(), "a number", "write it as `0.9`"),
        "text" => expect(value.is_string(), "a single value", "write it after the colon"),
        "duration" => {
            expect(is_text_that(&is_go_duration), "a duration", "write it with its unit, such as `60s` or `5m`")
        }
        "quantity" => expect(is_text_that(&is_quantity), "a quantity", "write it as `500m`, `2` or `1Gi`"),
        "list" => expect(value.is_array(), "a list", "write each item after a `-`"),
        "map" => expect(value.is_object(), "keys with values", "write its settings under it, as `{ key: value }`"),
        choices => expect(
            is_text_that(&|text| text.is_empty() || choices.split('|').any(|choice| choice == text)),
            "one of a few words",
            &format!("write one of: {}", choices.replace('|', ", ")),
        ),
    }
}
