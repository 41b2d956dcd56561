"""Creates, lists and deletes main.tf's resources with as few requests as the APIs allow.

No checks, retries or ownership marks: this is the least time that the lab itself takes,
not a way to manage a cluster. Usage: floor.py create|observe|destroy AGENTS, under `lab exec`.
"""

import base64
import json
import os
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Json = Any
VIP = "192.168.42.4"
CIDR = "192.168.42.0/23"
FLAVORS = {"server": "a2-ram4-disk0", "agent": "a1-ram2-disk0"}
ADMITTED = {
    "server": [
        "tcp/22",
        "tcp/2379",
        "tcp/2380",
        "tcp/4240",
        "tcp/6443",
        "tcp/9345",
        "tcp/10250",
        "udp/8472",
    ],
    "agent": ["tcp/22", "tcp/4240", "tcp/10250", "udp/8472"],
}


class Cloud:
    """A logged-in client."""

    def __init__(self) -> None:
        self.headers = {
            "Content-Type": "application/json",
            "X-OpenStack-Nova-API-Version": "2.67",
        }
        self.urls = {"identity": os.environ["OS_AUTH_URL"]}
        domain = {"name": "Default"}
        user = {"name": os.environ["OS_USERNAME"], "password": os.environ["OS_PASSWORD"]}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user | {"domain": domain}}},
            "scope": {"project": {"name": os.environ["OS_PROJECT_NAME"], "domain": domain}},
        }
        for service in self.call("POST identity /auth/tokens", {"auth": auth})["token"]["catalog"]:
            public = [e["url"] for e in service["endpoints"] if e["interface"] == "public"]
            self.urls[service["type"]] = public[0]

    def call(self, line: str, body: Json = None) -> Json:
        method, service, path = line.split()
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.urls[service] + path, data, self.headers, method=method
        )
        with urllib.request.urlopen(request, timeout=300) as reply:
            if token := reply.headers["X-Subject-Token"]:
                self.headers["X-Auth-Token"] = token
            return json.loads(reply.read() or "null")

    def neutron(self, kind: str, **fields: Json) -> str:
        path = kind.replace("_", "-") + "s"
        return str(self.call(f"POST network /v2.0/{path}", {kind: fields})[kind]["id"])


def each(work: Callable[[Any], Json], items: Iterable[Any]) -> list[Json]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def wait_until(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 540
    while not done():
        if time.monotonic() > deadline:
            sys.exit("the lab did not finish in time")
        time.sleep(1.5)


def create(cloud: Cloud, roles: list[str]) -> None:
    flavors, images, external = each(
        cloud.call,
        [
            "GET compute /flavors",
            "GET image /v2/images?name=Ubuntu+24.04+LTS+Noble+Numbat",
            "GET network /v2.0/networks?name=ext-floating1",
        ],
    )
    flavor_ids = {flavor["name"]: flavor["id"] for flavor in flavors["flavors"]}
    public = external["networks"][0]["id"]
    network = cloud.neutron("network", name="floor")
    pools = [{"start": "192.168.42.10", "end": "192.168.43.250"}]
    subnet = cloud.neutron(
        "subnet", name="floor", network_id=network, cidr=CIDR, ip_version=4, allocation_pools=pools
    )
    groups = {role: cloud.neutron("security_group", name=f"floor-{role}") for role in ADMITTED}
    ports: list[Json] = [
        {
            "name": "floor",
            "network_id": network,
            "security_groups": [groups[role]],
            "allowed_address_pairs": [{"ip_address": VIP}] if role == "server" else [],
        }
        for role in roles
    ]
    ports.append({"name": "floor", "network_id": network, "fixed_ips": [{"ip_address": VIP}]})
    *ports, vip = cloud.call("POST network /v2.0/ports", {"ports": ports})["ports"]

    def connect() -> None:
        router = cloud.neutron("router", name="floor", external_gateway_info={"network_id": public})
        cloud.call(
            f"PUT network /v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet}
        )
        cloud.neutron(
            "floatingip", floating_network_id=public, port_id=vip["id"], description="floor"
        )
        for role, admitted in ADMITTED.items():
            rules = [
                {
                    "security_group_id": groups[role],
                    "direction": "ingress",
                    "protocol": protocol,
                    "port_range_min": port,
                    "port_range_max": port,
                    "remote_ip_prefix": CIDR,
                }
                for protocol, port in (rule.split("/") for rule in admitted)
            ]
            cloud.call("POST network /v2.0/security-group-rules", {"security_group_rules": rules})

    def boot(index: int) -> None:
        volume = {"destination_type": "volume", "delete_on_termination": True}
        image = images["images"][0]["id"]
        server = {
            "name": f"floor-{index}",
            "flavorRef": flavor_ids[FLAVORS[roles[index]]],
            "config_drive": True,
            "user_data": base64.b64encode(b"#cloud-config\n").decode(),
            "networks": [{"port": ports[index]["id"]}],
            "block_device_mapping_v2": [
                volume | {"source_type": "image", "uuid": image, "volume_size": 6, "boot_index": 0},
                volume | {"source_type": "blank", "volume_size": 8, "boot_index": -1},
            ],
        }
        cloud.call("POST compute /servers", {"server": server})

    with ThreadPoolExecutor(1) as side:
        connected = side.submit(connect)
        each(boot, range(len(roles)))
        connected.result()
    active = "GET compute /servers?name=^floor-&status=ACTIVE"
    wait_until(lambda: len(cloud.call(active)["servers"]) == len(roles))


def observe(cloud: Cloud) -> dict[str, Json]:
    replies = each(
        cloud.call,
        [
            "GET compute /servers/detail?name=^floor-",
            "GET volumev3 /volumes/detail",
            "GET network /v2.0/networks?name=floor",
            "GET network /v2.0/subnets?name=floor",
            "GET network /v2.0/ports?name=floor",
            "GET network /v2.0/routers?name=floor",
            "GET network /v2.0/floatingips?description=floor",
            "GET network /v2.0/security-groups?name=floor-server&name=floor-agent",
        ],
    )
    return {kind: found for reply in replies for kind, found in reply.items()}


def destroy(cloud: Cloud) -> None:
    found = observe(cloud)

    def delete(collection: str, kind: str) -> None:
        each(lambda item: cloud.call(f"DELETE {collection}/{item['id']}"), found[kind])

    delete("compute /servers", "servers")
    delete("network /v2.0/floatingips", "floatingips")
    router, subnet = found["routers"][0]["id"], found["subnets"][0]["id"]
    cloud.call(f"PUT network /v2.0/routers/{router}/remove_router_interface", {"subnet_id": subnet})
    delete("network /v2.0/routers", "routers")
    wait_until(lambda: not cloud.call("GET compute /servers?name=^floor-")["servers"])
    delete("network /v2.0/ports", "ports")
    delete("network /v2.0/networks", "networks")
    delete("network /v2.0/security-groups", "security_groups")


def main() -> None:
    roles = ["server"] * 3 + ["agent"] * int(sys.argv[2])
    phases: dict[str, Callable[[Cloud], Json]] = {
        "create": lambda cloud: create(cloud, roles),
        "observe": observe,
        "destroy": destroy,
    }
    phases[sys.argv[1]](Cloud())


if __name__ == "__main__":
    main()
