//! The building blocks of the schema. A reader is a function from a [`Field`] to a value. When a reader fails, its
//! problem is reported at the field's position, and reading goes on.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::blank;
use super::form::Form;
use super::report::Report;
use super::yaml::pasted::has_curled_quotes;
use super::yaml::{Entry, Node, Position, Value};
use crate::problem::{Problem, nearest};

/// Longer text is more likely a pasted secret than a name.
const MAX_TEXT_BYTES: usize = 1024;
/// Each field keeps a copy of its path, so a field with a longer path than this uses its parent's.
const MAX_PATH_BYTES: usize = 128;
/// Top-level keys with this prefix are ignored, and exist only to hold YAML anchors.
pub const ANCHORS_PREFIX: &str = "x-";

pub type Read<T> = Result<T, Problem>;

/// One value in the file.
#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub node: &'a Node,
    pub report: &'a Report,
    /// The position of the value's key, or of the value itself if it has no key.
    at: Position,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, report: &'a Report) -> Self {
        Self { path: String::new(), node, report, at: node.at }
    }

    fn child(&self, path: String, at: Position, node: &'a Node) -> Self {
        if path.len() > MAX_PATH_BYTES {
            return Self { node, at, ..self.clone() };
        }
        if !node.is_blank() {
            self.report.locate(&path, at);
        }
        Self { path, node, report: self.report, at }
    }

    fn member(&self, key: &str, entry: &'a Entry) -> Self {
        self.report.mark_public(entry.key_at);
        self.child(path_of(&self.path, key), entry.key_at, &entry.node)
    }

    /// Records a form that the value may have, for the JSON Schema. The methods of `Field` do so themselves, so only a
    /// reader that inspects the YAML node directly needs to call this.
    pub fn admits(&self, form: Form) {
        self.report.note_form(&self.path, form);
    }

    pub fn read<T>(&self, reader: impl FnOnce(&Self) -> Read<T>) -> Option<T> {
        if self.report.is_full() {
            return None;
        }
        self.refuse_placeholder()
            .and_then(|()| reader(self))
            .map_err(|problem| {
                self.report.mark_unread(&self.path);
                self.refuse(problem);
            })
            .ok()
    }

    fn refuse_placeholder(&self) -> Read<()> {
        let Value::Scalar { text, .. } = &self.node.value else { return Ok(()) };
        blank::reason(text).map_or(Ok(()), |reason| Err(blank::refusal(reason)))
    }

    pub fn refuse(&self, problem: Problem) {
        self.report.error(self.at, self.about(problem));
    }

    pub fn warn(&self, problem: Problem) {
        self.report.warn(self.at, self.about(problem));
    }

    fn about(&self, problem: Problem) -> Problem {
        if self.path.is_empty() { problem } else { problem.during(&self.path) }
    }

    /// Reads one line of text and marks it as not secret, so that messages may quote it.
    pub fn text(&self) -> Read<&'a str> {
        self.text_of(Form::Text)
    }

    /// Like [`Self::text`], for a reader that accepts only text of this form.
    pub fn text_of(&self, form: Form) -> Read<&'a str> {
        self.admits(form);
        let text = self.scalar()?.trim();
        crate::spec::machines::ssh_keys::refuse_private_key(text, "this")?;
        if text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
            return Err(Problem::new(format!("expected one line of at most {MAX_TEXT_BYTES} bytes"))
                .hint("check the quotes, and the indentation of the lines below"));
        }
        self.report.mark_public(self.node.at);
        Ok(text)
    }

    /// Text that may be a secret, exactly as it was written.
    pub fn private_text(&self) -> Read<&'a str> {
        self.admits(Form::Text);
        self.scalar()
    }

    fn scalar(&self) -> Read<&'a str> {
        match &self.node.value {
            Value::Scalar { text, quoted: false } if has_curled_quotes(text) => Err(Problem::new(
                "this value is in typographic quotes",
            )
            .hint("replace them with straight ones; if they belong to the value, put straight ones around them")),
            Value::Scalar { text, .. } => Ok(text),
            _ => Err(self.mismatch("a single value").hint("write it after the colon, in quotes if it holds `: `")),
        }
    }

    fn mismatch(&self, expected: &str) -> Problem {
        let found = match self.node.value {
            Value::Scalar { .. } => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "keys with values",
        };
        Problem::new(format!("expected {expected}, found {found}"))
    }

    /// The items that `reader` accepts. A lone value is a list of one, and empty items are skipped.
    pub fn list<T>(&self, mut reader: impl FnMut(&Self) -> Read<T>) -> Vec<T> {
        let read: Vec<_> =
            self.items().filter(|item| !item.node.is_blank()).map(|item| item.read(&mut reader)).collect();
        if read.iter().any(Option::is_none) {
            self.report.mark_unread(&self.path);
        }
        read.into_iter().flatten().collect()
    }

    /// Every item, empty ones too.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        self.admits(Form::List);
        let items = match &self.node.value {
            Value::List(items) => items.iter().map(|item| (item.at, &**item)).collect(),
            _ => vec![(self.at, self.node)],
        };
        items.into_iter().enumerate().map(|(index, (at, node))| self.child(format!("{}[{index}]", self.path), at, node))
    }

    /// Reads a map whose keys the user chooses. An entry for which `reader` gives `None` is left out.
    pub fn map<T>(&self, reader: impl Fn(&str, &Self) -> Read<Option<T>>) -> Read<BTreeMap<String, T>> {
        // `key:value` with no space parses as a key with a null value. Only then is a colon in a key a mistake.
        let is_key = |(key, entry): &(&String, &Entry)| match entry.node.is_null() {
            true => self.is_key(key, entry),
            false => self.is_key(&key.replace(':', "."), entry),
        };
        let entries = self.entries()?.iter().filter(is_key);
        self.admits(Form::Map);
        Ok(entries
            .filter_map(|(key, entry)| Some((key.clone(), self.member(key, entry).read(|field| reader(key, field))??)))
            .collect())
    }

    /// Reads a map whose keys are hosts or patterns, and so may hold a colon.
    pub fn map_of_any<T>(&self, reader: impl Fn(&Self) -> Read<T>) -> Read<BTreeMap<String, T>> {
        let entry = |(key, entry): (&String, &'a Entry)| Some((key.clone(), self.member(key, entry).read(&reader)?));
        let entries = self.entries()?;
        self.admits(Form::Map);
        Ok(entries.iter().filter_map(entry).collect())
    }

    /// Whether the map has `key`. For a key whose presence decides which variant of a table this is.
    pub fn has(&self, key: &'static str) -> bool {
        let Some(entries) = self.node.entries() else { return false };
        self.admits(Form::Table { keys: vec![key], required: Vec::new() });
        entries.contains_key(key)
    }

    /// Reads a map with fixed keys: those that `build` asks for. Any other key is an error.
    pub fn table<T>(&self, build: impl FnOnce(&mut Table<'_, 'a>) -> T) -> Read<T> {
        let entries = self.entries()?;
        let mut table =
            Table { field: self, entries, known: Vec::new(), required: Vec::new(), missing: Vec::new(), foreign: &[] };
        let value = build(&mut table);
        table.finish();
        Ok(value)
    }

    fn entries(&self) -> Read<&'a IndexMap<String, Entry>> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.mismatch("keys with values").hint("write `key: value` on each line, with no `-` before it")),
        }
    }

    /// Refuses what is more likely a key run together with its value, which may be a secret.
    fn is_key(&self, key: &str, entry: &Entry) -> bool {
        let is_key = key.len() <= MAX_TEXT_BYTES && !key.contains(|c: char| matches!(c, ':' | '=') || c.is_control());
        if !is_key {
            let problem = Problem::new("this is not a key").hint("write `key: value`, with a space after the colon");
            self.report.error(entry.key_at, self.about(problem));
        }
        is_key
    }
}

