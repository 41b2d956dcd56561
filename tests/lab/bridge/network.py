"""Neutron's networks and routers, each in a namespace of its own.

    internet (clients, web) --- router (NAT) --- switch (filters) --- node

The internet has routes to floating addresses, to the public network and to what a test asks for.
Two networks may use the same range.
"""

import contextlib
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from bridge import firewall
from bridge.balancer import Amphora
from bridge.commands import CommandError, Namespace
from bridge.model import Balancer, Port, Router, Snapshot
from bridge.shared import SharedAddresses

CLIENT = "198.51.100.1"
# A second client address, for a source that a rule does not admit.
STRANGER = "192.0.2.1"
EXTERNAL_NETWORK = "203.0.113.0/24"
EXTERNAL_GATEWAY = "203.0.113.1"
# The range of ext-net1, whose gateway is the internet itself.
PUBLIC_NETWORK = IPv4Network("192.0.2.128/25")


class Switch:
    def __init__(self, internet: Namespace, network: str, is_public: bool) -> None:
        self.namespace = internet.child("switch", network)
        self.namespace.ip("link add br0 type bridge", "link set br0 up")
        self.namespace.sysctl("net.bridge.bridge-nf-call-iptables=1")
        self._ruleset = ""
        self._is_public = is_public
        if is_public:
            internet.plug("public", "fa:16:3e:00:00:02", self.namespace, "uplink")
            internet.ip(
                "link set public up",
                f"address add {PUBLIC_NETWORK[1]}/32 dev public",
                f"route add {PUBLIC_NETWORK} dev public src {CLIENT}",
            )

    def delete(self) -> None:
        if self._is_public:
            self.namespace.ip("link delete uplink")
        self.namespace.delete()

    def follow(self, ports: list[Port]) -> None:
        ruleset = firewall.ruleset(ports)
        if ruleset != self._ruleset:
            self.namespace.load_rules(ruleset)
            self._ruleset = ruleset


class Gateway:
    """A Neutron router."""

    def __init__(self, internet: Namespace, router: Router) -> None:
        self._internet = internet
        self._namespace = internet.child("router", router.id)
        self._namespace.sysctl("net.ipv4.ip_forward=1")
        self._legs: set[str] = set()
        self.external_address = router.external_address
        self.snat = router.snat
        self.floating: dict[IPv4Address, IPv4Address] = {}
        if router.external_address:
            # A reused address keeps its MAC, so the internet's ARP cache stays right.
            mac = f"fa:16:{router.external_address.packed.hex(':')}"
            self._plug("wan", mac, internet, f"wan{router.id[:8]}")
            self._namespace.ip(
                f"address add {router.external_address}/32 dev wan",
                f"route add default via {EXTERNAL_GATEWAY} dev wan onlink",
            )
            self._load_translations()

    def follow_interfaces(self, interfaces: list[tuple[Port, Switch]]) -> None:
        wanted = {f"lan{port.mac.replace(':', '')}": (port, switch) for port, switch in interfaces}
        for leg in self._legs - wanted.keys():
            self._namespace.ip(f"link delete {leg}")
            self._legs.remove(leg)
        for leg in wanted.keys() - self._legs:
            port, switch = wanted[leg]
            self._plug(leg, port.mac, switch.namespace, leg)
            self._namespace.ip(
                f"link set {leg} mtu {port.mtu}", f"address add {port.address} dev {leg}"
            )
            self._legs.add(leg)

    def follow_floating(self, floating: dict[IPv4Address, IPv4Address]) -> None:
        before, self.floating = self.floating, floating
        changed = {address for address, _ in before.items() ^ floating.items()}
        if not changed:
            return
        self._load_translations()
        for address in changed:
            if address in floating:
                self._internet.ip(
                    f"route replace {address} via {self.external_address} dev br0 src {CLIENT}"
                )
            else:
                self._internet.ip(f"route flush {address} via {self.external_address}")
            # NAT entries outlive their rules. Deleting the entries cuts the open connections.
            for end in ("--orig-dst", "--reply-dst"):
                with contextlib.suppress(CommandError):  # it fails when there is none
                    self._namespace.run("conntrack", "--delete", end, address)

    def delete(self) -> None:
        self.follow_floating({})
        self.follow_interfaces([])
        if self.external_address:
            self._namespace.ip("link delete wan")
        self._namespace.delete()

    def _plug(self, link: str, mac: str, bridge: Namespace, peer: str) -> None:
        self._namespace.plug(link, mac, bridge, peer)
        self._namespace.ip(f"link set {link} up")

    def _load_translations(self) -> None:
        pairs = self.floating.items()
        rules = [
            "table ip router {",
            "chain inward { type nat hook prerouting priority dstnat",
            *(f"ip daddr {floating} dnat to {fixed}" for floating, fixed in pairs),
            "}",
            "chain outward { type nat hook postrouting priority srcnat",
            "oifname wan goto translate",
            # A node that calls a floating address must get its answer through the router.
            "iifname != wan ct status dnat goto translate",
            "}",
            "chain translate {",
            *(f"ip saddr {fixed} snat to {floating}" for floating, fixed in pairs),
            f"snat to {self.external_address}" if self.snat else "drop",
            "}",
            "}",
        ]
        self._namespace.load_rules("\n".join(rules))


