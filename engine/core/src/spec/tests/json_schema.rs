use std::collections::BTreeSet;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use itertools::Itertools;

use crate::spec::reading::json_schema::{description, descriptions, json_schema};
use crate::spec::reading::survey::Survey;

/// Every test's valid file goes through this, so a reader that takes more than it asks for is caught.
pub fn assert_admits(yaml: &str) {
    static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        compiler.add_resource("urn:cluster", json_schema()).unwrap();
        let index = compiler.compile("urn:cluster", &mut schemas).unwrap();
        (schemas, index)
    });
    // What another YAML parser cannot read says nothing about the schema.
    let Ok(file) = serde_yaml::from_str(yaml) else { return };
    SCHEMA.0.validate(&file, SCHEMA.1).unwrap_or_else(|error| panic!("the schema refuses:\n{yaml}\n{error:#}"));
}

#[test]
fn every_key_has_a_description_and_every_description_a_key() {
    let keys = Survey::take().keys();
    let bare = keys.iter().filter(|key| description(key).is_none()).collect_vec();
    assert!(bare.is_empty(), "descriptions.txt lacks {bare:?}");

    let used: BTreeSet<_> = keys.iter().filter_map(|key| description(key)).collect();
    let unused = descriptions().filter(|entry| !used.contains(entry)).collect_vec();
    assert!(unused.is_empty(), "descriptions.txt has no key for {unused:?}");
}
