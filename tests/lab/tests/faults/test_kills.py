"""SIGKILL at seeded moments of each operation, on one cluster. The tests run in order.

A kill comes after a number of finished steps plus a delay, so a slower host kills at the same
stage. RKE2W_KILL_SEED chooses other moments.
"""

import json
import os
import random
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator

import pytest

from helpers.census import assert_one_cluster
from helpers.cluster import APPLY_SECONDS, DATA, SERVER, Cluster, assert_healthy, server_names
from helpers.harness import UPGRADE, Project, on_node, settle

pytestmark = [pytest.mark.soak, pytest.mark.real]

SEED = os.environ.get("RKE2W_KILL_SEED", "1")
OLD_VERSION, NEW_VERSION = UPGRADE
STEP = re.compile(r"\[\d+:\d+\] ([^:\n]+)(: done)?$")
KILLS: list[str] = []


class Victim:
    def __init__(self, cluster: Cluster, project: Project) -> None:
        self.cluster, self.project, self.before = cluster, project, project.inventory()
        self.identity: list[str] = []
        self.report: Callable[[str], None] = print

    def kill(self, command: str, moment: str, steps: tuple[int, int]) -> bool:
        """Returns whether the command was still running at that moment."""
        lot = random.Random(f"{SEED} {moment}")
        left, delay = lot.randint(*steps), lot.random() * lot.choice([0.2, 1, 4])
        running: list[str] = []
        told = ""
        with self.cluster.start(*command.split(), "--yes") as process:
            timers = [threading.Timer(APPLY_SECONDS, process.terminate)]
            timers[0].start()
            for line in process.stderr:
                told += line
                if not (step := STEP.match(line)):
                    continue
                (running.remove if step[2] else running.append)(step[1])
                if step[2] and (left := left - 1) == 0:
                    timers.append(threading.Timer(delay, process.kill))
                    timers[1].start()
            for timer in timers:
                timer.cancel()
        assert process.returncode in (0, -signal.SIGKILL), told
        if process.returncode:
            KILLS.append(moment)
            self.report(f"{moment}: killed during {'; '.join(running) or 'a look'}")
        return process.returncode != 0

    def persevere(self, name: str, command: str, kills: int, steps: tuple[int, int]) -> None:
        """Kills and repeats the same command, and lets the last run finish."""
        start = time.monotonic()
        if all(self.kill(command, f"{name} {turn + 1}", steps) for turn in range(kills)):
            self.cluster.rke2w(*command.split(), "--yes")
        self.report(f"{name}: finished after {time.monotonic() - start:.0f} s")

    def check(self, servers: int) -> None:
        cluster = self.cluster
        assert_healthy(cluster, servers)
        assert_one_cluster(self.project, self.before, nodes=servers + 1)
        assert cluster.identity() == self.identity
        assert cluster.kubectl("get", "secret", "kept", "-o", "jsonpath={.data.a}").stdout == "Yg=="
        assert not any(node["spec"].get("unschedulable") for node in cluster.objects("nodes"))

    def check_gone(self) -> None:
        settle()
        assert self.project.inventory() == self.before

    def machines(self) -> dict[str, str]:
        return {name: server["id"] for name, server in self.project.servers().items()}


@pytest.fixture(scope="module")
def survivor(demo: Project, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Victim]:
    cluster = Cluster(tmp_path_factory.mktemp("kills"))
    cluster.shrink()
    yield Victim(cluster, demo)
    cluster.destroy("--delete-snapshots")


@pytest.fixture
def victim(survivor: Victim, report: Callable[[str], None]) -> Victim:
    survivor.report = report
    return survivor


def test_create(victim: Victim) -> None:
    with victim.cluster.edited() as spec:
        spec["rke2_version"] = OLD_VERSION
    victim.persevere("create", "apply", kills=5, steps=(3, 8))
    victim.cluster.kubectl("create", "secret", "generic", "kept", "--from-literal=a=b")
    victim.identity = victim.cluster.identity()
    victim.check(servers=1)


def test_upgrade(victim: Victim) -> None:
    before = victim.machines()
    with victim.cluster.edited() as spec:
        spec["rke2_version"] = NEW_VERSION
    victim.persevere("upgrade", "apply", kills=3, steps=(1, 3))
    victim.check(servers=1)
    nodes = victim.cluster.objects("nodes")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {NEW_VERSION}
    assert victim.machines() == before


def test_restore(victim: Victim) -> None:
    cluster = victim.cluster
    snapshot = json.loads(cluster.rke2w("snapshot", "save", "--json").stdout)["name"]
    cluster.kubectl("create", "configmap", "later")
    victim.persevere("restore", f"restore {snapshot}", kills=3, steps=(1, 4))
    victim.check(servers=1)
    assert "configmap/later" not in cluster.kubectl("get", "configmaps", "-o", "name").stdout


def test_grow(victim: Victim) -> None:
    before = victim.machines()
    victim.cluster.shrink(servers=3)
    victim.persevere("grow", "apply", kills=4, steps=(2, 6))
    victim.check(servers=3)
    assert victim.machines().items() >= before.items()


def test_replace(victim: Victim) -> None:
    before = victim.machines()
    victim.persevere("replace", f"replace {SERVER}", kills=3, steps=(2, 5))
    victim.check(servers=3)
    assert [name for name, _ in victim.machines().items() - before.items()] == [SERVER]


def test_rotate(victim: Victim) -> None:
    def tokens() -> set[str]:
        return {on_node(it, f"sha256sum {DATA}/server/token").stdout for it in server_names(3)}

    before = tokens()
    victim.persevere("rotate", "rotate token", kills=3, steps=(1, 3))
    victim.check(servers=3)
    assert len(tokens()) == 1
    assert tokens().isdisjoint(before)


def test_destroy_after_half_a_rotation(victim: Victim) -> None:
    assert victim.kill("rotate credentials", "rotate, then destroy", steps=(1, 3))
    victim.persevere("destroy", "destroy --delete-snapshots", kills=3, steps=(2, 6))
    victim.check_gone()


@pytest.mark.usefixtures("no_nodes")
@pytest.mark.parametrize("steps", [(1, 5), (6, 12), (13, 18)], ids=["early", "midway", "late"])
def test_destroy_after_half_a_build(victim: Victim, steps: tuple[int, int]) -> None:
    assert victim.kill("apply", f"create to step {steps[1]} at most, then destroy", steps)
    victim.cluster.destroy("--delete-snapshots")
    victim.check_gone()


def test_most_kills_hit_a_running_command(report: Callable[[str], None]) -> None:
    report(f"{len(KILLS)} kills")
    assert len(KILLS) >= 20
