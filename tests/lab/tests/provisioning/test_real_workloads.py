"""What users run on a cluster, with RKE2's own binary and real pods.

The tests share the Infomaniak example with a second agent, and run in order.
"""

import json
import re
import textwrap

import pytest
import requests
import yaml

from helpers import workload
from helpers.cluster import AGENT, DATA, SERVER, Cluster, etcd_voters, server_names
from helpers.harness import CHECKOUT, on_node, settle
from helpers.probes import answers_from, listen
from real.releases import NEWER_VERSION
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.real_only

SERVERS = server_names(3)
AGENTS = [AGENT, "demo-pool-2"]
NODES = [*AGENTS, *SERVERS]
REGISTRY_PASSWORD = "password-of-the-registry"


@pytest.fixture(scope="module")
def before(demo):
    return demo.inventory()


@pytest.fixture(scope="module")
def built(before, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("workloads"))
    cluster.environment["PULL"] = REGISTRY_PASSWORD
    login = {"username": "pull", "password": {"env": "PULL"}}
    with cluster.edited() as spec:
        spec["agents"][0]["count"] = 2
        spec["registries"] = {"configs": {"registry.example.com": {"auth": login}}}
    try:
        cluster.apply()
        yield cluster
    finally:
        cluster.destroy("--delete-snapshots")


def get(cluster, *what):
    return json.loads(cluster.kubectl("get", *what, "-o", "json").stdout)


def await_address(cluster, service):
    def ingress():
        return get(cluster, "service", service)["status"]["loadBalancer"].get("ingress")

    return wait_for("the Service's address", ingress, 420)[0]["ip"]


def test_five_nodes_run_the_default_release_and_a_second_plan_is_empty(built):
    assert built.ready_nodes() == NODES
    assert etcd_voters(SERVER) == SERVERS
    for node in built.objects("nodes"):
        info = node["status"]["nodeInfo"]
        assert info["kubeletVersion"] == NEWER_VERSION
        assert info["containerRuntimeVersion"].startswith("containerd://2.")
    assert built.plan()["steps"] == []


def test_the_cloud_controller_has_initialized_each_node(built, demo):
    servers = demo.servers()
    for node in built.objects("nodes"):
        server = servers[node["metadata"]["name"]]
        assert node["spec"]["providerID"] == f"openstack:///{server['id']}"
        zone = node["metadata"]["labels"]["topology.kubernetes.io/zone"]
        assert zone == server["OS-EXT-AZ:availability_zone"]


def test_every_add_on_becomes_available(built):
    def unavailable():
        addons = json.loads(built.rke2w("status", "--json", check=False).stdout)["addons"]
        assert {"rke2-coredns", "openstack-cinder-csi"} < {addon["name"] for addon in addons}
        return [it for it in addons if not it["installed"] or it["available"] < it["pods"]]

    wait_for("the add-ons", lambda: not unavailable(), 420)
    built.rke2w("status")

    def has_metrics():
        return len(built.kubectl("top", "nodes", "--no-headers", check=False).stdout.splitlines())

    wait_for("the metrics of every node", lambda: has_metrics() == len(NODES))


def test_pods_on_two_nodes_exchange_full_size_packets_and_resolve_names(built):
    workload.assert_pods_on_two_nodes_reach_each_other(built)


def test_a_port_that_no_rule_opens_is_closed(built):
    pod = workload.await_pods(built)[0]
    address = built.outputs()["nodes"][SERVER]["private_ip"]
    listen(SERVER, 8081)
    for port, is_open in ((6443, True), (8081, False), (2381, False)):
        call = f"socat -u /dev/null TCP4:{address}:{port},connect-timeout=3"
        assert (workload.in_pod_network(pod, call, check=False).returncode == 0) == is_open, port
        assert answers_from(AGENT, address, port) == is_open, port


def test_only_root_reads_the_registry_password(built):
    search = f"grep -rlsF {REGISTRY_PASSWORD} /etc/rancher {DATA}/agent/etc/containerd/config.toml"
    for node in (SERVER, AGENT):
        assert f"{DATA}/agent/etc/containerd/config.toml" in on_node(node, search).stdout
        assert on_node(node, f"runuser -u nobody -- {search}", check=False).stdout == ""


