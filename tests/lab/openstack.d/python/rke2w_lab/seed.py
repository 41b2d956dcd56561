"""Fills an empty lab with accounts and resources modelled on Infomaniak's public cloud."""

import sys
from collections.abc import Callable

from rke2w_lab.cloud import Cloud, Service

REGION = "dc3-a"
ZONES = {"compute-1": "dc3-a-04", "compute-2": "dc3-a-09", "compute-3": "dc3-a-10"}

# Name, type and path, in the order of the ports that follow Keystone's.
CATALOG = [
    ("glance", "image", ""),
    ("placement", "placement", ""),
    ("nova", "compute", "/v2.1"),
    ("neutron", "network", ""),
    ("cinderv3", "volumev3", "/v3/%(project_id)s"),
    ("swift", "object-store", "/v1/AUTH_%(project_id)s"),
    ("octavia", "load-balancer", ""),
]
ACCOUNTS = {
    "service": ["admin", "service"],
    "demo": ["member", "load-balancer_member"],
    "tight": ["member", "load-balancer_member"],
}

# Name: vCPUs, RAM in GiB, disk in GiB.
PUBLIC_FLAVORS = {
    "a1-ram2-disk0": (1, 2, 0),
    "a2-ram4-disk0": (2, 4, 0),
    "a4-ram8-disk0": (4, 8, 0),
    "a4-ram16-disk0": (4, 16, 0),
    "a8-ram32-disk0": (8, 32, 0),
    "a1-ram2-disk20-perf1": (1, 2, 20),
    "a2-ram4-disk20-perf1": (2, 4, 20),
    "a4-ram16-disk50-perf1": (4, 16, 50),
}
# Support has enabled this one for `demo`.
GRANTED_FLAVOR = "nvt4-a4-ram8-disk50-perf1"
PRIVATE_FLAVORS = {"nvl4-a8-ram16-disk50-perf1": (8, 16, 50), GRANTED_FLAVOR: (4, 8, 50)}
IMAGES = {
    "Ubuntu 24.04 LTS Noble Numbat": "24.04",
    "Ubuntu 26.04 LTS Resolute Raccoon": "26.04",
}

QUOTAS = {
    "demo": {
        "compute": {
            "instances": 1000,
            "cores": 8000,
            "ram": 32_768_000,
            "key_pairs": 200,
            "server_groups": 200,
            "server_group_members": 1000,
        },
        "volume": {"volumes": 2000, "gigabytes": 200_000, "snapshots": 1000},
        "network": {
            "network": 100,
            "subnet": 300,
            "router": 100,
            "port": 3000,
            "floatingip": 200,
            "security_group": 200,
            "security_group_rule": 5000,
        },
        "load-balancer": {"load_balancer": 100},
    },
    "tight": {
        "compute": {
            "instances": 2,
            "cores": 4,
            "ram": 8192,
            "key_pairs": 2,
            "server_groups": 2,
            "server_group_members": 2,
        },
        "volume": {"volumes": 3, "gigabytes": 40, "snapshots": 1},
        "network": {
            "network": 1,
            "subnet": 3,
            "router": 1,
            "port": 10,
            "floatingip": 1,
            "security_group": 0,
            "security_group_rule": 0,
        },
        "load-balancer": {"load_balancer": 0},
    },
}


def identity(clouds_file: str, base_port: str) -> None:
    keystone = Cloud.log_in(clouds_file, "admin").service("identity")
    keystone.create("/roles", "role", name="load-balancer_member")
    roles = {role["name"]: role["id"] for role in keystone.get("/roles")["roles"]}
    for name, granted in ACCOUNTS.items():
        project = keystone.create("/projects", "project", name=name, domain_id="default")
        user = keystone.create(
            "/users", "user", name=name, password=f"{name}-password", domain_id="default"
        )
        for role in granted:
            keystone.put(f"/projects/{project['id']}/users/{user['id']}/roles/{roles[role]}")

    for port, (name, kind, path) in enumerate(CATALOG, start=int(base_port) + 1):
        service = keystone.create("/services", "service", name=name, type=kind)
        for interface in ("public", "internal", "admin"):
            keystone.create(
                "/endpoints",
                "endpoint",
                service_id=service["id"],
                region_id=REGION,
                interface=interface,
                url=f"http://127.0.0.1:{port}{path}",
            )


