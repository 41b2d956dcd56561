"""Imitates kube-vip in ARP mode: a Lease on the local API server decides who holds the VIP."""

import socket
import time
from contextlib import suppress
from pathlib import Path

import yaml

from ..common import host, kube
from ..common.host import FatalError, Json, log
from ..common.web import Client, tls
from ..security import pki


def settings(pod: Json, node_name: str) -> dict[str, str]:
    """The pod's environment."""
    container = pod["spec"]["containers"][0]
    env = {}
    for entry in container.get("env", []):
        source = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        env[entry["name"]] = node_name if source == "spec.nodeName" else entry.get("value", "")
    return env


class Address:
    def __init__(self, env: dict[str, str]) -> None:
        self.ip = env["address"]
        self.interface = env.get("vip_interface") or host.default_interface()
        self.on_link = (f"{self.ip}/{env.get('vip_subnet', '32')}", "dev", self.interface)

    def add(self) -> None:
        host.run("ip", "address", "replace", *self.on_link)

    def delete(self) -> None:
        if self.ip in host.addresses(self.interface):
            host.run("ip", "address", "delete", *self.on_link)

    def announce(self) -> None:
        # arping sends at once, then waits a second for an answer that never comes.
        host.run("arping", "-U", "-c", "1", "-I", self.interface, self.ip)


class Election:
    def __init__(self, env: dict[str, str]) -> None:
        context = tls(pki.SERVER_CA.read_text(), pki.ADMIN)
        self.api = Client(f"https://127.0.0.1:{env.get('port', '6443')}", context, timeout=4)
        namespace = env.get("cp_namespace", "kube-system")
        self.leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.name = env.get("vip_leasename", "plndr-cp-lock")
        self.identity = env.get("vip_nodename") or socket.gethostname()
        self.duration = int(env.get("vip_leaseduration", "15"))
        self.seen: Json = {}
        self.seen_at = time.monotonic()

    def claim(self) -> bool:
        """Takes or renews the Lease. Another node's Lease expires if unchanged for its duration."""
        lease = self.api.find(f"{self.leases}/{self.name}")
        spec: Json = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration,
            "renewTime": kube.lease_time(),
        }
        if not lease:
            self.api.call("POST", self.leases, {"metadata": {"name": self.name}, "spec": spec})
            return True
        if lease["spec"] != self.seen:
            self.seen, self.seen_at = lease["spec"], time.monotonic()
        is_anothers = self.seen.get("holderIdentity", "") not in ("", self.identity)
        if is_anothers and time.monotonic() - self.seen_at < self.seen["leaseDurationSeconds"]:
            return False
        self.update(lease, spec)
        return True

    def release(self) -> None:
        lease = self.api.find(f"{self.leases}/{self.name}")
        if lease and lease["spec"].get("holderIdentity") == self.identity:
            self.update(lease, {"holderIdentity": ""})

    def update(self, lease: Json, spec: Json) -> None:
        patch = {"metadata": kube.unchanged(lease), "spec": spec}
        self.api.call("PATCH", f"{self.leases}/{self.name}", patch)


def run(manifest: str, node_name: str) -> None:
    Path("/proc/self/comm").write_text("kube-vip")
    env = settings(yaml.safe_load(Path(manifest).read_bytes()), node_name)
    address, election = Address(env), Election(env)
    deadline, pause = int(env.get("vip_renewdeadline", "10")), int(env.get("vip_retryperiod", "2"))

    def claim() -> bool:
        try:
            return election.claim()
        except OSError as error:
            log("error", f"error retrieving resource lock: {error}")
            return False

    address.delete()  # also one that was added by hand
    while not claim():
        time.sleep(pause)
    log("info", f"successfully acquired lease {election.name}")
    renewed = time.monotonic()
    try:
        address.add()
        while time.monotonic() - renewed < deadline:
            address.announce()
            time.sleep(max(pause - 1, 0))
            if claim():
                renewed = time.monotonic()
        raise FatalError("lost leadership, restarting kube-vip")
    finally:
        address.delete()
        with suppress(OSError):
            election.release()
