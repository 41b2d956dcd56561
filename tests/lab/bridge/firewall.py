"""Neutron's port security and security groups, as the nftables rules of one network's switch.

The bridge family knows the ports of a frame but has no connection tracking, and the ip family
has tracking but sees only `br0`. So the first writes both ports' numbers into the packet's mark,
and the second, which br_netfilter calls, reads them.
"""

from collections.abc import Iterable
from ipaddress import IPv4Network

from bridge.model import AddressPair, Direction, Port, Rule

PROTOCOL_NUMBERS = {"icmp": "1", "tcp": "6", "udp": "17"}


def ruleset(ports: Iterable[Port]) -> str:
    known, marks, checks, frame_chains, packet_chains = [], [], [], [], []
    for number, port in enumerate((port for port in ports if port.enabled), start=1):
        tap = _tap(port)
        known.append(f"oifname {tap} meta mark set meta mark | {number} accept")
        marks.append(f"iifname {tap} meta mark set {number << 16} goto from_{tap}")
        frame_chains.append(_chain(f"from_{tap}", _anti_spoofing(port)))
        if port.port_security:
            checks.append(f"meta mark & 0xffff0000 == {number << 16} jump egress_{tap}")
            checks.append(f"meta mark & 0xffff == {number} jump ingress_{tap}")
            packet_chains.append(_chain(f"egress_{tap}", _groups(port, "egress")))
            packet_chains.append(_chain(f"ingress_{tap}", _groups(port, "ingress")))

    hook = "type filter hook {} priority filter"
    entering = [hook.format("prerouting"), *marks, 'iifname "tap*" drop', "meta mark set 0"]
    leaving = [hook.format("forward"), *known, 'oifname "tap*" drop']
    return "\n".join(
        [
            "table bridge ports {",
            *frame_chains,
            _chain("entering", entering),
            _chain("leaving", leaving),
            "}",
            "table ip groups {",
            *packet_chains,
            _chain("crossing", [hook.format("forward"), *checks]),
            "}",
        ]
    )


def _tap(port: Port) -> str:
    """The name that `node` gives to the switch's end of a node's veth pair."""
    return f"tap{port.address.packed.hex()}"


def _chain(name: str, statements: list[str]) -> str:
    return "\n".join([f"chain {name} {{", *statements, "}"])


def _anti_spoofing(port: Port) -> list[str]:
    if not port.port_security:
        return ["accept"]
    own = AddressPair(port.mac, IPv4Network(port.address.ip))
    return [
        *(
            f"ether saddr {pair.mac} {sender} {pair.addresses} accept"
            for pair in (own, *port.pairs)
            for sender in ("ip saddr", "arp saddr ip")
        ),
        "drop",
    ]


def _groups(port: Port, direction: Direction) -> list[str]:
    # Each packet from the side that opened a connection is checked, so removing a rule cuts the
    # connections that it admitted.
    return [
        "ct state invalid drop",
        "ct state related return",
        "ct direction reply return",
        *(
            f"ip {'saddr' if direction == 'ingress' else 'daddr'} {peer} {_match(rule)} return"
            for rule in port.rules
            if rule.direction == direction
            for peer in sorted(rule.peers)
        ),
        "drop",
    ]


def _match(rule: Rule) -> str:
    if rule.protocol is None:
        return ""
    protocol = PROTOCOL_NUMBERS.get(rule.protocol, rule.protocol)
    match = f"ip protocol {protocol}"
    if rule.low is None:
        return match
    if protocol != PROTOCOL_NUMBERS["icmp"]:
        return f"{match} th dport {rule.low}-{rule.high}"
    return f"{match} icmp type {rule.low}" + (
        "" if rule.high is None else f" icmp code {rule.high}"
    )