class Fabric:
    """The switches that nodes and balancers are plugged into, and the routers on those."""

    def __init__(self, internet: Namespace, state: Path) -> None:
        self._internet = internet
        self.switches: dict[str, Switch] = {}
        self._gateways: dict[str, Gateway] = {}
        self._amphorae: dict[str, Amphora] = {}
        self._routes: dict[IPv4Network, IPv4Address] = {}
        self._shared = SharedAddresses(internet, EXTERNAL_GATEWAY)
        self._state = state
        internet.ip(
            f"address add {STRANGER}/32 dev lo",
            f"address add {EXTERNAL_GATEWAY}/32 dev br0",
            f"route add {EXTERNAL_NETWORK} dev br0 src {CLIENT}",
        )

    def follow(self, cloud: Snapshot, plugged: list[Port]) -> None:
        ports = [*plugged, *(balancer.port for balancer in cloud.balancers.values())]
        networks = {port.network for port in ports}
        for port in ports:
            if port.network not in self.switches:
                is_public = port.address.network == PUBLIC_NETWORK
                self.switches[port.network] = Switch(self._internet, port.network, is_public)
        known = [*cloud.ports.values(), *cloud.second_ports.values()]
        for network in networks:
            self.switches[network].follow([port for port in known if port.network == network])

        routers = {
            router.id: router
            for router in cloud.routers.values()
            if any(port.network in networks for port in router.interfaces)
        }
        for name, gateway in list(self._gateways.items()):
            now = routers.get(name)
            if not now or (now.external_address, now.snat) != (
                gateway.external_address,
                gateway.snat,
            ):
                self._gateways.pop(name).delete()
        for router in routers.values():
            if router.id not in self._gateways:
                self._gateways[router.id] = Gateway(self._internet, router)
            gateway = self._gateways[router.id]
            gateway.follow_interfaces(
                [(p, self.switches[p.network]) for p in router.interfaces if p.network in networks]
            )
            gateway.follow_floating(router.floating)

        self._follow_routes(list(routers.values()))
        self._follow_balancers(cloud.balancers)
        self._shared.follow(cloud.shared_addresses)

        for network in self.switches.keys() - networks:
            self.switches.pop(network).delete()

    def _follow_balancers(self, balancers: dict[str, Balancer]) -> None:
        for name in self._amphorae.keys() - balancers.keys():
            self._amphorae.pop(name).delete()
        for name, balancer in balancers.items():
            if name not in self._amphorae:
                switch = self.switches[balancer.port.network].namespace
                self._amphorae[name] = Amphora(self._internet, switch, balancer, self._state)
            self._amphorae[name].follow(balancer.listeners)

    def _follow_routes(self, routers: list[Router]) -> None:
        """While the file `routed` exists, the client reaches each router's subnets, as by a VPN."""
        wanted = {
            port.address.network: router.external_address
            for router in routers
            for port in router.interfaces
            if router.external_address and (self._state / "routed").exists()
        }
        for subnet, _ in self._routes.items() - wanted.items():
            self._internet.ip(f"route delete {subnet}")
        for subnet, via in wanted.items() - self._routes.items():
            self._internet.ip(f"route add {subnet} via {via} dev br0 src {CLIENT}")
        self._routes = wanted
