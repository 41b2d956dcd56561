"""The stand-in rke2 on real lab nodes, with no cloud.

The tests share one cluster and run in order: each leaves it as the next expects it.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.soak

LAB = Path(__file__).resolve().parents[1]
STATE = Path(os.environ.get("RKE2W_LAB_DIR", f"{tempfile.gettempdir()}/rke2w-lab"))
IMAGE = Path(os.environ.get("RKE2W_LAB_NODE_IMAGE", STATE / "node/image"))
TOOLS = Path(os.environ.get("RKE2W_LAB_KUBE_TOOLS", STATE / "kube/tools"))
VERSION = "v1.37.1+rke2r1"
DATA = "/var/lib/rancher/rke2"
VIP = "192.168.42.4"
JOIN = f"https://{VIP}:9345"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"

KUBE_VIP = f"""
apiVersion: v1
kind: Pod
metadata: {{name: kube-vip, namespace: kube-system}}
spec:
  hostNetwork: true
  hostAliases: [{{ip: 127.0.0.1, hostnames: [kubernetes]}}]
  volumes: [{{name: config, hostPath: {{path: /etc/rancher/rke2/rke2.yaml, type: File}}}}]
  containers:
    - name: kube-vip
      image: ghcr.io/kube-vip/kube-vip:v1.2.3
      args: [manager]
      securityContext: {{capabilities: {{add: [NET_ADMIN, NET_RAW]}}}}
      volumeMounts: [{{name: config, mountPath: /etc/kubernetes/admin.conf}}]
      env:
        - {{name: address, value: {VIP}}}
        - {{name: vip_nodename, valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}}}
        - {{name: cp_enable, value: "true"}}
        - {{name: vip_arp, value: "true"}}
        - {{name: vip_leaderelection, value: "true"}}
"""
CILIUM = """
apiVersion: helm.cattle.io/v1
kind: HelmChartConfig
metadata: {name: rke2-cilium, namespace: kube-system}
spec:
  valuesContent: "{kubeProxyReplacement: true, k8sServiceHost: localhost, k8sServicePort: 6443}"
