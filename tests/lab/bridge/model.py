"""The cloud's state, as far as the bridge acts on it. Comparing two values reveals a change."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Literal, Protocol

Direction = Literal["ingress", "egress"]


@dataclass(frozen=True)
class Rule:
    """A security group rule. For ICMP, `low` and `high` are the type and the code."""

    direction: Direction
    protocol: str | None
    low: int | None
    high: int | None
    # A remote group appears as its members' addresses, so this may be empty.
    peers: frozenset[IPv4Network]


@dataclass(frozen=True, order=True)
class AddressPair:
    mac: str
    addresses: IPv4Network


@dataclass(frozen=True)
class Port:
    network: str
    device: str
    mac: str
    address: IPv4Interface
    gateway: IPv4Address | None
    mtu: int
    enabled: bool
    port_security: bool
    pairs: tuple[AddressPair, ...]
    rules: tuple[Rule, ...]


@dataclass(frozen=True)
class Router:
    id: str
    external_address: IPv4Address | None
    # Without source NAT, only a port with a floating IP can call out.
    snat: bool
    interfaces: tuple[Port, ...]
    # The fixed address behind each floating one.
    floating: dict[IPv4Address, IPv4Address]


@dataclass(frozen=True)
class Monitor:
    """A TCP health monitor. Times are in seconds."""

    interval: int
    timeout: int
    fall: int
    rise: int


@dataclass(frozen=True)
class Member:
    address: IPv4Address
    port: int
    weight: int
    monitor_port: int | None


@dataclass(frozen=True)
class Listener:
    """A TCP listener and its default pool, if it has one."""

    port: int
    # An empty list admits every source.
    allowed: tuple[IPv4Network, ...]
    # -1 is no limit.
    connection_limit: int
    client_timeout_ms: int
    connect_timeout_ms: int
    member_timeout_ms: int
    pool_protocol: str | None
    algorithm: str | None
    monitor: Monitor | None
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Balancer:
    id: str
    vip: IPv4Address
    # The amphora's own port, from which it calls the members.
    port: Port
    listeners: tuple[Listener, ...]


@dataclass(frozen=True)
class Reboot:
    request: str
    hard: bool


@dataclass(frozen=True)
class Server:
    id: str
    name: str
    powered: bool
    last_reboot: Reboot | None
    # The id of the last rebuild request.
    last_rebuild: str | None
    # The size in GiB of each attached volume but the boot volume.
    volumes: dict[str, int]


@dataclass(frozen=True)
class FirstBoot:
    """What a server is given when it is created or rebuilt."""

    hostname: str
    zone: str
    distribution: str
    has_gpu: bool
    public_keys: dict[str, str]
    metadata: dict[str, str]
    user_data: bytes | None
    # The files of a NoCloud image. They take the place of the config drive.
    nocloud: dict[str, bytes] | None = None


@dataclass(frozen=True)
class SharedAddress:
    address: IPv4Address
    probed_port: int
    members: tuple[IPv4Address, ...]


@dataclass(frozen=True)
class Snapshot:
    servers: dict[str, Server]
    # Each node's first interface, by server id. On OpenStack it is the server's oldest port.
    ports: dict[str, Port]
    routers: dict[str, Router]
    balancers: dict[str, Balancer]
    volumes: frozenset[str]
    # Each node's second interface, by server id. The node configures it itself.
    second_ports: dict[str, Port] = field(default_factory=dict)
    shared_addresses: tuple[SharedAddress, ...] = ()

    def __or__(self, other: "Snapshot") -> "Snapshot":
        return Snapshot(
            self.servers | other.servers,
            self.ports | other.ports,
            self.routers | other.routers,
            self.balancers | other.balancers,
            self.volumes | other.volumes,
            self.second_ports | other.second_ports,
            self.shared_addresses + other.shared_addresses,
        )


class Source(Protocol):
    """A cloud that the bridge follows."""

    def snapshot(self) -> Snapshot: ...

    def first_boot(self, server: str) -> FirstBoot: ...
