"""Pretends the CNI and the cloud controller, once the real ones would have what they need."""

from . import charts, kube
from .config import Config
from .host import Json
from .web import Client

# The charts' own defaults, as far as they decide whether a pod can start.
CILIUM: Json = {
    "operator": {
        "tolerations": [
            {"key": key, "operator": "Exists"}
            for key in (kube.CONTROL_PLANE, kube.UNINITIALIZED, "node.kubernetes.io/not-ready")
        ]
    }
}
CLOUD_CONTROLLER: Json = {
    "nodeSelector": {kube.CONTROL_PLANE: ""},
    "tolerations": [
        {"key": key, "operator": "Exists"} for key in (kube.CONTROL_PLANE, kube.UNINITIALIZED)
    ],
    "secret": {"enabled": True, "create": True, "name": "cloud-config"},
}


def has_place(nodes: list[Json], workload: Json) -> bool:
    selector, tolerations = workload.get("nodeSelector", {}), workload.get("tolerations", [])
    return any(kube.fits(node, selector, tolerations) for node in nodes)


def network_problem(api: Client, config: Config) -> str:
    """Why no Node can be Ready, or nothing."""
    name = f"rke2-{config.items('cni')[-1]}"
    chart = api.find(f"{charts.HELM}/namespaces/kube-system/helmcharts/{name}")
    values = charts.installed_values(api, chart, CILIUM) if chart else None
    if values is None:
        return f"cni plugin not initialized: {name} is not installed"
    is_cilium = name == "rke2-cilium"
    if config.flag("disable-kube-proxy"):
        if not is_cilium or values.get("kubeProxyReplacement") not in (True, "true"):
            return "there is no kube-proxy, and no rke2-cilium with kubeProxyReplacement"
        if not values.get("k8sServiceHost") or str(values.get("k8sServicePort")) != "6443":
            return "without kube-proxy, rke2-cilium needs k8sServiceHost and k8sServicePort 6443"
    if is_cilium and not has_place(api.items(kube.NODES), values.get("operator", {})):
        return "no node fits the nodeSelector and tolerations of Cilium's operator"
    return ""


def cloud_problem(api: Client, config: Config, nodes: list[Json]) -> str:
    if not config.flag("disable-cloud-controller"):
        return "RKE2's own cloud controller is not disabled"
    for chart in api.items(f"{charts.HELM}/helmcharts"):
        metadata, spec = chart["metadata"], chart.get("spec", {})
        if "cloud-controller" not in metadata["name"] + spec.get("chart", ""):
            continue
        values = charts.installed_values(api, chart, CLOUD_CONTROLLER)
        if values is None:
            return f"{metadata['name']} is not installed: it needs bootstrap: true and sound values"
        if not has_place([node for node in nodes if kube.holds(node, "Ready")], values):
            return f"no Ready node fits the nodeSelector and tolerations of {metadata['name']}"
        secret, namespace = values["secret"], spec.get("targetNamespace", metadata["namespace"])
        is_ours = secret.get("enabled") and not secret.get("create")
        if is_ours and "cloud.conf" not in charts.secret_data(api, namespace, secret["name"]):
            return f"no cloud.conf in Secret {namespace}/{secret['name']}"
        return ""
    return "no HelmChart installs a cloud controller"


def initialize_nodes(api: Client, config: Config, nodes: list[Json]) -> None:
    for node in nodes:
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] != kube.UNINITIALIZED]
        if kept == taints:
            continue
        if problem := cloud_problem(api, config, nodes):
            raise OSError(f"nodes stay uninitialized: {problem}")
        patch = {"metadata": kube.unchanged(node), "spec": {"taints": kept}}
        api.call("PATCH", f"{kube.NODES}/{node['metadata']['name']}", patch)
