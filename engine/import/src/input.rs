//! The building blocks of translations. Reading an input consumes it, and a table lists the unread ones in the notes,
//! so no input can be dropped silently.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Component, PathBuf};

use indexmap::IndexSet;
use rke2w_core::spec::blank;
use serde_json::{Value as Json, json};

use crate::draft::Note;
use crate::terraform::{Evaluator, Gap, Map, Value};

pub struct Context<'a> {
    pub evaluator: &'a Evaluator<'a>,
    /// The root's folder, relative to the folder of `cluster.yaml`.
    folder: PathBuf,
    notes: RefCell<IndexSet<Note>>,
}

impl<'a> Context<'a> {
    pub fn new(evaluator: &'a Evaluator<'a>, folder: PathBuf) -> Self {
        Self { evaluator, folder, notes: RefCell::default() }
    }

    pub fn input(&'a self, path: impl Display, value: Value) -> Input<'a> {
        Input { path: path.to_string(), name: path.to_string(), value, context: self }
    }

    pub fn note(&self, input: impl Display, reason: impl Display) {
        self.notes.borrow_mut().insert(Note { input: input.to_string(), reason: reason.to_string() });
    }

    pub fn into_notes(self) -> Vec<Note> {
        self.notes.into_inner().into_iter().collect()
    }

    /// Rewrites a path that is relative to the root as one that is relative to `cluster.yaml`.
    pub fn path(&self, path: &str) -> Json {
        if path.starts_with("~/") {
            return path.into();
        }
        let path: PathBuf = self.folder.join(path).components().filter(|part| *part != Component::CurDir).collect();
        let start = if path.starts_with("..") { "" } else { "." };
        PathBuf::from(start).join(path).display().to_string().into()
    }

    /// Names the variable that is to hold the secret of `input`.
    pub fn secret(&self, input: &str, variable: &str) -> Json {
        let words = variable.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let variable = words.collect::<Vec<_>>().join("_").to_uppercase();
        self.note(input, format!("a secret: export it as {variable}"));
        json!({ "env": variable })
    }
}

/// A value that the root passes to a module. An input that is not passed is null, and is left out of the result.
#[must_use = "an input is translated, or listed with a reason"]
#[derive(Clone)]
pub struct Input<'a> {
    pub path: String,
    /// The input's own key, by which a placeholder names it. Unlike `path`, it is equal for pools that lack the same
    /// value, so they can still be merged.
    name: String,
    pub value: Value,
    pub context: &'a Context<'a>,
}

impl<'a> Input<'a> {
    pub fn is_set(&self) -> bool {
        !self.value.is_unset()
    }

    pub fn with(&self, value: impl Into<Value>) -> Self {
        Self { value: value.into(), ..self.clone() }
    }

    /// Falls back to the module's default. For inputs whose default differs from rke2w's.
    pub fn or(self, default: impl Into<Value>) -> Self {
        if self.is_set() { self } else { self.with(default) }
    }

    /// Chooses between two inputs for the same setting. If both are set, `self` wins and `other` gets a note.
    pub fn or_else(self, other: Self) -> Self {
        if !self.is_set() {
            return other;
        }
        other.skip(format!("`{}` takes its place", self.name));
        self
    }

    pub fn note(&self, reason: impl Display) {
        self.context.note(&self.path, reason);
    }

    /// Adds a note for an input that has no translation, unless it is unset or empty.
    pub fn skip(self, reason: impl Display) {
        let is_empty = self.value.list().is_ok_and(<[_]>::is_empty) || self.value.map().is_ok_and(Map::is_empty);
        if self.is_set() && !is_empty {
            self.note(reason);
        }
    }

    pub fn blank(&self, why: impl Display) -> Json {
        blank::mark(&format!("{}: {why}", self.name)).into()
    }

    pub fn required(self) -> Self {
        self.or(Value::Gap(Gap::unknown("it is not set")))
    }

    /// The value as it is.
    pub fn json(self) -> Json {
        match self.is_set() {
            true => self.value.json(&|gap| Ok(self.blank(gap))).unwrap_or_else(|gap| self.blank(gap)),
            false => Json::Null,
        }
    }

    pub fn text(self, translate: impl FnOnce(&str) -> Json) -> Json {
        self.read(|value| value.text().map(|text| translate(&text)))
    }

