//! `manifests`: the user's own Kubernetes objects, from files and folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;

use super::template::{BuiltIn, Values};
use crate::node::Digest;
use crate::problem::Problem;
use crate::spec::environment::{Files, read_text, tidy, unreadable};
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::text;
use crate::spec::reading::yaml::{self, Mistake, Value};
use crate::spec::{COREDNS, METRICS_SERVER, Manifest, SecretSource};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_FILES: usize = 1_000;
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// The limits on depth and on entries also end a walk through symbolic links that form a loop.
const MAX_FOLDER_DEPTH: usize = 16;
const MAX_FOLDER_ENTRIES: usize = 20_000;
/// Leaves room for a hash and a prefix within the 63 characters of a name.
const MAX_STEM_LENGTH: usize = 40;

/// A file that has been read, and not yet parsed.
struct Source<'a> {
    entry: Field<'a>,
    name: String,
    path: PathBuf,
    contents: String,
    values: Option<Rc<Values>>,
}

pub fn read(field: &Field, files: &Files) -> Read<Vec<Manifest>> {
    let (mut manifests, mut bytes) = (Vec::new(), 0);
    for Source { entry, name, path, contents, values } in sources(field, files) {
        mistakes(&contents).into_iter().for_each(|mistake| entry.refuse(yaml::in_file(mistake, &path)));
        match values.map(|values| values.used_in(&contents)).transpose().map(Option::unzip) {
            Ok((values, filled_bytes)) => {
                bytes += filled_bytes.unwrap_or(contents.len());
                manifests.push(Manifest { name, contents, values });
            }
            Err(mistake) => entry.refuse(yaml::in_file(mistake, &path)),
        }
        check_totals(manifests.len(), bytes)?;
    }
    Ok(manifests)
}

/// Reads the listed files. Returns none if they exceed a limit, so that no time is spent on parsing them.
fn sources<'a>(field: &Field<'a>, files: &Files) -> Vec<Source<'a>> {
    let mut search = Search { files, entries: 0 };
    let mut seen = HashMap::new();
    let mut bytes = 0;
    let lists = field.list(|item| {
        let Some((written, values)) = entry(item, files)? else { return Ok(Vec::new()) };
        let (found, values) = (search.find(tidy(Path::new(&written)), 0)?, values.map(Rc::new));
        if found.is_empty() {
            item.warn(
                Problem::new(format!("{written} holds no .yaml, .yml or .json file"))
                    .hint("add one, or remove this entry"),
            );
        }
        let mut sources = Vec::new();
        for written in found {
            let path = files.resolve(&written)?;
            if let Some(had_values) = seen.insert(path.clone(), values.is_some()) {
                if had_values || values.is_some() {
                    let problem =
                        Problem::new(format!("{} is listed twice, and its values are unclear", path.display()));
                    item.refuse(problem.hint("list a file with values once, and keep it out of the listed folders"));
                }
                continue;
            }
            check_totals(seen.len(), bytes)?;
            match read_text(files.environment, &path, MAX_FILE_BYTES) {
                Ok(contents) => {
                    bytes += contents.len();
                    let (entry, name, values) = (item.clone(), name_of(&written), values.clone());
                    sources.push(Source { entry, name, path, contents, values });
                }
                Err(problem) => item.refuse(problem),
            }
        }
        check_totals(seen.len(), bytes).map(|()| sources)
    });
    lists.into_iter().flatten().filter(|_| check_totals(seen.len(), bytes).is_ok()).collect()
}

/// Reads a path, or a table with `path` and `values`. `None` means that an error has been reported.
fn entry(item: &Field, files: &Files) -> Read<Option<(String, Option<Values>)>> {
    if item.node.entries().is_none() {
        return Ok(Some((text(item)?, None)));
    }
    item.table(|table| {
        let path = table.required("path", "./app.yaml", text);
        let values = table.optional("values", |field| Values::read(field, files));
        Some((path?, values))
    })
}

impl Manifest {
    /// The line that describes the manifest in a plan.
    pub fn summary(&self) -> String {
        let names = self.values.iter().flat_map(Values::names).join(", ");
        if names.is_empty() { self.name.clone() } else { format!("{}, with {names}", self.name) }
    }

    pub fn uses(&self, built_in: BuiltIn) -> bool {
        self.values.as_ref().is_some_and(|values| values.uses(built_in))
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.values.iter().flat_map(Values::secrets)
    }
}

