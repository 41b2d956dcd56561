//! Exoscale's CSI driver, which has no chart. No cloud controller is installed, because the load balancers that it
//! makes can lead only to instance pools.

use rke2w_sdk::driver::{AddonContext, Addons, Manifest, Secret, StorageClass, Toleration};
use rke2w_sdk::{Error, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const DRIVER: &str = "csi.exoscale.com";
const IMAGE: &str = "docker.io/exoscale/csi-driver:0.34.3";
const SECRET: &str = "exoscale-credentials";
const CONTROLLER: &str = "exoscale-csi-controller";
const NODE: &str = "exoscale-csi-node";
const SOCKET: &str = "/csi/csi.sock";
const METADATA_HOST: &str = "metadata.exoscale.com";
const RBAC: &str = "rbac.authorization.k8s.io";

/// An API group, its resources, and the verbs that are allowed on them.
type Grant = (&'static str, &'static str, &'static str);

const CONTROLLER_GRANTS: [Grant; 10] = [
    ("", "nodes pods", "get list watch"),
    ("", "persistentvolumes", "get list watch create update patch delete"),
    ("", "persistentvolumeclaims persistentvolumeclaims/status", "get list watch update patch"),
    ("", "events", "list watch create update patch"),
    ("storage.k8s.io", "storageclasses csinodes", "get list watch"),
    ("storage.k8s.io", "volumeattachments volumeattachments/status", "get list watch update patch"),
    ("snapshot.storage.k8s.io", "volumesnapshots volumesnapshotclasses", "get list watch"),
    ("snapshot.storage.k8s.io", "volumesnapshotcontents", "get list watch create update patch delete"),
    ("snapshot.storage.k8s.io", "volumesnapshotcontents/status", "update patch"),
    ("coordination.k8s.io", "leases", "get list watch create update patch delete"),
];
const NODE_GRANTS: [Grant; 2] = [("", "nodes", "get"), ("storage.k8s.io", "volumeattachments", "list")];

pub fn supply(context: &AddonContext) -> Result<Addons> {
    if !context.load_balancer_settings.is_empty() {
        return Err(Error::unsupported("`load_balancer_settings`"));
    }
    if context.storage_classes.iter().flatten().any(|class| class.volume_type.is_some()) {
        return Err(
            Error::invalid("Exoscale's volumes have no types").with_hint("remove `type` from `storage_classes`")
        );
    }
    let credential = context.credential.as_ref().ok_or_else(|| Error::invalid("the CSI driver needs an API key"))?;
    let entries = [
        ("EXOSCALE_API_KEY", &credential.id),
        ("EXOSCALE_API_SECRET", &credential.secret),
        ("EXOSCALE_API_ENDPOINT", &context.endpoint),
    ];
    // The CSI driver reads its API key only at start, so a new key must replace the pods.
    let digest = Sha256::digest(format!("{} {}", credential.id, context.endpoint));
    let mark: String = digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect();

    let mut objects = vec![json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": { "name": DRIVER },
        "spec": { "attachRequired": true, "podInfoOnMount": true },
    })];
    objects.extend(account(CONTROLLER, &CONTROLLER_GRANTS).into_iter().chain(account(NODE, &NODE_GRANTS)));
    let mut controller = workload("Deployment", CONTROLLER, &mark, controller_pod(context));
    controller["spec"]["replicas"] = context.servers.clamp(1, 2).into();
    objects.extend([controller, workload("DaemonSet", NODE, &mark, node_pod(context))]);

    let storage_classes = storage_classes(context);
    objects.extend(storage_classes.iter().map(storage_class));

    let mut manifests = vec![manifest("csi", objects)];
    // This is a separate manifest, because its kind exists only once RKE2 has installed its snapshot controller.
    manifests.extend(context.volume_snapshots.then(|| manifest("snapshot-class", vec![snapshot_class()])));
    let secret =
        Secret { name: SECRET.into(), entries: entries.map(|(name, value)| (name.to_owned(), value.clone())).into() };
    Ok(Addons {
        cloud_controller: false,
        charts: Vec::new(),
        secrets: vec![secret],
        files: Vec::new(),
        storage_classes,
        manifests,
    })
}

