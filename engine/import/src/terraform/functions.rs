//! Terraform's functions on collections, numbers and addresses.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::rc::Rc;

use ipnet::Ipv4Net;
use itertools::Itertools;

use super::strings;
use super::value::{Gap, Known, Map, Value};

/// Terraform's own limit.
const MAX_RANGE: usize = 1024;
const MAX_PRODUCT: usize = 1 << 16;

pub fn call(name: &str, arguments: &[Value]) -> Known<Value> {
    // These functions pass a `Gap::Draft` on unchanged. All others reduce it to its cause.
    match (name, arguments) {
        ("try", _) => {
            let first = arguments.iter().find(|argument| !has_error(argument));
            first.or(arguments.last()).cloned().ok_or_else(|| Gap::error("try() has no argument"))
        }
        ("lookup", [map, key, default @ ..]) => match (map.map()?.get(&*strings::text(key)?), default) {
            (Some(value), _) | (None, [value]) => Ok(value.clone()),
            _ => map.get(key),
        },
        // A secret stays one: all that import prints may be committed.
        ("nonsensitive", [value]) => Ok(value.clone()),
        ("base64encode" | "base64gzip", [value]) => Ok(Value::Encoded(Rc::new(value.clone()))),
        ("yamlencode" | "jsonencode", [value]) => strings::encode(name, value),
        _ => compute(name, arguments).map_err(Gap::without_draft),
    }
}

pub fn has_error(value: &Value) -> bool {
    match value {
        Value::Gap(gap) => matches!(gap, Gap::Error(_)),
        Value::List(items) | Value::Set(items) => items.iter().any(has_error),
        Value::Map(map) => map.values().any(has_error),
        _ => false,
    }
}

/// Converts a list's items to one type, as Terraform does: if any item is text, numbers and booleans become text.
fn of_one_type(list: &Value) -> Known<Vec<Value>> {
    let has_text = list.list()?.iter().any(|item| matches!(item, Value::Text(_)));
    let convert = |item: &Value| match item {
        Value::Number(_) | Value::Bool(_) if has_text => item.text().map(Value::Text),
        _ => Ok(item.clone()),
    };
    list.list()?.iter().map(convert).collect()
}