pub fn path_of(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

/// A reader for a list of what `reader` reads.
pub fn list_of<T>(reader: impl Fn(&Field) -> Read<T>) -> impl Fn(&Field) -> Read<Vec<T>> {
    move |field| Ok(field.list(&reader))
}

/// A map whose keys are fixed. A key with an empty value counts as left out.
pub struct Table<'t, 'a> {
    field: &'t Field<'a>,
    entries: &'a IndexMap<String, Entry>,
    known: Vec<&'static str>,
    required: Vec<&'static str>,
    /// The required keys that are absent, each with an example of its value.
    missing: Vec<(&'static str, &'static str)>,
    foreign: &'static [(&'static str, &'static str)],
}

impl<'a> Table<'_, 'a> {
    fn get(&self, key: &str) -> Option<Field<'a>> {
        self.entries.get(key).map(|entry| self.field.member(key, entry)).filter(|field| !field.node.is_blank())
    }

    pub fn optional<T>(&mut self, key: &'static str, reader: impl FnOnce(&Field<'a>) -> Read<T>) -> Option<T> {
        self.known.push(key);
        self.get(key)?.read(reader)
    }

    pub fn or_default<T: Default>(&mut self, key: &'static str, reader: impl FnOnce(&Field<'a>) -> Read<T>) -> T {
        self.optional(key, reader).unwrap_or_default()
    }

    /// Reads a key that must be present. `None` means that an error has been reported.
    pub fn required<T>(
        &mut self,
        key: &'static str,
        example: &'static str,
        reader: impl FnOnce(&Field<'a>) -> Read<T>,
    ) -> Option<T> {
        self.required.push(key);
        if self.get(key).is_none() {
            self.missing.push((key, example));
        }
        self.optional(key, reader)
    }

    /// The size of the values that have been asked for.
    pub fn bytes_read(&self) -> usize {
        self.known.iter().filter_map(|key| self.entries.get(*key)).map(|entry| entry.node.bytes()).sum()
    }

    /// Maps other tools' names for keys to ours, where "did you mean" would suggest the wrong key by spelling alone.
    pub fn elsewhere_called(&mut self, names: &'static [(&'static str, &'static str)]) {
        self.foreign = names;
    }

    fn finish(mut self) {
        let Field { report, path, .. } = self.field;
        for (key, entry) in self.entries.iter().take_while(|_| !report.is_full()) {
            let holds_anchors = path.is_empty() && key.starts_with(ANCHORS_PREFIX);
            if holds_anchors || self.known.contains(&key.as_str()) || !self.field.is_key(key, entry) {
                continue;
            }
            // `rke2w import` puts a placeholder that concerns a whole table under an extra key.
            if let Err(problem) = (Field { node: &entry.node, ..self.field.clone() }).refuse_placeholder() {
                report.error(entry.key_at, self.field.about(problem));
                continue;
            }
            let ours = self.foreign.iter().find(|(theirs, _)| theirs == key).map(|(_, ours)| *ours);
            let hint = match ours.or_else(|| nearest(key, self.known.iter().copied())) {
                Some(meant) => {
                    if !self.entries.contains_key(meant) {
                        self.missing.retain(|(key, _)| *key != meant);
                        report.mark_unread(&path_of(path, meant));
                    }
                    format!("did you mean `{meant}`?")
                }
                None => format!("the keys here are {}", self.known.iter().sorted().join(", ")),
            };
            report.mark_public(entry.key_at);
            report.error(entry.key_at, self.field.about(Problem::new(format!("unknown key `{key}`")).hint(hint)));
        }
        for (key, example) in self.missing {
            report.mark_unread(&path_of(path, key));
            self.field.refuse(Problem::new(format!("`{key}` is missing")).hint(format!("add `{key}: {example}`")));
        }
        self.field.admits(Form::Table { keys: self.known, required: self.required });
    }
}
