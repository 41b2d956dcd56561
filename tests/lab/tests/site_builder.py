"""Networks and servers made straight through the APIs, for the tests of the bridge."""

import base64
import contextlib
import gzip
from dataclasses import dataclass

from harness import LAB, run, settle
from rke2w_lab.cloud import wait_for

# Ports 7000 and 7001 answer with the node's name and the caller's address, then echo.
USER_DATA = """\
#cloud-config
ssh_authorized_keys: [{key}]
package_update: true
packages: [ufw, curl, ca-certificates]
write_files:
- path: /usr/local/bin/greet
  permissions: "0755"
  content: |
    #!/bin/sh
    echo "$(hostname -s) $SOCAT_PEERADDR"
    exec cat
- path: /etc/systemd/system/greet@.service
  content: |
    [Service]
    ExecStart=socat TCP4-LISTEN:%i,fork,reuseaddr EXEC:/usr/local/bin/greet
    [Install]
    WantedBy=multi-user.target
runcmd:
- systemctl enable --now greet@7000 greet@7001
"""


@dataclass
class Server:
    name: str
    id: str
    port: str
    address: str


class Site(contextlib.ExitStack):
    """A routed 192.168.42.0/24. All that is made on it is deleted at the end."""

    def __init__(self, project, public_key):
        super().__init__()
        self.project, self.neutron = project, project.neutron
        self.user_data = USER_DATA.format(key=public_key.strip()).encode()

    def lay_out(self):
        neutron = self.neutron
        self.external = neutron.get("/networks?name=ext-floating1")["networks"][0]["id"]
        self.network = self.make("network")["id"]
        subnet = self.make("subnet", network_id=self.network, ip_version=4, cidr="192.168.42.0/24")
        router = self.make("router", external_gateway_info={"network_id": self.external})["id"]
        interface = {"subnet_id": subnet["id"]}
        neutron.put(f"/routers/{router}/add_router_interface", interface)
        self.callback(neutron.put, f"/routers/{router}/remove_router_interface", interface)
        self.group = self.make("security_group")["id"]

    def make(self, kind, **fields):
        return self._make(self.neutron, f"/{kind.replace('_', '-')}s", kind, fields)

    def update(self, kind, resource, **fields):
        self.neutron.put(f"/{kind}s/{resource}", {kind: fields})
        settle()

    def port(self, address, **fields):
        fixed = [{"ip_address": address}]
        return self.make("port", network_id=self.network, fixed_ips=fixed, **fields)["id"]

    def admit(self, port, **source):
        rule = self.make(
            "security_group_rule",
            security_group_id=self.group,
            direction="ingress",
            protocol="tcp",
            port_range_min=port,
            port_range_max=port,
            **source,
        )
        settle()
        return f"/security-group-rules/{rule['id']}"

    def floating_ip(self, port):
        made = self.make("floatingip", floating_network_id=self.external, port_id=port)
        settle()
        return made["id"], made["floating_ip_address"]

    def volume(self):
        cinder = self.project.cinder
        volume = self._make(cinder, "/volumes", "volume", {"size": 2})["id"]
        self.await_volume(volume, "available")
        return volume

    def await_volume(self, volume, status):
        def reached():
            return self.project.cinder.get(f"/volumes/{volume}")["volume"]["status"] == status

        wait_for(f"a volume to be {status}", reached)

    def server(self, name, address, volume=None, **port_fields):
        nova = self.project.nova
        port = self.port(address, **(port_fields or {"security_groups": [self.group]}))
        flavors = {flavor["name"]: flavor["id"] for flavor in nova.get("/flavors")["flavors"]}
        image = self.project.glance.get("/images")["images"][0]["id"]
        root = {"source_type": "image", "uuid": image, "volume_size": 6}
        disks = [root | {"boot_index": 0, "delete_on_termination": True}]
        if volume:
            disks.append({"source_type": "volume", "uuid": volume, "boot_index": -1})
        fields = {
            "name": name,
            "flavorRef": flavors["a1-ram2-disk0"],
            "networks": [{"port": port}],
            "block_device_mapping_v2": [disk | {"destination_type": "volume"} for disk in disks],
            "config_drive": True,
            "user_data": base64.b64encode(gzip.compress(self.user_data)).decode(),
        }
        return Server(name, self._make(nova, "/servers", "server", fields)["id"], port, address)

    def await_boot(self, *servers):
        names = {server.name for server in servers}

        def active():
            listed = self.project.servers()
            return all(listed[name]["status"] == "ACTIVE" for name in names)

        wait_for("Nova", active)
        settle()
        for name in names:
            run(LAB / "node", "wait", name, 240)

    def delete(self, service, path):
        if not service.gone(path):
            service.delete(path)
            wait_for(f"{path} to go", lambda: service.gone(path))

    def _make(self, service, path, kind, fields):
        resource = service.create(path, kind, **fields)
        self.callback(self.delete, service, f"{path}/{resource['id']}")
        return resource
