"""Tests of `recover` after a lost state, and of `--allow-from` for CI with no fixed address."""

import json
import re
import shutil

import pytest

from bridge.network import CLIENT, STRANGER
from helpers.cluster import SERVER, assert_healthy
from helpers.harness import on_node, run, settle
from helpers.probes import answers

pytestmark = pytest.mark.soak


def lose_state(cluster):
    shutil.rmtree(cluster.folder / ".rke2w")


def recover(cluster, *arguments):
    return json.loads(cluster.rke2w("recover", "--json", *arguments).stdout)


def test_the_state_comes_back_from_the_bucket_or_a_server(cluster, demo, tmp_path):
    key = tmp_path / "id_ed25519"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    cluster.shrink()
    with cluster.edited() as spec:
        spec["ssh"] = {"authorized_keys": [f"{key}.pub"]}
    assert "state-key.txt" in cluster.apply().stderr
    identity, outputs = cluster.identity(), cluster.outputs()
    named = ("--cluster-id", outputs["cluster_id"])
    cluster.kubectl("create", "configmap", "precious")
    cluster.rke2w("rotate", "token", "--yes")
    snapshots = json.loads(cluster.rke2w("snapshot", "list", "--json").stdout)["snapshots"]
    (old,) = (each["name"] for each in snapshots if "before-rotation" in each["name"])
    cluster.kubectl("delete", "configmap", "precious")

    # The user has the state's key and a cloud login, but no SSH key and no server.
    lose_state(cluster)
    cluster.kubeconfig.unlink()
    demo.lose(SERVER)
    keys = demo.inventory()["s3_keys"]
    assert named[1] in cluster.rke2w("apply", "--yes", check=False).stderr
    recovered = recover(cluster, *named)
    assert (recovered["from"], recovered["closed_snapshots"]) == ("bucket", [])
    assert demo.inventory()["s3_keys"] == keys
    cluster.rke2w("restore", old, "--yes")
    cluster.kubectl("get", "configmap", "precious")

    # The user has an SSH key and a cloud login, but not the state's key, and calls from an address
    # that cluster.yaml does not list.
    with cluster.edited() as spec:
        spec["access"]["ssh"] = [f"{STRANGER}/32"]
    visiting = ("--allow-from", str(CLIENT))
    cluster.apply(*visiting)
    lose_state(cluster)
    shutil.rmtree(tmp_path / "config")
    assert "--from servers" in cluster.rke2w("recover", *named, check=False).stderr
    asked = (*named, "--from", "servers", "--identity", key, *visiting)
    (shown,) = re.findall(r"SHA256:[\w+/]+", cluster.rke2w("recover", *asked, check=False).stderr)
    assert shown in on_node(SERVER, "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").stdout
    assert not (cluster.folder / ".rke2w" / "demo.age").exists()
    recovered = recover(cluster, *asked, "--host-key", shown)
    assert recovered["from"] == "servers"
    assert old in recovered["closed_snapshots"]
    assert cluster.plan(*visiting)["steps"] == []
    settle()
    assert not answers(outputs["public_ip"], 22, CLIENT)

    cluster.shrink()
    cluster.apply()
    assert_healthy(cluster, servers=1)
    assert cluster.identity() == identity
