//! Looks into a manifest's parsed YAML.

use rke2w_yaml::{MAX_IN_MANIFEST, Node, Value};

use crate::kubernetes::{ObjectId, ObjectRef};

/// The document itself, or the items of a list such as `kubectl get -o yaml` prints.
pub(crate) fn objects_in(document: &Node) -> Vec<&Node> {
    let is_list = text_at(document, &["kind"]).is_some_and(|kind| kind.ends_with("List"));
    match node_at(document, &["items"]).map(|items| &items.value) {
        Some(Value::List(items)) if is_list => items.iter().flat_map(|item| objects_in(item)).collect(),
        _ => vec![document],
    }
}

pub(crate) fn node_at<'a>(root: &'a Node, path: &[&str]) -> Option<&'a Node> {
    path.iter().try_fold(root, |node, key| Some(&*node.entries()?.get(*key)?.node))
}

pub(crate) fn text_at<'a>(root: &'a Node, path: &[&str]) -> Option<&'a str> {
    match &node_at(root, path).filter(|node| !node.is_blank())?.value {
        Value::Scalar { text, .. } => Some(text),
        _ => None,
    }
}

/// What tells whether two objects are in each other's way.
pub(crate) struct Outline {
    pub id: ObjectId,
    pub default: Option<DefaultClass>,
}

/// A role that only one class should have.
#[derive(PartialEq, Eq)]
pub(crate) enum DefaultClass {
    Storage,
    Snapshots { driver: String },
}

/// The objects in a text. Text that is not a manifest has none.
pub(crate) fn outlines(text: &str) -> Vec<Outline> {
    let documents = rke2w_yaml::parse(text, MAX_IN_MANIFEST).unwrap_or_default().documents;
    documents.iter().flat_map(|document| objects_in(document)).filter_map(outline).collect()
}

fn outline(object: &Node) -> Option<Outline> {
    let text = |path: &[&str]| text_at(object, path);
    let (kind, namespace) = (text(&["kind"])?, text(&["metadata", "namespace"]).unwrap_or_default());
    let id = ObjectRef::new(text(&["apiVersion"])?, kind, namespace, text(&["metadata", "name"])?).id;
    let is_default = |prefix| {
        text(&["metadata", "annotations", &format!("{prefix}.kubernetes.io/is-default-class")]) == Some("true")
    };
    let default = match (kind, text(&["driver"])) {
        ("StorageClass", _) if is_default("storageclass") => Some(DefaultClass::Storage),
        ("VolumeSnapshotClass", Some(driver)) if is_default("snapshot.storage") => {
            Some(DefaultClass::Snapshots { driver: driver.to_owned() })
        }
        _ => None,
    };
    Some(Outline { id, default })
}
