"""Inspects the lab's project with a client that shares no code with the measured tools."""

import contextlib
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.measure import require
from rke2w_lab.cloud import Cloud, wait_for

NETWORK_KINDS = ("networks", "subnets", "routers", "ports", "floatingips", "security_groups")


class Project:
    def __init__(self) -> None:
        self.empty = self.census()
        require("servers ACTIVE" not in self.empty, "the project has servers: run `lab down` first")

    def census(self) -> Counter[str]:
        cloud = Cloud.log_in(os.environ["OS_CLIENT_CONFIG_FILE"], "demo")
        found: Counter[str] = Counter()
        for service, kind in (("compute", "servers"), ("volumev3", "volumes")):
            rows = cloud.service(service).get(f"/{kind}/detail")[kind]
            found.update(f"{kind} {row['status']}" for row in rows)
        for kind in NETWORK_KINDS:
            found[kind] = len(cloud.service("network").get(f"/{kind.replace('_', '-')}")[kind])
        return found

    def check_built(self, nodes: int) -> None:
        wanted = Counter(dict.fromkeys(NETWORK_KINDS, 1))
        # The VIP and the router have a port each.
        wanted["ports"], wanted["security_groups"] = nodes + 2, 2
        wanted["servers ACTIVE"], wanted["volumes in-use"] = nodes, 2 * nodes
        gained = self.census() - self.empty
        require(gained == wanted, f"the project has gained {gained}, not {wanted}")

    def check_emptied(self) -> None:
        """Cinder may still be deleting the volumes that went with their servers."""
        wait_for("the project to be as it was", lambda: self.census() == self.empty, 60)


@contextlib.contextmanager
def no_nodes() -> Iterator[None]:
    flag = Path(os.environ["RKE2W_LAB_DIR"], "bridge/no-nodes")
    flag.touch()
    try:
        yield
    finally:
        flag.unlink()


def nft(*words: str) -> str:
    return subprocess.run(["nft", *words], check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def counting_requests() -> Iterator[None]:
    """The kernel counts the packets on loopback that begin a request, alike for every client."""
    methods = ", ".join(f"0x{it.hex()}" for it in (b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE"))
    nft(f"""table inet bench {{
        counter requests {{}}
        chain output {{
            type filter hook output priority 0
            oif lo meta l4proto tcp @ih,0,32 {{ {methods} }} counter name requests
        }}
    }}""")
    try:
        yield
    finally:
        nft("delete table inet bench")


def requests_so_far() -> int:
    listed = json.loads(nft("--json", "list counter inet bench requests"))["nftables"]
    return int(listed[-1]["counter"]["packets"])
