"""Tests of `kubeconfig`, `ssh` and the inventory. They run in order, on a cluster from `init`."""

import fcntl
import json
import os
import pty
import select
import shlex
import shutil
import stat
import struct
import subprocess
import termios

import pytest
import yaml

from bridge.network import CLIENT
from helpers.cluster import Cluster
from helpers.harness import on_node, run, settle
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.soak

SERVER = "demo-server-1"
AGENT = "demo-pool-1"


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "my key"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path


@pytest.fixture(scope="module")
def built(demo, key, tmp_path_factory):
    before = demo.inventory()
    # OpenSSH and Ansible each have their own way to misread this name.
    cluster = Cluster(tmp_path_factory.mktemp("commands") / "100% mine")
    cluster.file.unlink()
    cluster.rke2w("init", "--access", CLIENT, "--ssh-key", f"{key}.pub")
    with cluster.edited() as spec:
        spec["servers"][0]["count"] = 1
        for pool in spec["servers"] + spec["agents"]:
            pool["boot_volume"]["size"] = 6
            pool["rke2_volume"] = {"size": 8}
    try:
        cluster.apply("--no-kubeconfig")
        yield cluster
    finally:
        cluster.destroy("--delete-snapshots")
    settle()
    assert demo.inventory() == before


def ssh(cluster, *arguments, **streams):
    return subprocess.run(
        ["rke2w", "ssh", *arguments],
        cwd=cluster.folder,
        env=cluster.environment,
        capture_output=True,
        timeout=120,
        **({"input": b""} | streams),
    )


def test_apply_leaves_the_kubeconfig_on_the_servers(built):
    assert not built.kubeconfig.exists()
    assert built.plan("--no-kubeconfig")["steps"] == []
    assert [step["action"] for step in built.plan()["steps"]] == ["write-kubeconfig"]


def test_kubeconfig_as_json_works_and_writes_nothing(built, tmp_path):
    printed = tmp_path / "config.json"
    printed.write_text(built.rke2w("kubeconfig", "--json").stdout)
    assert AGENT in kubectl(printed, "get", "nodes")
    assert not built.kubeconfig.exists()


def test_kubeconfig_is_fetched(built):
    ignored = built.kubeconfig.with_name(".gitignore")
    ignored.unlink(missing_ok=True)
    built.rke2w("kubeconfig")
    assert "*.rke2.yaml" in ignored.read_text().splitlines()
    assert stat.S_IMODE(built.kubeconfig.stat().st_mode) == 0o600
    assert built.ready_nodes() == [AGENT, SERVER]
    assert built.plan()["steps"] == []


def kubectl(config, *arguments):
    options = ("--kubeconfig", config, "--cache-dir", config.parent / "cache")
    return run("kubectl", *options, *arguments).stdout


def test_kubeconfig_merges_into_what_kubectl_wrote(built, tmp_path, monkeypatch):
    config = tmp_path / "config"
    kubectl(config, "config", "set-cluster", "0123", "--server=https://work.invalid")
    kubectl(config, "config", "set-credentials", "yes", "--token=1e3")
    kubectl(config, "config", "set-context", "work", "--cluster=0123", "--user=yes")
    kubectl(config, "config", "use-context", "work")
    current = ("config", "view", "--raw", "--minify")
    before = kubectl(config, *current)

    monkeypatch.setitem(built.environment, "KUBECONFIG", str(config))
    built.rke2w("kubeconfig", "--merge")
    assert kubectl(config, *current) == before
    assert AGENT in kubectl(config, "--context", "demo", "get", "nodes")


def test_ssh_passes_on_bytes_and_the_status(built):
    data = bytes(range(256)) * 20_000
    result = ssh(built, "pool-1", "cat;", "hostname", "-s", ">&2; exit 7", input=data)
    assert (result.returncode, result.stderr) == (7, f"{AGENT}\n".encode())
    assert result.stdout == data
    assert ssh(built, SERVER, "kill -KILL $$").returncode == 137
    assert ssh(built, SERVER, "tty").returncode == 1
    assert ssh(built, "--tty", SERVER, "tty").stdout.startswith(b"/dev/pts/")


def test_ssh_gives_a_shell_that_follows_the_terminal(built):
    keyboard, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    screen = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        return text in screen

    def enter(keys, answer):
        os.write(keyboard, keys)
        wait_for(repr(answer), lambda: shows(answer), 60)

    resize(31, 101)
    command = ["setsid", "--ctty", "rke2w", "ssh", AGENT]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command, cwd=built.folder, env=built.environment, **streams) as shell:
        try:
            enter(b"", f"@{AGENT}".encode())
            enter(b"stty size\r", b"31 101")
            resize(42, 120)
            enter(b"until stty size | grep -q 42; do sleep 0.1; done; stty size\r", b"42 120")
            enter(b"sh -c 'echo $((6 * 111)); exec sleep 600'\r", b"666")
            enter(b"\x03", b"^C")
            os.write(keyboard, b"exit 5\r")
            assert shell.wait(60) == 5
        finally:
            shell.kill()
    assert termios.tcgetattr(terminal) == modes


def test_the_inventory_leads_openssh_through_the_jump_host(built, key):
    printed = built.rke2w("output", "--format", "ansible", "--identity", key).stdout
    host = yaml.safe_load(printed)["all"]["children"]["agents"]["hosts"][AGENT]
    options = ["-o", "BatchMode=yes", "-l", host["ansible_user"]]
    options += shlex.split(host["ansible_ssh_common_args"])
    assert host["private_ip"] in run("ssh", *options, AGENT, "hostname -I").stdout.split()


@pytest.mark.skipif(not shutil.which("ansible"), reason="needs Ansible")
def test_ansible_reaches_every_node(built, key, tmp_path):
    inventory = tmp_path / "inventory.yaml"
    inventory.write_text(built.rke2w("output", "--format", "ansible", "--identity", key).stdout)
    # SSH connection sharing is off, so that no connection outlives the test.
    settings = {"ANSIBLE_HOME": str(tmp_path), "ANSIBLE_SSH_ARGS": "-o BatchMode=yes"}
    is_the_host = "test {{ inventory_hostname }} = $(hostname)"
    command = ("ansible", "-i", inventory, "servers:pool_pool", "-m", "shell", "-a", is_the_host)
    result = run(*command, env=os.environ | settings, stdin=subprocess.DEVNULL)
    assert result.stdout.count("rc=0") == 2


def test_both_clients_refuse_a_changed_host_key(built, key):
    paths = json.loads(built.rke2w("ssh-config", "--identity", key, "--json").stdout)
    openssh = ("ssh", "-F", paths["ssh_config"], "-o", "BatchMode=yes", AGENT, "hostname")
    assert run(*openssh).stdout == f"{AGENT}\n"

    on_node(
        AGENT,
        """rm /etc/ssh/ssh_host_ed25519_key
        ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
        systemctl restart ssh""",
    )
    assert "Host key verification failed" in run(*openssh, check=False).stderr
    assert b"not one of this cluster's" in ssh(built, AGENT, "true").stderr
