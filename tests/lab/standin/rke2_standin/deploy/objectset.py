"""Applies and prunes the objects of one manifest, and marks them as RKE2 does."""

import gzip
import json
from base64 import b64decode, b64encode
from hashlib import sha1
from urllib.parse import quote

from ..common.host import Json
from ..common.web import Client

PREFIX = "objectset.rio.cattle.io"
APPLIED, HASH, PRUNE = f"{PREFIX}/applied", f"{PREFIX}/hash", f"{PREFIX}/prune"
# An API version and a kind.
Kind = tuple[str, str]


def kind_of(thing: Json) -> Kind:
    return thing["apiVersion"], thing["kind"]


def pack(thing: Json) -> str:
    return b64encode(gzip.compress(json.dumps(thing).encode(), mtime=0)).decode().rstrip("=")


def last_applied(live: Json) -> Json:
    packed = live["metadata"].get("annotations", {}).get(APPLIED)
    return dict(json.loads(gzip.decompress(b64decode(f"{packed}==")))) if packed else {}


def merge_patch(earlier: Json, wanted: Json) -> Json:
    """Sets all that is wanted, and removes what was wanted only earlier."""
    patch: Json = dict.fromkeys(earlier)
    for key, value in wanted.items():
        are_maps = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        patch[key] = merge_patch(earlier[key], value) if are_maps else value
    return patch


class ObjectSet:
    def __init__(self, api: Client, node: str, addon: str) -> None:
        self.api = api
        self.options = f"?fieldManager={quote(f'deploy@{node}')}&fieldValidation=Strict"
        self.owner = {
            f"{PREFIX}/id": "",
            f"{PREFIX}/owner-gvk": "k3s.cattle.io/v1, Kind=Addon",
            f"{PREFIX}/owner-name": addon,
            f"{PREFIX}/owner-namespace": "kube-system",
        }
        self.hash = sha1("".join(self.owner.values()).encode()).hexdigest()

    def apply(self, objects: list[Json], earlier_kinds: list[Kind]) -> None:
        """An object that is refused stops neither the others nor the pruning."""
        kept, failures = set(), []
        for thing in objects:
            try:
                kept.add(path := self.path_of(kind_of(thing), thing["metadata"]))
                self.put(path, thing)
            except OSError as error:
                failures.append(str(error))
        for kind in {*earlier_kinds, *map(kind_of, objects)}:
            self.prune(kind, kept)
        if failures:
            raise OSError(", ".join(failures))

    def served(self, kind: Kind) -> tuple[str, Json | None]:
        """The path of the kind's API version, and what the API says of the kind there."""
        root = f"/apis/{kind[0]}" if "/" in kind[0] else f"/api/{kind[0]}"
        resources = (self.api.find(root) or {}).get("resources", [])
        matches = (it for it in resources if it["kind"] == kind[1] and "/" not in it["name"])
        return root, next(matches, None)

    def path_of(self, kind: Kind, metadata: Json) -> str:
        root, resource = self.served(kind)
        if not resource:
            raise OSError("the server could not find the requested resource")
        if resource["namespaced"]:
            root += f"/namespaces/{metadata.get('namespace') or 'default'}"
        return f"{root}/{resource['name']}/{quote(metadata['name'])}"

    def put(self, path: str, thing: Json) -> None:
        metadata = thing["metadata"]
        metadata["labels"] = (metadata.get("labels") or {}) | {HASH: self.hash}
        metadata["annotations"] = (metadata.get("annotations") or {}) | self.owner
        metadata["annotations"][APPLIED] = pack(thing)
        if live := self.api.find(path):
            self.api.call("PATCH", path + self.options, merge_patch(last_applied(live), thing))
        else:
            self.api.call("POST", path.rpartition("/")[0] + self.options, thing)

    def prune(self, kind: Kind, kept: set[str]) -> None:
        """An object has the hash of the manifest that applied it last."""
        root, resource = self.served(kind)
        if not resource:
            return
        selector = quote(f"{HASH}={self.hash},{PRUNE}!=false")
        for live in self.api.items(f"{root}/{resource['name']}?labelSelector={selector}"):
            if (path := self.path_of(kind, live["metadata"])) not in kept:
                self.api.call("DELETE", f"{path}?propagationPolicy=Background")