def test_the_kubelet_keeps_its_data_on_the_rke2_volume_also_after_a_reboot(built):
    built.rke2w("reboot", AGENT, "--yes")
    for node in (SERVER, AGENT):
        devices = on_node(node, f"stat --format %d / {DATA} /var/lib/kubelet/pods").stdout
        boot_disk, rke2_volume, kubelet = devices.split()
        assert kubelet == rke2_volume != boot_disk


def test_a_load_balancer_service_answers_from_outside(built):
    workload.expose(built, "public", "web", "LoadBalancer")
    address = await_address(built, "public")
    settle()
    pages = set()

    def both_pods_have_answered():
        pages.add(requests.get(f"http://{address}", timeout=20).text.strip())
        return pages == {pod["metadata"]["name"] for pod in workload.await_pods(built)}

    wait_for("an answer from each pod", both_pods_have_answered)


def test_a_persistent_volumes_data_survives_the_replacement_of_its_node(built, demo):
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "csi-cinder-delete",
        "resources": {"requests": {"storage": "1Gi"}},
    }
    workload.create(built, "v1", "PersistentVolumeClaim", "data", claim)
    script = "hostname >>/www/writers; sync; trap exit TERM; sleep 1d & wait"
    volume = {"persistentVolumeClaim": {"claimName": "data"}}
    workload.deploy(built, "writer", replicas=1, script=script, volume=volume)
    (first,) = workload.await_pods(built, "writer", 1)
    node = first["spec"]["nodeName"]
    machine = demo.servers()[node]["id"]
    (persistent,) = built.objects("persistentvolumes")
    path = f"/volumes/{persistent['spec']['csi']['volumeHandle']}"
    assert [it["server_id"] for it in demo.cinder.get(path)["volume"]["attachments"]] == [machine]

    built.rke2w("replace", node, "--yes")
    assert machine not in [server["id"] for server in demo.servers().values()]
    (second,) = workload.await_pods(built, "writer", 1)
    writers = workload.in_pod(built, second, "cat", "/www/writers").stdout.split()
    assert writers == [first["metadata"]["name"], second["metadata"]["name"]]

    built.kubectl("delete", "deployment/writer", "pvc/data", "--wait=false")
    wait_for("the volume to go with its claim", lambda: demo.cinder.gone(path), 420)


