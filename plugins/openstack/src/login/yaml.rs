//! YAML with every scalar kept as the text that was typed: `0123` is a password, not a number.

use std::collections::BTreeMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 32;
/// The most that a document may weigh with its aliases expanded, in about bytes of memory.
const MAX_WEIGHT: usize = 8 << 20;
const NODE_WEIGHT: usize = 64;

pub type Map = BTreeMap<String, Node>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Node {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Map),
}

impl Node {
    /// The value of a key, or null.
    pub fn get(&self, key: &str) -> &Self {
        self.as_map().and_then(|map| map.get(key)).unwrap_or(&Self::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// Lays another node over this one, key by key at every depth.
    pub fn overlay(&mut self, upper: &Self) {
        match (self, upper) {
            (_, Self::Null) => {}
            (Self::Map(lower), Self::Map(upper)) => {
                for (key, value) in upper {
                    lower.entry(key.clone()).or_default().overlay(value);
                }
            }
            (lower, upper) => *lower = upper.clone(),
        }
    }

    fn depth(&self) -> usize {
        let deepest = match self {
            Self::Null | Self::Text(_) => None,
            Self::List(items) => items.iter().map(Self::depth).max(),
            Self::Map(map) => map.values().map(Self::depth).max(),
        };
        deepest.unwrap_or(0) + 1
    }
}

/// A mistake in a file. Its cause never quotes a value.
#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub cause: String,
}

/// Reads a file's only document.
pub fn parse(text: &str) -> Result<Node, Mistake> {
    refuse_debris(text)?;
    let mut reader = Reader { parser: Parser::new_from_str(text), line: 1, anchors: BTreeMap::new(), weight: 0 };
    let mut document = Node::Null;
    loop {
        match reader.next()? {
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            Event::StreamEnd => return Ok(document),
            event => {
                let line = reader.line;
                match reader.node(event, 0)? {
                    Node::Null => {}
                    node if document == Node::Null => document = node,
                    _ => {
                        let cause = "there is more than one document".into();
                        return Err(Mistake { line, cause });
                    }
                }
            }
        }
    }
}

/// What a web page leaves in text that is copied from it. YAML would read it as a part of a key or a value.
fn refuse_debris(text: &str) -> Result<(), Mistake> {
    for (line, text) in (1..).zip(text.lines()) {
        let text = text.trim_start_matches([' ', '-']);
        let value = text.split_once(':').map_or("", |(_, value)| value);
        let cause = match value.trim_start_matches(' ').chars().next() {
            _ if text.starts_with('#') => continue,
            _ if text.starts_with("```") => "this line is Markdown's, not YAML's",
            _ if text.starts_with('\u{a0}') || value.starts_with('\u{a0}') => "there is a no-break space here",
            Some('“' | '‘' | '„') => "this value is in typographic quotes",
            _ => continue,
        };
        return Err(Mistake { line, cause: cause.into() });
    }
    Ok(())
}

struct Anchor {
    node: Node,
    weight: usize,
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    line: usize,
    anchors: BTreeMap<usize, Anchor>,
    weight: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, Mistake> {
        let (event, marker) = self
            .parser
            .next_token()
            .map_err(|error| Mistake { line: error.marker().line(), cause: error.info().to_owned() })?;
        // An empty value is marked where the next thing starts.
        if !matches!(&event, Event::Scalar(text, ..) if text.is_empty()) {
            self.line = marker.line();
        }
        Ok(event)
    }

    fn mistake(&self, cause: &str) -> Mistake {
        Mistake { line: self.line, cause: cause.to_owned() }
    }

