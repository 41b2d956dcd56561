//! Settings that another program reads, such as a chart's values. No schema says what type they have.

use serde_json::{Map, Number, Value as Json};

use super::form::Form;
use super::reader::{Field, Read};
use super::yaml::Value;
use crate::problem::Problem;

pub type Tree = Map<String, Json>;

pub fn tree(field: &Field) -> Read<Tree> {
    Ok(field.map(|_, field| branch(field).map(Some))?.into_iter().collect())
}

/// A value is a number only where that loses nothing of its spelling: `0755` and `1.10` stay text.
pub fn branch(field: &Field) -> Read<Json> {
    field.admits(Form::Anything);
    let text = match &field.node.value {
        Value::Map(_) => return tree(field).map(Json::Object),
        Value::List(_) => return Ok(field.items().filter_map(|item| item.read(branch)).collect()),
        _ if field.node.is_null() => return Ok(Json::Null),
        Value::Scalar { text, quoted: true } => return Ok(text.as_str().into()),
        Value::Scalar { text, quoted: false } => text,
    };
    match text.to_lowercase().as_str() {
        "true" => Ok(true.into()),
        "false" => Ok(false.into()),
        // A chart's template would treat the text "no" as true.
        "yes" | "no" | "on" | "off" => Err(Problem::new(format!("`{text}` could be a boolean or a string"))
            .hint("write `true` or `false`, or put it in quotes")),
        _ => {
            let number = text.parse::<Number>().ok().filter(|number| number.to_string() == *text);
            Ok(number.map_or_else(|| text.as_str().into(), Json::Number))
        }
    }
}

/// The value at the end of these keys, which are joined by dots. It is null if there is none.
pub fn value_at<'a>(tree: &'a Tree, path: &str) -> &'a Json {
    let mut keys = path.split('.');
    let first = keys.next().and_then(|key| tree.get(key)).unwrap_or(&Json::Null);
    keys.fold(first, |value, key| &value[key])
}

/// Merges `over` into `base` as Helm does: maps merge, and any other value replaces the old one.
pub fn merged(base: Json, over: &Tree) -> Json {
    let Json::Object(mut base) = base else { return over.clone().into() };
    for (key, value) in over {
        let slot = base.entry(key).or_insert(Json::Null);
        *slot = value.as_object().map_or_else(|| value.clone(), |nested| merged(slot.take(), nested));
    }
    base.into()
}
