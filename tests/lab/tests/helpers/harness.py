"""What the lab's tests share. They run under `lab exec`."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from real.releases import NEWER_VERSION, OLDER_VERSION, Releases
from rke2w_lab.cloud import Cloud, wait_for

LAB = Path(__file__).resolve().parents[2]
CHECKOUT = LAB.parent.parent
STATE = Path(os.environ.get("RKE2W_LAB_DIR", f"{tempfile.gettempdir()}/rke2w-lab"))
BRIDGE = STATE / "bridge"
IS_REAL = Releases.from_environment() is not None
# The releases between which tests upgrade. The stand-in can imitate one that the real tier lacks.
UPGRADE = (OLDER_VERSION, NEWER_VERSION) if IS_REAL else (NEWER_VERSION, "v1.37.1+rke2r1")


def run(*command, check=True, timeout=300, **options):
    words = [str(word) for word in command]
    result = subprocess.run(
        words, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    assert not check or result.returncode == 0, f"{words}\n{result.stdout}\n{result.stderr}"
    return result


def on_node(name, script, **options):
    return run(LAB / "node", "exec", name, "bash", "-o", "pipefail", "-ec", script, **options)


def node_states():
    lines = run(LAB / "node", "list").stdout.splitlines()
    return {name: state for name, _, state, *_ in map(str.split, lines)}


def settle():
    """Waits until the bridge has applied the cloud's current state."""
    now = time.time()
    wait_for("the bridge", lambda: float((BRIDGE / "settled").read_text()) > now)


@contextlib.contextmanager
def routed():
    """Gives the client a route to the subnets of every router, also of those made meanwhile."""
    (BRIDGE / "routed").touch()
    try:
        settle()
        yield
    finally:
        (BRIDGE / "routed").unlink()
        settle()


@contextlib.contextmanager
def outage(host, requests):
    """Makes a site answer 503 a number of times. The test must use up all of those answers."""
    folder = BRIDGE / "outages" / host
    folder.mkdir(parents=True)
    try:
        for number in range(requests):
            (folder / str(number)).touch()
        yield
        assert not any(folder.iterdir()), f"{host} got fewer than {requests} requests"
    finally:
        shutil.rmtree(folder)


@contextlib.contextmanager
def in_the_image(files):
    """Nodes that are created inside this block have these files before their first boot."""
    paths = {BRIDGE / "node-files" / path: text for path, text in files.items()}
    try:
        for path, text in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        yield
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


class Project:
    """One of the lab's accounts, through the APIs."""

    def __init__(self, account):
        self.account = account
        self.log_in()

    def log_in(self):
        self.login = Cloud.log_in(os.environ["OS_CLIENT_CONFIG_FILE"], self.account)
        self.keystone = self.login.service("identity")
        self.nova = self.login.service("compute")
        self.neutron = self.login.service("network")
        self.cinder = self.login.service("volumev3")
        self.glance = self.login.service("image")
        self.octavia = self.login.service("load-balancer")
        self.swift = self.login.service("object-store")
        self.s3_keys = f"/users/{self.login.user_id}/credentials/OS-EC2"

    def stored(self, bucket=""):
        """The names of the buckets, or of what is in one."""
        return sorted(entry["name"] for entry in self.swift.get(f"/{bucket}") or [])

    def servers(self):
        return {server["name"]: server for server in self.nova.get("/servers/detail")["servers"]}

    def act(self, server, action, until, arguments=None):
        path = f"/servers/{server}"
        self.nova.post(f"{path}/action", {action: arguments})

        def done():
            now = self.nova.get(path)["server"]
            return now["status"] == until and not now["OS-EXT-STS:task_state"]

        wait_for(f"{action} to end", done)
        settle()

    def lose(self, *names):
        """Deletes servers without telling rke2w, one after the other."""
        for name in names:
            path = f"/servers/{self.servers()[name]['id']}"
            self.nova.delete(path)
            wait_for(f"{name} to go", lambda path=path: self.nova.gone(path))
            settle()

    def discard_volume(self, volume):
        """Deletes a volume once it is detached, unless it was deleted with its server."""
        path = f"/volumes/{volume}"

        def is_gone():
            listed = self.cinder.get("/volumes/detail")["volumes"]
            status = next((each["status"] for each in listed if each["id"] == volume), None)
            if status == "available":
                self.cinder.delete(path)
            return status is None

        wait_for(f"{path} to go", is_gone)

    def inventory(self):
        """The ids of everything that the account can see, by kind."""
        credentials = f"/users/{self.login.user_id}/application_credentials"
        listings = [
            (self.nova, "/servers", "servers"),
            (self.nova, "/os-server-groups", "server_groups"),
            (self.cinder, "/volumes", "volumes"),
            (self.neutron, "/networks", "networks"),
            (self.neutron, "/subnets", "subnets"),
            (self.neutron, "/routers", "routers"),
            (self.neutron, "/ports", "ports"),
            (self.neutron, "/floatingips", "floatingips"),
            (self.neutron, "/security-groups", "security_groups"),
            (self.neutron, "/security-group-rules", "security_group_rules"),
            (self.octavia, "/loadbalancers", "loadbalancers"),
            (self.keystone, credentials, "application_credentials"),
        ]
        ids = {
            kind: sorted(resource["id"] for resource in service.get(path)[kind])
            for service, path, kind in listings
        }
        keys = self.nova.get("/os-keypairs")["keypairs"]
        s3_keys = self.keystone.get(self.s3_keys)["credentials"]
        return ids | {
            "keypairs": sorted(key["keypair"]["name"] for key in keys),
            "s3_keys": sorted(key["access"] for key in s3_keys),
            "buckets": self.stored(),
        }
