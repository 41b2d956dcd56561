"""Networks and servers made straight through the APIs, as a user might have them."""

import base64
import contextlib
import gzip
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from helpers.harness import LAB, Project, on_node, run, settle
from rke2w_lab.cloud import wait_for

# Ports 7000 and 7001 answer with the node's name and the caller's address, then echo.
USER_DATA = """\
#cloud-config
ssh_authorized_keys: [{key}]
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
PROXY_PASSWORD = "proxy-s3cret"
PROXY_CONFIG = f"""\
Port 3128
BasicAuth lab {PROXY_PASSWORD}
LogLevel Connect
LogFile "/var/log/tinyproxy.log"
"""


@dataclass
class Server:
    name: str
    id: str
    port: str
    address: str


class Proxy:
    """Tinyproxy on a server, whose hosts file resolves the lab's sites."""

    def __init__(self, server):
        self.node, self.url = server.name, f"http://lab:{PROXY_PASSWORD}@{server.address}:3128"
        program = base64.b64encode(Path(shutil.which("tinyproxy")).read_bytes()).decode()
        on_node(self.node, "base64 -d | install /dev/stdin /usr/bin/tinyproxy", input=program)
        on_node(self.node, "cat >/etc/tinyproxy.conf", input=PROXY_CONFIG)
        on_node(self.node, "systemd-run -p Type=exec tinyproxy -d -c /etc/tinyproxy.conf")
        wait_for("the proxy", lambda: on_node(self.node, "ss -Hltn sport 3128").stdout)

    def hosts(self):
        """The host of each request that has had the right password."""
        log = on_node(self.node, "cat /var/log/tinyproxy.log").stdout
        return re.findall(r'Established connection to host "([^"]+)"', log)


class Site(contextlib.ExitStack):
    """A routed 192.168.42.0/24. All that is made on it is deleted at the end."""

    def __init__(self, project, key):
        super().__init__()
        self.project, self.neutron = project, project.neutron
        self.user_data = USER_DATA.format(key=key.with_suffix(".pub").read_text().strip()).encode()

    def lay_out(self, outbound=True):
        """Creates the network. Without `outbound`, the router translates only floating IPs."""
        neutron = self.neutron
        self.external = neutron.get("/networks?name=ext-floating1")["networks"][0]["id"]
        self.network = self.make("network")["id"]
        subnet = self.make("subnet", network_id=self.network, ip_version=4, cidr="192.168.42.0/24")
        router = self.make("router", external_gateway_info={"network_id": self.external})["id"]
        if not outbound:
            gateway = {"network_id": self.external, "enable_snat": False}
            Project("admin").neutron.put(
                f"/routers/{router}", {"router": {"external_gateway_info": gateway}}
            )
        self.subnet = subnet["id"]
        interface = {"subnet_id": self.subnet}
        neutron.put(f"/routers/{router}/add_router_interface", interface)
        self.callback(neutron.put, f"/routers/{router}/remove_router_interface", interface)
        self.join(self.network)

    def join(self, network):
        """Uses an existing network. Call this instead of `lay_out`."""
        self.network = network
        self.group = self.make("security_group")["id"]

    def make(self, kind, **fields):
        return self.make_in(self.neutron, f"/{kind.replace('_', '-')}s", kind, fields)

    def update(self, kind, resource, **fields):
        self.neutron.put(f"/{kind}s/{resource}", {kind: fields})
        settle()

    def port(self, address, **fields):
        """With no address, the cloud picks one."""
        fixed = {"fixed_ips": [{"ip_address": address}]} if address else {}
        return self.make("port", network_id=self.network, **fixed, **fields)["id"]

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

    def bucket(self, name):
        """Returns an access key and its secret."""
        project = self.project
        project.swift.put(f"/{name}")
        self.callback(project.swift.delete, f"/{name}")
        self.callback(lambda: [project.swift.delete(f"/{name}/{o}") for o in project.stored(name)])
        made = project.keystone.post(project.s3_keys, {"tenant_id": project.login.project_id})
        access, secret = made["credential"]["access"], made["credential"]["secret"]
        self.callback(project.keystone.delete, f"{project.s3_keys}/{access}")
        return access, secret

    def volume(self):
        cinder = self.project.cinder
        volume = self.make_in(cinder, "/volumes", "volume", {"size": 2})["id"]
        self.await_volume(volume, "available")
        return volume

    def await_volume(self, volume, status):
        def reached():
            return self.project.cinder.get(f"/volumes/{volume}")["volume"]["status"] == status

        wait_for(f"a volume to be {status}", reached)

    def server(self, name, address=None, volume=None, flavor="a1-ram2-disk0", **port_fields):
        nova = self.project.nova
        port = self.port(address, **(port_fields or {"security_groups": [self.group]}))
        fixed = self.neutron.get(f"/ports/{port}")["port"]["fixed_ips"]
        (address,) = (each["ip_address"] for each in fixed if "." in each["ip_address"])
        flavors = {flavor["name"]: flavor["id"] for flavor in nova.get("/flavors")["flavors"]}
        image = self.project.glance.get("/images")["images"][0]["id"]
        root = {"source_type": "image", "uuid": image, "volume_size": 6}
        disks = [root | {"boot_index": 0, "delete_on_termination": True}]
        if volume:
            disks.append({"source_type": "volume", "uuid": volume, "boot_index": -1})
        fields = {
            "name": name,
            "flavorRef": flavors[flavor],
            "networks": [{"port": port}],
            "block_device_mapping_v2": [disk | {"destination_type": "volume"} for disk in disks],
            "config_drive": True,
            "user_data": base64.b64encode(gzip.compress(self.user_data)).decode(),
        }
        return Server(name, self.make_in(nova, "/servers", "server", fields)["id"], port, address)

    def await_boot(self, *servers):
        names = {server.name for server in servers}

        def active():
            listed = self.project.servers()
            return all(listed[name]["status"] == "ACTIVE" for name in names)

        wait_for("Nova", active)
        settle()
        for name in names:
            run(LAB / "node", "wait", name, 240)

    def delete(self, service, path, query=""):
        if not service.gone(path):
            service.delete(path + query)
            wait_for(f"{path} to go", lambda: service.gone(path))

    def make_in(self, service, path, kind, fields):
        resource = service.create(path, kind, **fields)
        self.callback(self.delete, service, f"{path}/{resource['id']}")
        return resource
