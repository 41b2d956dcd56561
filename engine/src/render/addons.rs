//! What servers put into the cluster: kube-vip, Cilium's settings, the cloud's charts, and the
//! user's manifests. Every server gets the same, as a stale copy would win at its next start.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::blanks::Blanks;
use super::rke2_config::CONTROL_PLANE;
use super::{API_PORT, Effect, ManagedFile, Renderer, yaml};
use crate::blueprint::{Blueprint, CredentialSource, keys};
use crate::cloud::{AddonContext, AddonSecret, Chart, Credential, Id, Inventory, Owner, Role, Spec, Toleration};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::state::State;

const MANIFESTS: &str = "/var/lib/rancher/rke2/server/manifests";
const STATIC_PODS: &str = "/var/lib/rancher/rke2/agent/pod-manifests";
pub(super) const KUBE_VIP: &str = "kube-vip";

pub(super) fn kube_vip_version(blueprint: &Blueprint) -> &str {
    blueprint.pins.addon_versions.get(KUBE_VIP).map_or("v1.2.3", String::as_str)
}

/// What the driver needs to know to supply the cloud's add-ons.
pub(super) fn context(
    blueprint: &Blueprint,
    state: Option<&State>,
    inventory: &Inventory,
    blanks: &mut Blanks,
) -> AddonContext {
    let identity = blueprint.account.as_ref().map(|account| &account.identity);
    let credential = match &blueprint.credential {
        CredentialSource::Supplied(credential) | CredentialSource::Login(credential) => Some(credential.clone()),
        CredentialSource::Issued => Some(match state.and_then(|state| state.credential.as_ref()) {
            Some(stored) => stored.credential.clone(),
            None => {
                Credential { id: blanks.leave("cloud credential ID"), secret: Secret::placeholder("cloud credential") }
            }
        }),
        CredentialSource::Unneeded => None,
    };
    let endpoint = identity.map(|identity| &identity.endpoint).or(blueprint.profile.defaults.endpoint.as_ref());
    let server_taints =
        blueprint.cluster.pools.iter().filter(|pool| pool.role == Role::Server).flat_map(|pool| &pool.taints);
    let tolerated = [CONTROL_PLANE, "node.cloudprovider.kubernetes.io/uninitialized", "node.kubernetes.io/not-ready"];
    AddonContext {
        owner: Owner {
            cluster_id: blanks.fill(state.map(|state| &state.owner.cluster_id), "cluster ID"),
            cluster_name: blueprint.cluster.name.clone(),
        },
        kubernetes_minor: blueprint.pins.rke2_version.minor(),
        endpoint: blanks.fill(endpoint, "login URL"),
        region: blanks.fill(blueprint.profile.region.as_ref(), "region"),
        trust: identity.map(|identity| identity.trust.clone()).unwrap_or_default(),
        credential,
        network: Some(Id(blanks.fill(inventory.id(&keys::network()), "network"))),
        external_network: Some(blueprint.pins.external_network.clone()),
        zonal_volumes: blueprint.profile.capabilities.zonal_volumes,
        volume_type: blueprint.pins.default_volume_type.clone(),
        servers: blueprint.servers().map(|_| 1).sum(),
        server_labels: vec![(CONTROL_PLANE.to_owned(), "true".to_owned())],
        server_tolerations: (tolerated.into_iter().chain(server_taints.map(|taint| taint.key.as_str())).unique())
            .map(|key| Toleration { key: key.to_owned(), effect: None })
            .collect(),
    }
}

pub(super) fn files(renderer: &Renderer) -> Result<Vec<ManagedFile>, Problem> {
    let (addons, cluster) = (&renderer.addons, &renderer.blueprint.cluster);
    let runtime_classes = cluster.pools.iter().filter_map(|pool| Some(&pool.gpu.as_ref()?.runtime_class)).unique();

    let mut objects = vec![("cilium".to_owned(), cilium(renderer)?)];
    objects.extend(addons.secrets.iter().map(|it| (format!("secret-{}", it.name), secret(it))));
    for it in &addons.charts {
        objects.push((format!("chart-{}", it.release), chart(it)?));
    }
    objects.extend(runtime_classes.map(|name| (format!("runtime-class-{name}"), nvidia_runtime_class(name))));

    let kube_vip = yaml(&kube_vip(renderer.blueprint))?;
    let mut files = vec![ManagedFile::private(format!("{STATIC_PODS}/kube-vip.yaml"), kube_vip, Effect::Live)];
    for (name, object) in objects {
        files.push(manifest(&format!("rke2w-{name}"), yaml(&object)?));
    }
    files.extend(cluster.manifests.iter().map(|it| manifest(&format!("user-{}", it.name), it.contents.clone())));
    Ok(files)
}

