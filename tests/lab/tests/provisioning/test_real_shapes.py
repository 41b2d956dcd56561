"""Other cluster layouts on the real programs. The fixture `cluster` checks each destroy."""

from urllib.parse import urlsplit

import pytest

from bridge.network import CLIENT, STRANGER
from helpers import workload
from helpers.cluster import AGENT, SERVER, etcd_voters, server_names
from helpers.harness import on_node
from helpers.probes import answers, answers_from, listen
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.real_only


def build(cluster, settings):
    """Builds three servers and two agents, which admit only the client."""
    cluster.shrink(servers=3)
    with cluster.edited() as spec:
        spec["agents"][0]["count"] = 2
        spec |= settings
    cluster.apply()
    assert cluster.ready_nodes() == [AGENT, "demo-pool-2", *server_names(3)]
    assert etcd_voters(SERVER) == server_names(3)
    assert cluster.plan()["steps"] == []
    workload.assert_pods_on_two_nodes_reach_each_other(cluster)


def test_no_security_groups(cluster):
    build(cluster, {"security_groups": False})

    outputs = cluster.outputs()
    for port in (22, 6443):
        assert answers(outputs["public_ip"], port, CLIENT)
        assert not answers(outputs["public_ip"], port, STRANGER)
    for port in (2379, 2380, 9345, 10250):
        assert not answers(outputs["public_ip"], port, CLIENT)
    listen(SERVER, 8081)
    assert not answers_from(AGENT, outputs["nodes"][SERVER]["private_ip"], 8081)


def test_an_api_load_balancer_and_the_cis_profile(cluster, demo):
    build(cluster, {"load_balancers": {"api": True}, "rke2_config": {"profile": "cis"}})

    assert on_node(SERVER, "ps -C etcd -o user=").stdout.split() == ["etcd"]
    refused = cluster.kubectl("run", "root", "--image=none", "--privileged", check=False)
    assert "violates PodSecurity" in refused.stderr

    (balancer,) = demo.octavia.get("/loadbalancers")["loadbalancers"]
    (floating,) = demo.neutron.get(f"/floatingips?port_id={balancer['vip_port_id']}")["floatingips"]
    assert urlsplit(cluster.outputs()["api"]).hostname == floating["floating_ip_address"]

    def api_is_steady():
        return all(cluster.kubectl("get", "nodes", check=False).returncode == 0 for _ in range(6))

    demo.act(demo.servers()[SERVER]["id"], "os-stop", until="SHUTOFF")
    wait_for("the API", api_is_steady)
