//! Readers for the kinds of value that many keys share.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

use super::form::Form;
use super::reader::{Field, Read, list_of};
use super::yaml::Value;
use crate::cloud::{OptionValue, Options};
use crate::problem::Problem;

pub const FLAGS: [(&str, bool); 6] =
    [("true", true), ("yes", true), ("on", true), ("false", false), ("no", false), ("off", false)];
/// The suffixes of Kubernetes quantities, longest first.
const UNITS: [&str; 9] = ["Ki", "Mi", "Gi", "Ti", "m", "k", "M", "G", "T"];
const VOLUME_GIB: RangeInclusive<u32> = 1..=65_536;
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);

/// The problem that `text` is not `what`.
pub fn not_a(what: &str, text: &str) -> Problem {
    Problem::new(format!("`{text}` is not {what}"))
}

pub fn text(field: &Field) -> Read<String> {
    field.text().map(str::to_owned)
}

pub fn private_text(field: &Field) -> Read<String> {
    field.private_text().map(str::to_owned)
}

pub fn flag(field: &Field) -> Read<bool> {
    let text = field.text_of(Form::Flag)?;
    choose(text, &FLAGS).map_err(|_| not_a("true or false", text).hint("write `true` or `false`"))
}

/// One of a few words.
pub fn choice<T: Clone>(field: &Field, choices: &[(&'static str, T)]) -> Read<T> {
    choose(field.text_of(Form::Choice(choices.iter().map(|(word, _)| *word).collect()))?, choices)
}

pub fn choose<T: Clone>(text: &str, choices: &[(&str, T)]) -> Read<T> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
        let words = choices.iter().map(|(word, _)| *word).collect::<Vec<_>>();
        not_a("a choice here", text).hint(format!("write one of: {}", words.join(", ")))
    })
}

/// A reader for a whole number within `range`.
pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&Field) -> Read<T>
where
    T: FromStr + PartialOrd + Display + Copy + Into<i64>,
{
    move |field| {
        let text = field.text_of(Form::Number((*range.start()).into()..=(*range.end()).into()))?;
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            not_a(&format!("a whole number from {} to {}", range.start(), range.end()), text).hint("write digits only")
        })
    }
}

/// A volume's size. Clouds say GB and mean GiB, so the two are one unit here.
pub fn gibibytes(field: &Field) -> Read<u32> {
    let text = field.text()?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let factor = match text.strip_prefix(number).unwrap_or_default().to_lowercase().as_str() {
        "" | "g" | "gb" | "gi" | "gib" => Some(1),
        "t" | "tb" | "ti" | "tib" => Some(1024),
        _ => None,
    };
    let size = number.trim().parse::<u32>().ok().zip(factor).and_then(|(number, factor)| number.checked_mul(factor));
    size.filter(|size| VOLUME_GIB.contains(size)).ok_or_else(|| {
        not_a("a volume's size", text).hint(format!("write whole GiB from 1 to {}, such as `20`", VOLUME_GIB.end()))
    })
}

pub fn timeout(field: &Field) -> Read<Duration> {
    let text = field.text()?;
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.filter(|duration| TIMEOUTS.contains(duration)).ok_or_else(|| {
        not_a("a time from 1s to 24h", text).hint("write it with its unit, such as `90s`, `15m` or `1h30m`")
    })
}

pub fn is_go_duration(text: &str) -> bool {
    let mut units = text.split(|c: char| c.is_ascii_digit() || c == '.').filter(|unit| !unit.is_empty());
    text == "0"
        || (text.starts_with(|c: char| c.is_ascii_digit())
            && text.ends_with(char::is_alphabetic)
            && units.all(|unit| matches!(unit, "ns" | "us" | "ms" | "s" | "m" | "h")))
}

pub fn is_quantity(text: &str) -> bool {
    let number = UNITS.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text);
    number.chars().all(|c| c.is_ascii_digit() || c == '.') && number.parse::<f64>().is_ok()
}

/// The key of another program that `name` is, or is a misspelling of. Many real keys differ by one word, and a key of a
/// newer release must not be taken for a misspelling. So this is stricter than [`crate::problem::nearest`].
pub fn misspelling_of<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, tolerance) = (name.to_lowercase(), (name.len() / 4).min(2));
    let candidates = known.into_iter().filter(|known| known.len().abs_diff(name.len()) <= tolerance);
    let (distance, known) = candidates.map(|it| (strsim::osa_distance(&name, &it.to_lowercase()), it)).min()?;
    (distance <= tolerance).then_some(known)
}

/// Whether `text` is one part of a host's name, by RFC 1123, in lower case.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

pub fn name(field: &Field) -> Read<String> {
    let text = field.text()?;
    if !is_dns_label(text) {
        return Err(not_a("a valid name", text)
            .hint("use at most 63 lower-case letters, digits and hyphens, with no hyphen at either end"));
    }
    Ok(text.to_owned())
}

pub fn provider_options(field: &Field) -> Read<Options> {
    field.map(|_, field| (!field.node.is_null()).then(|| untyped(field)).transpose())
}

/// A value whose key has no known type. It is a flag or a number only where that loses nothing of
/// its spelling: `0600` and `yes` stay text.
pub fn untyped(field: &Field) -> Read<OptionValue> {
    field.admits(Form::Anything);
    let (text, quoted) = match &field.node.value {
        Value::Scalar { text, quoted } => (text, *quoted),
        Value::List(_) => return list_of(private_text)(field).map(OptionValue::Texts),
        Value::Map(_) => {
            return Err(Problem::new("nested keys are not supported here").hint("write a single value, or a list"));
        }
    };
    Ok(match (text.parse::<bool>(), text.parse::<i64>()) {
        (Ok(flag), _) if !quoted => OptionValue::Flag(flag),
        (_, Ok(number)) if !quoted && number.to_string() == *text => OptionValue::Number(number),
        _ => OptionValue::Text(text.clone()),
    })
}
