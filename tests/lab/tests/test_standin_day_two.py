"""The stand-in's rotations and resets, on two servers with no cloud. The tests run in order."""

import json
import re
import time

import pytest

from bare_nodes import CILIUM, DATA, GUARDED_POD, Node, booted, eventually

pytestmark = pytest.mark.soak

SERVERS = FIRST, SECOND = [Node(f"server-{n}", 10 + n, "server") for n in (1, 2)]
PEER = f"https://{FIRST.ip}:9345"
SNAPSHOT = "/root/snapshot"


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    with booted(SERVERS, tmp_path_factory.mktemp("release")):
        FIRST.put(f"{DATA}/server/manifests/cilium.yaml", CILIUM)
        FIRST.start()
        FIRST.comes_up()
        SECOND.start(server=PEER)
        FIRST.sees(SECOND, "Ready")
        yield


def refusal(node, command):
    return node.sh(f"! {command} 2>&1")


def test_a_disruption_budget_keeps_a_pod_until_it_is_lifted():
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}}
    evict = "create --raw /api/v1/namespaces/kube-system/pods/guarded/eviction -f - 2>&1"
    eventually(lambda: FIRST.get("serviceaccount default"))
    FIRST.kubectl("apply -f -", stdin=GUARDED_POD.format(node=SECOND.name))
    eventually(lambda: FIRST.get("pdb guarded")["status"]["currentHealthy"] == 1)
    assert "disruption budget" in FIRST.kubectl(evict, stdin=json.dumps(eviction), check=False)
    FIRST.kubectl("delete pdb guarded")
    FIRST.kubectl(evict, stdin=json.dumps(eviction))
    eventually(lambda: not FIRST.get("pod guarded"))


def test_a_new_encryption_key_shuts_other_servers_out_until_they_restart():
    FIRST.kubectl("create secret generic kept --from-literal a=b")
    FIRST.sh(f"rke2 etcd-snapshot save --name old; cp {DATA}/server/db/snapshots/old-* {SNAPSHOT}")
    FIRST.sh("rke2 secrets-encrypt rotate-keys")
    eventually(lambda: "reencrypt_finished" in FIRST.sh("rke2 secrets-encrypt status"))
    assert "k8s:enc:aescbc:v1:aescbckey-2" in FIRST.stored_secret("kept")
    assert not SECOND.get("secret kept")
    assert "hash does not match" in refusal(FIRST, "rke2 secrets-encrypt rotate-keys")
    SECOND.start(server=PEER)
    eventually(lambda: "All hashes match" in FIRST.sh("rke2 secrets-encrypt status"))
    assert SECOND.get("secret kept")["data"] == {"a": "Yg=="}


def test_a_server_dies_of_a_rotated_token_and_then_of_its_password_file():
    FIRST.sh("rke2 token rotate --new-token rotated")
    assert "401" in refusal(FIRST, "rke2 etcd-snapshot save")
    time.sleep(4)  # longer than the clock skew that RKE2 allows
    SECOND.start(server=PEER)
    SECOND.logs("encrypted with different token")
    SECOND.start(server=PEER, token="rotated")
    SECOND.logs("cred/passwd newer than datastore")
    SECOND.sh(f"rm {DATA}/server/cred/passwd")
    SECOND.comes_up()


def test_a_reset_keeps_the_data_and_drops_the_other_member():
    reset = "rke2 server --cluster-reset --token rotated"
    assert "already in use" in refusal(FIRST, reset)
    for server in SERVERS:
        server.sh("rke2-killall.sh")
    assert "has been reset" in FIRST.sh(f"{reset} 2>&1")
    assert "previously reset" in refusal(FIRST, reset)
    FIRST.start(token="rotated")
    FIRST.comes_up()
    assert FIRST.members() == [FIRST.name]
    assert FIRST.get("secret kept")


def test_certificates_expire_and_a_start_renews_them():
    key = FIRST.sh(f"cat {DATA}/server/tls/client-admin.key")
    FIRST.sh("mkdir /etc/rke2-standin; date -d +40sec +%s >/etc/rke2-standin/certificates-expire")
    FIRST.start(token="rotated")
    eventually(lambda: "EXPIRED" in FIRST.sh("rke2 certificate check --output table"))
    assert "expired" in FIRST.kubectl("get nodes 2>&1", check=False)
    FIRST.sh("rm -r /etc/rke2-standin")
    FIRST.start(token="rotated")
    FIRST.comes_up()
    assert FIRST.get("secret kept")
    assert FIRST.sh(f"cat {DATA}/server/tls/client-admin.key") == key


def test_a_blank_host_is_restored_only_with_the_token_of_the_snapshot():
    ca, uid = FIRST.ca_hash(), FIRST.get("namespace kube-system")["metadata"]["uid"]
    FIRST.wipe()
    restore = f"rke2 server --cluster-reset --cluster-reset-restore-path {SNAPSHOT} --token"
    assert "encrypted with different token" in refusal(FIRST, f"{restore} rotated")
    FIRST.sh(f"rm {DATA}/server/db/reset-flag; {restore} server-secret")
    assert re.search(r"etcd-old-\d+", FIRST.sh(f"ls {DATA}/server/db"))
    FIRST.start()
    FIRST.comes_up()
    assert (FIRST.ca_hash(), FIRST.get("namespace kube-system")["metadata"]["uid"]) == (ca, uid)
    assert FIRST.get("secret kept")["data"] == {"a": "Yg=="}
    FIRST.logs("Node password rejected")
