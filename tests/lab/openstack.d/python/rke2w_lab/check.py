"""Creates, then deletes, one of everything that a cluster needs, as the non-admin user."""

import base64
import contextlib
import secrets
import sys
import time
from collections.abc import Callable

import boto3
import botocore.config

from rke2w_lab.cloud import ApiError, Cloud, Json, Service, wait_for

USER_DATA = b"#cloud-config\nhostname: check\n"
METADATA = {"rke2_role": "server"}
VIP = "192.168.42.4"


def expect(actual: object, wanted: object) -> None:
    if actual != wanted:
        raise AssertionError(f"expected {wanted!r}, got {actual!r}")


def expect_refusal(status: int, action: Callable[[], object]) -> None:
    try:
        action()
    except ApiError as error:
        expect(error.status, status)
    else:
        raise AssertionError(f"expected a {status} response")


def await_status(service: Service, path: str, wanted: str, field: str = "status") -> Json:
    def reached() -> Json:
        (resource,) = service.get(path).values()
        if resource[field].upper().startswith("ERROR"):
            raise AssertionError(f"{path} failed: {resource}")
        return resource[field] == wanted and resource

    return wait_for(f"{path} to be {wanted}", reached)


def delete_and_wait(service: Service, path: str, query: str = "") -> None:
    service.delete(path + query)
    wait_for(f"{path} to go", lambda: service.gone(path))


