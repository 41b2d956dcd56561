"""Other cluster layouts, and interrupted runs. The fixture `cluster` checks each destroy."""

import pytest
import yaml

from bridge.network import CLIENT, STRANGER
from helpers.cluster import AGENT, DATA, assert_healthy, server_names
from helpers.harness import LAB, on_node, run, settle
from helpers.probes import answers

pytestmark = pytest.mark.soak


def test_without_security_groups_the_host_firewall_filters(cluster, demo):
    with cluster.edited() as spec:
        spec["servers"][0]["count"] = 1
        spec["security_groups"] = False
        spec["access"] = {"ssh": [f"{CLIENT}/32"], "api": [f"{CLIENT}/32"]}
    cluster.apply()

    assert_healthy(cluster, servers=1)
    for server in demo.servers().values():
        (port,) = demo.neutron.get(f"/ports?device_id={server['id']}")["ports"]
        assert (port["port_security_enabled"], port["security_groups"]) == (False, [])
    (floating,) = demo.neutron.get("/floatingips")["floatingips"]
    public = floating["floating_ip_address"]
    for port in (22, 6443):
        assert answers(public, port, CLIENT)
        assert not answers(public, port, STRANGER)
    for port in (2379, 2380, 9345):
        assert not answers(public, port, CLIENT)


def test_five_servers(cluster):
    with cluster.edited() as spec:
        spec["servers"][0]["count"] = 5
    cluster.apply()
    assert_healthy(cluster, servers=5)


def test_a_plain_apply_finishes_what_machines_only_began(cluster, demo):
    cluster.apply("--machines-only")
    machines = demo.inventory()["servers"]
    settle()
    for node in [*server_names(3), AGENT]:
        run(LAB / "node", "wait", node, 280)
        assert "Accepted publickey" not in on_node(node, "journalctl --unit ssh").stdout
        on_node(node, "! systemctl is-active rke2-server rke2-agent")
    assert cluster.plan("--machines-only")["steps"] == []

    cluster.apply()
    assert_healthy(cluster, servers=3)
    assert demo.inventory()["servers"] == machines


def test_a_killed_apply_is_finished_by_running_it_again(cluster, demo):
    def etcd_has_started():
        probe = f"test -d {DATA}/server/db/etcd/member"
        return any(on_node(name, probe, check=False).returncode == 0 for name in server_names(3))

    before = demo.inventory()
    cluster.apply_and_kill("the first server", demo.servers)
    cluster.apply_and_kill("the first etcd member", etcd_has_started)
    cluster.apply()

    assert_healthy(cluster, servers=3)
    made = {kind: len(ids) - len(before[kind]) for kind, ids in demo.inventory().items()}
    once = ("networks", "subnets", "routers", "floatingips", "application_credentials")
    expected = dict.fromkeys(once, 1) | {"servers": 4, "volumes": 8}
    assert {kind: made[kind] for kind in expected} == expected


@pytest.mark.parametrize("kind", ["ports", "servers"])
def test_destroy_removes_a_half_built_cluster(cluster, demo, kind):
    before = demo.inventory()
    service = demo.nova if kind == "servers" else demo.neutron
    cluster.apply_and_kill(kind, lambda: len(service.get(f"/{kind}")[kind]) > len(before[kind]))
    cluster.destroy()
    assert demo.inventory() == before


def test_edits_take_effect_on_a_live_cluster(cluster, demo):
    manifests = cluster.folder / "manifests"
    manifests.mkdir()
    (manifests / "a.yaml").write_text("{apiVersion: v1, kind: Namespace, metadata: {name: data}}")
    with cluster.edited() as spec:
        spec["servers"][0]["count"] = 1
        spec["manifests"] = ["manifests"]
        spec["rke2_config"] = {"profile": "cis"}
        spec["system_user"] = "operator1"
    cluster.apply()
    first = cluster.get("namespace", "data")["metadata"]["uid"]
    assert "Ready" in on_node("demo-server-1", "su - operator1 -c 'kubectl get nodes'").stdout

    (manifests / "a.yaml").rename(manifests / "z.yaml")
    cluster.environment["PULL"] = "a $ecret # with 'all' \\ sorts"
    login = {"username": "pull", "password": {"env": "PULL"}}
    with cluster.edited() as spec:
        spec["additional_san"] = ["api.example.com"]
        spec["registries"] = {"configs": {"cache.example.com:5000": {"auth": login}}}
        spec["cilium_values"] = {"encryption": {"enabled": True}}
    cluster.apply()
    assert_healthy(cluster, servers=1)
    names = "openssl s_client -connect 127.0.0.1:6443 </dev/null | openssl x509 -noout -text"
    assert "api.example.com" in on_node("demo-server-1", names, check=False).stdout
    assert "51871/udp" in on_node(AGENT, "ufw status").stdout
    written = yaml.safe_load(on_node(AGENT, "cat /etc/rancher/rke2/registries.yaml").stdout)
    (registry,) = written["configs"].values()
    assert registry["auth"]["password"] == cluster.environment["PULL"] not in cluster.output
    assert cluster.get("namespace", "data")["metadata"]["uid"] == first

    (manifests / "z.yaml").unlink()
    assert "Namespace data, with all that is in it" in cluster.apply("--delete-data").stdout
    assert not cluster.get("namespace", "data")

    demo.lose(AGENT)
    cluster.apply()
    assert_healthy(cluster, servers=1)
