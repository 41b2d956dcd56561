"""The stand-in rke2 on real lab nodes, with no cloud.

The tests share one cluster and run in order: each leaves it as the next expects it.
"""

import hashlib

import pytest

from bare_nodes import (
    CILIUM,
    CLOUD_CONTROLLER,
    DATA,
    JOIN,
    KUBE_VIP,
    ON_SERVERS,
    UNINITIALIZED,
    VERSION,
    VIP,
    Node,
    booted,
    eventually,
    lab,
    vip_answers,
)

pytestmark = pytest.mark.soak

SERVERS = FIRST, SECOND, THIRD = [Node(f"server-{n}", 10 + n, "server") for n in (1, 2, 3)]
AGENT = Node("agent", 21, "agent")
SPARE = Node("spare", 31, "server")


def secure(user, password):
    return f"K10{FIRST.ca_hash()}::{user}:{password}"


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    with booted([*SERVERS, AGENT, SPARE], tmp_path_factory.mktemp("release")):
        for server in SERVERS:
            server.put(f"{DATA}/agent/pod-manifests/kube-vip.yaml", KUBE_VIP)
        yield


def test_it_has_the_releases_version():
    assert FIRST.sh("rke2 --version").startswith(f"rke2 version {VERSION} (")


@pytest.mark.parametrize(
    ("command", "config", "message"),
    [
        ("server", "cluster-init: true", "Unknown flag --cluster-init"),
        ("agent", "disable-kube-proxy: true", "Unknown flag --disable-kube-proxy"),
        ("server", "debug: maybe", "invalid bool value"),
        ("server", "node-label: {a: b}", "must be a scalar"),
        ("server", "{cloud-provider-name: external, node-external-ip: 192.0.2.1}", "can't set"),
        ("server", "token: abcdef.0123456789abcdef", "failed to normalize server token"),
        ("server", f"token: K10{'0' * 64}::server:x", "only a short token"),
        ("server", f"server: {JOIN}", "token is required"),
        ("server", "data-dir: /srv", "not in the stand-in"),
        ("server --cluster-reset", "", "please pass --token"),
        ("server --cluster-reset", f"server: {JOIN}", "while server URL is set"),
        ("server --cluster-reset-restore-path x", "", "--cluster-reset required"),
        ("etcd-snapshot save", "", "No such file"),
        ("token create", "", "not in the stand-in"),
    ],
)
def test_bad_settings_are_refused(command, config, message):
    SPARE.put("/etc/rancher/rke2/config.yaml", config)
    output = SPARE.sh(f"timeout 20 rke2 {command} 2>&1 || echo status $?")
    SPARE.sh("rm /etc/rancher/rke2/config.yaml")
    assert message in output
    assert output.endswith("status 1")


def test_a_joiner_never_founds_while_the_address_is_down():
    SPARE.start(server=JOIN)
    SPARE.logs("failed to get CA certs")
    eventually(lambda: SPARE.unit("NRestarts") != "0")
    SPARE.sh(f"test ! -e {DATA}/server/db")
    SPARE.wipe()


def test_the_first_server_founds_and_takes_the_vip():
    FIRST.start()
    FIRST.comes_up()
    assert '"health":"true"' in FIRST.etcd_health()
    assert hashlib.sha256(f"{eventually(vip_answers)}\n".encode()).hexdigest() == FIRST.ca_hash()
    assert FIRST.sh(f"cat {DATA}/server/agent-token") == secure("node", "agent-secret")
    assert FIRST.get("lease plndr-cp-lock")["spec"]["holderIdentity"] == FIRST.name
    for name in (VIP, "api.example"):
        assert FIRST.kubectl(f"--tls-server-name {name} get --raw /readyz") == "ok"
    assert not FIRST.kubectl("--tls-server-name other.example get --raw /readyz", check=False)


