//! The `cluster.yaml` that `import` prints, and its report.

use indexmap::IndexMap;
use itertools::Itertools;
use rke2w_core::problem::Problem;
use rke2w_import::Draft;
use serde_json::{Value, json};

use super::{counted, paragraph};

const NEW_CLUSTER: &str = "This file makes a new cluster, and does not adopt the one that Terraform runs. Its name \
                           and its snapshots' folder must differ from the old cluster's: change `name`, and leave \
                           `etcd_snapshots.s3.folder` to rke2w.";

pub fn file(draft: &Draft) -> Result<String, Problem> {
    let mut text = preface(draft).lines().map(|line| format!("{}\n", format!("# {line}").trim_end())).join("");
    let mut follows_block = true;
    for (key, value) in draft.cluster.as_object().into_iter().flatten() {
        let is_block = value.is_object() || value.is_array();
        if is_block || follows_block {
            text.push('\n');
        }
        text += &yaml(&json!({ key: value }))?;
        follows_block = is_block;
    }
    Ok(text)
}

/// Serializes YAML as people write it: lists are indented, and each placeholder or key stays on one line.
fn yaml(value: &Value) -> Result<String, Problem> {
    let options = serde_saphyr::ser_options! { compact_list_indent: false, prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|error| Problem::new(error).during("cannot write YAML"))
}

/// The report for stderr: what was left out or changed, and what the user must fill in.
pub fn report(draft: &Draft) -> String {
    let blanks = draft.blanks();
    if blanks.is_empty() {
        return format!("{}\nSave it as cluster.yaml, and see `rke2w plan --offline`.\n", preface(draft));
    }
    let list = blanks.iter().map(|(key, reason)| paragraph("  - ", &format!("{key}: {reason}"))).join("");
    format!(
        "{}\n{} to fill in, which `rke2w validate` points to:\n{list}",
        preface(draft),
        counted(blanks.len(), "placeholder")
    )
}

fn preface(draft: &Draft) -> String {
    let mut inputs = IndexMap::<&str, Vec<&str>>::new();
    for note in &draft.notes {
        inputs.entry(&note.reason).or_default().push(&note.input);
    }
    let notes =
        inputs.iter().map(|(reason, inputs)| paragraph("  - ", &format!("{}: {reason}", inputs.join(", ")))).join("");
    let heading = if notes.is_empty() { "" } else { "\nLeft out or changed:\n" };
    format!("{}{heading}{notes}", paragraph("", NEW_CLUSTER))
}
