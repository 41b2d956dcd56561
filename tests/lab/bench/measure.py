"""Times a command, and formats a row of the table of results."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
PATIENCE = 1800


class BenchmarkError(Exception):
    """The work was not done, so a measurement would mean nothing."""


def require(is_so: bool, otherwise: str) -> None:
    if not is_so:
        raise BenchmarkError(otherwise)


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Row:
    work: str
    target: str
    result: str
    holds: bool

    def __str__(self) -> str:
        return (
            f"| {self.work} | {self.target} | {self.result} | {'yes' if self.holds else '**no**'} |"
        )


def run(
    command: Command, folder: Path, variables: Mapping[str, str] | None = None, check: bool = True
) -> Run:
    with tempfile.NamedTemporaryFile("r") as usage:
        # A direct child of this process would count this process's memory as its own.
        timed: Command = ["/usr/bin/time", "--format", "%U %S %M", "--output", usage.name, *command]
        start = time.perf_counter()
        done = subprocess.run(
            timed,
            cwd=folder,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        seconds = time.perf_counter() - start
        require(
            done.returncode == 0 or not check, f"{command} failed:\n{done.stdout}\n{done.stderr}"
        )
        user, system, kib = map(float, usage.read().splitlines()[-1].split())
    return Run(seconds, user + system, kib * 1024 / 1e6, done.stdout, done.stderr)


def median(runs: Sequence[Run]) -> float:
    return statistics.median(each.seconds for each in runs)


def peak(runs: Sequence[Run]) -> float:
    return max(each.megabytes for each in runs)
