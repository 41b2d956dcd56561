"""The engine's scripts, with the arguments of engine/src/node/ssh/tasks.rs, on nodes with no cloud.

The tests share one cluster and run in order. Each task is asked for again once it is over.
"""

import json
import time
from pathlib import Path

import pytest
import yaml

import bare_nodes
from bare_nodes import DATA, GUARDED_POD, JOIN, KUBE_VIP, LAB, VIP, Node, eventually, lab

pytestmark = pytest.mark.soak

ENGINE = LAB.parents[1] / "engine/src"
SCRIPTS = ENGINE / "node/ssh/scripts"
LOADER = 'export LC_ALL=C; IFS= read -rd "" script && eval "$script"'
CONFIG = "/etc/rancher/rke2/config.yaml.d"
NEWER = "v1.37.2+rke2r1"
SERVERS = FIRST, SECOND = [Node(f"server-{n}", 10 + n, "server") for n in (1, 2)]
NODES = *_, AGENT = [*SERVERS, Node("agent", 21, "agent")]


def script(node, name, *arguments, stdin="", check=True):
    text = (SCRIPTS / f"{name}.sh").read_text()
    for library in ("prelude.sh", "detach.sh", "etcd.sh"):
        text = text.replace(f". {library}\n", (SCRIPTS / "tasks" / library).read_text(), 1)
    command = ("sudo", "-n", "bash", "-c", LOADER, "rke2w", *arguments)
    return lab("exec", node.name, *command, stdin=f"{text}\0{stdin}", check=check)


def attempt(node, name, *arguments, **options):
    answer = script(node, f"tasks/{name}", *arguments, **options)
    print(node.name, name, answer)
    return answer


def perform(*task, **options):
    for _ in range(2):
        eventually(lambda: attempt(*task, **options) == "done", 150)


def fails(message, *task, **options):
    with pytest.raises(AssertionError, match=message):
        perform(*task, **options)


def facts(output, name):
    lines = (line.partition(" ") for line in output.splitlines())
    return [rest for first, _, rest in lines if first == name]


def inspect(node, name):
    return facts(script(node, "inspect"), name)


def kube_nodes(server=FIRST):
    rows = facts(script(server, "inspect-cluster", f"{VIP}:9345"), "node")
    columns = ("ready", "voter", "cordoned", "version", "provider", "labels", "taints")
    return {name: dict(zip(columns, row, strict=True)) for name, *row in map(json.loads, rows)}


def put_config(node, name, settings):
    node.put(f"{CONFIG}/{name}.yaml", yaml.safe_dump(settings))


def equip(node, token="server-secret", machine="1"):
    node.configure()
    put_config(node, "10-node", {"kubelet-arg": [f"provider-id=lab:///{node.name}-{machine}"]})
    node.put("/etc/rancher/node/password", f"password-of-{node.name}\n")
    if node is AGENT:
        put_config(node, "30-join", {"server": JOIN, "token": "agent-secret"})
        return
    s3 = {"endpoint": f"{AGENT.ip}:9000", "insecure": True, "bucket": "b", "folder": "f"}
    s3 |= {"access-key": "right", "secret-key": "unchecked"}
    put_config(node, "40-snapshots", {"etcd-s3": True} | {f"etcd-s3-{k}": v for k, v in s3.items()})
    put_config(node, "41-compress", {"etcd-snapshot-compress": True})
    put_config(node, "20-server", {"token": token})
    node.put(f"{DATA}/agent/pod-manifests/kube-vip.yaml", KUBE_VIP)
    addons = (bare_nodes.CILIUM, bare_nodes.CLOUD_CONTROLLER + bare_nodes.ON_SERVERS)
    node.put(f"{DATA}/server/manifests/addons.yaml", "---".join(addons))


def start(node):
    script(node, "start", node.role)
    eventually(lambda: inspect(node, "unit") == ["active"])


def restart(node):
    perform(node, "fall-behind", f"restart-{time.time_ns()}")
    start(node)


