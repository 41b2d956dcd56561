"""Node passwords, which stop a second machine from taking a node's name."""

import time
from base64 import b64encode
from datetime import datetime
from hashlib import sha256

from ..common import kube
from ..common.config import Config
from ..common.host import Json
from ..common.web import Client

SECRETS = "/api/v1/namespaces/kube-system/secrets"
SUFFIX = ".node-password.rke2"
TYPE = "rke2.cattle.io/node-password"
ORPHAN_SECONDS = 600


def verify(api: Client, node_name: str, password: str) -> bool:
    """The first password seen for a name is the right one."""
    name = node_name + SUFFIX
    data = {"hash": b64encode(sha256(password.encode()).hexdigest().encode()).decode()}
    secret = api.find(f"{SECRETS}/{name}") or api.call(
        "POST", SECRETS, {"metadata": {"name": name}, "type": TYPE, "immutable": True, "data": data}
    )
    return secret.get("data") == data


def forget(api: Client, config: Config) -> None:
    """After a reset, the server's own name may have another machine's password."""
    path = f"{SECRETS}/{config.node_name}{SUFFIX}"
    if api.find(path):
        api.call("DELETE", path)


def tie_to_nodes(api: Client, nodes: list[Json]) -> None:
    """Makes each Node the owner of its Secret, and deletes old Secrets that have no Node."""
    by_secret = {node["metadata"]["name"] + SUFFIX: node for node in nodes}
    for secret in api.items(f"{SECRETS}?fieldSelector=type={TYPE}"):
        metadata = secret["metadata"]
        if "ownerReferences" in metadata:
            continue
        path = f"{SECRETS}/{metadata['name']}"
        created = datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        if node := by_secret.get(metadata["name"]):
            api.call(
                "PATCH", path, {"metadata": {"ownerReferences": kube.owner(node, "v1", "Node")}}
            )
        elif time.time() - created > ORPHAN_SECONDS:
            api.call("DELETE", path)
