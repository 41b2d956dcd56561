//! YAML as a tree that keeps each value's position and spelling. Nothing here decides that `yes` is
//! a boolean or `0600` a number: only the reader of a key knows which type it wants.
//!
//! rke2w reads `cluster.yaml` and manifests with it, and the OpenStack provider reads `clouds.yaml`.

pub mod pasted;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput, StructureStyle};
use indexmap::IndexMap;

const MAX_DEPTH: usize = 128;
/// The most keys and values in a settings file. Each takes a hundred times as much memory as its shortest text.
pub const MAX_IN_SETTINGS: usize = 50_000;
/// The most keys and values in a manifest, with room for an operator's bundle of CRDs.
pub const MAX_IN_MANIFEST: usize = 250_000;
/// The most bytes that aliases may add to a file. Each use of an alias is read again.
const MAX_ALIASED_BYTES: usize = 4 << 20;
/// The bytes counted for each value in addition to its text, so that empty values count too.
const BYTES_PER_VALUE: usize = 16;

/// A line and a column, both counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

pub struct Node {
    pub at: Position,
    pub value: Value,
    bytes: usize,
    /// The depth of nesting, with aliases expanded.
    height: usize,
}

pub enum Value {
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Vec<Rc<Node>>),
    /// A map, with its merge keys (`<<`) resolved.
    Map(IndexMap<String, Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key_at: Position,
    pub node: Rc<Node>,
}

impl Node {
    fn new(at: Position, value: Value) -> Rc<Self> {
        let (own, children): (usize, Vec<&Rc<Self>>) = match &value {
            Value::Scalar { text, .. } => (text.len(), Vec::new()),
            Value::List(items) => (0, items.iter().collect()),
            Value::Map(map) => (map.keys().map(String::len).sum(), map.values().map(|entry| &entry.node).collect()),
        };
        let bytes = BYTES_PER_VALUE + own + children.iter().map(|child| child.bytes).sum::<usize>();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        Rc::new(Self { at, value, bytes, height })
    }

    /// The size of the value, with aliases expanded.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn entries(&self) -> Option<&IndexMap<String, Entry>> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, quoted: false } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Whether the value is null, or a string that holds at most whitespace.
    pub fn is_blank(&self) -> bool {
        self.is_null() || matches!(&self.value, Value::Scalar { text, .. } if text.trim().is_empty())
    }
}

/// Everything in one file.
#[derive(Default)]
pub struct Stream {
    /// The documents, without the empty ones.
    pub documents: Vec<Rc<Node>>,
    /// The position of each key and value, including those that ended up in no document.
    pub scalars: Vec<Range<Position>>,
    /// The mistakes that did not stop the parser.
    pub mistakes: Vec<Mistake>,
}

#[derive(Debug)]
pub struct Mistake {
    pub at: Position,
    /// What is wrong. It quotes no value, because any value may be a secret.
    pub cause: String,
    /// The next step.
    pub hint: String,
    /// A map has this key twice. The tree has the later value, as Kubernetes would.
    pub is_repeated_key: bool,
}

impl Mistake {
    pub fn new(at: Position, cause: impl std::fmt::Display, hint: &str) -> Self {
        Self { at, cause: cause.to_string(), hint: hint.to_owned(), is_repeated_key: false }
    }
}

pub fn parse(text: &str, max_values: usize) -> Result<Stream, Mistake> {
    let events = Parser::new_from_str(text);
    let mut builder = Builder {
        events,
        text,
        rest: text,
        anchors: HashMap::new(),
        values: 0,
        max_values,
        aliased_bytes: 0,
        stream: Stream::default(),
    };
    while let Some(document) = builder.node(0)? {
        if !document.is_null() {
            builder.stream.documents.push(document);
        }
    }
    Ok(builder.stream)
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    text: &'a str,
    /// The text that follows the opening event of the latest value.
    rest: &'a str,
    anchors: HashMap<usize, Rc<Node>>,
    values: usize,
    max_values: usize,
    aliased_bytes: usize,
    stream: Stream,
}

