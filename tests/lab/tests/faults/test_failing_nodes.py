"""One `apply` with a healthy node and four agents that each fail in a different way."""

import pytest

from helpers.cluster import SERVER, Cluster
from helpers.harness import LAB, on_node, run, settle

pytestmark = pytest.mark.soak

WELL, FULL, DEAD, IMPOSTOR = (f"demo-pool-{number}" for number in range(1, 5))
BROKEN = "demo-broken-1"
# A node's root is on the host's disk, so this fills a small separate file system.
FILL = """mkdir -p /etc/rancher; mount -t tmpfs -o size=4k tmpfs /etc/rancher
head -c 4096 /dev/zero >/etc/rancher/ballast"""
NEW_HOST_KEY = """rm /etc/ssh/ssh_host_ed25519_key*
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; systemctl restart ssh"""


def test_each_failed_node_is_named_with_its_cause_and_the_next_step(small: Cluster) -> None:
    with small.edited() as spec:
        (pool,) = spec["agents"]
        failing = {"runcmd": ["test -e /root/mended || { echo not mended yet >&2; exit 1; }"]}
        spec["agents"] = [pool | {"count": 4}, pool | {"name": "broken", "cloud_config": failing}]
        spec["timeouts"] = {"ssh": "45s"}
    small.apply("--machines-only")
    settle()
    for node in (SERVER, WELL, FULL, DEAD, IMPOSTOR, BROKEN):
        run(LAB / "node", "wait", node, 280, check=False)
    on_node(FULL, FILL)
    on_node(IMPOSTOR, NEW_HOST_KEY)
    run(LAB / "node", "stop", DEAD, "--hard")

    failed = small.rke2w("apply", "--yes", check=False)

    errors = failed.stderr.split("\nerror: ")[1:]
    assert (failed.returncode, len(errors)) == (1, 4), failed.stderr
    for node, *words in [
        (FULL, "No space left on device", "hint: a disk is full"),
        (DEAD, "gave up after 45s", "hint: check that the machine runs"),
        (IMPOSTOR, "not one of this cluster's", "hint: nothing was sent to it"),
        (BROKEN, "not mended yet", "hint: fix the cause"),
    ]:
        (error,) = (it for it in errors if node in it.splitlines()[0])
        assert all(it in error for it in words), error
    assert {SERVER, WELL} <= set(small.kubectl("get", "nodes").stdout.split())

    on_node(FULL, "mount -o remount,size=1m /etc/rancher")
    on_node(BROKEN, "touch /root/mended")
    with small.edited() as spec:
        spec["agents"][0]["count"] = 2
    small.apply()
    assert small.ready_nodes() == [BROKEN, WELL, FULL, SERVER]
