"""Lists a project's resources with a client that shares no code with rke2w."""

from typing import Any

from helpers.harness import Project

Rows = dict[str, dict[str, Any]]


def records(project: Project) -> dict[str, Rows]:
    """Every field of every resource, by kind and id."""
    credentials = f"/users/{project.login.user_id}/application_credentials"
    listings = [
        (project.nova, "/servers/detail", "servers"),
        (project.nova, "/os-server-groups", "server_groups"),
        (project.cinder, "/volumes/detail", "volumes"),
        (project.neutron, "/networks", "networks"),
        (project.neutron, "/subnets", "subnets"),
        (project.neutron, "/routers", "routers"),
        (project.neutron, "/ports", "ports"),
        (project.neutron, "/floatingips", "floatingips"),
        (project.neutron, "/security-groups", "security_groups"),
        (project.keystone, credentials, "application_credentials"),
    ]
    return {
        kind: {row["id"]: _steady(row) for row in service.get(path)[kind]}
        for service, path, kind in listings
    }


def _steady(row: dict[str, Any]) -> dict[str, Any]:
    """Sorts the lists inside a resource, which come in no fixed order."""
    return {key: sorted(it, key=str) if isinstance(it, list) else it for key, it in row.items()}


def wiring(project: Project) -> list[str]:
    """The resources' settings and links, with names for ids, so that two builds compare equal."""
    held = records(project)
    names = {it: row.get("name") for rows in held.values() for it, row in rows.items()}

    def named(*ids: str) -> list[str]:
        return sorted(names.get(it) or "unnamed" for it in ids)

    facts: list[tuple[Any, ...]] = []
    for it in held["servers"].values():
        volumes = named(*(each["id"] for each in it["os-extended-volumes:volumes_attached"]))
        facts.append(("server", it["name"], it["status"], it["flavor"]["original_name"], volumes))
    for it in held["volumes"].values():
        facts.append(("volume", it["name"] or "", it["status"], it["size"]))
    for it in held["subnets"].values():
        facts.append(("subnet", it["name"], it["cidr"], named(it["network_id"])))
    for it in held["routers"].values():
        facts.append(("router", it["name"], named(it["external_gateway_info"]["network_id"])))
    for it in held["ports"].values():
        pairs = [each["ip_address"] for each in it["allowed_address_pairs"]]
        ends = named(it["network_id"], it["device_id"], *it["security_groups"])
        facts.append(("port", it["name"], ends, pairs))
    for it in held["floatingips"].values():
        facts.append(("floating IP", named(it["port_id"])))
    for it in held["security_groups"].values():
        fields = ("direction", "protocol", "port_range_min", "port_range_max", "remote_ip_prefix")
        for rule in it["security_group_rules"]:
            facts.append((it["name"], *map(rule.get, fields), named(rule["remote_group_id"])))
    for it in held["server_groups"].values():
        facts.append(("server group", it["policy"], named(*it["members"])))
    return sorted(map(str, facts))


def assert_one_cluster(
    project: Project,
    before: dict[str, list[str]],
    nodes: int,
) -> None:
    """Checks that the project has gained exactly the example's resources for these nodes."""
    gained = {kind: len(ids) - len(before[kind]) for kind, ids in project.inventory().items()}
    del gained["security_group_rules"]
    once = ("networks", "subnets", "routers", "floatingips", "server_groups", "buckets")
    assert gained == dict.fromkeys(once, 1) | {
        "servers": nodes,
        "volumes": 2 * nodes,
        # The VIP and the router each have a port too.
        "ports": nodes + 2,
        "security_groups": 2,
        "application_credentials": 1,
        "s3_keys": 1,
        "loadbalancers": 0,
        "keypairs": 0,
    }