    pub fn number(self, translate: impl FnOnce(usize) -> Json) -> Json {
        self.read(|value| value.index().map(translate))
    }

    pub fn flag(self, translate: impl FnOnce(bool) -> Json) -> Json {
        self.read(|value| value.flag().map(translate))
    }

    /// For a flag that is off by default on both sides.
    pub fn switch(self) -> Json {
        self.flag(|is_on| is_on.then_some(true).into())
    }

    pub fn secret(self, variable: &str) -> Json {
        // From here on, the value is masked in everything that import prints.
        self.context.evaluator.secrecy.conceal(&self.value);
        self.read(|_| Ok(self.context.secret(&self.path, variable)))
    }

    /// Parses the input's text as YAML.
    pub fn yaml(self) -> Self {
        match &self.value {
            Value::Null | Value::Map(_) => self,
            Value::Encoded(text) => self.with(Value::clone(text)).yaml(),
            text => self.with(self.context.evaluator.secrecy.screen("", &text.decode().into())),
        }
    }

    /// The items of a list. An unknown list becomes one unknown item, and a lone value is a list of one.
    pub fn items(self) -> Vec<Self> {
        let Ok(items) = self.value.list() else { return self.is_set().then_some(self).into_iter().collect() };
        let item = |(index, item): (usize, &Value)| Self {
            path: format!("{}[{index}]", self.path),
            ..self.with(item.clone())
        };
        items.iter().enumerate().map(item).collect()
    }

    pub fn list(self, translate: impl FnMut(Self) -> Json) -> Json {
        self.items().into_iter().map(translate).collect()
    }

    /// Translates a map whose keys the user chooses.
    pub fn entries(self, mut translate: impl FnMut(&str, Self) -> Json) -> Json {
        self.table(|table| table.rest().into_iter().map(|(key, input)| (key.clone(), translate(&key, input))).collect())
    }

    /// Translates a map with fixed keys. Each key that `translate` does not take gets a note.
    pub fn table(self, translate: impl FnOnce(&mut Table<'a>) -> Json) -> Json {
        self.read(|value| {
            let mut table = Table { entries: value.map()?.clone(), whole: self.clone() };
            let json = translate(&mut table);
            table.skip_rest("import does not know this input");
            Ok(json)
        })
    }

    fn read(&self, translate: impl FnOnce(&Value) -> Result<Json, Gap>) -> Json {
        if self.is_set() { translate(&self.value).unwrap_or_else(|gap| self.blank(gap)) } else { Json::Null }
    }
}

pub struct Table<'a> {
    pub whole: Input<'a>,
    entries: Map,
}

impl<'a> Table<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| !value.is_unset())
    }

    pub fn take(&mut self, key: &str) -> Input<'a> {
        let value = self.entries.remove(key).unwrap_or(Value::Null);
        Input { path: format!("{}.{key}", self.whole.path), name: key.to_owned(), ..self.whole.with(value) }
    }

    /// In RKE2's configuration, `key+` adds to the list under `key`.
    pub fn fold_appendices(&mut self) {
        let appendices: Vec<_> = self.entries.extract_if(.., |key, _| key.ends_with('+')).collect();
        for (key, more) in appendices {
            let key = key.trim_end_matches('+').to_owned();
            let parts = self.entries.remove(&key).into_iter().chain([more]);
            let items = parts.flat_map(|part| part.list().map_or_else(|_| vec![part.clone()], <[_]>::to_vec));
            self.entries.insert(key, items.collect());
        }
    }

    pub fn rest(&mut self) -> Vec<(String, Input<'a>)> {
        let keys: Vec<_> = self.entries.keys().cloned().collect();
        keys.into_iter().map(|key| (key.clone(), self.take(&key))).collect()
    }

    /// Adds a note for each input that has no translation. Each entry is space-separated names, and the reason.
    pub fn skip(&mut self, untranslatable: &[(&str, &str)]) {
        for (keys, reason) in untranslatable {
            keys.split(' ').for_each(|key| self.take(key).skip(reason));
        }
    }

    pub fn skip_rest(&mut self, reason: &str) {
        self.rest().into_iter().for_each(|(_, input)| input.skip(reason));
    }
}
