//! The OpenStack cloud controller and Cinder's CSI driver.

mod cloud_conf;
#[cfg(test)]
mod tests;

use rke2w_sdk::driver::{AddonContext, Addons, Chart, NodeFile, Secret, StorageClass, Toleration};
use rke2w_sdk::types::Role;
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};

pub use self::cloud_conf::{ENDPOINT_TYPE, OVN_DEFAULTS};
use crate::resources::unique_name;

const REPOSITORY: &str = "https://kubernetes.github.io/cloud-provider-openstack";
const CONTROLLER: &str = "openstack-cloud-controller-manager";
const CSI: &str = "openstack-cinder-csi";
const CSI_DRIVER: &str = "cinder.csi.openstack.org";
const SECRET: &str = "cloud-config";
/// Where the engine puts a node's files.
const NODE_FOLDER: &str = "/etc/rke2w/cloud";

pub fn supply(context: &AddonContext) -> Result<Addons> {
    let version = chart_version(context.kubernetes_minor)?;
    let chart = |name: &str, bootstrap, values: Value| Chart {
        release: name.into(),
        repository: REPOSITORY.into(),
        name: name.into(),
        version: version.into(),
        bootstrap,
        values: format!("{values:#}\n"),
    };

    let login = cloud_conf::login(context)?;
    let metadata = cloud_conf::metadata()?;
    let balancers = cloud_conf::load_balancer(context)?;
    let storage = cloud_conf::block_storage(context)?;
    let with_authorities = |conf: String| {
        let mut files = vec![(cloud_conf::FILE.to_owned(), conf)];
        let authorities = context.ca_certificates.clone();
        files.extend(authorities.map(|pem| (cloud_conf::CA_FILE.to_owned(), pem)));
        files
    };

    let controller_conf = with_authorities(format!("{login}\n{metadata}\n{balancers}"));
    let mut charts = vec![chart(CONTROLLER, true, controller_values(context, restart_mark(&controller_conf)))];
    let (mut files, mut storage_classes) = (Vec::new(), Vec::new());
    if context.services.volumes {
        storage_classes = wanted_classes(context);
        // The CSI chart would mount one Secret on every node. Using files keeps the credential off the agents.
        let csi_conf = with_authorities(format!("{login}\n{metadata}\n{storage}"));
        charts.push(chart(CSI, false, csi_values(context, restart_mark(&csi_conf))));
        let contents = format!("{metadata}\n{storage}");
        files.push(NodeFile { role: Role::Agent, name: cloud_conf::FILE.into(), contents });
        files.extend(csi_conf.into_iter().map(|(name, contents)| NodeFile { role: Role::Server, name, contents }));
    }

    let secrets = vec![Secret { name: SECRET.into(), entries: controller_conf }];
    Ok(Addons { cloud_controller: true, charts, secrets, files, storage_classes, manifests: Vec::new() })
}

/// Pod annotations that change with the configuration. Both controllers read their configuration only at start, so Helm
/// must replace their pods for a new credential or setting to take effect.
fn restart_mark(files: &[(String, String)]) -> Value {
    // This is FNV-1a, because `std`'s hasher may change between releases, which would restart the pods needlessly.
    let bytes = files.iter().flat_map(|(_, text)| text.bytes());
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    json!({"checksum/cloud-conf": format!("fnv-{hash:08x}")})
}

/// Chart 2.N is made for Kubernetes 1.N.
fn chart_version(kubernetes_minor: u32) -> Result<&'static str> {
    match kubernetes_minor {
        35 => Ok("2.35.0"),
        36 => Ok("2.36.0"),
        37.. => Ok("2.37.1"),
        older => Err(Error::invalid(format!("the OpenStack driver has no add-ons for Kubernetes 1.{older}"))
            .with_hint("use Kubernetes 1.35 or newer")),
    }
}

fn controller_values(context: &AddonContext, pod_annotations: Value) -> Value {
    // Helm merges this with the chart's own selector, which only a null removes.
    let selector = json!({"node-role.kubernetes.io/control-plane": null});
    let local_api = [("HOST", "127.0.0.1"), ("PORT", "6443")]
        .map(|(part, value)| json!({"name": format!("KUBERNETES_SERVICE_{part}"), "value": value}));
    json!({
        "cluster": {"name": unique_name(&context.owner)},
        "secret": {"enabled": true, "create": false, "name": SECRET},
        "nodeSelector": with_server_labels(selector, context),
        "tolerations": tolerations(&context.server_tolerations),
        "podAnnotations": pod_annotations,
        "priorityClassName": "system-cluster-critical",
        // Not `route`: the pod network needs no routes in the cloud.
        "enabledControllers": ["cloud-node", "cloud-node-lifecycle", "service"],
        // The controller starts before the cluster's DNS and Services work, on a host that has an API server.
        "dnsPolicy": "Default",
        "extraEnv": local_api.into_iter().chain(proxy_variables(context)).collect::<Value>(),
        // The chart's defaults are kubeadm's folders.
        "extraVolumes": [],
        "extraVolumeMounts": [],
    })
}

