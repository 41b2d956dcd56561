//! Writes `docs/reference/cluster-yaml.md` from what the readers ask for.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::spec::reading::form::Form;
use crate::spec::reading::json_schema::description;
use crate::spec::reading::survey::Survey;

const INTRODUCTION: &str = "\
<!-- Generated from the code that reads the file: `UPDATE_EXPECT=1 cargo test reference`. -->
# The keys of cluster.yaml

[cluster.yaml](../guides/cluster-yaml.md) has the rules that span keys, the spellings of values, and the limits. `[]` marks the items of a
list, and `NAME` a key of your choice. A key is required only where its table is written.
";

/// Both roles have the same keys, so they are listed once.
const POOLS: &str = "servers[], agents[]";

fn takes(survey: &Survey, path: &str) -> Vec<String> {
    let words = survey.forms(path).flat_map(|form| match form {
        Form::Anything => vec!["anything".into()],
        Form::Text => vec!["text".into()],
        Form::Flag => vec!["flag".into()],
        Form::Number(range) => vec![format!("{} to {}", range.start(), range.end())],
        Form::Choice(words) => words.iter().map(|word| format!("`{word}`")).collect(),
        Form::List => vec![format!("list ({})", takes(survey, &format!("{path}[0]")).join(" or "))],
        Form::Map | Form::KnownKey(..) => vec!["map".into()],
        Form::Table { .. } => vec!["table".into()],
    });
    words.unique().collect()
}

fn is_required(survey: &Survey, path: &str) -> bool {
    let (table, key) = path.rsplit_once('.').unwrap_or(("", path));
    survey.forms(table).all(|form| !matches!(form, Form::Table { required, .. } if !required.contains(&key)))
}

/// Keys and placeholders stay as they are written.
fn escaped(text: &str) -> String {
    text.replace('<', "\\<").replace('*', "\\*").replace('$', "\\$")
}

#[test]
fn the_reference_has_every_key() {
    let (survey, mut sections) = (Survey::take(), BTreeMap::<String, BTreeMap<String, String>>::new());
    for path in survey.keys() {
        let shown = path.replace("[0]", "[]");
        let (section, key) = match shown.split_once('.') {
            Some(("servers[]" | "agents[]", key)) => (POOLS, key),
            other => other.unwrap_or(("", &shown)),
        };
        let required = if is_required(&survey, &path) { "**Required.** " } else { "" };
        let (takes, meaning) = (takes(&survey, &path).join(", "), escaped(description(&path).unwrap().1));
        let row = format!("| `{key}` | {takes} | {required}{meaning} |");
        sections.entry(section.into()).or_default().entry(key.into()).or_insert(row);
    }
    let sections = sections.iter().map(|(section, rows)| {
        let title = if section.is_empty() { "Top level".into() } else { format!("`{section}`") };
        format!("\n## {title}\n\n| Key | Takes | Meaning |\n|---|---|---|\n{}\n", rows.values().join("\n"))
    });
    expect_test::expect_file!["../../../../../docs/reference/cluster-yaml.md"]
        .assert_eq(&format!("{INTRODUCTION}{}", sections.format("")));
}
