"""The API server's encryption of Secrets, and the rotation of its key."""

import json
import re
import secrets
import time
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from http import HTTPStatus

from ..common import kube
from ..common.host import DATA, Json, now, until_done, write
from ..common.web import Client, StatusError

CONFIG = DATA / "server/cred/encryption-config.json"
STATE = DATA / "server/cred/encryption-state.json"
ANNOTATION = "rke2.io/encryption-config-hash"
RELOADS = re.compile(r'config_controller_automatic_reloads_total\{.*status="success"\} (\d+)')


def new_key(name: str) -> Json:
    return {"name": name, "secret": b64encode(secrets.token_bytes(32)).decode()}


def keys() -> list[Json]:
    """The encryption keys. The first one encrypts new data."""
    return list(json.loads(CONFIG.read_text())["resources"][0]["providers"][0]["aescbc"]["keys"])


def stage() -> str:
    return STATE.read_text().partition("-")[0]


def configure(keys: list[Json], stage: str) -> None:
    providers = [{"aescbc": {"keys": keys}}, {"identity": {}}]
    document = {
        "kind": "EncryptionConfiguration",
        "apiVersion": "apiserver.config.k8s.io/v1",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    }
    text = json.dumps(document, separators=(",", ":"))
    write(CONFIG, text)
    write(STATE, f"{stage}-{sha256(text.encode()).hexdigest()}")


def create() -> None:
    if not CONFIG.exists():
        configure([new_key("aescbckey")], "start")


@dataclass
class Encryption:
    node: str
    api: Client

    def annotate(self) -> None:
        patch = {"metadata": {"annotations": {ANNOTATION: STATE.read_text()}}}
        self.api.call("PATCH", f"{kube.NODES}/{self.node}", patch)

    def mismatch(self) -> str:
        servers = self.api.items(f"{kube.NODES}?labelSelector={kube.CONTROL_PLANE}")
        hashes = {
            node["metadata"].get("annotations", {}).get(ANNOTATION): node["metadata"]["name"]
            for node in servers
        }
        if len(hashes) < 2:
            return ""
        return "hash does not match between {} and {}".format(*hashes.values())

    def status(self) -> Json:
        return {"stage": stage(), "hashes": self.mismatch() or "All hashes match"}

    def rotate(self) -> None:
        """Until they restart, other servers cannot read the Secrets that this rewrites."""
        if mismatch := self.mismatch():
            raise OSError(mismatch)
        if stage() not in ("start", "reencrypt_finished"):
            raise OSError(f"incorrect stage: {stage()} found on node {self.node}")
        reloads, key = self.reloads(), new_key(f"aescbckey-{now()}")
        configure([key, *keys()], "reencrypt_active")
        self.annotate()
        # The API server looks at its file once a minute.
        while until_done("Waiting for the API server's metrics", self.reloads) == reloads:
            time.sleep(5)
        until_done("Failed to reencrypt secrets", self.rewrite_secrets)
        configure([key], "reencrypt_finished")

    def reloads(self) -> int:
        return sum(map(int, RELOADS.findall(self.api.text("GET", "/metrics"))))

    def rewrite_secrets(self) -> None:
        for secret in self.api.items("/api/v1/secrets"):
            path = "/api/v1/namespaces/{namespace}/secrets/{name}".format_map(secret["metadata"])
            try:
                self.api.call("PUT", path, secret)
            except StatusError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
