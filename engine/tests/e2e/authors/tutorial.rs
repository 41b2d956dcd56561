//! Follows `docs/guides/provider-tutorial.md`: it runs each `sh` block, makes each `diff` in the file named just before,
//! and looks for each line of a `text` block in what the commands before it printed.

use std::fs;

use itertools::Itertools;

use super::shell;
use crate::harness::{repository, scene};

#[test]
#[ignore = "builds a provider"]
fn can_be_followed_step_by_step() {
    let (_cloud, api, user) = scene();
    fs::remove_file(user.folder().join("cluster.yaml")).unwrap();
    let before = api.inventory();
    let page = fs::read_to_string(repository().join("docs/guides/provider-tutorial.md")).unwrap();
    let squeezed = |text: &str| text.split_whitespace().join(" ");
    let (mut folder, mut printed) = ("", String::new());

    for (prose, block) in page.split("```").tuples() {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                printed.clear();
                for command in commands.lines() {
                    assert!(!command.contains("apply") || command.contains("--machines-only"), "it would open SSH");
                    match command.strip_prefix("cd ") {
                        Some(new) => folder = new,
                        None => printed += &shell(&user, folder, command).succeeds().text(),
                    }
                }
            }
            ("diff", lines) => {
                let file = user.folder().join(folder).join(prose.rsplit('`').nth(1).unwrap());
                let mut text = fs::read_to_string(&file).unwrap();
                for (old, new) in lines.lines().tuples() {
                    let (old, new) = (old.strip_prefix('-').unwrap(), new.strip_prefix('+').unwrap());
                    assert_eq!(text.lines().filter(|line| *line == old).count(), 1, "{old}");
                    text = text.replace(old, new);
                }
                fs::write(file, text).unwrap();
            }
            ("text", lines) => {
                for line in lines.lines() {
                    assert!(squeezed(&printed).contains(&squeezed(line)), "`{line}` is not in:\n{printed}");
                }
            }
            (other, _) => panic!("nothing checks a block of `{other}`"),
        }
    }
    assert!(printed.contains("is destroyed"), "the tutorial ends early");
    api.inventory().assert_same_as(&before);
}