def join(server):
    put_config(server, "30-join", {"server": f"https://{FIRST.ip}:9345"})
    start(server)
    eventually(lambda: FIRST.members() == [FIRST.name, server.name])
    FIRST.sees(server, "EtcdIsVoter")


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    release = tmp_path_factory.mktemp("release")
    bare_nodes.build_release(NEWER, release / NEWER.replace("+", "%2B"))
    with bare_nodes.booted(NODES, release):
        AGENT.put("/opt/bucket.py", Path(__file__).with_name("small_bucket.py").read_text())
        AGENT.sh("systemd-run python3 /opt/bucket.py")
        for node in NODES:
            node.put("/var/lib/rke2w/prepared", "")
            equip(node)
        start(FIRST)
        put_config(FIRST, "30-join", {"server": JOIN})
        eventually(bare_nodes.vip_answers)
        script(AGENT, "start", "agent")
        join(SECOND)
        FIRST.sees(AGENT, "Ready")
        yield


def test_the_inspections_see_the_cluster():
    for name in ("database", "etcd-healthy"):
        assert (inspect(FIRST, name), inspect(AGENT, name)) == ([""], [])
    for node in (FIRST, AGENT, FIRST):
        (end,) = inspect(node, "certificates-expire")
        assert round((int(end) - time.time()) / 86400) == 365
    seen = kube_nodes()
    assert [seen[node.name]["voter"] for node in NODES] == ["True", "True", ""]
    assert (seen["agent"]["ready"], seen["agent"]["provider"]) == ("True", "lab:///agent-1")


def test_labels_and_taints_change():
    perform(FIRST, "relabel", "agent", "a=1:NoSchedule", "--", "tier=web")
    perform(FIRST, "relabel", "agent", "a:NoSchedule-", "b:PreferNoSchedule", "--", "tier-", "x=y")
    seen = kube_nodes()["agent"]
    assert seen["labels"][0].keys() & {"tier", "x"} == {"x"}
    assert {taint["key"] for taint in seen["taints"][0]} & {"a", "b"} == {"b"}


def test_a_drain_waits_for_a_budget_unless_told_not_to():
    FIRST.kubectl("apply -f -", stdin=GUARDED_POD.format(node="agent"))
    eventually(lambda: FIRST.get("pdb guarded")["status"]["currentHealthy"] == 1)
    answer = attempt(FIRST, "drain", "agent")
    for kind in ("pod", "budget"):
        assert [json.loads(row)[1] for row in facts(answer, kind)] == ["guarded"]
    perform(FIRST, "drain", "agent", "--disable-eviction")
    assert (FIRST.get("pod guarded"), kube_nodes()["agent"]["cordoned"]) == ({}, "true")
    perform(FIRST, "uncordon", "agent")
    assert kube_nodes()["agent"]["cordoned"] == ""
    for task in ("drain", "uncordon", "forget", "remove-member"):
        perform(FIRST, task, "nobody")


def test_charts_are_awaited():
    perform(FIRST, "await-charts", "rke2-cilium", "cloud")
    assert attempt(FIRST, "await-charts", "absent") == "waiting the job helm-install-absent"
    unapplied = f"{DATA}/server/manifests/rke2w-chart-odd.yaml"
    FIRST.put(unapplied, "{apiVersion: v1, kind: Unknown, metadata: {name: odd}}\n")
    assert attempt(FIRST, "await-charts", "cloud") == "waiting RKE2 to apply rke2w-chart-odd"
    FIRST.sh(f"rm {unapplied}")


def test_a_kubelet_counts_once_it_has_reported_anew():
    now = int(FIRST.sh("date +%s"))
    perform(FIRST, "await-kubelet", "agent", str(now))
    assert attempt(FIRST, "await-kubelet", "agent", str(now + 3600)).endswith("to report")
    assert attempt(FIRST, "await-kubelet", "nobody", "0").endswith("to register")