def test_readiness_waits_for_what_cilium_and_the_cloud_controller_need():
    eventually(lambda: "kubeProxyReplacement" in FIRST.condition(FIRST, "Ready").get("message", ""))
    assert FIRST.condition(FIRST, "Ready")["status"] == "False"
    FIRST.put(f"{DATA}/server/manifests/cilium.yaml", CILIUM)
    FIRST.put(f"{DATA}/server/manifests/cloud.yaml", CLOUD_CONTROLLER)
    FIRST.sees(FIRST, "Ready")
    FIRST.logs("no Ready node fits the nodeSelector")
    assert UNINITIALIZED in FIRST.taints(FIRST)
    assert not FIRST.get("job helm-install-rke2-metrics-server")["status"]

    FIRST.put(f"{DATA}/server/manifests/cloud.yaml", CLOUD_CONTROLLER + ON_SERVERS)
    eventually(lambda: not FIRST.taints(FIRST))
    eventually(lambda: FIRST.get("job helm-install-rke2-metrics-server")["status"].get("succeeded"))
    assert "responder" not in FIRST.kubectl("get helmcharts")


def test_manifests_are_applied_and_pruned():
    def config_map(name):
        return f"---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n"

    def deploy(text):
        FIRST.put(f"{DATA}/server/manifests/mine/maps.v1.yaml", text)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        return lambda: FIRST.get("addon maps").get("spec", {}).get("checksum") == checksum

    def present():
        return FIRST.kubectl("-n default get configmaps -o name").split()

    eventually(first_applied := deploy(config_map("a") + config_map("b")))
    assert present() == ["configmap/a", "configmap/b"]
    deploy(config_map("Not_A_Name"))
    eventually(lambda: "ApplyManifestFailed" in FIRST.kubectl("get events"))
    assert first_applied()
    eventually(deploy(config_map("b")))
    assert present() == ["configmap/b"]
    eventually(deploy("# nothing\n"))
    assert present() == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"token": "wrong"}, "not authorized"),
        ({"token": "agent-secret"}, "not authorized"),
        ({"token": f"K10{'0' * 64}::server:server-secret"}, "token CA hash does not match"),
        ({"service_cidr": "10.99.0.0/16"}, "critical configuration value mismatch"),
        ({"node_name": FIRST.name}, "duplicate node name found"),
    ],
)
def test_a_bad_join_is_refused(changes, message):
    SPARE.start(server=JOIN, **changes)
    SPARE.logs(message)
    SPARE.wipe()
    assert FIRST.members() == [FIRST.name]


def test_a_blank_server_with_no_server_line_founds_a_second_cluster():
    SPARE.start()
    SPARE.comes_up()
    assert SPARE.ca_hash() != FIRST.ca_hash()
    assert SPARE.members() == [SPARE.name]
    SPARE.sh("systemctl stop rke2-server")
    assert SPARE.unit("Result") == "success"
    assert SPARE.kubectl("get --raw /readyz") == "ok"
    SPARE.start(token="changed")
    SPARE.logs("encrypted with different token")
    SPARE.wipe()
    assert not SPARE.etcd_health()
    SPARE.sh("rke2-uninstall.sh; test ! -e /usr/local/bin/rke2")


def test_servers_join_one_learner_at_a_time():
    # With its peer port closed, the first joiner stays a learner.
    block = "for c in INPUT OUTPUT; do iptables -{} $c -p tcp --dport 2380 -j REJECT; done"
    SECOND.sh(block.format("A"))
    SECOND.start(server=JOIN, token=secure("server", "server-secret"))
    SECOND.logs("Starting etcd to join cluster")
    THIRD.start(server=JOIN)
    THIRD.logs("Waiting for other members to finish joining etcd cluster")
    SECOND.sh(block.format("D"))
    for server in SERVERS:
        FIRST.sees(server, "EtcdIsVoter")
        FIRST.sees(server, "Ready")
    assert THIRD.members() == [server.name for server in SERVERS]


