//! Terraform's values, and the gaps that stand for values which import cannot compute.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::rc::Rc;

use serde_json::Value as Json;

/// Stands in a [`Gap::Draft`] for each part that is missing. It is of Unicode's private use, and plain text to YAML.
pub const HOLE: char = '\u{e000}';

pub type Map = BTreeMap<String, Value>;
pub type Known<T> = Result<T, Gap>;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Number(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    /// Sorted, and each item is its own key.
    Set(Rc<[Value]>),
    Map(Rc<Map>),
    /// Text that can be compared, and never read.
    Secret(Rc<str>),
    /// Text that remembers its file, as `cluster.yaml` names files where Terraform passes their contents.
    File(Rc<Document>),
    /// A value in base64. The modules ask for base64 only to decode it again.
    Encoded(Rc<Value>),
    Gap(Gap),
}

#[derive(Debug, PartialEq)]
pub struct Document {
    pub path: Rc<str>,
    pub text: Known<Rc<str>>,
    /// What each `${name}` in it stands for.
    pub values: Map,
}

/// Why there is no value. A gap names variables and files, and never quotes their contents.
#[derive(Debug, Clone, PartialEq)]
pub enum Gap {
    /// Terraform would know it.
    Unknown(Rc<str>),
    /// Terraform would fail too, so `try` goes on to its next argument.
    Error(Rc<str>),
    /// An output of the module of this name.
    Output(Rc<str>),
    /// Text with a [`HOLE`] in it. If it is YAML, its other keys can still be read.
    Draft { text: Rc<str>, cause: Rc<Gap> },
}

impl Gap {
    pub fn unknown(why: impl Display) -> Self {
        Self::Unknown(why.to_string().into())
    }

    pub fn error(why: impl Display) -> Self {
        Self::Error(why.to_string().into())
    }

    pub fn secret() -> Self {
        Self::unknown("it holds a secret, which import never prints")
    }

    /// Reduces a draft to its cause. For a value that is computed from the draft, and so no longer has its text.
    pub fn without_draft(self) -> Self {
        match self {
            Self::Draft { cause, .. } => Self::clone(&cause),
            other => other,
        }
    }
}

impl Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(why) | Self::Error(why) => f.write_str(why),
            Self::Output(module) => write!(f, "only Terraform knows the outputs of module.{module}"),
            Self::Draft { cause, .. } => cause.fmt(f),
        }
    }
}

impl Value {
    pub fn known(self) -> Known<Self> {
        match self {
            Self::Gap(gap) => Err(gap),
            value => Ok(value),
        }
    }

    pub fn set(items: impl IntoIterator<Item = Self>) -> Known<Self> {
        let keyed = items.into_iter().map(|item| Ok((item.identity()?, item))).collect::<Known<Map>>()?;
        let mut items: Vec<_> = keyed.into_values().collect();
        if items.iter().all(|item| matches!(item, Self::Number(_))) {
            items.sort_by(|a, b| a.number().unwrap_or_default().total_cmp(&b.number().unwrap_or_default()));
        }
        Ok(Self::Set(items.into()))
    }

    /// Null or `""`, which the modules use alike for an input that is left out.
    pub fn is_unset(&self) -> bool {
        matches!(self, Self::Null) || matches!(self, Self::Text(text) if text.is_empty())
    }

