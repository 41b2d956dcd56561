//! Manifests with `${NAME}` in them. Values go into the parsed scalars, and the YAML is written
//! anew, so no value can change a document's shape.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use itertools::Itertools;

use crate::problem::{Problem, nearest};
use crate::spec::SecretSource;
use crate::spec::environment::Files;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::private_text;
use crate::spec::reading::yaml::{self, Mistake, Node, Position, Value};

const MAX_FILLED_BYTES: usize = 16 << 20;
const BUILT_IN: [(&str, BuiltIn); 3] = [
    ("CLUSTER_NAME", BuiltIn::ClusterName),
    ("API_ADDRESS", BuiltIn::ApiAddress),
    ("INGRESS_ADDRESS", BuiltIn::IngressAddress),
];

/// A value that rke2w knows, or will once the cloud has given it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuiltIn {
    ClusterName,
    ApiAddress,
    IngressAddress,
}

/// What a `${NAME}` stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Filling {
    Text(String),
    Secret(SecretSource),
    BuiltIn(BuiltIn),
}

/// The values of a manifest, by name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Values(BTreeMap<String, Filling>);

impl Values {
    pub(crate) fn read(field: &Field, files: &Files) -> Read<Self> {
        let mut values = field.map(|name, field| {
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || BUILT_IN.iter().any(|it| it.0 == name) {
                return Err(Problem::new(format!("`{name}` cannot name a value"))
                    .hint("use letters, digits and `_`, and no name of a built-in value"));
            }
            Ok(Some(match field.node.value {
                Value::Map(_) => Filling::Secret(SecretSource::from_field(field, files)?),
                _ => Filling::Text(private_text(field)?),
            }))
        })?;
        // A value that was refused has its own error. A dummy keeps each use of it from causing another.
        let names = field.node.entries().into_iter().flat_map(|entries| entries.keys());
        for name in
            names.filter(|name| !field.report.is_read(&crate::spec::reading::reader::path_of(&field.path, name)))
        {
            values.entry(name.clone()).or_insert_with(|| Filling::Text(name.clone()));
        }
        values.extend(BUILT_IN.map(|(name, it)| (name.to_owned(), Filling::BuiltIn(it))));
        Ok(Self(values))
    }

    /// The values that `contents` refers to, and its size once they are filled in. Unused values are dropped, so that
    /// their secrets are never read.
    pub(crate) fn used_in(&self, contents: &str) -> Result<(Self, usize), Mistake> {
        let mut used = BTreeMap::new();
        let filled = self.write(contents, &mut |name, filling| {
            used.insert(name.to_owned(), filling.clone());
            if let Filling::Text(text) = filling { text.clone() } else { String::new() }
        })?;
        Ok((Self(used), filled.len()))
    }

    pub fn fill(&self, contents: &str, mut text_of: impl FnMut(&Filling) -> String) -> Result<String, Problem> {
        self.write(contents, &mut |_, filling| text_of(filling)).map_err(|mistake| mistake.into())
    }

    pub fn uses(&self, built_in: BuiltIn) -> bool {
        self.0.values().contains(&Filling::BuiltIn(built_in))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.0.values().filter_map(|filling| if let Filling::Secret(source) = filling { Some(source) } else { None })
    }

    fn write(&self, source: &str, text_of: &mut dyn FnMut(&str, &Filling) -> String) -> Result<String, Mistake> {
        let stream = yaml::parse(source, yaml::MAX_IN_MANIFEST)?;
        // Writing the YAML anew would silently drop a repeated key or a tag.
        if let Some(mistake) = stream.mistakes.into_iter().next() {
            return Err(mistake);
        }
        let mut writer = Writer { values: self, source, text_of, out: String::new() };
        for document in &stream.documents {
            writer.out += "---";
            writer.node(document, 0)?;
            writer.out.push('\n');
        }
        Ok(writer.out)
    }
}

/// Writes the filled-in YAML. A serializer would have to choose a type for `0644` or `yes`. This leaves that to
/// Kubernetes: an unquoted scalar that could be a number or a boolean stays unquoted.
struct Writer<'a> {
    values: &'a Values,
    source: &'a str,
    text_of: &'a mut dyn FnMut(&str, &Filling) -> String,
    out: String,
}

impl Writer<'_> {
    fn node(&mut self, node: &Node, depth: usize) -> Result<(), Mistake> {
        let new_line = || format!("\n{}", "  ".repeat(depth));
        match &node.value {
            _ if node.is_null() => self.out += " null",
            Value::Scalar { text, quoted: false } if is_word(text) => self.out.extend([" ", text]),
            Value::Scalar { text, .. } => {
                self.out.push(' ');
                self.text(text, node.at)?;
            }
            Value::List(items) if items.is_empty() => self.out += " []",
            Value::Map(entries) if entries.is_empty() => self.out += " {}",
            Value::List(items) => {
                for item in items {
                    self.out += &(new_line() + "-");
                    self.node(item, depth + 1)?;
                }
            }
            Value::Map(entries) => {
                for (key, entry) in entries {
                    self.out += &new_line();
                    self.text(key, entry.key_at)?;
                    self.out.push(':');
                    self.node(&entry.node, depth + 1)?;
                }
            }
        }
        self.check_size(node.at)
    }

    fn check_size(&self, at: Position) -> Result<(), Mistake> {
        if self.out.len() > MAX_FILLED_BYTES {
            let message = format!("with its values, the manifest exceeds {} MiB", MAX_FILLED_BYTES >> 20);
            return Err(Mistake::new(at, message, "split it"));
        }
        Ok(())
    }

    fn text(&mut self, mut rest: &str, at: Position) -> Result<(), Mistake> {
        self.out.push('"');
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                self.escape(before);
                self.escape("${");
                rest = after;
                continue;
            }
            let named = after.split_once('}').and_then(|(name, tail)| Some((name, self.values.0.get(name)?, tail)));
            let (name, filling, tail) = named.ok_or_else(|| self.unknown(after, at))?;
            let value = (self.text_of)(name, filling);
            self.escape(before);
            self.escape(&value);
            self.check_size(at)?;
            rest = tail;
        }
        self.escape(rest);
        self.out.push('"');
        Ok(())
    }

    fn escape(&mut self, text: &str) {
        for c in text.chars() {
            match c {
                '"' | '\\' => self.out.extend(['\\', c]),
                '\n' => self.out += "\\n",
                _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => self.out.push(c),
                _ => _ = write!(self.out, "\\U{:08x}", u32::from(c)),
            }
        }
    }

    /// The error for a name that has no value. `after` follows a `${` in the scalar at `at`, which may span many lines.
    fn unknown(&self, after: &str, at: Position) -> Mistake {
        let name: String = after.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').take(64).collect();
        let opening = format!("${{{name}");
        let mut lines = self.source.lines().zip(1..).skip(at.line.saturating_sub(1));
        let exact = lines.find_map(|(text, line)| {
            let (before, _) = text.split_once(&opening).filter(|(before, _)| !before.ends_with('$'))?;
            Some(Position { line, column: before.chars().count() + 1 })
        });
        let hint = match nearest(&name, self.values.0.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean `${{{meant}}}`? Write `$${{` for a `${{` that should stay"),
            None => "add it to the entry's `values`, or write `$${` for a `${` that should stay".to_owned(),
        };
        Mistake::new(exact.unwrap_or(at), format!("there is no value for `{opening}}}`"), &hint)
    }
}

/// Whether `text` is one plain word. Every number and boolean is one, in each version of YAML.
fn is_word(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
}
