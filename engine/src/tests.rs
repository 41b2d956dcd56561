//! Checks the command line against the manual and against earlier releases.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use clap_markdown::MarkdownOptions;
use itertools::Itertools;

use crate::Cli;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn the_reference_is_the_help() {
    let options =
        MarkdownOptions::new().title("Commands and flags".into()).show_footer(false).show_table_of_contents(false);
    let page = clap_markdown::help_markdown_custom::<Cli>(&options);
    let note = "<!-- Generated from the help: `UPDATE_EXPECT=1 cargo test reference`. -->";
    expect_test::expect_file!["../../docs/reference/cli.md"].assert_eq(&format!("{note}\n{}\n", page.trim_end()));
}

/// The arguments of each rke2w command in a line of shell.
fn runs_in(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_else(|| panic!("no line of shell: {line}"));
    let commands = words.split(|word| ["&&", "|", ">", ">>", "<"].contains(&word.as_str()));
    // For these programs, `rke2w` is an argument and not the command.
    let runs = commands.filter(|words| words.iter().all(|word| word != "cargo" && word != "pveum"));
    runs.filter_map(|words| Some(words[words.iter().position(|word| word == "rke2w")?..].to_vec())).collect()
}

/// The manual's pages, except the one generated from the help, whose commands are only usage patterns.
fn pages_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| pages_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(
            Some(path).filter(|it| it.extension() == Some("md".as_ref()) && !it.ends_with("reference/cli.md")),
        ),
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let pages = ["docs", "README.md"].into_iter().flat_map(|name| pages_under(Path::new(REPOSITORY).join(name)));
    let (mut whole, mut inline) = (0, 0);
    for path in pages {
        let page = fs::read_to_string(&path).unwrap();
        for (prose, block) in page.split("```").chain([""]).tuples() {
            let script = block.strip_prefix("sh\n").unwrap_or_default().replace("\\\n", " ");
            for words in script.lines().flat_map(runs_in) {
                let error = Cli::try_parse_from(&words).err().filter(clap::Error::use_stderr);
                assert!(error.is_none(), "{}: {words:?}\n{error:?}", path.display());
                whole += 1;
            }
            // A command in a sentence may leave its arguments out, or name them in capitals. Text with `=<` is a
            // resource's tag, not a command.
            for code in
                prose.split('`').skip(1).step_by(2).filter(|code| code.starts_with("rke2w ") && !code.contains("=<"))
            {
                let kind = runs_in(code).first().and_then(|words| Cli::try_parse_from(words).err()).map(|it| it.kind());
                let is_unknown = matches!(kind, Some(ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand));
                assert!(!is_unknown, "{}: `{code}`", path.display());
                inline += 1;
            }
        }
    }
    assert!(whole > 50 && inline > 20, "{whole} and {inline}");
}

/// One line for each command, flag and possible value.
fn surface(command: &clap::Command, path: &str) -> Vec<String> {
    let mut lines = vec![path.to_owned()];
    for argument in command.get_arguments() {
        let flags = [argument.get_long().map(|it| format!("--{it}")), argument.get_short().map(|it| format!("-{it}"))];
        let takes_a_value = argument.get_action().takes_values();
        let choices = argument.get_possible_values().into_iter().filter(|_| takes_a_value);
        let flag = flags[0].as_ref().map(|long| format!(" {long}")).unwrap_or_default();
        lines.extend(choices.map(|choice| format!("{path}{flag} {}", choice.get_name())));
        let value = if takes_a_value { " VALUE" } else { "" };
        lines.extend(flags.iter().flatten().map(|flag| format!("{path} {flag}{value}")));
    }
    lines.extend(command.get_subcommands().flat_map(|sub| surface(sub, &format!("{path} {}", sub.get_name()))));
    lines
}

#[test]
fn every_released_command_and_flag_is_there_and_no_other() {
    let folders = fs::read_dir(Path::new(REPOSITORY).join("tests/released")).unwrap().map(|it| it.unwrap().path());
    let lists = folders.filter_map(|folder| fs::read_to_string(folder.join("commands.txt")).ok()).join("");
    let (released, today) = (lists.lines().map(str::to_owned).collect_vec(), surface(&Cli::command(), "rke2w"));
    let lost = released.iter().filter(|line| !today.contains(line)).join("\n");
    assert!(lost.is_empty(), "these were released, and must keep working:\n{lost}");
    let new = today.iter().filter(|line| !released.contains(line)).join("\n");
    assert!(new.is_empty(), "list these in the next version's tests/released/VERSION/commands.txt:\n{new}");
}
