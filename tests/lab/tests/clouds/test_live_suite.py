"""Runs the suite for real clouds on the lab. However it ends, it must leave no resource."""

import os
import pty
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

import pytest

from helpers.cluster import APPLY_SECONDS, Cluster
from helpers.harness import CHECKOUT, Project

pytestmark = pytest.mark.soak

Start = Callable[..., subprocess.Popen[str]]


@pytest.fixture
def start(small: Cluster, demo: Project) -> Iterator[Start]:
    def begin(*arguments: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        command = [sys.executable, CHECKOUT / "tests/live/lifecycle.py", small.file, *arguments]
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=small.environment, text=True, **streams)

    yield begin
    assert [path.name for path in small.folder.glob("*.yaml")] == ["cluster.yaml"]


def outcome(suite: subprocess.Popen[str], status: int) -> str:
    output, _ = suite.communicate(timeout=APPLY_SECONDS)
    assert suite.returncode == status, output
    return output


def test_nothing_is_made_without_a_yes(start: Start) -> None:
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\n")
    for stdin in (terminal, subprocess.DEVNULL):
        output = outcome(start(stdin=stdin), 1)
        assert "an hour" in output and "Nothing was made" in output
        assert "== " not in output
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.usefixtures("no_nodes")
def test_the_suite_cleans_up_after_a_failure(start: Start, small: Cluster) -> None:
    with small.edited() as spec:
        spec["timeouts"] = {"ssh": "1s"}
    output = outcome(start("--yes"), 1)
    assert "FAILED" in output and "Nothing is left" in output


@pytest.mark.usefixtures("no_nodes")
def test_the_suite_cleans_up_after_repeated_ctrl_c(start: Start) -> None:
    suite = start("--yes")
    for cue in ("create network", "== destroy"):
        assert any(cue in line for line in suite.stdout), cue
        suite.send_signal(signal.SIGINT)
    assert "Nothing is left" in outcome(suite, 1)


def test_the_lifecycle_passes(start: Start, report: Callable[[str], None]) -> None:
    output = outcome(start("--yes"), 0)
    assert "demo-" not in output
    report(output.splitlines()[-1])
