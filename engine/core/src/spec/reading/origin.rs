//! The position of each setting in `cluster.yaml`, for problems that are found after it has been read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::yaml::Position;
use crate::problem::Place;

/// The settings that a pool takes from the top level.
const INHERITED: [&str; 8] =
    ["cloud_config", "image", "rke2_version", "rke2_config", "provider_options", "key_pair", "tags", "metadata"];

/// Maps paths such as `agents[0].boot_volume.type` to places.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub(crate) file: String,
    pub(crate) positions: Arc<Positions>,
    /// The file's lines, each cut off before anything that may be a secret.
    pub(crate) lines: Arc<[String]>,
}

impl Origin {
    /// Where `path` is set. Failing that, where the nearest setting around it is.
    pub fn place(&self, path: &str) -> Option<Place> {
        self.positions.find(path).map(|at| self.place_at(at))
    }

    pub(crate) fn place_at(&self, Position { line, column }: Position) -> Place {
        let text = self.lines.get(line.saturating_sub(1)).filter(|text| text.chars().count() >= column);
        Place { file: self.file.clone(), line, column, text: text.cloned() }
    }
}

#[derive(Debug, Default)]
pub struct Positions(pub BTreeMap<String, Position>);

impl Positions {
    pub fn find(&self, path: &str) -> Option<Position> {
        let inherited = path
            .split_once("].")
            .map(|(_, setting)| setting)
            .filter(|setting| lineage(setting).any(|key| INHERITED.contains(&key)));
        [path].into_iter().chain(inherited).chain(lineage(path)).find_map(|path| self.0.get(path).copied())
    }
}

/// A path and its ancestors, such as `a[0].b`, `a[0]` and `a`.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| path.rsplit_once(['.', '[']).map(|(parent, _)| parent))
}