impl<'a> Builder<'a> {
    /// The next value, or `None` at the end of the enclosing list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node>>, Mistake> {
        let Some((event, span)) = self.opening_event()? else { return Ok(None) };
        let at = Position::from(span.start);
        check_depth(at, depth)?;
        self.values += 1;
        if self.values > self.max_values {
            let message = format!("the file has more than {} keys and values", self.max_values);
            return Err(Mistake::new(at, message, "move some of them to another file"));
        }
        self.rest = span.end.byte_offset().and_then(|end| self.text.get(end..)).unwrap_or_default();
        if event.tag().is_some_and(|tag| tag.suffix() == "binary") {
            let hint = "remove the tag and keep the base64; a file of cloud-init then needs `encoding: b64`, or \
                        `gz+b64` in place of `gzip`";
            self.note(at, "the YAML tag `!!binary` is not supported", hint);
        } else if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            self.note(at, "YAML tags such as `!name` are not supported", "quote a value that starts with `!`");
        }
        let value = match &event {
            Event::Alias { anchor_id, .. } => return self.alias(*anchor_id, at, depth).map(Some),
            Event::Scalar { value, style, tag, .. } => {
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                // The parser spells a missing value `~`.
                let text = if !quoted && value == "~" { "" } else { value };
                if !matches!(text, "" | "<<") {
                    self.stream.scalars.push(at..span.end.into());
                }
                Value::Scalar { text: text.to_owned(), quoted }
            }
            Event::MappingStart { style, .. } => self.map(*style, depth + 1)?,
            _ => Value::List(std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?),
        };
        let node = Node::new(at, value);
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, Rc::clone(&node));
        }
        Ok(Some(node))
    }

    fn opening_event(&mut self) -> Result<Option<(Event<'a>, Span)>, Mistake> {
        for event in &mut self.events {
            let (event, span) = event.map_err(|error| {
                let hint = "check the indentation here and just above, use spaces and not tabs, \
                            and quote text that holds `: ` or starts with a symbol";
                let at = Position::from(*error.marker());
                let pasted = pasted::first_mistake(self.text).filter(|pasted| pasted.at.line <= at.line);
                pasted.unwrap_or_else(|| Mistake::new(at, format!("not valid YAML: {}", error.info()), hint))
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ if event.is_node() => return Ok(Some((event, span))),
                _ => {}
            }
        }
        Ok(None)
    }

    fn alias(&mut self, anchor: usize, at: Position, depth: usize) -> Result<Rc<Node>, Mistake> {
        let node = self.anchors.get(&anchor).ok_or_else(|| {
            Mistake::new(at, "this alias is inside the value that it refers to", "move it out of that value")
        })?;
        check_depth(at, depth + node.height - 1)?;
        self.aliased_bytes += node.bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let message = format!("aliases expand to more than {} MiB", MAX_ALIASED_BYTES >> 20);
            return Err(Mistake::new(at, message, "use fewer aliases inside anchored values"));
        }
        Ok(Rc::clone(node))
    }

    fn map(&mut self, style: StructureStyle, depth: usize) -> Result<Value, Mistake> {
        let mut map = IndexMap::<String, Entry>::new();
        let mut merged = Vec::new();
        while let Some(key) = self.node(depth)? {
            let after_key = self.rest;
            let Some(node) = self.node(depth)? else { break };
            let Value::Scalar { text, quoted } = &key.value else {
                self.note(key.at, "a key must be text", "quote it; templates such as `{{ name }}` are not expanded");
                continue;
            };
            if text == "<<" && !quoted {
                merged.extend(self.merge(key.at, &node));
            } else if let Some(first) = map.get_mut(text) {
                let message = format!("this key is already set on line {}", first.key_at.line);
                let mistake = Mistake::new(key.at, message, "keep one of the two");
                self.stream.mistakes.push(Mistake { is_repeated_key: true, ..mistake });
                first.node = node;
            } else if style == StructureStyle::Flow && node.is_null() && !after_key.trim_start().starts_with(':') {
                let hint = "put a space after each colon, and quote text that holds a comma";
                self.note(key.at, "this entry between `{` and `}` has no value", hint);
            } else {
                map.insert(text.clone(), Entry { key_at: key.at, node });
            }
        }
        for (key, entry) in merged {
            map.entry(key).or_insert(entry);
        }
        Ok(Value::Map(map))
    }

    /// The entries that `<<` merges in. If two have the same key, the earlier one wins.
    fn merge(&mut self, at: Position, node: &Rc<Node>) -> Vec<(String, Entry)> {
        let sources = match &node.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(node),
        };
        let mut entries = Vec::new();
        for source in sources {
            match &source.value {
                Value::Map(map) => entries.extend(map.clone()),
                _ => self.note(at, "`<<` can only merge keys with values", "write `<<: *name`, for an anchor on a map"),
            }
        }
        entries
    }

    fn note(&mut self, at: Position, message: &str, hint: &str) {
        self.stream.mistakes.push(Mistake::new(at, message, hint));
    }
}

fn check_depth(at: Position, depth: usize) -> Result<(), Mistake> {
    if depth > MAX_DEPTH {
        let message = format!("values are nested more than {MAX_DEPTH} deep");
        return Err(Mistake::new(at, message, "check the brackets and the indentation"));
    }
    Ok(())
}
