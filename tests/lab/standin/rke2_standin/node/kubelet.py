"""What a kubelet shows the API server: a Node, its Lease, and the status of pods that never run."""

import os
import re
import secrets
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from ..common import kube
from ..common.config import Config
from ..common.host import VERSION, FatalError, Json, every, remembered, until_done, write
from ..common.web import Client, StatusError
from ..security import pki

PASSWORD = Path("/etc/rancher/node/password")
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def register(config: Config, supervisor: Callable[[], Client]) -> Path:
    """Trades the node's password for its client certificate."""
    request = {
        "name": config.node_name,
        "password": remembered(PASSWORD, lambda: secrets.token_hex(16)),
    }

    def attempt() -> Json:
        try:
            return supervisor().call("POST", "/v1-rke2/register", request)
        except StatusError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise OSError(
                f"Node password rejected, duplicate hostname or contents of '{PASSWORD}' may not "
                "match server node-passwd entry, try enabling a unique node name with the "
                "--with-node-id flag"
            ) from error

    granted = until_done("Waiting to retrieve agent configuration; server is not ready", attempt, 5)
    write(pki.KUBELET, granted["crt"])
    write(pki.key_of(pki.KUBELET), granted["key"])
    return pki.KUBELET


def first_registration(config: Config) -> Json:
    labels = {
        "kubernetes.io/hostname": config.node_name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    labels |= {
        key: value for key, _, value in (item.partition("=") for item in config.items("node-label"))
    }
    taints = []
    for item in config.items("node-taint"):
        taint = re.fullmatch(
            r"([^=:]+)(?:=([^=:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)", item
        )
        if not taint:
            raise FatalError(f"kubelet exited: invalid taint spec: {item}")
        taints.append({"key": taint[1], "value": taint[2] or "", "effect": taint[3]})
    if config.text("cloud-provider-name") == "external":
        taints.append({"key": kube.UNINITIALIZED, "value": "true", "effect": "NoSchedule"})
    provider_id = config.arguments("kubelet").get("provider-id", "")
    return {
        "metadata": {"name": config.node_name, "labels": labels},
        "spec": {"taints": taints, "providerID": provider_id},
    }


class Kubelet:
    def __init__(self, config: Config, api: Client, supervisor: Client) -> None:
        self.config = config
        self.api = api
        self.supervisor = supervisor
        self.path = f"{kube.NODES}/{config.node_name}"
        self.problem = "not started"

    def start(self) -> None:
        node = first_registration(self.config)
        until_done(
            "Unable to register node with API server",
            lambda: self.api.find(self.path) or self.api.call("POST", kube.NODES, node),
        )
        labels = {"metadata": {"labels": node["metadata"]["labels"]}}
        until_done(
            "Failed to set annotations and labels on node",
            lambda: self.api.call("PATCH", self.path, labels),
        )
        every(4, "Failed to update node status", self.heartbeat)
        every(4, "Failed to sync pods", self.sync_pods)

    def heartbeat(self) -> None:
        # Like a kubelet, this does not register again if its Node is deleted.
        node = self.api.call("GET", self.path)
        self.renew_lease(node)
        # A network that has come up stays up.
        if self.problem:
            self.problem = self.supervisor.call("GET", "/v1-rke2/network")["problem"]
        if self.problem:
            message = f"container runtime network not ready: {self.problem}"
            patch = kube.condition_patch(node, "Ready", False, "KubeletNotReady", message)
        else:
            message = "kubelet is posting ready status"
            patch = kube.condition_patch(node, "Ready", True, "KubeletReady", message)
        if patch:
            self.api.call("PATCH", f"{self.path}/status", patch)
        if node["status"]["nodeInfo"]["kubeletVersion"] != VERSION:
            self.api.call("PATCH", f"{self.path}/status", {"status": self.description()})

    def sync_pods(self) -> None:
        for pod in self.api.items(
            f"/api/v1/pods?fieldSelector=spec.nodeName={self.config.node_name}"
        ):
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
            if "deletionTimestamp" in pod["metadata"]:
                self.api.call("DELETE", f"{path}?gracePeriodSeconds=0")
            elif not self.problem and (
                patch := kube.condition_patch(pod, "Ready", True, "Pretended", "nothing runs")
            ):
                patch["status"]["phase"] = "Running"
                self.api.call("PATCH", f"{path}/status", patch)

    def description(self) -> Json:
        return {
            "addresses": [
                {"type": "InternalIP", "address": self.config.node_ip},
                {"type": "Hostname", "address": self.config.node_name},
            ],
            "nodeInfo": {
                "kubeletVersion": VERSION,
                "containerRuntimeVersion": "stand-in://none",
                "kernelVersion": os.uname().release,
            },
        }

    def renew_lease(self, node: Json) -> None:
        name = self.config.node_name
        lease = {
            "metadata": {"name": name, "ownerReferences": kube.owner(node, "v1", "Node")},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": 40,
                "renewTime": kube.lease_time(),
            },
        }
        if self.api.find(f"{LEASES}/{name}"):
            self.api.call("PATCH", f"{LEASES}/{name}", lease)
        else:
            self.api.call("POST", LEASES, lease)