def resources(clouds_file: str) -> None:
    admin = Cloud.log_in(clouds_file, "admin")
    add_compute(admin.service("compute"), Cloud.log_in(clouds_file, "demo").project_id)
    add_images(admin.service("image"))
    add_external_network(admin.service("network"))
    add_public_network(admin.service("network"))
    add_volume_types(admin.service("volumev3"))
    for account, quotas in QUOTAS.items():
        member = Cloud.log_in(clouds_file, account)
        # Listing creates the project's default group, which a quota of 0 would prevent.
        member.service("network").get("/security-groups")
        set_quotas(admin, member.project_id, quotas)


def add_compute(nova: Service, demo: str) -> None:
    for host, zone in ZONES.items():
        aggregate = nova.create("/os-aggregates", "aggregate", name=zone, availability_zone=zone)
        nova.post(f"/os-aggregates/{aggregate['id']}/action", {"add_host": {"host": host}})
    for name, (vcpus, ram, disk) in (PUBLIC_FLAVORS | PRIVATE_FLAVORS).items():
        visibility = {"os-flavor-access:is_public": name in PUBLIC_FLAVORS}
        flavor = nova.create(
            "/flavors", "flavor", name=name, vcpus=vcpus, ram=ram * 1024, disk=disk, **visibility
        )
        if name == GRANTED_FLAVOR:
            nova.post(f"/flavors/{flavor['id']}/action", {"addTenantAccess": {"tenant": demo}})


def add_images(glance: Service) -> None:
    for name, version in IMAGES.items():
        image = glance.post(
            "/images",
            {
                "name": name,
                "visibility": "public",
                "disk_format": "raw",
                "container_format": "bare",
                "os_distro": "ubuntu",
                "os_version": version,
            },
        )
        glance.request(
            "PUT",
            f"/images/{image['id']}/file",
            data=name.encode().ljust(4096, b"\0"),
            headers={"Content-Type": "application/octet-stream"},
        )


def add_external_network(neutron: Service) -> None:
    network = neutron.create(
        "/networks",
        "network",
        name="ext-floating1",
        **{
            "router:external": True,
            "provider:network_type": "flat",
            "provider:physical_network": "external",
        },
    )
    neutron.create(
        "/subnets",
        "subnet",
        name="ext-floating1-v4",
        network_id=network["id"],
        ip_version=4,
        cidr="203.0.113.0/24",
        enable_dhcp=False,
    )


def add_public_network(neutron: Service) -> None:
    """Each port gets an address of both versions, as on Infomaniak."""
    network = neutron.create("/networks", "network", name="ext-net1", shared=True)
    for version, cidr in ((4, "192.0.2.128/25"), (6, "2001:db8::/64")):
        neutron.create(
            "/subnets",
            "subnet",
            name=f"ext-net1-v{version}",
            network_id=network["id"],
            ip_version=version,
            cidr=cidr,
        )


def add_volume_types(cinder: Service) -> None:
    cinder.create("/types", "volume_type", name="CEPH_1_perf1")
    for volume_type in cinder.get("/types")["volume_types"]:
        if volume_type["name"] == "__DEFAULT__":
            cinder.delete(f"/types/{volume_type['id']}")


def set_quotas(admin: Cloud, project: str, quotas: dict[str, dict[str, int]]) -> None:
    admin.service("compute").put(f"/os-quota-sets/{project}", {"quota_set": quotas["compute"]})
    admin.service("volumev3").put(f"/os-quota-sets/{project}", {"quota_set": quotas["volume"]})
    admin.service("network").put(f"/quotas/{project}", {"quota": quotas["network"]})
    admin.service("load-balancer").put(f"/quotas/{project}", {"quota": quotas["load-balancer"]})


if __name__ == "__main__":
    steps: dict[str, Callable[..., None]] = {"identity": identity, "resources": resources}
    steps[sys.argv[1]](*sys.argv[2:])
