"""Providers on the real OpenStack: the built-in ones, and a new third-party one."""

import json
import os
import shutil
from pathlib import Path

import pytest

from bridge.network import CLIENT
from helpers.cluster import APPLY_SECONDS
from helpers.harness import CHECKOUT, run, settle

IMAGE = "Ubuntu 24.04 LTS Noble Numbat"


@pytest.mark.parametrize(
    "provider",
    # These providers share one driver.
    ["openstack", *(pytest.param(name, marks=pytest.mark.soak) for name in ("infomaniak", "ovh"))],
)
def test_a_built_in_provider_passes_the_live_checks(provider, no_nodes, demo, tmp_path):
    before = demo.inventory()
    command = ("rke2w", "plugin", "test", provider, "--live", "--yes", "--json", "--image", IMAGE)

    result = json.loads(run(*command, cwd=tmp_path, timeout=APPLY_SECONDS).stdout)

    passed = [check["name"] for check in result["checks"] if check["status"] == "passed"]
    assert "round 2: the machine conformance-server-1 is changed" in passed
    assert any(name.startswith("round 2: the load balancer") for name in passed)
    assert passed[-1] == "round 2: nothing is left"
    settle()
    assert demo.inventory() == before


def edit(file, replacements):
    text = file.read_text()
    for old, new in replacements.items():
        assert old in text, old
        text = text.replace(old, new)
    file.write_text(text)


def test_from_an_empty_folder_to_a_cluster(demo, tmp_path):
    assert CHECKOUT not in tmp_path.parents
    installed = shutil.copy(shutil.which("rke2w"), tmp_path)
    toolchain = filter(None, [os.environ.get("RKE2W_WASM_TOOLCHAIN"), os.environ["PATH"]])
    target = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"))
    environment = os.environ | {
        "PATH": os.pathsep.join(toolchain),
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        # The lab has no internet access, but building rke2w has fetched all that the SDK needs.
        "CARGO_NET_OFFLINE": "true",
        # The end-to-end tests build their providers in the same folder.
        "CARGO_TARGET_DIR": str(target / "tmp" / "providers"),
    }
    folder = tmp_path / "sky"
    folder.mkdir()

    def rke2w(*arguments):
        return run(installed, *arguments, cwd=folder, env=environment, timeout=APPLY_SECONDS).stdout

    rke2w("plugin", "new", ".", "--driver", "openstack")
    flavors = {"small": "a2-ram4-disk0", "large": "a4-ram16-disk0"}
    names = {
        "RegionOne": "dc3-a",
        "Ubuntu 24.04": IMAGE,
        '"public"': '"ext-floating1"',
        "standard": "CEPH_1_perf1",
    }
    prices = {"Hourly(0.02)": "Hourly(0.1)", "Hourly(0.06)": "Monthly(111.11)", "EUR": "SEK"}
    edit(folder / "src" / "lib.rs", flavors | names | prices)
    edit(folder / "cluster.yaml", flavors | {"198.51.100.0/24": f"{CLIENT}/32"})

    component = rke2w("plugin", "build").strip()
    assert "0 failed" in rke2w("plugin", "test", component)
    cost = json.loads(rke2w("plan", "--offline", "--json"))["cost"]
    monthly = {item["name"]: item["monthly"] for item in cost["items"]}
    assert cost["currency"] == "SEK"
    assert (monthly["machine a2-ram4-disk0"], monthly["machine a4-ram16-disk0"]) == (73, 111.11)

    before = demo.inventory()
    rke2w("plugin", "install", component, "--yes")
    try:
        rke2w("apply", "--yes")
        kubectl = ("kubectl", "--kubeconfig", "trial.rke2.yaml", "--cache-dir", tmp_path / "kube")
        nodes = run(*kubectl, "get", "nodes", "--no-headers", cwd=folder).stdout.splitlines()
        assert [line.split()[:2] for line in nodes] == [
            ["trial-pool-1", "Ready"],
            ["trial-server-1", "Ready"],
        ]
        assert json.loads(rke2w("plan", "--json"))["steps"] == []
    finally:
        rke2w("destroy", "--yes", "--delete-snapshots")
        settle()
    assert demo.inventory() == before
