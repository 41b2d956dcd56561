"""Follows a cloud's double through the file that `engine/testkit/src/doubles/lab.rs` writes."""

import base64
import json
import re
import tempfile
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, ip_network
from pathlib import Path
from typing import Any

from bridge.commands import CommandError, run
from bridge.model import FirstBoot, Port, Rule, Server, SharedAddress, Snapshot
from bridge.network import PUBLIC_NETWORK

Json = dict[str, Any]

ANY_EGRESS = Rule("egress", None, None, None, frozenset({IPv4Network("0.0.0.0/0")}))
ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+/[1-9]\d?")


class Scene:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._first_boots: dict[str, FirstBoot] = {}

    def snapshot(self) -> Snapshot:
        scene = json.loads(self._file.read_text()) if self._file.exists() else {}
        machines = {machine["id"]: machine for machine in scene.get("machines", [])}
        self._first_boots = {
            server: self._first_boots.get(server) or _first_boot(machine)
            for server, machine in machines.items()
        }
        ports = {
            server: [self._port(server, nic) for nic in machine["nics"]]
            for server, machine in machines.items()
        }
        return Snapshot(
            servers={
                server: Server(server, it["name"], it["powered"], None, None, it["volumes"])
                for server, it in machines.items()
            },
            ports={server: first for server, (first, *_) in ports.items()},
            second_ports={server: own[1] for server, own in ports.items() if len(own) > 1},
            routers={},
            balancers={},
            volumes=frozenset(scene.get("volumes", [])),
            shared_addresses=tuple(
                SharedAddress(
                    IPv4Address(it["address"]),
                    it["probed_port"],
                    tuple(map(IPv4Address, it["members"])),
                )
                for it in scene.get("shared_addresses", [])
            ),
        )

    def first_boot(self, server: str) -> FirstBoot:
        return self._first_boots[server]

    def _port(self, server: str, nic: Json) -> Port:
        address = IPv4Interface(nic["address"] or self._configured_address(server))
        return Port(
            network=nic["network"],
            device=server,
            mac=nic["mac"].lower(),
            address=address,
            gateway=PUBLIC_NETWORK[1] if address.network == PUBLIC_NETWORK else None,
            mtu=1500,
            enabled=True,
            port_security=nic["rules"] is not None,
            pairs=(),
            rules=(ANY_EGRESS, *map(_rule, nic["rules"] or [])),
        )

    def _configured_address(self, server: str) -> str:
        seed = self._first_boots[server].nocloud or {}
        found = ADDRESS.search(seed.get("network-config", b"").decode())
        if not found:
            raise CommandError(f"{server} has no address in its image's network-config")
        return found[0]


def _rule(rule: Json) -> Rule:
    low, high = rule["ports"] or (None, None)
    peers = (peer for peer in map(ip_network, rule["peers"]) if isinstance(peer, IPv4Network))
    return Rule("ingress", rule["protocol"], low, high, frozenset(peers))


def _first_boot(machine: Json) -> FirstBoot:
    given = {form: base64.b64decode(text) for form, text in machine["first_boot"].items()}
    return FirstBoot(
        hostname=machine["name"],
        zone="double",
        distribution="debian",
        has_gpu=machine["has_gpu"],
        public_keys={},
        metadata={},
        user_data=given.get("user_data"),
        nocloud=_unpack(given["iso"]) if "iso" in given else None,
    )


def _unpack(image: bytes) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        iso, folder = Path(scratch, "seed.iso"), Path(scratch, "seed")
        iso.write_bytes(image)
        # cloud-init finds the drive only by its label.
        label = run("blkid", "--probe", "--match-tag", "LABEL", "--output", "value", iso)
        if label not in ("cidata", "CIDATA"):
            raise CommandError(f"a NoCloud image is labelled '{label}'")
        folder.mkdir()
        run("bsdtar", "--extract", "--file", iso, "--directory", folder)
        return {file.name: file.read_bytes() for file in folder.iterdir()}
