//! `manifests`: the user's own Kubernetes objects, from files and folders.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;

use super::template::{BuiltIn, Filler, Filling, Values};
use crate::manifests::document::{node_at, objects_in, text_at};
use crate::manifests::foreign;
use crate::manifests::tree::Filled;
use crate::problem::{Place, Problem};
use crate::spec::environment::{Files, read_text, tidy, unreadable};
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::text;
use crate::spec::reading::yaml::{self, Mistake, Node, Position};
use crate::spec::{COREDNS, METRICS_SERVER, Manifest, SecretSource};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_FILES: usize = 1_000;
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// The limits on depth and on entries also end a walk through symbolic links that form a loop.
const MAX_FOLDER_DEPTH: usize = 16;
const MAX_FOLDER_ENTRIES: usize = 20_000;

/// A file that has been read, and not yet parsed.
struct Source<'a> {
    entry: Field<'a>,
    file: String,
    path: PathBuf,
    contents: String,
    values: Option<Rc<Values>>,
}

pub fn read(field: &Field, files: &Files) -> Read<Vec<Manifest>> {
    let (mut manifests, mut bytes) = (Vec::new(), 0);
    for Source { entry, file, path, contents, values } in without_parts_of_projects(sources(field, files)) {
        match check(&entry, &path, &contents, values.as_deref()) {
            Ok(filled_bytes) => {
                bytes += filled_bytes.max(contents.len());
                let values = values.map(|values| values.used_in(&contents));
                manifests.push(Manifest { file, path, contents: contents.into(), values });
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
                    let (entry, file, values) = (item.clone(), written.display().to_string(), values.clone());
                    sources.push(Source { entry, file, path, contents, values });
                }
                Err(problem) => item.refuse(problem),
            }
        }
        check_totals(seen.len(), bytes).map(|()| sources)
    });
    lists.into_iter().flatten().filter(|_| check_totals(seen.len(), bytes).is_ok()).collect()
}

/// Leaves out the files beside and below a Kustomization or a chart's own file. That file is refused, and the errors of
/// its patches or templates would only bury that.
fn without_parts_of_projects(sources: Vec<Source>) -> Vec<Source> {
    let (mut projects, mut others): (Vec<_>, Vec<_>) =
        sources.into_iter().partition(|source| foreign::claims_folder(&source.path, &source.contents));
    let folders: HashSet<_> = projects.iter().filter_map(|project| project.path.parent()).collect();
    others.retain(|source| !source.path.ancestors().any(|folder| folders.contains(folder)));
    projects.extend(others);
    projects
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
        if names.is_empty() { self.file.clone() } else { format!("{}, with {names}", self.file) }
    }

    /// The manifest's objects, with each value as `text_of` gives it.
    pub(crate) fn fill(&self, text_of: &dyn Fn(&Filling) -> Option<String>) -> Result<Vec<Filled>, Problem> {
        let mut filler = Filler::new(self.values.as_ref(), &self.contents, text_of);
        let filled = yaml::parse(&self.contents, yaml::MAX_IN_MANIFEST).and_then(|stream| {
            stream.documents.iter().flat_map(|it| objects_in(it)).map(|it| filler.document(it)).collect()
        });
        filled.map_err(|mistake| yaml::in_file(mistake, &self.path))
    }

    pub(crate) fn place(&self, Position { line, column }: Position) -> Place {
        Place { file: self.path.display().to_string(), line, column, text: None }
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

/// Reports a manifest's mistakes, and returns its size with the values that are written in place. A file with no
/// document is fine.
fn check(entry: &Field, path: &Path, contents: &str, values: Option<&Values>) -> Result<usize, Mistake> {
    let stream = yaml::parse(contents, yaml::MAX_IN_MANIFEST)?;
    for mistake in stream.mistakes {
        match mistake.is_repeated_key {
            true => entry.warn(yaml::in_file(mistake, path).hint("the later value counts: keep one of the two")),
            false => entry.refuse(yaml::in_file(mistake, path)),
        }
    }
    let in_place = |filling: &Filling| if let Filling::Text(text) = filling { Some(text.clone()) } else { None };
    let mut filler = Filler::new(values, contents, &in_place);
    for object in stream.documents.iter().flat_map(|document| objects_in(document)) {
        let mistake = foreign::mistake(path, object).or_else(|| incompleteness(object));
        if let Some(mistake) = mistake.or_else(|| chart_config_conflict(object)) {
            entry.refuse(yaml::in_file(mistake, path));
        }
        if values.is_some() {
            filler.document(object)?;
        } else if text_at(object, &["spec", "valuesContent"]).is_some_and(|text| text.contains("${")) {
            let hint = "to fill it in, list the manifest as `{ path: …, values: … }`";
            entry.warn(yaml::in_file(
                Mistake::new(object.at, "this chart gets its `${…}` as it is written", hint),
                path,
            ));
        }
    }
    Ok(filler.bytes)
}

fn incompleteness(object: &Node) -> Option<Mistake> {
    let lacking = ["apiVersion", "kind"].into_iter().filter(|key| text_at(object, &[key]).is_none()).join("` or `");
    if !lacking.is_empty() {
        let hint = "each document must be a Kubernetes object; move other files out, or start their names with a dot";
        return Some(Mistake::new(object.at, format!("this document has no `{lacking}`"), hint));
    }
    if text_at(object, &["metadata", "name"]).is_none() {
        let hint = "give it one; rke2w could not find an object with `generateName` again";
        return Some(Mistake::new(object.at, "this object has no `metadata.name`", hint));
    }
    let is_no_map = |node: &&Node| node.entries().is_none() && !node.is_null();
    let misshapen = [&["metadata", "annotations"][..], &["stringData"]]
        .into_iter()
        .find_map(|it| node_at(object, it).filter(is_no_map));
    misshapen.map(|node| Mistake::new(node.at, "expected keys with values", "write each as `key: value`, with no dash"))
}

/// Refuses a HelmChartConfig that rke2w writes itself. A chart has only one, so the user's would replace the values
/// that the cluster needs.
fn chart_config_conflict(document: &Node) -> Option<Mistake> {
    let text = |path: &[&str]| text_at(document, path);
    let name = text(&["metadata", "name"]).filter(|_| text(&["kind"]) == Some("HelmChartConfig"))?;
    let setting = match name.strip_prefix("rke2-")? {
        "cilium" => "cilium_values".to_owned(),
        chart @ (COREDNS | METRICS_SERVER) => format!("addons.{chart}.values"),
        _ => return None,
    };
    let hint = format!("put these values under `{setting}` in the cluster's file");
    Some(Mistake::new(document.at, format!("rke2w writes the HelmChartConfig {name} itself"), &hint))
}
