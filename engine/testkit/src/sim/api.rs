//! The simulator's Kubernetes API: the objects of the user's manifests, with pods, claims and Helm jobs. It has the
//! real one's oddities that rke2w meets, such as the status 500 for an unknown field.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use rke2w_core::kubernetes::{Request, Response, Verb, text_at};
use rke2w_core::node::Digest;
use serde_json::{Value, json};

use super::World;

/// The API version, the plural, the kind, and whether it has a namespace.
type Served = (&'static str, &'static str, &'static str, bool);

const KINDS: [Served; 12] = [
    ("v1", "namespaces", "Namespace", false),
    ("v1", "configmaps", "ConfigMap", true),
    ("v1", "secrets", "Secret", true),
    ("v1", "pods", "Pod", true),
    ("v1", "persistentvolumeclaims", "PersistentVolumeClaim", true),
    ("v1", "persistentvolumes", "PersistentVolume", false),
    ("apps/v1", "deployments", "Deployment", true),
    ("batch/v1", "jobs", "Job", true),
    ("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition", false),
    ("helm.cattle.io/v1", "helmcharts", "HelmChart", true),
    ("k3s.cattle.io/v1", "addons", "Addon", true),
    ("example.test/v1", "widgets", "Widget", false),
];
/// The one custom kind. It is served while this CRD exists, which a chart named `widgets` also makes.
const WIDGETS: &str = "widgets.example.test";
const ADDON_ANNOTATION: &str = "objectset.rio.cattle.io/owner-name";

/// It is kept outside of the objects, as a restore must not make a UID free again.
static LAST_UID: AtomicU64 = AtomicU64::new(0);

/// An object's kind, namespace and name.
pub type ObjectKey = (String, String, String);

#[derive(Clone, Default, PartialEq)]
pub struct Kubernetes {
    pub objects: BTreeMap<ObjectKey, Value>,
}

fn key(kind: &str, namespace: &str, name: &str) -> ObjectKey {
    (kind.to_owned(), namespace.to_owned(), name.to_owned())
}

fn reply(status: u16, body: &Value) -> Response {
    Response { status, body: body.to_string() }
}

fn refuse(status: u16, message: &str) -> Response {
    reply(status, &json!({ "kind": "Status", "message": message }))
}

impl Kubernetes {
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.objects.get(&key(kind, namespace, name))
    }

    /// Stores an object as a user or a controller would. One that exists keeps its UID.
    pub fn put(&mut self, mut object: Value) {
        let key =
            key(text_at(&object, "/kind"), text_at(&object, "/metadata/namespace"), text_at(&object, "/metadata/name"));
        let uid = self.objects.get(&key).map(|old| old["metadata"]["uid"].clone());
        object["metadata"]["uid"] =
            uid.unwrap_or_else(|| format!("{:016x}", LAST_UID.fetch_add(1, Ordering::Relaxed)).into());
        self.objects.insert(key, object);
    }

    /// Deletes an object, with all that is in it or that it owns.
    pub fn delete(&mut self, key: &ObjectKey) {
        let Some(gone) = self.objects.remove(key) else { return };
        let goes_too = |(kind, namespace, _): &ObjectKey, object: &Value| {
            (key.0 == "Namespace" && *namespace == key.2)
                || (key.2 == WIDGETS && kind == "Widget")
                || object["metadata"]["ownerReferences"][0]["uid"] == gone["metadata"]["uid"]
        };
        let dependents = self.objects.iter().filter(|(key, object)| goes_too(key, object)).map(|(key, _)| key.clone());
        dependents.collect_vec().iter().for_each(|key| self.delete(key));
    }

    /// Applies a file of a server's manifests folder as RKE2 does: the objects that it no longer has are deleted.
    pub fn deploy(&mut self, addon: &str, text: &str) {
        let documents =
            text.split("\n---\n").filter_map(|it| serde_yaml::from_str::<Value>(it).ok()).filter(Value::is_object);
        let objects = documents.collect_vec();
        let is_listed = |object: &Value| {
            objects
                .iter()
                .any(|it| (&it["kind"], &it["metadata"]["name"]) == (&object["kind"], &object["metadata"]["name"]))
        };
        let dropped = self
            .objects
            .iter()
            .filter(|(_, it)| it["metadata"]["annotations"][ADDON_ANNOTATION] == addon && !is_listed(it));
        dropped.map(|(key, _)| key.clone()).collect_vec().iter().for_each(|key| self.delete(key));

        let kind = |it: &Value| {
            format!(
                "{}{}, Kind={}",
                if it["apiVersion"] == "v1" { "/" } else { "" },
                text_at(it, "/apiVersion"),
                text_at(it, "/kind")
            )
        };
        let annotations = json!({ "addon.k3s.cattle.io/gvks": objects.iter().map(kind).unique().join(";") });
        let metadata = json!({ "name": addon, "namespace": "kube-system", "annotations": annotations });
        self.put(json!({ "kind": "Addon", "metadata": metadata, "spec": { "checksum": Digest::of(text) } }));
        for mut object in objects {
            let manager = json!({ "manager": "deploy@server", "operation": "Update", "apiVersion": object["apiVersion"], "fieldsV1": {} });
            object["metadata"]["annotations"][ADDON_ANNOTATION] = addon.into();
            object["metadata"]["labels"]["objectset.rio.cattle.io/hash"] = "0".into();
            object["metadata"]["managedFields"] = json!([manager]);
            self.put(object);
        }
    }

    pub(super) fn addons(&self) -> BTreeMap<String, Digest> {
        let addons = self.objects.iter().filter(|((kind, ..), _)| kind == "Addon");
        addons.map(|((.., name), addon)| (name.clone(), Digest(text_at(addon, "/spec/checksum").to_owned()))).collect()
    }

    fn served(&self, api_version: &str) -> Vec<Served> {
        let has_widgets = self.get("CustomResourceDefinition", "", WIDGETS).is_some();
        KINDS
            .into_iter()
            .filter(|(version, _, kind, _)| *version == api_version && (*kind != "Widget" || has_widgets))
            .collect()
    }

    pub(super) fn answer(&mut self, Request { path, verb }: &Request) -> Response {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let parts = path.split('/').skip(1).collect_vec();
        let (api_version, rest) = match parts.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return refuse(404, "no such group"),
        };
        let (namespace, plural, name) = match *rest {
            [] if self.served(&api_version).is_empty() => return refuse(404, "no such version"),
            [] => {
                let resource = |(_, name, kind, namespaced): Served| json!({ "name": name, "kind": kind, "namespaced": namespaced });
                return reply(
                    200,
                    &json!({ "resources": self.served(&api_version).into_iter().map(resource).collect_vec() }),
                );
            }
            ["namespaces", namespace, "pods", name, "log"] => {
                let log = self.get("Pod", namespace, name).map(|pod| text_at(pod, "/log").to_owned());
                return Response { status: 200, body: log.unwrap_or_default() };
            }
            ["namespaces", namespace, plural] => (namespace, plural, None),
            ["namespaces", namespace, plural, name] => (namespace, plural, Some(name)),
            [plural] => ("", plural, None),
            [plural, name] => ("", plural, Some(name)),
            _ => panic!("the simulator has no {path}"),
        };
        let Some((.., kind, _)) = self.served(&api_version).into_iter().find(|it| it.1 == plural) else {
            return refuse(404, "no such kind");
        };
        let Some(name) = name else { return self.list(kind, query) };
        let key = key(kind, namespace, name);
        match (verb, self.objects.get_mut(&key)) {
            (Verb::Apply(yaml), _) => self.apply(&key, serde_yaml::from_str(yaml).unwrap(), query.contains("dryRun")),
            (_, None) => refuse(404, "not found"),
            (Verb::Get, Some(object)) => reply(200, object),
            (Verb::GetMetadata | Verb::ListMetadata, Some(object)) => {
                reply(200, &json!({ "metadata": object["metadata"] }))
            }
            (Verb::Merge(patch), Some(object)) => {
                *object = rke2w_core::spec::merged(object.take(), patch.as_object().unwrap());
                reply(200, object)
            }
            (Verb::Delete { uid }, Some(object)) if object["metadata"]["uid"] != **uid => refuse(409, "another UID"),
            (Verb::Delete { .. }, Some(_)) => {
                self.delete(&key);
                reply(200, &json!({}))
            }
        }
    }

    fn list(&self, kind: &str, query: &str) -> Response {
        let selector =
            url::form_urlencoded::parse(query.as_bytes()).next().map(|(_, it)| it.into_owned()).unwrap_or_default();
        let is_selected = |object: &&Value| match selector.split(',').next().unwrap_or_default() {
            "" => true,
            first => match first.split_once('=') {
                Some(("spec.nodeName", node)) => object["spec"]["nodeName"] == node,
                Some((label, value)) => object["metadata"]["labels"][label] == value,
                None => !object["metadata"]["labels"][first].is_null(),
            },
        };
        let objects = self.objects.iter().filter(|((own, ..), _)| own == kind).map(|(_, object)| object);
        reply(200, &json!({ "items": objects.filter(is_selected).collect_vec() }))
    }

    fn apply(&mut self, key: &ObjectKey, mut object: Value, is_dry_run: bool) -> Response {
        let (kind, namespace, _) = key;
        if !["", "default", "kube-system"].contains(&namespace.as_str())
            && self.get("Namespace", "", namespace).is_none()
        {
            return refuse(404, &format!("namespaces \"{namespace}\" not found"));
        }
        if object.get("spek").is_some() {
            return refuse(500, "failed to create typed patch object: .spek: field not declared in schema");
        }
        if object["spec"]["replicas"].as_i64().is_some_and(|replicas| replicas < 0) {
            return refuse(422, "spec.replicas: Invalid value: must be greater than or equal to 0");
        }
        let old = self.objects.get(key).cloned().unwrap_or_default();
        let generation = old["metadata"]["generation"].as_u64().unwrap_or(0) + u64::from(old["spec"] != object["spec"]);
        object["metadata"]["generation"] = generation.into();
        object["metadata"]["namespace"] = Some(namespace.as_str()).filter(|it| !it.is_empty()).into();
        // Another manager's fields stay, unless rke2w has taken them over.
        if text_at(&old, "/metadata/managedFields/0/manager").starts_with("deploy@") {
            object["metadata"] =
                rke2w_core::spec::merged(old["metadata"].clone(), object["metadata"].as_object().unwrap());
        }
        if !is_dry_run {
            self.put(object.clone());
            if kind == "HelmChart" && old["spec"] != object["spec"] {
                self.run_helm(key);
            }
        }
        reply(200, &object)
    }

    /// A chart fails with the log in its `fails` field, if it has one.
    fn run_helm(&mut self, chart: &ObjectKey) {
        let (_, namespace, name) = chart;
        let (chart, job) = (self.objects[chart].clone(), format!("helm-install-{name}"));
        self.delete(&key("Job", namespace, &job));
        let owned_by = |owner: &Value, labels| json!({ "name": job, "namespace": namespace, "labels": labels, "ownerReferences": [{ "uid": owner["metadata"]["uid"], "controller": true }] });
        let log = chart["spec"]["fails"].as_str();
        let conditions = json!([{ "type": "Complete", "status": if log.is_none() { "True" } else { "False" } }]);
        let metadata = owned_by(&chart, json!({ "helmcharts.helm.cattle.io/chart": name }));
        self.put(json!({ "kind": "Job", "metadata": metadata, "status": { "conditions": conditions } }));
        let job = self.objects[&key("Job", namespace, &job)].clone();
        let status = json!({ "containerStatuses": [{ "restartCount": 0, "state": { "terminated": { "exitCode": u8::from(log.is_some()) } } }] });
        let metadata = owned_by(&job, json!({ "batch.kubernetes.io/controller-uid": job["metadata"]["uid"] }));
        self.put(json!({ "kind": "Pod", "metadata": metadata, "status": status, "log": log }));
        if name == "widgets" && log.is_none() {
            self.put(json!({ "kind": "CustomResourceDefinition", "metadata": { "name": WIDGETS } }));
        }
    }
}

impl World {
    /// Has a server that has just started apply the user's manifests in its folder, as RKE2 did for release 0.1.0.
    pub fn deploy_manifests(&mut self, server: &str) {
        for (path, text) in &self.machines[server].files {
            let name = path.strip_prefix(rke2w_core::render::MANIFESTS).and_then(|it| it[1..].strip_suffix(".yaml"));
            name.filter(|name| name.starts_with("user-"))
                .into_iter()
                .for_each(|addon| self.kubernetes.deploy(addon, text));
        }
    }

    /// Starts a pod that has no controller.
    pub fn run_unmanaged_pod(&mut self, name: &str, node: &str) {
        self.kubernetes.put(json!({ "kind": "Pod", "metadata": { "namespace": "default", "name": name }, "spec": { "nodeName": node } }));
    }

    pub fn add_local_volume(&mut self, name: &str, node: &str, path: &str) {
        let rule = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
        let affinity = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [rule] }] } });
        let spec = json!({ "local": { "path": path }, "nodeAffinity": affinity });
        self.kubernetes.put(json!({ "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec }));
    }
}