def test_a_restart_replaces_the_api_server_and_keeps_etcd():
    etcd, api = FIRST.sh("pidof etcd"), FIRST.sh("pidof kube-apiserver")
    FIRST.start(server=JOIN, token=secure("server", "server-secret"))
    FIRST.comes_up()
    assert FIRST.sh("pidof etcd") == etcd
    assert FIRST.sh("pidof kube-apiserver") != api
    eventually(vip_answers)


def test_an_agent_needs_its_token_and_every_server():
    AGENT.start(server=JOIN, token="server-secret")
    AGENT.logs("401 Unauthorized")

    rule = f"INPUT -s {AGENT.ip} -p tcp --dport 6443 -j REJECT"
    THIRD.sh(f"iptables -A {rule}")
    AGENT.start(
        server=JOIN,
        token=secure("node", "agent-secret"),
        node_label=["tier=web"],
        node_taint=["gpu=yes:NoSchedule"],
        kubelet_arg=["provider-id=openstack:///1234"],
    )
    AGENT.logs(f"{THIRD.ip}:6443")
    assert not FIRST.get("node agent")
    THIRD.sh(f"iptables -D {rule}")
    FIRST.sees(AGENT, "Ready")
    eventually(lambda: FIRST.taints(AGENT) == ["gpu"])

    AGENT.start(server=JOIN, token="agent-secret", node_label=["tier=db"])
    AGENT.comes_up()
    eventually(lambda: FIRST.get("node agent")["metadata"]["labels"]["tier"] == "db")
    node = FIRST.get("node agent")
    assert node["spec"]["providerID"] == "openstack:///1234"
    assert node["status"]["nodeInfo"]["kubeletVersion"] == VERSION


def test_a_changed_node_password_is_rejected_until_the_node_is_deleted():
    AGENT.wipe()
    AGENT.start(server=JOIN, token="agent-secret")
    AGENT.logs("Node password rejected")
    FIRST.kubectl("delete node agent")
    FIRST.sees(AGENT, "Ready")


def test_the_vip_fails_over_and_needs_quorum():
    (holder,) = (server for server in SERVERS if server.has_vip())
    survivor, other = (server for server in SERVERS if server is not holder)
    lab("stop", holder.name, "--hard")
    eventually(vip_answers)
    assert survivor.has_vip() != other.has_vip()
    survivor.sees(holder, "Ready", "Unknown")
    survivor.sees(holder, "EtcdIsVoter", "False")
    survivor.sees(AGENT, "Ready")

    if other.has_vip():
        survivor, other = other, survivor
    lab("stop", other.name, "--hard")
    eventually(lambda: not survivor.has_vip())
    eventually(lambda: '"health":"false"' in survivor.etcd_health())
    assert not vip_answers()


def test_a_cold_start_resumes_with_no_vip():
    for server in SERVERS:
        lab("stop", server.name, "--hard")
    for server in SERVERS:
        lab("start", server.name)
    for server in SERVERS:
        server.comes_up()
    eventually(vip_answers)
    lab("reboot", AGENT.name)
    AGENT.comes_up()
    for node in (*SERVERS, AGENT):
        FIRST.sees(node, "Ready")
    assert FIRST.members() == [server.name for server in SERVERS]


def test_members_leave_by_annotation_and_by_deletion():
    FIRST.kubectl(f"annotate node {THIRD.name} etcd.rke2.cattle.io/remove=true")
    eventually(lambda: "removed-node-name" in str(FIRST.get(f"node {THIRD.name}")))
    assert FIRST.members() == [FIRST.name, SECOND.name]
    eventually(lambda: THIRD.sh(f"ls {DATA}/agent/pod-manifests") == "kube-vip.yaml")

    FIRST.kubectl(f"delete node {THIRD.name} {SECOND.name} --wait=false")
    eventually(lambda: len(FIRST.get("nodes").get("items", [])) == 2)
    assert FIRST.members() == [FIRST.name]
