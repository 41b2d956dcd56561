"""Imitates the CNI and the cloud controller. Each takes effect once its Helm job is complete."""

from ..common import kube
from ..common.config import Config
from ..common.host import Json
from ..common.web import Client
from . import charts


def network_problem(api: Client, config: Config) -> str:
    """Returns the reason why no Node can be Ready, if there is one."""
    name = f"rke2-{config.items('cni')[-1]}"
    chart = api.find(f"{charts.HELM}/namespaces/kube-system/helmcharts/{name}")
    return "" if chart and charts.is_installed(api, chart) else f"{name} is not installed"


def has_cloud_controller(api: Client) -> bool:
    return any(
        "cloud-controller" in chart["metadata"]["name"] + chart["spec"].get("chart", "")
        and charts.is_installed(api, chart)
        for chart in api.items(f"{charts.HELM}/helmcharts")
    )


def initialize_nodes(api: Client, nodes: list[Json]) -> None:
    for node in nodes:
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] != kube.UNINITIALIZED]
        if kept == taints:
            continue
        if not has_cloud_controller(api):
            raise OSError("nodes stay uninitialized: no chart of a cloud controller is installed")
        patch = {"metadata": kube.unchanged(node), "spec": {"taints": kept}}
        api.call("PATCH", f"{kube.NODES}/{node['metadata']['name']}", patch)