fn manifest(name: &str, objects: Vec<Value>) -> Manifest {
    Manifest { name: name.into(), contents: objects.iter().map(|object| format!("---\n{object:#}\n")).collect() }
}

fn account(name: &str, grants: &[Grant]) -> [Value; 3] {
    let words = |text: &'static str| text.split(' ').collect::<Value>();
    let rule = |&(group, resources, verbs): &Grant| json!({ "apiGroups": [group], "resources": words(resources), "verbs": words(verbs) });
    let (version, rules) = (format!("{RBAC}/v1"), grants.iter().map(rule).collect::<Value>());
    [
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name, "namespace": "kube-system" } }),
        json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": { "name": name }, "rules": rules }),
        json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "metadata": { "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": "kube-system" }],
            "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": name },
        }),
    ]
}

fn workload(kind: &str, name: &str, mark: &str, mut pod: Value) -> Value {
    pod["serviceAccountName"] = name.into();
    // The pods must resolve the name of Exoscale's API before the cluster's DNS works.
    pod["dnsPolicy"] = "Default".into();
    let metadata = json!({ "labels": { "app": name }, "annotations": { "checksum/api-key": mark } });
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": { "name": name, "namespace": "kube-system" },
        "spec": { "selector": { "matchLabels": { "app": name } }, "template": { "metadata": metadata, "spec": pod } },
    })
}

/// The CSI driver's container. With no cloud controller, it learns its zone and instance from the metadata service.
fn plugin(context: &AddonContext, mode: &str) -> Value {
    let secrets = [SECRET].into_iter().chain(context.proxy_secret.as_deref());
    let node = json!({ "name": "CSI_NODE_NAME", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } });
    // The CSI driver reaches the metadata service by host name, and would take a proxy's answer for its own zone and
    // instance.
    let direct = json!({ "name": "NO_PROXY", "value": format!("$(NO_PROXY),{METADATA_HOST}") });
    json!({
        "name": "plugin",
        "image": IMAGE,
        "args": [format!("--endpoint=unix://{SOCKET}"), format!("--mode={mode}"), format!("--zones={}", context.region)],
        "env": if context.proxy_secret.is_some() { vec![node, direct] } else { vec![node] },
        "envFrom": secrets.map(|name| json!({ "secretRef": { "name": name } })).collect::<Value>(),
        "volumeMounts": [{ "name": "socket", "mountPath": "/csi" }],
    })
}

/// A sidecar container. The versions are those that the CSI driver's release is deployed with.
fn sidecar(name: &str, version: &str, arguments: &[&str]) -> Value {
    let socket = format!("--csi-address={SOCKET}");
    json!({
        "name": name,
        "image": format!("registry.k8s.io/sig-storage/{name}:{version}"),
        "args": arguments.iter().copied().chain([socket.as_str()]).collect::<Value>(),
        "volumeMounts": [{ "name": "socket", "mountPath": "/csi" }],
    })
}

fn controller_pod(context: &AddonContext) -> Value {
    const ELECT: &str = "--leader-election";
    let mut containers = vec![
        plugin(context, "controller"),
        sidecar(
            "csi-provisioner",
            "v3.6.0",
            &[ELECT, "--feature-gates=Topology=true", "--default-fstype=ext4", "--timeout=10m"],
        ),
        sidecar("csi-attacher", "v4.4.1", &[ELECT]),
        sidecar("csi-resizer", "v1.9.0", &[ELECT]),
    ];
    containers.extend(context.volume_snapshots.then(|| sidecar("csi-snapshotter", "v6.3.0", &[ELECT])));
    json!({
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": context.server_labels.iter().cloned().collect::<Value>(),
        "tolerations": tolerations(&context.server_tolerations),
        "containers": containers,
        "volumes": [{ "name": "socket", "emptyDir": {} }],
    })
}

