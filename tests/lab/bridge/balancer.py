"""Octavia's amphora: a real HAProxy, in a namespace on the VIP's network."""

import contextlib
import os
import signal
from pathlib import Path

from bridge.commands import Namespace, run
from bridge.model import Balancer, Listener

ALGORITHMS = {"LEAST_CONNECTIONS": "leastconn", "SOURCE_IP": "source"}
PROXY_PROTOCOLS = {"PROXY": "send-proxy", "PROXYV2": "send-proxy-v2"}


class Amphora:
    def __init__(
        self, internet: Namespace, switch: Namespace, balancer: Balancer, state: Path
    ) -> None:
        port = balancer.port
        self._vip = balancer.vip
        self._file = state / f"haproxy-{balancer.id}.cfg"
        self._listeners: tuple[Listener, ...] | None = None
        self._namespace = internet.child("balancer", balancer.id)
        # Announces the addresses by ARP, as other ports may have had them before.
        self._namespace.sysctl("net.ipv4.conf.all.arp_notify=1")
        self._namespace.plug("eth1", port.mac, switch, f"amp{balancer.id[:8]}")
        self._namespace.ip(
            f"address add {port.address} dev eth1",
            f"address add {balancer.vip}/32 dev eth1",
            f"link set eth1 mtu {port.mtu} up",
        )
        if port.gateway:
            self._namespace.ip(f"route add default via {port.gateway}")

    def follow(self, listeners: tuple[Listener, ...]) -> None:
        if listeners == self._listeners:
            return
        self._namespace.load_rules(self._ruleset(listeners))
        if listeners:
            sections = (line for listener in listeners for line in self._section(listener))
            self._file.write_text("\n".join(["global", "maxconn 400", "nbthread 1", *sections, ""]))
            # The old processes finish their connections, as in Octavia's reload.
            self._namespace.run("haproxy", "-D", "-f", self._file, "-sf", *self._processes())
        else:
            self._stop()
        self._listeners = listeners

    def delete(self) -> None:
        self._stop()
        self._namespace.ip("link delete eth1")
        self._namespace.delete()
        self._file.unlink(missing_ok=True)

    def _processes(self) -> list[int]:
        return [int(pid) for pid in run("ip", "netns", "pids", self._namespace.name).split()]

    def _stop(self) -> None:
        for pid in self._processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _ruleset(self, listeners: tuple[Listener, ...]) -> str:
        """Octavia enforces `allowed_cidrs` with a security group, so others get no answer."""
        admitted = (
            f"ip daddr {self._vip} ip saddr {source} tcp dport {listener.port} accept"
            for listener in listeners
            for source in listener.allowed or ("0.0.0.0/0",)
        )
        hook = "chain input { type filter hook input priority filter; policy drop"
        answers = ("ct direction reply accept", "ct state related accept")
        return "\n".join(["table ip amphora {", hook, *answers, *admitted, "}", "}"])

    def _section(self, listener: Listener) -> list[str]:
        lines = [
            f"listen port-{listener.port}",
            f"bind {self._vip}:{listener.port}",
            "retries 3",
            "option redispatch",
            f"balance {ALGORITHMS.get(listener.algorithm or '', 'roundrobin')}",
            f"timeout client {listener.client_timeout_ms}",
            f"timeout connect {listener.connect_timeout_ms}",
            f"timeout server {listener.member_timeout_ms}",
        ]
        if listener.connection_limit > 0:
            lines.append(f"maxconn {listener.connection_limit}")
        options = PROXY_PROTOCOLS.get(listener.pool_protocol or "", "")
        if monitor := listener.monitor:
            lines.append(f"timeout check {monitor.timeout}s")
            options += f" check inter {monitor.interval}s fall {monitor.fall} rise {monitor.rise}"
        for number, member in enumerate(listener.members):
            probed = f"port {member.monitor_port}" if monitor and member.monitor_port else ""
            target = f"{member.address}:{member.port}"
            lines.append(f"server {number} {target} weight {member.weight} {options} {probed}")
        return lines
