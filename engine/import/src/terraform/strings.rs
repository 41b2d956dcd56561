//! Terraform's functions on text.

use std::cell::OnceCell;
use std::rc::Rc;

use itertools::Itertools;

use super::value::{Gap, HOLE, Known, Value};

/// The limit on a function's result, which can be far longer than its arguments.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub fn text(value: &Value) -> Known<Rc<str>> {
    value.text().map_err(Gap::without_draft)
}

pub fn texts(list: &Value) -> Known<Vec<Rc<str>>> {
    list.list()?.iter().map(text).collect()
}

pub fn call(name: &str, arguments: &[Value]) -> Known<Value> {
    Ok(match (name, arguments) {
        ("lower", [it]) => text(it)?.to_lowercase().into(),
        ("upper", [it]) => text(it)?.to_uppercase().into(),
        ("trimspace", [it]) => text(it)?.trim().into(),
        ("chomp", [it]) => text(it)?.trim_end_matches(['\r', '\n']).into(),
        ("trim", [it, cut]) => text(it)?.trim_matches(&*text(cut)?.chars().unique().collect_vec()).into(),
        ("trimprefix", [it, start]) => text(it)?.strip_prefix(&*text(start)?).map_or_else(|| it.clone(), Value::from),
        ("trimsuffix", [it, end]) => text(it)?.strip_suffix(&*text(end)?).map_or_else(|| it.clone(), Value::from),
        ("startswith", [it, start]) => text(it)?.starts_with(&*text(start)?).into(),
        ("endswith", [it, end]) => text(it)?.ends_with(&*text(end)?).into(),
        ("strcontains", [it, part]) => text(it)?.contains(&*text(part)?).into(),
        ("basename", [path]) => text(path)?.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into(),
        // `cluster.yaml` takes `~`, and is meant for other computers too.
        ("pathexpand" | "abspath", [path]) => Value::Text(text(path)?),
        ("split", [separator, it]) => match (text(separator)?, text(it)?) {
            (_, it) if it.len() > MAX_TEXT_BYTES / 4 => return Err(too_long()),
            (separator, it) if separator.is_empty() => it.chars().map(|c| Value::from(c.to_string())).collect(),
            (separator, it) => it.split(&*separator).map(Value::from).collect(),
        },
        ("join", [separator, lists @ ..]) => {
            let (separator, items) = (text(separator)?, lists.iter().map(texts).collect::<Known<Vec<_>>>()?.concat());
            afford(items.len(), separator.len())?;
            items.join(&separator).into()
        }
        ("replace", [it, from, to]) => match text(from)? {
            from if from.len() > 1 && from.starts_with('/') && from.ends_with('/') => {
                return Err(Gap::unknown("import evaluates no regular expressions"));
            }
            from => replace(&text(it)?, &from, &text(to)?)?,
        },
        ("indent", [width, it]) => {
            afford(width.index()?, 1)?;
            replace(&text(it)?, "\n", &format!("\n{}", " ".repeat(width.index()?)))?
        }
        ("substr", [it, offset, length]) => {
            let (it, offset) = (text(it)?, offset.number()?);
            let start = if offset < 0.0 { it.chars().count() as f64 + offset } else { offset };
            let length = if length.number()? < 0.0 { usize::MAX } else { length.index()? };
            it.chars().skip(start as usize).take(length).collect::<String>().into()
        }
        ("format", [pattern, values @ ..]) => format(&text(pattern)?, values)?.into(),
        ("formatlist", [pattern, values @ ..]) => format_list(&text(pattern)?, values)?,
        _ => return Err(Gap::unknown(format!("import cannot evaluate this call of {name}()"))),
    })
}

/// What is unknown in `value` leaves a hole, so that the rest can be read back.
pub fn encode(function: &str, value: &Value) -> Known<Value> {
    let cause = OnceCell::new();
    let json = value.json(&|gap| {
        cause.get_or_init(|| gap);
        Ok(HOLE.to_string().into())
    })?;
    let text = match function {
        "yamlencode" => serde_saphyr::to_string(&json).map_err(Gap::unknown)?,
        _ => json.to_string(),
    };
    match cause.into_inner() {
        None => Ok(text.into()),
        Some(cause) => Err(Gap::Draft { text: text.into(), cause: cause.into() }),
    }
}

fn replace(text: &str, from: &str, to: &str) -> Known<Value> {
    afford(text.matches(from).count(), to.len()).map(|()| text.replace(from, to).into())
}

fn format(pattern: &str, values: &[Value]) -> Known<String> {
    let (mut out, mut rest, mut values) = (String::new(), pattern, values.iter());
    while let Some((before, after)) = rest.split_once('%') {
        out += before;
        let (flags, tail) =
            after.split_at(after.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(after.len()));
        let mut tail = tail.chars();
        let mut next = || values.next().ok_or_else(|| Gap::error("format() has too few arguments"));
        let piece = match tail.next() {
            Some('%') => "%".to_owned(),
            Some('s' | 'v' | 't') => text(next()?).map_err(|gap| Gap::unknown(&gap))?.to_string(),
            Some('d') => next()?.number()?.to_string(),
            Some('q') => serde_json::Value::from(&*text(next()?)?).to_string(),
            _ => return Err(Gap::unknown("import knows only %s, %d, %v, %t and %q in format()")),
        };
        let width = flags.trim_start_matches('-').parse::<u16>().map_or(0, usize::from);
        out += &match flags.chars().next() {
            Some('-') => format!("{piece:<width$}"),
            Some('0') if piece.starts_with('-') => format!("-{:0>1$}", &piece[1..], width.saturating_sub(1)),
            Some('0') => format!("{piece:0>width$}"),
            _ => format!("{piece:>width$}"),
        };
        afford(out.len(), 1)?;
        rest = tail.as_str();
    }
    Ok(out + rest)
}

fn format_list(pattern: &str, values: &[Value]) -> Known<Value> {
    values.iter().try_for_each(|value| value.clone().known().map(drop))?;
    let lengths = values.iter().filter_map(|value| Some(value.list().ok()?.len())).unique();
    let rows = lengths.at_most_one().map_err(|_| Gap::error("formatlist() has lists of different lengths"))?;
    let mut bytes = 0;
    let format_row = |row: usize| {
        let row = values.iter().map(|value| value.list().map_or(value, |list| &list[row]).clone()).collect_vec();
        let text = format(pattern, &row)?;
        bytes += text.len() + row.len();
        afford(bytes, 1).map(|()| Value::from(text))
    };
    (0..rows.unwrap_or(1)).map(format_row).collect()
}

fn afford(count: usize, bytes: usize) -> Known<()> {
    if count.saturating_mul(bytes) > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(()) }
}

fn too_long() -> Gap {
    Gap::unknown("a function's text is too long")
}