    pub fn text(&self) -> Known<Rc<str>> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(file) => file.text.clone(),
            Self::Bool(flag) => Ok(flag.to_string().into()),
            Self::Number(number) => Ok(number.to_string().into()),
            other => Err(other.is_not("text")),
        }
    }

    pub fn number(&self) -> Known<f64> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Text(text) => text.parse().ok().filter(|it: &f64| it.is_finite()).ok_or(self.is_not("a number")),
            other => Err(other.is_not("a number")),
        }
    }

    pub fn index(&self) -> Known<usize> {
        self.number()?.to_string().parse().map_err(|_| Gap::error("expected a whole number from 0"))
    }

    pub fn flag(&self) -> Known<bool> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Text(text) => text.parse().map_err(|_| self.is_not("true or false")),
            other => Err(other.is_not("true or false")),
        }
    }

    pub fn list(&self) -> Known<&[Self]> {
        match self {
            Self::List(items) | Self::Set(items) => Ok(items),
            other => Err(other.is_not("a list")),
        }
    }

    pub fn map(&self) -> Known<&Map> {
        match self {
            Self::Map(map) => Ok(map),
            other => Err(other.is_not("a map")),
        }
    }

    /// The keys and values that `for` goes through.
    pub fn pairs(&self) -> Known<Vec<(Self, Self)>> {
        Ok(match self {
            Self::Map(map) => map.iter().map(|(key, value)| (key.as_str().into(), value.clone())).collect(),
            Self::Set(items) => items.iter().map(|item| (item.clone(), item.clone())).collect(),
            other => other.list()?.iter().enumerate().map(|(index, item)| (index.into(), item.clone())).collect(),
        })
    }

    pub fn get(&self, key: &Self) -> Known<Self> {
        let found = match self {
            Self::List(items) => items.get(key.index()?),
            other => other.map()?.get(&*key.text().map_err(Gap::without_draft)?),
        };
        found.ok_or_else(|| Gap::error("it asks a list or a map for an entry that is not there"))?.clone().known()
    }

    pub fn equals(&self, other: &Self) -> Known<bool> {
        let identity = |value: &Self| match value {
            Self::Secret(text) => Self::Text(text.clone()).identity(),
            value => value.identity(),
        };
        match (self, other) {
            (Self::Gap(gap), _) | (_, Self::Gap(gap)) => Err(gap.clone().without_draft()),
            (Self::Null, value) | (value, Self::Null) => Ok(*value == Self::Null),
            _ => Ok(identity(self)? == identity(other)?),
        }
    }

    /// A string that is the same for equal values, and that sorts texts in their own order.
    pub fn identity(&self) -> Known<String> {
        Ok(match self.json(&Err)? {
            Json::String(text) => format!("\"{text}"),
            other => other.to_string(),
        })
    }

    /// Converts the value to JSON, with what `fill` gives in place of each gap.
    pub fn json(&self, fill: &impl Fn(Gap) -> Known<Json>) -> Known<Json> {
        Ok(match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.to_string().parse::<i64>().map_or_else(|_| (*number).into(), Json::from),
            Self::List(items) | Self::Set(items) => items.iter().map(|item| item.json(fill)).collect::<Known<_>>()?,
            Self::Map(map) => map.iter().map(|(key, value)| Ok((key, value.json(fill)?))).collect::<Known<_>>()?,
            text => text.text().map(|text| Json::from(&*text)).or_else(|gap| fill(gap.without_draft()))?,
        })
    }

    /// Parses the text as YAML, which also covers JSON.
    pub fn decode(&self) -> Known<Self> {
        let (text, cause) = match self.text() {
            Ok(text) => (text, None),
            Err(Gap::Draft { text, cause }) => (text, Some(Gap::clone(&cause))),
            Err(gap) => return Err(gap),
        };
        // The parser's complaint may quote a secret.
        let json = serde_saphyr::from_str(&text);
        let json = json.map_err(|_| cause.clone().unwrap_or_else(|| Gap::error("it is not valid YAML")))?;
        Self::from_json(json, cause.as_ref()).known()
    }

    /// Converts JSON to a value. Text that has a [`HOLE`] in it becomes the gap `cause`.
    pub fn from_json(json: Json, cause: Option<&Gap>) -> Self {
        let has_hole = match &json {
            Json::String(text) => text.contains(HOLE),
            Json::Object(map) => map.keys().any(|key| key.contains(HOLE)),
            _ => false,
        };
        if let Some(cause) = cause.filter(|_| has_hole) {
            return Self::Gap(cause.clone());
        }
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => number.as_f64().map_or(Self::Null, Self::Number),
            Json::String(text) => text.into(),
            Json::Array(items) => items.into_iter().map(|item| Self::from_json(item, cause)).collect(),
            Json::Object(map) => map.into_iter().map(|(key, value)| (key, Self::from_json(value, cause))).collect(),
        }
    }

    fn is_not(&self, expected: &str) -> Gap {
        let found = match self {
            Self::Gap(gap) if expected == "text" => return gap.clone(),
            Self::Gap(gap) => return gap.clone().without_draft(),
            Self::Secret(_) => return Gap::secret(),
            Self::Encoded(_) => return Gap::unknown("it is in base64, which may hide a secret"),
            Self::Null => "null",
            Self::Bool(_) => "true or false",
            Self::Number(_) => "a number",
            Self::Text(_) | Self::File(_) => "text",
            Self::List(_) | Self::Set(_) => "a list",
            Self::Map(_) => "a map",
        };
        Gap::error(format!("expected {expected}, found {found}"))
    }
}

impl From<Known<Value>> for Value {
    fn from(known: Known<Value>) -> Self {
        known.unwrap_or_else(Self::Gap)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number as f64)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

impl FromIterator<(String, Value)> for Value {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(entries: I) -> Self {
        Self::Map(Rc::new(entries.into_iter().collect()))
    }
}