    fn admit(&mut self, weight: usize, depth: usize) -> Result<(), Mistake> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err(self.mistake("with its aliases expanded, the file takes over 8 MiB"));
        }
        if depth > MAX_DEPTH {
            return Err(self.mistake("it is nested more than 32 deep"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, Mistake> {
        let weight_before = self.weight;
        self.admit(NODE_WEIGHT, depth)?;
        let (node, id) = match event {
            Event::Alias(id) => return self.alias(id, depth),
            Event::Scalar(_, _, _, Some(tag)) if tag.suffix != "str" => {
                return Err(self.mistake("a value that starts with `!` must be in quotes"));
            }
            Event::Scalar(text, TScalarStyle::Plain, id, None)
                if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Node::Null, id)
            }
            Event::Scalar(text, _, id, _) => {
                self.admit(text.len(), depth)?;
                (Node::Text(text), id)
            }
            Event::SequenceStart(id, _) => (self.list(depth + 1)?, id),
            Event::MappingStart(id, _) => (self.map(depth + 1)?, id),
            _ => return Err(self.mistake("a value is missing")),
        };
        // The parser numbers anchors from 1.
        if id != 0 {
            let weight = self.weight - weight_before;
            self.admit(weight, depth)?;
            let node = node.clone();
            self.anchors.insert(id, Anchor { node, weight });
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Node, Mistake> {
        let Some(anchor) = self.anchors.get(&id) else {
            return Err(self.mistake("an alias stands inside its own anchor"));
        };
        let (node, weight) = (anchor.node.clone(), anchor.weight);
        self.admit(weight, depth + node.depth())?;
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Node, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Node::List(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Node, Mistake> {
        let mut map = Map::new();
        let mut bases = Vec::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                event => self.node(event, depth)?,
            };
            let Node::Text(key) = key else {
                return Err(self.mistake("a key must be text"));
            };
            if map.contains_key(&key) {
                return Err(self.mistake(&format!("the key `{key}` is repeated")));
            }
            let event = self.next()?;
            match (key.as_str(), self.node(event, depth)?) {
                ("<<", Node::List(several)) => bases.extend(several),
                ("<<", one) => bases.push(one),
                (_, value) => _ = map.insert(key, value),
            }
        }
        // A key that is written out wins wherever it stands, and then the earlier base.
        for base in bases {
            let Node::Map(base) = base else {
                return Err(self.mistake("`<<` takes a mapping, or a list of them"));
            };
            for (key, value) in base {
                map.entry(key).or_insert(value);
            }
        }
        Ok(Node::Map(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_stay_as_typed() {
        for text in ["0123", "1234567890123456789012", "1e3", "1.10", "no", "0x1F"] {
            let document = parse(&format!("key: {text}")).unwrap();
            assert_eq!(document.get("key").as_text(), Some(text));
        }
        assert_eq!(parse("key:").unwrap().get("key"), &Node::Null);
        assert_eq!(parse("key: '~'").unwrap().get("key").as_text(), Some("~"));
    }

    #[test]
    fn a_written_key_wins_and_then_the_earlier_base() {
        let text = "a: &a {x: a, y: a}\nb: &b {x: b, y: b, z: b}\nc: {x: c, <<: [*a, *b]}";
        assert_eq!(parse(text).unwrap().get("c"), &parse("{x: c, y: a, z: b}").unwrap());
    }

    #[test]
    fn mistakes_have_their_line() {
        let mut swelling = "a0: &a0 [x, x]\n".to_owned();
        for n in 1..30 {
            swelling += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        }
        for (text, line, cause) in [
            ("a: 1\na: 2", 2, "`a` is repeated"),
            ("a: 1\nb: !secret", 2, "in quotes"),
            ("a:\n  b:\u{a0}c", 2, "no-break space"),
            ("a:\n\u{a0} b: c", 2, "no-break space"),
            ("# a: “b”\na: “b”", 2, "typographic quotes"),
            ("```yaml\na: b\n```", 1, "Markdown"),
            ("a: &a [*a]", 1, "its own anchor"),
            ("a: 1\n---\nb: 2", 3, "more than one document"),
            (&"- ".repeat(100), 1, "nested"),
            (&swelling, 14, "8 MiB"),
        ] {
            let mistake = parse(text).unwrap_err();
            assert!(mistake.cause.contains(cause), "{mistake:?}");
            assert_eq!(mistake.line, line, "{cause}");
        }
    }
}
