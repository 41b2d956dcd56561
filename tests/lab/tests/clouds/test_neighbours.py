"""Clusters `prod` and `prod-2` share a project with foreign resources named like `prod`'s."""

from pathlib import Path

import pytest

from helpers.census import Rows, records
from helpers.cluster import Cluster
from helpers.harness import Project
from helpers.site_builder import Site
from rke2w_lab.cloud import wait_for

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("no_nodes")]


def build(cluster: Cluster, name: str, project: Project) -> dict[str, Rows]:
    """Builds a cluster and returns its resources."""
    before = records(project)
    cluster.shrink()
    with cluster.edited() as spec:
        spec["name"] = name
    cluster.apply("--machines-only")
    return without(records(project), before)


def imitate(site: Site, model: dict[str, Rows]) -> None:
    """Makes a resource of each kind and name that `prod` will have, given those of `prod-2`."""

    def names(kind: str) -> list[str]:
        named = (row["name"] for row in model[kind].values() if row["name"])
        return [name.replace("prod-2", "prod").partition("_rke2w-")[0] for name in named]

    project, neutron = site.project, site.neutron
    (network,), (subnet,), (router,) = names("networks"), names("subnets"), names("routers")
    site.network = site.make("network", name=network)["id"]
    site.make("subnet", name=subnet, network_id=site.network, ip_version=4, cidr="192.168.42.0/24")
    site.make("router", name=router)
    for name in names("security_groups"):
        site.group = site.make("security_group", name=name)["id"]
    for name in names("ports"):
        site.port(None, name=name)
    external = neutron.get("/networks?name=ext-floating1")["networks"][0]["id"]
    site.make("floatingip", floating_network_id=external, description="prod")
    for name in names("volumes"):
        volume = site.make_in(project.cinder, "/volumes", "volume", {"name": name, "size": 1})
        site.await_volume(volume["id"], "available")
    for name in names("server_groups"):
        fields = {"name": name, "policy": "soft-anti-affinity"}
        site.make_in(project.nova, "/os-server-groups", "server_group", fields)
    for name in names("application_credentials"):
        path = f"/users/{project.login.user_id}/application_credentials"
        site.make_in(project.keystone, path, "application_credential", {"name": name})
    site.bucket("prod-snapshots")
    for name in names("servers"):
        site.server(name)
    wait_for("Nova", lambda: all(it["status"] == "ACTIVE" for it in project.servers().values()))


def assert_untouched(project: Project, theirs: dict[str, Rows]) -> None:
    """Compares every field, including revision numbers and the time of the last change."""
    now = records(project)
    assert {kind: {it: now[kind].get(it) for it in rows} for kind, rows in theirs.items()} == theirs


def without(held: dict[str, Rows], some: dict[str, Rows]) -> dict[str, Rows]:
    return {
        kind: {it: row for it, row in rows.items() if it not in some[kind]}
        for kind, rows in held.items()
    }


def test_no_cluster_touches_resources_that_are_not_its_own(
    cluster: Cluster, site: Site, demo: Project, tmp_path: Path
) -> None:
    second, first = cluster, Cluster(tmp_path / "prod")
    site.callback(first.destroy)
    of_second = build(second, "prod-2", demo)
    imitate(site, of_second)
    of_both = records(demo)
    of_stranger = without(of_both, of_second)

    of_first = build(first, "prod", demo)
    assert_untouched(demo, of_both)
    assert [*map(len, of_first.values())] == [*map(len, of_second.values())]
    for kind in ("servers", "networks", "subnets", "routers", "security_groups"):
        taken = {row["name"] for row in of_stranger[kind].values()}
        assert {row["name"] for row in of_first[kind].values()} <= taken

    with first.edited() as spec:
        spec["access"]["ssh"] = ["192.0.2.1/32"]
        spec["agents"][0]["flavor"] = "a2-ram4-disk0"
    first.apply("--machines-only")
    assert without(of_first, records(demo))["servers"], "the agent is replaced"
    first.destroy("--delete-snapshots")
    assert records(demo) == of_both
    assert second.plan("--machines-only")["steps"] == []

    of_first = build(first, "prod", demo)
    second.destroy("--delete-snapshots")
    assert without(records(demo), of_first) == of_stranger
    assert_untouched(demo, of_first)
    assert first.plan("--machines-only")["steps"] == []
    assert "prod-snapshots" in demo.stored()
