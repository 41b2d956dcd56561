//! How a Kubernetes object is named.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub(super) const DEFAULT_NAMESPACE: &str = "default";

/// The built-in kinds that have no namespace. The API ignores a namespace that is written on one.
const CLUSTER_WIDE: [&str; 25] = [
    "APIService",
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IngressClass",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttributesClass",
];

/// The API groups of Kubernetes itself that have a dot in their name, without `.k8s.io`. Other groups with that ending,
/// such as the Gateway API's, come from CRDs.
const BUILT_IN_GROUPS: [&str; 13] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// An object's identity. It has no API version, as one object is served in several.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    /// None in the namespace `default`, and for a kind that has no namespace. A manifest need not tell these apart.
    pub namespace: Option<String>,
    pub name: String,
}

/// An object, with the version of its API to use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRef {
    pub id: ObjectId,
    pub version: String,
}

impl ObjectRef {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let mut id =
            ObjectId { group: group.to_owned(), kind: kind.to_owned(), namespace: None, name: name.to_owned() };
        let is_cluster_wide = id.is_built_in() && CLUSTER_WIDE.contains(&kind);
        id.namespace =
            (!is_cluster_wide && !["", DEFAULT_NAMESPACE].contains(&namespace)).then(|| namespace.to_owned());
        Self { id, version: version.to_owned() }
    }

    pub fn api_version(&self) -> String {
        match self.id.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

impl ObjectId {
    /// Whether the kind is of Kubernetes itself, so that no CRD can add or change it.
    pub fn is_built_in(&self) -> bool {
        !self.group.contains('.') || self.group.strip_suffix(".k8s.io").is_some_and(|it| BUILT_IN_GROUPS.contains(&it))
    }

    pub fn namespace_or_default(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub fn is_chart(&self) -> bool {
        self.is("helm.cattle.io", "HelmChart")
    }

    /// Whether the object is a HelmChart, or the HelmChartConfig of the chart of its name.
    pub fn configures_chart(&self) -> bool {
        self.is_chart() || self.is("helm.cattle.io", "HelmChartConfig")
    }

    /// Whether the object runs pods, which may go on to create CRDs, namespaces or webhooks.
    pub fn is_workload(&self) -> bool {
        ["apps", "batch"].contains(&self.group.as_str()) || self.is("", "Pod")
    }

    /// Whether deleting the object deletes data.
    pub fn holds_data(&self) -> bool {
        let is_storage = self.is("", "PersistentVolumeClaim") || self.is("", "PersistentVolume");
        is_storage || self.is_namespace() || self.is_crd() || self.is_chart()
    }

    fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}

impl Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
