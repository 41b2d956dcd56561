//! Manifests with `${NAME}` in them. Values go into the parsed scalars, so no value can change a document's shape.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::diff::{CHART_VALUES, path_to};
use crate::manifests::tree::{Filled, Tree};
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

    /// The values that `contents` refers to. Unused values are dropped, so that their secrets are never read.
    pub(crate) fn used_in(&self, contents: &str) -> Self {
        let is_used =
            |name: &str| contents.match_indices(&format!("${{{name}}}")).any(|(at, _)| !contents[..at].ends_with('$'));
        Self(self.0.clone().into_iter().filter(|(name, _)| is_used(name)).collect())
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
}

/// Turns a manifest's documents into trees, and fills in its values if it has any.
pub(crate) struct Filler<'a> {
    values: Option<&'a Values>,
    source: &'a str,
    /// The text of a value, if it is known yet.
    text_of: &'a dyn Fn(&Filling) -> Option<String>,
    /// The size of all text so far.
    pub bytes: usize,
    secret_fields: BTreeSet<String>,
    has_placeholder: bool,
}

/// The field that a scalar belongs to.
#[derive(Clone, Copy)]
struct Site<'a> {
    /// The keys that lead to it, joined by dots.
    keys: &'a str,
    /// For a field inside a chart's `valuesContent`, the position of that text.
    in_chart_values: Option<Position>,
}

/// In a chart's `valuesContent`, `${` and `}` become these characters until the text is parsed. Unlike braces, they
/// may stand unquoted inside `[ ]` and `{ }`.
const INERT_BRACES: [&str; 2] = ["\u{e000}", "\u{e001}"];

impl<'a> Filler<'a> {
    pub fn new(values: Option<&'a Values>, source: &'a str, text_of: &'a dyn Fn(&Filling) -> Option<String>) -> Self {
        Self { values, source, text_of, bytes: 0, secret_fields: BTreeSet::new(), has_placeholder: false }
    }

    pub fn document(&mut self, node: &Node) -> Result<Filled, Mistake> {
        let tree = self.node(node, Site { keys: "", in_chart_values: None })?;
        let (secret_fields, has_placeholder) =
            (std::mem::take(&mut self.secret_fields), std::mem::take(&mut self.has_placeholder));
        Ok(Filled { at: node.at, tree, secret_fields, has_placeholder })
    }

    fn node(&mut self, node: &Node, site: Site) -> Result<Tree, Mistake> {
        Ok(match &node.value {
            _ if node.is_null() => Tree::Null,
            Value::Scalar { text, .. } if self.has_values_inside(text, site) => {
                self.chart_values(text, node.at, site)?
            }
            Value::Scalar { text, quoted } => {
                let filled = self.text(text, node.at, site)?;
                // Helm tells `3` from `"3"`, so there a value that is written in place keeps its type.
                let is_typed =
                    filled == *text || (site.in_chart_values.is_some() && !self.secret_fields.contains(site.keys));
                if !quoted && is_typed { Tree::plain(filled) } else { Tree::Text(filled) }
            }
            Value::List(items) => Tree::List(items.iter().map(|item| self.node(item, site)).try_collect()?),
            Value::Map(entries) => {
                let mut filled = BTreeMap::new();
                for (key, entry) in entries {
                    let key = self.text(key, entry.key_at, site)?;
                    let value = self.node(&entry.node, Site { keys: &path_to(site.keys, &key), ..site })?;
                    filled.insert(key, value);
                }
                Tree::Map(filled)
            }
        })
    }

    /// Whether a text is a chart's `valuesContent` with values inside its YAML. One value may also be all of that YAML.
    fn has_values_inside(&self, text: &str, site: Site) -> bool {
        let is_one_value = text.trim().strip_prefix("${").is_some_and(|rest| rest.find('}') == Some(rest.len() - 1));
        self.values.is_some()
            && site.keys.strip_prefix("spec.") == Some(CHART_VALUES)
            && text.contains("${")
            && !is_one_value
    }

