"""Tests of rke2w against the real OpenStack's APIs. No node boots."""

import re

from helpers.cluster import Cluster
from helpers.harness import CHECKOUT, Project, run


def test_the_rust_lifecycle_test_passes_on_the_real_openstack(no_nodes, monkeypatch):
    monkeypatch.setenv("RKE2W_TEST_CLOUD", "lab")
    others = ("--skip", "proxmox::", "--skip", "exoscale::")
    command = ("cargo", "test", "--offline", "--test", "e2e", "--", "lifecycle", *others)
    result = run(*command, cwd=CHECKOUT, timeout=1800)
    assert re.search(r"test result: ok\. [1-9]\d* passed", result.stdout), result.stdout


def test_plan_reports_every_exceeded_quota_at_once(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.environment |= {
        "OS_USERNAME": "tight",
        "OS_PROJECT_NAME": "tight",
        "OS_PASSWORD": "tight-password",
    }
    with cluster.edited() as spec:
        disks = {"boot_volume": {"size": 6}, "rke2_volume": {"size": 8}}
        spec["servers"] = [{"name": "server", "count": 3, "flavor": "a2-ram4-disk0", **disks}]
        spec["agents"] = [{"name": "pool", "count": 1, "flavor": "a4-ram16-disk0", **disks}]
    tight = Project("tight")
    before = tight.inventory()

    result = cluster.rke2w("plan", check=False)

    assert result.returncode == 1
    report = result.stdout + result.stderr
    numbers_by_line = [set(map(int, re.findall(r"\d+", line))) for line in report.splitlines()]
    # Each row has the amount needed, the amount in use and the limit. Memory is in MiB or GiB.
    shortfalls = {
        "servers": [{4, 0, 2}],
        "cores": [{10, 0, 4}],
        "memory": [{28672, 0, 8192}, {28, 0, 8}],
        "volumes": [{8, 0, 3}],
        "storage": [{56, 0, 40}],
    }
    for quota, forms in shortfalls.items():
        assert any(form <= line for form in forms for line in numbers_by_line), (quota, report)
    assert cluster.rke2w("apply", "--yes", check=False).returncode == 1
    assert tight.inventory() == before
