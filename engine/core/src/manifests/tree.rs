//! An object's YAML between reading and sending. A serializer would have to choose a type for `0644` or `yes`. This
//! tree leaves that to Kubernetes: a scalar that could be a number or a boolean stays unquoted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};

use rke2w_yaml::Position;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Tree {
    Null,
    /// One plain word, whose type its reader decides.
    Word(String),
    Text(String),
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

/// One document of a manifest, with its values filled in.
pub(crate) struct Filled {
    pub at: Position,
    pub tree: Tree,
    /// The keys that lead to each field with a secret in it, joined by dots.
    pub secret_fields: BTreeSet<String>,
    pub has_placeholder: bool,
}

impl Tree {
    /// A scalar that was written without quotes.
    pub fn plain(text: String) -> Self {
        // Every number and boolean is such a word, in each version of YAML.
        let is_word = text.contains(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
        if is_word { Self::Word(text) } else { Self::Text(text) }
    }

    /// The scalar at the end of these keys, which are joined by dots.
    pub fn text_at(&self, path: &str) -> Option<&str> {
        match path.split('.').try_fold(self, |tree, key| match tree {
            Self::Map(entries) => entries.get(key),
            _ => None,
        })? {
            Self::Word(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The entries of a map. Any other value becomes an empty map.
    pub fn entries(&mut self) -> &mut BTreeMap<String, Self> {
        match self {
            Self::Map(entries) => entries,
            other => {
                *other = Self::Map(BTreeMap::new());
                other.entries()
            }
        }
    }

    /// The value of a key, which is added if it is missing.
    pub fn child(&mut self, key: &str) -> &mut Self {
        self.entries().entry(key.to_owned()).or_insert(Self::Null)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let indent = 2 * depth;
        match self {
            Self::Null => f.write_str(" null"),
            Self::Word(word) => write!(f, " {word}"),
            Self::Text(text) => write!(f, " {}", Quoted(text)),
            Self::List(items) if items.is_empty() => f.write_str(" []"),
            Self::Map(entries) if entries.is_empty() => f.write_str(" {}"),
            Self::List(items) => {
                items.iter().try_for_each(|item| write!(f, "\n{:indent$}-", "").and_then(|()| item.write(f, depth + 1)))
            }
            Self::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                write!(f, "\n{:indent$}{}:", "", Quoted(key)).and_then(|()| value.write(f, depth + 1))
            }),
        }
    }
}

/// One YAML document, with its keys sorted.
impl Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("---")?;
        self.write(f, 0)?;
        f.write_char('\n')
    }
}

struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}"),
                '\n' => f.write_str("\\n"),
                _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => f.write_char(c),
                _ => write!(f, "\\U{:08x}", u32::from(c)),
            }?;
        }
        f.write_char('"')
    }
}
