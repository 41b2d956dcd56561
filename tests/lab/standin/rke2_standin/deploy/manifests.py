"""The manifests folder, applied for real, and the files and kinds that RKE2 bundles."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path

import yaml

from ..common.config import Config
from ..common.host import DATA, VERSION, Json, log, now, write
from ..common.web import Client
from .objectset import Kind, ObjectSet, kind_of

FOLDER = DATA / "server/manifests"
ADDONS = "/apis/k3s.cattle.io/v1/namespaces/kube-system/addons"
KINDS = "addon.k3s.cattle.io/gvks"
INJECT = "rke2.cattle.io/inject-cluster-config"
MINOR = int(VERSION.split(".")[1])


def create_definitions(api: Client) -> None:
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    for kind, described in yaml.safe_load(
        Path(__file__).with_name("kinds.yaml").read_text()
    ).items():
        plural, group = f"{kind.lower()}s", described["group"]
        if not api.find(f"{definitions}/{plural}.{group}"):
            free = {"x-kubernetes-preserve-unknown-fields": True}
            fields = {name: {"type": of} if of else free for name, of in described["spec"].items()}
            properties = {"spec": {"type": "object", "properties": fields}, "status": free}
            schema = {"openAPIV3Schema": {"type": "object", "properties": properties}}
            spec = {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            }
            api.call("POST", definitions, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        api.items(f"/apis/{group}/v1/{plural}")


def write_bundled(config: Config) -> None:
    """Writes RKE2's bundled manifests. Their charts have a name and no content."""
    bootstrap = [cni for cni in config.items("cni") if cni != "none"] + ["coredns"]
    others = ["metrics-server", "runtimeclasses", "snapshot-controller", "snapshot-controller-crd"]
    ingress = config.items("ingress-controller") or ["traefik" if MINOR >= 36 else "ingress-nginx"]
    others += [name for name in ingress if name != "none"]
    if "traefik" in ingress:
        others.append("traefik-crd")
    if MINOR >= 37:
        others += ["gateway-api-crd", "security-responder"]
    for name in bootstrap + others:
        chart = {
            "apiVersion": "helm.cattle.io/v1",
            "kind": "HelmChart",
            "metadata": {"name": f"rke2-{name}", "namespace": "kube-system"},
            "spec": {"chart": f"rke2-{name}", "version": VERSION, "bootstrap": name in bootstrap},
        }
        write(FOLDER / f"rke2-{name}.yaml", yaml.safe_dump(chart))


def inject_cluster_config(config: Config) -> None:
    """Rewrites each file with a HelmChart that does not opt out or, from 1.36, that opts in."""
    default = os.environ.get("RKE2_INJECT_CLUSTER_CONFIG", "true" if MINOR < 36 else "false")
    settings = {
        "global.clusterCIDR": ",".join(config.items("cluster-cidr")),
        "global.serviceCIDR": ",".join(config.items("service-cidr")),
    }
    for path in (*FOLDER.rglob("*.yaml"), *FOLDER.rglob("*.yml")):
        try:
            documents = [it for it in yaml.load_all(path.read_bytes(), yaml.CSafeLoader) if it]
        except yaml.YAMLError:
            continue
        lacking = [
            chart
            for chart in documents
            if isinstance(chart, dict)
            and chart.get("kind") == "HelmChart"
            and (chart["metadata"].get("annotations") or {}).get(INJECT, default) == "true"
            and not settings.items() <= (chart["spec"].get("set") or {}).items()
        ]
        for chart in lacking:
            chart["spec"]["set"] = (chart["spec"].get("set") or {}) | settings
        if lacking:
            write(path, yaml.safe_dump_all(documents))
            log("info", f"Updated manifest {path} to set cluster configuration values")


def parse(text: str) -> list[Json]:
    """Unlike kubectl, RKE2 parses a document that starts with a brace only as JSON."""
    objects: list[Json] = []
    for document in re.split(r"\n---.*\n", text):
        is_json = document.lstrip().startswith("{")
        try:
            found = [json.loads(document)] if is_json else yaml.load_all(document, yaml.CSafeLoader)
            # JSON has no dates.
            for thing in json.loads(json.dumps(list(filter(None, found)), default=str)):
                objects += thing["items"] if thing["kind"].endswith("List") else [thing]
        except (ValueError, KeyError, TypeError, yaml.YAMLError) as error:
            raise OSError(f"invalid character or object: {error}") from error
    return objects


def kinds_of(addon: Json) -> list[Kind]:
    listed = addon["metadata"].get("annotations", {}).get(KINDS, "")
    return re.findall(r"/?([^;]+), Kind=([^;]+)", listed)


def kinds_annotation(objects: list[Json]) -> Json:
    kinds = dict.fromkeys(map(kind_of, objects))
    names = (f"{'' if '/' in version else '/'}{version}, Kind={kind}" for version, kind in kinds)
    return {KINDS: ";".join(names)}


class Deployer:
    def __init__(self, api: Client, config: Config) -> None:
        self.api = api
        self.node = config.node_name
        self.disabled = config.items("disable")
        # This is empty at each start, so a restart applies this server's copies again, even stale
        # ones.
        self.applied: dict[Path, bytes] = {}

    def scan(self) -> None:
        failures = []
        for path in sorted(FOLDER.rglob("[!.]*")):
            if path.suffix not in (".yaml", ".yml", ".json") or not path.is_file():
                continue
            name = path.name.partition(".")[0]
            try:
                if name in self.disabled:
                    self.disable(name, path)
                elif not Path(f"{path}.skip").exists():
                    self.deploy(name, path)
            except OSError as error:
                failures.append(f"failed to process {path}: {error}")
        if failures:
            raise OSError("; ".join(failures))

    def disable(self, name: str, path: Path) -> None:
        if addon := self.api.find(f"{ADDONS}/{name}"):
            ObjectSet(self.api, self.node, name).apply([], kinds_of(addon))
            self.api.call("DELETE", f"{ADDONS}/{name}")
        path.unlink()

    def deploy(self, name: str, path: Path) -> None:
        content = path.read_bytes()
        if self.applied.get(path) == content:
            return
        blank = {"apiVersion": "k3s.cattle.io/v1", "kind": "Addon", "metadata": {"name": name}}
        addon = self.api.find(f"{ADDONS}/{name}") or self.api.call(
            "POST", ADDONS, blank | {"spec": {"source": str(path)}}
        )
        try:
            objects = parse(content.decode())
            ObjectSet(self.api, self.node, name).apply(objects, kinds_of(addon))
        except (OSError, UnicodeError) as error:
            self.warn(addon, f"{path} was not applied: {error}")
            raise OSError(error) from error
        spec = {"source": str(path), "checksum": sha256(content).hexdigest()}
        metadata = {"annotations": kinds_annotation(objects)}
        self.api.call("PATCH", f"{ADDONS}/{name}", {"metadata": metadata, "spec": spec})
        self.applied[path] = content
        log("info", f'Applied manifest at "{path}"')

    def warn(self, addon: Json, message: str) -> None:
        about = {key: addon["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"generateName": f"{about['name']}-"},
            "involvedObject": about | {"apiVersion": addon["apiVersion"], "kind": "Addon"},
            "type": "Warning",
            "reason": "ApplyManifestFailed",
            "message": message,
            "lastTimestamp": now(),
        }
        self.api.call("POST", "/api/v1/namespaces/kube-system/events", event)