fn proxy_variables(context: &AddonContext) -> Vec<Value> {
    let Some(secret) = &context.proxy_secret else { return Vec::new() };
    let variable = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}});
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(variable).into()
}

fn csi_values(context: &AddonContext, pod_annotations: Value) -> Value {
    let apart = json!({"weight": 100, "podAffinityTerm": {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"release": CSI, "component": "controllerplugin"}},
    }});
    let mut plugin = json!({
        "volumes": [{"name": "cloud-config", "hostPath": {"path": NODE_FOLDER, "type": "Directory"}}],
        "volumeMounts": [{"name": "cloud-config", "mountPath": cloud_conf::FOLDER, "readOnly": true}],
        "extraEnv": proxy_variables(context),
        "nodePlugin": {"tolerations": tolerations(&context.agent_tolerations)},
        "controllerPlugin": {
            "replicas": context.servers.clamp(1, 2),
            "nodeSelector": with_server_labels(json!({}), context),
            "tolerations": tolerations(&context.server_tolerations),
            "podAnnotations": pod_annotations,
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        },
    });
    // `ignore-volume-az` alone still asks Cinder for the node's zone, which it may not have.
    if !context.zonal_volumes {
        plugin["extraArgs"] = "- --with-topology=false".into();
    }
    json!({
        "clusterID": unique_name(&context.owner),
        "secret": {"enabled": false, "hostMount": false, "filename": cloud_conf::FILE},
        "priorityClassName": "system-node-critical",
        "csi": {"plugin": plugin},
        // The chart's own StorageClasses name no volume type, and bind a volume before its pod has a zone.
        "storageClass": {"enabled": false, "custom": classes(context)},
    })
}

/// The StorageClasses to create, each with the type that its volumes get.
fn wanted_classes(context: &AddonContext) -> Vec<StorageClass> {
    // Deleting a PersistentVolumeClaim by mistake should not delete its data.
    let defaults = [("csi-cinder-retain", true), ("csi-cinder-delete", false)].map(|(name, retain)| StorageClass {
        name: name.into(),
        volume_type: None,
        retain,
        is_default: retain,
    });
    let typed =
        |class: StorageClass| StorageClass { volume_type: class.volume_type.or(context.volume_type.clone()), ..class };
    context.storage_classes.clone().unwrap_or(defaults.into()).into_iter().map(typed).collect()
}

/// The storage classes and the snapshot class, as YAML documents.
fn classes(context: &AddonContext) -> String {
    let snapshots = context.volume_snapshots.then(snapshot_class);
    wanted_classes(context).iter().map(storage_class).chain(snapshots).map(|it| format!("---\n{it}\n")).collect()
}

fn storage_class(wanted: &StorageClass) -> Value {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": wanted.is_default.to_string()});
    let mut class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": wanted.name, "annotations": annotations},
        "provisioner": CSI_DRIVER,
        "reclaimPolicy": if wanted.retain { "Retain" } else { "Delete" },
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    });
    if let Some(volume_type) = &wanted.volume_type {
        class["parameters"] = json!({"type": volume_type});
    }
    class
}

fn snapshot_class() -> Value {
    let annotations = json!({"snapshot.storage.kubernetes.io/is-default-class": "true"});
    json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshotClass",
        "metadata": {"name": "csi-cinder-snapshot", "annotations": annotations},
        "driver": CSI_DRIVER,
        "deletionPolicy": "Delete",
        // Cinder refuses a snapshot of an attached volume otherwise.
        "parameters": {"force-create": "true"},
    })
}

fn with_server_labels(mut selector: Value, context: &AddonContext) -> Value {
    for (key, value) in &context.server_labels {
        selector[key.as_str()] = value.as_str().into();
    }
    selector
}

/// To Kubernetes, an empty key or effect matches any.
fn tolerations(tolerations: &[Toleration]) -> Value {
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    let each = |Toleration { key, value, effect }: &Toleration| {
        let operator = if value.is_some() { "Equal" } else { "Exists" };
        json!({"key": text(key), "operator": operator, "value": text(value), "effect": text(effect)})
    };
    tolerations.iter().map(each).collect()
}