fn compute(name: &str, arguments: &[Value]) -> Known<Value> {
    let numbers = |values: &[Value]| values.iter().map(Value::number).collect::<Known<Vec<_>>>();
    let lists = || arguments.iter().map(Value::list).collect::<Known<Vec<_>>>();
    let flags = |list: &Value| list.list()?.iter().map(Value::flag).collect::<Known<Vec<_>>>();
    let nothing = || Gap::error(format!("{name}() finds nothing to give"));
    Ok(match (name, arguments) {
        ("can", [value]) if has_error(value) => false.into(),
        ("can", [value]) => value.clone().known().map(|_| true.into())?,
        ("tostring" | "tonumber" | "tobool" | "tolist" | "toset" | "tomap", [Value::Null]) => Value::Null,
        ("tostring", [value]) => Value::Text(value.text()?),
        ("tonumber", [value]) => Value::Number(value.number()?),
        ("tobool", [value]) => value.flag()?.into(),
        ("tolist", [list]) => of_one_type(list)?.into_iter().collect(),
        ("toset", [list]) => Value::set(of_one_type(list)?)?,
        ("tomap", [map]) => map.map().map(|_| map.clone())?,

        ("length", [Value::Map(map)]) => map.len().into(),
        ("length", [Value::List(items) | Value::Set(items)]) => items.len().into(),
        ("length", [text]) => text.text()?.chars().count().into(),
        ("coalesce", _) => arguments.iter().find(|value| !value.is_unset()).ok_or_else(nothing)?.clone(),
        ("coalescelist", _) => {
            let first = arguments.iter().find(|list| **list != Value::Null && !list.list().is_ok_and(<[_]>::is_empty));
            first.ok_or_else(nothing)?.clone()
        }
        ("compact", [list]) => list.list()?.iter().filter(|item| !item.is_unset()).cloned().collect(),
        ("concat", _) => lists()?.concat().into_iter().collect(),
        ("contains", [list, sought]) => identities(list.list()?)?.contains(&sought.identity()?).into(),
        ("index", [list, sought]) => {
            let sought = sought.identity()?;
            identities(list.list()?)?.iter().position(|item| *item == sought).ok_or_else(nothing)?.into()
        }
        ("distinct", [list]) => {
            let items = of_one_type(list)?;
            let items = identities(&items)?.into_iter().zip(items);
            items.unique_by(|(identity, _)| identity.clone()).map(|(_, item)| item).collect()
        }
        ("element", [list, index]) => {
            let index = (index.number()? as i64).checked_rem_euclid(list.list()?.len() as i64);
            list.list()?[index.ok_or_else(nothing)? as usize].clone()
        }
        ("chunklist", [list, size]) if size.index()? > 0 => {
            list.list()?.chunks(size.index()?).map(|chunk| chunk.iter().cloned().collect::<Value>()).collect()
        }
        ("flatten", [list]) => flatten(list.list()?).into_iter().collect(),
        ("one", [list]) => list.list()?.iter().at_most_one().map_err(|_| nothing())?.cloned().unwrap_or(Value::Null),
        ("reverse", [list]) => list.list()?.iter().rev().cloned().collect(),
        ("slice", [list, from, to]) => {
            list.list()?.get(from.index()?..to.index()?).ok_or_else(nothing)?.iter().cloned().collect()
        }
        ("sort", [list]) => strings::texts(list)?.into_iter().sorted().map(Value::Text).collect(),
        ("range", _) => range(&numbers(arguments)?)?,
        ("setunion", _) => Value::set(lists()?.concat())?,
        ("setsubtract", [all, unwanted]) => {
            let unwanted: HashSet<_> = identities(unwanted.list()?)?.into_iter().collect();
            let items = identities(all.list()?)?.into_iter().zip(all.list()?);
            Value::set(items.filter(|(identity, _)| !unwanted.contains(identity)).map(|(_, item)| item.clone()))?
        }
        ("setproduct", _) => {
            let lists = lists()?;
            if lists.iter().fold(lists.len(), |size, list| size.saturating_mul(list.len())) > MAX_PRODUCT {
                return Err(Gap::unknown(format!("setproduct() makes more than {MAX_PRODUCT} values")));
            }
            lists.into_iter().multi_cartesian_product().map(|row| row.into_iter().cloned().collect::<Value>()).collect()
        }
        ("alltrue", [list]) => (!flags(list)?.contains(&false)).into(),
        ("anytrue", [list]) => flags(list)?.contains(&true).into(),

        ("keys", [map]) => map.map()?.keys().map(|key| Value::from(key.as_str())).collect(),
        ("values", [map]) => map.map()?.values().cloned().collect(),
        ("merge", _) => {
            let maps = arguments.iter().filter(|map| **map != Value::Null).map(Value::map);
            maps.collect::<Known<Vec<_>>>()?.into_iter().flat_map(Map::clone).collect()
        }
        ("zipmap", [keys, values]) if keys.list()?.len() == values.list()?.len() => {
            strings::texts(keys)?.iter().map(ToString::to_string).zip(values.list()?.iter().cloned()).collect()
        }

        ("min", _) => Value::Number(numbers(arguments)?.into_iter().reduce(f64::min).ok_or_else(nothing)?),
        ("max", _) => Value::Number(numbers(arguments)?.into_iter().reduce(f64::max).ok_or_else(nothing)?),
        ("sum", [list]) => Value::Number(numbers(list.list()?)?.into_iter().sum()),
        ("abs", [number]) => Value::Number(number.number()?.abs()),
        ("ceil", [number]) => Value::Number(number.number()?.ceil()),
        ("floor", [number]) => Value::Number(number.number()?.floor()),

        ("cidrnetmask", [range]) => network(range)?.netmask().to_string().into(),
        ("cidrhost", [range, number]) => {
            let (range, number) = (network(range)?, number.number()? as i64);
            let size = 1_i64 << (32 - range.prefix_len());
            let offset = Some(if number < 0 { number + size } else { number }).filter(|it| (0..size).contains(it));
            address(range, offset.ok_or_else(nothing)? as u64).ok_or_else(nothing)?.to_string().into()
        }
        ("cidrsubnet", [range, bits, number]) => {
            let (range, bits, number) = (network(range)?, bits.index()?, number.index()? as u64);
            let spare = (32 - usize::from(range.prefix_len())).checked_sub(bits).filter(|_| number >> bits == 0);
            let spare = spare.ok_or_else(nothing)?;
            format!("{}/{}", address(range, number << spare).ok_or_else(nothing)?, 32 - spare).into()
        }
        _ => strings::call(name, arguments)?,
    })
}

fn identities(items: &[Value]) -> Known<Vec<String>> {
    items.iter().map(Value::identity).collect()
}

/// An unknown item may itself be a list. It stays one item, and so becomes one placeholder.
fn flatten(items: &[Value]) -> Vec<Value> {
    items.iter().flat_map(|item| item.list().map_or_else(|_| vec![item.clone()], flatten)).collect()
}

fn range(arguments: &[f64]) -> Known<Value> {
    let (start, end, step) = match *arguments {
        [end] => (0.0, end, end.signum()),
        [start, end] => (start, end, (end - start).signum()),
        [start, end, step] => (start, end, step),
        _ => return Err(Gap::error("range() takes one to three numbers")),
    };
    let length = ((end - start) / step).ceil();
    if !(0.0..=MAX_RANGE as f64).contains(&length) {
        return Err(Gap::error(format!("range() must reach its end within {MAX_RANGE} values")));
    }
    Ok((0..length as usize).map(|index| Value::Number(start + step * index as f64)).collect())
}

fn network(range: &Value) -> Known<Ipv4Net> {
    match range.text()? {
        text if text.contains(':') => Err(Gap::unknown("import computes no IPv6 addresses")),
        text => text.parse().map_err(|_| Gap::error("expected a range such as 192.0.2.0/24")),
    }
}

fn address(range: Ipv4Net, offset: u64) -> Option<Ipv4Addr> {
    u32::try_from(u64::from(range.network().to_bits()) + offset).ok().map(Ipv4Addr::from_bits)
}
