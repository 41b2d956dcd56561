//! The settings in a `clouds.yaml`, with every scalar as the text that was typed: `0123` is a password, not a number.

use std::collections::BTreeMap;

use rke2w_yaml::{MAX_IN_SETTINGS, Value, pasted};

pub type Map<'a> = BTreeMap<String, Field<'a>>;

#[derive(Clone, Debug, Default)]
pub enum Node<'a> {
    #[default]
    Null,
    Text(String),
    List(Vec<Node<'a>>),
    Map(Map<'a>),
}

/// The value of a key, and where it was written.
#[derive(Clone, Debug)]
pub struct Field<'a> {
    pub node: Node<'a>,
    path: &'a str,
    line: usize,
}

impl Field<'_> {
    pub fn place(&self) -> String {
        format!("{}:{}", self.path, self.line)
    }
}

impl<'a> Node<'a> {
    /// The value of a key, or null.
    pub fn get(&self, key: &str) -> &Self {
        self.as_map().and_then(|map| map.get(key)).map_or(&Self::Null, |field| &field.node)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&Map<'a>> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    pub fn remove(&mut self, key: &str) {
        if let Self::Map(map) = self {
            map.remove(key);
        }
    }

    /// Merges `upper` into this node, key by key at every depth. The values of `upper` win.
    pub fn overlay(&mut self, upper: &Self) {
        match (self, upper) {
            (_, Self::Null) => {}
            (Self::Map(lower), Self::Map(upper)) => {
                for (key, field) in upper {
                    let below = lower.entry(key.clone()).or_insert(Field { node: Self::Null, ..*field });
                    if !field.node.is_null() {
                        (below.path, below.line) = (field.path, field.line);
                    }
                    below.node.overlay(&field.node);
                }
            }
            (lower, upper) => *lower = upper.clone(),
        }
    }
}

/// A mistake in a file. Its cause never quotes a value.
#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub cause: String,
}

impl From<rke2w_yaml::Mistake> for Mistake {
    fn from(mistake: rke2w_yaml::Mistake) -> Self {
        Self { line: mistake.at.line, cause: mistake.cause }
    }
}

/// Reads a file's only document.
pub fn parse<'a>(path: &'a str, text: &str) -> Result<Node<'a>, Mistake> {
    // YAML would read what a web page has left in the text as a part of a key or a value.
    pasted::first_mistake(text).map_or(Ok(()), Err)?;
    let stream = rke2w_yaml::parse(text, MAX_IN_SETTINGS)?;
    stream.mistakes.into_iter().next().map_or(Ok(()), Err)?;
    match stream.documents.as_slice() {
        [] => Ok(Node::Null),
        [document] => settings(path, document),
        [_, second, ..] => Err(Mistake { line: second.at.line, cause: "there is more than one document".into() }),
    }
}

fn settings<'a>(path: &'a str, node: &rke2w_yaml::Node) -> Result<Node<'a>, Mistake> {
    Ok(match &node.value {
        _ if node.is_null() => Node::Null,
        Value::Scalar { text, quoted: false } if pasted::has_curled_quotes(text) => {
            return Err(Mistake { line: node.at.line, cause: "this value is in typographic quotes".into() });
        }
        Value::Scalar { text, .. } => Node::Text(text.clone()),
        Value::List(items) => Node::List(items.iter().map(|item| settings(path, item)).collect::<Result<_, _>>()?),
        Value::Map(entries) => {
            let entries = entries.iter().map(|(key, entry)| {
                Ok((key.clone(), Field { node: settings(path, &entry.node)?, path, line: entry.key_at.line }))
            });
            Node::Map(entries.collect::<Result<_, Mistake>>()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Node<'static>, Mistake> {
        super::parse("file", text)
    }

    #[test]
    fn scalars_stay_as_typed() {
        for text in ["0123", "1234567890123456789012", "1e3", "1.10", "no", "0x1F"] {
            let document = parse(&format!("key: {text}")).unwrap();
            assert_eq!(document.get("key").as_text(), Some(text));
        }
        assert!(parse("key:").unwrap().get("key").is_null());
        assert_eq!(parse("key: '~'").unwrap().get("key").as_text(), Some("~"));
    }

    #[test]
    fn a_written_key_wins_and_then_the_earlier_base() {
        let text = "a: &a {x: a, y: a}\nb: &b {x: b, y: b, z: b}\nc: {x: c, <<: [*a, *b]}";
        let document = parse(text).unwrap();
        assert_eq!(["x", "y", "z"].map(|key| document.get("c").get(key).as_text().unwrap()), ["c", "a", "b"]);
    }

    #[test]
    fn mistakes_have_their_line() {
        let mut swelling = "a0: &a0 [x, x]\n".to_owned();
        for n in 1..30 {
            swelling += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        }
        for (text, line, cause) in [
            ("a: 1\na: 2", 2, "already set on line 1"),
            ("a: 1\nb: !secret", 2, "tags"),
            ("a:\n  b:\u{a0}c", 2, "no-break space"),
            ("a:\n\u{a0} b: c", 2, "no-break space"),
            ("# a: “b”\na: “b”", 2, "typographic quotes"),
            ("```yaml\na: b\n```", 1, "Markdown"),
            ("a: &a [*a]", 1, "inside the value that it refers to"),
            ("a: 1\n---\nb: 2", 3, "more than one document"),
            (&"- ".repeat(200), 1, "nested"),
            (&swelling, 16, "4 MiB"),
        ] {
            let mistake = parse(text).unwrap_err();
            assert!(mistake.cause.contains(cause), "{mistake:?}");
            assert_eq!(mistake.line, line, "{cause}");
        }
    }
}
