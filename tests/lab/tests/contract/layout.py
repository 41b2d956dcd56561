"""The contract's cluster: two servers and an agent, configured much as rke2w would."""

import hashlib
import json
import os

from helpers.bare_nodes import DATA, Node, eventually, facts, rows
from helpers.harness import CHECKOUT, run
from real.releases import Releases

SUBNET = "192.168.77"
VIP = f"{SUBNET}.4"
JOIN_URL = f"https://{VIP}:9345"
SERVERS = FIRST, SECOND = [Node(f"contract-{n}", f"{SUBNET}.1{n}", "server") for n in (1, 2)]
AGENT = Node("contract-agent", f"{SUBNET}.21", "agent")
NODES = [*SERVERS, AGENT]
VOLUME = "contract-data"

SERVER_TOKEN, ROTATED_TOKEN, AGENT_TOKEN = "first-password", "second-password", "agent-password"
MANIFESTS = f"{DATA}/server/manifests"
SNAPSHOTS = f"{DATA}/server/db/snapshots"
RECORDINGS = CHECKOUT / "engine/ssh/src/tests/recorded"

# No test needs these charts, and each costs a Helm job and pods.
UNUSED_CHARTS = [
    *("rke2-coredns", "rke2-metrics-server", "rke2-runtimeclasses", "rke2-security-responder"),
    *("rke2-snapshot-controller", "rke2-snapshot-controller-crd"),
    "rke2-snapshot-validation-webhook",
]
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
        - {{name: port, value: "6443"}}
        - {{name: vip_subnet, value: "32"}}
        - {{name: vip_nodename, valueFrom: {{fieldRef: {{fieldPath: spec.nodeName}}}}}}
        - {{name: cp_enable, value: "true"}}
        - {{name: cp_namespace, value: kube-system}}
        - {{name: vip_arp, value: "true"}}
        - {{name: vip_leaderelection, value: "true"}}
        - {{name: vip_leasename, value: plndr-cp-lock}}
"""
CILIUM = """
apiVersion: helm.cattle.io/v1
kind: HelmChartConfig
metadata: {name: rke2-cilium, namespace: kube-system}
spec:
  valuesContent: |
    kubeProxyReplacement: true
    k8sServiceHost: 127.0.0.1
    k8sServicePort: 6443
    operator: {replicas: 1}
"""


def equip(node, token=SERVER_TOKEN, machine=1, **overrides):
    """Writes a node's files, except those that name the cluster to join and the bucket.

    Each override is a key of RKE2's configuration, with `_` for `-`.
    """
    identity = {"node-name": node.name, "node-ip": node.address}
    node.configure("10-node", identity | {"kubelet-arg": [f"provider-id=lab:///{machine}"]})
    node.configure("50-test", {key.replace("_", "-"): value for key, value in overrides.items()})
    node.put("/etc/rancher/node/password", f"password-of-{node.name}\n")
    if node is AGENT:
        return
    settings = {
        "token": token,
        "agent-token": AGENT_TOKEN,
        "tls-san": [VIP],
        "cni": "cilium",
        "disable-kube-proxy": True,
        "disable-cloud-controller": True,
        "ingress-controller": "none",
        "disable": UNUSED_CHARTS,
    }
    node.configure("20-server", settings)
    node.put(f"{DATA}/agent/pod-manifests/kube-vip.yaml", KUBE_VIP)
    node.put(f"{MANIFESTS}/cilium-values.yaml", CILIUM)


def secure_token(user, password, ca_hash=None):
    return f"K10{ca_hash or FIRST.ca_hash()}::{user}:{password}"


def token_hash(password):
    return hashlib.sha256(password.encode()).hexdigest()[:12]


def point_at_cluster(node, password):
    user = "node" if node is AGENT else "server"
    node.configure("30-join", {"server": JOIN_URL, "token": secure_token(user, password)})


def vip_answers():
    command = ("curl", "--silent", "--fail", "--insecure", "--max-time", 5, f"{JOIN_URL}/cacerts")
    return run(*command, check=False).stdout


def vip_holder():
    return eventually(lambda: next((it for it in SERVERS if it.has_address(VIP)), None))


def inspect_cluster():
    """The output of FIRST's inspection of the cluster, once its API answers."""
    return eventually(lambda: FIRST.script("inspect-cluster", f"{VIP}:9345"))


def kube_nodes():
    columns = ("ready", "voter", "cordoned", "version", "provider", "labels", "taints")
    listed = rows(inspect_cluster(), "node")
    return {name: dict(zip(columns, row, strict=True)) for name, *row in listed}


def survey(server, *wanted):
    """Repeats the survey until it has the facts `wanted`, as it skips what is slow to answer."""

    def complete_output():
        output = server.script("tasks/survey", VIP)
        return all(facts(output, name) for name in wanted) and output

    return eventually(complete_output, 120)


def reset_input(token, **keys):
    return json.dumps({"token": token} | keys)


def record(name, output):
    """With RKE2W_RECORD set, keeps what the real programs printed for the parsers' tests."""
    if os.environ.get("RKE2W_RECORD") and Releases.from_environment():
        assert not any(token in output for token in (SERVER_TOKEN, ROTATED_TOKEN, AGENT_TOKEN))
        RECORDINGS.mkdir(exist_ok=True)
        (RECORDINGS / f"{name}.txt").write_text(output.rstrip("\n") + "\n")
    return output


def record_journal(name, node):
    """Keeps the last lines that RKE2 has logged since its start, as `inspect` reads them."""
    journal = f"journalctl --quiet --unit rke2-{node.role} --since @$(</run/rke2w/started) -o cat"
    lines = node.sh(journal).splitlines()
    record(f"journal-{name}", "\n".join(line[:600] for line in lines[-25:]))
