//! RKE2 reads a document that starts with a brace as JSON, and never applies a file in which that fails.
//! kubectl falls back to YAML, so users have such files.

use serde::de::IgnoredAny;

const COMMENT: &str = "# This line makes RKE2 read the document as YAML.\n";

/// Puts a comment before each document in YAML's flow style. All else stays, and so does the file's checksum.
pub(super) fn marked_as_yaml(manifest: &str) -> String {
    let (mut marked, mut document) = (String::new(), String::new());
    for line in manifest.split_inclusive('\n') {
        // RKE2 leaves a separator in a document that has no line yet, which then starts with no brace.
        if line.starts_with("---") && !document.is_empty() {
            marked.extend([comment_for(&document), &document, line]);
            document.clear();
        } else {
            document.push_str(line);
        }
    }
    marked + comment_for(&document) + &document
}

fn comment_for(document: &str) -> &'static str {
    let is_misread = document.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(document).is_err();
    if is_misread { COMMENT } else { "" }
}