def test_a_release_is_staged_and_installed():
    tools = "/usr/local/lib/rke2w"
    installer = ENGINE / "render/first_boot/files/install-rke2.sh"
    AGENT.put(f"{tools}/install-rke2", installer.read_text())
    AGENT.put(f"{tools}/download", '#!/bin/sh\nexec cp "$@"\n')
    AGENT.put("/etc/rke2w/egress.conf", "RKE2_MIRROR=/opt/release\n")
    AGENT.sh(f"chmod +x {tools}/*")
    fails("No such file", AGENT, "release", "stage", "v1.37.9+rke2r1")
    perform(AGENT, "release", "stage", NEWER)
    assert inspect(AGENT, "version") == [bare_nodes.VERSION]
    perform(AGENT, "release", "install", NEWER)
    assert (inspect(AGENT, "version"), inspect(AGENT, "needs-restart")) == ([NEWER], [""])
    start(AGENT)
    eventually(lambda: kube_nodes()["agent"]["version"] == NEWER)


def test_a_file_system_grows_with_its_volume():
    lab("attach", "agent", "data", "1G")
    AGENT.sh(
        """mkdir -p /dev/disk/rke2w; ln -s /dev/disk/by-id/virtio-data /dev/disk/rke2w/data
        mkfs.ext4 -q /dev/disk/rke2w/data; mount /dev/disk/rke2w/data /mnt"""
    )
    assert attempt(AGENT, "grow", "boot=6", "data=2") == "waiting the disk data to have 2 GiB"
    perform(AGENT, "grow", "boot=6", "data=1")
    lab("volume", "data", "2G")
    if not bare_nodes.can_grow_mounted_ext4():
        fails("Permission denied to resize", AGENT, "grow", "data=2")
        pytest.skip("the host lacks CAP_SYS_RESOURCE")
    perform(AGENT, "grow", "boot=6", "data=2")
    assert int(AGENT.sh("findmnt -bno SIZE /mnt")) > 1.8 * 2**30


def test_a_snapshot_counts_once_it_is_in_the_bucket():
    FIRST.kubectl("create secret generic kept --from-literal a=b")
    perform(FIRST, "save-snapshot", "old", FIRST.name, "s3")
    FIRST.kubectl("create configmap later")
    assert len(FIRST.sh(f"ls {DATA}/server/db/snapshots").split()) == 1
    put_config(SECOND, "50-test", {"etcd-s3-access-key": "wrong"})
    fails("not in the bucket", SECOND, "save-snapshot", "lost", SECOND.name, "s3")
    SECOND.sh(f"rm {CONFIG}/50-test.yaml")
    perform(SECOND, "defragment", "defrag")
    assert inspect(SECOND, "mark") == ["defrag"]


def test_the_token_is_rotated_even_if_a_server_restarts_with_the_old_one():
    perform(FIRST, "rotate-token", stdin="rotated\n")
    assert "rotated" not in FIRST.sh("journalctl -o cat | grep -v 'to be rotated'")
    SECOND.sh("sleep 4; systemctl restart --no-block rke2-server")
    eventually(lambda: "different token" in inspect(SECOND, "unit")[0])
    for server in reversed(SERVERS):
        equip(server, "rotated")
        restart(server)


def test_the_encryption_key_is_rotated():
    perform(FIRST, "rotate-encryption-key", "key")
    for server in SERVERS:
        restart(server)
    eventually(lambda: "All hashes match" in FIRST.sh("rke2 secrets-encrypt status"))
    assert "aescbckey-2" in FIRST.stored_secret("kept")


def test_the_vip_is_yielded():
    holder = eventually(lambda: next((server for server in SERVERS if server.has_vip()), None))
    (other,) = set(SERVERS) - {holder}
    perform(holder, "yield-vip", VIP)
    eventually(other.has_vip)
    assert not holder.has_vip()
    equip(holder, "rotated")