def test_a_volume_moves_as_the_terraform_guide_says(built, demo):
    """The one cluster plays the old one too."""
    guide = (CHECKOUT / "docs/guides/terraform.md").read_text()
    moved = yaml.safe_load(textwrap.dedent(re.search(r"(?s) +apiVersion: v1.*?```", guide)[0][:-3]))
    moved["spec"]["claimRef"]["namespace"] = "default"
    name, size = moved["spec"]["claimRef"]["name"], moved["spec"]["capacity"]

    def run_with_claim(storage_class):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
        claim["storageClassName"] = storage_class
        workload.create(built, "v1", "PersistentVolumeClaim", name, claim)
        script = "hostname >>/www/writers; sync; trap exit TERM; sleep 1d & wait"
        volume = {"persistentVolumeClaim": {"claimName": name}}
        workload.deploy(built, "db", replicas=1, script=script, volume=volume)
        return workload.await_pods(built, "db", 1)[0]

    def let_go(volume):
        built.kubectl("delete", "deployment/db", f"pvc/{name}", f"pv/{volume}", "--wait=false")
        wait_for("the claim to go", lambda: not built.objects("pv") + built.objects("pvc"), 420)
        wait_for("the volume", lambda: demo.cinder.get(path)["volume"]["status"] == "available")

    old_pod = run_with_claim("csi-cinder-delete")
    old = get(built, "pv", get(built, "pvc", name)["spec"]["volumeName"])
    retain = json.dumps({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    built.kubectl("patch", "pv", old["metadata"]["name"], "-p", retain)
    moved["spec"]["csi"]["volumeHandle"] = old["spec"]["csi"]["volumeHandle"]
    path = f"/volumes/{old['spec']['csi']['volumeHandle']}"
    let_go(old["metadata"]["name"])

    built.kubectl("apply", "-f", "-", input=json.dumps(moved))
    new_pod = run_with_claim(moved["spec"]["storageClassName"])
    writers = workload.in_pod(built, new_pod, "cat", "/www/writers").stdout.split()
    assert writers == [old_pod["metadata"]["name"], new_pod["metadata"]["name"]]
    # The guide says to leave out an affinity to this label.
    labels = {label for node in built.objects("nodes") for label in node["metadata"]["labels"]}
    assert "topology.cinder.csi.openstack.org/zone" not in labels
    let_go(moved["metadata"]["name"])


def test_an_address_moves_as_the_terraform_guide_says(built):
    keep = "loadbalancer.openstack.org/keep-floatingip=true"
    address = await_address(built, "public")
    built.kubectl("annotate", "service", "public", keep)
    spec = {"type": "LoadBalancer", "selector": {"app": "web"}, "loadBalancerIP": address}
    spec["ports"] = [{"port": 80, "targetPort": workload.PORT}]
    built.kubectl("delete", "service", "public", "--wait=false")
    wait_for("the Service to go", lambda: "public" not in built.kubectl("get", "svc").stdout, 420)
    workload.create(built, "v1", "Service", "public", spec)
    built.kubectl("annotate", "service", "public", keep)
    assert await_address(built, "public") == address


def test_a_change_of_cilium_values_restarts_its_pods(built):
    def pods():
        agents = workload.ready_pods(built, "k8s-app=cilium", "kube-system")
        operators = workload.ready_pods(built, "io.cilium/app=operator", "kube-system")
        return {pod["metadata"]["uid"] for pod in agents + operators}

    # The pod of the node that was replaced lasts until Kubernetes collects it.
    old = wait_for("a pod a node, and two operators", lambda: len(pods()) == 5 + 2 and pods())
    with built.edited() as spec:
        spec["cilium_values"] = {"bpf": {"masquerade": True}}
    built.apply()
    wait_for("new pods", lambda: len(pods() - old) == len(old), 420)
    workload.await_service(built)


def test_a_patch_with_kubectl_does_not_block_a_charts_upgrade(built):
    default_class = "storageclass.kubernetes.io/is-default-class"
    patch = json.dumps({"metadata": {"annotations": {default_class: "false"}}})
    built.kubectl("patch", "storageclass", "csi-cinder-retain", "-p", patch)
    with built.edited() as spec:
        spec["addons"] = {"openstack-cinder-csi": {"values": {"logVerbosityLevel": 3}}}
    built.apply()

    def is_upgraded():
        selector = "owner=helm,name=openstack-cinder-csi,status=deployed"
        deployed = get(built, "secrets", "-n", "kube-system", "-l", selector)["items"]
        annotations = get(built, "storageclass", "csi-cinder-retain")["metadata"]["annotations"]
        revisions = [int(it["metadata"]["labels"]["version"]) for it in deployed]
        return annotations[default_class] == "true" and max(revisions) > 1

    wait_for("the chart's upgrade", is_upgraded, 420)


def test_pods_are_served_while_the_vips_holder_is_powered_off(built, demo):
    (holder,) = (it for it in SERVERS if on_node(it, "ip address show to 192.168.42.4").stdout)
    demo.act(demo.servers()[holder]["id"], "os-stop", until="SHUTOFF")
    wait_for("the API", lambda: built.kubectl("get", "nodes", check=False).returncode == 0)
    workload.deploy(built, "later")
    workload.await_service(built, "later", "later")


def test_destroy_removes_what_the_add_ons_made_but_an_address_to_keep(built, before, demo):
    kept = await_address(built, "public")
    workload.expose(built, "another", "web", "LoadBalancer")
    await_address(built, "another")
    assert len(demo.inventory()["loadbalancers"]) == 2
    result = json.loads(built.destroy("--delete-snapshots", "--delete-volumes", "--json").stdout)
    assert result["kept_addresses"] == [kept]
    (address,) = demo.neutron.get(f"/floatingips?floating_ip_address={kept}")["floatingips"]
    demo.neutron.delete(f"/floatingips/{address['id']}")
    assert demo.inventory() == before
