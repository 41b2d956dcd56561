"""Tests of a pool's machine settings. The fixture `small` checks each cluster's destroy."""

import json

import pytest

from bridge.packages import TOOLKIT_VERSIONS
from bridge.web import APT_HOST, NVIDIA_HOST, RELEASE_HOST
from helpers.cluster import AGENT, SERVER, assert_healthy
from helpers.harness import in_the_image, on_node, outage
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.soak

# Holds apt's locks from before cloud-init until the node's preparation has had to wait for them.
HELD_LOCKS = {
    "etc/systemd/system/sysinit.target.d/hold.conf": "[Unit]\nWants=hold-apt.service\n",
    "etc/systemd/system/hold-apt.service": """\
[Unit]
DefaultDependencies=no
After=local-fs.target
ConditionPathExists=!/var/lib/apt-was-held
[Service]
ExecStart=python3 /usr/local/lib/hold-apt.py
""",
    "usr/local/lib/hold-apt.py": """\
import fcntl, subprocess, time
locks = [open(path, "w") for path in ("/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock")]
for lock in locks:
    fcntl.lockf(lock, fcntl.LOCK_EX)
while "lock" not in subprocess.getoutput("journalctl --unit rke2w-prepare --output cat").split():
    time.sleep(2)
open("/var/lib/apt-was-held", "w")
""",
}


def with_gpu(cluster, **settings):
    with cluster.edited() as spec:
        gpu = {"enabled": True, **settings}
        spec["agents"] = [{"name": "pool", "flavor": "nvt4-a4-ram8-disk50-perf1", "gpu": gpu}]


def boots(node):
    return len(json.loads(on_node(node, "journalctl --list-boots --output json").stdout))


def rke2_journal(boot):
    return on_node(AGENT, f"journalctl --quiet --boot {boot} --unit rke2-agent").stdout


def test_a_gpu_node_reboots_once_despite_a_held_lock_and_failing_mirrors(small):
    older = TOOLKIT_VERSIONS[0]
    with_gpu(small, toolkit_version=older)
    with (
        in_the_image(HELD_LOCKS),
        outage(APT_HOST, 6),
        outage(NVIDIA_HOST, 2),
        outage(RELEASE_HOST, 3),
    ):
        small.apply()

    assert_healthy(small, servers=1)
    on_node(AGENT, "test -e /var/lib/apt-was-held; nvidia-smi")
    assert (boots(SERVER), boots(AGENT)) == (1, 2)
    assert rke2_journal(boot=-1) == ""
    assert "up and running" in rke2_journal(boot=0)
    assert older in on_node(AGENT, "nvidia-container-runtime").stdout
    assert "/usr/local/nvidia/toolkit" in on_node(AGENT, "systemctl show rke2-agent").stdout
    assert [each["metadata"]["name"] for each in small.objects("runtimeclasses")] == ["nvidia"]


@pytest.mark.parametrize(
    ("driver", "message", "booted"),
    [
        ("nvidia-driver-390", "finds no GPU", 2),
        ("nvidia-driver-470", "the kernel module did not build", 1),
    ],
)
def test_a_failed_gpu_install_is_reported_and_rke2_never_starts(small, driver, message, booted):
    with_gpu(small, driver={"package": driver})
    failed = small.rke2w("apply", "--yes", check=False)

    assert failed.returncode == 1
    assert AGENT in failed.stderr and message in failed.stderr
    assert boots(AGENT) == booted
    assert rke2_journal(boot="all") == ""
    wait_for("the server to be Ready all the same", lambda: small.ready_nodes() == [SERVER])


def test_data_volumes_cloud_config_tags_and_metadata(small, demo):
    volumes = [{"name": "store", "size": 2, "mount": "/var/lib/store"}, {"name": "raw", "size": 3}]
    with small.edited() as spec:
        spec["tags"] = ["everywhere"]
        spec["agents"][0] |= {
            "data_volumes": volumes,
            "cloud_config": {"packages": ["hello"], "runcmd": ["touch /root/ours-too"]},
            "tags": ["web"],
            "metadata": {"team": "web"},
        }
    small.apply()

    assert_healthy(small, servers=1)
    servers = demo.servers()
    assert {"everywhere", "web"} <= set(servers[AGENT]["tags"])
    assert {"everywhere", "web"} & set(servers[SERVER]["tags"]) == {"everywhere"}
    assert servers[AGENT]["metadata"]["team"] == "web"
    on_node(AGENT, "cloud-init status --wait || :; hello; test -e /root/ours-too")
    assert on_node(SERVER, "hello", check=False).returncode == 127

    listed = demo.cinder.get("/volumes/detail")["volumes"]
    devices = {each["size"]: f"/dev/disk/by-id/virtio-{each['id'][:20]}" for each in listed}
    assert on_node(AGENT, f"blkid --probe {devices[3]}", check=False).returncode == 2
    on_node(AGENT, "echo kept >/var/lib/store/note")
    demo.act(servers[AGENT]["id"], "reboot", until="ACTIVE", arguments={"type": "SOFT"})
    mounted = f"findmnt --source {devices[2]} --mountpoint /var/lib/store"
    wait_for("the mount", lambda: on_node(AGENT, mounted, check=False).returncode == 0)
    assert on_node(AGENT, "cat /var/lib/store/note").stdout == "kept\n"
