import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bridge.web import ADDRESS
from contract.layout import AGENT, NODES, VOLUME
from helpers.harness import LAB, Project, node_states, run
from real.releases import NEWER_VERSION, OLDER_VERSION

# With this variable, the cluster and its bucket outlive the run, and the next run reuses them.
KEEPS_CLUSTER = bool(os.environ.get("RKE2W_CONTRACT_KEEP"))


class Bucket:
    """A bucket in the lab's Swift. It is the administrator's, as other tests own `demo`."""

    name = "contract"

    def __init__(self):
        self.project = Project("admin")
        self.project.swift.put(f"/{self.name}")
        self.key = next(iter(self.keys()), None) or self.make_key()

    def keys(self):
        return self.project.keystone.get(self.project.s3_keys)["credentials"]

    def make_key(self):
        owner = {"tenant_id": self.project.login.project_id}
        return self.project.keystone.post(self.project.s3_keys, owner)["credential"]

    def revoke(self, key):
        self.project.keystone.delete(f"{self.project.s3_keys}/{key['access']}")

    def login(self, key=None):
        key = key or self.key
        return {"etcd-s3-access-key": key["access"], "etcd-s3-secret-key": key["secret"]}

    def settings(self, folder, key=None):
        return self.login(key) | {
            "etcd-s3": True,
            "etcd-s3-endpoint": f"{ADDRESS}:{urlsplit(self.project.swift.url).port}",
            "etcd-s3-insecure": True,
            "etcd-s3-bucket": self.name,
            "etcd-s3-bucket-lookup-type": "path",
            "etcd-s3-folder": folder,
        }

    def put(self, path):
        self.project.swift.request("PUT", f"/{self.name}/{path}", data=b"not a snapshot")

    def stored(self, folder):
        paths = map(Path, self.project.stored(self.name))
        return [path.name for path in paths if path.parent.name == folder]

    def remove(self):
        for path in self.project.stored(self.name):
            self.project.swift.delete(f"/{self.name}/{path}")
        self.project.swift.delete(f"/{self.name}")
        self.revoke(self.key)


@pytest.fixture(scope="package")
def bucket():
    bucket = Bucket()
    yield bucket
    if not KEEPS_CLUSTER:
        bucket.remove()


def remove_nodes():
    for node in NODES:
        if node.name in node_states():
            node.control("rm")
    run(LAB / "node", "rm-volume", VOLUME)


@pytest.fixture(scope="package", autouse=True)
def nodes(bucket, tmp_path_factory):
    """The nodes are deleted before the bucket, as they write to it."""
    user_data = tmp_path_factory.mktemp("contract") / "user-data"
    user_data.write_text("#cloud-config\nhostname: not-the-node-name\n")
    if not KEEPS_CLUSTER:
        remove_nodes()
    missing = [node for node in NODES if node.name not in node_states()]
    try:
        for node in missing:
            node.boot(user_data, Path(os.environ["RKE2W_LAB_KUBE_TOOLS"], "bin"))
        for node in missing:
            node.control("wait", 300)
            node.install(OLDER_VERSION if node is AGENT else NEWER_VERSION)
        yield
    finally:
        if not KEEPS_CLUSTER:
            remove_nodes()