fn node_pod(context: &AddonContext) -> Value {
    let folder = format!("/var/lib/kubelet/plugins/{DRIVER}");
    let socket = json!({ "name": "socket", "mountPath": "/csi" });
    let mut plugin = plugin(context, "node");
    plugin["securityContext"] = json!({ "privileged": true });
    plugin["volumeMounts"] = json!([
        socket,
        { "name": "kubelet", "mountPath": "/var/lib/kubelet", "mountPropagation": "Bidirectional" },
        { "name": "devices", "mountPath": "/dev" },
    ]);
    let mut registrar =
        sidecar("csi-node-driver-registrar", "v2.16.0", &[&format!("--kubelet-registration-path={folder}/csi.sock")]);
    registrar["volumeMounts"] = json!([socket, { "name": "registry", "mountPath": "/registration" }]);
    let on_host = |(name, path)| json!({ "name": name, "hostPath": { "path": path, "type": "DirectoryOrCreate" } });
    let volumes = [
        ("socket", folder.as_str()),
        ("registry", "/var/lib/kubelet/plugins_registry"),
        ("kubelet", "/var/lib/kubelet"),
        ("devices", "/dev"),
    ];
    json!({
        "priorityClassName": "system-node-critical",
        "tolerations": tolerations(&context.agent_tolerations),
        "containers": [plugin, registrar],
        "volumes": volumes.map(on_host),
    })
}

/// To Kubernetes, an empty key or effect matches any.
fn tolerations(tolerations: &[Toleration]) -> Value {
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    let each = |Toleration { key, value, effect }: &Toleration| {
        let operator = if value.is_some() { "Equal" } else { "Exists" };
        json!({ "key": text(key), "operator": operator, "value": text(value), "effect": text(effect) })
    };
    tolerations.iter().map(each).collect()
}

fn storage_classes(context: &AddonContext) -> Vec<StorageClass> {
    // Deleting a PersistentVolumeClaim by mistake should not delete its data.
    let defaults = [("exoscale-retain", true), ("exoscale-delete", false)].map(|(name, retain)| StorageClass {
        name: name.into(),
        volume_type: None,
        retain,
        is_default: retain,
    });
    context.storage_classes.clone().unwrap_or(defaults.into())
}

fn storage_class(wanted: &StorageClass) -> Value {
    let annotations = json!({ "storageclass.kubernetes.io/is-default-class": wanted.is_default.to_string() });
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": wanted.name, "annotations": annotations },
        "provisioner": DRIVER,
        "reclaimPolicy": if wanted.retain { "Retain" } else { "Delete" },
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    })
}

fn snapshot_class() -> Value {
    json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshotClass",
        "metadata": { "name": "exoscale-snapshot", "annotations": { "snapshot.storage.kubernetes.io/is-default-class": "true" } },
        "driver": DRIVER,
        "deletionPolicy": "Delete",
    })
}

#[cfg(test)]
mod tests {
    use rke2w_sdk::driver::Services;
    use rke2w_sdk::resources::Owner;

    use super::*;

    fn context(proxy_secret: Option<&str>) -> AddonContext {
        AddonContext {
            owner: Owner { cluster_id: "aaaaaaaaaaaa".into(), cluster_name: "demo".into() },
            kubernetes_minor: 37,
            endpoint: "https://exo.test/v2".into(),
            region: "ch-gva-2".into(),
            ca_certificates: None,
            insecure: false,
            proxy_secret: proxy_secret.map(Into::into),
            credential: None,
            network: None,
            external_network: None,
            services: Services { volumes: true, load_balancers: false, buckets: false },
            load_balancer_settings: Vec::new(),
            storage_classes: None,
            volume_snapshots: true,
            zonal_volumes: false,
            volume_type: None,
            servers: 3,
            server_labels: Vec::new(),
            server_tolerations: Vec::new(),
            agent_tolerations: Vec::new(),
        }
    }

    #[test]
    fn the_metadata_service_is_never_asked_through_a_proxy() {
        for pod in [controller_pod, node_pod] {
            let added = |proxy_secret| pod(&context(proxy_secret))["containers"][0]["env"][1].clone();
            assert_eq!(
                added(Some("proxy")),
                json!({ "name": "NO_PROXY", "value": "$(NO_PROXY),metadata.exoscale.com" })
            );
            assert_eq!(added(None), Value::Null);
        }
    }
}
