//! The top-level keys about what runs in the cluster: Cilium, the add-ons and storage.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use serde_json::{Value, json};

use super::labels;
use crate::cloud::{PortRange, StorageClass, Toleration};
use crate::problem::Problem;
use crate::spec::Cluster;
use crate::spec::reading::fields::Fields;
use crate::spec::reading::reader::{Field, Read, Table, list_of};
use crate::spec::reading::tree::{Tree, tree, value_at};
use crate::spec::reading::values::{choice, flag, name, not_a, text};

pub const KUBE_VIP: &str = "kube-vip";
pub const COREDNS: &str = "coredns";
pub const METRICS_SERVER: &str = "metrics-server";
/// The charts that come with RKE2, whether a cluster runs them or not.
pub const BUNDLED_CHARTS: [&str; 17] = [
    "rke2-calico",
    "rke2-calico-crd",
    "rke2-canal",
    "rke2-cilium",
    "rke2-coredns",
    "rke2-flannel",
    "rke2-gateway-api-crd",
    "rke2-ingress-nginx",
    "rke2-metrics-server",
    "rke2-multus",
    "rke2-runtimeclasses",
    "rke2-security-responder",
    "rke2-snapshot-controller",
    "rke2-snapshot-controller-crd",
    "rke2-snapshot-validation-webhook",
    "rke2-traefik",
    "rke2-traefik-crd",
];

pub static CILIUM_FIELDS: LazyLock<Fields> = LazyLock::new(|| Fields::parse(include_str!("cilium-values.txt")));

/// The values of Cilium's chart that only rke2w may set, each with what decides it.
pub const OUR_CILIUM_VALUES: [(&str, &str); 6] = [
    ("kubeProxyReplacement", "it follows `kube_proxy`"),
    ("k8sServiceHost", "Cilium reaches the API through each node's own port"),
    ("k8sServicePort", "Cilium reaches the API through each node's own port"),
    ("cni.chainingMode", "it follows `kube_proxy`"),
    ("MTU", "it follows the nodes' network"),
    ("operator.replicas", "it follows the number of servers"),
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddonSettings {
    pub kube_proxy: bool,
    pub gateway_api_crd: bool,
    pub cilium_values: Tree,
    /// The `addons` key, by the name under which the plan lists each add-on.
    pub overrides: BTreeMap<String, AddonOverride>,
    pub load_balancer_settings: BTreeMap<String, String>,
    /// If unset, the provider chooses the StorageClasses.
    pub storage_classes: Option<Vec<StorageClass>>,
    /// If unset, the taints of every agent pool are tolerated.
    pub agent_tolerations: Option<Vec<Toleration>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddonOverride {
    pub version: Option<String>,
    pub values: Tree,
}

impl AddonSettings {
    /// One of `cilium_values`, by its keys joined with dots. It is null if the user has not set it.
    pub fn cilium(&self, path: &str) -> &Value {
        value_at(&self.cilium_values, path)
    }

    /// Whether the user has switched on a part of Cilium, such as `hubble.relay`.
    pub fn cilium_has(&self, part: &str) -> bool {
        self.cilium(part)["enabled"] == true
    }
}

impl Cluster {
    /// The range of node ports as Cilium takes it, if that is safe. Cilium serves no host port within the range, and
    /// keeps the range from the kernel's ports for outgoing connections, which start at 32768.
    pub fn node_ports_for_cilium(&self) -> Option<String> {
        let PortRange { first, last } = self.node_ports();
        (first >= 1024 && last < 32768).then(|| format!("{first},{last}"))
    }
}

pub fn read(table: &mut Table) -> AddonSettings {
    AddonSettings {
        kube_proxy: table.or_default("kube_proxy", flag),
        gateway_api_crd: table.or_default("gateway_api_crd", flag),
        cilium_values: table.or_default("cilium_values", cilium_values),
        overrides: table.or_default("addons", |field| field.map(addon)),
        load_balancer_settings: table
            .or_default("load_balancer_settings", |field| field.map(|_, field| text(field).map(Some))),
        storage_classes: table.optional("storage_classes", storage_classes),
        agent_tolerations: table.optional("agent_daemonset_tolerations", list_of(labels::toleration)),
    }
}

fn cilium_values(field: &Field) -> Read<Tree> {
    let mut values = tree(field)?;
    CILIUM_FIELDS.conform(&mut values);
    let mut values = Value::Object(values);
    let refuse = |path: &str, problem| field.report.refuse(&format!("{}.{path}", field.path), problem);
    for (path, reason) in OUR_CILIUM_VALUES {
        // A value that is no map, such as `cni: null`, would erase the keys under it too.
        let end =
            path.split('.').try_fold(&values, |value, key| value.as_object().map_or(Some(value), |map| map.get(key)));
        if end.is_some() {
            refuse(path, Problem::new("rke2w sets this value").hint(format!("remove it: {reason}")));
        }
    }
    if let Some(Value::Object(encryption)) = values.get_mut("encryption") {
        // The chart's default is IPsec, which needs a key and a protocol that no rule admits.
        if encryption.entry("type").or_insert(json!("wireguard")) != "wireguard" {
            refuse("encryption.type", Problem::new("only WireGuard is supported").hint("write `type: wireguard`"));
        }
    }
    Ok(values.as_object().cloned().unwrap_or_default())
}

/// Reads one entry of `addons`. Which names exist depends on the provider, so the planner checks the name.
fn addon(name: &str, field: &Field) -> Read<Option<AddonOverride>> {
    if name == "cilium" {
        return Err(Problem::new("Cilium has a key of its own").hint("use `cilium_values`; its version is RKE2's"));
    }
    let version = |field: &Field| match name {
        COREDNS | METRICS_SERVER => Err(Problem::new("this add-on comes with RKE2").hint("set `rke2_version` instead")),
        _ => version(field),
    };
    let values = |field: &Field| match name {
        KUBE_VIP => {
            Err(Problem::new("kube-vip is not a chart and has no values").hint("only its `version` can be set"))
        }
        _ => tree(field),
    };
    field.table(|table| {
        Some(AddonOverride { version: table.optional("version", version), values: table.or_default("values", values) })
    })
}

fn version(field: &Field) -> Read<String> {
    let text = field.text()?;
    let is_exact = text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    is_exact
        .then(|| text.to_owned())
        .ok_or_else(|| not_a("one version", text).hint("write it in full, such as `2.37.1`"))
}

fn storage_classes(field: &Field) -> Read<Vec<StorageClass>> {
    let classes = field.list(storage_class).into_iter().flatten().collect_vec();
    if let Some(name) = classes.iter().map(|class| &class.name).duplicates().next() {
        return Err(Problem::new(format!("two classes are named `{name}`")).hint("rename one"));
    }
    if classes.iter().filter(|class| class.is_default).count() > 1 {
        return Err(Problem::new("more than one class is the default").hint("keep `default: true` on one"));
    }
    Ok(classes)
}

fn storage_class(field: &Field) -> Read<Option<StorageClass>> {
    let retains = |field: &Field| choice(field, &[("Retain", true), ("Delete", false)]);
    field.table(|table| {
        let name = table.required("name", "fast", name);
        let volume_type = table.optional("type", text);
        let retain = table.optional("reclaim_policy", retains).unwrap_or(true);
        let is_default = table.or_default("default", flag);
        Some(StorageClass { name: name?, volume_type, retain, is_default })
    })
}
