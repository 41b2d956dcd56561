//! What the shell's own commands do to its variables. No other command can change one.

use super::variables::{Change, Value, is_name_part};
use super::words::Word;

const UNWRITTEN_NAME: Change = Change::Anything("a command that computes a variable's name");

/// The variable that `NAME=value`, `NAME+=value` or `NAME[index]=value` sets, and its value.
pub fn assignment(word: &Word) -> Option<(String, Value)> {
    let (name, rest) = split_name(&word.text)?;
    if rest.starts_with('=') {
        return Some((name.to_owned(), word.value_from(name.len() + 1)));
    }
    (rest.starts_with("+=") || (rest.starts_with('[') && rest.contains('='))).then(|| (name.into(), Value::Computed))
}

/// Whether a word at the start of a command is an assignment. Its name must have no quotes.
pub fn is_assignment(word: &Word) -> bool {
    split_name(word.written).is_some_and(|(_, rest)| rest.starts_with(['=', '+', '['])) && assignment(word).is_some()
}

/// The variable in `[ -z "$NAME" ]`.
pub fn tested_for_emptiness<'a>(words: &[Word<'a>]) -> Option<&'a str> {
    let written: Vec<&str> = words.iter().map(|word| word.written).collect();
    let (["[", "-z", operand, "]"] | ["[[", "-z", operand, "]]"] | ["test", "-z", operand]) = *written else {
        return None;
    };
    Some(operand.trim_matches('"').strip_prefix('$')?.trim_matches(['{', '}', ':', '-']))
}

/// The changes that a command makes, each with its line.
pub fn changes(command: &Word, arguments: &[Word]) -> Vec<(Change, usize)> {
    let has = |option| arguments.iter().any(|word| word.text == option);
    let only = |change| vec![(change, command.line)];
    match command.text.as_str() {
        // A command with a slash in its name is a program.
        text if command.computed && !text.contains('/') => only(Change::Anything("a command with a computed name")),
        "source" | "." => only(Change::Anything("a command that reads another file")),
        "eval" => only(Change::Anything("`eval`")),
        "export" | "declare" | "typeset" | "readonly" | "local" => declare(&command.text, arguments),
        "unset" if !has("-f") => operands(arguments).map(|word| (unset(word), word.line)).collect(),
        "read" | "let" | "getopts" | "mapfile" | "readarray" => fill(arguments),
        "printf" if has("-v") => fill(arguments.get(1..2).unwrap_or_default()),
        "set" => {
            let turns = |sign| {
                let is_short = |word: &Word| word.text.starts_with(sign) && word.text.contains('a');
                arguments.iter().any(is_short) || (has("allexport") && arguments[0].text.starts_with(sign))
            };
            if turns('-') || turns('+') { only(Change::ExportAll(turns('-'))) } else { Vec::new() }
        }
        _ => Vec::new(),
    }
}

fn declare(command: &str, arguments: &[Word]) -> Vec<(Change, usize)> {
    let options: String = arguments.iter().filter(|word| is_option(word)).map(|word| word.text.as_str()).collect();
    if options.contains(['f', 'F', 'p']) {
        return Vec::new();
    }
    // Other options make an array or a number of a variable, or change its case.
    let alters = options.contains(|option| !"-xrg".contains(option));
    let mut changes = Vec::new();
    for word in operands(arguments) {
        let mut add = |change| changes.push((change, word.line));
        if options.contains(['n', '+']) {
            add(Change::Anything("a command that takes back an export, or links two variables"));
        } else if has_unwritten_name(word) {
            add(UNWRITTEN_NAME);
        } else if let Some((name, _)) = split_name(&word.text) {
            if let Some((name, value)) = assignment(word) {
                add(Change::Set(name, if alters { Value::Computed } else { value }));
            }
            if command == "export" || options.contains('x') {
                add(Change::Export(name.to_owned()));
            }
            if command == "readonly" || options.contains('r') {
                add(Change::Freeze(name.to_owned()));
            }
            if alters {
                add(Change::Unsettle(name.to_owned()));
            }
        }
    }
    changes
}

fn unset(word: &Word) -> Change {
    if has_unwritten_name(word) { Change::UnsetAny } else { Change::Unset(word.text.clone()) }
}

/// For a command that fills the variables that it names. The last argument is always one, and an earlier one may be a
/// prompt.
fn fill(arguments: &[Word]) -> Vec<(Change, usize)> {
    if let Some(last) = arguments.last().filter(|word| has_unwritten_name(word) && !word.text.contains(' ')) {
        return vec![(UNWRITTEN_NAME, last.line)];
    }
    let filled = |word: &Word| {
        let (name, _) = split_name(&word.text).filter(|(_, rest)| !rest.contains([' ', ':']))?;
        Some((Change::Set(name.to_owned(), Value::Computed), word.line))
    };
    arguments.iter().filter_map(filled).collect()
}

fn is_option(word: &Word) -> bool {
    word.text.starts_with(['-', '+'])
}

fn operands<'a, 'b>(arguments: &'a [Word<'b>]) -> impl Iterator<Item = &'a Word<'b>> {
    arguments.iter().filter(|word| !is_option(word))
}

fn has_unwritten_name(word: &Word) -> bool {
    word.written.split('=').next().is_some_and(|name| name.contains(['$', '`', '{']))
}

/// The name that a text starts with, and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(|it| !is_name_part(it)).unwrap_or(text.len()));
    (!name.is_empty()).then_some((name, rest))
}
