"""Reads the cloud from its databases.

Polling the APIs would take a large part of a core. These queries take milliseconds and see one
consistent moment, and the schemas are fixed by openstack.d/requirements.txt.
"""

import base64
from collections import defaultdict
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

import pymysql

from bridge.model import (
    AddressPair,
    Balancer,
    FirstBoot,
    Listener,
    Member,
    Monitor,
    Port,
    Reboot,
    Router,
    Rule,
    Server,
    Snapshot,
)

Row = tuple[Any, ...]

# The tasks during which Nova has shut an active server down.
HALTED = ("rebuild_block_device_mapping", "rebuild_spawning", "resize_migrated", "resize_finish")


class Database:
    def __init__(self, port: int) -> None:
        self._connection = pymysql.connect(host="127.0.0.1", port=port, user="root")

    def snapshot(self) -> Snapshot:
        self._connection.begin()
        servers, ports = self._servers(), self._ports()
        volumes = self._rows("SELECT id FROM cinder.volumes WHERE NOT deleted")
        return Snapshot(
            servers=servers,
            ports={port.device: port for port in reversed(ports) if port.device in servers},
            routers=self._routers(ports),
            balancers=self._balancers(ports),
            volumes=frozenset(volume for (volume,) in volumes),
        )

    def first_boot(self, server: str) -> FirstBoot:
        ((hostname, zone, key_name, key, user_data, flavor),) = self._rows(
            """SELECT hostname, availability_zone, key_name, key_data, user_data,
              (SELECT name FROM nova_api.flavors f WHERE f.id = instance_type_id)
            FROM nova.instances WHERE uuid = %s""",
            server,
        )
        system = self._metadata("instance_system_metadata", server)
        return FirstBoot(
            hostname=hostname,
            zone=zone,
            distribution=system.get("image_os_distro", "debian"),
            has_gpu=str(flavor).startswith("nv"),
            public_keys={key_name: key} if key else {},
            metadata=self._metadata("instance_metadata", server),
            user_data=base64.b64decode(user_data) if user_data else None,
        )

    def _rows(self, query: str, *arguments: str) -> list[Row]:
        with self._connection.cursor() as cursor:
            cursor.execute(query, arguments or None)
            return list(cursor.fetchall())

    def _grouped(self, query: str) -> defaultdict[str, list[Row]]:
        """Groups rows by their first column, which it removes."""
        groups = defaultdict(list)
        for row in self._rows(query):
            groups[row[0]].append(row[1:])
        return groups

    def _metadata(self, table: str, server: str) -> dict[str, str]:
        query = f"SELECT `key`, value FROM nova.{table} WHERE instance_uuid = %s AND NOT deleted"
        return dict(self._rows(query, server))

    def _servers(self) -> dict[str, Server]:
        volumes = self._grouped(
            """SELECT m.instance_uuid, v.id, v.size FROM nova.block_device_mapping m
            JOIN cinder.volumes v ON v.id = m.volume_id
            WHERE NOT m.deleted AND NOT m.boot_index <=> 0 AND m.connection_info IS NOT NULL"""
        )
        rows = self._rows(
            """SELECT i.uuid, i.display_name, i.vm_state, i.task_state, m.value, r.value
            FROM nova.instances i
            LEFT JOIN nova.instance_system_metadata m
              ON m.instance_uuid = i.uuid AND m.key = 'lab_reboot' AND NOT m.deleted
            LEFT JOIN nova.instance_system_metadata r
              ON r.instance_uuid = i.uuid AND r.key = 'lab_rebuild' AND NOT r.deleted
            WHERE NOT i.deleted AND i.launched_at IS NOT NULL"""
        )
        return {
            server: Server(
                id=server,
                name=name,
                powered=state in ("active", "resized") and task not in HALTED,
                last_reboot=Reboot(reboot, hard=reboot.startswith("HARD")) if reboot else None,
                last_rebuild=rebuild,
                volumes=dict(volumes[server]),
            )
            for server, name, state, task, reboot, rebuild in rows
        }

    def _ports(self) -> list[Port]:
        """Every port that has an IPv4 address, oldest first."""
        pairs = self._grouped(
            """SELECT port_id, mac_address, ip_address FROM neutron.allowedaddresspairs
            WHERE ip_address NOT LIKE '%:%'"""
        )
        rules = self._rules()
        rows = self._rows(
            """SELECT p.id, p.network_id, p.device_id, p.mac_address, a.ip_address, s.cidr,
              s.gateway_ip, n.mtu, p.admin_state_up, b.port_security_enabled
            FROM neutron.ports p
            JOIN neutron.networks n ON n.id = p.network_id
            JOIN neutron.ipallocations a ON a.port_id = p.id
            JOIN neutron.subnets s ON s.id = a.subnet_id AND s.ip_version = 4
            JOIN neutron.portsecuritybindings b ON b.port_id = p.id
            ORDER BY p.standard_attr_id, a.ip_address"""
        )
        return [
            Port(
                network=network,
                device=device,
                mac=mac,
                address=IPv4Interface((address, IPv4Network(cidr).prefixlen)),
                gateway=IPv4Address(gateway) if gateway else None,
                mtu=mtu,
                enabled=bool(enabled),
                port_security=bool(secured),
                pairs=tuple(AddressPair(mac, _network(cidr)) for mac, cidr in pairs[port]),
                rules=tuple(rules[port]),
            )
            for port, network, device, mac, address, cidr, gateway, mtu, enabled, secured in rows
        ]

    def _rules(self) -> defaultdict[str, list[Rule]]:
        """The rules of all the groups of each port."""
        # Open vSwitch's firewall counts a port's address pairs as members of its groups, and OVN
        # does not. The lab takes the stricter view, so that what passes here passes on both.
        members = self._grouped(
            """SELECT b.security_group_id, a.ip_address FROM neutron.securitygroupportbindings b
            JOIN neutron.ipallocations a USING (port_id) WHERE a.ip_address NOT LIKE '%:%'"""
        )
        rules = defaultdict(list)
        for port, direction, protocol, low, high, prefix, group in self._rows(
            """SELECT b.port_id, r.direction, r.protocol, r.port_range_min, r.port_range_max,
              r.remote_ip_prefix, r.remote_group_id
            FROM neutron.securitygroupportbindings b
            JOIN neutron.securitygrouprules r USING (security_group_id)
            WHERE r.ethertype = 'IPv4' AND r.remote_address_group_id IS NULL ORDER BY r.id"""
        ):
            peers = [ip for (ip,) in members[group]] if group else [prefix or "0.0.0.0/0"]
            rules[port].append(
                Rule(direction, protocol, low, high, frozenset(map(_network, peers)))
            )
        return rules

    def _routers(self, ports: list[Port]) -> dict[str, Router]:
        floating = self._grouped(
            """SELECT router_id, floating_ip_address, fixed_ip_address FROM neutron.floatingips
            WHERE fixed_ip_address IS NOT NULL"""
        )
        rows = self._rows(
            """SELECT r.id, a.network_id, a.ip_address, r.enable_snat FROM neutron.routers r
            LEFT JOIN neutron.ipallocations a ON a.port_id = r.gw_port_id WHERE r.admin_state_up"""
        )
        return {
            router: Router(
                id=router,
                external_address=IPv4Address(address) if address else None,
                snat=bool(snat),
                interfaces=tuple(p for p in ports if p.device == router and p.network != external),
                floating={IPv4Address(ip): IPv4Address(fixed) for ip, fixed in floating[router]},
            )
            for router, external, address, snat in rows
        }

    def _balancers(self, ports: list[Port]) -> dict[str, Balancer]:
        by_device, listeners = {port.device: port for port in ports}, self._listeners()
        rows = self._rows(
            f"""SELECT b.id, v.ip_address, CONCAT('amphora-', v.port_id)
            FROM octavia.load_balancer b JOIN octavia.vip v ON v.load_balancer_id = b.id
            WHERE {_in_service("b")} AND v.ip_address NOT LIKE '%:%'"""
        )
        return {
            balancer: Balancer(
                balancer, IPv4Address(vip), by_device[device], tuple(listeners[balancer])
            )
            for balancer, vip, device in rows
            if device in by_device
        }

    def _listeners(self) -> defaultdict[str, list[Listener]]:
        allowed = self._grouped("SELECT listener_id, cidr FROM octavia.listener_cidr ORDER BY cidr")
        monitors = self._grouped(
            f"""SELECT pool_id, delay, timeout, fall_threshold, rise_threshold
            FROM octavia.health_monitor h WHERE {_in_service("h")} AND type = 'TCP'"""
        )
        members = self._grouped(
            f"""SELECT pool_id, ip_address, protocol_port, weight, monitor_port
            FROM octavia.member m WHERE {_in_service("m")} AND ip_address NOT LIKE '%:%'
            ORDER BY ip_address, protocol_port"""
        )
        listeners = defaultdict(list)
        for (
            balancer,
            listener,
            port,
            limit,
            client,
            connect,
            data,
            pool,
            protocol,
            algorithm,
        ) in self._rows(
            f"""SELECT l.load_balancer_id, l.id, l.protocol_port, l.connection_limit,
              l.timeout_client_data, l.timeout_member_connect, l.timeout_member_data,
              p.id, p.protocol, p.lb_algorithm
            FROM octavia.listener l
            LEFT JOIN octavia.pool p ON p.id = l.default_pool_id AND {_in_service("p")}
            WHERE {_in_service("l")} AND l.protocol = 'TCP' ORDER BY l.protocol_port"""
        ):
            listeners[balancer].append(
                Listener(
                    port=port,
                    allowed=tuple(_network(cidr) for (cidr,) in allowed[listener]),
                    connection_limit=limit,
                    client_timeout_ms=client,
                    connect_timeout_ms=connect,
                    member_timeout_ms=data,
                    pool_protocol=protocol,
                    algorithm=algorithm,
                    monitor=next((Monitor(*row) for row in monitors[pool]), None),
                    members=tuple(Member(IPv4Address(ip), *rest) for ip, *rest in members[pool]),
                )
            )
        return listeners


def _in_service(table: str) -> str:
    """The SQL condition that a part of a load balancer is provisioned and enabled."""
    return f"{table}.enabled AND {table}.provisioning_status NOT IN ('PENDING_CREATE', 'DELETED')"


def _network(cidr: str) -> IPv4Network:
    # Neutron stores a range with its host bits, and its backends ignore them.
    return IPv4Network(cidr, strict=False)
