//! The user's objects as the cluster has them, and how an apply would change one.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{DIGEST_ANNOTATION, Object, SECRET_FIELDS_ANNOTATION, SERVER_METADATA, takeover};
use crate::diff::{self, FieldChange};
use crate::kubernetes::{ObjectId, ObjectRef, text_at};

/// What the API has said of the objects that are in the manifests or in the inventory.
#[derive(Debug, Clone, Default)]
pub struct ObservedObjects {
    /// The objects that exist.
    pub live: BTreeMap<ObjectId, LiveObject>,
    /// What a dry run has shown of the objects that are new or changed.
    pub previews: BTreeMap<ObjectId, Preview>,
    /// The AddOns through which RKE2 applied the manifests of release 0.1.0.
    pub addons: Vec<String>,
    /// The user's charts whose Helm job has not completed.
    pub unfinished_charts: Vec<ObjectId>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveObject {
    pub reference: ObjectRef,
    pub uid: String,
    /// The digest with which rke2w applied it.
    pub digest: Option<String>,
    pub is_terminating: bool,
    /// The AddOn through which RKE2 applied it.
    pub addon: Option<String>,
    /// The user has marked it to outlive its manifest.
    pub is_kept: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Preview {
    Changes(Vec<FieldChange>),
    /// The API refuses the object for this reason, and waiting would not help.
    Refused(String),
}

impl LiveObject {
    /// `object` needs only its metadata.
    pub fn read(reference: ObjectRef, object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            reference,
            uid: text_at(metadata, "/uid").to_owned(),
            digest: metadata["annotations"][DIGEST_ANNOTATION].as_str().map(str::to_owned),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            addon: takeover::addon_of(object),
            is_kept: metadata["labels"][takeover::PRUNE_LABEL] == "false",
        }
    }

    pub fn is_current(&self, wanted: &Object) -> bool {
        !self.is_terminating && self.addon.is_none() && self.digest.as_ref() == Some(&wanted.digest)
    }

    /// Whether the object goes when it leaves the manifests. One that somebody else has made under its name stays.
    pub fn is_prunable(&self) -> bool {
        (self.digest.is_some() || self.addon.is_some()) && !self.is_kept && !self.is_terminating
    }
}

impl Object {
    /// Compares the live object with the result of a dry run.
    pub fn changes(&self, mut live: Value, mut applied: Value) -> Vec<FieldChange> {
        let earlier_secrets = live["metadata"]["annotations"][SECRET_FIELDS_ANNOTATION].as_str().unwrap_or_default();
        let secret_fields: Vec<_> =
            earlier_secrets.split(' ').map(str::to_owned).chain(self.secret_fields.iter().cloned()).collect();
        takeover::remove_dropped_fields(&live, self, &mut applied);
        [&mut live, &mut applied].into_iter().for_each(strip_bookkeeping);
        let is_secret =
            |keys: &str| (self.id().is_secret() && keys == "data") || secret_fields.iter().any(|it| it == keys);
        diff::between(&live, &applied, &is_secret)
    }
}

fn strip_bookkeeping(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.remove("status");
    let Some(Value::Object(metadata)) = fields.get_mut("metadata") else { return };
    metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    // kubectl's annotation is a copy of the whole object, with any secret in it.
    let prefixes = ["rke2w/", takeover::PREFIX, "kubectl.kubernetes.io/last-applied-configuration"];
    for marks in metadata.iter_mut().filter_map(|(_, value)| value.as_object_mut()) {
        marks.retain(|key, _| !prefixes.iter().any(|prefix| key.starts_with(prefix)));
    }
    metadata.retain(|_, value| value.as_object().is_none_or(|marks| !marks.is_empty()));
}
