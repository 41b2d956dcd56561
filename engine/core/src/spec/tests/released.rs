//! Each key that the file takes is in a file of `tests/released`, which the end-to-end tests load.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use crate::spec::reading::survey::{ANY_KEY, Survey};

fn uses(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (_, []) => true,
        (Value::Array(items), _) => items.iter().any(|item| uses(item, path)),
        (Value::Object(map), [ANY_KEY, rest @ ..]) => map.values().any(|value| uses(value, rest)),
        (Value::Object(map), [key, rest @ ..]) => map.get(*key).is_some_and(|value| uses(value, rest)),
        _ => false,
    }
}

#[test]
fn every_key_is_in_a_released_file() {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path()).collect_vec();
    let releases = entries(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released").as_ref());
    let files = releases.iter().flat_map(|release| entries(&release.join("clusters")));
    let files = files.filter(|path| path.extension() == Some("yaml".as_ref()));
    let files: Vec<Value> = files.map(|path| serde_yaml::from_slice(&fs::read(path).unwrap()).unwrap()).collect();

    // Both roles are read by the same code.
    let is_used = |key: &str| {
        let paths = [key.to_owned(), key.replacen("servers.", "agents.", 1), key.replacen("agents.", "servers.", 1)];
        paths.iter().cartesian_product(&files).any(|(path, file)| uses(file, &path.split('.').collect_vec()))
    };
    let keys: BTreeSet<_> = Survey::take().keys().iter().map(|key| key.replace("[0]", "")).collect();
    let unused = keys.iter().filter(|key| !is_used(key)).join("\n");
    assert!(unused.is_empty(), "use these in the next version's tests/released/VERSION/clusters:\n{unused}");
}
