//! A server's tags and metadata, which hold both the user's values and rke2w's ownership marks.

use std::collections::BTreeSet;

use rke2w_sdk::resources::MachineSpec;
use rke2w_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::marks::{Marks, REBUILD, RESIZE};

/// Nova takes 50 tags, and rke2w uses one to mark the owner.
const MOST_TAGS: usize = 49;
const LONGEST_TAG: usize = 60;
const LONGEST_METADATA: usize = 255;

#[derive(Deserialize)]
pub struct Labels {
    #[serde(default)]
    pub tags: BTreeSet<String>,
    pub metadata: Value,
}

/// Refuses what could be mistaken for an ownership mark, and what Nova would refuse with a message that quotes a
/// schema.
pub fn check(tags: &[String], metadata: &[(String, String)]) -> Result<()> {
    let refuse =
        |what: String, rule: String| Err(Error::invalid(format!("a server cannot have {what}")).with_hint(rule));
    if tags.len() > MOST_TAGS {
        return refuse(format!("{} tags", tags.len()), format!("give at most {MOST_TAGS}"));
    }
    for tag in tags {
        let rule = if !(1..=LONGEST_TAG).contains(&tag.chars().count()) || tag.contains([',', '/']) {
            format!("a tag has 1 to {LONGEST_TAG} characters, and no `,` or `/`")
        } else if Marks::could_be_tag(tag) {
            "rke2w marks its servers with such tags: choose another".into()
        } else {
            continue;
        };
        return refuse(format!("the tag {tag:?}"), rule);
    }
    for (name, value) in metadata {
        let is_name = (1..=LONGEST_METADATA).contains(&name.len())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_:. ".contains(it));
        let rule = if !is_name {
            format!("a key has 1 to {LONGEST_METADATA} letters, digits, spaces and characters from `-_:.`")
        } else if Marks::is_metadata_key(name) {
            "rke2w marks its servers with keys that start with `rke2w.`: choose another".into()
        } else if value.chars().count() > LONGEST_METADATA {
            format!("a value has at most {LONGEST_METADATA} characters")
        } else {
            continue;
        };
        return refuse(format!("the metadata {name:?}"), rule);
    }
    Ok(())
}

impl Labels {
    pub fn new(marks: &Marks, key: &str, spec: &MachineSpec) -> Result<Self> {
        check(&spec.tags, &spec.metadata)?;
        let mut metadata = marks.metadata(key);
        for (name, value) in &spec.metadata {
            metadata[name] = value.as_str().into();
        }
        Ok(Self { tags: spec.tags.iter().cloned().chain([marks.tag()]).collect(), metadata })
    }

    /// Keeps the metadata that a rebuild or a resize has stored on the server.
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
