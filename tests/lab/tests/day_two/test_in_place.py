"""In-place changes, which keep every machine, on one server and one agent."""

import time

import pytest

from helpers.bare_nodes import can_grow_mounted_ext4
from helpers.cluster import AGENT, DATA, NEW_IMAGE, OLD_IMAGE, SERVER, assert_healthy, boot_id
from helpers.harness import on_node
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.soak

NODES = (SERVER, AGENT)


def test_a_single_server_is_resized_and_rebuilt_with_its_data(small, demo):
    def change(**settings):
        with small.edited() as spec:
            spec["servers"][0] |= settings
        small.apply("--accept-downtime")
        assert_healthy(small, servers=1)
        assert (small.identity(), demo.servers()[SERVER]["id"]) == (identity, machine)
        small.kubectl("get", "configmap", "kept")

    with small.edited() as spec:
        spec["image"] = OLD_IMAGE
    small.apply()
    small.kubectl("create", "configmap", "kept")
    on_node(SERVER, "touch /root/on-the-old-root")
    identity, machine, boot = small.identity(), demo.servers()[SERVER]["id"], boot_id(SERVER)

    change(flavor="a4-ram8-disk0")
    assert demo.servers()[SERVER]["flavor"]["original_name"] == "a4-ram8-disk0"
    assert boot_id(SERVER) != boot
    on_node(SERVER, "test -e /root/on-the-old-root")

    change(image=NEW_IMAGE)
    on_node(SERVER, "test ! -e /root/on-the-old-root")


@pytest.mark.skipif(not can_grow_mounted_ext4(), reason="the host lacks CAP_SYS_RESOURCE")
def test_a_volume_grows_with_its_file_system(small, demo):
    small.apply()
    before, boot = demo.inventory(), boot_id(AGENT)
    with small.edited() as spec:
        spec["agents"][0]["rke2_volume"]["size"] = 12
    small.apply()
    assert int(on_node(AGENT, f"findmnt -bno SIZE {DATA}").stdout) > 11 << 30
    assert (demo.inventory(), boot_id(AGENT)) == (before, boot)
    assert_healthy(small, servers=1)


def test_labels_and_taints_change_and_nodes_reboot(small, demo):
    with small.edited() as spec:
        spec["agents"][0] |= {"labels": {"old": "yes"}, "taints": ["old=yes:PreferNoSchedule"]}
    small.apply()
    before, boots = demo.inventory(), set(map(boot_id, NODES))

    with small.edited() as spec:
        spec["agents"][0] |= {"labels": {"new": "yes"}, "taints": ["new=yes:PreferNoSchedule"]}
    small.apply()
    (node,) = (node for node in small.objects("nodes") if node["metadata"]["name"] == AGENT)
    assert node["metadata"]["labels"].keys() & {"old", "new"} == {"new"}
    assert [taint["key"] for taint in node["spec"]["taints"]] == ["new"]
    assert set(map(boot_id, NODES)) == boots

    small.rke2w("reboot", "--yes", "--accept-downtime")
    assert boots.isdisjoint(map(boot_id, NODES))
    assert_healthy(small, servers=1)
    assert demo.inventory() == before


def test_certificates_are_rotated_after_they_have_expired(small):
    small.apply()
    identity, end = small.identity(), int(time.time()) + 120
    on_node(
        SERVER,
        f"""mkdir /etc/rke2-standin; echo {end} >/etc/rke2-standin/certificates-expire
        rke2-killall.sh; systemctl start rke2-server""",
    )
    on_node(AGENT, "systemctl restart rke2-agent")
    on_node(SERVER, "rm -r /etc/rke2-standin")
    plan = small.rke2w("plan")
    assert "rotate certificates" in plan.stdout + plan.stderr

    wait_for("the certificates to expire", lambda: time.time() > end + 1)
    assert small.kubectl("get", "nodes", check=False).returncode != 0
    assert small.rke2w("status", check=False).returncode == 3

    small.rke2w("rotate", "certificates", "--yes")
    assert_healthy(small, servers=1)
    assert small.identity() == identity
    for node in NODES:
        on_node(node, f"openssl x509 -checkend 86400 -in {DATA}/agent/client-kubelet.crt")