"""
CLOUD_CONTROLLER = """
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: cloud, namespace: kube-system}
spec: {chart: openstack-cloud-controller-manager, bootstrap: true}
"""
ON_SERVERS = """
---
apiVersion: helm.cattle.io/v1
kind: HelmChartConfig
metadata: {name: cloud, namespace: kube-system}
spec: {values: {nodeSelector: {node-role.kubernetes.io/control-plane: "true"}}}
"""


def lab(*arguments, stdin="", check=True):
    env = {"RKE2W_LAB_NODE_DIR": str(STATE / "standin"), "RKE2W_LAB_NODE_IMAGE": str(IMAGE)}
    done = subprocess.run(
        [LAB / "node", *arguments],
        env=os.environ | env,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout.strip()


def eventually(probe, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "still not so at the deadline"
        time.sleep(2)
    return found


class Node:
    def __init__(self, name, host, role):
        self.name, self.ip, self.role = name, f"192.168.42.{host}", role

    def sh(self, script, **options):
        return lab("exec", self.name, "sh", "-ec", script, **options)

    def put(self, path, text):
        folder = Path(path).parent
        self.sh(f"mkdir -p {folder}; cat >{folder}/.new; mv {folder}/.new {path}", stdin=text)

    def start(self, **changes):
        """Restarts on the usual settings and these changes. `logs` looks only at what follows."""
        config = {"node-name": self.name, "node-ip": self.ip, "cloud-provider-name": "external"}
        if self.role == "server":
            config |= {
                "token": "server-secret",
                "agent-token": "agent-secret",
                "tls-san": ["api.example"],
                "cni": "cilium",
                "disable-kube-proxy": True,
                "disable-cloud-controller": True,
                "disable": ["rke2-security-responder"],
                "ingress-controller": "none",
            }
            self.put("/etc/rancher/rke2/config.yaml.d/20-vip.yml", f"tls-san+: {VIP}")
        self.sh(f"systemctl stop rke2-{self.role}")
        self.since = int(time.time()) + 1
        changes = {key.replace("_", "-"): value for key, value in changes.items()}
        self.put("/etc/rancher/rke2/config.yaml.d/10-base.yaml", yaml.safe_dump(config))
        self.put("/etc/rancher/rke2/config.yaml.d/30-test.yaml", yaml.safe_dump(changes))
        self.sh(f"sleep 1; systemctl enable --now --no-block rke2-{self.role}")

    def wipe(self):
        self.sh(f"rke2-killall.sh; rm -rf {DATA} /etc/rancher", check=False)
        self.sh("systemctl disable rke2-server rke2-agent; test ! -e /etc/rancher")

    def unit(self, field):
        return self.sh(f"systemctl show --value -p {field} rke2-{self.role}")

    def comes_up(self):
        eventually(lambda: self.unit("ActiveState") == "active")

    def logs(self, text):
        journal = f"journalctl -u rke2-{self.role} -o cat --since @{self.since}"
        eventually(lambda: text in self.sh(journal), 90)

    def kubectl(self, arguments, **options):
        flags = "--kubeconfig /etc/rancher/rke2/rke2.yaml --request-timeout 10s -n kube-system"
        return self.sh(f"{DATA}/bin/kubectl {flags} {arguments}", **options)

    def get(self, what):
        return json.loads(self.kubectl(f"get {what} -o json", check=False) or "{}")

    def condition(self, node, kind):
        conditions = self.get(f"node {node.name}").get("status", {}).get("conditions", [])
        return next((c for c in conditions if c["type"] == kind), {})

    def sees(self, node, kind, status="True"):
        eventually(lambda: self.condition(node, kind).get("status") == status)

    def taints(self):
        return [t["key"] for t in FIRST.get(f"node {self.name}")["spec"].get("taints", [])]

    def members(self):
        tls = f"{DATA}/server/tls/etcd/server"
        flags = f"--cacert {tls}-ca.crt --cert {tls}-client.crt --key {tls}-client.key"
        listed = self.sh(f"/opt/rke2-standin/bin/etcdctl {flags} member list -w json")
        members = json.loads(listed)["members"]
        return sorted(m["name"][:-9] for m in members if not m.get("isLearner"))

    def ca_hash(self):
        return self.sh(f"sha256sum {DATA}/server/tls/server-ca.crt").split()[0]

    def has_vip(self):
        return f"{VIP}/32" in self.sh("ip -4 address")

    def etcd_health(self):
        return self.sh("curl -sm 10 http://127.0.0.1:2381/health", check=False)


SERVERS = FIRST, SECOND, THIRD = [Node(f"server-{n}", 10 + n, "server") for n in (1, 2, 3)]
AGENT = Node("agent", 21, "agent")
SPARE = Node("spare", 31, "server")


def vip_answers():
    return lab("client", "curl", "-skm3", "--noproxy", "*", f"{JOIN}/cacerts", check=False)


def secure(user, password):
    return f"K10{FIRST.ca_hash()}::{user}:{password}"


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    release = tmp_path_factory.mktemp("release")
    arguments = ("--version", VERSION, "--tools", TOOLS, "--out", release)
    subprocess.run([sys.executable, LAB / "standin/release.py", *arguments], check=True)
    (release / "user-data").write_text("#cloud-config\nhostname: not-the-node-name\n")
    binds = ("--bind", f"{TOOLS}/bin:/opt/rke2-standin/bin", "--bind", f"{release}:/opt/release")
    lab("down")
    try:
        for node in (*SERVERS, AGENT, SPARE):
            lab("boot", node.name, "--user-data", release / "user-data", "--ip", node.ip, *binds)
        for node in (*SERVERS, AGENT, SPARE):
            lab("wait", node.name)
            node.sh(
                "cd /opt/release; sha256sum -c sha256sum-amd64.txt;"
                "tar -xzf rke2.linux-amd64.tar.gz -C /usr/local; systemctl daemon-reload"
            )
        for server in SERVERS:
            server.put(f"{DATA}/agent/pod-manifests/kube-vip.yaml", KUBE_VIP)
        yield
    finally:
        lab("down")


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
        ("server --cluster-reset", "", "not in the stand-in"),
        ("etcd-snapshot save", "", "No such file"),
        ("token rotate", "", "not in the stand-in"),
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
    assert UNINITIALIZED in FIRST.taints()
    assert not FIRST.get("job helm-install-rke2-metrics-server")["status"]

    FIRST.put(f"{DATA}/server/manifests/cloud.yaml", CLOUD_CONTROLLER + ON_SERVERS)
    eventually(lambda: not FIRST.taints())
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
    eventually(lambda: AGENT.taints() == ["gpu"])

    AGENT.start(server=JOIN, token="agent-secret", node_label=["tier=db"])
    AGENT.comes_up()
    node = FIRST.get("node agent")
    assert node["metadata"]["labels"]["tier"] == "web"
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