class Check:
    def __init__(self, clouds_file: str) -> None:
        self.clouds_file = clouds_file
        self.name = f"check-{secrets.token_hex(3)}"
        self.cleanup = contextlib.ExitStack()
        self.cloud = Cloud.log_in(clouds_file, "demo")
        self.nova = self.cloud.service("compute")
        self.neutron = self.cloud.service("network")
        self.cinder = self.cloud.service("volumev3")
        self.keystone = self.cloud.service("identity")

    def create(self, service: Service, path: str, kind: str, /, **fields: Json) -> str:
        resource = service.create(path, kind, **fields)
        self.cleanup.callback(delete_and_wait, service, f"{path}/{resource['id']}")
        return str(resource["id"])

    def network_and_router(self) -> None:
        neutron = self.neutron
        self.external = neutron.get("/networks?name=ext-floating1")["networks"][0]["id"]
        self.network = self.create(neutron, "/networks", "network", name=self.name)
        neutron.put(f"/networks/{self.network}/tags/{self.name}")
        expect(len(neutron.get(f"/networks?tags={self.name}")["networks"]), 1)
        self.subnet = self.create(
            neutron,
            "/subnets",
            "subnet",
            network_id=self.network,
            ip_version=4,
            cidr="192.168.42.0/24",
            allocation_pools=[{"start": "192.168.42.20", "end": "192.168.42.250"}],
            dns_nameservers=["192.0.2.53"],
        )
        router = self.create(
            neutron,
            "/routers",
            "router",
            name=self.name,
            external_gateway_info={"network_id": self.external},
        )
        interface = {"subnet_id": self.subnet}
        port = neutron.put(f"/routers/{router}/add_router_interface", interface)["port_id"]
        self.cleanup.callback(neutron.put, f"/routers/{router}/remove_router_interface", interface)
        await_status(neutron, f"/ports/{port}", "ACTIVE")

    def security_group_and_port(self) -> None:
        group = self.create(self.neutron, "/security-groups", "security_group", name=self.name)
        for source in ({"remote_ip_prefix": "0.0.0.0/0"}, {"remote_group_id": group}):
            self.create(
                self.neutron,
                "/security-group-rules",
                "security_group_rule",
                security_group_id=group,
                direction="ingress",
                protocol="tcp",
                port_range_min=6443,
                port_range_max=6443,
                **source,
            )
        self.port = self.create(
            self.neutron,
            "/ports",
            "port",
            name=self.name,
            network_id=self.network,
            security_groups=[group],
            fixed_ips=[{"subnet_id": self.subnet, "ip_address": "192.168.42.10"}],
            allowed_address_pairs=[{"ip_address": VIP}],
        )

    def floating_ip(self, port: str | None = None) -> None:
        address = self.create(
            self.neutron, "/floatingips", "floatingip", floating_network_id=self.external
        )
        self.neutron.put(f"/floatingips/{address}", {"floatingip": {"port_id": port or self.port}})
        await_status(self.neutron, f"/floatingips/{address}", "ACTIVE")

    def volume(self) -> None:
        self.data = self.create(
            self.cinder, "/volumes", "volume", name=self.name, size=10, volume_type="CEPH_1_perf1"
        )
        await_status(self.cinder, f"/volumes/{self.data}", "available")

    def server(self) -> None:
        nova = self.nova
        nova.create("/os-keypairs", "keypair", name=self.name)
        self.cleanup.callback(nova.delete, f"/os-keypairs/{self.name}")
        group = self.create(
            nova, "/os-server-groups", "server_group", name=self.name, policy="anti-affinity"
        )
        flavors = {flavor["name"]: flavor["id"] for flavor in nova.get("/flavors")["flavors"]}
        expect("nvl4-a8-ram16-disk50-perf1" in flavors, False)
        glance = self.cloud.service("image")
        (image,) = glance.get("/images?name=Ubuntu 26.04 LTS Resolute Raccoon")["images"]
        root = {
            "boot_index": 0,
            "source_type": "image",
            "uuid": image["id"],
            "volume_size": 8,
            "destination_type": "volume",
            "volume_type": "CEPH_1_perf1",
            "delete_on_termination": True,
        }
        server = {
            "name": self.name,
            "flavorRef": flavors["a2-ram4-disk0"],
            "key_name": self.name,
            "networks": [{"port": self.port}],
            "block_device_mapping_v2": [root],
            "config_drive": True,
            "metadata": METADATA,
            "user_data": base64.b64encode(USER_DATA).decode(),
        }
        created = nova.post("/servers", {"server": server, "os:scheduler_hints": {"group": group}})
        self.server_path = f"/servers/{created['server']['id']}"
        self.cleanup.callback(delete_and_wait, nova, self.server_path)
        expect(await_status(nova, self.server_path, "ACTIVE")["config_drive"], "True")
        await_status(self.neutron, f"/ports/{self.port}", "ACTIVE")

    def admin_reads_user_data(self) -> None:
        admin = Cloud.log_in(self.clouds_file, "admin").service("compute")
        (server,) = admin.get(f"/servers/detail?all_tenants=1&name={self.name}")["servers"]
        expect(base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"]), USER_DATA)
        expect(server["metadata"], METADATA)

    def attach_extend_detach(self) -> None:
        attachments, volume = f"{self.server_path}/os-volume_attachments", f"/volumes/{self.data}"
        self.nova.create(attachments, "volumeAttachment", volumeId=self.data)
        await_status(self.cinder, volume, "in-use")
        self.cinder.post(f"{volume}/action", {"os-extend": {"new_size": 12}})
        expect(await_status(self.cinder, volume, "in-use")["size"], 12)
        self.nova.delete(f"{attachments}/{self.data}")
        await_status(self.cinder, volume, "available")

    def application_credential(self) -> None:
        path = f"/users/{self.cloud.user_id}/application_credentials"
        created = self.keystone.create(path, "application_credential", name=self.name)
        self.cleanup.callback(self.keystone.delete, f"{path}/{created['id']}")
        identity = {
            "methods": ["application_credential"],
            "application_credential": {"id": created["id"], "secret": created["secret"]},
        }
        Cloud(self.cloud.auth_url, {"identity": identity}).service("compute").get(self.server_path)

    def container_through_swift_and_s3(self) -> None:
        swift = self.cloud.service("object-store")
        swift.put(f"/{self.name}")
        self.cleanup.callback(swift.delete, f"/{self.name}")
        path = f"/users/{self.cloud.user_id}/credentials/OS-EC2"
        keys = self.keystone.post(path, {"tenant_id": self.cloud.project_id})["credential"]
        self.cleanup.callback(self.keystone.delete, f"{path}/{keys['access']}")
        s3 = boto3.client(
            "s3",
            endpoint_url=swift.url.split("/v1/")[0],
            region_name="us-east-1",
            aws_access_key_id=keys["access"],
            aws_secret_access_key=keys["secret"],
            config=botocore.config.Config(s3={"addressing_style": "path"}),
        )
        s3.put_object(Bucket=self.name, Key="snapshot", Body=b"etcd")
        self.cleanup.callback(swift.delete, f"/{self.name}/snapshot")
        expect(swift.request("GET", f"/{self.name}/snapshot").content, b"etcd")

    def load_balancer(self) -> None:
        octavia = self.cloud.service("load-balancer")
        balancer = octavia.create(
            "/loadbalancers", "loadbalancer", name=self.name, vip_subnet_id=self.subnet
        )
        path = f"/loadbalancers/{balancer['id']}"
        self.cleanup.callback(delete_and_wait, octavia, path, "?cascade=true")

        def add(collection: str, kind: str, **fields: Json) -> str:
            child: str = octavia.create(collection, kind, **fields)["id"]
            await_status(octavia, f"{collection}/{child}", "ACTIVE", "provisioning_status")
            await_status(octavia, path, "ACTIVE", "provisioning_status")
            return child

        await_status(octavia, path, "ACTIVE", "provisioning_status")
        listener = add(
            "/listeners",
            "listener",
            loadbalancer_id=balancer["id"],
            protocol="TCP",
            protocol_port=6443,
        )
        pool = add(
            "/pools", "pool", listener_id=listener, protocol="TCP", lb_algorithm="ROUND_ROBIN"
        )
        add(
            f"/pools/{pool}/members",
            "member",
            address="192.168.42.10",
            protocol_port=6443,
            subnet_id=self.subnet,
        )
        add(
            "/healthmonitors",
            "healthmonitor",
            pool_id=pool,
            type="TCP",
            delay=5,
            timeout=3,
            max_retries=3,
        )
        self.floating_ip(balancer["vip_port_id"])

    def tight_project_is_refused_a_security_group(self) -> None:
        neutron = Cloud.log_in(self.clouds_file, "tight").service("network")
        expect_refusal(409, lambda: neutron.create("/security-groups", "security_group"))

    def delete_everything(self) -> None:
        self.cleanup.close()

    def run(self) -> None:
        steps: list[Callable[[], None]] = [
            self.network_and_router,
            self.security_group_and_port,
            self.floating_ip,
            self.volume,
            self.server,
            self.admin_reads_user_data,
            self.attach_extend_detach,
            self.application_credential,
            self.container_through_swift_and_s3,
            self.load_balancer,
            self.tight_project_is_refused_a_security_group,
            self.delete_everything,
        ]
        with self.cleanup:
            for step in steps:
                started = time.monotonic()
                step()
                print(f"ok {time.monotonic() - started:5.1f}s  {step.__name__}", flush=True)
        print(f"{len(steps)} passed, 0 failed")


if __name__ == "__main__":
    Check(sys.argv[1]).run()
