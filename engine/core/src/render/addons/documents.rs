//! Makes a manifest's YAML documents readable by RKE2, which applies nothing of a file if one document fails.
//!
//! RKE2 splits a file at lines that start with `---`, and reads a document that starts with a brace as JSON. It
//! knows no other part of YAML's syntax for streams. A file that it can read stays as it is, with its checksum.

use serde::de::IgnoredAny;

const READ_AS_YAML: &str = "# This line makes RKE2 read the document as YAML.\n";
const EMPTY: &str = "# This document is empty.\n";

pub(super) fn readable_by_rke2(manifest: &str) -> String {
    let (mut readable, mut document) = (String::new(), String::new());
    for line in with_plain_separators(manifest).split_inclusive('\n') {
        // RKE2 leaves a separator in a document that has no line yet, which then starts with no brace.
        if line.starts_with("---") && !document.is_empty() {
            readable.extend([&readable_document(&document), line]);
            document.clear();
        } else {
            document.push_str(line);
        }
    }
    readable + &readable_document(&document)
}

/// Drops directives, moves what follows a `---` to a line of its own, and turns `...` into `---`.
fn with_plain_separators(manifest: &str) -> String {
    let (mut plain, mut is_in_document) = (String::new(), false);
    for line in manifest.split_inclusive('\n') {
        let after = |marker| {
            line.strip_prefix(marker).filter(|rest: &&str| rest.chars().next().is_none_or(char::is_whitespace))
        };
        match (after("---"), after("...")) {
            (Some(content), _) if has_content(content) => plain.extend(["---\n", content.trim_start()]),
            (_, Some(_)) => plain.push_str("---\n"),
            _ if line.starts_with('%') && !is_in_document => continue,
            _ => plain.push_str(line),
        }
        is_in_document = after("...").is_none() && (is_in_document || has_content(line));
    }
    plain
}

fn readable_document(document: &str) -> String {
    // RKE2 skips a document of comments and bare separators. Any other must be an object.
    let is_skipped = |line: &str| !has_content(line) || line.trim() == "---";
    let is_null = |line: &str| {
        let value = line.split('#').next().unwrap_or_default().trim();
        matches!(value, "" | "---" | "~" | "null" | "Null" | "NULL")
    };
    if document.lines().all(is_null) && !document.lines().all(is_skipped) {
        EMPTY.to_owned()
    } else if document.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(document).is_err() {
        format!("{READ_AS_YAML}{document}")
    } else {
        document.to_owned()
    }
}

fn has_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_rke2_reads_stays_as_it_is() {
        for manifest in
            ["---\n# Source: a\n---\nkind: A\n", "--- # a\nkind: A\n--- # b\n{\"kind\": \"B\"}", "a: '\n%b'\n"]
        {
            assert_eq!(readable_by_rke2(manifest), manifest);
        }
    }

    #[test]
    fn each_form_of_a_yaml_stream_becomes_one_that_rke2_reads() {
        for (written, sent) in [
            ("kind: A\n--- {kind: B}\n", format!("kind: A\n---\n{READ_AS_YAML}{{kind: B}}\n")),
            ("%YAML 1.1\n---\nkind: A\n", "---\nkind: A\n".to_owned()),
            ("kind: A\n...\nkind: B\n", "kind: A\n---\nkind: B\n".to_owned()),
            ("kind: A\n...\n%YAML 1.2\n---\nkind: B\n", "kind: A\n---\n---\nkind: B\n".to_owned()),
            ("null\n---\nkind: A\n", format!("{EMPTY}---\nkind: A\n")),
            ("--- # head\n---\nkind: A\n", format!("{EMPTY}---\nkind: A\n")),
        ] {
            assert_eq!(readable_by_rke2(written), sent);
        }
    }
}