def test_quorum_is_rebuilt_from_one_member_and_the_other_joins_afresh():
    secrets = json.dumps({"token": "rotated"})
    fails("RKE2 is running", FIRST, "reset", "quorum", stdin=secrets)
    for server in SERVERS:
        perform(server, "halt", VIP)
        assert not (server.has_vip() or server.etcd_health())
    perform(FIRST, "reset", "quorum", stdin=secrets)
    assert inspect(FIRST, "unit") == ["stopped"]
    start(FIRST)
    assert FIRST.get("configmap later")
    perform(SECOND, "set-data-aside", "quorum")
    assert inspect(SECOND, "database") == []
    join(SECOND)
    SECOND.kubectl("create configmap through-the-second")
    assert FIRST.get("configmap through-the-second") == SECOND.get("configmap through-the-second")


def test_the_leader_is_removed_and_forgotten():
    listing = FIRST.etcdctl("member list").splitlines()
    (heir,) = (line.partition(",")[0] for line in listing if SECOND.name in line)
    FIRST.etcdctl(f"move-leader {heir}")
    perform(FIRST, "remove-member", SECOND.name)
    assert FIRST.members() == [FIRST.name]
    fails("only voter", FIRST, "remove-member", FIRST.name)
    perform(SECOND, "halt", VIP)
    perform(FIRST, "forget", SECOND.name)
    assert sorted(kube_nodes()) == ["agent", FIRST.name]
    assert not FIRST.get(f"secret {SECOND.name}.node-password.rke2")


def test_expired_certificates_are_renewed_and_the_vip_returns():
    expiry = "/etc/rke2-standin/certificates-expire"
    FIRST.put(expiry, str(int(time.time()) + 45))
    FIRST.sh(f"rke2-killall.sh; systemctl start rke2-server; rm {expiry}")
    eventually(lambda: int(inspect(FIRST, "certificates-expire")[0]) < time.time())
    eventually(lambda: not FIRST.has_vip())
    assert script(FIRST, "inspect-cluster", f"{VIP}:9345") == ""
    for node in (FIRST, AGENT):
        perform(node, "renew-certificates", "renew")
        start(node)
        assert int(inspect(node, "certificates-expire")[0]) > time.time() + 86400
    eventually(bare_nodes.vip_answers, 60)


def test_a_new_machine_is_restored_from_the_bucket():
    ca, snapshot = FIRST.ca_hash(), FIRST.sh(f"ls {DATA}/server/db/snapshots")
    perform(FIRST, "halt", VIP)
    FIRST.wipe()
    equip(FIRST, "rotated", machine="2")
    put_config(FIRST, "30-join", {"server": JOIN})
    put_config(FIRST, "50-test", {"etcd-s3-access-key": "revoked"})
    restore = (FIRST, "reset", "restore", "bucket", snapshot)
    key = {"etcd-s3-access-key": "right", "etcd-s3-secret-key": "unchecked"}
    fails("403", *restore, stdin=json.dumps({"token": "server-secret"}))
    fails("different token", *restore, stdin=json.dumps({"token": "rotated"} | key))
    perform(*restore, stdin=json.dumps({"token": "server-secret"} | key))

    equip(FIRST, "server-secret", machine="2")
    start(FIRST)
    assert (FIRST.ca_hash(), FIRST.get("configmap later")) == (ca, {})
    assert FIRST.get("secret kept")["data"] == {"a": "Yg=="}
    perform(FIRST, "rotate-token", stdin="rotated\n")
    equip(FIRST, "rotated", machine="2")
    perform(FIRST, "reregister", FIRST.name)
    start(FIRST)
    eventually(lambda: kube_nodes().get(FIRST.name, {}).get("provider") == "lab:///server-1-2")
    perform(FIRST, "reregister", FIRST.name)
    perform(FIRST, "forget", SECOND.name)
    assert inspect(FIRST, "unit") == ["active"]


def test_a_node_reboots_once():
    def boot_id():
        return AGENT.sh("cat /proc/sys/kernel/random/boot_id", check=False)

    before = boot_id()
    assert attempt(AGENT, "reboot", "boot") == "waiting the machine to reboot"
    after = eventually(lambda: (now := boot_id()) != before and now)
    eventually(lambda: attempt(AGENT, "reboot", "boot", check=False) == "done")
    perform(AGENT, "reboot", "boot")
    assert "boot" in inspect(AGENT, "mark")
    assert boot_id() == after
