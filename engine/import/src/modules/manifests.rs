//! Manifests. The modules take a manifest's text, which may hold secrets and is never printed. rke2w takes its file.

use std::rc::Rc;

use serde_json::{Value as Json, json};

use crate::input::Input;
use crate::terraform::{Document, Value, is_secrets_name};

/// Parts of the names of manifests that would install a second cloud controller or CSI driver.
const BUILT_IN: [&str; 3] = ["cinder-csi", "cloud-controller", "openstack-controller"];
/// Parts of the chart names that such a manifest contains.
const CHARTS: [&str; 2] = ["cinder-csi", "cloud-controller-manager"];

/// Translates the manifests in a folder, and those in a map from names to texts.
pub fn translate(folder: Input, texts: Input) -> Json {
    let mut manifests = files_in(folder);
    let unknown = texts.entries(|name, text| {
        manifests.push(manifest(name, text));
        Json::Null
    });
    manifests.extend(unknown.is_string().then_some(unknown));
    manifests.into()
}

/// The modules take a folder's own YAML files. rke2w would take JSON and the folders below too.
fn files_in(folder: Input) -> Vec<Json> {
    if !folder.is_set() {
        return Vec::new();
    }
    let context = folder.context;
    let (path, names) =
        match folder.value.text().and_then(|path| Ok((path.clone(), context.evaluator.names_in(&path)?))) {
            Ok(listing) => listing,
            Err(gap) => return vec![folder.blank(gap)],
        };
    let files: Vec<_> = names.iter().filter(|name| is_yaml(name)).collect();
    if files.is_empty() {
        folder.skip(format!("{path} has no YAML file"));
        Vec::new()
    } else if files.len() == names.len() {
        vec![context.path(&path)]
    } else {
        files.iter().map(|name| context.path(&format!("{path}/{name}"))).collect()
    }
}

fn is_yaml(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}

/// Whether any of the manifests that can be read has this word.
pub fn mention(folder: &Input, texts: &Input, word: &str) -> bool {
    fn has(text: &Value, word: &str) -> bool {
        match text {
            Value::Encoded(inner) => has(inner, word),
            _ => text.text().is_ok_and(|text| text.contains(word)),
        }
    }
    let evaluator = folder.context.evaluator;
    let is_in_folder = |path: Rc<str>| {
        let mut names = evaluator.names_in(&path).unwrap_or_default().into_iter().filter(|name| is_yaml(name));
        names.any(|name| evaluator.file(&format!("{path}/{name}").into()).is_ok_and(|file| has(&file, word)))
    };
    texts.value.map().is_ok_and(|texts| texts.values().any(|text| has(text, word)))
        || (folder.is_set() && folder.value.text().is_ok_and(is_in_folder))
}

fn is_built_in(name: &str, text: &Value) -> bool {
    let names_neither = |text: Rc<str>| !CHARTS.iter().any(|chart| text.contains(chart));
    let is_another_file = matches!(text, Value::File(_)) && text.text().is_ok_and(names_neither);
    BUILT_IN.iter().any(|part| name.contains(part)) && !is_another_file
}

fn manifest(name: &str, text: Input) -> Json {
    match &text.value {
        Value::Encoded(inner) => return manifest(name, text.with(Value::clone(inner))),
        value if is_built_in(name, value) => {
            text.skip("rke2w installs the cloud controller and the CSI driver: their values go under `addons`");
        }
        _ if name.starts_with("patches/") => text.skip("a chart's values go under `cilium_values` or `addons`"),
        Value::File(file) => return file_with_values(file, &text),
        value if !value.is_unset() => return text.blank("save its text in a file, and put that file's path here"),
        _ => {}
    }
    Json::Null
}

fn file_with_values(Document { path, values, .. }: &Document, input: &Input) -> Json {
    if values.is_empty() {
        return input.context.path(path);
    }
    let file = path.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or_default();
    let values = input.with(Value::Map(values.clone().into())).entries(|name, value| match &value.value {
        Value::Secret(_) => value.secret(&format!("MANIFEST_{file}_{name}")),
        Value::Gap(_) if is_secrets_name(name) => value.secret(&format!("MANIFEST_{file}_{name}")),
        Value::Text(text) if text.contains('\n') || text.starts_with(['[', '{', '"']) => {
            value.blank("Terraform pasted it in as YAML, and rke2w fills in text: write it in the manifest")
        }
        Value::Text(text) if text.is_empty() => "".into(),
        Value::Number(_) | Value::Bool(_) => {
            value.note("rke2w fills in text: where the manifest needs a number or a flag, write it there");
            value.json()
        }
        _ => value.json(),
    });
    json!({ "path": input.context.path(path), "values": values })
}