    fn chart_values(&mut self, text: &str, at: Position, site: Site) -> Result<Tree, Mistake> {
        let [open, close] = INERT_BRACES;
        let mut parts = text.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        let inert = parts.fold(start, |inert, part| inert + open + &part.replacen('}', close, 1));
        let invalid = |mistake: Mistake| {
            let cause = format!("line {} of `{CHART_VALUES}`: {}", mistake.at.line, mistake.cause);
            Mistake::new(at, cause, &mistake.hint)
        };
        let stream = yaml::parse(&inert, yaml::MAX_IN_MANIFEST).map_err(invalid)?;
        if let Some(mistake) = stream.mistakes.into_iter().find(|mistake| !mistake.is_repeated_key) {
            return Err(invalid(mistake));
        }
        let site = Site { in_chart_values: Some(at), ..site };
        let documents = stream.documents.iter().map(|document| Ok(self.node(document, site)?.to_string()));
        documents.collect::<Result<_, _>>().map(Tree::Text)
    }

    fn text(&mut self, written: &str, at: Position, site: Site) -> Result<String, Mistake> {
        let [open, close] = INERT_BRACES;
        let restored = site.in_chart_values.map(|_| written.replace(open, "${").replace(close, "}"));
        let (mut rest, at) = (restored.as_deref().unwrap_or(written), site.in_chart_values.unwrap_or(at));
        let mut filled = String::new();
        while let Some((values, (before, after))) = self.values.zip(rest.split_once("${")) {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            let named = after.split_once('}').and_then(|(name, tail)| Some((name, values.0.get(name)?, tail)));
            let (name, filling, tail) = named.ok_or_else(|| self.unknown(values, after, at))?;
            filled.extend([before, &self.value(name, filling, at, site)?]);
            self.check_size(filled.len(), at)?;
            rest = tail;
        }
        filled.push_str(rest);
        self.bytes += filled.len();
        self.check_size(0, at).map(|()| filled)
    }

    fn value(&mut self, name: &str, filling: &Filling, at: Position, site: Site) -> Result<String, Mistake> {
        let is_known_offline = matches!(filling, Filling::Text(_) | Filling::BuiltIn(BuiltIn::ClusterName));
        if !is_known_offline && ["apiVersion", "kind", "metadata.name", "metadata.namespace"].contains(&site.keys) {
            let cause = format!("`${{{name}}}` is a secret or an address, so it cannot be a part of `{}`", site.keys);
            return Err(Mistake::new(at, cause, "a plan names each object: write this value in place"));
        }
        if matches!(filling, Filling::Secret(_)) {
            self.secret_fields.insert(site.keys.to_owned());
        }
        let text = (self.text_of)(filling);
        self.has_placeholder |= text.is_none();
        Ok(text.unwrap_or_else(|| format!("<{name}>")))
    }

    fn check_size(&self, further_bytes: usize, at: Position) -> Result<(), Mistake> {
        if self.bytes + further_bytes > MAX_FILLED_BYTES {
            let message = format!("with its values, the manifest exceeds {} MiB", MAX_FILLED_BYTES >> 20);
            return Err(Mistake::new(at, message, "split it"));
        }
        Ok(())
    }

    /// The error for a name that has no value. `after` follows a `${` in the scalar at `at`, which may span many lines.
    fn unknown(&self, values: &Values, after: &str, at: Position) -> Mistake {
        let name: String = after.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').take(64).collect();
        let opening = format!("${{{name}");
        let mut lines = self.source.lines().zip(1..).skip(at.line.saturating_sub(1));
        let exact = lines.find_map(|(text, line)| {
            let (before, _) = text.split_once(&opening).filter(|(before, _)| !before.ends_with('$'))?;
            Some(Position { line, column: before.chars().count() + 1 })
        });
        let hint = match nearest(&name, values.0.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean `${{{meant}}}`? Write `$${{` for a `${{` that should stay"),
            None => "add it to the entry's `values`, or write `$${` for a `${` that should stay".to_owned(),
        };
        Mistake::new(exact.unwrap_or(at), format!("there is no value for `{opening}}}`"), &hint)
    }
}
