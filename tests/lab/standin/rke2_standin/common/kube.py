"""Helpers that read and patch Kubernetes objects."""

from datetime import UTC, datetime

from .host import Json, now

NODES = "/api/v1/nodes"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def lease_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def owner(thing: Json, api_version: str, kind: str) -> list[Json]:
    """The `ownerReferences` of an object that must be deleted with `thing`."""
    metadata = thing["metadata"]
    return [
        {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]}
    ]


def unchanged(thing: Json) -> Json:
    """Metadata that makes a patch fail if the object has changed since it was read."""
    return {"resourceVersion": thing["metadata"]["resourceVersion"]}


def condition(thing: Json, kind: str) -> Json:
    conditions: list[Json] = thing.get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == kind), {})


def holds(thing: Json, kind: str) -> bool:
    return condition(thing, kind).get("status") == "True"


def condition_patch(thing: Json, kind: str, status: bool, reason: str, message: str) -> Json | None:
    """The status patch that sets one condition, unless it is set already."""
    wanted = {"type": kind, "status": str(status), "reason": reason, "message": message}
    if wanted.items() <= condition(thing, kind).items():
        return None
    others = [other for other in thing["status"].get("conditions", []) if other["type"] != kind]
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    return {"metadata": unchanged(thing), "status": {"conditions": [*others, wanted | times]}}


def is_untainted(node: Json) -> bool:
    return all(taint["effect"] == "PreferNoSchedule" for taint in node["spec"].get("taints", []))