/// What takes the place of a manifest that is no longer wanted. RKE2 deletes the objects that
/// leave a file, but none when the file itself goes.
pub(super) fn withdrawal(path: &str) -> Option<ManagedFile> {
    let contents = "# No longer in cluster.yaml. RKE2 deletes the objects that were here.\n";
    path.starts_with(MANIFESTS).then(|| ManagedFile::private(path, contents.to_owned(), Effect::Live))
}

/// RKE2 names an AddOn after its file, up to the first dot.
fn manifest(name: &str, contents: String) -> ManagedFile {
    ManagedFile::private(format!("{MANIFESTS}/{}.yaml", name.replace('.', "-")), contents, Effect::Live)
}

fn system_object(api_version: &str, kind: &str, name: &str, (field, body): (&str, Value)) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": "kube-system" }, field: body })
}

fn cilium(renderer: &Renderer) -> Result<Value, Problem> {
    let mut values = Map::new();
    values.insert("kubeProxyReplacement".into(), json!(true));
    // Servers run the API there, and agents a balancer to all servers.
    values.insert("k8sServiceHost".into(), json!("localhost"));
    values.insert("k8sServicePort".into(), json!(API_PORT.to_string()));
    // Host ports come with the replacement, so RKE2's chained portmap plugin is not needed.
    values.insert("cni".into(), json!({ "chainingMode": "none" }));
    // Cilium would detect the smallest MTU of any interface, or on OVHcloud one that is too large.
    let mtu = match renderer.inventory.get(&keys::network()).map(|network| &network.spec) {
        Some(Spec::Network(network)) => network.mtu,
        _ => renderer.blueprint.profile.defaults.mtu,
    };
    values.extend(mtu.map(|mtu| ("MTU".into(), json!(mtu))));
    let spec = json!({ "valuesContent": yaml(&values)? });
    Ok(system_object("helm.cattle.io/v1", "HelmChartConfig", "rke2-cilium", ("spec", spec)))
}

fn chart(chart: &Chart) -> Result<Value, Problem> {
    let spec = json!({
        "repo": chart.repository,
        "chart": chart.name,
        "version": chart.version,
        "targetNamespace": "kube-system",
        "bootstrap": chart.bootstrap,
        "valuesContent": yaml(&chart.values)?,
    });
    Ok(system_object("helm.cattle.io/v1", "HelmChart", &chart.release, ("spec", spec)))
}

fn secret(secret: &AddonSecret) -> Value {
    let entries = secret.entries.iter().map(|(key, text)| (key.clone(), json!(text))).collect::<Map<_, _>>();
    system_object("v1", "Secret", &secret.name, ("stringData", entries.into()))
}

fn nvidia_runtime_class(name: &str) -> Value {
    json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": name }, "handler": "nvidia" })
}

fn kube_vip(blueprint: &Blueprint) -> Value {
    let settings = [
        ("address", blueprint.cluster.network.vip.to_string()),
        ("port", API_PORT.to_string()),
        ("vip_arp", "true".to_owned()),
        ("vip_subnet", "32".to_owned()),
        ("cp_enable", "true".to_owned()),
        ("cp_namespace", "kube-system".to_owned()),
        ("svc_enable", "false".to_owned()),
        ("vip_leaderelection", "true".to_owned()),
        ("vip_leasename", "plndr-cp-lock".to_owned()),
    ];
    let mut env = settings.map(|(name, value)| json!({ "name": name, "value": value })).to_vec();
    env.push(json!({ "name": "vip_nodename", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }));
    let spec = json!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        // kube-vip dials `kubernetes`, and must elect through this server's own API.
        "hostAliases": [{ "ip": "127.0.0.1", "hostnames": ["kubernetes"] }],
        "containers": [{
            "name": KUBE_VIP,
            "image": format!("ghcr.io/kube-vip/kube-vip:{}", kube_vip_version(blueprint)),
            "args": ["manager"],
            "env": env,
            "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } },
            "volumeMounts": [{ "name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf", "readOnly": true }],
        }],
        // With no type, the kubelet would make a folder where RKE2 is about to write the file.
        "volumes": [{ "name": "kubeconfig", "hostPath": { "path": "/etc/rancher/rke2/rke2.yaml", "type": "File" } }],
    });
    system_object("v1", "Pod", KUBE_VIP, ("spec", spec))
}
