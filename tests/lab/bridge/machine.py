"""The node that stands for one server of a cloud."""

import json
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bridge.commands import Namespace, node
from bridge.model import FirstBoot, Port, Reboot, Server
from bridge.packages import GPU_MARK

log = logging.getLogger(__name__)

# cloud-init recognises a config drive by a dated folder.
DRIVE_VERSIONS = ("2018-08-27", "latest")


@dataclass(frozen=True)
class Equipment:
    """What every node gets beside the image."""

    files: Path
    # The programs that the stand-in runs. Without them, a node is prepared for the real RKE2.
    kubernetes_programs: Path | None

    def boot_options(self) -> tuple[object, ...]:
        if self.kubernetes_programs is None:
            return ("--files", self.files, "--pods")
        programs = f"{self.kubernetes_programs}:/opt/rke2-standin/bin"
        return ("--files", self.files, "--bind", programs)


class Machine:
    """Each method records a step once it is done, so that a failed call can be made again."""

    def __init__(
        self, name: str, ports: list[Port], first_boot: FirstBoot, equipment: Equipment
    ) -> None:
        self.name = name
        self.ports = ports
        self.volumes: dict[str, int] = {}
        self._first_boot = first_boot
        self._equipment = equipment
        self._exists = False
        self._powered = False
        self._rebooted_for: Reboot | None = None

    def matches(self, server: Server) -> bool:
        has = (self._exists, self._powered, self._rebooted_for, self.volumes)
        return has == (True, server.powered, server.last_reboot, server.volumes)

    def follow(self, server: Server, switches: list[Namespace]) -> None:
        if not self._exists:
            self._create(server, switches)

        reboot = server.last_reboot if server.last_reboot != self._rebooted_for else None
        if self._powered and (not server.powered or (reboot and reboot.hard)):
            self._node("stop", "--hard")
            self._powered = False
        elif self._powered and reboot:
            self._node("reboot")
        self._rebooted_for = server.last_reboot

        self._follow_volumes(server.volumes)
        if server.powered and not self._powered:
            self._node("start")
            self._powered = True

    def rebuild(self, first_boot: FirstBoot) -> None:
        """The next `follow` makes a fresh root, with the same port and volumes."""
        self._first_boot = first_boot
        self._exists = False

    def delete(self) -> None:
        if self.name in (line.split()[0] for line in node("list").splitlines()):
            self._node("rm")

    def _node(self, verb: str, *arguments: object) -> None:
        node(verb, self.name, *arguments)
        log.info("%s: %s", self.name, verb)

    def _follow_volumes(self, wanted: dict[str, int]) -> None:
        for volume, size in wanted.items():
            if self.volumes.get(volume) != size:
                node("volume", volume, f"{size}G")
                if volume not in self.volumes:
                    self._node("attach", volume)
                self.volumes[volume] = size
        for volume in self.volumes.keys() - wanted.keys():
            self._node("detach", volume)
            del self.volumes[volume]

    def _create(self, server: Server, switches: list[Namespace]) -> None:
        self.delete()  # what a failed attempt left
        for volume, size in server.volumes.items():
            node("volume", volume, f"{size}G")
        with tempfile.TemporaryDirectory() as scratch:
            drive, files = Path(scratch, "drive"), Path(scratch, "files")
            drive.mkdir()
            if self._first_boot.nocloud is None:
                self._write_config_drive(drive, server)
            for name, content in (self._first_boot.nocloud or {}).items():
                _write(files / "var/lib/cloud/seed/nocloud" / name, content)
            (port, switch), *second = zip(self.ports, switches, strict=True)
            # A cloud image's default user is named after its distribution.
            user = {"system_info": {"default_user": {"name": self._first_boot.distribution}}}
            _write(files / "etc/cloud/cloud.cfg.d/99-user.cfg", json.dumps(user).encode())
            if self._first_boot.has_gpu:
                _write(files / GPU_MARK, b"")
            self._node(
                "boot",
                *("--config-drive", drive, *self._equipment.boot_options(), "--files", files),
                *("--ip", port.address.ip, "--mac", port.mac, "--switch", switch.name),
                *(
                    w
                    for it, on in second
                    for w in ("--eth1", f"{it.address.ip} {it.mac} {on.name}")
                ),
                *(word for volume in server.volumes for word in ("--volume", volume)),
            )
        self._exists = self._powered = True
        self._rebooted_for = server.last_reboot
        self.volumes = dict(server.volumes)

    def _write_config_drive(self, drive: Path, server: Server) -> None:
        given, port = self._first_boot, self.ports[0]
        meta_data = {
            "uuid": server.id,
            "name": server.name,
            "hostname": f"{given.hostname}.novalocal",
            "availability_zone": given.zone,
            "launch_index": 0,
            "public_keys": given.public_keys,
            "meta": given.metadata,
        }
        default_route = {"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": str(port.gateway)}
        link = {"id": "port", "type": "ovs", "ethernet_mac_address": port.mac, "mtu": port.mtu}
        network = {
            "id": "network0",
            "link": "port",
            "type": "ipv4",
            "ip_address": str(port.address.ip),
            "netmask": str(port.address.netmask),
            "routes": [default_route] if port.gateway else [],
        }
        network_data = {"links": [link], "networks": [network], "services": []}
        for version in DRIVE_VERSIONS:
            folder = drive / "openstack" / version
            _write(folder / "meta_data.json", json.dumps(meta_data).encode())
            _write(folder / "network_data.json", json.dumps(network_data).encode())
            if given.user_data is not None:
                _write(folder / "user_data", given.user_data)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
