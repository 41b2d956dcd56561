"""Tests of the clouds that have only a double. Real nodes boot from what each driver sent."""

import json
import socket
import urllib.request

import pytest

from bridge.network import CLIENT, STRANGER
from helpers.cluster import etcd_voters, server_names
from helpers.doubles import doubled
from helpers.harness import LAB, node_states, on_node, run, settle
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.soak

SERVERS = server_names(3)


def await_api(cluster):
    """Waits for a shared address to answer, as its health checks lag behind the servers."""
    wait_for("the API", lambda: cluster.kubectl("get", "nodes", check=False).returncode == 0)


def assert_healthy(cluster, agents):
    names = [f"demo-pool-{number}" for number in range(1, agents + 1)] + SERVERS
    await_api(cluster)
    assert cluster.ready_nodes() == names
    settle()  # a deleted machine's node goes a moment later
    assert sorted(node_states()) == names
    assert etcd_voters(SERVERS[0]) == SERVERS
    assert cluster.plan()["steps"] == []


def scale_to(cluster, agents):
    with cluster.edited() as spec:
        spec["agents"][0]["count"] = agents
    cluster.apply()
    assert_healthy(cluster, agents)


def replace_the_first_server(cluster):
    identity = cluster.identity()
    on_node(SERVERS[0], "touch /root/old")
    cluster.rke2w("replace", SERVERS[0], "--yes")
    assert_healthy(cluster, 1)
    on_node(SERVERS[0], "test ! -e /root/old")
    assert cluster.identity() == identity


def reaches(address, port, source):
    try:
        socket.create_connection((address, port), 3, (source, 0)).close()
    except OSError:
        return False
    return True


def test_exoscale(tmp_path):
    with doubled("exoscale", tmp_path) as cluster:
        cluster.shrink(servers=3)
        scale_to(cluster, 1)

        server = cluster.outputs()["nodes"][SERVERS[0]]["public_ip"]
        ports = [22, 2379, 6443, 9345, 10250]
        assert [port for port in ports if reaches(server, port, CLIENT)] == [22, 6443]
        assert not any(reaches(server, port, STRANGER) for port in (22, 6443))
        holders = [on_node(it, "ip -brief address show eth1").stdout for it in SERVERS]
        assert sum("192.168.42.4/" in addresses for addresses in holders) == 1
        # The real API server took the CSI driver's objects.
        cluster.kubectl("--namespace=kube-system", "get", "daemonset/exoscale-csi-node")
        cluster.kubectl("--namespace=kube-system", "get", "deployment/exoscale-csi-controller")
        cluster.kubectl("get", "storageclass/exoscale-retain")
        cluster.rke2w("status")
        on_node("demo-pool-1", "systemd-run socat TCP4-LISTEN:443,fork,reuseaddr /dev/null")
        ingress = cluster.outputs()["ingress_ip"]
        wait_for("the ingress", lambda: reaches(ingress, 443, STRANGER))

        scale_to(cluster, 2)
        scale_to(cluster, 1)
        replace_the_first_server(cluster)

        with cluster.edited() as spec:
            spec["agents"][0]["boot_volume"]["size"] += 10
        assert "replace" in [change["effect"] for change in cluster.plan()["changes"]]

        # The Elastic IP skips a server that fails its health check.
        run(LAB / "node", "stop", SERVERS[1], "--hard")
        wait_for(
            "ten answers in a row",
            lambda: all(
                cluster.kubectl("get", "--raw=/version", check=False).returncode == 0
                for _ in range(10)
            ),
        )
    assert node_states() == {}


def isos(cluster):
    """The NoCloud images that are on Proxmox's hosts."""
    login, found = cluster.environment, []
    for host in ("pve1", "pve2", "pve3"):
        request = urllib.request.Request(
            f"{login['PROXMOX_VE_ENDPOINT']}api2/json/nodes/{host}/storage/local/content",
            headers={"Authorization": f"PVEAPIToken={login['PROXMOX_VE_API_TOKEN']}"},
        )
        with urllib.request.urlopen(request, timeout=10) as reply:
            found += [item["volid"] for item in json.load(reply)["data"]]
    return [volume for volume in found if ":iso/rke2w." in volume]


def test_proxmox(tmp_path):
    with doubled("proxmox", tmp_path) as cluster:
        cluster.shrink(servers=3)
        scale_to(cluster, 1)

        assert "NoCloud" in on_node(SERVERS[0], "cat /var/lib/cloud/instance/datasource").stdout
        on_node(SERVERS[0], "test -e /etc/cloud/cloud-init.disabled")
        holders = [on_node(it, "ip -brief address show ens3").stdout for it in SERVERS]
        assert sum("192.0.2.200/" in addresses for addresses in holders) == 1
        assert reaches("192.0.2.200", 6443, CLIENT)
        assert not any(reaches("192.0.2.200", port, STRANGER) for port in (22, 6443))
        assert isos(cluster) == []

        scale_to(cluster, 2)
        scale_to(cluster, 1)
        replace_the_first_server(cluster)
        assert isos(cluster) == []
    assert node_states() == {}


def test_a_single_server_keeps_its_data_on_proxmox(tmp_path):
    with doubled("proxmox", tmp_path) as cluster:
        cluster.shrink(servers=1)
        with cluster.edited() as spec:
            spec["agents"][0]["count"] = 1
        cluster.apply()
        identity = cluster.identity()

        on_node(SERVERS[0], "touch /root/old")
        cluster.rke2w("replace", SERVERS[0], "--yes")
        on_node(SERVERS[0], "test ! -e /root/old")
        assert cluster.identity() == identity

        with cluster.edited() as spec:
            spec["servers"][0]["flavor"] = "3cpu-6gb"
        cluster.apply()
        assert cluster.identity() == identity
        assert cluster.plan()["steps"] == []
    assert node_states() == {}


def test_a_single_server_keeps_its_data_on_exoscale(tmp_path):
    with doubled("exoscale", tmp_path) as cluster:
        cluster.shrink(servers=1)
        cluster.apply()
        await_api(cluster)
        identity = cluster.identity()

        # A resize keeps the root disk, and a larger root disk takes a new instance.
        on_node(SERVERS[0], "touch /root/old")
        for key, value, root in [
            ("flavor", "standard.large", ""),
            ("boot_volume", {"size": 30}, "!"),
        ]:
            with cluster.edited() as spec:
                spec["servers"][0][key] = value
            cluster.apply()
            on_node(SERVERS[0], f"test {root} -e /root/old")
            await_api(cluster)
            assert cluster.identity() == identity
            assert cluster.plan()["steps"] == []
    assert node_states() == {}
