//! A list of plugins, each with its accepted permissions. Both `rke2w.lock` and the user's `accepted.toml` have this
//! format.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use rke2w_core::problem::Problem;
use rke2w_system::text_file;
use serde::{Deserialize, Serialize};

use super::Claims;
use crate::convert::text;
use crate::package::Checksum;

const LARGEST_MIB: u64 = 1;
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub version: String,
    pub sha256: Checksum,
    /// A URL or a path.
    pub source: String,
    /// The regions that were reviewed, besides the profile's default region.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub regions: BTreeSet<String>,
    #[serde(default)]
    pub accepted: Claims,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ledger {
    #[serde(default)]
    format: Format,
    #[serde(default, rename = "plugin")]
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Format(u32);

impl Default for Format {
    fn default() -> Self {
        Self(FORMAT)
    }
}

/// The part of the file that every release can read, even if a later release wrote it.
#[derive(Deserialize)]
struct Heading {
    format: u32,
}

impl Ledger {
    pub fn of(entries: Vec<Entry>) -> Self {
        Self { entries, ..Self::default() }
    }

    /// Reads a ledger. A missing file gives an empty one.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Problem::new(format!("cannot read {}: {cause}", path.display()))
                .hint("fix it, or delete it and run `rke2w plugin install` for each plugin")
        };
        let toml = match text_file::read(path, LARGEST_MIB << 20) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(|error| unusable(&error))?,
        };
        if let Ok(Heading { format: later }) = toml::from_str(&toml)
            && later > FORMAT
        {
            let message = format!("{} has format {later}, and this rke2w reads format {FORMAT}", path.display());
            return Err(Problem::new(message).hint("upgrade rke2w"));
        }
        // The error does not quote the line, since this path may be a symlink to any of the user's files.
        let ledger: Self = toml::from_str(&toml).map_err(|error| {
            let line = toml.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n');
            unusable(&format_args!("line {}: {}", line.count() + 1, text::line(error.message().into())))
        })?;
        if let Some(odd) = ledger.entries.iter().flat_map(Entry::texts).find(|it| !text::is_plain(it)) {
            return Err(unusable(&format_args!("{odd:?} is not one plain line")));
        }
        Ok(ledger)
    }

    pub fn text(&self, heading: &str) -> Result<String, Problem> {
        let entries = toml::to_string(self).map_err(|error| Problem::new(error).during("cannot write TOML"))?;
        Ok(format!("{}\n{entries}", textwrap::indent(heading, "# ")))
    }

    /// The latest entry with this name.
    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.name == name)
    }

    pub fn with_checksum(&self, sha256: Checksum) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.sha256 == sha256)
    }
}

impl Entry {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let own = [&self.name, &self.version, &self.source].into_iter().chain(&self.regions);
        own.map(String::as_str).chain(self.accepted.iter().map(|(_, value)| value))
    }
}
