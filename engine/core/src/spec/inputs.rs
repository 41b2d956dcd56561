//! All that a cluster's settings were read from, apart from its manifests. The state keeps the inputs of the last
//! `apply`, and reading them again gives the settings of that time on any computer.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::reading::reader::ANCHORS_PREFIX;
use super::reading::yaml::{Node, Value};
use super::{Cluster, Depth, Environment, SecretSource, Secrets};
use crate::problem::{Findings, Place};
use crate::secret::Secret;

/// The keys that govern a run and leave no trace in the cluster, and `manifests`, whose objects a plan shows.
const NO_SETTINGS: [&str; 9] = [
    "agent_removal_timeout",
    "allow_hosts",
    "manifests",
    "max_unavailable",
    "protect",
    "provider",
    "region",
    "state",
    "timeouts",
];

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The path of `cluster.yaml`, as that run was given it.
    path: String,
    home: Option<String>,
    /// `cluster.yaml` itself.
    text: String,
    /// The files that it names, by path.
    files: BTreeMap<String, String>,
    secret_files: BTreeMap<String, Secret>,
    secret_variables: BTreeMap<String, Secret>,
    /// The settings as they are written, each scalar as text.
    #[serde(skip)]
    settings: Json,
}

/// Shows nothing, as any part may be secret.
impl std::fmt::Debug for Inputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Inputs")
    }
}

impl Inputs {
    pub(super) fn new(
        path: &Path,
        text: String,
        root: &Node,
        files: BTreeMap<String, String>,
        home: Option<PathBuf>,
    ) -> Self {
        let entries = root.entries().into_iter().flatten();
        let entries =
            entries.filter(|(key, _)| !NO_SETTINGS.contains(&key.as_str()) && !key.starts_with(ANCHORS_PREFIX));
        let settings = entries.map(|(key, entry)| (key.clone(), as_written(&entry.node))).collect();
        let (path, home) = (path.display().to_string(), home.map(|home| home.display().to_string()));
        Self { path, home, text, files, settings, ..Self::default() }
    }

    /// The inputs of a cluster as the state keeps them, with the secrets that its nodes get.
    pub fn of(cluster: &Cluster, secrets: &Secrets) -> Self {
        let mut inputs = Self { settings: Json::Null, ..Self::clone(&cluster.inputs) };
        for (source, secret) in cluster.secrets_of_nodes().filter_map(|it| Some((it, secrets.get(it)?.clone()))) {
            match source {
                SecretSource::Literal(_) => {}
                SecretSource::Env(name) => _ = inputs.secret_variables.insert(name.clone(), secret),
                SecretSource::File(path) => _ = inputs.secret_files.insert(path.display().to_string(), secret),
            }
        }
        inputs
    }

    /// Reads the settings again. A rule that a later release has added does not count against them. None means that
    /// this release cannot read a value any more.
    pub fn read(&self) -> Option<(Cluster, Secrets)> {
        let cluster = super::load(Path::new(&self.path), Depth::WithoutManifests, self, &mut Findings::default())?;
        let secrets = Secrets::available(&cluster, self, &mut Findings::default());
        Some((cluster, secrets))
    }

    pub fn settings(&self) -> &Json {
        &self.settings
    }

    pub(crate) fn settings_mut(&mut self) -> &mut Json {
        &mut self.settings
    }

    /// The name and the text of each file that `cluster.yaml` names, in an order that no folder affects.
    pub fn named_files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().map(|(path, text)| (path.rsplit('/').next().unwrap_or_default(), text.as_str())).sorted()
    }

    /// The first line of `cluster.yaml` that has a variable's name.
    pub(super) fn place_of(&self, variable: &str) -> Option<Place> {
        let (line, column) = self.text.lines().zip(1..).find_map(|(text, line)| {
            let (before, _) = text.split_once(variable).filter(|(before, _)| !before.contains('#'))?;
            Some((line, before.chars().count() + 1))
        })?;
        Some(Place { file: self.path.clone(), line, column, text: None })
    }
}

impl Environment for Inputs {
    fn read(&self, path: &Path, _: u64) -> io::Result<String> {
        let path = path.display().to_string();
        let secret = || self.secret_files.get(&path).map(|secret| secret.expose().to_owned());
        let own = (path == self.path).then_some(&self.text);
        own.or(self.files.get(&path)).cloned().or_else(secret).ok_or(io::ErrorKind::NotFound.into())
    }

    fn list(&self, _: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        Ok(None)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.secret_variables.get(name).map(|secret| secret.expose().to_owned())
    }

    fn home(&self) -> Option<PathBuf> {
        self.home.as_ref().map(PathBuf::from)
    }
}

fn as_written(node: &Node) -> Json {
    match &node.value {
        _ if node.is_null() => Json::Null,
        Value::Scalar { text, .. } => text.trim().into(),
        Value::List(items) => items.iter().map(|item| as_written(item)).collect(),
        Value::Map(entries) => entries.iter().map(|(key, entry)| (key.clone(), as_written(&entry.node))).collect(),
    }
}