fn check_totals(files: usize, bytes: usize) -> Read<()> {
    if files > MAX_FILES || bytes > MAX_TOTAL_BYTES {
        return Err(Problem::new(format!("the manifests exceed {MAX_FILES} files or {} MiB", MAX_TOTAL_BYTES >> 20))
            .hint("keep here what the cluster needs to start, and install the rest with kubectl or a HelmChart"));
    }
    Ok(())
}

struct Search<'a> {
    files: &'a Files<'a>,
    entries: usize,
}

impl Search<'_> {
    /// The manifests at or under `written`, sorted, each spelt as the cluster's file would name it.
    fn find(&mut self, written: PathBuf, depth: usize) -> Read<Vec<PathBuf>> {
        // The dot keeps the path from being empty when both files stand in the current folder.
        let path = Some(self.files.resolve(&written)?).filter(|path| path != Path::new("")).unwrap_or(".".into());
        let Some(entries) = self.files.environment.list(&path).map_err(|error| unreadable(&path, &error))? else {
            let is_yaml =
                |extension: &std::ffi::OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
            return Ok(Vec::from_iter((depth == 0 || path.extension().is_some_and(is_yaml)).then_some(written)));
        };
        self.entries += entries.len();
        if depth > MAX_FOLDER_DEPTH || self.entries > MAX_FOLDER_ENTRIES {
            let limits = format!("{MAX_FOLDER_DEPTH} levels or {MAX_FOLDER_ENTRIES} entries");
            return Err(Problem::new(format!("the folders exceed {limits} at {}", path.display()))
                .hint("name a folder that holds only manifests, and no link back to itself"));
        }
        let names = entries.iter().filter_map(|entry| entry.file_name());
        let visible = names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).sorted();
        visible.map(|name| self.find(written.join(name), depth + 1)).flatten_ok().collect()
    }
}

/// A file with no document is fine: emptying a manifest is how its objects are removed.
fn mistakes(contents: &str) -> Vec<Mistake> {
    let documents = match yaml::parse(contents, yaml::MAX_IN_MANIFEST) {
        Ok(stream) => stream.documents,
        Err(mistake) => return vec![mistake],
    };
    let hint = "each document must be a Kubernetes object; move other files out, or start their names with a dot";
    let check = |document: &Rc<yaml::Node>| {
        let has = |key: &str| matches!(&document.value, Value::Map(map) if map.get(key).is_some_and(|entry| !entry.node.is_blank()));
        let lacking = ["apiVersion", "kind"].into_iter().filter(|key| !has(key)).join("` or `");
        (!lacking.is_empty()).then(|| Mistake::new(document.at, format!("this document has no `{lacking}`"), hint))
    };
    documents.iter().filter_map(|document| check(document).or_else(|| chart_config_conflict(document))).collect()
}

/// Refuses a HelmChartConfig that rke2w writes itself. A chart has only one, so the user's would replace the values
/// that the cluster needs.
fn chart_config_conflict(document: &yaml::Node) -> Option<Mistake> {
    let text = |path: &[&str]| {
        let member = |node, key: &&str| Some(&*yaml::Node::entries(node)?.get(*key)?.node);
        match &path.iter().try_fold(document, member)?.value {
            Value::Scalar { text, .. } => Some(text.as_str()),
            _ => None,
        }
    };
    let name = text(&["metadata", "name"]).filter(|_| text(&["kind"]) == Some("HelmChartConfig"))?;
    let setting = match name.strip_prefix("rke2-")? {
        "cilium" => "cilium_values".to_owned(),
        chart @ (COREDNS | METRICS_SERVER) => format!("addons.{chart}.values"),
        _ => return None,
    };
    let hint = format!("put these values under `{setting}` in the cluster's file");
    Some(Mistake::new(document.at, format!("rke2w writes the HelmChartConfig {name} itself"), &hint))
}

/// The manifest's name, which depends on its path alone. RKE2 tracks objects by this name, so it must not change when
/// another file is added or removed, or with the folder that rke2w runs in.
fn name_of(written: &Path) -> String {
    let stem = written.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem: String = stem.chars().take(MAX_STEM_LENGTH).collect();
    let Digest(mut hash) = Digest::of(written.iter().map(|part| part.to_string_lossy()).join("/"));
    hash.truncate(10);
    stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).chain([hash.as_str()]).join("-")
}
