"""Shared public addresses, each of which forwards to those of its nodes that are healthy."""

import time
from ipaddress import IPv4Address

from bridge.commands import CommandError, Namespace
from bridge.model import SharedAddress

PROBE_SECONDS = 3


class SharedAddresses:
    def __init__(self, internet: Namespace, probe_source: str) -> None:
        self._internet = internet
        self._probe_source = probe_source
        self._addresses: tuple[SharedAddress, ...] = ()
        self._probed = 0.0

    def follow(self, addresses: tuple[SharedAddress, ...]) -> None:
        is_due = bool(addresses) and time.monotonic() > self._probed + PROBE_SECONDS
        if addresses == self._addresses and not is_due:
            return
        rules = [
            # The table is declared first, so that deleting it cannot fail.
            "table ip shared",
            "delete table ip shared",
            "table ip shared {",
            "chain from_client { type nat hook output priority -100",
            *map(self._translation, addresses),
            "}",
            "}",
        ]
        self._internet.run("nft", "--file", "-", stdin="\n".join(rules) + "\n")
        self._addresses, self._probed = addresses, time.monotonic()

    def _translation(self, shared: SharedAddress) -> str:
        healthy = [it for it in shared.members if self._answers(it, shared.probed_port)]
        if not healthy:
            return ""
        turns = ", ".join(f"{turn}: {member}" for turn, member in enumerate(healthy))
        choice = f"numgen random mod {len(healthy)} map {{ {turns} }}"
        return f"ip daddr {shared.address} dnat to {choice}"

    def _answers(self, member: IPv4Address, port: int) -> bool:
        target = f"TCP4:{member}:{port},bind={self._probe_source},connect-timeout=0.3"
        try:
            self._internet.run("socat", "-u", "/dev/null", target)
        except CommandError:
            return False
        return True
