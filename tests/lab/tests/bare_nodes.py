"""Nodes with the stand-in and no cloud."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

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
GUARDED_POD = """
apiVersion: v1
kind: Pod
metadata: {{name: guarded, labels: {{app: guarded}}}}
spec: {{nodeName: {node}, containers: [{{name: app, image: none}}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: guarded}}
spec: {{minAvailable: 1, selector: {{matchLabels: {{app: guarded}}}}}}
"""


def can_grow_mounted_ext4():
    """It takes CAP_SYS_RESOURCE, which a node has only if the host has it."""
    bounds = Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0]
    return bool(int(bounds, 16) >> 24 & 1)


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

    def configure(self):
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
        self.put("/etc/rancher/rke2/config.yaml.d/10-base.yaml", yaml.safe_dump(config))

    def start(self, **changes):
        """Restarts on the usual settings and these changes. `logs` looks only at what follows."""
        self.configure()
        self.sh(f"systemctl stop rke2-{self.role}")
        self.since = int(time.time()) + 1
        changes = {key.replace("_", "-"): value for key, value in changes.items()}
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

    def taints(self, node):
        return [t["key"] for t in self.get(f"node {node.name}")["spec"].get("taints", [])]

    def etcdctl(self, arguments):
        tls = f"{DATA}/server/tls/etcd/server"
        flags = f"--cacert {tls}-ca.crt --cert {tls}-client.crt --key {tls}-client.key"
        return self.sh(f"/opt/rke2-standin/bin/etcdctl {flags} {arguments}")

    def stored_secret(self, name):
        return self.etcdctl(f"get /registry/secrets/kube-system/{name} | tr -cd '[:print:]'")

    def members(self):
        members = json.loads(self.etcdctl("member list -w json"))["members"]
        return sorted(m["name"][:-9] for m in members if not m.get("isLearner"))

    def ca_hash(self):
        return self.sh(f"sha256sum {DATA}/server/tls/server-ca.crt").split()[0]

    def has_vip(self):
        return f"{VIP}/32" in self.sh("ip -4 address")

    def etcd_health(self):
        return self.sh("curl -sm 10 http://127.0.0.1:2381/health", check=False)


def vip_answers():
    return lab("client", "curl", "-skm3", "--noproxy", "*", f"{JOIN}/cacerts", check=False)


def build_release(version, folder):
    arguments = ("--version", version, "--tools", TOOLS, "--out", folder)
    subprocess.run([sys.executable, LAB / "standin/release.py", *arguments], check=True)


@contextlib.contextmanager
def booted(nodes, release):
    """Each has the stand-in installed, and the folder `release` as /opt/release."""
    build_release(VERSION, release)
    (release / "user-data").write_text("#cloud-config\nhostname: not-the-node-name\n")
    binds = ("--bind", f"{TOOLS}/bin:/opt/rke2-standin/bin", "--bind", f"{release}:/opt/release")
    lab("down")
    try:
        for node in nodes:
            lab("boot", node.name, "--user-data", release / "user-data", "--ip", node.ip, *binds)
        for node in nodes:
            lab("wait", node.name)
            node.sh(
                "cd /opt/release; sha256sum -c sha256sum-amd64.txt;"
                "tar -xzf rke2.linux-amd64.tar.gz -C /usr/local; systemctl daemon-reload"
            )
        yield
    finally:
        lab("down")
