//! The user's manifests, as Kubernetes objects. rke2w applies each object by server-side apply, and the state keeps an
//! inventory of them. An object is known by its group, kind, namespace and name, and never by its file.

pub mod charts;
pub(crate) mod document;
pub(crate) mod foreign;
mod live;
pub mod refusal;
pub mod takeover;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::live::{LiveObject, ObservedObjects, Preview};
use self::tree::Tree;
use crate::kubernetes::{ObjectId, ObjectRef, Request, ResourceType, Verb};
use crate::node::Digest;
use crate::problem::{Findings, Place, Problem};
use crate::secret::Secret;
use crate::spec::{BuiltIn, Cluster, Filling, Rke2Version, Secrets};

/// The field manager of rke2w's server-side applies.
pub const FIELD_MANAGER: &str = "rke2w";
/// The annotation with the digest of the object as it was applied. rke2w deletes no object that lacks it.
pub const DIGEST_ANNOTATION: &str = "rke2w/digest";
/// The annotation that lists the fields which were filled with secrets, so that a later plan hides their old values.
const SECRET_FIELDS_ANNOTATION: &str = "rke2w/secret-fields";
/// What `kubectl get -o yaml` prints and the API server alone may set.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// An object of the user's manifests, with its values filled in. It may hold secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Object {
    pub reference: ObjectRef,
    /// Its manifest, as `cluster.yaml` names it.
    pub file: String,
    pub place: Place,
    /// It changes with the object's contents, and with nothing else.
    pub digest: String,
    secret_fields: BTreeSet<String>,
    /// A value that is not known yet stands in it as a placeholder.
    pub has_placeholder: bool,
    yaml: String,
}

/// An entry of the state's inventory: an object that rke2w has applied, or is about to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRecord {
    pub reference: ObjectRef,
    pub file: String,
    /// None until the API has accepted the object.
    pub digest: Option<String>,
}

/// What the objects depend on, apart from `cluster.yaml`.
pub struct Surroundings<'a> {
    /// None offline.
    pub secrets: Option<&'a Secrets>,
    pub api_address: Option<Ipv4Addr>,
    pub ingress_address: Option<Ipv4Addr>,
    pub rke2_version: Rke2Version,
    /// Goes into each digest, so that nobody can test a guess at a secret against it. None before there is a state.
    pub digest_key: Option<&'a Secret>,
}

impl Object {
    pub fn id(&self) -> &ObjectId {
        &self.reference.id
    }

    /// The server-side apply. It takes over any field that somebody else has set, as the manifest is the record.
    pub fn request(&self, served: &ResourceType, is_dry_run: bool) -> Request {
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true{dry_run}", served.path_of(self.id()));
        Verb::Apply(self.yaml.clone()).at(path)
    }

    pub fn yaml(&self) -> &str {
        &self.yaml
    }

    pub fn record(&self, is_applied: bool) -> ObjectRecord {
        let digest = is_applied.then(|| self.digest.clone());
        ObjectRecord { reference: self.reference.clone(), file: self.file.clone(), digest }
    }

    /// A problem with this object, at its place in its manifest.
    pub fn problem(&self, message: impl std::fmt::Display) -> Problem {
        Problem::new(format!("{} in {}: {message}", self.id(), self.file)).at(Some(self.place.clone()))
    }
}

/// The objects of all manifests, in the order in which to apply them. An object that is defined twice is an error.
pub fn objects(cluster: &Cluster, surroundings: &Surroundings) -> Result<Vec<Object>, Findings> {
    let (mut objects, mut findings) = (Vec::new(), Findings::default());
    for manifest in &cluster.manifests {
        let known = |filling: &Filling| match filling {
            Filling::Text(text) => Some(text.clone()),
            Filling::Secret(source) => Some(surroundings.secrets?.get(source)?.expose().to_owned()),
            Filling::BuiltIn(BuiltIn::ClusterName) => Some(cluster.name.clone()),
            Filling::BuiltIn(BuiltIn::ApiAddress) => surroundings.api_address.map(|it| it.to_string()),
            Filling::BuiltIn(BuiltIn::IngressAddress) => surroundings.ingress_address.map(|it| it.to_string()),
        };
        for filled in manifest.fill(&known)? {
            let (file, place) = (manifest.file.clone(), manifest.place(filled.at));
            objects.push(finish(filled, file, place, surroundings));
        }
    }
    let mut first_definitions = HashMap::new();
    for object in &objects {
        let first: &Object = first_definitions.entry(object.id()).or_insert(object);
        if !std::ptr::eq(first, object) {
            let problem = object.problem(format!("it is also defined in {}, line {}", first.file, first.place.line));
            findings.error(problem.hint("keep one definition; moving an object to another file deletes nothing"));
        }
    }
    findings.checkpoint()?;
    objects.sort_by_key(|object| (rank(object.id()), object.id().clone()));
    Ok(objects)
}

/// Objects of a lower rank are applied earlier, and deleted later.
pub fn rank(id: &ObjectId) -> u8 {
    match id {
        _ if id.is_namespace() || id.is_crd() => 0,
        // A webhook that has no pod yet would refuse the very objects that run it.
        _ if id.group == "admissionregistration.k8s.io" => 5,
        _ if id.is_workload() => 2,
        _ if id.is_chart() => 3,
        _ if id.is_built_in() || id.configures_chart() => 1,
        _ => 4,
    }
}

fn finish(filled: tree::Filled, file: String, place: Place, surroundings: &Surroundings) -> Object {
    let tree::Filled { mut tree, secret_fields, has_placeholder, .. } = filled;
    let [api_version, kind, namespace, name] = ["apiVersion", "kind", "metadata.namespace", "metadata.name"]
        .map(|path| tree.text_at(path).unwrap_or_default());
    let reference = ObjectRef::new(api_version, kind, namespace, name);

    SERVER_METADATA.iter().for_each(|key| _ = tree.child("metadata").entries().remove(*key));
    let annotations = tree.child("metadata").child("annotations").entries();
    annotations.retain(|key, _| ![DIGEST_ANNOTATION, SECRET_FIELDS_ANNOTATION].contains(&key.as_str()));
    if !secret_fields.is_empty() {
        annotations.insert(SECRET_FIELDS_ANNOTATION.to_owned(), Tree::Text(secret_fields.iter().join(" ")));
    }
    if reference.id.is_secret() {
        encode_string_data(&mut tree);
    }
    if reference.id.configures_chart() {
        let policy = Tree::Text(surroundings.rke2_version.chart_failure_policy().to_owned());
        tree.child("spec").entries().entry("failurePolicy".to_owned()).or_insert(policy);
    }

    let key = surroundings.digest_key.map(Secret::expose).unwrap_or_default();
    let Digest(mut digest) = Digest::of(format!("{key} object {tree}"));
    digest.truncate(32);
    *tree.child("metadata").child("annotations").child(DIGEST_ANNOTATION) = Tree::Text(digest.clone());
    Object { reference, file, place, digest, secret_fields, has_placeholder, yaml: tree.to_string() }
}

/// Moves a Secret's `stringData` to `data`. Server-side apply would never remove a key that came from `stringData`.
fn encode_string_data(secret: &mut Tree) {
    let Some(mut strings) = secret.entries().remove("stringData") else { return };
    for (key, value) in std::mem::take(strings.entries()) {
        *secret.child("data").child(&key) = match value {
            Tree::Text(text) | Tree::Word(text) => Tree::Text(BASE64_STANDARD.encode(text)),
            // The API refuses any other value, and says why.
            other => other,
        };
    }
}
