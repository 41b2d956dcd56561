//! Validates requests and replies against Proxmox's description of its API, which is in its own schema dialect.

use std::sync::LazyLock;

use boon::{Compiler, Schemas};
use serde_json::{Map, Value, json};

use super::call::Call;
use crate::doubles::vendor;
use crate::json::Fields;

pub struct Description(Value);

impl Description {
    pub fn get() -> Option<&'static Self> {
        static VENDORS: LazyLock<Option<Description>> =
            LazyLock::new(|| vendor::description("proxmox-api.json").map(Description));
        VENDORS.as_ref()
    }

    /// `data` is the body of a successful reply. The description does not cover failures.
    pub fn flaws(&self, method: &str, call: &Call, data: Option<&Value>) -> Vec<String> {
        let mut paths = self.0["paths"].as_object().unwrap().iter();
        let found =
            paths.find_map(|(template, methods)| Some((variables(template, &call.path)?, methods.get(method)?)));
        let Some((mut parameters, operation)) = found else { return vec!["it is not described".into()] };
        parameters.extend(call.parameters.iter().map(|(name, text)| (name.clone(), text.as_str().into())));

        let mut flaws = Vec::new();
        check("request", &parameters.into(), &operation["parameters"], &mut flaws);
        data.into_iter().for_each(|data| check("reply", data, &operation["returns"], &mut flaws));
        flaws
    }
}

fn variables(template: &str, path: &[String]) -> Option<Map<String, Value>> {
    let (parts, mut variables) = (template.split('/').skip(1), Map::new());
    for (part, segment) in parts.clone().zip(path) {
        match part.strip_prefix('{') {
            Some(name) => _ = variables.insert(name.trim_end_matches('}').into(), segment.as_str().into()),
            None if part == segment => {}
            None => return None,
        }
    }
    (parts.count() == path.len()).then_some(variables)
}

/// Perl does not distinguish a number from its string, and neither does the description.
fn check(place: &str, value: &Value, schema: &Value, flaws: &mut Vec<String>) {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let bound = |name: &str| schema[name].as_f64().or_else(|| schema.text(name).parse().ok());
    let is_in_bounds =
        |it: f64| bound("minimum").is_none_or(|min| min <= it) && bound("maximum").is_none_or(|max| it <= max);
    let is_right = match (schema.text("type"), value) {
        ("null", _) | (_, Value::Null) => value.is_null() && (schema["type"] == "null" || schema["optional"] == 1),
        ("object" | "", Value::Object(fields)) => return check_fields(place, fields, schema, flaws),
        ("array", Value::Array(items)) => {
            return items.iter().for_each(|item| check(place, item, &schema["items"], flaws));
        }
        ("boolean", _) => text == "0" || text == "1",
        ("integer", _) => text.parse::<i64>().is_ok_and(|number| is_in_bounds(number as f64)),
        ("number", _) => text.parse().is_ok_and(is_in_bounds),
        ("string", Value::String(_)) => {
            if let Some(format) = schema["format"].as_object() {
                check_fields(place, &properties(&text, format), &json!({ "properties": format }), flaws);
            }
            schema["enum"].as_array().is_none_or(|choices| choices.contains(value))
                && bound("maxLength").is_none_or(|most| text.len() as f64 <= most)
                && schema["pattern"].as_str().is_none_or(|pattern| matches(pattern, value))
        }
        _ => false,
    };
    flaws.extend((!is_right).then(|| format!("{place} is {value}")));
}

/// A reply may hold more than is described, but a stand-in has no reason to.
fn check_fields(place: &str, fields: &Map<String, Value>, schema: &Value, flaws: &mut Vec<String>) {
    let Some(described) = schema["properties"].as_object() else {
        let is_closed = schema["additionalProperties"] == 0;
        return flaws
            .extend(fields.keys().filter(|_| is_closed).map(|name| format!("{place}.{name} is not described")));
    };
    for (name, value) in fields {
        let numbered = format!("{}[n]", name.trim_end_matches(char::is_numeric));
        let Some(field) = described.get(name).or(described.get(&numbered)) else {
            flaws.push(format!("{place}.{name} is not described"));
            continue;
        };
        check(&format!("{place}.{name}"), value, field, flaws);
        let companion = field["requires"].as_str().filter(|other| !fields.contains_key(*other));
        flaws.extend(companion.map(|other| format!("{place}.{name} comes without {other}")));
    }
    let required = described.iter().filter(|(_, field)| field["optional"] != 1 && field.get("alias").is_none());
    flaws.extend(
        required.filter(|(name, _)| !fields.contains_key(*name)).map(|(name, _)| format!("{place} lacks {name}")),
    );
}

/// The properties in a string such as `virtio=MAC,bridge=vmbr0`.
fn properties(text: &str, format: &Map<String, Value>) -> Map<String, Value> {
    let default = format.iter().find(|(_, field)| field["default_key"] == 1).map_or("", |(name, _)| name);
    let mut properties = Map::new();
    for pair in text.split(',') {
        let (name, value) = pair.split_once('=').unwrap_or((default, pair));
        let field = format.get(name).unwrap_or(&Value::Null);
        properties.extend(field["keyAlias"].as_str().map(|key| (key.into(), name.into())));
        properties.insert(field["alias"].as_str().unwrap_or(name).into(), value.into());
    }
    properties
}

fn matches(pattern: &str, value: &Value) -> bool {
    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    compiler
        .add_resource("urn:pattern", json!({ "pattern": format!("^(?:{})$", pattern.replace("(?^", "(?")) }))
        .unwrap();
    let index = compiler.compile("urn:pattern", &mut schemas).unwrap();
    schemas.validate(value, index).is_ok()
}

#[test]
fn the_description_catches_what_breaks_it() {
    let Some(description) = Description::get() else { return };
    let flaws = |line: &str, (name, text): (&str, &str), data: Value| {
        let (method, path) = line.split_once(" /").unwrap();
        let (path, parameters) = (path.split('/').map(Into::into).collect(), [(name.into(), text.into())].into());
        description.flaws(method, &Call { path, parameters, ..Call::default() }, Some(&data)).join("; ")
    };
    let config = "PUT /nodes/a/qemu/100/config";
    assert_eq!(flaws(config, ("net0", "virtio=02:00:00:00:00:01,tag=7"), Value::Null), "");
    assert_eq!(flaws(config, ("net0", "virtio,tag=5000"), Value::Null), "request.net0.tag is \"5000\"");
    assert_eq!(flaws(config, ("core", "2"), json!("UPID")), "request.core is not described; reply is \"UPID\"");
    assert_eq!(flaws(config, ("serial0", "tty"), Value::Null), "request.serial0 is \"tty\"");
    assert_eq!(
        flaws("GET /pools", ("type", "qemu"), json!([{}])),
        "request.type comes without poolid; reply lacks poolid"
    );
    assert_eq!(flaws("GET /servers", ("a", "b"), Value::Null), "it is not described");
}
