"""Tests of the programs that `tests/install` installed, with no other program on their PATH."""

import os
from pathlib import Path

import pytest

from helpers.cluster import AGENT, SERVER, disposable
from helpers.harness import CHECKOUT

INSTALLED = os.environ.get("RKE2W_LAB_INSTALLED")

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(not INSTALLED, reason="`lab soak --install` runs this"),
]


@pytest.mark.parametrize("way", ["git", "crate"])
def test_an_installed_program_builds_a_cluster(way, tmp_path, demo):
    programs = Path(INSTALLED) / way / "bin"
    assert [each.name for each in programs.iterdir()] == ["rke2w"]
    assert CHECKOUT not in tmp_path.parents

    with disposable(tmp_path, demo) as cluster:
        cluster.environment |= {"PATH": str(programs), "HOME": str(tmp_path)}
        cluster.shrink()
        cluster.apply()
        assert cluster.ready_nodes() == [AGENT, SERVER]
        assert cluster.plan()["steps"] == []
