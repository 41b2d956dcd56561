//! Takes over the objects that RKE2 applied for release 0.1.0, which put each manifest into RKE2's folder. A cluster
//! has such objects until its first `apply` with a later release, and again after the restore of an older snapshot.
//!
//! RKE2 deletes an object when its file no longer has it, but deletes nothing when the file itself is removed. So the
//! files are removed, and each object then gets rke2w as the manager of its fields. No object is made anew.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::{FIELD_MANAGER, Object};
use crate::kubernetes::{ObjectRef, Request, ResourceType, Verb, escaped, items_at, text_at};
use crate::render::MANIFESTS;
use crate::spec::merged;

/// The start of the labels and annotations that RKE2 puts on the objects of its manifests.
pub(super) const PREFIX: &str = "objectset.rio.cattle.io/";
/// With the value `false`, RKE2 leaves an object when its manifest no longer has it. So does rke2w.
pub const PRUNE_LABEL: &str = "objectset.rio.cattle.io/prune";
const HASH_LABEL: &str = "objectset.rio.cattle.io/hash";
const OWNER_ANNOTATION: &str = "objectset.rio.cattle.io/owner-name";
const APPLIED_ANNOTATION: &str = "objectset.rio.cattle.io/applied";
const KINDS_ANNOTATION: &str = "addon.k3s.cattle.io/gvks";
/// RKE2's field manager has the name of its server after this.
const MANAGER_PREFIX: &str = "deploy@";
/// No object is larger, so this bounds what an annotation can unpack to.
const LARGEST_OBJECT: u64 = 8 << 20;

/// Whether release 0.1.0 named this AddOn: `user-`, a manifest's stem, and ten digits of the hash of its path.
pub fn is_users_addon(name: &str) -> bool {
    let hash = name.rsplit('-').next().unwrap_or_default();
    name.starts_with("user-") && hash.len() == 10 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a server's file is one of the user's manifests, or the empty file that stood for a removed one.
pub fn is_users_file(path: &str) -> bool {
    let name = path.strip_prefix(MANIFESTS).and_then(|name| name.strip_prefix('/')?.strip_suffix(".yaml"));
    name.is_some_and(is_users_addon)
}

pub fn addon_path(addon: &str) -> String {
    format!("/apis/k3s.cattle.io/v1/namespaces/kube-system/addons/{}", escaped(addon))
}

/// The kinds of an AddOn's objects, each as a reference with no name.
pub fn kinds_of(addon: &Value) -> Vec<ObjectRef> {
    let kinds = addon["metadata"]["annotations"][KINDS_ANNOTATION].as_str().unwrap_or_default().split(';');
    let kinds = kinds.filter_map(|kind| kind.split_once(", Kind="));
    kinds.map(|(api_version, kind)| ObjectRef::new(api_version.trim_start_matches('/'), kind, "", "")).collect()
}

/// Lists the objects of a kind that RKE2 has applied, for any AddOn.
pub fn list_request(served: &ResourceType) -> Request {
    Verb::ListMetadata.at(format!("{}?labelSelector={}", served.path_of_all(), escaped(HASH_LABEL)))
}

/// The user's AddOn that an object belongs to. A controller may copy labels or annotations to an object of its own, and
/// RKE2 is then no manager of that object.
pub(super) fn addon_of(object: &Value) -> Option<String> {
    let addon = object["metadata"]["annotations"][OWNER_ANNOTATION].as_str().filter(|name| is_users_addon(name))?;
    items_at(object, "/metadata/managedFields").iter().any(is_rke2s).then(|| addon.to_owned())
}

fn is_rke2s(entry: &Value) -> bool {
    text_at(entry, "/manager").starts_with(MANAGER_PREFIX)
}

/// The patch that makes rke2w the manager of the fields that RKE2 has set, as `kubectl apply --server-side` does with
/// those of a client-side apply. Otherwise a field that leaves the manifest would stay in the object for good. The next
/// apply then removes RKE2's labels and annotations.
pub fn ownership_patch(object: &Value, wanted: &Object) -> Value {
    let is_ours =
        |entry: &&Value| is_rke2s(entry) || (entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply");
    let (ours, others): (Vec<_>, Vec<_>) = items_at(object, "/metadata/managedFields").iter().partition(is_ours);
    // The fields of one entry are those of one API version.
    let api_version = ours.last().map_or(wanted.reference.api_version().into(), |entry| entry["apiVersion"].clone());
    let sets = ours.iter().filter(|it| it["apiVersion"] == api_version).filter_map(|it| it["fieldsV1"].as_object());
    let entry = json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": sets.fold(json!({}), merged),
    });
    json!({ "metadata": {
        "resourceVersion": object["metadata"]["resourceVersion"],
        "managedFields": others.into_iter().cloned().chain([entry]).collect::<Value>(),
        // If the run ends after this patch, the annotation marks the object as rke2w's, and as not yet current.
        "annotations": { super::DIGEST_ANNOTATION: "" },
    } })
}

/// Corrects a dry run on an object that RKE2 still manages. The dry run keeps the fields that have left the manifest
/// since RKE2 applied it, and the real apply removes them.
pub(super) fn remove_dropped_fields(live: &Value, wanted: &Object, dry_run: &mut Value) {
    let earlier = || {
        let packed =
            live["metadata"]["annotations"][APPLIED_ANNOTATION].as_str().filter(|_| addon_of(live).is_some())?;
        let packed = BASE64_STANDARD_NO_PAD.decode(packed).ok()?;
        serde_json::from_reader(std::io::Read::take(GzDecoder::new(packed.as_slice()), LARGEST_OBJECT)).ok()
    };
    if let Some((earlier, now)) = earlier().and_then(|it| Some((it, serde_saphyr::from_str(wanted.yaml()).ok()?))) {
        remove_missing(&earlier, &now, dry_run);
        // The API keeps a Secret's `stringData` under `data`.
        if wanted.id().is_secret() {
            remove_missing(&json!({ "data": earlier["stringData"] }), &now, dry_run);
        }
    }
}

fn remove_missing(earlier: &Value, now: &Value, from: &mut Value) {
    match (earlier, from) {
        (Value::Object(earlier), Value::Object(from)) => {
            // The API fills in the namespace.
            for (key, value) in earlier.iter().filter(|(key, _)| *key != "namespace") {
                match (now.get(key), from.get_mut(key)) {
                    (None, Some(_)) if !value.is_object() => _ = from.remove(key),
                    (kept, Some(from)) => remove_missing(value, kept.unwrap_or(&Value::Null), from),
                    (_, None) => {}
                }
            }
        }
        (Value::Array(earlier), Value::Array(from)) => {
            for item in earlier.iter().filter(|item| item["name"].is_string()) {
                let is_it = |other: &Value| other["name"] == item["name"];
                match items_at(now, "").iter().find(|it| is_it(it)) {
                    Some(kept) => from.iter_mut().filter(|it| is_it(it)).for_each(|it| remove_missing(item, kept, it)),
                    None => from.retain(|it| !is_it(it)),
                }
            }
        }
        _ => {}
    }
}
