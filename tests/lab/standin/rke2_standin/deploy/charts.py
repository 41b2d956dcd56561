"""Imitates helm-controller: a chart's Job completes once it could run. Nothing is installed."""

import json
from base64 import b64decode
from hashlib import sha256

import yaml

from ..common import kube
from ..common.host import Json, now
from ..common.web import Client

HELM = "/apis/helm.cattle.io/v1"
DIGEST = "helmcharts.helm.cattle.io/configHash"


def values(api: Client, chart: Json) -> list[Json]:
    """The chart's values from each source. Raises ValueError for what would fail the Job."""
    name, namespace = chart["metadata"]["name"], chart["metadata"]["namespace"]
    config = api.find(f"{HELM}/namespaces/{namespace}/helmchartconfigs/{name}") or {}
    layers = []
    for spec in (chart.get("spec", {}), config.get("spec", {})):
        layers += [parse(spec.get("valuesContent", "")), spec.get("values") or {}]
        for source in spec.get("valuesSecrets") or []:
            data = secret_data(api, namespace, source["name"])
            for key in source.get("keys", []):
                if key in data:
                    layers.append(parse(b64decode(data[key])))
                elif not source.get("ignoreUpdates"):
                    raise ValueError(f"no key {key} in Secret {namespace}/{source['name']}")
    return layers


def parse(text: str | bytes) -> Json:
    try:
        document = yaml.load(text, yaml.CSafeLoader) or {}
    except yaml.YAMLError as error:
        raise ValueError("its values are not YAML") from error
    if not isinstance(document, dict):
        raise ValueError("its values are not a map")
    return document


def secret_data(api: Client, namespace: str, name: str) -> Json:
    secret = api.find(f"/api/v1/namespaces/{namespace}/secrets/{name}") or {}
    return dict(secret.get("data", {}))


def job_path(chart: Json) -> str:
    metadata = chart["metadata"]
    return f"/apis/batch/v1/namespaces/{metadata['namespace']}/jobs/helm-install-{metadata['name']}"


def is_installed(api: Client, chart: Json) -> bool:
    return kube.holds(api.find(job_path(chart)) or {}, "Complete")


def reconcile(api: Client, nodes: list[Json]) -> None:
    has_worker = any(kube.holds(node, "Ready") and kube.is_untainted(node) for node in nodes)
    problems = []
    for chart in api.items(f"{HELM}/helmcharts"):
        spec, wanted = chart.get("spec", {}), None
        try:
            wanted = values(api, chart)
            if not (spec.get("chart") or spec.get("chartContent")):
                raise ValueError("it names no chart")
            target = spec.get("targetNamespace")
            if target and not (
                spec.get("createNamespace") or api.find(f"/api/v1/namespaces/{target}")
            ):
                raise ValueError(f'namespaces "{target}" not found')
            can_run = spec.get("bootstrap") or has_worker
        except ValueError as error:
            problems.append(f"HelmChart {chart['metadata']['name']}: {error}")
            can_run = False
        job = current_job(
            api, chart, sha256(json.dumps([spec, wanted], default=str).encode()).hexdigest()
        )
        if can_run and not kube.holds(job, "Complete"):
            conditions = [
                {"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")
            ]
            status = {
                "startTime": now(),
                "completionTime": now(),
                "succeeded": 1,
                "conditions": conditions,
            }
            api.call("PATCH", f"{job_path(chart)}/status", {"status": status})
    if problems:
        raise OSError("; ".join(problems))


def current_job(api: Client, chart: Json, digest: str) -> Json:
    """The chart's Job, made anew if the chart or its values have changed."""
    path = job_path(chart)
    if job := api.find(path):
        if job["metadata"].get("annotations", {}).get(DIGEST) == digest:
            return job
        api.call("DELETE", f"{path}?propagationPolicy=Background")
    collection, _, name = path.rpartition("/")
    metadata = {
        "name": name,
        "labels": {"helmcharts.helm.cattle.io/chart": chart["metadata"]["name"]},
        "annotations": {DIGEST: digest},
        "ownerReferences": kube.owner(chart, "helm.cattle.io/v1", "HelmChart"),
    }
    pod = {"restartPolicy": "OnFailure", "containers": [{"name": "helm", "image": "stand-in"}]}
    job = api.call("POST", collection, {"metadata": metadata, "spec": {"template": {"spec": pod}}})
    own = (
        f"{HELM}/namespaces/{chart['metadata']['namespace']}/helmcharts/{chart['metadata']['name']}"
    )
    api.call("PATCH", own, {"status": {"jobName": name}})
    return job
