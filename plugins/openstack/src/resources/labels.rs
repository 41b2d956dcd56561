//! A server's tags and metadata, which are the user's and the marks together.

use std::collections::BTreeSet;

use rke2w_sdk::resources::MachineSpec;
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::marks::{Marks, REBUILD, RESIZE};

/// Nova takes 50, and one is the mark.
const MOST_TAGS: usize = 49;
const LONGEST_TAG: usize = 60;
const LONGEST_METADATA: usize = 255;

#[derive(Deserialize)]
pub struct Labels {
    #[serde(default)]
    pub tags: BTreeSet<String>,
    pub metadata: Value,
}

impl Labels {
    /// Fails at what Nova would refuse, whose own message quotes a schema.
    pub fn new(marks: &Marks, key: &str, spec: &MachineSpec) -> Result<Self> {
        let refuse = |fault: String, rule: String| Error::invalid(format!("the server {key} {fault}")).with_hint(rule);
        let mut tags: BTreeSet<String> = spec.tags.iter().cloned().collect();
        if tags.len() > MOST_TAGS {
            return Err(refuse(format!("cannot have {} tags", tags.len()), format!("give at most {MOST_TAGS}")));
        }
        let is_tag = |tag: &str| (1..=LONGEST_TAG).contains(&tag.chars().count()) && !tag.contains([',', '/']);
        if let Some(tag) = tags.iter().find(|tag| !is_tag(tag) || **tag == marks.tag()) {
            let rule = format!("a tag has 1 to {LONGEST_TAG} characters, no `,` or `/`, and is not rke2w's own");
            return Err(refuse(format!("cannot have the tag {tag:?}"), rule));
        }
        tags.insert(marks.tag());

        let mut metadata = marks.metadata(key);
        for (name, value) in &spec.metadata {
            let is_name = (1..=LONGEST_METADATA).contains(&name.len())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_:. ".contains(it));
            let rule = if !is_name {
                format!("a key has 1 to {LONGEST_METADATA} letters, digits, spaces and characters from `-_:.`")
            } else if Marks::is_metadata_key(name) {
                "rke2w marks its servers with that key: choose another".into()
            } else if value.chars().count() > LONGEST_METADATA {
                format!("a value has at most {LONGEST_METADATA} characters")
            } else {
                metadata[name] = value.as_str().into();
                continue;
            };
            return Err(refuse(format!("cannot have the metadata {name:?}"), rule));
        }
        Ok(Self { tags, metadata })
    }

    /// Takes over what refits have noted on the server.
    pub fn keep_notes(&mut self, current: &Self) {
        for name in [REBUILD, RESIZE] {
            if let Some(note) = current.metadata.get(name) {
                self.metadata[name] = note.clone();
            }
        }
    }

    pub fn users_tags(&self, marks: &Marks) -> Vec<String> {
        self.tags.iter().filter(|&tag| *tag != marks.tag()).cloned().collect()
    }

    pub fn users_metadata(&self) -> Vec<(String, String)> {
        let entries = self.metadata.as_object().into_iter().flatten();
        entries
            .filter(|(name, _)| !Marks::is_metadata_key(name))
            .map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned()))
            .collect()
    }
}
