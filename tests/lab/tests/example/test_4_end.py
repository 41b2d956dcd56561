"""The loss of a server, and `destroy`."""

import pytest

from helpers.cluster import AGENT, server_names
from helpers.harness import node_states, on_node, settle
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.real

SERVERS = server_names(3)


def test_the_api_answers_again_after_the_vips_holder_loses_power(built, demo):
    (floating,) = demo.neutron.get("/floatingips")["floatingips"]
    vip = floating["fixed_ip_address"]
    assert vip == "192.168.42.4"

    def holders(servers):
        return [name for name in servers if on_node(name, f"ip address show to {vip}").stdout]

    (holder,) = holders(SERVERS)
    demo.act(demo.servers()[holder]["id"], "os-stop", until="SHUTOFF")
    wait_for("the API", lambda: built.kubectl("get", "nodes", check=False).returncode == 0)
    assert len(holders(set(SERVERS) - {holder})) == 1


def test_destroy_leaves_only_the_snapshots(built, before, demo):
    (bucket,) = set(demo.stored()) - set(before["buckets"])
    snapshots = demo.stored(bucket)
    destroyed = built.destroy()
    assert demo.inventory() == before | {"buckets": sorted([*before["buckets"], bucket])}
    assert demo.stored(bucket) == snapshots != []
    assert bucket in destroyed.stdout + destroyed.stderr
    settle()
    assert not node_states().keys() & {*SERVERS, AGENT}


def test_a_later_destroy_deletes_the_snapshots_when_told_to(built, before, demo):
    assert demo.inventory() != before
    [kept] = built.folder.glob(".rke2w/*.destroyed/*.age")
    built.destroy(f"--delete-snapshots={kept.stem}")
    assert demo.inventory() == before
