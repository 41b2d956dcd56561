//! The YAML tree of `rke2w-yaml`, and its mistakes as problems.

use std::path::Path;

pub use rke2w_yaml::*;

use crate::problem::{Place, Problem};

impl From<Mistake> for Problem {
    fn from(mistake: Mistake) -> Self {
        Self::new(mistake.cause).hint(mistake.hint)
    }
}

/// The line's text is left out: in a file that was not understood, any line may hold a secret.
pub fn in_file(mistake: Mistake, file: &Path) -> Problem {
    let Position { line, column } = mistake.at;
    Problem::from(mistake).at(Some(Place { file: file.display().to_string(), line, column, text: None }))
}
